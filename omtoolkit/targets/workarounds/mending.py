"""Replaces the kernels that a target gets wrong with kernels that it gets right."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from omtoolkit.runtime.kernel import Kernel, Unrunnable
from omtoolkit.runtime.program import Program
from omtoolkit.runtime.rewrites.draft import Draft
from omtoolkit.runtime.support.errors import ToolkitError

# It adds operators that compute the kernel's outputs and says what it did, or returns None.
Workaround = Callable[[Kernel, Draft], str | None]

_MOST_NESTED = 4  # Work-arounds for what work-arounds made.


@dataclass(frozen=True)
class Mending:
    """A kind of problem, and the work-arounds to try for it in their order."""

    problem: Callable[[Program, Kernel], str | None]
    workarounds: Sequence[Workaround]

    def __call__(self, draft: Draft) -> None:
        for kernel in draft.program.kernels:
            problem = self.problem(draft.program, kernel)
            done = self.mend(kernel, draft) if problem else None
            if problem and done:
                draft.note(kernel.node.operator, ", then ".join(dict.fromkeys(done)), problem)
            else:
                draft.operators.append(kernel.node.operator)

    def mend(self, kernel: Kernel, draft: Draft, depth: int = 0) -> list[str] | None:
        """What was done. A work-around counts only if all that it makes is free of the problem."""
        if isinstance(kernel, Unrunnable) or depth > _MOST_NESTED:
            return None
        start = len(draft.operators)
        for workaround in self.workarounds:
            with suppress(ToolkitError):  # What it made is no valid kernel.
                change = workaround(kernel, draft)
                if change and (further := self._mend_from(start, draft, depth)) is not None:
                    return [change, *further]
            del draft.operators[start:]
        return None

    def _mend_from(self, start: int, draft: Draft, depth: int) -> list[str] | None:
        made, draft.operators[start:] = draft.operators[start:], []
        done: list[str] = []
        for operator in made:
            kernel = draft.program.kernel_for(operator, draft.tensors)
            if not self.problem(draft.program, kernel):
                draft.operators.append(operator)
            elif further := self.mend(kernel, draft, depth + 1):
                done += further
            else:
                return None
        return done
