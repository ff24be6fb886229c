"""A message names its arguments as data. The screen names the controls, and keeps the rest."""

import ast
import copy
import pickle
from pathlib import Path

import pytest

import omtoolkit as om
from omtoolkit.runtime.support.errors import ToolkitError, concerning
from omtoolkit.runtime.support.messages import action, argument, joined, setting
from omtoolkit.widgets.wording import on_screen
from tests.support import RECORDINGS
from tests.widgets.test_opening import opened
from tests.widgets.test_shared_state import finish, go_to
from tests.widgets.test_widgets import in_a_scratch_folder, shown  # noqa: F401

MLP = RECORDINGS / "training" / "mlp_classifier.circle"


@pytest.mark.parametrize("name", ["max_drop.csv", "label=1 from_logits.csv", "om.prepare {}.csv"])
def test_a_users_text_stays_beside_the_names_of_controls(name):
    Path(name).write_text(
        "acceptable_diff" + "".join(f",v{n}" for n in range(21)) + "\n1" + ",1" * 21
    )
    dashboard = opened(om.explore(), model=MLP, train_x=name)
    assert f"{name}: " in shown(dashboard.opener) and "acceptable_diff" in shown(dashboard.opener)
    assert "column with the field 'label column'" in shown(dashboard.opener)
    assert "column with label=, and" in dashboard.opener.error


@pytest.mark.parametrize(
    ("make", "in_python", "shown_as"),
    [
        (lambda: om.TrainConfig(batch_size=0), "batch_size must", "the batch must"),
        (lambda: om.TrainConfig(learning_rate=-1), "learning_rate must", "the rate must"),
        (lambda: om.TrainConfig(epochs=0), "epochs must", "epochs must"),
        (lambda: om.Board(ram_bytes=-1), "ram_bytes must", "the board's ram must"),
        (lambda: om.Board(clock_mhz=0), "clock_mhz must", "MHz must"),
    ],
)
def test_a_refused_value_names_its_argument_or_its_control(make, in_python, shown_as):
    with pytest.raises(ToolkitError, match=f"^{in_python} be a ") as caught:
        make()
    assert on_screen(caught.value, in_dashboard=True).startswith(f"{shown_as} be a ")


def test_a_remedy_names_buttons_only_where_there_are_some(int8_model):
    report = repr(om.check(int8_model, om.TrainPlan.last(2)))
    call, target = "om.prepare(model, for_training=True)", "the target 'c' trains it as it is"
    assert call in report and "target='c' trains it as it is" in report
    alone, in_dashboard = (on_screen(report, in_dashboard=flag) for flag in (False, True))
    assert call in alone and target in alone
    assert "'Prepare', with 'for training' ticked," in in_dashboard and target in in_dashboard


def test_remedies_reach_the_screen_through_tables_and_notes(int8_model):
    dashboard = om.explore(int8_model)
    go_to(dashboard, dashboard.deployer)
    assert "the target 'c' trains" in dashboard.deployer.targets.column("reason")[0]
    go_to(dashboard, dashboard.trainer)
    assert "'Prepare'" in shown(dashboard.trainer) and "om.prepare" not in shown(dashboard.trainer)


def test_a_runs_warning_names_the_control(watch):
    x, y = watch.train
    order = y.argmax(axis=1).argsort()[::4]
    trainer = om.widgets.Trainer(watch.model, (x[order], y[order]), None, om.TrainConfig(epochs=1))
    finish(trainer)
    assert "tick 'shuffle', and mix" in shown(trainer)
    assert "set shuffle=True, and mix" in repr(trainer.runs[0])


def test_mentions_outlive_a_prefix_a_copy_and_another_process():
    with pytest.raises(ToolkitError) as caught, concerning("max_drop.csv"):
        raise ToolkitError(joined(" or ", [argument("max_drop", "=1"), setting("loss", "mse")]))
    for error in (copy.deepcopy(caught.value), pickle.loads(pickle.dumps(caught.value))):
        assert str(error) == "max_drop.csv: max_drop=1 or loss='mse'"
        assert on_screen(error, in_dashboard=False) == (
            "max_drop.csv: 'most accuracy to lose' or the loss 'mse'"
        )


def test_every_mention_in_the_source_has_a_label():
    makers = {
        "argument": argument,
        "setting": lambda name: setting(name, 1),
        "action": lambda name: action(name, "a call"),
    }
    mentions = [
        makers[node.func.id](node.args[0].value)
        for path in Path(om.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", None) in makers
        and node.args
        and isinstance(node.args[0], ast.Constant)
    ]
    assert mentions
    assert [item for item in mentions if on_screen(item, in_dashboard=True) == item] == []
