"""Exported C, built with the host's compiler under ASan and UBSan, and driven from Python."""

import os
import re
from pathlib import Path

import numpy as np

import omtoolkit as om
from omtoolkit.data import load_labelled
from omtoolkit.targets import GENERATED_C
from tests.support import assert_agrees
from tests.targets.c.sanitized import build, run


def dead_ranges(schedule):
    for position in range(len(schedule.steps)):
        live = [item for item in schedule.live_buffers(position) if item in schedule.offsets]
        start = 0
        for offset, size_bytes in sorted((schedule.offsets[b], b.size_bytes) for b in live):
            assert offset >= start, "two live buffers overlap"
            yield position, start, offset
            start = offset + size_bytes
        yield position, start, schedule.arena_bytes


def argument_lines(job):
    """What `driver.c` needs to know of the arguments."""
    inputs, outputs = job.signature.inputs, job.signature.outputs
    sizes = {"input": [t.size_bytes for t in inputs], "output": [t.size_bytes for t in outputs]}
    if job.training:
        sizes["target"] = [4 * size for size in job.training.target_sizes]
    for role, each in sizes.items():
        yield f"static const unsigned {role}_bytes[] = {{{', '.join(map(str, each))}}};\n"
    yield f"#define INPUTS {len(inputs)}\n#define OUTPUTS {len(outputs)}\n"
    arguments = ", ".join(f"arrays[{n}]" for n in range(len(inputs) + len(outputs)))
    for name in ("predict", "train"):
        yield f"#define {name.upper()}(state, arrays) net_{name}(state, {arguments})\n"


def by_sample(arrays):
    """From an array of samples, or a tuple of such arrays."""
    return zip(*arrays, strict=True) if isinstance(arrays, tuple) else zip(arrays)


class Firmware:
    """Commands are queued, and `results()` runs them all in one process.

    It is compiled then, unless `build_together` has done so. Several inputs or targets are a
    tuple of arrays, and each output is a result of its own.
    """

    def __init__(self, folder, model, plan=None, config=None, optimization="-O0", **options):
        self.folder, self.task = Path(folder), (model, plan, config)
        self.optimization, self.command = optimization, None
        om.export(model, folder, plan, config, target="c", **options)
        self.job = job = GENERATED_C.job(model, plan, config)
        report = om.memory(model, plan, config, target="c")
        schedule, self.header = report._schedule, (self.folder / "net.h").read_text()
        assert self.defined("RAM_BYTES") == report.peak_bytes
        rows = ", ".join("{{{}, {}, {}}}".format(*row) for row in dead_ranges(schedule))
        (self.folder / "dead_ranges.h").write_text(
            f"#define ARENA_BYTES {schedule.arena_bytes}\n"
            f"static const int dead[][3] = {{{{-1, 0, 0}}, {rows}}};\n"
            + "#define HAS_RESET\n" * ("net_reset(" in self.header)
            + "".join(argument_lines(job))
        )
        self._commands, self._answers = [], []

    def defined(self, name):
        return int(re.search(rf"#define NET_{name} (\d+)", self.header)[1])

    def _queue(self, command, *arrays, answer=None):
        self._commands += [command, *(bytes(np.ascontiguousarray(item).data) for item in arrays)]
        self._answers += [answer] if answer else []
        return self

    def predict(self, samples):
        for sample in by_sample(samples):
            self._queue(b"p", *sample)
            self._answers += [(tensor.dtype, tensor.size) for tensor in self.job.signature.outputs]
        return self

    def outputs(self, samples):
        """An array for each output, with a row for each sample."""
        results, count = self.predict(samples).results(), len(self.job.signature.outputs)
        return [np.stack(results[position::count]) for position in range(count)]

    def train(self, samples, targets):
        for inputs, wanted in zip(by_sample(samples), by_sample(targets), strict=True):
            self._queue(b"t", *inputs, *map(np.float32, wanted), answer=(np.float32, 1))
        return self

    def reset(self):
        return self._queue(b"r")

    def flush(self):
        return self._queue(b"f")

    def save(self):
        return self._queue(b"s", answer=(np.uint8, self.defined("SAVED_BYTES")))

    def load(self, saved):
        return self._queue(b"l\0", np.frombuffer(bytes(saved), np.uint8), answer=(np.uint8, 1))

    def results(self):
        # Looking for leaks needs ptrace, which containers often forbid, and nothing is allocated.
        environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}
        self.command = self.command or build([self.folder], self.optimization)[0]
        content, found = run(*self.command, input=b"".join(self._commands), env=environment), []
        start = 0
        for dtype, count in self._answers:
            found.append(np.frombuffer(content, dtype, count, start))
            start += found[-1].nbytes
        self._commands, self._answers = [], []
        return found

    def trained(self, data):
        """The model after `epochs` on the data, and the last epoch's mean loss."""
        model, plan, config = self.task
        data = load_labelled(model, data)
        targets = tuple(self.job.training.device_targets(t, n) for n, t in enumerate(data.targets))
        for _ in range(config.epochs):
            self.train(data.inputs, targets).flush()
        *losses, saved = self.save().results()
        return om.load_state(model, saved.tobytes(), plan, config), np.mean(losses[-len(data) :])


def build_together(firmwares):
    """Optimized ones are left to build alone: they inline their routines, and so share none."""
    if plain := [firmware for firmware in firmwares if firmware.optimization == "-O0"]:
        for firmware, command in zip(plain, build([item.folder for item in plain]), strict=True):
            firmware.command = command


def all_tensors(model):
    return [tensor for graph in model.graphs for tensor in graph.tensors]


def assert_same_weights(model, expected):
    for ours, theirs in zip(all_tensors(model), all_tensors(expected), strict=True):
        if ours.is_constant:
            assert_agrees(ours.data, theirs.data)


def assert_trains_as_the_toolkit(firmware, data):
    model, plan, config = firmware.task
    expected = om.train(model, data, plan, config, target="c")
    trained, loss = firmware.trained(data)
    assert_agrees(loss, expected.history["loss"].iloc[-1])
    assert_same_weights(trained, expected.model)
    untrained = GENERATED_C.trained_model(GENERATED_C.job(model, plan, config).training, {})
    assert [t.buffer for t in all_tensors(trained)] != [t.buffer for t in all_tensors(untrained)]
    return expected
