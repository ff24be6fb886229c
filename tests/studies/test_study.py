"""om.personalize, against learners that the tests enrol themselves."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import omtoolkit as om
from omtoolkit.cli import main
from omtoolkit.plots.style import new_axes
from omtoolkit.studies.enrolments import Enrolment, Player, lessons
from omtoolkit.studies.task import task_of
from tests.support import RECORDINGS

MODEL, TRAIN, TEST, OLD = om.examples.wearers(int8=True)
USERS = ["6L", "7R", "9L"]
QUICK = [om.Prototypes(5), om.Prototypes(0)]
REPLAY = om.Replay(om.TrainPlan({7: "all"}), per_class=3)


def rows(data, chosen):
    return tuple(part[chosen] for part in data)


def of(data, *users):
    return rows(data, np.isin(data[2], users or USERS))


def first(data, shots):
    return rows(data, np.concatenate([np.flatnonzero(data[1] == c)[:shots] for c in range(7)]))


def enrolled(learner, user, shots, train=TRAIN):
    learner = learner.fresh()
    learner.learn(*first(of(train, user), shots)[:2])
    learner.practice()
    return learner


def accuracy(learner, data):
    return np.mean(learner.predict(data[0]) == data[1])


def quick(train=None, test=None, model=MODEL, **terms):
    terms = {"methods": QUICK, "shots": (1, 3)} | terms
    return om.personalize(model, train or of(TRAIN), test or of(TEST), **terms)


@pytest.fixture(scope="module")
def study():
    return quick(old=OLD, methods=[*QUICK, REPLAY])


@pytest.mark.parametrize("method", [QUICK[0], REPLAY], ids=["prototypes", "replay"])
def test_the_table_is_what_enrolled_learners_score(study, method):
    places = pd.Series(OLD[1]).groupby(OLD[1]).cumcount().to_numpy()
    given, kept_back = rows(OLD, places % 2 == 0), rows(OLD, places % 2 == 1)
    learner = om.Learner(MODEL, given, method)
    (row,) = study.table[study.table["method"] == method].itertuples()
    for shots, shown in ((1, row.accuracy_1), (3, row.accuracy)):
        taught = {user: enrolled(learner, user, shots) for user in USERS}
        scores = [accuracy(taught[user], of(TEST, user)) for user in USERS]
        assert shown == pytest.approx(np.mean(scores))
    assert row.worst_user == pytest.approx(min(scores))
    old = np.mean([accuracy(each, kept_back) for each in taught.values()])
    assert (row.old_accuracy, row.drop) == pytest.approx((old, accuracy(learner, kept_back) - old))
    cost = om.footprint(om.Learner(MODEL, OLD, method))
    assert (row.ram_bytes, row.flash_bytes) == (cost.ram_bytes, cost.flash_bytes)
    assert row.learn_seconds == cost.seconds


def test_the_promise_is_the_mean_over_users(study):
    users, (low, high) = study.users, study.interval
    assert users["user"].tolist() == USERS
    assert low < study.accuracy == pytest.approx(users["accuracy"].mean()) and study.accuracy < high
    before = [accuracy(om.Learner(MODEL), of(TEST, user)) for user in USERS]
    assert users["no_learning"].tolist() == pytest.approx(before)
    by_shots = om.tables.by_shots(study)
    assert by_shots["shots"].tolist() == [0, 1, 3]
    assert by_shots.iloc[-1].tolist()[1:] == [study.accuracy, low, high, users["accuracy"].min()]
    assert f"{study.accuracy:.1%}" in study.summary()


def test_a_users_own_test_samples_have_no_say_in_their_learner():
    """The last user's labels are what the poor learner answers, so it is perfect for them."""
    x, y, users = of(TEST, "6L", "9L")
    poor = enrolled(om.Learner(MODEL, method=QUICK[1]), "9L", 3)
    y = np.where(users == "9L", poor.predict(x), y)
    found = quick(of(TRAIN, "6L", "9L"), (x, y, users))
    assert ["kernel 0" in name for name in found.users["learner"]] == [True, False]
    assert found.accuracy < found.table["accuracy"].max() - 0.05
    assert "do not rely on the interval" in found.summary()


