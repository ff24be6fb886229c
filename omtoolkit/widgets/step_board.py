"""What a board had at one step of the stepper."""

from omtoolkit import tables
from omtoolkit.runtime.model import Array, Tensor
from omtoolkit.runtime.support.markup import counted
from omtoolkit.stepping.interpreter import Interpreter
from omtoolkit.widgets.parts import Notes
from omtoolkit.widgets.workspace import BoardTrace


class BoardNote(Notes):
    def compare(
        self, interpreter: Interpreter, trace: BoardTrace, sample: int
    ) -> list[tuple[str, Tensor, Array]]:
        """Say whether the last step's output is the board's. Returns the board's, to be drawn."""
        found, place = tables.on_board(interpreter, trace.run, sample), f"On {trace.source}"
        if found.empty:
            missing = "the run has nothing for this step and sample, or has it in another type"
            self.say(f"{place}, {missing}.", style="om-hint")
        elif count := int(found["mismatches"].sum()):
            gap = f"{counted(count, 'value')}, by up to {found['max_error'].max():.4g}"
            self.say(f"{place}, this output differs in {gap}.", style="om-note om-error")
        else:
            self.say(f"{place}, this output is the same.", style="om-note om-good")
        tensors = {tensor.index: tensor for _, tensor, _ in tables.step_arrays(interpreter)}
        pairs = zip(found["tensor_index"], found["values"], strict=True)
        return [("output on the board", tensors[index], values) for index, values in pairs]
