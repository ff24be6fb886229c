"""What the firmware takes of the board, on both targets, and the firmware itself."""

import base64
import hashlib
import io
import re
import zipfile
from contextlib import suppress
from dataclasses import replace
from functools import partial
from html import escape
from typing import Any

import ipywidgets
import traitlets

from omtoolkit import plots
from omtoolkit.jobs.emulate import Emulating, Emulation
from omtoolkit.jobs.export import firmware_files
from omtoolkit.jobs.folders import write_files
from omtoolkit.jobs.footprint import footprint_of
from omtoolkit.jobs.memory import memory_of
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support.errors import DeviceWarning, ToolkitError, warn
from omtoolkit.runtime.support.markup import counted, duration_text
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.tables.footprints import targets_with_footprints
from omtoolkit.targets import DEFAULT_TARGET, DEVICES, GENERATED_C, target_named
from omtoolkit.targets.hardware.boards import Board
from omtoolkit.targets.protocol import Job
from omtoolkit.widgets.figures import PlotView
from omtoolkit.widgets.firmware_folder import FirmwareFolder
from omtoolkit.widgets.first_weights import FirstWeights
from omtoolkit.widgets.panel import WorkingPanel
from omtoolkit.widgets.parts import Notes, checkbox, column, control, heading, hint, row, show
from omtoolkit.widgets.results import Outcome
from omtoolkit.widgets.settings import ConfigForm, PlanField, TargetForm
from omtoolkit.widgets.views import TableView
from omtoolkit.widgets.workspace import Fact, Facts, Workspace, new_setup

_EMULATED_SAMPLES = 8
_LONGEST_MODEL_NAME = 32  # In the name of a download.


