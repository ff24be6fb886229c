"""What the header and the source of every library have."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from omtoolkit.runtime.model import Tensor
from omtoolkit.runtime.quant import is_quantized
from omtoolkit.targets import c_text as text, templating
from omtoolkit.targets.c import routines
from omtoolkit.targets.c.code import Code, Function, Pointer, Statement
from omtoolkit.targets.c.ends import End, ends, quantizer
from omtoolkit.targets.c.functions import cleared
from omtoolkit.targets.c.printing import Printer
from omtoolkit.targets.c.routines import call
from omtoolkit.targets.c.saved_state import BATCH
from omtoolkit.targets.c.state import Field, SavedFormat, StateLayout, floats
from omtoolkit.targets.protocol import Order


class LibraryFiles(ABC):
    functions: Sequence[Function]

    def __init__(
        self, order: Order, summary: str, inputs: Sequence[Tensor], state: StateLayout
    ) -> None:
        self.order, self.name, self._summary = order, order.name, summary
        self.inputs, self.state = ends("input", inputs), state

    def filled(self, template: str, package: str = __package__, /, **fields: object) -> str:
        return templating.filled(package, template, self.name, self._summary, **fields)

    @abstractmethod
    def defines(self) -> Mapping[str, object]:
        """The header's macros besides those of the inputs, without the library's name."""

    @abstractmethod
    def declarations(self) -> str:
        """Of the functions that not every library has."""

    @abstractmethod
    def code(self, printer: Printer) -> list[str]:
        """All of the source but the routines and the saving."""

    def types(self) -> str:
        return "".join(typedef(self.name, end) for end in self.inputs)

    def _quantizers(self) -> str:
        size = self.inputs[0].size_in(self.name)
        what = f"{size} real values into an input"
        if self.inputs[1:]:
            what = "real values into the input of that number"
        about = (
            f"Turns {what}. What lies outside an integer input's range is clipped, and NaN "
            "becomes its lowest value."
        )
        return "\n".join(
            (text.comment(about), *(prototype(quantizer(self.name, end)) for end in self.inputs))
        )

    def example_arrays(self, arrays: Sequence[End]) -> str:
        name = self.name
        return "\n".join(f"static {e.type_in(name)} {e.name}[{e.size_in(name)}];" for e in arrays)

    def sample_of(self, table: str, arrays: Sequence[End]) -> list[str]:
        """In a self-test: where each of these tables has the values of `sample`."""
        return [f"{table}{end.suffix} + sample * {end.size_in(self.name)}" for end in arrays]

    @cached_property
    def header(self) -> str:
        defines = {**macros(self.inputs), **self.defines()}
        saving = ""
        if saved := self.state.saved:
            defines["SAVED_BYTES"] = saved.size_bytes
            saving = self.filled("saving.h", subject=saved.subject)
        return self.filled(
            "header.h",
            ram_bytes=self.state.size_bytes,
            defines="".join(f"#define {self.name.upper()}_{k} {v}\n" for k, v in defines.items()),
            class_names=templating.class_names_macro(self.order),
            types=self.types(),
            quantizers=self._quantizers(),
            members=text.block(self.state.members()),
            declarations=self.declarations() + saving,
        )

    def hand_written(self) -> list[str]:
        """The templates in its source, which may call routines."""
        return [templating.template(__package__, "saving.c")] if self.state.saved else []

    @cached_property
    def source(self) -> str:
        printer = Printer()
        parts = self.code(printer)
        if self.state.saved:
            parts.append(self._saving(self.state.saved, printer))
        kernels = printer.library(routines.used_by("\n".join(self.hand_written())))
        return self.filled("source.c", code="\n\n".join(filter(None, (kernels, *parts))))

    def sealing(self) -> list[Statement]:
        """In the function that saves: statements that set the CRC."""
        return [crc_of_first(f"{self.name.upper()}_SAVED_BYTES")]

    def measuring(self) -> list[Statement]:
        """In the function that loads: statements that find `size_bytes` of the saved bytes."""
        return [Code(f"const size_t size_bytes = {self.name.upper()}_SAVED_BYTES")]

    def saved_length(self, field: Field) -> object:
        return field.length or 1

    def after_loading(self) -> list[Statement]:
        batch = (field for field in self.state.working if field.use == BATCH)
        return [cleared(Code("&{}", Pointer("state", f.name)), f.dtype.itemsize) for f in batch]

    def checking(self, saved: SavedFormat) -> list[Statement]:
        """In the function that loads, once the CRC has matched: statements that may refuse."""
        refusal = f"if ({{}}) return {self.name.upper()}_ERROR_DAMAGED"
        return [Code(refusal, is_bad) for is_bad in self.bad_floats(saved, saved.body)]

    def bad_floats(self, saved: SavedFormat, fields: Sequence[Field]) -> Iterator[Code]:
        for field in floats(fields):
            start = Pointer("bytes", offset=saved.offset_bytes(field.name))
            if field.may_be_infinite:
                yield Code("{}", call("has_nan", start, self.saved_length(field)))
            else:
                yield Code("!{}", call("all_finite", start, self.saved_length(field)))

    def _saving(self, saved: SavedFormat, printer: Printer) -> str:
        return self.filled(
            "saving.c",
            version=saved.version,
            seal_bytes=saved.seal_bytes,
            subject=saved.subject.replace(" or ", " and "),
            digest=", ".join(f"0x{word:08x}" for word in saved.digest),
            sealing=text.block(printer.statements(self.sealing())),
            measuring=text.block(printer.statements(self.measuring())),
            finite_checks=text.block(printer.statements(self.checking(saved))),
            ending=text.block(printer.statements([*self.after_loading(), Code("return 0")])),
        ).strip()


def crc_of_first(size_bytes: str) -> Code:
    return Code(f"state->saved.crc = checksum(bytes + SEAL_BYTES, {size_bytes} - SEAL_BYTES)")


def macros(arrays: Sequence[End]) -> dict[str, object]:
    """Of inputs or outputs, without the library's name."""
    found: dict[str, object] = {}
    for name, tensor in arrays:
        found[f"{name.upper()}_SIZE"] = tensor.size
        if is_quantized(tensor):
            found[f"{name.upper()}_SCALE"] = text.literal(tensor.scale)
            found[f"{name.upper()}_ZERO_POINT"] = f"({tensor.zero_point})"
    return found


def typedef(library: str, end: End) -> str:
    about, c_type = templating.tensor_comment(end.tensor), text.C_TYPES[end.tensor.type_name]
    return f"{about}\ntypedef {c_type} {end.type_in(library)};\n"


def prototype(function: Function) -> str:
    declared = (kind + name for name, kind in function.parameters.items())
    return text.block([text.call(f"{function.start} {function.name}", *declared) + ";"], depth=0)
