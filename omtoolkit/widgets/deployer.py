"""The firmware of the model or of a learner: to build, to emulate, and to try on a board."""

from contextlib import suppress
from dataclasses import replace
from html import escape
from typing import Any

import ipywidgets
import traitlets

from omtoolkit import plots
from omtoolkit.jobs.emulate import MOST_INSTRUCTIONS, Emulating, Emulation
from omtoolkit.jobs.emulate_learner import LearnerEmulating, LearnerEmulation
from omtoolkit.jobs.export import firmware_files
from omtoolkit.jobs.folders import write_files
from omtoolkit.jobs.footprint import footprint_of, learner_footprint
from omtoolkit.jobs.learners import LearnerJob
from omtoolkit.learning.learner import Learner
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support.errors import DeviceWarning, ToolkitError, warn
from omtoolkit.runtime.support.markup import counted
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.targets import DEFAULT_TARGET, GENERATED_C, target_named
from omtoolkit.targets.hardware.boards import Board
from omtoolkit.targets.protocol import Job
from omtoolkit.targets.templating import require_c_name
from omtoolkit.widgets.board_link import BoardLink, Firmware
from omtoolkit.widgets.deploy_costs import DeployCosts
from omtoolkit.widgets.downloads import download_link
from omtoolkit.widgets.figures import PlotView
from omtoolkit.widgets.firmware_folder import FirmwareFolder
from omtoolkit.widgets.first_weights import FirstWeights
from omtoolkit.widgets.panel import WorkingPanel
from omtoolkit.widgets.parts import Notes, checkbox, control, heading, hint, row, show
from omtoolkit.widgets.results import Outcome
from omtoolkit.widgets.settings import ConfigForm, PlanField, TargetForm
from omtoolkit.widgets.workspace import ChosenLearner, Fact, Facts, Workspace, new_setup

_EMULATED_SAMPLES, _PLAIN = 8, "a plain folder"


