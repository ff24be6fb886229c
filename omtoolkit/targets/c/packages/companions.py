"""The files beside the library: a README, an example and a self-test."""

from collections.abc import Mapping

import numpy as np

from omtoolkit.targets import c_text as text
from omtoolkit.targets.c.code import table_bytes
from omtoolkit.targets.c.packages.library import Library
from omtoolkit.targets.c.packages.library_files import LibraryFiles
from omtoolkit.targets.protocol import Examples

TOLERANCE = 1e-3  # A board's expf and its order of rounding are not the host's.
_TRAINING_CHECKS = (
    "The self-test's checks are: 1, the outputs; 2, the first loss; 3, the outputs and the\n"
    "weights after training; 4, saving and loading."
)


def readme(library: Library, examples: Examples) -> str:
    lowering = library.lowering
    figures = {
        f"RAM, `sizeof({library.name}_state)`": f"{lowering.schedule.peak_bytes:,} bytes",
        "Of that, the arena for activations": f"{lowering.schedule.arena_bytes:,} bytes",
        "Constant tables, in flash": f"{table_bytes(library.functions):,} bytes",
    }
    if lowering.saved:
        figures["Trained weights"] = f"{lowering.saved.count:,}"
        figures["Saved state"] = f"{lowering.saved.format.size_bytes:,} bytes"
    checks = _TRAINING_CHECKS if examples.lesson else "The self-test checks only the outputs."
    return readme_with(library, figures, checks)


def readme_with(library: LibraryFiles, figures: Mapping[str, str], checks: str) -> str:
    rows = "\n".join(f"| {name} | {value} |" for name, value in figures.items())
    name, store_row, store = library.name, "", ""
    if library.state.saved:
        store_row = f"| `{name}_store.h`, `{name}_store.c` | Optional: keeps the state in flash |\n"
        store = library.filled("README_store.md")
    return library.filled(
        "README.md", figures=rows, checks=checks, store_row=store_row, store=store
    )


def example(library: Library) -> str:
    if not library.training:
        return library.filled("main.c", learning="", use="")
    learning = library.filled("main_store.c") + library.filled("main_learning.c")
    return library.filled("main.c", learning=learning, use="    learn(1);\n")


def selftest(library: Library, examples: Examples) -> str:
    (inputs,), (outputs,) = examples.inputs, examples.outputs
    tables = {"inputs": inputs, "outputs": outputs}
    if lesson := examples.lesson:
        assert library.lowering.saved
        tables["first_loss"] = np.array([lesson.first_loss], np.float32)
        tables |= lesson.tables(library.lowering.saved.offset_bytes, lesson.probes)
    probing = library.filled("selftest_probing.c")
    return library.filled(
        "selftest.c",
        samples=len(inputs),
        tables="\n".join(text.table(name, values) for name, values in tables.items()),
        tolerance=text.literal(TOLERANCE * (library.output.type_name == "float32")),
        reset=f"        {library.name}_reset(state);\n" * bool(library.lowering.variables),
        is_within=library.filled("selftest_comparing.c").strip(),
        training=library.filled("selftest_training.c", probing=probing) if lesson else "",
    )
