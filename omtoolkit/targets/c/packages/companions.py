"""What goes with a model's library: its README's figures, its examples and its self-test."""

from collections.abc import Iterator, Sequence

import numpy as np

from omtoolkit.targets import c_text as text
from omtoolkit.targets.c.code import table_bytes
from omtoolkit.targets.c.ends import End
from omtoolkit.targets.c.packages.library import Library
from omtoolkit.targets.protocol import Examples

TOLERANCE = 1e-3  # A board's expf and its order of rounding are not the host's.
_TRAINING_CHECKS = (
    "The self-test's checks are: 1, the outputs; 2, the first loss; 3, the outputs and the\n"
    "weights after training; 4, saving and loading."
)


def figures(library: Library) -> dict[str, str]:
    lowering = library.lowering
    found = {
        f"RAM, `sizeof({library.name}_state)`": f"{lowering.schedule.peak_bytes:,} bytes",
        "Of that, the arena for activations": f"{lowering.schedule.arena_bytes:,} bytes",
        "Constant tables, in flash": f"{table_bytes(library.functions):,} bytes",
    }
    if lowering.saved:
        found["Trained weights"] = f"{lowering.saved.count:,}"
        found["Saved state"] = f"{lowering.saved.format.size_bytes:,} bytes"
    return found


def checks(examples: Examples) -> str:
    return _TRAINING_CHECKS if examples.lesson else "The self-test checks only the outputs."


def answering(library: Library) -> str:
    return library.filled("answering.c", **_predicting(library))


def _predicting(library: Library) -> dict[str, str]:
    arrays = (*library.inputs, *library.outputs)
    scores = library.outputs[library.lowering.signature.main_position]
    return {
        "arrays": library.example_arrays(arrays),
        "inputs": listed(library.inputs),
        "predict": text.block([_example_call(f"{library.name}_predict", arrays)]),
        "scores": scores.name,
        "scores_size": scores.size_in(library.name),
    }


def example(library: Library) -> str:
    name, fields, learning = library.name, _predicting(library), ""
    if library.training:
        sample, targets = (*library.inputs, *library.targets), library.targets
        learning = library.filled("main_store.c") + library.filled(
            "main_learning.c",
            targets=text.block(f"static float {end.name}[{end.size_in(name)}];" for end in targets),
            arguments=listed(sample),
            train=text.block([_example_call(f"{name}_train", sample)], depth=3),
        )
    return library.filled(
        "main.c",
        learning=learning,
        use="    learn(1);\n" * bool(learning),
        label=f"in {fields['scores']}, value" if library.outputs[1:] else "output",
        **fields,
    )


def listed(arrays: Sequence[End]) -> str:
    """For a comment."""
    *others, last = (f"`{end.name}`" for end in arrays)
    return f"{', '.join(others)} and {last}" if others else last


def _example_call(function: str, arrays: Sequence[End]) -> str:
    return text.call(function, "&state", *(end.name for end in arrays)) + ";"


def selftest(library: Library, examples: Examples) -> str:
    name, outputs, training = library.name, library.outputs, ""
    tables = text.by_number("inputs", examples.inputs) | text.by_number("outputs", examples.outputs)
    if lesson := examples.lesson:
        assert library.lowering.saved
        tables["first_loss"] = np.array([lesson.first_loss], np.float32)
        tables |= lesson.tables(library.lowering.saved.offset_bytes, lesson.probes)
        training = _training_checks(library)
    comparing = ""
    if any(end.tensor.type_name == "float32" for end in outputs):
        comparing = (
            "/* Floats agree within this, relative or absolute. Integers must be equal. */\n"
            f"#define TOLERANCE {text.literal(TOLERANCE)}\n\n"
            f"{library.filled('selftest_comparing.c')}\n"
        )
    expected = (f"const {end.type_in(name)} *expected{end.suffix}" for end in outputs)
    predicts = text.call("static int predicts", f"{name}_state *state", *expected)
    return library.filled(
        "selftest.c",
        samples=len(examples.inputs[0]),
        tables="\n".join(text.table(name, values) for name, values in tables.items()),
        comparing=comparing,
        predicts=text.block([predicts + " {"], depth=0),
        outputs=text.block(library.example_arrays(outputs).splitlines()),
        predict=text.block(_output_checks(library), depth=2),
        expected=", ".join(text.numbered("outputs", len(outputs))),
        training=training,
    )


def _output_checks(library: Library) -> Iterator[str]:
    name, outputs = library.name, library.outputs
    if library.training and library.lowering.variables:
        yield f"{name}_reset(state);"
    arguments = (*library.sample_of("inputs", library.inputs), *(end.name for end in outputs))
    yield text.call(f"{name}_predict", "state", *arguments) + ";"
    for end in outputs:
        ours, theirs = f"{end.name}[i]", f"expected{end.suffix}[sample * {end.size_in(name)} + i]"
        is_real = end.tensor.type_name == "float32"
        differs = f"!is_near({ours}, {theirs})" if is_real else f"{ours} != {theirs}"
        yield from (
            f"for (int i = 0; i < {end.size_in(name)}; i++) {{",
            f"if ({differs}) return 0;",
            "}",
        )


def _training_checks(library: Library) -> str:
    inputs = library.sample_of("inputs", library.inputs)
    targets = library.sample_of("targets", library.targets)
    train = text.call(f"{library.name}_train", "state", *inputs, *targets)
    return library.filled(
        "selftest_training.c",
        train=text.block([f"const float loss = {train};"], depth=2),
        expected=", ".join(text.numbered("trained_outputs", len(targets))),
        probing=library.filled("selftest_probing.c"),
    )
