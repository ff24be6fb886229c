"""The form that opens a user's own model and data."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets

from omtoolkit import examples
from omtoolkit.data import load_data
from omtoolkit.data.user_files import is_pattern, load_by_user
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.model_files import load
from omtoolkit.runtime.program import compile_model
from omtoolkit.runtime.rewrites.new_head import with_classes
from omtoolkit.runtime.signature import signature
from omtoolkit.runtime.support.errors import ToolkitError, warn
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.targets import DEFAULT_TARGET, GENERATED_C
from omtoolkit.targets.hardware.boards import Board
from omtoolkit.widgets.panel import Panel
from omtoolkit.widgets.parts import Notes, column, form_field, hint, row, show
from omtoolkit.widgets.uploads import Upload
from omtoolkit.widgets.wording import unquoted
from omtoolkit.widgets.workspace import Workspace

_SAME_FILE = "unless they are in the same file"
# An error about a group's files appears below that group.
_FILES = {
    "model": {
        "model": ("model", ".circle, .tflite, or a C array"),
        "wof": ("weight-only file", "optional"),
    },
    "train": {
        "train_x": ("training inputs", ".bin, .npy, .npz, .csv, .tsv or .txt"),
        "train_y": ("training targets", _SAME_FILE),
    },
    "test": {
        "test_x": ("test inputs", "optional; Learn and Sweep need them"),
        "test_y": ("test targets", _SAME_FILE),
    },
    "keep": {
        "keep_x": ("old inputs", "optional; they show what training forgets"),
        "keep_y": ("old targets", _SAME_FILE),
    },
}
_OPTIONS = {
    "class_count": ("number of classes", "only to widen or cut the model's last layer"),
    "label": ("label column", "label"),
    "user": ("user column", "for the Learn tab: whose each sample is"),
    "classes": ("class names", "in the order of the outputs, with commas; else sorted"),
    "columns": ("input columns", "in order, with commas; else all the others"),
    "ignore": ("columns to leave out", "with commas"),
    "decimal": ("decimal mark", ". or , where a table leaves it open"),
    "header": ("header", "yes or no, where a table leaves it open"),
    "dtype": ("raw input type", "float32"),
    "label_dtype": ("raw target type", "float32"),
}
_FOR_ONE_MODEL = ("class_count", "wof")
_HEADER = {None: None, "yes": True, "no": False}
_FOR_LEARNERS = {"target": GENERATED_C.name, "board": examples.WEARERS_BOARD}
_EXAMPLES: dict[str, tuple[Callable[[], Any], dict[str, Any]]] = {
    "Learn each wearer": (partial(examples.wearers, int8=True), _FOR_LEARNERS),
    "Learn two new classes": (examples.wearers_fewer, _FOR_LEARNERS),
    "Retrain layers on onert-micro": (examples.watch, {"target": DEFAULT_TARGET, "board": Board()}),
}


def _open_example(
    on_example: Callable[..., None], load_example: Callable[[], Any], terms: dict[str, Any]
) -> None:
    on_example(*(*load_example(), None)[:4], **terms)


class Opener(Panel):
    def __init__(
        self, workspace: Workspace, on_open: Callable[..., None], on_example: Callable[..., None]
    ) -> None:
        """`on_open` takes the model, and the data to train on, to test on and to keep.

        By then `notes` has what the user should read about these files. `on_example` takes
        the same, and a target and a board.
        """
        super().__init__(workspace)
        self._on_open = on_open
        self.fields: dict[str, Any] = {}
        self.uploads: dict[str, Upload] = {}
        self.cancel_buttons: dict[str, Any] = {}
        self.notes: list[str] = []
        self._problems = {group: Notes() for group in _FILES}
        self._used: dict[str, Any] = {}  # The entries that the last model was read with.
        self._cleared_lines: list[str] = []
        self._cleared, self._outcome = Notes(), Notes()
        lines = []
        for group, members in _FILES.items():
            for name, (label, placeholder) in members.items():
                self.fields[name] = form_field(label, ipywidgets.Text, placeholder=placeholder)
                lines.append(self._file_row(name, self._problems[group]))
            lines += [self._problems[group], *[self._cleared] * (group == "model")]
        for name, (label, placeholder) in _OPTIONS.items():
            self.fields[name] = form_field(label, ipywidgets.Text, placeholder=placeholder)
        self.open_button = self.button("Open", self._open_files, button_style="primary")
        problem = Notes()
        self.examples = {
            name: self.button(
                name, partial(_open_example, on_example, load_example, terms), problem
            )
            for name, (load_example, terms) in _EXAMPLES.items()
        }
        self._lay_out(
            row(hint("Try an example:"), *self.examples.values()),
            problem,
            hint(
                "Or give your own paths, or upload. For one part of an .npz file, add its name, as "
                "in data.npz:train. For a file for each user, put a * in place of the name, as in "
                "data/*_train.csv. Float data for an int8 model is quantized."
            ),
            column(*lines, self.fields["user"]),
            row(self.open_button, hint("Your runs and sweeps are kept.")),
            self._message,
            self._outcome,
            hint("Only where the files need them:"),
            column(*(self.fields[name] for name in _OPTIONS if name != "user")),
        )
        self.fields["model"].observe(lambda _change: self._clear_leftovers(), "value")

    def _file_row(self, name: str, place: Notes) -> ipywidgets.Widget:
        field = self.fields[name]
        upload = Upload(self, field.description, partial(setattr, field, "value"), place)
        cancel = self.button("Cancel upload", upload.cancel, place)
        self.uploads[name], self.cancel_buttons[name] = upload, cancel

        def follow_upload(_change: object = None) -> None:
            show(cancel, upload.unfinished)
            self.error = ""  # A refusal to open was about this upload.
            self._message.say()

        def typed(change: Any) -> None:
            if change.new:
                upload.cancel()

        follow_upload()
        upload.observe(follow_upload, "unfinished")
        field.observe(typed, "value")
        return row(field, upload, cancel)

    def _given(self, name: str) -> Any:
        return unquoted(self.fields[name].value) or None

    def _clear_leftovers(self) -> None:
        """What was entered for the last model would silently change the next."""
        if self._given("model") == self._used.get("model"):
            return
        used, self._used = self._used, {}
        for name in _FOR_ONE_MODEL:
            if used.get(name) and used[name] == self._given(name):
                self.fields[name].value = ""
                label = self.fields[name].description
                self._cleared_lines.append(
                    f"'{label}' was emptied: {used[name]} was for the last model."
                )
        self._cleared.say(*self._cleared_lines)

    def _require_whole_uploads(self) -> None:
        for upload in self.uploads.values():
            if upload.unfinished:
                raise ToolkitError(
                    f"nothing was opened, since the upload of {upload.unfinished} has not "
                    "finished; press Open once it has, or press 'Cancel upload'"
                )

    def _open_files(self) -> None:
        self._outcome.say()
        self._require_whole_uploads()
        self.error, self.notes, self._cleared_lines = "", [], []
        for place in (*self._problems.values(), self._cleared):
            place.say()
        opened: list[Any] = []
        for group, place in self._problems.items():
            with self.errors_shown(place), self.warnings_noted() as notes:
                opened.append(self._data(group, *opened[:2]) if opened else self._model())
            if self.error:
                return
            place.say(*notes)
            self.notes += notes
        self._on_open(*opened)
        if self.notes:
            self._outcome.say(f"{opened[0].name} is open. Read the notes above before you go on.")

    def _model(self) -> Model:
        if self._given("model") is None:
            raise ToolkitError("choose a model first")
        model, count = load(self._given("model"), self._given("wof")), self._given("class_count")
        if count and not count.isdecimal():
            raise ToolkitError(f"'number of classes' must be a whole number, not {count!r}")
        self._used = {name: self._given(name) for name in ("model", *_FOR_ONE_MODEL)}
        if not count:
            return model
        resized = with_classes(model, int(count))
        known = signature(compile_model(model)).main_output.shape[-1]
        if int(count) < known:
            cut = f"'number of classes' cuts the last layer from {known} outputs to {int(count)}"
            warn(f"{cut}; empty that field to keep them all", stacklevel=1)
        return resized

    def _data(self, group: str, model: Model, like: Dataset | None = None) -> Dataset | None:
        x, y = self._given(f"{group}_x"), self._given(f"{group}_y")
        if x is None and y is not None:
            raise ToolkitError(f"{y}: these targets need their inputs")
        if x is None:
            return None
        options = {name: self._given(name) for name in list(_OPTIONS)[1:]}
        for name in ("classes", "columns", "ignore"):
            options[name] = options[name] and [item.strip() for item in options[name].split(",")]
        if (header := options["header"] and options["header"].lower()) not in _HEADER:
            raise ToolkitError(f"'header' must be yes or no, not {header!r}")
        options["header"] = _HEADER[header]
        user = options.pop("user")
        if is_pattern(x):
            return load_by_user(model, x, y, quantize=True, like=like, **options)
        if user and group == "keep":  # Old samples need no users, and may have them.
            options["ignore"], user = [*(options["ignore"] or ()), user], None
        return load_data(model, x, y, quantize=True, like=like, user=user, **options)