class Deployer(WorkingPanel):
    """`trains` says whether the firmware learns on the device, or only runs the model.

    It also takes a learner in place of the model. `package` is as for `om.export`.
    """

    trains = traitlets.Bool(True)
    package = traitlets.Enum(GENERATED_C.packages, None, allow_none=True)

    def __init__(
        self,
        model: Model | Learner,
        data: Any = None,
        plan: TrainPlan | None = None,
        config: TrainConfig | None = None,
        *,
        target: str = DEFAULT_TARGET,
        board: Board | None = None,
        workspace: Workspace | None = None,
    ) -> None:
        terms: dict[str, Any] = {"plan": plan, "target": target, "board": board}
        learner, model = (model, model.model) if isinstance(model, Learner) else (None, model)
        super().__init__(workspace or new_setup(model, data, None, config, **terms))
        self.model, shared = model, self.workspace
        if learner:
            chosen = ChosenLearner(type(learner.method).__name__, learner)
            shared.change(learner=chosen, target=GENERATED_C.name)
            shared.deploys_learner = True
        self.follow(lambda: setattr(self, "trains", shared.trains), "trains")
        self.trains = bool(plan if self.is_alone else shared.trains and self.setup.plan)
        self.observe(lambda change: setattr(shared, "trains", change.new), "trains")
        self.files: dict[str, str] = {}  # The firmware that was last built.
        self._link = ""
        self.emulation: Emulation | LearnerEmulation | None = None
        self._emulating: Emulating | LearnerEmulating | None = None
        self._is_stopping = False
        self._made: dict[Outcome, tuple[str, Facts]] = {}
        self._trains_box, self.learner_box = checkbox("train on the device"), checkbox("")
        traitlets.link((self, "trains"), (self._trains_box, "value"))
        self.learner_box.observe(
            lambda change: setattr(shared, "deploys_learner", change.new), "value"
        )
        self._plan_field, self.form = PlanField(self), ConfigForm(self)
        self.costs = costs = DeployCosts(self)
        self.targets, self.parts, self.cores = costs.targets, costs.parts, costs.cores
        self.ram, self.flash, self.arena = costs.ram, costs.flash, costs.arena
        self.buttons: dict[str, Any] = {}
        building, emulating = self._firmware_section(), self._emulator_section()
        self.board_link = BoardLink(shared, self._for_board, self._facts_for_board)
        self._lay_out(
            *([TargetForm(self)] if self.is_alone else []),
            row(self.learner_box, self._trains_box, self._plan_field),
            self.form,
            self._message,
            costs.summary,
            *building,
            ipywidgets.HTML(heading("What it takes")),
            costs,
            *emulating,
            self.board_link,
        )
        self.observe(lambda _change: self._mark(), "package")
        self.observe(lambda _change: self._refresh(), "trains")
        for form in (self._plan_field, self.form):
            form.apply_while_typing()  # Or a download would miss what was typed without Enter.
            form.observe(lambda _change: self._mark(), "refused")
        for field in (self.name, self.samples):
            field.observe(lambda _change: self._mark(), "value")
        self.name.observe(lambda _change: self._build_problem.say(), "value")
        self.follow(self._refresh, ["setup", "deploys_learner"])
        self.follow(self._follow_run, "selected_run")
        self.follow(self._follow_run, "works_ended")

    def _firmware_section(self) -> list[ipywidgets.Widget]:
        self.name = control(ipywidgets.Text, "name", 170, value="net")
        self._package = control(
            ipywidgets.Dropdown, "as", 170, options=[_PLAIN, *GENERATED_C.packages]
        )
        ways = (lambda name: name or _PLAIN, lambda name: None if name == _PLAIN else name)
        traitlets.link((self, "package"), (self._package, "value"), ways)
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
        controls = row(title, self.name, self._package, build, self._misfit)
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

    @property
    def learner(self) -> Learner | None:
        """The one to deploy, if it is not the model itself."""
        chosen = self.setup.learner if self.workspace.deploys_learner else None
        return chosen.learner if chosen else None

    @property
    def _is_in_c(self) -> bool:
        return target_named(self.setup.target) is GENERATED_C

    def _learner_job(self, learner: Learner) -> LearnerJob:
        if not self._is_in_c:
            raise ToolkitError("a learner needs the target 'c'; choose that, or untick the learner")
        return LearnerJob(learner, board=self.setup.board)

    def _job(self, target: str | None = None) -> Job:
        """The job to deploy. It raises while a field that the firmware depends on is refused."""
        if not self.trains:
            return self.setup.job(target, trains=False)
        self._plan_field.entered()
        return self.form.entered().job(target, trains=True)

    def _refused(self) -> list[str]:
        """The entries that count for the firmware and were refused, as its facts name them."""
        names = (
            (*self._plan_field.refused, *self.form.refused)
            if self.trains and not self.learner
            else ()
        )
        return [name.replace("_", " ") for name in names]

    def _subject_facts(self) -> Facts:
        """Of what is deployed, whatever the board."""
        facts = self.setup.facts("model") | {"learner": Fact(None, "")}
        if self.learner:
            return facts | self.setup.facts("learner")
        facts["training"] = Fact(self.trains, "" if self.trains else "inference only")
        facts |= self.setup.facts("plan", "config") if self.trains else {}
        return facts | dict.fromkeys(self._refused(), Fact("refused", ""))

    def _facts_for_board(self) -> Facts:
        first = {} if self.learner else {"first weights": self.first_weights.fact()}
        return self._subject_facts() | first | self.setup.facts("target")

    def _facts(self, outcome: Outcome) -> Facts:
        if outcome is self.firmware:
            name, package = self.name.value, self.package if self._is_in_c else None
            own = {"name": Fact(name, f"named {name}"), "package": Fact(package, package or "")}
            return self._facts_for_board() | own
        samples = Fact(self.samples.value, counted(self.samples.value, "sample"))
        return self._subject_facts() | self.setup.facts("board") | {"samples": samples}

    def _mark(self) -> None:
        self._save_bar.forget()
        for outcome, (title, facts) in self._made.items():
            outcome.mark(title, facts, self._facts(outcome))
        show(self._saving, not self.firmware.is_stale)  # Old firmware must not pass for new.
        self.download.value = "" if self.firmware.is_stale else self._link
        self.costs.dim(bool(self._refused()))
        self.board_link.mark()

    def _refresh(self) -> None:
        chosen = self.setup.learner
        self.learner_box.description = f"the learner '{chosen.name}'" if chosen else ""
        if chosen:
            self.learner_box.value = self.workspace.deploys_learner
        show(self.learner_box, chosen)
        show(self._package, self._is_in_c)
        for part in (self._trains_box, self.first_weights):
            show(part, not self.learner)
        for part in (self._plan_field, self.form):
            show(part, self.trains and not self.learner)
        for problem in (self._build_problem, self._emulator_problem):
            problem.say()
        self._mark()
        self.when_shown(self._estimate)

    def _estimate(self) -> None:
        self.costs.clear()
        self._caution()
        with self.errors_shown():
            if self.learner:
                self.costs.show_learner(self._learner_job(self.learner))
            else:
                self.costs.show_model(trains=self.trains)

    def _excess(self) -> str:
        """A warning, if the firmware does not fit the board."""
        setup = self.setup
        with suppress(ToolkitError):  # What has no footprint cannot be built, and Build says why.
            if setup.board.is_bounded:
                learning = self.learner and self._learner_job(self.learner)
                cost = learner_footprint(learning) if learning else footprint_of(self._job())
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

    def _generated(self, package: str | None) -> dict[str, str]:
        setup, name = self.setup, self.name.value.strip()
        opened = [part for part in (setup.train, setup.test, setup.keep) if part]
        data, names = opened[0] if opened else None, None
        if self.learner:
            require_c_name(name)
            return self._learner_job(self.learner).files(name, data, None, package)
        if data and not data.classes:
            names = next((part.classes for part in opened if part.classes), None)
        start = self.first_weights.chosen()
        return firmware_files(
            self._job(), name, data, class_names=names, start_from=start, package=package
        )

    def _for_board(self) -> Firmware:
        if not self._is_in_c:
            raise ToolkitError("only generated C has a link; choose the target 'c'")

        def files() -> dict[str, str]:
            with self.warnings_noted():  # Building shows them.
                return self._generated(None)

        return Firmware(self.learner or self.model, self.name.value.strip(), files)

    def build(self) -> None:
        """Generate the firmware, show its header, and offer it as a download."""
        self._forget(self.firmware)
        self.files, self._link, self.download.value = {}, "", ""
        self._caution()
        with self.errors_shown(self._build_problem):
            name, package = self.name.value.strip(), self.package if self._is_in_c else None
            with self.warnings_noted() as notes:
                self.files = self._generated(package)
            self._build_notes.say(*notes)
            header = self.files[f"{'src/' * bool(package)}{name}.h"]
            self.header.value = f'<pre class="om-code">{escape(header)}</pre>'
            work = "learner" if self.learner else "training" if self.trains else "inference"
            words = [name, package or self.setup.target, self.model.name, work]
            self._link = download_link(words, self.files)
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
            self.emulation, self._is_stopping = None, False
            with self.warnings_noted():
                running = self._new_emulation()
            facts = self._facts(self.emulated)
            facts.pop("epochs", None)
            self._set_emulating(running)
            self._in_background(
                lambda: self._advance(running),
                lambda: self._show_emulation(running.result, facts),
                self._emulator_problem,
            )

    def _new_emulation(self) -> Emulating | LearnerEmulating:
        data = self.setup.train or self.setup.test
        data = data and data.take(slice(self.samples.value))
        if self.learner:
            return LearnerEmulating(self._learner_job(self.learner), data, MOST_INSTRUCTIONS)
        job = self._job(GENERATED_C.name)
        if self.trains and data is None:
            raise ToolkitError("training needs data; open some, or untick 'train on the device'")
        if job.plan and job.config:
            job = job.with_plan(job.plan, replace(job.config, epochs=1))
        return Emulating(job, data)

    def _advance(self, running: Emulating | LearnerEmulating) -> None:
        for fraction in running:
            self.progress.value = fraction
            if self._is_stopping:
                break

    def stop(self) -> None:
        self._is_stopping = True
        if isinstance(self._emulating, Emulating):
            self._emulating.stop()

    def retire(self) -> None:
        self.board_link.retire()
        super().retire()

    def _set_emulating(self, running: Emulating | LearnerEmulating | None) -> None:
        self._emulating = running
        self.buttons["Emulate"].disabled = bool(running)
        self.buttons["Stop"].disabled = not running

    def _show_emulation(self, seen: Emulation | LearnerEmulation | None, facts: Facts) -> None:
        self._set_emulating(None)
        self.emulation, self.progress.value = seen, bool(seen)
        if seen:
            style = f"om-note om-{'good' if seen.equals_toolkit and seen.fits else 'error'}"
            self._measured.say(*seen.summary().splitlines(), style=style)
            self.kernels.draw(plots.by_kernel, self.model, seen)
            self._made[self.emulated] = (
                f"Generated C{', one epoch' * bool(seen.plan and isinstance(seen, Emulation))}",
                facts,
            )
            self._mark()
