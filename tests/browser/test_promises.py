"""A result names its settings, nothing is lost, and everything can be read."""

import re
import sys
import time

import numpy as np
import pytest

import omtoolkit as om
from scripts.networks import Network
from tests.browser.conftest import serving
from tests.browser.screen import button, enter, expect, field, tab, upload

_NO_PATIENCE = (
    "const wait = AbortSignal.timeout; AbortSignal.timeout = () => wait.call(AbortSignal, 0)"
)
_CUT_OFF_LABELS = """plots => plots.flatMap(svg => {
    const frame = svg.getBoundingClientRect();
    return [...svg.querySelectorAll("text")].filter(text => {
        const box = text.getBoundingClientRect();
        return box.left < frame.left - 2 || box.right > frame.right + 2
            || box.top < frame.top - 3 || box.bottom > frame.bottom + 3;
    }).map(text => text.textContent);
})"""


_WATCH = [
    om.examples.WATCH_FOLDER / "model.circle",
    *("--train", *(om.examples.WATCH_FOLDER / f"train_{part}.bin" for part in ("input", "target"))),
    *("--test", *(om.examples.WATCH_FOLDER / f"test_{part}.bin" for part in ("input", "target"))),
]


@pytest.fixture
def dashboard(page, tmp_path):
    with serving(tmp_path, "dashboard", *_WATCH) as url:
        page.goto(url)
        yield page


def test_results_say_where_they_came_from(dashboard, tmp_path):
    trainer = tab(dashboard, "Train")
    field(trainer, "optimizer").select_option("sgd")
    enter(trainer, "batch", 1)
    expect(trainer).to_contain_text("peak 7,680 bytes")
    stepper = tab(dashboard, "Step")
    field(stepper, "train mode").check()
    expect(field(stepper, "optimizer")).to_have_value("sgd")
    field(stepper, "optimizer").select_option("adam")
    enter(stepper, "batch", 64)
    expect(stepper).to_contain_text("the peak is 9,108 bytes, in forward kernel 1 (MAX_POOL_2D)")

    sweeper = tab(dashboard, "Sweep")
    assert field(sweeper, "metric").locator("option").all_inner_texts() == [
        *("cross_entropy", "accuracy", "mse", "mae")
    ]
    field(sweeper, "search").select_option("last")
    enter(sweeper, "epochs", 2)
    button(sweeper, "Sweep").click()
    expect(sweeper.locator("tbody").last).to_contain_text("done")
    expect(sweeper).to_contain_text("best: 'last 7'")
    button(sweeper, "peak_bytes").first.click()
    rows = sweeper.locator("tbody").first.locator("tr")
    expect(rows.first).to_contain_text("9,108")
    rows.first.click()
    dashboard.keyboard.press("ArrowDown")
    expect(dashboard.locator(".om-preparer")).to_contain_text("training 'last 3'")
    expect(sweeper).to_have_class(re.compile("om-sweeper"))
    button(sweeper, "C header").click()
    expect(sweeper).to_contain_text("sweep.h")
    assert om.TrainPlan.load(tmp_path / "sweep.h").ranks == {6: "all", 7: "all"}
    field(sweeper, "optimizer").select_option("sgd")
    expect(sweeper).to_contain_text("Out of date. Changed since: optimizer.")
    expect(sweeper).not_to_contain_text("wrote ")
    button(sweeper, "Restore its settings").click()
    expect(field(sweeper, "optimizer")).to_have_value("adam")
    expect(sweeper.locator(".om-stale")).to_have_count(0)


def test_nothing_is_lost(dashboard, tmp_path):
    trainer = tab(dashboard, "Train")
    enter(trainer, "epochs", 1_000_000)
    button(trainer, "Start").click()
    expect(trainer).to_contain_text("training loss")
    dashboard.reload()
    button(trainer, "Stop").click()
    expect(trainer).to_contain_text("'7:all' stopped after")
    log = (tmp_path / "server.log").read_text()
    assert log.count("Kernel started") == 1
    assert "403 POST" not in log
    expect(button(trainer, "Resume")).to_be_enabled()
    trainer.get_by_label("2 CONV_2D").select_option("all")
    expect(button(trainer, "Resume")).to_be_disabled()

    opener, (x, y) = tab(dashboard, "Open"), om.examples.watch().train
    np.savez(tmp_path / "large.npz", x=np.tile(x, (10, 1, 1, 1)), y=np.tile(y, (10, 1)))
    assert (tmp_path / "large.npz").stat().st_size > 12e6
    upload(dashboard, "training inputs", tmp_path / "large.npz")
    expect(field(opener, "training inputs")).to_have_value(re.compile("large.npz"))
    enter(opener, "model", om.examples.WATCH_FOLDER / "residual_int8.circle")
    button(opener, "Open").click()
    expect(dashboard.locator(".om-dashboard")).to_contain_text("10,240 training samples")
    trainer = tab(dashboard, "Train")
    expect(trainer.locator("tbody")).to_contain_text("model.circle")
    button(trainer, "Clear runs").click()
    expect(trainer).to_contain_text("Not saved: run 1.")
    button(trainer, "Discard").click()
    expect(trainer.locator("tbody")).to_be_hidden()


