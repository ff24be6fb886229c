"""What stands around a result: where it came from, the table that keeps it, and how it is saved."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import ipywidgets
import pandas as pd

from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.widgets.panel import Panel
from omtoolkit.widgets.parts import Notes, checkbox, column, control, row, show
from omtoolkit.widgets.views import TableView
from omtoolkit.widgets.workspace import Facts, Record


class Outcome(ipywidgets.VBox):
    """A result under a line that names what made it. Once any of that changes, it is marked."""

    def __init__(self, *content: ipywidgets.Widget, restore: Any = None) -> None:
        self._made, self._stale, self._restore = Notes(), Notes(), restore
        self._content = column(*content)
        self.is_stale = False
        super().__init__([self._made, row(self._stale, *filter(None, [restore])), self._content])
        self.add_class("om-column")
        self.hide()

    def hide(self) -> None:
        self.is_stale = False
        self._stale.say()
        show(self, False)

    def mark(self, title: str, made: Facts, now: Facts) -> None:
        texts = filter(None, (fact.text for fact in made.values()))
        self._made.say(f"{title}: {' · '.join(texts)}", style="om-hint om-origin")
        changed = [name for name in made if name in now and made[name].value != now[name].value]
        self.is_stale = bool(changed)
        if changed:
            self._stale.say(f"Out of date. Changed since: {', '.join(changed)}.")
            self._content.add_class("om-stale")
        else:
            self._stale.say()
            self._content.remove_class("om-stale")
        if self._restore:
            show(self._restore, changed)
        show(self, True)


class Shelf(ipywidgets.VBox):
    """The table of a workspace's runs, sweeps or studies. It asks before it drops unsaved work."""

    def __init__(
        self,
        panel: Panel,
        records: list[Record[Any]],
        noun: str,
        on_change: Callable[[], None],
        plural: str = "",
    ) -> None:
        self._panel, self.records, self._noun, self._on_change = panel, records, noun, on_change
        self.table, self._question = TableView(170, selectable=True), Notes()
        own = [record for record in records if record.setup.model is panel.setup.model]
        self.table.selected = (own or records)[-1].number if records else None
        self._doomed: list[Record[Any]] = []
        actions: dict[str, Callable[[], None]] = {
            f"Remove this {noun}": lambda: self._ask([*filter(None, [self.selected])]),
            f"Clear {plural or f'{noun}s'}": lambda: self._ask(records[:]),
            "Discard": lambda: self.remove(self._doomed),
            "Keep": lambda: self._ask([]),
        }
        problem = Notes()
        self.buttons = {name: panel.button(name, act, problem) for name, act in actions.items()}
        self.restore_button = panel.button("Restore its settings", self.restore, problem)
        remove, clear, discard, keep = self.buttons.values()
        discard.button_style = "danger"
        self._confirm = row(self._question, discard, keep)
        self.actions = row(remove, clear)
        super().__init__([self.table, self.actions, self._confirm, problem])
        self.add_class("om-column")
        show(self._confirm, False)
        self.table.observe(lambda _change: on_change(), "selected")
        panel.follow(self._select_restored, "restored")

    @property
    def selected(self) -> Record[Any] | None:
        return next((item for item in self.records if item.number == self.table.selected), None)

    @property
    def next_number(self) -> int:
        return self.records[-1].number + 1 if self.records else 1

    def add(self, record: Record[Any]) -> None:
        self.records.append(record)
        self.table.selected = record.number

    def show(self, table: pd.DataFrame, text: pd.DataFrame | None = None) -> None:
        """Show a row of `table` for each record. `text` has the columns to show in other words."""
        records = self.records
        heads = pd.DataFrame({self._noun: [record.number for record in records]})
        if any(record.setup.model is not self._panel.setup.model for record in records):
            heads["model"] = [record.setup.model.name for record in records]
        tails = {
            "state": [record.state for record in records],
            "saved": ["yes" if record.is_saved else "no" for record in records],
        }
        numbers = heads[self._noun].tolist()
        whole = heads.join(table).assign(**tails).set_axis(numbers)
        self.table.show(whole, None if text is None else text.set_axis(numbers))
        show(self, records)

    def restore(self) -> None:
        if record := self.selected:
            workspace = self._panel.workspace
            workspace.switch_to(replace(record.setup, budget=self._panel.setup.budget))
            # Another model or other data gets new tabs, so this shelf may be closed by now.
            workspace.restored = record
            workspace.restored = None

    def _select_restored(self) -> None:
        if (record := self._panel.workspace.restored) in self.records:
            self.table.selected = record.number

    def _ask(self, records: list[Record[Any]]) -> None:
        if any(record.is_in_progress for record in records):
            raise self._panel.workspace.busy(f"a {self._noun} is in progress; stop it first")
        self._doomed = records
        unsaved = [f"{self._noun} {record.number}" for record in records if not record.is_saved]
        self._question.say(unsaved and f"Not saved: {', '.join(unsaved)}. Discard for good?")
        show(self._confirm, unsaved)
        if records and not unsaved:
            self.remove(records)

    def remove(self, records: list[Record[Any]]) -> None:
        self.records[:] = [record for record in self.records if record not in records]
        show(self._confirm, False)
        if self.selected is None:
            self.table.selected = self.records[-1].number if self.records else None
        else:
            self._on_change()


class SaveBar(ipywidgets.VBox):
    """A name field and, for each label, a button that saves under that name and a suffix.

    A suffix such as "-selected.bin" tells two files of one type apart.
    """

    def __init__(
        self, panel: Panel, stem: str, savers: Mapping[str, tuple[str, Callable[[str], object]]]
    ) -> None:
        self._panel, self.outcome = panel, Notes()
        self.name = control(ipywidgets.Text, "Save as", 260, value=stem)
        self.overwrite = checkbox("overwrite")
        self.buttons = {label: self._button(label, *saver) for label, saver in savers.items()}
        super().__init__([row(self.name, *self.buttons.values(), self.overwrite), self.outcome])
        self.add_class("om-column")
        for field in (self.name, self.overwrite):
            field.observe(lambda _change: self.forget(), "value")

    def forget(self) -> None:
        """Take down the line about the last file, since what would be saved has changed."""
        self.outcome.say()

    def _button(self, label: str, suffix: str, write: Callable[[str], object]) -> Any:
        extension = suffix[suffix.find(".") :]

        def save() -> None:
            if not self.name.value.strip():
                raise ToolkitError("give a name under 'Save as'")
            path = self.name.value.strip().removesuffix(suffix).removesuffix(extension) + suffix
            with files.opened(path) as file:
                if file.exists() and not self.overwrite.value:
                    raise ToolkitError("this file exists; choose another name or tick overwrite")
            with self._panel.warnings_noted() as notes:
                write(path)
            style = "om-note" if notes else "om-note om-good"
            self.outcome.say(f"wrote {file.resolve()}", *notes, style=style)

        tooltip = f"Write {f'a {extension} file' if suffix else 'a folder'} where the kernel runs"
        return self._panel.button(label, save, self.outcome, tooltip=tooltip)
