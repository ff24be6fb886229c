"""The optional files that serve a library to `om.connect`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum

import numpy as np

from omtoolkit.runtime.model import Model
from omtoolkit.runtime.model.digests import model_digest
from omtoolkit.runtime.schedule import Buffer
from omtoolkit.runtime.training.config import config_record
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets import c_text as text
from omtoolkit.targets.c import link_protocol as protocol
from omtoolkit.targets.c.ends import End
from omtoolkit.targets.c.link_protocol import Area, Command
from omtoolkit.targets.c.lowering import Lowering
from omtoolkit.targets.c.packages.library import Library
from omtoolkit.targets.c.packages.library_files import LibraryFiles
from omtoolkit.targets.c.sites import Context
from omtoolkit.targets.c.steps import Argument, Place, Step

_DIGEST_CHARACTERS = 16


def identity(model: Model) -> str:
    return model_digest(model)[:_DIGEST_CHARACTERS]


def model_link_files(library: Library) -> dict[str, str]:
    name, about = library.name, {}
    arrays = {end.name: declared(name, end) for end in (*library.inputs, *library.outputs)}

    def call(function: str, others: Sequence[End]) -> str:
        members = (f"link->{end.name}" for end in (*library.inputs, *others))
        return text.call(f"{name}_{function}", "state", *members)

    calls = {Command.ANSWER: [f"{call('predict', library.outputs)};"]}
    if library.lowering.variables:
        calls[Command.CLEAR_MEMORY] = [f"{name}_reset(state);"]
    if training := library.training:
        arrays |= {end.name: f"float {end.name}[{end.size_in(name)}]" for end in library.targets}
        calls[Command.TRAIN] = [
            f"const float loss = {call('train', library.targets)};",
            "memcpy(result, &loss, sizeof loss);",
        ]
        calls[Command.FLUSH] = [f"{name}_flush(state);"]
        plan = TrainPlan(training.selection.ranks)
        about = {"plan": str(plan), "config": config_record(training.config)}
    return link_files(library, library.lowering, arrays, calls, about)


def declared(library_name: str, end: End) -> str:
    return f"{end.type_in(library_name)} {end.name}[{end.size_in(library_name)}]"


def link_files(
    library: LibraryFiles,
    traced: Lowering,
    arrays: Mapping[str, str],
    calls: Mapping[Command, Sequence[str]],
    about: Mapping[str, object],
) -> dict[str, str]:
    """`arrays` has the declaration of each array that the calls use, in the order of its areas."""
    name, model, saves = library.name, traced.source.model, bool(library.state.saved)
    description = json.dumps({"name": model.name, "digest": identity(model), **about})
    cases = (
        f"case ARRAYS + {n}: return writable(link->{member}, sizeof link->{member});"
        for n, member in enumerate(arrays)
    )
    groups = (Command, protocol.Status, Area, protocol.Watching)
    return {
        f"{name}_link.h": library.filled(
            "link.h",
            header=f"{name}_store.h" if saves else f"{name}.h",
            needs=f"{name}_selftest.c" + f" and {name}_store.c" * saves,
            frame_bytes=protocol.FRAME_BYTES,
            arrays=text.block(f"{declaration};" for declaration in arrays.values()),
        ),
        f"{name}_link.c": library.filled(
            "link.c",
            version=protocol.VERSION,
            enums="\n".join(map(_enumeration, groups)),
            description=text.table("about", np.frombuffer(description.encode(), np.uint8)),
            steps=len(traced.steps),
            outputs=text.block([*_outputs(traced)] or ["{0, -1, -1, STATE, 0},"]),
            array_cases=text.block(cases),
            calls=text.block(
                line
                for command, lines in calls.items()
                for line in (f"case {command.name}: {{", *lines, "return 1;", "}")
            ),
        ),
    }


def _enumeration(group: type[IntEnum]) -> str:
    members = ", ".join(f"{member.name}~=~{member.value}" for member in group)
    return text.block([f"enum {{ {members} }};"], depth=0)


def _outputs(lowering: Lowering) -> Iterator[str]:
    """A row for each output that a forward step leaves as the model has it, or an empty one."""
    for position, step in enumerate(lowering.steps):
        if step.phase != "forward":
            return
        if step.emitter:
            places = {i: _location(lowering, place) for i, place in _visible(lowering, step)}
            for tensor, location in (places or {-1: "STATE, 0"}).items():
                yield f"{{{position}, {step.kernel_index}, {tensor}, {location}}},"


def _visible(lowering: Lowering, step: Step) -> Iterator[tuple[int, Place]]:
    assert step.emitter
    graph = lowering.source.graph
    if step.is_reordered:
        return
    for tensor, place in zip(step.emitter.node.outputs, step.outputs, strict=True):
        is_used = tensor.index in graph.readers or tensor.index in graph.outputs
        if is_used and tensor.type_name in text.C_TYPES and isinstance(place, Buffer | Argument):
            yield tensor.index, place


def _location(lowering: Lowering, place: Place) -> str:
    if isinstance(place, Argument):
        return f"ARRAYS + {place.position}, 0"
    assert isinstance(place, Buffer)
    pointer = Context(lowering, ()).in_state(place, "int8")
    return f"IN_STATE({pointer.member}, {pointer.offset})"
