"""What learners give one user, through their compiled C, and what they take of a Cortex-M4F."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import omtoolkit as om
from benchmarks.measuring import CORPUS, heading, report
from omtoolkit.runtime.model import Array, Model
from scripts.compiled_learner import CompiledLearner

_WRONG_SEEDS = range(5)
_ALL_LAYERS = om.Replay(om.TrainPlan.last(0))

Samples = tuple[Array, Array]


class Task(NamedTuple):
    model: Model
    users: list[tuple[Samples, Samples]]  # Each one's enrolment and test.
    old: Samples  # The learner gets every second sample,
    unseen_old: Samples  # and the others score it.


def _task(name: str, model_name: str, classes: int) -> Task:
    with np.load(CORPUS / "users" / f"{name}.npz") as stored:
        data = dict(stored)

    def part(which: str, rows: Array) -> Samples:
        return data[f"x_{which}"][rows].astype(np.float32), data[f"y_{which}"][rows]

    users = [
        (part("train", data["user_train"] == user), part("test", data["user_test"] == user))
        for user in np.unique(data["user_train"])
    ]
    (known,) = np.nonzero(data["y_old"] < classes)
    model = om.load(CORPUS / "users" / f"{model_name}.tflite")
    return Task(model, users, part("old", known[::2]), part("old", known[1::2]))


def _compiled(learner: om.Learner, root: Path) -> CompiledLearner:
    return CompiledLearner(learner, Path(tempfile.mkdtemp(dir=root)))


def _enrol(
    board: CompiledLearner, samples: Samples, shots: int, classes: Iterable[int], seed: int | None
) -> None:
    """Class by class, with practice after each sample. With a seed, a fifth are mislabelled."""
    rows = np.concatenate([np.flatnonzero(samples[1] == label)[:shots] for label in classes])
    labels = samples[1][rows].copy()
    if seed is not None:
        rng = np.random.default_rng(seed)
        wrong = rng.permutation(len(rows))[: len(rows) // 5]
        labels[wrong] = (labels[wrong] + rng.integers(1, board.classes, len(wrong))) % board.classes
    for row, label in zip(rows, labels, strict=True):
        board.learn(samples[0][row], label)
        board.practice()


def _accuracy(board: CompiledLearner, samples: Samples) -> float:
    return 100 * float(np.mean(board.predict(samples[0]) == samples[1]))


def _played(
    board: CompiledLearner, task: Task, shots: int, every: int = 1, seed: int | None = None
) -> Array:
    """For each user: the accuracy, that on unseen old data, and the gain."""
    rows = []
    for enrolment, test in task.users:
        before = _accuracy(board.restart(), test)
        _enrol(board, enrolment, shots, range(0, board.classes, every), seed)
        after = _accuracy(board, test)
        rows.append((after, _accuracy(board, task.unseen_old), after - before))
    return np.array(rows)


def _merged_accuracy(learner: om.Learner, board: CompiledLearner, task: Task, people: int) -> float:
    """A person's other arm is left out of the merge too."""
    taught = []
    for enrolment, _ in task.users:
        _enrol(board.restart(), enrolment, 10, range(board.classes), None)
        taught.append(learner.fresh())
        taught[-1].load(board.saved())
    each, scores = len(taught) // people, []
    for user, (_, test) in enumerate(task.users):
        others = [other for n, other in enumerate(taught) if n // each != user // each]
        assert board.load(om.merge(others).saved()) == 0
        scores.append(_accuracy(board, test))
    return float(np.mean(scores))


def _rows(
    task: Task, method: om.Replay | None, people: int, root: Path
) -> Iterator[tuple[str, str]]:
    learner = om.Learner(task.model, task.old, method)
    board, bare = _compiled(learner, root), _compiled(om.Learner(task.model, None, method), root)
    yield "The model as it is", f"{_played(board, task, 0)[:, 0].mean():.1f}"
    yield "1 sample a class", f"{_played(board, task, 1)[:, 0].mean():.1f}"
    for name, each in (("10 samples a class", board), ("The same without `old`", bare)):
        yield f"{name} (old data)", "{:.1f} ({:.1f})".format(*_played(each, task, 10).mean(axis=0))
    wrong = [
        _played(board, task, 10, seed=seed)[:, 0] for seed in _WRONG_SEEDS[: 1 if method else 5]
    ]
    yield "A fifth of the labels wrong", f"{np.mean(wrong):.1f}"
    half = _played(board, task, 10, every=2)
    yield "Every second class (least gain)", f"{half[:, 0].mean():.1f} ({half[:, 2].min():+.1f})"
    yield (
        "No samples, after `om.merge` of other people",
        f"{_merged_accuracy(learner, board, task, people):.1f}",
    )
    inference, seen = om.emulate(task.model), om.emulate(learner, task.old[0][:3])
    more_bytes = om.memory(learner).peak_bytes - om.memory(task.model, target="c").peak_bytes
    yield "State, above inference's, in bytes", f"{more_bytes:,}"
    yield (
        "`net_learn`, instructions above inference",
        f"{seen.learn_instructions - inference.instructions:,}",
    )
    yield "`net_classify`, the same", f"{seen.classify_instructions - inference.instructions:,}"
    yield "A step of `net_practice`, instructions", f"{seen.step_instructions:,}"


def _auroc(board: CompiledLearner, new: Array, known: Array) -> float:
    return float(np.mean(board.novelty(new)[:, None] > board.novelty(known)))


def _new_classes(method: om.Replay | None, root: Path) -> list[str]:
    task = _task("wearers", "wearers_fewer_int8", 5)
    board, rows = _compiled(om.Learner(task.model, task.old, method, classes=7), root), []
    for enrolment, (x, y) in task.users:
        new, known = x[y >= 5], x[y < 5]
        row = [_auroc(board.restart(), new, task.unseen_old[0]), _auroc(board, new, known)]
        _enrol(board, enrolment, 5, (5, 6), None)
        row += [_accuracy(board, (new, y[y >= 5])), _accuracy(board, task.unseen_old)]
        _enrol(board.restart(), enrolment, 10, range(5), None)
        rows.append([*row, _auroc(board, new, known)])
    from_old, fresh, accuracy, kept, enrolled = np.mean(rows, axis=0)
    return [
        f"{accuracy:.1f} ({kept:.1f})",
        *(f"{auroc:.3f}" for auroc in (enrolled, fresh, from_old)),
    ]


def run() -> None:
    tasks = ((_task("wearers", "wearers_int8", 7), 5), (_task("speakers", "speakers_int8", 10), 3))
    with tempfile.TemporaryDirectory() as root:
        names = [f"{m}, {t}" for m in ("Prototypes", "Replay") for t in ("wearers", "speakers")]
        heading("Learners", *names)
        columns = [
            dict(_rows(task, method, people, Path(root)))
            for method in (None, _ALL_LAYERS)
            for task, people in tasks
        ]
        for name in columns[0]:
            report(name, *(column[name] for column in columns))
        heading(
            "Two new classes",
            "5 samples each (old data)",
            "Novelty's AUROC, once the known classes are enrolled",
            "Before that",
            "Before that, against old data",
        )
        for name, method in (("Prototypes", None), ("Replay", _ALL_LAYERS)):
            report(name, *_new_classes(method, Path(root)))
