"""For each kernel that generated C has, a small class that gives the calls of its two steps."""

from omtoolkit.runtime.kernel import Kernel, Unrunnable
from omtoolkit.runtime.ops.base.formulas import Formula
from omtoolkit.runtime.support.errors import UnsupportedError
from omtoolkit.targets.c.emitters import (  # noqa: F401  (importing them fills the registry)
    arithmetic,
    conversions,
    elementwise,
    gathering,
    gru,
    int16_formulas,
    layers,
    lstm,
    movement,
    other_integers,
    pools,
    products,
    reductions,
    resizing,
    svdf,
    variables,
)
from omtoolkit.targets.c.emitters.base import EMITTERS, Emitter
from omtoolkit.targets.c.emitters.formulas import WholeFormula


def emitter_class(kernel: type[Kernel], type_name: str = "") -> type[Emitter] | None:
    """A kernel that is all formulas needs no emitter of its own."""
    is_formula = issubclass(kernel, Formula) and kernel.follows_formula()
    general = EMITTERS.get((kernel, ""), WholeFormula if is_formula else None)
    return EMITTERS.get((kernel, type_name), general)


def has_emitter(kernel: type[Kernel], type_name: str) -> bool:
    found = emitter_class(kernel, type_name)
    return found is not None and type_name in found.types


def emitter_for(kernel: Kernel) -> Emitter:
    """The message of an `UnsupportedError` completes a sentence that starts with "generated C"."""
    if isinstance(kernel, Unrunnable):
        raise UnsupportedError(f"cannot run it, since {kernel.reason}")
    typed = kernel.node.optional_input(kernel.typed_by)
    if not (found := emitter_class(type(kernel), typed.type_name if typed else "")):
        raise UnsupportedError(f"lacks this operator{f' for {typed.type_name}' if typed else ''}")
    return found.of(kernel)
