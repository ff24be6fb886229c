"""A study's finished enrolments on disk."""

from types import MappingProxyType

from omtoolkit.learning.methods import Method, Prototypes, Replay
from omtoolkit.runtime.model.digests import digest, model_digest
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import require_choice, require_int
from omtoolkit.runtime.training.config import TrainConfig, config_record
from omtoolkit.runtime.training.plan import TrainPlan
from omtoolkit.search.journal_file import JournalFile, Record, data_digest
from omtoolkit.studies.enrolments import KINDS, Enrolment, EnrolmentOutcome, Request
from omtoolkit.studies.task import Samples, Task


class StudyJournal(JournalFile[EnrolmentOutcome]):
    work, version = "study", 1
    part_names = MappingProxyType(
        {"data": "data set", "old": "set of old samples", "classes": "number of classes"}
    )

    def __init__(self, path: files.PathLike, task: Task) -> None:
        self._sizes, scored = task.test.sizes(), task.split_old()[1]
        self._old_size = len(scored.labels) if scored else 0
        parts = {
            "model": model_digest(task.model),
            "data": [_digest(task.train), _digest(task.test)],
            "old": task.old and _digest(task.old),
            "classes": task.class_count,
            "keep_classes": task.keep_classes,
        }
        super().__init__(path, parts)

    def record_of(self, outcome: EnrolmentOutcome) -> Record:
        method, user, (kind, shots) = outcome.request
        played: Record = {"method": method and _method_record(method), "user": user}
        played |= {"enrolment": kind, "shots": shots}
        return played | {"hits": outcome.hits, "old_hits": outcome.old_hits}

    def outcome_of(self, record: Record) -> EnrolmentOutcome:
        require_choice("enrolment", record["enrolment"], KINDS)
        enrolment = Enrolment(record["enrolment"], require_int("shots", record["shots"], 0))
        user = require_int("user", record["user"], 0)
        first, second = (
            require_int("hits", hits, 0, size)
            for hits, size in zip(record["hits"], self._sizes[user], strict=True)
        )
        old_hits = require_int("old_hits", record["old_hits"], 0, self._old_size)
        method = None if record["method"] is None else _method(record["method"])
        return EnrolmentOutcome(Request(method, user, enrolment), (first, second), old_hits)


def _digest(samples: Samples) -> str:
    return digest([data_digest(samples.x), samples.labels.tolist(), samples.users.tolist()])


def _method_record(method: Method) -> Record:
    if isinstance(method, Prototypes):
        return {"at": method.at}
    config = config_record(method.config or TrainConfig())
    return {"at": method.at, "plan": str(method.plan), "per_class": method.per_class} | config


def _method(record: Record) -> Method:
    if "plan" not in record:
        return Prototypes(**record)
    at, plan, per_class = map(record.pop, ("at", "plan", "per_class"))
    return Replay(TrainPlan.parse(plan), TrainConfig(**record), per_class, at)
