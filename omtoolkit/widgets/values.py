"""A window on a tensor's values, which can be moved to any element."""

import math

import ipywidgets

from omtoolkit import tables
from omtoolkit.runtime.model import Array
from omtoolkit.widgets.parts import Notes, control, row, show
from omtoolkit.widgets.views import TableView

_ROWS, _COLUMNS = 6, 16


class ValuesView(ipywidgets.VBox):
    def __init__(self) -> None:
        self._array: Array | None = None
        self._name = ""
        self.table, self._caption = TableView(190), Notes()
        self.first_row = control(ipywidgets.BoundedIntText, "from row", 150)
        self.first_column = control(ipywidgets.BoundedIntText, "from column", 170)
        self._largest = ipywidgets.Button(description="Go to the largest", layout={"width": "auto"})
        self._largest.on_click(lambda _button: self._go_to_largest())
        self._moves = row(self.first_row, self.first_column, self._largest)
        super().__init__([row(self._caption, self._moves), self.table])
        self.add_class("om-column")
        self.add_class("om-values")
        for field in (self.first_row, self.first_column):
            field.observe(lambda _change: self._draw(), "value")
        self.clear()

    def clear(self) -> None:
        self._array = None
        self.table.clear()
        show(self, False)

    def show(self, array: Array, name: str) -> None:
        """The window stays where it is while the shape does, as from one sample to the next."""
        is_alike = self._array is not None and self._array.shape == array.shape
        self._array, self._size = None, (math.prod(array.shape[:-1]), (1, *array.shape)[-1])
        for field, length in zip((self.first_row, self.first_column), self._size, strict=True):
            field.max, field.value = max(length - 1, 0), field.value * is_alike
        self._array, self._name = array, name
        show(self._moves, self._size[0] > _ROWS or self._size[1] > _COLUMNS)
        show(self, array.size)
        self._draw()

    def _go_to_largest(self) -> None:
        assert self._array is not None
        place = divmod(int(self._array.argmax()), self._size[1])
        self.first_row.value, self.first_column.value = place

    def _draw(self) -> None:
        if self._array is None or not self._array.size:
            return
        starts = (self.first_row.value, self.first_column.value)
        table = tables.values(
            self._array, rows=_ROWS, columns=_COLUMNS, first_row=starts[0], first_column=starts[1]
        )
        spans = (
            f"{name} {start:,} to {start + count - 1:,} of {length:,}"
            for name, start, count, length in zip(
                ("rows", "columns"), starts, table.shape, self._size, strict=True
            )
        )
        part = "all values" if table.shape == self._size else ", ".join(spans)
        self._caption.say(f"{self._name}: {part}", style="om-hint")
        self.table.show(table.reset_index(names="place"))