def test_the_best_is_fresh_has_all_of_old_and_a_threshold_from_the_users(study):
    best = study.best
    same = om.Learner(MODEL, OLD, best.method)
    assert not best.counts.any()
    np.testing.assert_array_equal(best.novelty(TEST[0]), same.novelty(TEST[0]))
    novelty = np.concatenate([enrolled(best, user, 3).novelty(of(TEST, user)[0]) for user in USERS])
    assert np.mean(novelty > best.novelty_threshold) == pytest.approx(0.05, abs=0.005)


def test_an_enrolment_goes_class_by_class_whatever_the_order_of_the_data():
    shuffled = rows(of(TRAIN), np.random.default_rng(0).permutation(210))
    train = task_of(MODEL, shuffled, of(TEST), None, None, True).train
    shown, labels = lessons(train, 0, Enrolment("clean", 5), 7)
    (own,) = np.nonzero(shuffled[2] == shuffled[2][0])
    assert shown.tolist() == [n for c in range(7) for n in own[shuffled[1][own] == c][:5]]
    same, mistaken = lessons(train, 0, Enrolment("wrong_labels", 5), 7)
    assert (same.tolist(), np.sum(mistaken != labels)) == (shown.tolist(), 7)
    assert set(lessons(train, 0, Enrolment("partial", 5), 7)[1]) == {0, 2, 4, 6}


def test_the_own_list_stays_within_the_board():
    board = om.Board(ram_bytes=14_000)
    found = quick(old=OLD, board=board, methods=None, shots=(4,))
    table = found.table
    played = table[table["state"] == "played"]
    assert played["ram_bytes"].max() <= 14_000 < table["ram_bytes"].max()
    assert set(table["trained_layers"]) == {0, 1, 2, 3, 4}
    assert set(played["trained_layers"]) == {0, 1}
    assert len(set(played["feature_kernel"].dropna())) > 2
    assert om.footprint(found.best, board=board).fits


def test_a_store_is_halved_until_it_fits():
    halved = om.Replay(om.TrainPlan({7: "all"}), per_class=5)
    board = om.Board(ram_bytes=om.footprint(om.Learner(MODEL, OLD, halved)).ram_bytes)
    table = om.Study(MODEL, TRAIN, TEST, OLD, board).result.table
    assert table["state"][table["method"] == halved].tolist() == ["pending"]


@pytest.mark.parametrize("size", ["ram_bytes", "flash_bytes"])
def test_a_board_that_nothing_fits_is_told_the_least_that_would(size):
    least = min(getattr(om.footprint(om.Learner(MODEL, method=m)), size) for m in QUICK)
    with pytest.raises(om.ToolkitError, match=f"no learner fits.* {least:,} .* 1 byte over"):
        quick(board=om.Board(**{size: least - 1}))
    assert quick(board=om.Board(**{size: least})).best.method == QUICK[1]


def test_new_classes_by_name():
    model, train, test, old = om.examples.wearers_fewer()
    names = np.array([*"gfedcba"])
    train, test = ((x, names[y], users) for x, y, users in (of(train), of(test)))
    methods = [*QUICK, om.Replay(om.TrainPlan.last(3), per_class=3)]
    found = quick(train, test, model, old=old, classes=names, methods=methods)
    assert set(found.table["state"]) == {"played"}
    assert (found.best.classes, found.best.class_names) == (7, tuple(names))
    assert found.accuracy > 0.8 > 5 / 7 >= found.users["no_learning"].max()
    with pytest.raises(om.ToolkitError, match=r"train: .*label 5.*classes="):
        quick(model=model)


