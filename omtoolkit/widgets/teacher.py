"""From users' data to the learner to ship: a study, and one user's enrolment to play with."""

import time
from collections.abc import Sequence
from typing import Any

import ipywidgets
import pandas as pd
import traitlets

from omtoolkit import tables
from omtoolkit.data import load_with_users
from omtoolkit.learning.learner import Learner
from omtoolkit.learning.methods import Method, Prototypes
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.support.markup import counted, share_text
from omtoolkit.studies.enrolments import ready_learner
from omtoolkit.studies.personalizing import SHOTS, Study
from omtoolkit.studies.results import StudyResult
from omtoolkit.studies.task import Task, classes_with_room, task_of
from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.hardware.boards import Board
from omtoolkit.widgets.panel import WorkingPanel
from omtoolkit.widgets.parts import Notes, checkbox, column, control, heading, paragraph, row, show
from omtoolkit.widgets.player import Player
from omtoolkit.widgets.results import Outcome, SaveBar, Shelf
from omtoolkit.widgets.settings import TargetForm
from omtoolkit.widgets.study_views import StudyViews
from omtoolkit.widgets.workspace import (
    SUBJECT,
    ChosenLearner,
    Fact,
    Facts,
    Record,
    Workspace,
    has_other_subject,
    new_setup,
)

_USUAL_NAME, _MOST_SHOTS, _MOST_SPARE_CLASSES = "Prototypes", 1000, 100
_NO_USERS = (
    "A learner adapts to one person on the device. To find the best one, this tab needs training "
    "and test data from a few users, and to know whose each sample is. "
)
_OPEN_USERS = (
    "In Open, name the 'user column', or give one file for each user, as in data/*_train.csv. Or "
    "press one of its examples."
)


