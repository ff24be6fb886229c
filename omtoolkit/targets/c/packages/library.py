"""The header and the source of the library that runs a model, or trains it."""

from omtoolkit.targets import c_text as text, templating
from omtoolkit.targets.c.ends import ends
from omtoolkit.targets.c.interface import FIRST_RATE, model_functions
from omtoolkit.targets.c.lowering import Lowering
from omtoolkit.targets.c.packages.library_files import LibraryFiles, macros, prototype, typedef
from omtoolkit.targets.c.printing import Printer
from omtoolkit.targets.protocol import Order
from omtoolkit.targets.retraining import Retraining


class Library(LibraryFiles):
    def __init__(self, lowering: Lowering, order: Order) -> None:
        self.lowering, self.training = lowering, lowering.training
        self.outputs = ends("output", lowering.signature.outputs)
        self.targets = ends("target", lowering.signature.outputs)
        summary = templating.summary(lowering.source, self.training)
        super().__init__(order, summary, lowering.inputs, lowering.state)
        self.functions = list(model_functions(lowering, order))

    def defines(self) -> dict[str, object]:
        defines = macros(self.outputs)
        if training := self.training:
            sizes = zip(self.targets, training.target_sizes, strict=True)
            defines |= {f"{end.name.upper()}_SIZE": size for end, size in sizes}
            defines |= {"BATCH_SIZE": training.config.batch_size, "EPOCHS": training.config.epochs}
        return defines

    def types(self) -> str:
        return super().types() + "".join(typedef(self.name, end) for end in self.outputs)

    def _prototype(self, function: str) -> str:
        return prototype(next(f for f in self.functions if f.name == f"{self.name}_{function}"))

    def declarations(self) -> str:
        name, about = self.name, "The input and the output must not overlap."
        if not self.lowering.signature.is_one_to_one:
            about = (
                "They are in the order of the model's file. No output may overlap another array."
            )
        declarations = f"\n{text.comment(about)}\n{self._prototype('predict')}\n"
        if self.lowering.variables:
            about = "Makes the model forget its earlier calls. Training does so around each sample."
            declarations += f"\n{text.comment(about)}\nvoid {name}_reset({name}_state *state);\n"
        if self.training:
            about, train = (
                text.comment(self._about_training(self.training)),
                self._prototype("train"),
            )
            declarations += self.filled("training.h", train_comment=about, train=train)
        return declarations

    def _about_training(self, training: Retraining) -> str:
        are_sparse = [*map(training.is_sparse, range(len(self.targets)))]
        kinds = ["a class number" if is_sparse else "the wanted output" for is_sparse in are_sparse]
        loss, targets = "its loss", f"The target is {kinds[0]}."
        if kinds[1:]:
            loss, each = (
                "the sum of its outputs' losses",
                zip(self.targets, kinds, training.losses, strict=True),
            )
            targets = " ".join(f"{end.name} is {kind}, for {own}." for end, kind, own in each)
        ranged = ["a class"] * any(are_sparse) + ["an id"] * any(training.signature.id_ranges)
        outside = f", or if {' or '.join(ranged)} is out of range" * bool(ranged)
        return (
            f"Learns from one sample, and returns {loss}. {targets} The weights change after "
            f"every {self.name.upper()}_BATCH_SIZE samples. It returns NaN and learns nothing if a "
            f"value is NaN or infinite, if the sample makes the model overflow{outside}."
        )

    def code(self, printer: Printer) -> list[str]:
        parts = [*map(printer.function, self.functions)]
        if self.training:
            parts.insert(
                0, f"#define {FIRST_RATE} {text.literal(self.training.config.learning_rate)}"
            )
        return parts