@pytest.mark.parametrize("old", [None, OLD])
def test_a_new_task_tries_earlier_kernels(old):
    """Noise, in which the class shifts one channel by a hair. Only the input's mean shows that."""
    x, y = np.random.default_rng(0).normal(size=(240, 64, 6)), np.arange(240) % 2
    x -= x.mean(axis=1, keepdims=True)
    x[..., 0] += 0.03 * (2 * y[:, None] - 1)
    train, test = (rows((x, y, np.zeros(240, int)), part) for part in (slice(40), slice(40, None)))
    terms = {"classes": 2, "keep_classes": False, "board": om.Board(ram_bytes=8_500)}
    found = quick(train, test, old=old, methods=None, shots=20, **terms)
    by_kernel = found.table.groupby("feature_kernel")["accuracy"].max()
    assert found.best.design.features.kernel_index == 0
    assert found.accuracy > by_kernel[5] + 0.1
    assert found.table["drop"].isna().all()
    assert found.interval == (0, 1)
    assert "one user tells nothing about others" in found.summary()


def test_users_teach_what_they_have():
    x, y, users = of(TRAIN, *USERS, "8L")
    is_given = ~((users == "6L") & (y > 3)) & ~((users == "7R") & (np.arange(len(y)) % 10 > 1))
    train = rows((x, y, users), is_given)
    with pytest.warns(UserWarning, match="left out: '10R', '8L'"):
        found = quick(train, of(TEST, *USERS, "10R"), methods=QUICK[:1])
    assert found.users[["samples", "classes"]].to_numpy().tolist() == [[12, 4], [14, 7], [21, 7]]
    expected = [accuracy(enrolled(om.Learner(MODEL), u, 3, train), of(TEST, u)) for u in USERS]
    assert found.users["accuracy"].tolist() == pytest.approx(expected)
    for words in ("1 user had no samples of", "1 user had fewer than 3", "was not measured"):
        assert words in found.summary()


