"""What the firmware would take of the board: on each target, and on each core."""

from dataclasses import replace
from functools import partial
from typing import Any

import ipywidgets

from omtoolkit import plots
from omtoolkit.jobs.footprint import Footprint, footprint_of, learner_footprint
from omtoolkit.jobs.learners import LearnerJob
from omtoolkit.jobs.memory import learner_memory, memory_of
from omtoolkit.runtime.support.markup import duration_text
from omtoolkit.tables.footprints import targets_with_footprints
from omtoolkit.tables.generated import cores_of
from omtoolkit.targets import DEVICES, GENERATED_C, target_named
from omtoolkit.targets.hardware.cores import CORES
from omtoolkit.widgets.figures import PlotView
from omtoolkit.widgets.panel import Panel
from omtoolkit.widgets.parts import Notes, column, row, show
from omtoolkit.widgets.views import TableView

_YES_OR_NO = {True: "yes", False: "no"}


class DeployCosts(ipywidgets.VBox):
    """A click on a row chooses that target or core for every tab."""

    def __init__(self, panel: Panel) -> None:
        self._panel, self.verdict, self._about_cores = panel, Notes(), Notes()
        self.targets, self.parts = TableView(200, selectable=True, longest=400), TableView(230)
        self.cores = TableView(200, selectable=True)
        self.ram, self.flash = (PlotView(520, 190, (84, 42, 12, 52)) for _ in range(2))
        self.arena = PlotView(520, 230, (86, 42, 8, 22))
        self.summary = column(self.targets, self.verdict)
        super().__init__(
            [
                self._about_cores,
                self.cores,
                row(self.ram, self.flash, top=True),
                row(self.arena, column(self.parts, flex="1 1 420px"), top=True),
            ]
        )
        self.add_class("om-column")
        self.targets.observe(self._pick_target, "selected")
        self.cores.observe(self._pick_core, "selected")

    def clear(self) -> None:
        for view in (self.targets, self.cores, self.parts, self.ram, self.flash, self.arena):
            view.clear()
        self.verdict.say()
        self._about_cores.say()

    def dim(self, is_stale: bool) -> None:
        for part in (self, self.summary):
            (part.add_class if is_stale else part.remove_class)("om-stale")

    def show_model(self, *, trains: bool) -> None:
        setup = self._panel.setup
        job_on = partial(setup.job, trains=trains)
        table, costs = targets_with_footprints(job_on)
        text = table[["reason"]].map(self._panel.words)
        text["seconds"] = table["seconds"].map(duration_text, na_action="ignore").fillna("")
        text["fits"] = table["fits"].astype(object).map(_YES_OR_NO).fillna("")
        hidden = ["fits"] * (not setup.board.is_bounded) + ["reason"] * (not any(table["reason"]))
        self.targets.show(table.drop(columns=hidden), text)
        show(self.targets, True)
        device = target_named(setup.target).device
        self.targets.selected = DEVICES.index(device.name)
        self._show_footprints([*costs.values()], costs.get(device.name))
        if device.name in costs:
            plot = plots.arena if device.keeps_model_in_flash else plots.memory
            self.arena.draw(plot, memory_of(job_on(device.name)))
        if GENERATED_C.name in costs:
            job = job_on(GENERATED_C.name)
            self._show_cores(
                lambda board: footprint_of(job.on(board)), "train on" if trains else "run"
            )

    def show_learner(self, job: LearnerJob) -> None:
        show(self.targets, False)
        self._show_footprints([cost := learner_footprint(job)], cost)
        self.arena.draw(plots.arena, learner_memory(job))
        self._show_cores(lambda board: learner_footprint(job.on(board)), "learn")

    def _show_footprints(self, costs: list[Footprint], chosen: Footprint | None) -> None:
        for view, figure in ((self.ram, "RAM"), (self.flash, "flash")) if costs else ():
            view.draw(plots.footprint, costs, figure)
        if chosen:
            style = f"om-note om-{'good' if chosen.fits else 'error'}"
            self.verdict.say(chosen.summary().replace("\n", "; "), style=style)
            self.parts.show(chosen.table)

    def _show_cores(self, cost_on: Any, work: str) -> None:
        board = self._panel.setup.board
        table = cores_of(cost_on, board).drop(columns=["fits"] * (not board.is_bounded))
        text = table.filter(like="seconds").map(duration_text)
        self.cores.show(table, text.join(table.filter(["fits"]).map(_YES_OR_NO.get)))
        self.cores.selected = [*CORES].index(board.core)
        self._about_cores.say(
            f"Estimates for generated C on each core, to {work} one sample at {board.clock_mhz:g} "
            f"MHz and {board.cycles_per_instruction:.3g} cycles an instruction. Click to choose.",
            style="om-hint",
        )

    def _pick_target(self, change: Any) -> None:
        if DEVICES[change.new] != target_named(self._panel.setup.target).device.name:
            self._panel.workspace.change(target=DEVICES[change.new])

    def _pick_core(self, change: Any) -> None:
        board, core = self._panel.setup.board, [*CORES][change.new]
        if core != board.core:
            self._panel.workspace.change(board=replace(board, core=core))