class Deployer(WorkingPanel):
    """`trains` says whether the firmware learns on the device, or only runs the model."""

    trains = traitlets.Bool(True)

    def __init__(
        self,
        model: Model,
        data: Any = None,
        plan: TrainPlan | None = None,
        config: TrainConfig | None = None,
        *,
        target: str = DEFAULT_TARGET,
        board: Board | None = None,
        workspace: Workspace | None = None,
    ) -> None:
        terms: dict[str, Any] = {"plan": plan, "target": target, "board": board}
        super().__init__(workspace or new_setup(model, data, None, config, **terms))
        self.model, shared = model, self.workspace
        self.follow(lambda: setattr(self, "trains", shared.trains), "trains")
        self.trains = bool(plan if self.is_alone else shared.trains and self.setup.plan)
        self.observe(lambda change: setattr(shared, "trains", change.new), "trains")
        self.files: dict[str, str] = {}  # The firmware that was last built.
        self._link = ""
        self.emulation: Emulation | None = None
        self._emulating: Emulating | None = None
        self._made: dict[Outcome, tuple[str, Facts]] = {}
        trains = checkbox("train on the device")
        traitlets.link((self, "trains"), (trains, "value"))
        self._plan_field, self.form = PlanField(self), ConfigForm(self)
        self.targets, self.parts = TableView(200, selectable=True, longest=400), TableView(230)
        self.ram, self.flash = (PlotView(520, 190, (84, 42, 12, 52)) for _ in range(2))
        self.arena, self._verdict = PlotView(520, 230, (86, 42, 8, 22)), Notes()
        self.buttons: dict[str, Any] = {}
        self._estimates = column(
            self.targets,
            self._verdict,
            row(self.ram, self.flash, top=True),
            row(self.arena, column(self.parts, flex="1 1 420px"), top=True),
        )
        self._lay_out(
            *([TargetForm(self)] if self.is_alone else []),
            row(trains, self._plan_field),
            self.form,
            self._message,
            self._estimates,
            *self._firmware_section(),
            *self._emulator_section(),
        )
        self.targets.observe(self._pick_target, "selected")
        self.observe(lambda _change: self._refresh(), "trains")
        for form in (self._plan_field, self.form):
            form.apply_while_typing()  # Or a download would miss what was typed without Enter.
            form.observe(lambda _change: self._mark(), "refused")
        for field in (self.name, self.samples):
            field.observe(lambda _change: self._mark(), "value")
        self.name.observe(lambda _change: self._build_problem.say(), "value")
        self.follow(self._refresh)
        self.follow(self._follow_run, "selected_run")
        self.follow(self._follow_run, "works_ended")

    def _firmware_section(self) -> list[ipywidgets.Widget]:
        self.name = control(ipywidgets.Text, "name", 170, value="net")
        self._build_problem, self._build_notes = Notes(), Notes()
        self.download, self.header = ipywidgets.HTML(), ipywidgets.HTML()
        build = self.button(
            "Build firmware", self.build, self._build_problem, button_style="primary"
        )
        self.buttons["Build firmware"] = build
        self.folder = FirmwareFolder(self, self._built, self._save)
        self._save_bar = bar = self.folder.bar
        self.save_as, self.save_buttons, self.overwrite = bar.name, bar.buttons, bar.overwrite
        self._saving = row(self.download, self.folder, top=True)
        self.firmware = Outcome(self._build_notes, self._saving, self.header)
        self._misfit, self.first_weights = Notes(), FirstWeights(self, self._follow_first_weights)
        title = ipywidgets.HTML(heading("Firmware"))
        controls = row(title, self.name, build, self._misfit)
        return [controls, self.first_weights, self._build_problem, self.firmware]

    def _emulator_section(self) -> list[ipywidgets.Widget]:
        most = len(self.setup.train or self.setup.test or [None])
        self.samples = control(
            ipywidgets.BoundedIntText, "samples", 140, min=1, max=most, value=_EMULATED_SAMPLES
        )
        self._emulator_problem, self._measured = Notes(), Notes()
        self.buttons["Emulate"] = self.button("Emulate", self.emulate, self._emulator_problem)
        self.buttons["Stop"] = self.button("Stop", self.stop, disabled=True)
        self.progress = ipywidgets.FloatProgress(max=1, layout={"width": "140px"})
        self.kernels = PlotView(640, 260, (86, 96, 8, 22))
        self.emulated = Outcome(self._measured, self.kernels)
        controls = (self.samples, self.buttons["Emulate"], self.buttons["Stop"], self.progress)
        note = hint("It builds the generated C for the board's core, and checks its results.")
        title = ipywidgets.HTML(heading("Emulator"))
        return [row(title, *controls, note), self._emulator_problem, self.emulated]

    def _job(self, target: str | None = None) -> Job:
        """The job to deploy. It raises while a field that the firmware depends on is refused."""
        if not self.trains:
            return self.setup.job(target, trains=False)
        self._plan_field.entered()
        return self.form.entered().job(target, trains=True)

    def _refused(self) -> list[str]:
        """The entries that count for the firmware and were refused, as its facts name them."""
        names = (*self._plan_field.refused, *self.form.refused) if self.trains else ()
        return [name.replace("_", " ") for name in names]

    def _facts(self, outcome: Outcome) -> Facts:
        facts = self.setup.facts("model", "target" if outcome is self.firmware else "board")
        facts["training"] = Fact(self.trains, "" if self.trains else "inference only")
        facts |= self.setup.facts("plan", "config") if self.trains else {}
        facts |= dict.fromkeys(self._refused(), Fact("refused", ""))
        if outcome is self.firmware:
            facts["first weights"] = self.first_weights.fact()
            return facts | {"name": Fact(self.name.value, f"named {self.name.value}")}
        return facts | {"samples": Fact(self.samples.value, counted(self.samples.value, "sample"))}

    def _mark(self) -> None:
        self._save_bar.forget()
        for outcome, (title, facts) in self._made.items():
            outcome.mark(title, facts, self._facts(outcome))
        show(self._saving, not self.firmware.is_stale)  # Old firmware must not pass for new.
        self.download.value = "" if self.firmware.is_stale else self._link
        (self._estimates.add_class if self._refused() else self._estimates.remove_class)("om-stale")

    def _refresh(self) -> None:
        for part in (self._plan_field, self.form):
            show(part, self.trains)
        for problem in (self._build_problem, self._emulator_problem):
            problem.say()
        self._mark()
        self.when_shown(self._estimate)

    def _estimate(self) -> None:
        for view in (self.targets, self.parts, self.ram, self.flash, self.arena):
            view.clear()
        self._verdict.say()
        self._caution()
        with self.errors_shown():
            setup = self.setup
            job_on = partial(setup.job, trains=self.trains)
            table, costs = targets_with_footprints(job_on)
            text = table[["reason"]].map(self.words)
            text["seconds"] = table["seconds"].map(duration_text, na_action="ignore").fillna("")
            text["fits"] = table["fits"].astype(object).map({True: "yes", False: "no"}).fillna("")
            hidden = ["fits"] * (not setup.board.is_bounded) + ["reason"] * (
                not any(table["reason"])
            )
            self.targets.show(table.drop(columns=hidden), text)
            device = target_named(setup.target).device
            self.targets.selected = DEVICES.index(device.name)
            for view, figure in ((self.ram, "RAM"), (self.flash, "flash")) if costs else ():
                view.draw(plots.footprint, [*costs.values()], figure)
            if cost := costs.get(device.name):
                style = f"om-note om-{'good' if cost.fits else 'error'}"
                self._verdict.say(cost.summary().replace("\n", "; "), style=style)
                self.parts.show(cost.table)
                plot = plots.arena if device.keeps_model_in_flash else plots.memory
                self.arena.draw(plot, memory_of(job_on(device.name)))

    def _excess(self) -> str:
        """A warning, if the firmware does not fit the board."""
        setup = self.setup
        with suppress(ToolkitError):  # What has no footprint cannot be built, and Build says why.
            if setup.board.is_bounded:
                cost = footprint_of(self._job())
                if excess := setup.board.excess(cost.ram_bytes, cost.flash_bytes):
                    return f"This firmware does not fit: it is about {excess}."
        return ""

    def _caution(self) -> None:
        """Beside the button: whether the firmware fits, and which weights it starts from."""
        self._misfit.say(self._excess(), style="om-note om-error")
        self.first_weights.refresh()

    def _follow_first_weights(self) -> None:
        self._build_problem.say()
        self._follow_run()

    def _follow_run(self) -> None:
        self.first_weights.refresh()
        self._mark()

    def _pick_target(self, change: Any) -> None:
        if DEVICES[change.new] != target_named(self.setup.target).device.name:
            self.workspace.change(target=DEVICES[change.new])

    def build(self) -> None:
        """Generate the firmware, show its header, and offer it as a download."""
        self._forget(self.firmware)
        self.files, self._link, self.download.value = {}, "", ""
        self._caution()
        with self.errors_shown(self._build_problem):
            setup, name = self.setup, self.name.value.strip()
            opened = [part for part in (setup.train, setup.test, setup.keep) if part]
            data, names = opened[0] if opened else None, None
            if data and not data.classes:
                names = next((part.classes for part in opened if part.classes), None)
            start = self.first_weights.chosen()
            with self.warnings_noted() as notes:
                self.files = firmware_files(
                    self._job(), name, data, class_names=names, start_from=start
                )
            self._build_notes.say(*notes)
            self.header.value = f'<pre class="om-code">{escape(self.files[f"{name}.h"])}</pre>'
            work = "training" if self.trains else "inference"
            self._link = _download_link([name, setup.target, self.model.name, work], self.files)
            self._made[self.firmware] = ("Built for", self._facts(self.firmware))
            self._mark()

    def _forget(self, outcome: Outcome) -> None:
        self._made.pop(outcome, None)
        outcome.hide()

    def _built(self) -> tuple[str, dict[str, str]]:
        if not self.files or self.firmware.is_stale:
            raise ToolkitError("build the firmware first")
        return self.name.value.strip(), self.files

    def _save(self, folder: str) -> None:
        write_files(self.files, folder)
        if excess := self._excess():
            warn(excess, DeviceWarning, stacklevel=1)

    def emulate(self) -> None:
        """Run the generated C on the first samples, or train it on them for one epoch."""
        with self.errors_shown(self._emulator_problem):
            if self._emulating:
                raise self.workspace.busy("an emulation is in progress; stop it first")
            self._forget(self.emulated)
            job, self.emulation = self._job(GENERATED_C.name), None
            data = self.setup.train or self.setup.test
            if self.trains and data is None:
                raise ToolkitError(
                    "training needs data; open some, or untick 'train on the device'"
                )
            data, facts = data and data.take(slice(self.samples.value)), self._facts(self.emulated)
            with self.warnings_noted():
                if job.plan and job.config:
                    job = job.with_plan(job.plan, replace(job.config, epochs=1))
                running = Emulating(job, data)
            facts.pop("epochs", None)
            self._set_emulating(running)
            self._in_background(
                lambda: self._advance(running),
                lambda: self._show_emulation(running.result, facts),
                self._emulator_problem,
            )

    def _advance(self, running: Emulating) -> None:
        for fraction in running:
            self.progress.value = fraction

    def stop(self) -> None:
        if self._emulating:
            self._emulating.stop()

    def _set_emulating(self, running: Emulating | None) -> None:
        self._emulating = running
        self.buttons["Emulate"].disabled = bool(running)
        self.buttons["Stop"].disabled = not running

    def _show_emulation(self, seen: Emulation | None, facts: Facts) -> None:
        self._set_emulating(None)
        self.emulation, self.progress.value = seen, bool(seen)
        if seen:
            style = f"om-note om-{'good' if seen.equals_toolkit and seen.fits else 'error'}"
            self._measured.say(*seen.summary().splitlines(), style=style)
            self.kernels.draw(plots.by_kernel, self.model, seen)
            self._made[self.emulated] = (f"Generated C{', one epoch' * bool(seen.plan)}", facts)
            self._mark()


def _download_link(words: list[str], contents: dict[str, str]) -> str:
    """The archive's name ends in a digest, so two builds share a name only if they are the same."""
    digest = hashlib.sha256(repr(contents).encode()).hexdigest()[:6]
    plain = (re.sub(r"\.(tflite|circle)\b\W*|[^\w-]+", "_", word, flags=re.ASCII) for word in words)
    stem = "-".join([*(word[:_LONGEST_MODEL_NAME].strip("_") for word in plain), digest])
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as packed:
        for name, text in contents.items():
            packed.writestr(f"{stem}/{name}", text)
    address = f"data:application/zip;base64,{base64.b64encode(archive.getvalue()).decode()}"
    name = escape(f"{stem}.zip")
    return f'<a class="om-download" download="{name}" href="{address}">Download {name}</a>'
