"""An export's files in their places, with the README that lists them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from omtoolkit.runtime.support.markup import shape_text
from omtoolkit.targets import c_text as text, templating
from omtoolkit.targets.c.ends import End
from omtoolkit.targets.c.packages.ecosystems import package_for
from omtoolkit.targets.c.packages.library_files import LibraryFiles
from omtoolkit.targets.c.packages.store import store_files


class Contents(NamedTuple):
    """What a model's export and a learner's have in their own ways."""

    link_files: Mapping[str, str]
    selftest: str
    example: str
    answering: str  # For the examples on boards: their arrays, and a function `answer`.
    figures: Mapping[str, str]
    checks: str  # What the self-test's numbers mean.
    outputs: Sequence[End] = ()


def arranged(library: LibraryFiles, contents: Contents) -> dict[str, str]:
    """The text of each file, by its path in the export."""
    name, saves, chosen = library.name, bool(library.state.saved), library.order.package
    package = package_for(chosen, name)
    sources = {
        f"{name}.h": library.header,
        f"{name}.c": library.source,
        **(store_files(name) if saves else {}),
        **contents.link_files,
        f"{name}_selftest.c": contents.selftest,
    }
    folder, example = package.source_folder, f"{package.example_folder}{name}_main.c"
    files = {folder + path: source for path, source in sources.items()}
    files[example] = contents.example
    units = [path for path in sources if path.endswith(".c")]
    fields = {
        "answering": contents.answering.strip(),
        "units": " ".join(folder + unit for unit in units),
        "units_above": " ".join(f"../{folder}{unit}" for unit in units),
    }
    rows = ""
    for extra in package.extras:
        path = extra.path.format(name=name)
        files[path] = library.filled(extra.template, **fields)
        rows += f"| `{path}` | {extra.about} |\n"
    places = {"src": folder, "example": example, "include": f" -I{folder[:-1]}" * bool(folder)}
    store = f"`{folder}{name}_store.h`, `{folder}{name}_store.c`"
    files[f"README_{name}.md"] = library.filled(
        "README.md",
        store_row=f"| {store} | Optional: keeps the state in flash |\n" * saves,
        package_rows=rows,
        installing=library.filled(f"{chosen}/README.md") if chosen else "",
        arrays="\n".join(map(_array_row, (*library.inputs, *contents.outputs))),
        figures="\n".join(f"| {what} | {value} |" for what, value in contents.figures.items()),
        checks=contents.checks,
        store=library.filled("README_store.md", **places) if saves else "",
        **places,
    )
    return files


def _array_row(end: End) -> str:
    tensor = end.tensor
    return (
        f"| `{end.name}` | `{text.C_TYPES[tensor.type_name]}` | {shape_text(tensor.shape)} "
        f"| `{templating.markdown_words(tensor.name) or tensor.index}` |"
    )
