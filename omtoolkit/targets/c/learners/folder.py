"""The files of a learner's export."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from omtoolkit.runtime.model import Array
from omtoolkit.targets import c_text as text
from omtoolkit.targets.c.ends import ends
from omtoolkit.targets.c.learners.estimates import workload
from omtoolkit.targets.c.learners.library import LearnerLibrary
from omtoolkit.targets.c.learners.link import learner_link_files
from omtoolkit.targets.c.packages import companions
from omtoolkit.targets.c.packages.arranging import Contents, arranged
from omtoolkit.targets.protocol import Probe, probe_tables

TOLERANCE = 0.01
_CHECKS = (
    "The self-test's checks are: 1, the first answers; 2, which samples it takes; 3, the answers\n"
    "after learning; 4, saving and loading."
)


class Enrolment(NamedTuple):
    """A few samples, and the toolkit's answers before and after a fresh learner has met them."""

    inputs: Sequence[Array]  # An array for each of the model's.
    labels: Array
    answers: dict[str, Array]  # By their names in the self-test.
    steps: int  # Of practice,
    steps_left: int  # and what that leaves.
    probes: Sequence[Probe]


def learner_folder(library: LearnerLibrary, enrolment: Enrolment) -> dict[str, str]:
    """The text of each file, by its path."""
    name, saved = library.name, library.state.saved
    assert saved
    table_bytes = library.lowering.derived(workload).table_bytes
    figures = {
        f"RAM, `sizeof({name}_state)`": library.state.size_bytes,
        "Constant tables, in flash": table_bytes + len(library.learned),
        "Saved state": saved.size_bytes,
    }
    in_bytes = {what: f"{size_bytes:,} bytes" for what, size_bytes in figures.items()}
    answering = library.own(
        "main_answering.c",
        arrays=library.example_arrays(library.inputs),
        inputs=companions.listed(library.inputs),
    )
    link_files, selftest = learner_link_files(library), _selftest(library, enrolment)
    contents = Contents(link_files, selftest, _example(library), answering, in_bytes, _CHECKS)
    return arranged(library, contents)


def _example(library: LearnerLibrary) -> str:
    name, inputs = library.name, library.inputs
    readings = ends("readings", library.lowering.inputs)
    real = "".join(f"static float readings{end.suffix}[{end.size_in(name)}];\n" for end in inputs)
    return library.own(
        "main.c",
        arrays=real + library.example_arrays(inputs),
        storing=library.filled("main_store.c"),
        readings=companions.listed(readings),
        quantizing=text.block(
            f"{name}_quantize{e.suffix}(readings{e.suffix}, {e.name});" for e in inputs
        ),
    )


def _selftest(library: LearnerLibrary, enrolment: Enrolment) -> str:
    tables = text.by_number("inputs", enrolment.inputs)
    tables |= {"labels": enrolment.labels.astype(np.int16), **enrolment.answers}
    sample = library.sample_of("inputs", library.inputs)
    learning = text.call(f"{library.name}_learn", "state", *sample, "labels[sample]")
    classifying = text.call(f"{library.name}_classify", "state", *sample, "scores")
    network = library.lowering.network
    if enrolment.probes and network and (saved := network.saved):
        offsets = [saved.offset_bytes(probe, library.state.saved) for probe in enrolment.probes]
        tables |= probe_tables(enrolment.probes, offsets)
    return library.own(
        "selftest.c",
        samples=len(enrolment.labels),
        first=", ".join(text.numbered("inputs", len(sample))),
        learning=text.block([f"if ({learning} != 0) return 2;"], depth=2),
        classifying=text.block([f"{classifying};"], depth=2),
        steps=enrolment.steps,
        steps_left=enrolment.steps_left,
        tables="\n".join(text.table(name, values) for name, values in tables.items()),
        tolerance=text.literal(TOLERANCE),
        is_within=library.filled("selftest_comparing.c").strip(),
        probing=library.filled("selftest_probing.c") if enrolment.probes else "",
    )
