"""A job is resolved once, and lowered once, however much is asked of it."""

import pickle
from collections import Counter

import pytest

import omtoolkit as om
from omtoolkit.cli import main
from omtoolkit.jobs import resolve
from omtoolkit.targets import c, protocol
from omtoolkit.widgets.workspace import Setup
from tests.support import needs_emulator

PLAN, CONFIG = om.TrainPlan.last(2), om.TrainConfig(epochs=1)


@pytest.fixture
def calls(monkeypatch):
    counts = Counter()

    def count(owner, name, label):
        original = getattr(owner, name)

        def counted(*args, **options):
            counts[label] += 1
            return original(*args, **options)

        monkeypatch.setattr(owner, name, counted)

    count(protocol.Target, "job", "jobs")
    count(protocol, "select", "plans")
    count(c, "_training", "lowerings")
    count(c, "_inference", "lowerings")
    return counts


@pytest.fixture
def data(watch):
    return tuple(array[:4] for array in watch.train)


@pytest.mark.parametrize("target", ["c", "onert-micro"])
@pytest.mark.parametrize("plan", [None, PLAN], ids=["inference", "training"])
def test_an_export_resolves_one_job_and_lowers_once(watch, data, calls, tmp_path, target, plan):
    om.export(watch.model, tmp_path, plan, CONFIG, target=target, data=data)
    assert calls == Counter(jobs=1, plans=plan is not None, lowerings=target == "c")


@pytest.mark.parametrize("function", [om.check, om.memory, om.footprint])
def test_a_report_resolves_one_job(watch, calls, function):
    repr(function(watch.model, PLAN, target="c"))
    assert calls == Counter(jobs=1, plans=1, lowerings=1)


@pytest.mark.parametrize("function", [om.check, om.memory, om.footprint])
def test_a_report_leaves_its_job_behind_and_can_be_pickled(watch, function):
    report = function(watch.model, PLAN, target="c")
    assert repr(pickle.loads(pickle.dumps(report))) == repr(report)


def test_a_run_keeps_its_job_for_its_verdict_and_its_peak(watch, data, calls):
    run = om.train(watch.model, data, PLAN, CONFIG, target="c")
    assert run.verdict == "ok"
    assert run.peak_bytes > 0
    assert calls == Counter(jobs=1, plans=1, lowerings=1)


def test_an_emulation_resolves_one_job(watch, data, calls):
    needs_emulator()
    assert om.emulate(watch.model, data, PLAN, CONFIG).equals_toolkit
    assert calls == Counter(jobs=1, plans=1, lowerings=1)


def test_the_table_of_targets_resolves_a_job_for_each(watch, calls):
    assert len(om.tables.targets(watch.model, PLAN)) == 2
    assert calls == Counter(jobs=2, plans=2, lowerings=1)


def test_the_check_command_resolves_one_job(watch, calls, tmp_path):
    om.save(watch.model, path := tmp_path / "watch.circle")
    assert not main(["check", str(path), "--plan", "last 2", "--target", "c"])
    assert calls == Counter(jobs=1, plans=1, lowerings=1)


def test_two_jobs_in_turn_each_keep_their_lowering(watch, calls):
    jobs = [resolve(watch.model, om.TrainPlan.last(count), target="c") for count in (2, 4)]
    first = [c.lowered(job) for job in jobs]
    assert all(c.lowered(job) is lowering for job, lowering in zip(jobs, first, strict=True))
    assert calls["lowerings"] == 2


def test_tabs_share_a_job_until_the_setup_changes(watch):
    setup = Setup(watch.model, CONFIG, plan=PLAN)
    assert setup.job(trains=True) is setup.job("onert-micro", trains=True)
    assert setup.job(trains=False).plan is None
    assert setup.with_last_layer().job(trains=True).plan != setup.job(trains=True).plan


def test_firmware_that_trains_an_int8_model_takes_int8_and_gives_floats(int8_model):
    job = resolve(int8_model, PLAN, target="c")
    for ends, output_type in ((job.signature, "float32"), (job.inference.signature, "int8")):
        assert [t.type_name for t in (*ends.inputs, *ends.outputs)] == ["int8", output_type]
