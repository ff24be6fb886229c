"""The two files of the library: its header and its source."""

from functools import cached_property

from omtoolkit.targets import c_text as text, templating
from omtoolkit.targets.c import routines
from omtoolkit.targets.c.code import Code, Pointer, Statement
from omtoolkit.targets.c.functions import Functions
from omtoolkit.targets.c.lowering import Lowering
from omtoolkit.targets.c.printing import Printer
from omtoolkit.targets.c.routines import call
from omtoolkit.targets.c.sites import RATE
from omtoolkit.targets.c.state import SavedFormat
from omtoolkit.targets.protocol import Order


class Library:
    def __init__(self, lowering: Lowering, order: Order) -> None:
        self.lowering, self.name, self.training = lowering, order.name, lowering.training
        self._order = order
        lowering.signature.require_one_to_one("generated C")
        (self.input,), (self.output,) = lowering.signature.inputs, lowering.signature.outputs
        self.functions = list(Functions(lowering, order.name, order.first_weights))

    def filled(self, template: str, **fields: object) -> str:
        summary = templating.summary(self.lowering.source, self.training)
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
        if self.training and saved:
            defines |= {
                "TARGET_SIZE": self.training.target_size,
                "SAVED_BYTES": saved.format.size_bytes,
            }
            defines |= {
                "BATCH_SIZE": self.training.config.batch_size,
                "EPOCHS": self.training.config.epochs,
            }
            target = "a class number" if self.training.is_sparse else "the wanted output"
            about = (
                f"Learns from one sample, and returns its loss. The target is {target}. The "
                f"weights change after every {name.upper()}_BATCH_SIZE samples. It returns NaN "
                "and learns nothing if a value is NaN or infinite, if the sample makes the model "
                f"overflow{', or if a class is out of range' * self.training.is_sparse}."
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
            members=text.block(self.lowering.state.members()),
            declarations=declarations,
        )

    @cached_property
    def source(self) -> str:
        printer, saved = Printer(), self.lowering.state.saved
        parts = [*map(printer.function, self.functions)]
        if self.training and saved:
            parts.insert(0, f"#define {RATE} {text.literal(self.training.config.learning_rate)}")
            parts.append(self._saving(saved, printer))
        kernels = printer.library(
            routines.used_by(templating.template(__package__, "saving.c")) if saved else ()
        )
        code = "\n\n".join(filter(None, (kernels, *parts)))
        return self.filled("source.c", code=code)

    def _saving(self, saved: SavedFormat, printer: Printer) -> str:
        checks: list[Statement] = []
        for field in saved.floats():
            place = Pointer("bytes", offset=saved.offset_bytes(field.name))
            test = "has_nan" if field.may_be_infinite else "all_finite"
            is_bad = Code(
                "{}" if field.may_be_infinite else "!{}", call(test, place, field.length or 1)
            )
            checks.append(Code(f"if ({{}}) return {self.name.upper()}_ERROR_DAMAGED", is_bad))
        # What has a use but is not saved belongs to a batch in progress.
        unsaved = [field for field in self.lowering.state.working if field.use]
        clearing = [
            call("fill_bytes", Code("&{}", Pointer("state", field.name)), 0, field.dtype.itemsize)
            for field in unsaved
        ]
        return self.filled(
            "saving.c",
            version=saved.version,
            seal_bytes=saved.seal_bytes,
            subject=saved.subject.replace(" or ", " and "),
            digest=", ".join(f"0x{word:08x}" for word in saved.digest),
            finite_checks=text.block(printer.statements(checks)),
            ending=text.block(printer.statements([*clearing, Code("return 0")])),
        ).strip()
