"""A sweep's finished trials on disk."""

from dataclasses import replace
from types import MappingProxyType

from omtoolkit.runtime.model.digests import model_digest
from omtoolkit.runtime.quant import Arithmetic, is_quantized
from omtoolkit.runtime.support import files
from omtoolkit.runtime.training.config import config_record
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.search import journal_v1
from omtoolkit.search.journal_file import JournalFile, Record, data_digest
from omtoolkit.search.workers import Request, TrialOutcome, Workbench


class Journal(JournalFile[TrialOutcome]):
    work, version = "sweep", 2
    part_names = MappingProxyType({"keep": "data to keep"})

    def __init__(self, path: files.PathLike, bench: Workbench) -> None:
        task = bench.task
        self._bench, self._config = bench, task.config
        parts = {
            "model": model_digest(task.model),
            "data": [data and data_digest(data) for data in (task.train, task.test, task.holdout)],
            "keep": task.keep and data_digest(task.keep),
            "config": config_record(task.config),
            # Targets give a model's integer kernels other results, and its floats the same.
            "target": _integer_arithmetic(bench),
        }
        super().__init__(path, parts)

    def migrated(self, header: Record, lines: list[bytes]) -> list[TrialOutcome]:
        if header.get("version") != 1:
            return super().migrated(header, lines)
        header = {"target": Arithmetic().runtime, "keep": None} | header  # Version 1 has neither.
        task = self._task | {"model": journal_v1.model_digest(self._bench.task.model)}
        outcomes = journal_v1.rightly_scored(self._outcomes(header, lines, task), self._bench)
        if not journal_v1.is_this_models(outcomes, self._bench):
            raise self._another_task("model")
        return outcomes

    def record_of(self, outcome: TrialOutcome) -> Record:
        """The record's `config` has only what differs from the header's."""
        plan, epochs, config = outcome.request
        own = {
            k: v for k, v in vars(config).items() if k != "seed" and v != getattr(self._config, k)
        }
        record = {"plan": str(plan), "epochs": epochs, "seed": config.seed, "config": own}
        return record | {"scores": outcome.scores, "failure": outcome.failure}

    def outcome_of(self, record: Record) -> TrialOutcome:
        config = replace(self._config, seed=record["seed"], **record.get("config", {}))
        request = Request(TrainPlan.parse(record["plan"]), int(record["epochs"]), config)
        scores = {name: float(value) for name, value in record["scores"].items()}
        return TrialOutcome(request, scores, str(record["failure"]))


def _integer_arithmetic(bench: Workbench) -> str:
    source = bench.train_data.source
    has_integers = any(map(is_quantized, source.graph.tensors))
    return (source.arithmetic if has_integers else Arithmetic()).runtime