def test_everything_can_be_read(dashboard, tmp_path):
    net = Network(4, 5, 3)
    model = net.kernel("TRANSPOSE", [net.integers(0, 2, 1, 3)], (5, 4, 3)).classify(40)
    om.save(model, tmp_path / "wide.circle")
    opener = tab(dashboard, "Open")
    enter(opener, "model", "wide.circle")
    (tmp_path / "data.csv").write_text(",".join(f"v{n}" for n in range(61)) + "\n1" + ",1" * 60)
    enter(opener, "training inputs", "data.csv")
    button(opener, "Open").click()
    error = opener.locator(".om-error")
    expect(error).to_contain_text("the field 'label column'")
    above, below = (
        field(opener, name).bounding_box() for name in ("training inputs", "test inputs")
    )
    assert above["y"] < error.bounding_box()["y"] < below["y"]
    enter(opener, "label column", "v0")
    button(opener, "Open").click()

    inspector = dashboard.locator(".om-inspector")
    expect(inspector).to_contain_text("(0, 2, 1, 3)")
    button(inspector, "MACs").click()
    expect(inspector.locator("th[aria-sort=ascending]")).to_have_text("MACs")
    button(inspector, "MACs").press("Enter")
    expect(inspector.locator("tbody tr").first).to_contain_text("2,400")
    inspector.locator("tbody tr").first.click()
    expect(inspector).to_contain_text(
        "weights, as stored: rows 0 to 5 of 40, columns 0 to 15 of 60"
    )
    stepper = tab(dashboard, "Step")
    expect(stepper.locator("h4")).to_contain_text("(FULLY_CONNECTED)")
    expect(stepper).to_contain_text("columns 0 to 15 of 40")
    enter(stepper, "from column", 39)
    expect(stepper.locator(".om-values th").last).to_have_text("39")
    for title in ("Step", "Inspect", "Train", "Deploy"):
        plots = tab(dashboard, title).locator(".om-plot:visible svg")
        expect(plots.first).to_be_visible()
        assert plots.evaluate_all(_CUT_OFF_LABELS) == []


def test_views_outlive_anywidgets_two_seconds_to_load(page, tmp_path):
    """As on a slow computer, but without waiting for one: the time is up at once."""
    page.add_init_script(_NO_PATIENCE)
    with serving(tmp_path, "dashboard", *_WATCH) as url:
        page.goto(url)
        page.get_by_role("cell", name="MAX_POOL_2D").click()
        expect(button(page, "kernel 1 MAX_POOL_2D")).to_have_attribute("aria-pressed", "true")
        expect(page.get_by_role("cell", name="maxpool1/output")).to_be_visible()
        for _ in range(3):
            page.keyboard.press("ArrowDown")
        expect(page.locator(".om-inspector h4")).to_contain_text("kernel 4 ")
        expect(page.locator('.om-inspector tr[aria-selected="true"] td').first).to_have_text("4")
        opener = tab(page, "Open")  # An upload goes on only as the kernel answers.
        upload(page, "model", om.examples.WATCH_FOLDER / "residual_int8.circle")
        expect(field(opener, "model")).to_have_value(re.compile("residual_int8"))


def test_the_browser_is_opened_past_the_login(page, tmp_path, monkeypatch):
    (tmp_path / "browser.py").write_text("import sys; open('opened', 'w').write(sys.argv[1])")
    monkeypatch.setenv("BROWSER", f'"{sys.executable}" browser.py %s')
    with serving(tmp_path, "dashboard", opens_browser=True):
        opened, deadline = tmp_path / "opened", time.monotonic() + 90
        while not (opened.exists() and opened.read_text()) and time.monotonic() < deadline:
            time.sleep(0.1)
        assert "token" not in opened.read_text()
        page.goto(opened.read_text(), wait_until="commit")
        expect(page.locator(".om-teacher")).to_be_visible()
