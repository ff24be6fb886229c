"""The progress bar of long calls."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

_STEPS = 1000


@contextmanager
def progress_bar(verb: str, is_shown: bool) -> Iterator[Callable[[float], object]]:
    """Gives a function that takes the fraction that is done."""
    from tqdm import tqdm

    layout = verb + " {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(total=_STEPS, disable=not is_shown, bar_format=layout, leave=False) as bar:
        yield lambda fraction: bar.update(int(_STEPS * fraction) - bar.n)
