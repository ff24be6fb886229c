"""The estimates, against recordings of onert-micro on an emulated Cortex-M."""

import json

import numpy as np
import pandas as pd
import pytest

import omtoolkit as om
from omtoolkit.plots.style import new_axes
from scripts.fit_prices import HELD_OUT_ONE_IN
from scripts.price_measuring import recorded_task
from tests.support import RECORDINGS, corpus

HEAPS = ("heap_bytes", "heap_with_predictions_bytes")  # Recorded on the Cortex-M4F only.
PLAN = om.TrainPlan({2: "all", 7: "all"})


def recordings(name):
    return [json.loads(line) for line in (RECORDINGS / name).read_text().splitlines()]


def recorded_job(row):
    name = row["model"].removeprefix("device/")
    is_watch = name.startswith("watch")
    model = om.examples.watch().model if is_watch else om.load(RECORDINGS / name)
    config = om.TrainConfig(**{key: row[key] for key in ("optimizer", "loss", "batch_size")})
    return model, om.TrainPlan({int(k): rank for k, rank in row["ranks"].items()}), config


def test_the_heap_is_never_too_small_and_instructions_are_near():
    rows = recordings("cortex_m4.jsonl")
    costs = [om.footprint(*recorded_job(row)) for row in rows]
    heaps = [cost.heap_bytes / row["heap_bytes"] for cost, row in zip(costs, rows, strict=True)]
    assert len(heaps) == 64
    assert min(heaps) >= 1
    assert np.median(heaps) <= 1.4
    counts = [
        c.instructions / r["instructions_per_sample"] for c, r in zip(costs, rows, strict=True)
    ]
    assert np.median(np.abs(np.subtract(counts, 1))) <= 0.25
    for cost, row in zip(costs, rows, strict=True):
        assert (
            cost.table.set_index("part")["value"]["the stack and static data"] > row["stack_bytes"]
        )


@pytest.mark.filterwarnings("ignore:not mended")
def test_the_same_on_networks_that_the_prices_were_not_fitted_to():
    errors = []
    for row in recordings("cortex_m_tasks.jsonl")[:: 2 * HELD_OUT_ONE_IN]:
        cost = om.footprint(*recorded_task(row), board=om.Board(core=row["core"]))
        assert cost.heap_bytes >= max(row.get(name, 0) for name in HEAPS), row
        code_bytes = cost.table.set_index("part")["value"]["the code"]
        assert code_bytes == pytest.approx(row["code_bytes"], rel=0.2)
        errors.append(abs(cost.instructions / row["instructions_per_sample"] - 1))
    assert np.median(errors) <= 0.25


@pytest.mark.parametrize("target", ["onert-micro", "c"])
def test_the_table_adds_up_and_names_its_basis(watch, target):
    board = om.Board(clock_mhz=100, cycles_per_instruction=2)
    cost = om.footprint(watch.model, PLAN, om.TrainConfig(batch_size=8), target=target, board=board)
    totals = {"RAM": cost.ram_bytes, "flash": cost.flash_bytes, "instructions": cost.instructions}
    for figure, total in totals.items():
        *parts, last = cost.table.query("figure == @figure")["value"]
        assert (
            last == total == pytest.approx(sum(parts), abs=len(parts) * (figure == "instructions"))
        )
    assert cost.seconds == pytest.approx(cost.instructions * 2 / 100e6)
    assert set(cost.table["basis"]) == {"exact", "estimate"}
    assert cost.table.iloc[-1][["figure", "basis"]].tolist() == ["time", "estimate"]
    assert "measured" not in repr(cost) + cost._repr_html_()


def test_the_exact_parts_by_hand(watch):
    config, sample_bytes = om.TrainConfig(batch_size=8), 4 * (50 * 6 + 7)
    parts = om.footprint(watch.model, PLAN, config).table.set_index("part")["value"]
    assert parts["your batch of samples"] == 8 * sample_bytes
    cost = om.footprint(watch.model, PLAN, config, target="c")
    parts = cost.table.set_index("part")["value"]
    assert (parts["your sample"], cost.heap_bytes) == (sample_bytes, 0)
    assert parts["the state"] == om.memory(watch.model, PLAN, config, target="c").peak_bytes


def test_a_footprint_says_what_does_not_fit_and_what_is_wrong(watch, int8_model):
    cost = om.footprint(watch.model, PLAN, board=om.Board(ram_bytes=20_000, flash_bytes=10**6))
    assert not cost.fits
    assert "over the board's RAM" in cost.summary()
    assert "flash" not in cost.summary().splitlines()[1]
    assert "verdict" in om.footprint(watch.model, om.TrainPlan({0: "all"})).summary()
    both = om.tables.targets(int8_model, om.TrainPlan({8: "all"})).set_index("target")
    assert both["ram_bytes"].isna().to_dict() == {"onert-micro": True, "c": False}
    assert both["reason"]["onert-micro"]


