"""Numbers as text, and escaped HTML for notebook displays."""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import groupby
from numbers import Integral


def html_table(header: Sequence[str], rows: Iterable[Iterable[object]], caption: str = "") -> str:
    def line(cells: Iterable[object], tag: str) -> str:
        row = (f'<{tag} style="text-align:left">{escape(str(cell))}</{tag}>' for cell in cells)
        return f"<tr>{''.join(row)}</tr>"

    body = "".join(line(row, "td") for row in rows)
    return captioned(caption, f"<table><thead>{line(header, 'th')}</thead>{body}</table>")


def captioned(caption: str, html: str) -> str:
    # The classes keep MathJax away from a dollar sign in a name.
    title = f'<p style="white-space:pre-line">{escape(caption)}</p>' if caption else ""
    return f'<div class="tex2jax_ignore mathjax_ignore">{title}{html}</div>'


def shape_text(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def duration_text(seconds: float) -> str:
    if seconds >= 120:
        return f"{seconds / 60:.0f} min"
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def share_text(share: float) -> str:
    """A percentage that never rounds a few to none, or nearly all to all."""
    text = f"{share:.1%}"
    if 0 < share < 1:
        return {"0.0%": "<0.1%", "100.0%": ">99.9%"}.get(text, text)
    return text


def kernels_text(indexes: Iterable[int]) -> str:
    """As in "kernel 3" and "kernels 2, 6 to 10"."""
    ordered = sorted(indexes)
    runs = [
        [index for _, index in run]
        for _, run in groupby(enumerate(ordered), key=lambda pair: pair[1] - pair[0])
    ]
    spans = (f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"{'kernel' if len(ordered) == 1 else 'kernels'} {', '.join(spans)}"


def counted(count: float, noun: str, plural: str = "") -> str:
    """As in "1 kernel" and "1,200 kernels". Give the `plural` if it is more than an added s."""
    number = f"{count:,}" if isinstance(count, Integral) else f"{count:.4g}"
    return f"{number} {noun if number == '1' else plural or f'{noun}s'}"
