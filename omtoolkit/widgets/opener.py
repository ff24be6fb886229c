"""The form that opens a user's own model and data."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ipywidgets

from omtoolkit.data import load_data
from omtoolkit.model_files import load
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.widgets.parts import Panel, column, hint, row

_FILES = {
    "model": ("model", ".circle, .tflite, or a C array"),
    "wof": ("weight-only file", "optional"),
    "train_x": ("training inputs", ".bin, .npy, .npz, .csv, .tsv or .txt"),
    "train_y": ("training targets", "unless they are in the same file"),
    "test_x": ("test inputs", "optional; a sweep needs them"),
    "test_y": ("test targets", "unless they are in the same file"),
}
_TABLE_OPTIONS = {
    "label": ("label column", "label"),
    "classes": ("class names", "in the order of the outputs, with commas; else sorted"),
    "ignore": ("other columns", "to leave out, with commas"),
    "dtype": ("raw input type", "float32"),
    "decimal": ("decimal mark", ". or , where a table leaves it open"),
}


class Opener(Panel):
    def __init__(self, on_open: Callable[[Model, Dataset | None, Dataset | None], None]) -> None:
        super().__init__()
        self._on_open = on_open
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self.fields = {
            name: ipywidgets.Text(
                description=description,
                placeholder=placeholder,
                style={"description_width": "120px"},
                layout={"width": "560px"},
            )
            for name, (description, placeholder) in (_FILES | _TABLE_OPTIONS).items()
        }
        self.uploads = {name: ipywidgets.FileUpload(layout={"width": "120px"}) for name in _FILES}
        for upload in self.uploads.values():
            upload.observe(self._uploaded, "value")
        self.open_button = self._button("Open", self._open_files, button_style="primary")
        lines = [
            row(field, *([self.uploads[name]] if name in _FILES else []))
            for name, field in self.fields.items()
        ]
        self.children = [
            hint("Give a path, or upload up to 10 MB. Float data for an int8 model is quantized."),
            column(*lines),
            row(self.open_button),
            self._message,
        ]

    def _uploaded(self, change: Any) -> None:
        name = next(name for name, upload in self.uploads.items() if upload is change.owner)
        with self._errors_shown():
            for item in change.new[-1:]:
                self._folder = self._folder or tempfile.TemporaryDirectory(prefix="omtoolkit-")
                # A folder each, since the training and the test file may share a name.
                path = Path(tempfile.mkdtemp(dir=self._folder.name)) / Path(item["name"]).name
                files.write_atomically(path, bytes(item["content"]))
                self.fields[name].value = str(path)

    def _open_files(self) -> None:
        with self._errors_shown():
            # A copied path often comes in quotes.
            given = {name: field.value.strip(" \"'") or None for name, field in self.fields.items()}
            if given["model"] is None:
                raise ToolkitError("choose a model first")
            model = load(given["model"], given["wof"])
            classes = given["classes"] and [name.strip() for name in given["classes"].split(",")]
            options: dict[str, Any] = {name: given[name] for name in ("label", "decimal", "dtype")}
            options["ignore"] = given["ignore"] and given["ignore"].split(",")

            def data(split: str, like: Dataset | None) -> Dataset | None:
                x, y = given[f"{split}_x"], given[f"{split}_y"]
                if x is None and y is not None:
                    raise ToolkitError(f"{y}: these targets need their inputs")
                return x and load_data(
                    model, x, y, classes=classes, quantize=True, like=like, **options
                )

            train = data("train", None)
            self._on_open(model, train, data("test", train))