def test_it_warns_when_learning_does_not_help():
    x, y, users = of(TRAIN)
    with pytest.warns(UserWarning, match="learning does not help"):
        quick((x, (y + 1) % 7, users))


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ({"train": of(TRAIN)[:2]}, "train: a study needs to know whose"),
        ({"test": (*of(TEST)[:2], [1, 2])}, "test: expected a user for each"),
        ({"test": of(TEST, "8L")}, "the same user in both"),
        ({"old": OLD[0]}, "old: expected a pair"),
        ({"shots": ()}, "shots must list"),
        ({"shots": (1, 2.5)}, "each of shots"),
        ({"methods": ["replay"]}, "methods must be"),
        ({"methods": [om.Prototypes(99)]}, "no learner can be built"),
        ({"board": 32_768}, "om.Board"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_terms_are_refused(terms, words):
    with pytest.raises(om.ToolkitError, match=words):
        quick(**terms)


def test_a_stopped_study_goes_on_from_its_journal_on_workers(study, tmp_path):
    terms = {"shots": (1, 3), "methods": [*QUICK, REPLAY], "journal": tmp_path / "journal.jsonl"}
    running, fractions = om.Study(MODEL, of(TRAIN), of(TEST), OLD, **terms), []
    with pytest.raises(om.ToolkitError, match="ended before"):
        _ = running.result.best
    assert "3 pending" in repr(running.result)
    for _ in running:
        fractions.append(running.fraction_done)
        if len(fractions) == 16:
            running.stop()
    stopped = running.result
    assert (len(fractions), stopped.is_complete, stopped.best.method) == (16, False, QUICK[0])
    assert 0 < fractions[0] < fractions[-1] < 1
    assert "(unfinished)" in stopped.summary()
    with terms["journal"].open("a") as stream:
        stream.write('{"method": {"at"')
    resumed = quick(old=OLD, n_jobs=2, **terms)
    pd.testing.assert_frame_equal(om.tables.enrolments(resumed), om.tables.enrolments(study))
    assert len(terms["journal"].read_text().splitlines()) == 1 + len(om.tables.enrolments(study))


def test_a_stored_journal_opens_for_its_own_task_alone(tmp_path, monkeypatch):
    path = shutil.copy(RECORDINGS / "study_journal_v1.jsonl", tmp_path / "journal.jsonl")
    monkeypatch.setattr(Player, "_play", None)
    terms = {"old": OLD, "shots": 3, "methods": [QUICK[0], REPLAY], "journal": path}
    content = path.read_text()
    played = om.tables.enrolments(quick(**terms))
    stored = [sum(json.loads(line)["hits"]) / 84 for line in content.splitlines()[1:]]
    assert sorted(played["accuracy"]) == sorted(stored)
    for other in ({"old": None}, {"classes": 8}, {"test": rows(of(TEST), slice(1, None))}):
        with pytest.raises(om.ToolkitError, match="made with a different"):
            quick(**terms | other)
    assert path.read_text() == content
    for old, new, words in (
        ('"version": 1', '"version": 2', "needs a newer omtoolkit"),
        ('"hits": [', '"hits": [9', "line 2 is damaged"),
        ("study journal", "sweep journal", "not a whole study journal"),
    ):
        path.write_text(content.replace(old, new, 1))
        with pytest.raises(om.ToolkitError, match=words):
            quick(**terms)


def test_the_plots_show_the_tables(study):
    def heights(plot, label):
        (line,) = (x for x in plot(study, ax=new_axes()).lines if x.get_label().startswith(label))
        return pytest.approx(np.array(line.get_ydata()) / 100)

    table = study.table
    assert sorted(study.users["accuracy"]) == heights(om.plots.by_user, "3 samples")
    assert om.tables.by_shots(study)["worst_user"].tolist() == heights(om.plots.by_shots, "worst")
    assert table["accuracy"][table["is_best"]].tolist() == heights(om.plots.learners, "best")
    with pytest.raises(om.ToolkitError, match=r"om\.personalize"):
        om.plots.by_user(table)


def test_names_stay_text():
    train, test = ((x, y, np.char.add("<b>$\\x$", u)) for x, y, u in (of(TRAIN), of(TEST)))
    found = quick(train, test)
    assert "<b>" not in found._repr_html_()
    om.plots.by_user(found, ax=new_axes()).figure.draw_without_rendering()


def frame(data, names=None):
    table = pd.DataFrame(data[0].reshape(len(data[0]), -1)).add_prefix("v")
    table["label"] = data[1] if names is None else np.array(names)[data[1]]
    return table.assign(user=data[2] if len(data) == 3 else "maker")


def test_tables_and_loaded_data_give_the_same_study():
    model, train, test, old = om.examples.wearers_fewer()
    train, test, names = of(train), of(test), [*"gfedcba"]
    expected = quick(train, test, model, old=old, classes=7).users
    terms = {"methods": QUICK, "shots": (1, 3)}
    numbered = om.personalize(model, *map(frame, (train, test, old)), classes=7, **terms)
    loaded = [
        om.load_data(model, frame(data, names), user="user", classes=names, quantize=True)
        for data in (train, test)
    ]
    named = om.personalize(model, *loaded, frame(old, names), **terms)
    assert named.best.class_names == tuple(names)
    for found in (numbered, named):
        pd.testing.assert_frame_equal(found.users, expected)


def test_the_command_studies_an_archive_and_exports_the_best(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data = om.examples.WEARERS_FOLDER / "wearers.npz"
    words = ["personalize", str(data.with_name("wearers_int8.tflite")), "--shots", "2"]
    words += [word for part in ("train", "test", "old") for word in (f"--{part}", f"{data}:{part}")]
    outputs = ["--export", "firmware", "--name", "arm", "--users", "u.csv", "--plot", "u.png"]
    assert main([*words, *outputs, "--table", "t.csv", "--ram-bytes", "11000", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["accuracy"] == pytest.approx(pd.read_csv("u.csv")["accuracy"].mean())
    assert printed["accuracy"] > 0.8
    assert pd.read_csv("t.csv")["is_best"].sum() == 1
    assert "arm_learn" in (tmp_path / "firmware" / "arm.h").read_text()
    assert (tmp_path / "u.png").read_bytes().startswith(b"\x89PNG")
    for bad in (["--user", "who"], ["--shots", "few"], ["--export", "u.csv"], ["--table", data]):
        assert main([*words, *map(str, bad)]) == 2
