"""A sweep's finished trials on disk: a header line, then one JSON object per trial."""

import hashlib
import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from omtoolkit.runtime import files
from omtoolkit.runtime.errors import ToolkitError
from omtoolkit.runtime.formats import framing
from omtoolkit.runtime.model import Model
from omtoolkit.runtime.plan import TrainPlan
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.search.workers import Outcome, Request, Task

_FORMAT = "omtoolkit sweep journal"
_VERSION = 1
# Part of the format: a change to what is hashed needs a new version and a migration.
_HASHED_OPTIONS = (
    *("padding", "stride_w", "stride_h", "dilation_w_factor", "dilation_h_factor"),
    *("filter_width", "filter_height", "fused_activation_function", "beta", "alpha", "axis"),
    *("begin_mask", "end_mask", "adjoint_lhs", "adjoint_rhs"),
)


class Journal:
    def __init__(self, path: files.PathLike, task: Task) -> None:
        self._path = path
        self.outcomes: dict[Request, Outcome] = {}
        header = {
            "format": _FORMAT,
            "version": _VERSION,
            "model": _model_digest(task.model),
            "data": [data and _data_digest(data) for data in (task.train, task.test, task.holdout)],
            "config": asdict(task.config),
        }
        with files.opened(path) as file:
            exists = file.exists()
        if exists:
            with files.reading(path) as content:
                self._restore(content, header)
        else:
            files.write_atomically(path, _line(header))

    def _restore(self, content: bytes, header: dict[str, Any]) -> None:
        first, *lines = content.split(b"\n")
        stored = _parsed(first)
        if stored.get("format") != _FORMAT or not lines:
            raise ToolkitError(f"this is {framing.identify(content)}, not a whole sweep journal")
        if stored.get("version") != _VERSION:
            raise ToolkitError(f"journal version {stored.get('version')} needs a newer omtoolkit")
        for key in ("model", "data", "config"):
            if stored.get(key) != header[key]:
                raise ToolkitError(
                    f"this journal was made with a different {key}; give this sweep a new file"
                )
        torn = lines.pop()  # Whatever follows the last newline.
        for number, line in enumerate(lines, start=2):
            if line.strip():
                outcome = _outcome(_parsed(line), number)
                self.outcomes[outcome.request] = outcome
        if torn:
            os.truncate(Path(self._path).expanduser(), len(content) - len(torn))

    def append(self, outcome: Outcome) -> None:
        plan, epochs, seed = outcome.request
        record = {"plan": str(plan), "epochs": epochs, "seed": seed}
        with files.opened(self._path) as file, file.open("ab") as stream:
            stream.write(_line(record | {"scores": outcome.scores, "failure": outcome.failure}))


def _line(record: dict[str, Any]) -> bytes:
    return json.dumps(record).encode() + b"\n"


def _parsed(line: bytes) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


def _outcome(record: dict[str, Any], line_number: int) -> Outcome:
    try:
        request = Request(
            TrainPlan.parse(record["plan"]), int(record["epochs"]), int(record["seed"])
        )
        scores = {name: float(value) for name, value in record["scores"].items()}
        return Outcome(request, scores, str(record["failure"]))
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, ToolkitError) as error:
        raise ToolkitError(f"line {line_number} is damaged; delete that line to go on") from error


def _model_digest(model: Model) -> str:
    """Of what the model computes, so that the same model saved again is still the same."""
    digest = hashlib.sha256()
    for graph in model.graphs:
        for op in graph.operators:
            options = [op.options.get(name) for name in _HASHED_OPTIONS]
            digest.update(json.dumps([op.opcode, op.inputs, op.outputs, options]).encode())
        for tensor in graph.tensors:
            scales = tensor.quantization and tensor.quantization.scales
            digest.update(json.dumps([tensor.type_name, tensor.shape, scales]).encode())
            digest.update(tensor.buffer or b"")
    return digest.hexdigest()


def _data_digest(data: Dataset) -> str:
    digest = hashlib.sha256()
    for array in (*data.inputs, *data.targets):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