class Teacher(WorkingPanel):
    """`learner` is the one to ship. `state` is idle, studying, stopped, done or failed."""

    shots = traitlets.Int(SHOTS[-1])
    spare_classes = traitlets.Int(0)
    is_new_task = traitlets.Bool(False)
    state = traitlets.Unicode("idle")

    def __init__(
        self,
        model: Model,
        train: Any = None,
        test: Any = None,
        old: Any = None,
        board: Board | None = None,
        *,
        shots: int = SHOTS[-1],
        classes: int | Sequence[str] | None = None,
        keep_classes: bool = True,
        workspace: Workspace | None = None,
        **terms: Any,
    ) -> None:
        """The arguments and `terms` are those of `om.personalize`. `shots` is the most to try."""
        if workspace is None:
            names = None if isinstance(classes, int) else classes
            train = load_with_users(model, train, classes=names)
            test = load_with_users(model, test, like=train)
            setup = new_setup(model, train, test, keep=old, target=GENERATED_C.name, board=board)
        super().__init__(workspace or setup, shots=shots, is_new_task=not keep_classes)
        self.model, self._terms = model, terms
        self._least_classes = classes if isinstance(classes, int) else 0
        self._study: Study | None = None
        self._task: Task | None = None
        self._on_show: ChosenLearner | None = None  # The learner in the player.
        self._is_stopping = False
        self.progress = ipywidgets.FloatProgress(max=1, layout={"width": "110px"})
        self.status, self._advice, self._refusal = ipywidgets.HTML(), Notes(), Notes()
        self.views, self.player = StudyViews(self._pick), Player(self, self._set_threshold)
        self.shelf = Shelf(self, self.workspace.studies, "study", self._render, "studies")
        self._save_bar = SaveBar(self, "study", {"CSV": (".csv", self._save_table)})
        self.outcome = Outcome(self.views, restore=self.shelf.restore_button)
        self.buttons = {
            "Run the study": self.button("Run the study", self.start, button_style="primary"),
            "Stop": self.button("Stop", self.stop, disabled=True),
            "Deploy this learner": self.button("Deploy this learner", self.deploy),
        }
        run, stop, deploy = self.buttons.values()
        self._choice = Notes()
        self._shipping = row(deploy, self._choice)
        show(deploy, not self.is_alone)
        self._kept = column(ipywidgets.HTML(heading("Studies")), self.shelf, self._save_bar)
        self._starting = row(run, stop, *self._controls(), self.progress, self.status)
        self._lay_out(
            *[TargetForm(self, with_target=False)] if self.is_alone else [],
            self._advice,
            self._starting,
            self._refusal,
            self._message,
            self.outcome,
            self._shipping,
            self.player,
            self._kept,
        )
        self.observe(lambda _change: self._mark(), "state")
        self.observe(lambda _change: self._retask(), ["shots", "spare_classes", "is_new_task"])
        self.follow(self._restore_own_terms, "restored")
        self.follow(self._mark)
        self._retask()
        self._render()

    def _controls(self) -> list[ipywidgets.Widget]:
        bounded = ipywidgets.BoundedIntText
        linked = {
            "shots": control(bounded, "samples a class", 180, min=1, max=_MOST_SHOTS),
            "spare_classes": control(bounded, "spare classes", 170, max=_MOST_SPARE_CLASSES),
            "is_new_task": checkbox("a new task"),
        }
        linked["spare_classes"].tooltip = "Empty classes, for users to teach what they like"
        linked[
            "is_new_task"
        ].tooltip = "The model only gives features, and none of its classes stay"
        for name, widget in linked.items():
            traitlets.link((self, name), (widget, "value"))
        return [*linked.values()]

    @property
    def result(self) -> StudyResult | None:
        return self.shelf.selected.result if self.shelf.selected else None

    @property
    def learner(self) -> Learner | None:
        """The one on show, with the novelty threshold that is set. It has learned nothing."""
        return self._on_show and self._on_show.learner

    def _new_task(self) -> Task:
        setup = self.setup
        if not (setup.train and setup.test and self._has_users):
            raise ToolkitError(_NO_USERS.strip())
        keeps, data = not self.is_new_task, (setup.train, setup.test)
        found = classes_with_room(self.model, data, self.spare_classes, keeps, self._least_classes)
        return task_of(self.model, *data, setup.keep, found, keeps)

    @property
    def _has_users(self) -> bool:
        return all(data and data.users is not None for data in (self.setup.train, self.setup.test))

    def _retask(self) -> None:
        """After a change of the terms: the same method, as a learner for those."""
        setup, before = self.setup, self._on_show or self.setup.learner
        show(self._starting, self._has_users)
        self._task, self._on_show = None, None
        self.player.clear()
        if self._has_users:
            with self.errors_shown(self._refusal):
                self._task = self._new_task()
                method = before.learner.method if before else Prototypes()
                self._show(before.name if before else _USUAL_NAME, method)
        if setup.learner:
            self.workspace.change(learner=self._on_show)
        self._mark()

    def _show(self, name: str, method: Method) -> None:
        assert self._task
        learner = ready_learner(self._task, method, self.shots)
        self._on_show = ChosenLearner(name, learner)
        self.player.load(self._task, method, name, self.shots, learner.novelty_threshold)

    def _pick(self, name: str, method: Method | None) -> None:
        with self.errors_shown():
            try:
                if method is None:
                    raise ToolkitError("that row is the model as it is, and no learner")
                assert self.shelf.selected
                if has_other_subject(self.shelf.selected.setup, self.setup) or not self._task:
                    raise ToolkitError("this study is of other data; restore its settings first")
                self._show(name, method)
                self._give()
            finally:
                self._mark()

    def _set_threshold(self, threshold: float) -> None:
        assert self._on_show
        learner = self._on_show.learner.fresh()
        learner.novelty_threshold = threshold
        self._on_show = self._on_show._replace(learner=learner)
        if self.setup.learner:
            self.workspace.change(learner=self._on_show)

    def _give(self) -> None:
        self.workspace.change(learner=self._on_show, target=GENERATED_C.name)
        self.workspace.deploys_learner = True

    def deploy(self) -> None:
        """Give the learner on show to Deploy, and go there."""
        self._give()
        self.workspace.go_to("Deploy")

    def _facts(self) -> Facts:
        spare = counted(self.spare_classes, "spare class", "spare classes")
        return self.setup.facts(*SUBJECT, "board") | {
            "samples a class": Fact(self.shots, f"up to {counted(self.shots, 'sample')} a class"),
            "spare classes": Fact(self.spare_classes, spare * bool(self.spare_classes)),
            "new task": Fact(self.is_new_task, "a new task" * self.is_new_task),
        }

    def _restore_own_terms(self) -> None:
        if (record := self.workspace.restored) in self.shelf.records:
            names = ("samples a class", "spare classes", "new task")
            self.shots, self.spare_classes, self.is_new_task = (
                record.facts[n].value for n in names
            )

    def start(self) -> None:
        with self.errors_shown():
            if self.state == "studying":
                raise ToolkitError("a study is in progress; stop it first")
            self.wait()
            task, setup = self._new_task(), self.setup
            shots = [*(count for count in SHOTS if count < self.shots), self.shots]
            data = (self.model, setup.train, setup.test, setup.keep, setup.board, shots)
            record = Record[Any](self.shelf.next_number, setup, self._facts(), None, "studying")
            self._study, self._is_stopping, self.progress.value = None, False, 0
            self.status.value, self.state = paragraph("sizing the learners…"), "studying"
            self.shelf.add(record)
            self._in_background(
                lambda: self._work(record, *data, task.classes, task.keep_classes),
                lambda: self._finish(record),
            )

    def stop(self) -> None:
        self._is_stopping = True
        if self._study:
            self._study.stop()

    def _work(self, record: Record[Any], *arguments: Any) -> None:
        started, record_state = time.monotonic(), "failed"
        try:
            self._study = study = Study(*arguments, **self._terms)
            for played in () if self._is_stopping else study:
                self.progress.value = study.fraction_done
                self.status.value = paragraph(f"trying {played.learner}")
            record_state = "done" if study.result.is_complete else "stopped"
        finally:
            record.result, record.state = self._study and self._study.result, record_state
            if not (record.result and record.result.has_best):
                self.shelf.remove([record])  # It has nothing to show.
            self.status.value = paragraph(
                f"{record_state} after {time.monotonic() - started:.0f} s"
            )

    def _finish(self, record: Record[Any]) -> None:
        try:
            self._render()
            if (
                record.state == "done"
                and record is self.shelf.selected
                and not self.outcome.is_stale
            ):
                best = record.result.scores.choice
                self._pick(best.name, best.method)
        finally:
            self.state = record.state

    def _render(self) -> None:
        self._list_studies()
        self.outcome.hide()
        if result := self.result:
            with self.errors_shown(clear=False):
                self.views.show(result, self.words)
        self._mark()

    def _list_studies(self) -> None:
        results = [record.result for record in self.shelf.records]
        rows = [
            (r.scores.choice.name, r.accuracy, r.scores.choice.ram_bytes) if r else (None,) * 3
            for r in results
        ]
        table = pd.DataFrame(rows, columns=["best learner", "accuracy", "ram_bytes"])
        self.shelf.show(table, table[["accuracy"]].map(share_text, na_action="ignore").fillna(""))
        show(self._kept, results)

    def _save_table(self, path: str) -> None:
        if not (self.shelf.selected and self.result):
            raise ToolkitError("no study has finished yet")
        tables.save_csv(self.result.table.drop(columns="method"), path)
        self.shelf.selected.is_saved = True
        self._list_studies()

    def _mark(self) -> None:
        self.buttons["Run the study"].disabled = self.state == "studying"
        self.buttons["Stop"].disabled = self.state != "studying"
        self._save_bar.forget()
        self._advice.say(self._next_step(), style="om-note om-next")
        show(self._shipping, self._on_show)
        if self._on_show:
            way = (
                "Its `learner` goes to om.export" if self.is_alone else "Deploy makes its firmware"
            )
            self._choice.say(
                f"The learner on show is {self._on_show.name}. {way}.", style="om-hint"
            )
        if (record := self.shelf.selected) and self.result:
            self.outcome.mark(f"Study {record.number}", record.facts, self._facts())
            is_own = self._on_show and not has_other_subject(record.setup, self.setup)
            self.views.select(self._on_show.learner.method if self._on_show and is_own else None)

    def _next_step(self) -> str:
        if not self._has_users:
            return _NO_USERS + ("Pass each as (x, y, users)." if self.is_alone else _OPEN_USERS)
        if self.result or self.state == "studying":
            return ""
        return (
            "Press 'Run the study' to try learners on these users, and to see what a new user can "
            "expect. Or watch one user teach the simplest learner below."
        )
