"""The two files of the library: its header and its source."""

import re
import struct
from functools import cached_property

from omtoolkit.runtime.signature import signature
from omtoolkit.targets import c_text as text, templating
from omtoolkit.targets.c import library, saved_state
from omtoolkit.targets.c.lowering import Argument, Lowering
from omtoolkit.targets.c.sites import WEIGHTS, Context
from omtoolkit.targets.protocol import Order


class Library:
    def __init__(self, lowering: Lowering, order: Order) -> None:
        self.lowering, self.name, self.job = lowering, order.name, lowering.job
        self._order = order
        self.input = lowering.source.inputs[0]
        self.output = (self.job.program if self.job else lowering.source).outputs[0]
        self.constants = text.Constants()
        self._context = Context(lowering, self.constants, ("input", "output"))
        self._has_sums = bool(self.job) and not lowering.updates_in_place

    def filled(self, template: str, **fields: object) -> str:
        summary = templating.summary(self.lowering.source, self.job)
        return templating.filled(__package__, template, self.name, summary, **fields)

    @cached_property
    def header(self) -> str:
        name, saved = self.name, self.lowering.saved
        defines: dict[str, object] = {}
        for role, tensor in (("INPUT", self.input), ("OUTPUT", self.output)):
            if tensor.quantization and tensor.type_name == "int8":
                defines[f"{role}_SCALE"] = text.literal(tensor.scale)
                defines[f"{role}_ZERO_POINT"] = f"({tensor.zero_point})"
        declarations = ""
        if self.job and saved:
            defines |= {"TARGET_SIZE": self.job.target_size, "SAVED_BYTES": saved.size_bytes}
            defines |= {"BATCH_SIZE": self.job.config.batch_size, "EPOCHS": self.job.config.epochs}
            target = "a class number" if self.job.is_sparse else "the wanted output"
            about = (
                f"Learns from one sample, and returns its loss. The target is {target}. The "
                f"weights change after every {name.upper()}_BATCH_SIZE samples. It returns NaN "
                "and learns nothing if a value is NaN or infinite, if the sample makes the model "
                f"overflow{', or if a class is out of range' * self.job.is_sparse}."
            )
            declarations = self.filled("training.h", train_comment=text.comment(about))
        if self.lowering.variables:
            about = (
                "Clears what the model remembers between calls. Training does so for each sample."
            )
            declarations += f"\n{text.comment(about)}\nvoid {name}_reset({name}_state *state);\n"
        return self.filled(
            "header.h",
            ram_bytes=self.lowering.schedule.peak_bytes,
            input_size=self.input.size,
            output_size=self.output.size,
            defines="".join(
                f"#define {name.upper()}_{key} {value}\n" for key, value in defines.items()
            ),
            class_names=templating.class_names_macro(self._order),
            input_comment=templating.tensor_comment(self.input),
            input_type=text.C_TYPES[self.input.type_name],
            output_comment=templating.tensor_comment(self.output),
            output_type=text.C_TYPES[self.output.type_name],
            members=text.block(self._members()),
            declarations=declarations,
        )

    def _members(self) -> list[str]:
        lowering, members = self.lowering, []
        if saved := lowering.saved:
            arrays = ["weights", "first_moments", "second_moments"][: 1 + saved.moments]
            members += ["struct {", "uint32_t version, digest[2], crc, step;"]
            members += [*(f"float {array}[{saved.count}];" for array in arrays), "} saved;"]
            if self._has_sums:
                members += ["uint32_t samples; /* In the batch so far. */"]
                members += [f"float sums[{saved.count}]; /* Of their gradients. */"]
        if lowering.variables:
            members += [f"float variables[{sum(b.size_bytes for b in lowering.variables) // 4}];"]
        if lowering.schedule.arena_bytes or not members:
            members += [f"float arena[{max(lowering.schedule.arena_bytes // 4, 1)}];"]
        return members

    @cached_property
    def source(self) -> str:
        parts, calls = self._steps()
        forward = ("state", "input", *["output"] * (not self.job))
        parts.append(self._function("static void forward", forward, calls["forward"]))
        parts += self._inference(f"forward({', '.join(forward)});")
        if self.job:
            parts.insert(0, f"#define LEARNING_RATE {text.literal(self.job.config.learning_rate)}")
            parts += self._training(calls["backward"])
        code = "\n\n".join(parts)
        return self.filled("source.c", kernels=library.needed_by(code), code=code).replace(
            "\n\n\n\n", "\n\n"
        )

    def _function(self, start: str, parameters: tuple[str, ...], statements: list[str]) -> str:
        types = {
            "state": f"{self.name}_state *",
            "input": f"const {self.name}_input_t *",
            "output": f"{self.name}_output_t *",
            "target": "const float *",
        }
        unused = [f"(void){item};" for item in parameters if item not in _parameters(statements)]
        signature = text.call(start, *(types[item] + item for item in parameters))
        if not parameters:
            signature = f"{start}(void)"
        return text.block([f"{signature} {{", *unused, *statements, "}"], depth=0)

    def _steps(self) -> tuple[list[str], dict[str, list[str]]]:
        """A function for each step that does anything, and the calls of those in each pass."""
        parts, calls = [], {"forward": list[str](), "backward": list[str]()}
        for position, step in enumerate(self.lowering.steps):
            if not (statements := self._context.statements(position)):
                continue
            name = self.lowering.function_name(position)
            parameters = _parameters(statements)
            function = self._function(f"STEP void {name}", parameters, statements)
            about = text.comment(self._context.heading(position))
            parts.append("\n".join((about, *self.constants.take_new(), function)))
            calls[step.phase] += [self._hook(position), f"{text.call(name, *parameters)};"]
        return parts, calls

    def _hook(self, position: int) -> str:
        return f"{self.name.upper()}_BEFORE_STEP(state, {position});"

    def _inference(self, run_forward: str) -> list[str]:
        name, lowering, parts = self.name, self.lowering, []
        start = ["fill_bytes(state, 0, sizeof *state);"]
        if lowering.saved:
            values = lowering.saved.flat(self._order.first_weights)
            initial = self.constants.table("initial_weights", values)
            start.append(f"copy_bytes({WEIGHTS}, {initial}, sizeof {WEIGHTS});")
        predict = [run_forward]
        if lowering.outputs[0] != Argument(1):
            result = self._context.pointer(lowering.outputs[0], self.output.type_name)
            predict.append(f"{text.call('copy_bytes', 'output', result, self.output.size_bytes)};")
        parts += self.constants.take_new()
        parts.append(self._function(f"void {name}_init", ("state",), start))
        parts.append(self._function(f"void {name}_predict", ("state", "input", "output"), predict))
        if lowering.variables:
            clear = ["fill_bytes(state->variables, 0, sizeof state->variables);"]
            parts.append(self._function(f"void {name}_reset", ("state",), clear))
        return parts

    def _training(self, backward: list[str]) -> list[str]:
        name, lowering = self.name, self.lowering
        assert self.job and lowering.saved
        loss = self._function(
            "STEP float loss_step", ("state", "target"), [f"return {self._loss()};"]
        )
        position = next(n for n, step in enumerate(lowering.steps) if step.phase == "loss")
        train = [f"if ({' || '.join(self._faults_of_a_sample())}) return not_a_number();"]
        train += [*[f"{name}_reset(state);"] * bool(lowering.variables), "forward(state, input);"]
        train += [self._hook(position), "const float loss = loss_step(state, target);"]
        train += ["if (!is_finite(loss)) return not_a_number();", *backward]
        if self._has_sums:
            train.append(f"if (++state->samples == {name.upper()}_BATCH_SIZE) {name}_flush(state);")
        else:
            train.append("state->saved.step++;")
        flush = self._function(f"void {name}_flush", ("state",), self._update())
        drop = "    state->samples = 0;\n    fill_bytes(state->sums, 0, sizeof state->sums);\n"
        saving = self.filled(
            "saving.c",
            version=saved_state.VERSION,
            digest=", ".join(
                f"0x{word:08x}" for word in struct.unpack("<2I", lowering.saved.digest)
            ),
            finite_checks=text.block(self._finite_checks()) + "\n",
            drop_batch=drop * self._has_sums,
        )
        parameters = ("state", "input", "target")
        training = self._function(f"float {name}_train", parameters, [*train, "return loss;"])
        return [*self.constants.take_new(), loss, flush, training, saving.strip()]

    def _faults_of_a_sample(self) -> list[str]:
        assert self.job
        size, classes = (
            f"{self.name.upper()}_TARGET_SIZE",
            signature(self.job.program).main_head.classes,
        )
        checks = [text.call("all_finite", "target", size)]
        if self.job.is_sparse:
            checks = [text.call("are_classes", "target", size, classes)]
        if self.input.type_name == "float32":
            checks.insert(0, text.call("all_finite", "input", f"{self.name.upper()}_INPUT_SIZE"))
        return [f"!{check}" for check in checks]

    def _finite_checks(self) -> list[str]:
        saved = self.lowering.saved
        assert saved
        start, count = saved_state.HEADER_BYTES, saved.count * min(1 + saved.moments, 2)
        fail = f"return {self.name.upper()}_ERROR_DAMAGED;"
        lines = [f"if (!{text.call('all_finite', text.offset('bytes', start), count)}) {fail}"]
        if saved.moments:
            second = text.offset("bytes", start + 4 * count)
            lines.append(text.comment("An infinite second moment only keeps its weight still."))
            lines.append(f"if ({text.call('has_nan', second, saved.count)}) {fail}")
        return lines

    def _loss(self) -> str:
        assert self.job
        config, head = self.job.config, signature(self.job.program).main_head
        y = self._context.pointer(self.lowering.outputs[0], "float32")
        dy = self._context.pointer(self.lowering.seed, "float32")
        if config.loss in ("mse", "mae"):
            return text.call(f"{config.loss}_loss", y, "target", head.size, dy)
        given = "LAST_KERNEL" if self.lowering.at_logits else "PROBABILITIES"
        given = "LOGITS" if config.from_logits else given
        if config.loss == "binary_cross_entropy":
            return text.call(f"{config.loss}_loss", y, "target", head.size, given, dy)
        form = (head.cells, head.classes, self.job.is_sparse, given)
        return text.call("cross_entropy_loss", y, "target", *form, dy)

    def _update(self) -> list[str]:
        assert self.job and self.lowering.saved
        config, count = self.job.config, self.lowering.saved.count
        if not self._has_sums:
            return [text.comment("Each sample has changed the weights already.")]
        if config.optimizer == "sgd":
            rate = "LEARNING_RATE / (float)state->samples"
            update = text.call("sgd_update", rate, count, "state->sums", WEIGHTS)
        else:
            fields = {key: getattr(config, key) for key in ("beta_1", "beta_2", "epsilon")}
            adam = self.constants.record(
                "adam_params", "adam", {"learning_rate": "LEARNING_RATE"} | fields
            )
            moments = ("state->saved.first_moments", "state->saved.second_moments")
            step = "state->saved.step + 1"
            update = text.call("adam_update", adam, step, count, "state->sums", *moments, WEIGHTS)
        return [
            "if (state->samples == 0) return;",
            f"if ({update}) {{",
            "state->saved.step++;",
            "} else {",
            "fill_bytes(state->sums, 0, sizeof state->sums);",
            "}",
            "state->samples = 0;",
        ]


def _parameters(statements: list[str]) -> tuple[str, ...]:
    """Those that the statements use."""
    code = " ".join(statement for statement in statements if not statement.startswith("/*"))
    return tuple(
        name for name in ("state", "input", "output", "target") if re.search(rf"\b{name}\b", code)
    )
