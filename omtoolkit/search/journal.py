"""A sweep's finished trials on disk: a header line, then one JSON object per trial."""

import json
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from omtoolkit.runtime.formats import framing
from omtoolkit.runtime.model.digests import digest, model_digest
from omtoolkit.runtime.quant import Arithmetic, is_quantized
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError, warn
from omtoolkit.runtime.training.dataset import Dataset
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.search import journal_v1
from omtoolkit.search.workers import Request, TrialOutcome, Workbench

_FORMAT = "omtoolkit sweep journal"
_VERSION = 2
_SAMPLES_PER_PIECE = 1024  # One-hot rows are made a piece at a time.


class Journal:
    def __init__(self, path: files.PathLike, bench: Workbench) -> None:
        task = bench.task
        self._header = {
            "format": _FORMAT,
            "version": _VERSION,
            "model": model_digest(task.model),
            "data": [data and _data_digest(data) for data in (task.train, task.test, task.holdout)],
            "keep": task.keep and _data_digest(task.keep),
            "config": asdict(task.config),
            # Targets give a model's integer kernels other results, and its floats the same.
            "target": _integer_arithmetic(bench),
        }
        self._config, self._is_abandoned = task.config, False
        files.require_writable(path)
        with files.opened(path) as file:
            self._file = file.absolute()  # A notebook may change its folder during the sweep.
            content = file.read_bytes() if file.exists() else b""
            outcomes = self._restore(content, bench) if content.strip() else []
        self.outcomes = {outcome.request: outcome for outcome in outcomes}
        if content != self._content():  # It is new or of an older version, or a kill tore it.
            files.write_atomically(path, self._content())

    def _content(self) -> bytes:
        return _line(self._header) + b"".join(map(self._row, self.outcomes.values()))

    def _restore(self, content: bytes, bench: Workbench) -> list[TrialOutcome]:
        first, *lines = content.split(b"\n")
        stored, expected = _parsed(first), dict(self._header)
        if stored.get("format") != _FORMAT or not lines:
            raise ToolkitError(f"this is {framing.identify(content)}, not a whole sweep journal")
        version = stored.get("version")
        if version == 1:
            expected["model"] = journal_v1.model_digest(bench.task.model)
        elif version != _VERSION:
            raise ToolkitError(f"journal version {version} needs a newer omtoolkit")
        stored = {"target": Arithmetic().runtime, "keep": None} | stored  # Version 1 has neither.
        for key in ("model", "data", "config", "target", "keep"):
            if stored.get(key) != expected[key]:
                raise _another_task("data to keep" if key == "keep" else key)
        # Whatever follows the last newline was torn.
        numbered = enumerate(lines[:-1], start=2)
        outcomes = [
            self._outcome(_parsed(line), number) for number, line in numbered if line.strip()
        ]
        if version != 1:
            return outcomes
        outcomes = journal_v1.rightly_scored(outcomes, bench)
        if not journal_v1.is_this_models(outcomes, bench):
            raise _another_task("model")
        return outcomes

    def _row(self, outcome: TrialOutcome) -> bytes:
        """One trial as a line of JSON. Its `config` has only what differs from the header's."""
        plan, epochs, config = outcome.request
        own = {
            k: v for k, v in vars(config).items() if k != "seed" and v != getattr(self._config, k)
        }
        record = {"plan": str(plan), "epochs": epochs, "seed": config.seed, "config": own}
        return _line(record | {"scores": outcome.scores, "failure": outcome.failure})

    def _outcome(self, record: dict[str, Any], line_number: int) -> TrialOutcome:
        try:
            config = replace(self._config, seed=record["seed"], **record.get("config", {}))
            request = Request(TrainPlan.parse(record["plan"]), int(record["epochs"]), config)
            scores = {name: float(value) for name, value in record["scores"].items()}
            return TrialOutcome(request, scores, str(record["failure"]))
        except (
            KeyError,
            TypeError,
            ValueError,
            AttributeError,
            OverflowError,
            ToolkitError,
        ) as error:
            message = f"line {line_number} is damaged; delete that line to go on"
            raise ToolkitError(message) from error

    def append(self, outcome: TrialOutcome) -> None:
        """Trouble with the file must not cost the sweep, so that only gives a warning."""
        self.outcomes[outcome.request] = outcome
        if self._is_abandoned:
            return
        try:
            with files.opened(self._file) as file, file.open("a+b") as stream:
                stream.seek(0)
                first = stream.readline()
                if first and first != _line(self._header):
                    raise ToolkitError("another file has taken this journal's place")
                stream.write(self._row(outcome) if first else self._content())
        except ToolkitError as error:
            self._is_abandoned = True
            warn(f"{error}; the sweep goes on without a journal", stacklevel=2)


def _another_task(part: str) -> ToolkitError:
    return ToolkitError(
        f"this journal was made with a different {part}; give this sweep a new file"
    )


def _line(record: dict[str, Any]) -> bytes:
    return json.dumps(record).encode() + b"\n"


def _parsed(line: bytes) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


def _data_digest(data: Dataset) -> str:
    return digest(
        np.ascontiguousarray(rows[start : start + _SAMPLES_PER_PIECE]).data
        for rows in (*data.inputs, *data.target_rows)
        for start in range(0, len(data), _SAMPLES_PER_PIECE)
    )


def _integer_arithmetic(bench: Workbench) -> str:
    source = bench.train_data.source
    has_integers = any(map(is_quantized, source.graph.tensors))
    return (source.arithmetic if has_integers else Arithmetic()).runtime
