import json
from urllib.parse import urlsplit

import omtoolkit as om
from omtoolkit.cli.serving import copy_notebooks
from tests.browser.conftest import serving
from tests.support import needs

_KERNEL_IS_IDLE = """() =>
    window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === "idle"
"""


def use_the_dashboard(page, folder):
    expect = needs("playwright.sync_api").expect

    def tab(title, style):
        page.locator(".om-dashboard").get_by_role("tab", name=title, exact=True).click()
        return page.locator(style)

    def click(panel, name):
        panel.get_by_role("button", name=name, exact=True).click()

    def enter(panel, label, value):
        panel.get_by_label(label).fill(str(value))
        panel.get_by_label(label).press("Tab")

    inspector = page.locator(".om-inspector")
    click(inspector, "kernel 2 CONV_2D")
    expect(inspector.locator("h4")).to_have_text("kernel 2 (CONV_2D)")
    expect(inspector).to_contain_text("stride_width")

    stepper = tab("Step", ".om-stepper")
    expect(stepper.locator("h4")).to_have_text("forward kernel 2 (CONV_2D)")
    click(stepper, "Step")
    expect(stepper.locator("h4")).to_have_text("forward kernel 3 (RESHAPE)")
    stepper.locator(".widget-play button").first.click()
    expect(stepper.locator("h4")).to_have_text("forward kernel 8 (SOFTMAX)")

    trainer = tab("Train", ".om-trainer")
    trainer.get_by_label("2 CONV_2D").select_option("all")
    expect(trainer).to_contain_text("peak 13,860 bytes")
    enter(trainer, "epochs", 1_000_000)
    click(trainer, "Start")
    expect(trainer).to_contain_text("training loss")
    click(trainer, "Stop")
    expect(trainer).to_contain_text("'2:all 7:all' stopped after")
    expect(trainer.get_by_role("button", name="Resume")).to_be_enabled()
    enter(trainer, "epochs", 25)

    sweeper = tab("Sweep", ".om-sweeper")
    enter(sweeper, "budget in bytes", 14_000)
    click(sweeper, "Sweep")
    expect(sweeper).to_contain_text("done after")
    expect(sweeper).to_contain_text("best: '2:all 7:all' at 13,860 bytes")
    for name, suffix in (("CSV", "csv"), ("Best plan", "bin"), ("C header", "h")):
        click(sweeper, name)
        expect(sweeper.locator(".om-good")).to_contain_text(f"sweep.{suffix}")
    assert om.TrainPlan.load(folder / "sweep.bin").ranks == {2: "all", 7: "all"}
    click(sweeper, "peak_bytes")
    expect(sweeper.locator("tbody tr").first).to_contain_text("9,108")
    sweeper.locator("tbody tr").first.click()
    expect(trainer).to_be_visible()
    expect(trainer).to_contain_text("peak 9,108 bytes")


def assert_needs_its_token(page, url, path):
    assert page.request.get(f"http://{urlsplit(url).netloc}/{path}", max_redirects=0).status != 200


def test_in_voila(page, tmp_path):
    with serving(tmp_path, "dashboard") as url:
        assert_needs_its_token(page, url, "")
        page.goto(url)
        use_the_dashboard(page, tmp_path)


def test_in_jupyterlab(page, tmp_path):
    first = copy_notebooks(tmp_path / "copy")[0]
    notebook = json.loads(first.read_text())
    source = "import omtoolkit as om\nom.explore(*om.examples.watch())"
    notebook["cells"] = [notebook["cells"][-1] | {"source": source}]
    first.write_text(json.dumps(notebook))
    options = (
        "--allow-root",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    )
    with serving(tmp_path, "lab", "--dir", "copy", *options) as url:
        assert_needs_its_token(page, url, "api/contents")
        page.goto(url)
        page.wait_for_function(_KERNEL_IS_IDLE)
        page.evaluate("() => { window.jupyterapp.commands.execute('notebook:run-all-cells') }")
        use_the_dashboard(page, tmp_path / "copy")