@pytest.mark.parametrize(
    "settings",
    [{"ram_bytes": 0}, {"flash_bytes": "1M"}, {"core": "avr"}, {"clock_mhz": float("nan")}],
)
def test_a_bad_board_is_refused(settings):
    with pytest.raises(om.ToolkitError, match=next(iter(settings))):
        om.Board(**settings)


@pytest.mark.parametrize("target", ["onert-micro", "c"])
@pytest.mark.parametrize("search", ["guided", "last"])
def test_a_board_bounds_a_sweep(watch, target, search):
    config, train = om.TrainConfig(batch_size=4, epochs=1), [part[:64] for part in watch.train]
    board = om.Board(ram_bytes=40_000, flash_bytes=100_000)
    result = om.sweep(watch.model, train, train, config, target=target, board=board, search=search)
    table = result.table.query("state != 'rejected'")
    fits = (table["ram_bytes"] <= 40_000) & (table["flash_bytes"] <= 100_000)
    assert ((table["state"] == "over_budget") == ~fits).all()
    assert 0 < fits.sum() < len(fits)
    cost = om.footprint(watch.model, result.best.plan, config, target=target, board=board)
    assert (result.best.ram_bytes, result.best.flash_bytes) == (cost.ram_bytes, cost.flash_bytes)
    assert result.best.epoch_seconds == pytest.approx(64 * cost.seconds)
    assert "all RAM" in om.plots.sweep(result, ax=new_axes()).get_xlabel()
    with pytest.raises(om.ToolkitError, match=r"no plan fits the board.*flash"):
        om.sweep(watch.model, train, train, config, target=target, board=om.Board(flash_bytes=9000))


@pytest.mark.parametrize(
    "text",
    [
        "kernel_index,us\n2,1.5\n0,4\n",
        "\ufeffKernel;operator;us\r\n0;CONV_2D;4\r\n\r\n2;CONV_2D;1,5\r\n",
        "kernel_index\tus\n0\t3\n0\t5\n2\t1.5\n3\t\n",
        "0,4\n2,1.5\n",
    ],
)
def test_timings_as_people_save_them(watch, tmp_path, text):
    (path := tmp_path / "timings.csv").write_bytes(text.encode())
    figures = om.tables.by_kernel(watch.model, path).iloc[:, 2]
    assert figures.dropna().to_dict() == {0: 4, 2: 1.5}
    bars = om.plots.by_kernel(watch.model, path, ax=new_axes()).patches
    assert [bars[0].get_height(), bars[2].get_height()] == [4, 1.5]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("kernel_index,us\n9,1\n", "no kernel 9"),
        ("kernel_index,us\n0,1\ntotal,1\n", "line 3.*'total'"),
        ("kernel_index,us\n0,1\n1,2 us\n", "line 3.*'2 us'"),
        ("us\n1\n2\n", "2 rows for 9 kernels"),
        ("kernel_index,name\n0,conv\n", "no column of numbers"),
    ],
)
def test_timings_that_cannot_be_placed(watch, tmp_path, text, problem):
    (path := tmp_path / "timings.csv").write_text(text)
    with pytest.raises(om.ToolkitError, match=f"timings.csv.*{problem}"):
        om.tables.by_kernel(watch.model, path)


def test_any_figure_can_be_plotted(watch):
    def heights(*figures):
        bars = om.plots.by_kernel(watch.model, *figures, ax=new_axes()).patches
        return [bar.get_height() for bar in bars]

    assert heights()[0] == 48 * 4 * 8 * 9
    assert heights(range(9)) == heights(dict(enumerate(range(9)))) == [*range(9)]
    assert heights(pd.DataFrame({"a": 1, "$b$": range(9)}), "$b$") == [*range(9)]
    cost = om.footprint(watch.model, PLAN)
    assert sum(heights(cost)) == cost.kernels["instructions"].sum()


@pytest.mark.parametrize("target", ["onert-micro", "any"])
def test_a_model_with_a_loop_gets_a_footprint_and_its_verdict(target, tmp_path):
    model, plan = om.load(corpus("converted/gru_f32.tflite")), om.TrainPlan({3: "only_bias"})
    cost = om.footprint(model, plan, target=target)
    assert "the verdict is unsupported" in cost.summary()
    # The file's header, an offset for each tensor, and seven float32 biases.
    weights = cost.table.set_index("part").loc["the trained weights", "value"]
    assert weights == 8 + 4 * len(model.tensors) + 4 * 7
    with pytest.warns(om.DeviceWarning), pytest.raises(om.ToolkitError, match="every subgraph"):
        om.export(model, tmp_path, plan, force=True)
