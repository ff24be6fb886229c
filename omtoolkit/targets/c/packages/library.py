"""The header and the source of the library that runs a model, or trains it."""

from omtoolkit.targets import c_text as text, templating
from omtoolkit.targets.c.interface import FIRST_RATE, model_functions
from omtoolkit.targets.c.lowering import Lowering
from omtoolkit.targets.c.packages.library_files import LibraryFiles, scaling, typedef
from omtoolkit.targets.c.printing import Printer
from omtoolkit.targets.protocol import Order


class Library(LibraryFiles):
    def __init__(self, lowering: Lowering, order: Order) -> None:
        self.lowering, self.training = lowering, lowering.training
        lowering.signature.require_one_to_one("generated C")
        (source,), (self.output,) = lowering.signature.inputs, lowering.signature.outputs
        summary = templating.summary(lowering.source, self.training)
        super().__init__(order, summary, source, lowering.state)
        self.functions = list(model_functions(lowering, order))

    def defines(self) -> dict[str, object]:
        defines = {"OUTPUT_SIZE": self.output.size, **scaling("OUTPUT", self.output)}
        if training := self.training:
            defines |= {"TARGET_SIZE": training.target_size}
            defines |= {"BATCH_SIZE": training.config.batch_size, "EPOCHS": training.config.epochs}
        return defines

    def types(self) -> str:
        return super().types() + typedef(f"{self.name}_output_t", self.output)

    def declarations(self) -> str:
        name, declarations = self.name, self.filled("predicting.h")
        if self.lowering.variables:
            about = (
                "Clears what the model remembers between calls. Training does so for each sample."
            )
            declarations += f"\n{text.comment(about)}\nvoid {name}_reset({name}_state *state);\n"
        if self.training:
            target = "a class number" if self.training.is_sparse else "the wanted output"
            about = (
                f"Learns from one sample, and returns its loss. The target is {target}. The "
                f"weights change after every {name.upper()}_BATCH_SIZE samples. It returns NaN "
                "and learns nothing if a value is NaN or infinite, if the sample makes the model "
                f"overflow{', or if a class is out of range' * self.training.is_sparse}."
            )
            declarations += self.filled("training.h", train_comment=text.comment(about))
        return declarations

    def code(self, printer: Printer) -> list[str]:
        parts = [*map(printer.function, self.functions)]
        if self.training:
            parts.insert(
                0, f"#define {FIRST_RATE} {text.literal(self.training.config.learning_rate)}"
            )
        return parts
