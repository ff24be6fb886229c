"""What a learner offers over the link."""

from omtoolkit.targets import c_text as text
from omtoolkit.targets.c.learners.library import LearnerLibrary
from omtoolkit.targets.c.learners.saved import network_digest, saved_format
from omtoolkit.targets.c.link_protocol import Command
from omtoolkit.targets.c.packages.link import declared, link_files
from omtoolkit.targets.learner_design import Design


def learner_identity(design: Design) -> list[int]:
    """Two learners of one model with the same identity can load each other's state whole."""
    return [*saved_format(design).digest, *network_digest(design), design.classes, design.kept]


def learner_link_files(library: LearnerLibrary) -> dict[str, str]:
    name, classes = library.name, f"{library.name.upper()}_CLASSES"
    inputs = [f"link->{end.name}" for end in library.inputs]
    arrays = {end.name: declared(name, end) for end in library.inputs}
    arrays["answer"] = f"float answer[{classes} + 1]"  # The scores, and then the novelty.

    def result(function: str, *arguments: str) -> str:
        return f"*result = (uint32_t){text.call(f'{name}_{function}', 'state', *arguments)};"

    calls = {
        Command.ANSWER: [
            result("classify", *inputs, "link->answer"),
            f"link->answer[{classes}] = {name}_novelty(state);",
        ],
        Command.LEARN: [result("learn", *inputs, "number")],
        Command.PRACTICE: [result("practice", "number")],
        Command.FORGET: [f"{name}_forget(state, number);"],
    }
    about = {"learner": learner_identity(library.design)}
    return link_files(library, library.lowering.model, arrays, calls, about)
