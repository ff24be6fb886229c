"""The C++ files that run or train one model on onert-micro."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from omtoolkit.runtime.formats import c_array
from omtoolkit.runtime.formats.circle_writer import serialize_model
from omtoolkit.runtime.formats.wof import serialize_weights, tensor_offset_bytes
from omtoolkit.runtime.model import Tensor
from omtoolkit.runtime.quant import is_quantized
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets import c_text as text, templating
from omtoolkit.targets.onert_micro.operators import TYPES, has_backward
from omtoolkit.targets.protocol import Examples, Job, Order, Probe

UPSTREAM_COMMIT = "de7f4736dc4c4f5e47f72a4022a9aa9ac6d1ad1a"

# The runtime's names for its kernels, where they are not just the operator's words joined.
_KERNEL_NAMES = {
    "BATCH_MATMUL": "BatchMatMul",
    "BATCH_TO_SPACE_ND": "BatchToSpaceND",
    "GATHER_ND": "GatherND",
    "GRU": "GRU",
    "L2_NORMALIZATION": "L2Normalize",
    "SPACE_TO_BATCH_ND": "SpaceToBatchND",
    "SVDF": "SVDF",
}


def kernel_list(macro: str, opcodes: set[str]) -> str:
    return "".join(
        f"{macro}({opcode}, {_KERNEL_NAMES.get(opcode, opcode.title().replace('_', ''))})\n"
        for opcode in sorted(opcodes)
        if TYPES[opcode]
    )


class _End(NamedTuple):
    """An input or an output, and its name in C, which has a number only if there are several."""

    word: str
    tensor: Tensor


def _ends(role: str, tensors: Sequence[Tensor]) -> list[_End]:
    for tensor in tensors:
        if tensor.type_name not in text.C_TYPES:
            raise ToolkitError(f"C has no type for {tensor}, which is {tensor.type_name}")
    return [_End(f"{role}{n if tensors[1:] else ''}", t) for n, t in enumerate(tensors)]


class Firmware:
    def __init__(self, job: Job, order: Order) -> None:
        program, training = job.source, job.training
        self._program, self._training = program, training
        self._order, self._name = order, order.name
        self._inputs = _ends("input", job.signature.inputs)
        self._outputs = _ends("output", job.signature.outputs)
        if training:
            job.signature.require_one_to_one("firmware that trains")
        self._model = serialize_model(program.model)
        # With only the trained tensors, so that all others stay in flash.
        self._weights = (
            serialize_weights(training.program.model, training.selection.tensor_indexes())
            if training
            else b""
        )

    def files(self, examples: Examples, peak_bytes: int) -> dict[str, str]:
        name, training = self._name, self._training
        used = {op.opcode for graph in self._program.model.graphs for op in graph.operators}
        in_range = self._program.kernels[training.selection.first :] if training else ()
        trained = {kernel.node.operator.opcode for kernel in in_range if has_backward(type(kernel))}
        use = f"{name}_train and {name}_predict" if training else f"{name}_predict"
        return {
            f"{name}.h": self._header(),
            f"{name}.cpp": self._source(),
            f"{name}_selftest.cpp": self._selftest(examples),
            f"{name}_main.cpp": self._filled("main.cpp", use=use),
            "KernelsToBuild.lst": kernel_list("REGISTER_KERNEL", used),
            "KernelsToTrain.lst": kernel_list("REGISTER_TRAIN_KERNEL", trained),
            "for_the_runtime/iostream": self._filled("iostream"),
            f"README_{name}.md": self._readme(peak_bytes),
        }

    def _filled(self, template: str, **fields: object) -> str:
        summary = templating.summary(self._program, self._training)
        return templating.filled(__package__, template, self._name, summary, **fields)

    def _size(self, end: _End) -> str:
        return f"{self._name}_{end.word}_size".upper()

    @cached_property
    def _parameters(self) -> str:
        return ", ".join(
            f"{'const ' * (end in self._inputs)}{self._name}_{end.word}_t *{end.word}"
            for end in (*self._inputs, *self._outputs)
        )

    @cached_property
    def _predict(self) -> str:
        return f"OMStatus {self._name}_predict({self._name}_state *state, {self._parameters})"

    def _header(self) -> str:
        lines = []
        for word, tensor in (*self._inputs, *self._outputs):
            prefix = f"{self._name}_{word}"
            lines.append(templating.tensor_comment(tensor))
            lines.append(f"typedef {text.C_TYPES[tensor.type_name]} {prefix}_t;")
            lines.append(f"#define {prefix.upper()}_SIZE {tensor.size}")
            if is_quantized(tensor):
                lines.append(f"#define {prefix.upper()}_SCALE {text.literal(tensor.scale)}")
                lines.append(f"#define {prefix.upper()}_ZERO_POINT ({tensor.zero_point})")
        parts = {"includes": "", "functions": "", "state": self._filled("inference_state.h")}
        if training := self._training:
            parts["includes"] = '#include "OMTrainingInterpreter.h"\n'
            parts["functions"] = self._filled("training.h")
            parts["state"] = "\n" + self._filled(
                "training_state.h",
                target_size=training.target_sizes[0],
                target="a class number" if training.is_sparse() else "the wanted output",
                batch_size=training.config.batch_size,
                epochs=training.config.epochs,
                weights_bytes=len(self._weights),
            )
        predict = text.block([f"onert_micro::{self._predict}"], depth=0)
        parts["class_names"] = templating.class_names_macro(self._order)
        return self._filled("header.h", ends="\n".join(lines), predict=predict, **parts)

    def _source(self) -> str:
        arrays = [c_array.definition("const unsigned char", "model", self._model)]
        if training := self._training:
            arrays.append(
                c_array.definition("const unsigned char", "initial_weights", self._weights)
            )
            if not training.selection.is_last_n:
                plan = TrainPlan(training.selection.ranks).file_content()
                arrays.append(c_array.definition("char", "plan", plan))
        words = [end.word for end in (*self._inputs, *self._outputs)]
        inputs = (
            f"memcpy(interpreter.getInputDataAt({n}), {word}, {tensor.size_bytes});"
            for n, (word, tensor) in enumerate(self._inputs)
        )
        outputs = (
            f"memcpy({word}, interpreter.getOutputDataAt({n}), {tensor.size_bytes});"
            for n, (word, tensor) in enumerate(self._outputs)
        )
        functions = self._filled(
            "training.cpp" if training else "inference.cpp",
            predict=text.block([self._predict], depth=0),
            arguments=", ".join(words),
        )
        return self._filled(
            "source.cpp",
            arrays="\n".join(arrays).strip(),
            settings=text.block(self._settings()),
            parameters=self._parameters,
            copy_inputs=text.block(inputs),
            copy_outputs=text.block(outputs, depth=2),
            functions=functions.strip(),
        )

    def _settings(self) -> list[str]:
        training = self._training
        config = training.config if training else TrainConfig()
        last = training.selection if training and training.selection.is_last_n else None
        general = {
            "keep_input": "false",
            "cmsis_nn": "false",
            "wof_ptr": "state->weights" if training else "nullptr",
            "train_mode": "true" if training else "false",
            "model_ptr": "(char *)model",
            "model_size": "sizeof model",
        }
        lines = [f"config->{field} = {value};" for field, value in general.items()]
        if not training:
            return ["(void)state;", *lines, "config->training_context = OMTrainingContext();"]
        context = {
            "batch_size": f"{self._name.upper()}_BATCH_SIZE",
            "num_of_train_layers": len(training.program.kernels) - last.first if last else 0,
            "optimizer": config.optimizer.upper(),
            "loss": config.loss.upper(),
            "learning_rate": float(config.learning_rate),
            "beta": float(config.beta_1),
            "beta_squares": float(config.beta_2),
            "epsilon": float(config.epsilon),
            "num_step": 0,
            "num_epoch": 0,
            "epochs": f"{self._name.upper()}_EPOCHS",
            "training_config_info_data": "nullptr" if last else "plan",
        }
        fields = context.items()
        return [*lines, *(f"config->training_context.{k} = {text.literal(v)};" for k, v in fields)]

    def _selftest(self, examples: Examples) -> str:
        name, ends = self._name, (*self._inputs, *self._outputs)
        arrays = (*examples.inputs, *examples.outputs)
        tables = {f"{end.word}s": values for end, values in zip(ends, arrays, strict=True)}
        if lesson := examples.lesson:  # The runtime keeps the optimizer's moments to itself.
            tables |= lesson.tables(self._offset_bytes, [p for p in lesson.probes if not p.moment])
        samples = (f"{end.word}s + sample * {self._size(end)}" for end in self._inputs)
        call = text.call(f"{name}_predict", "state", *samples, *(end.word for end in self._outputs))
        checks = [f"if ({call} != onert_micro::Ok) {{", "return false;", "}"]
        for end in self._outputs:
            size, steps = self._size(end), float(is_quantized(end.tensor))
            agree = text.call("agree", end.word, f"right_{end.word} + sample * {size}", size, steps)
            checks += [f"if (!{agree}) {{", "return false;", "}"]
        return self._filled(
            "selftest.cpp",
            samples=len(examples.outputs[0]),
            tables="\n".join(text.table(*item) for item in tables.items()),
            expected=", ".join(f"const {name}_{w}_t *right_{w}" for w, _ in self._outputs),
            buffers=text.block(
                f"static {name}_{end.word}_t {end.word}[{self._size(end)}];"
                for end in self._outputs
            ),
            checks=text.block(checks, depth=2),
            outputs=", ".join(f"{end.word}s" for end in self._outputs),
            training=self._filled("selftest_training.cpp") if lesson else "",
        )

    def _offset_bytes(self, probe: Probe) -> int:
        return tensor_offset_bytes(self._weights, probe.tensor_index) + 4 * probe.position

    def _readme(self, peak_bytes: int) -> str:
        figures = {
            "The model, in flash": len(self._model),
            "The trained weights, in RAM, and their first values in flash": len(self._weights),
            "The most that its buffers take of the heap at once": peak_bytes,
        }
        rows = (f"| {name} | {size:,} bytes |" for name, size in figures.items() if size)
        return self._filled(
            "README.md",
            commit=UPSTREAM_COMMIT,
            flags=", `ENABLE_TRAINING` among them" * bool(self._training),
            figures="\n".join(rows),
        )
