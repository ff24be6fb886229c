"""The files of a learner's export."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from omtoolkit.runtime.model import Array
from omtoolkit.targets import c_text as text
from omtoolkit.targets.c.learners.estimates import workload
from omtoolkit.targets.c.learners.library import LearnerLibrary
from omtoolkit.targets.c.packages import companions
from omtoolkit.targets.c.packages.store import store_files
from omtoolkit.targets.protocol import Probe, probe_tables

TOLERANCE = 0.01
_CHECKS = (
    "The self-test's checks are: 1, the first answers; 2, which samples it takes; 3, the answers\n"
    "after learning; 4, saving and loading."
)


class Enrolment(NamedTuple):
    """A few samples, and the toolkit's answers before and after a fresh learner has met them."""

    inputs: Array
    labels: Array
    answers: dict[str, Array]  # By their names in the self-test.
    steps: int  # Of practice,
    steps_left: int  # and what that leaves.
    probes: Sequence[Probe]


def learner_folder(library: LearnerLibrary, enrolment: Enrolment) -> dict[str, str]:
    """The text of each file, by its name."""
    name, saved = library.name, library.state.saved
    assert saved
    figures = {
        f"RAM, `sizeof({name}_state)`": library.state.size_bytes,
        "Constant tables, in flash": workload(library.lowering).table_bytes + len(library.learned),
        "Saved state": saved.size_bytes,
    }
    in_bytes = {what: f"{size_bytes:,} bytes" for what, size_bytes in figures.items()}
    return {
        f"{name}.h": library.header,
        f"{name}.c": library.source,
        **store_files(name),
        f"{name}_selftest.c": _selftest(library, enrolment),
        f"{name}_main.c": library.own("main.c", storing=library.filled("main_store.c")),
        f"README_{name}.md": companions.readme_with(library, in_bytes, _CHECKS),
    }


def _selftest(library: LearnerLibrary, enrolment: Enrolment) -> str:
    tables = {"inputs": enrolment.inputs, "labels": enrolment.labels.astype(np.int16)}
    tables |= enrolment.answers
    network = library.lowering.network
    if enrolment.probes and network and (saved := network.saved):
        offsets = [saved.offset_bytes(probe, library.state.saved) for probe in enrolment.probes]
        tables |= probe_tables(enrolment.probes, offsets)
    return library.own(
        "selftest.c",
        samples=len(enrolment.inputs),
        steps=enrolment.steps,
        steps_left=enrolment.steps_left,
        tables="\n".join(text.table(name, values) for name, values in tables.items()),
        tolerance=text.literal(TOLERANCE),
        is_within=library.filled("selftest_comparing.c").strip(),
        probing=library.filled("selftest_probing.c") if enrolment.probes else "",
    )
