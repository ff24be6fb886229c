"""From Open to downloaded firmware, in both servers."""

import json
import os
import re
import zipfile
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

import omtoolkit as om
from omtoolkit.cli.serving import copy_notebooks
from tests.browser.conftest import serving
from tests.browser.screen import button, enter, expect, field, photograph, tab, upload
from tests.support import needs_emulator

MOTION = om.examples.MOTION_FOLDER
_KERNEL_IS_IDLE = """() =>
    window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === "idle"
"""
BOUND = "recompute to fit bytes (0: no)"
THEMES = ("Light", "Dark") if os.environ.get("OMTOOLKIT_SCREENSHOTS") else ("Light",)


def to_a_learners_firmware(page, name):
    """As a new user would, by what the screen says."""
    teacher = page.locator(".om-teacher")
    expect(teacher).to_contain_text("Press 'Run the study'")
    photograph(page, f"{name}-learn-empty")
    enter(teacher, "samples a class", 5)
    button(teacher, "Run the study").click()
    expect(teacher.locator(".om-good")).to_contain_text(["the worst user", "best: Prototypes"])
    expect(teacher.locator('circle[aria-pressed="true"]')).to_have_count(1)
    expect(button(teacher, "Run the study")).to_be_enabled()
    for step in range(1, 13):
        button(teacher, "Next").click()
        expect(teacher).to_contain_text(f"step {step} of 35")
    field(teacher, "class").select_option("6")
    button(teacher, "Give the next sample this label").click()
    expect(teacher).to_contain_text("a sample of the class 2, labelled 6")
    photograph(page, f"{name}-learn")

    button(teacher, "Deploy this learner").click()
    deployer = page.locator(".om-deployer")
    field(deployer, "as").select_option("arduino")
    button(deployer, "Build firmware").click()
    with page.expect_download() as download:
        deployer.get_by_role("link", name=re.compile("Download net-arduino-.*-learner-")).click()
    with zipfile.ZipFile(download.value.path()) as archive:
        header = archive.read(download.value.suggested_filename.replace(".zip", "/src/net.h"))
    assert b"int net_learn(" in header
    button(deployer, "Connect").click()
    expect(deployer).to_contain_text("the self-test passed")
    button(deployer, "Time it").click()
    expect(deployer).to_contain_text("one inference took")
    photograph(page, f"{name}-deploy-learner")
    button(deployer, "Send its run to Compare").click()
    comparer = page.locator(".om-comparer:visible")
    expect(comparer).to_contain_text("no kernel diverges")
    expect(comparer.locator(".om-origin")).to_contain_text("an emulated cortex-m4f")
    photograph(page, f"{name}-compare-board")
    button(tab(page, "Deploy"), "Send its run to Step").click()
    stepper = page.locator(".om-stepper:visible")
    button(stepper, "Step").click()
    expect(stepper).to_contain_text("this output is the same")
    expect(stepper.locator("pre")).to_contain_text("STEP void forward_1")
    photograph(page, f"{name}-step-c")
    field(page, "target").first.select_option("onert-micro")
    enter(page, "RAM in bytes (0: any)", 0)


def open_and_prepare(page, name):
    opener, title = tab(page, "Open"), page.locator(".om-dashboard h4").first
    upload(page, "model", MOTION / "har_int8.tflite")
    expect(field(opener, "model")).to_have_value(re.compile("har_int8"))
    for label, part in (("training", "train"), ("test", "test"), ("old", "old")):
        enter(opener, f"{label} inputs", f"{MOTION / 'motion.npz'}:{part}")
    photograph(page, f"{name}-open")
    button(opener, "Open").click()
    expect(title).to_have_text("har_int8.tflite")
    button(page, "kernel 10 FULLY_CONNECTED").click()
    expect(page.locator(".om-inspector h4")).to_have_text("kernel 10 (FULLY_CONNECTED)")
    expect(page.locator(".om-preparer")).to_contain_text("running it: wrong_result")
    photograph(page, f"{name}-inspect")

    button(page, "Prepare").click()
    expect(page.locator(".om-preparer")).to_contain_text("running it: ok; training '9:all': ok")
    expect(page.locator(".om-preparer tbody")).to_contain_text("made float32")
    expect(page.locator(".om-inspector h4")).to_have_text("kernel 0 (QUANTIZE)")
    stepper = tab(page, "Step")
    field(stepper, "train mode").check()
    expect(field(stepper, "plan")).to_have_value("9:all")
    button(stepper, "Go to the peak").click()
    expect(stepper.locator("h4")).to_have_text("forward kernel 5 (RESHAPE)")
    photograph(page, f"{name}-step")
    button(page, "Undo").click()
    expect(title).to_have_text("har_int8.tflite")
    expect(page.locator(".om-stepper:visible h4")).to_have_text("forward kernel 0 (EXPAND_DIMS)")


def train_and_sweep(page, name):
    field(page, "target").select_option("c")
    enter(page, "RAM in bytes (0: any)", 32_768)
    trainer = tab(page, "Train")
    for label, value in (("epochs", 3), ("rate", 0.01), ("batch", 8)):
        enter(trainer, label, value)
    button(trainer, "Start").click()
    expect(trainer).to_contain_text("'11:all' trained after 3 epochs")
    photograph(page, f"{name}-train")

    sweeper = tab(page, "Sweep")
    expect(field(sweeper, "epochs")).to_have_value("3")
    button(sweeper, "Sweep").click()
    expect(sweeper.locator(".om-origin")).to_contain_text("target c")
    expect(sweeper.locator("tbody").last).to_contain_text("done")
    expect(sweeper.locator('circle[aria-pressed="true"]')).to_have_count(1)
    expect(sweeper.locator(".om-stale")).to_have_count(0)
    photograph(page, f"{name}-sweep")
    point = sweeper.locator("circle[data-key]").last
    point.hover()
    plan = re.match("plan: (.*)", sweeper.get_by_role("tooltip").inner_text())[1]
    point.click()
    expect(sweeper.locator('tr[aria-selected="true"] td').first).to_have_text(plan)
    return plan


def to_firmware(page, name):
    open_and_prepare(page, name)
    plan = train_and_sweep(page, name)
    deployer = tab(page, "Deploy")
    expect(field(deployer, "plan")).to_have_value(plan)
    expect(deployer).to_contain_text("offset in the arena")
    expect(field(deployer, "as")).to_have_value("a plain folder")
    button(deployer, "Emulate").click()
    expect(deployer).to_contain_text("its trained weights equal the toolkit's")
    button(deployer, "Build firmware").click()
    with page.expect_download() as download:
        deployer.get_by_role("link", name=re.compile("Download net-c-har_int8-training-")).click()
    photograph(page, f"{name}-deploy")
    with zipfile.ZipFile(download.value.path()) as archive:
        header = archive.read(download.value.suggested_filename.replace(".zip", "/net.h")).decode()
    job = (
        om.load(MOTION / "har_int8.tflite"),
        om.TrainPlan.parse(plan),
        om.TrainConfig(
            batch_size=8, max_ram_bytes=int(field(deployer, BOUND).input_value()) or None
        ),
    )
    assert f"NET_RAM_BYTES {om.memory(*job, target='c').peak_bytes} " in header
    assert deployer.locator("pre").inner_text() == header
    for label, key in (("plan", "x"), ("batch", "1")):  # Typed without Enter, and taken back.
        field(deployer, label).press("End")
        field(deployer, label).press(key)
        expect(deployer.get_by_role("link")).to_be_hidden()
        field(deployer, label).press("Backspace")
        expect(deployer.get_by_role("link")).to_be_visible()

    comparer = tab(page, "Compare")
    enter(comparer, "compare with", MOTION / "har_f32.tflite")
    button(comparer, "Compare").click()
    expect(comparer).to_contain_text("loses most")
    photograph(page, f"{name}-compare")
    form = tab(page, "Layer check")
    button(form, "Check").click()
    expect(form).to_contain_text("PASS")
    photograph(page, f"{name}-layer")


def assert_needs_its_token(page, url, path):
    assert page.request.get(f"http://{urlsplit(url).netloc}/{path}", max_redirects=0).status != 200


@pytest.mark.parametrize("theme", THEMES)
def test_in_voila(page, tmp_path, theme):
    needs_emulator("cortex-m55")  # That takes QEMU, as a virtual board does.
    with serving(tmp_path, "dashboard", f"--theme={theme.lower()}") as url:
        assert_needs_its_token(page, url, "")
        page.goto(url)
        to_a_learners_firmware(page, f"voila-{theme}")
        to_firmware(page, f"voila-{theme}")


@contextmanager
def notebook_with(page, folder, *sources, theme="Light"):
    first = copy_notebooks(folder / "copy")[0]
    notebook = json.loads(first.read_text())
    last = notebook["cells"][-1]
    notebook["cells"] = [
        last | {"source": text, "id": f"cell-{n}"} for n, text in enumerate(sources)
    ]
    first.write_text(json.dumps(notebook))
    settings = folder / "CONFIG" / "lab" / "user-settings" / "@jupyterlab" / "apputils-extension"
    settings.mkdir(parents=True)
    (settings / "themes.jupyterlab-settings").write_text(f'{{"theme": "JupyterLab {theme}"}}')
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    options = (
        "--allow-root",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    )
    with serving(folder, "lab", "--dir", "copy", *options) as url:
        assert_needs_its_token(page, url, "api/contents")
        page.goto(url)
        page.wait_for_function(_KERNEL_IS_IDLE)
        page.evaluate("() => { window.jupyterapp.commands.execute('notebook:run-all-cells') }")
        yield


@pytest.mark.parametrize("theme", THEMES)
def test_in_jupyterlab(page, tmp_path, theme):
    needs_emulator("cortex-m55")
    with notebook_with(page, tmp_path, "import omtoolkit as om\nom.explore()", theme=theme):
        button(page, "Learn each wearer").click()
        to_a_learners_firmware(page, f"lab-{theme}")
        to_firmware(page, f"lab-{theme}")


def test_a_widget_alone_is_styled_and_keeps_the_arrow_keys(page, tmp_path):
    start = "import omtoolkit as om\nwatch = om.examples.watch()\n"
    cells = (f"{start}om.widgets.Trainer(*watch)", "om.widgets.Inspector(watch.model)", "1")
    with notebook_with(page, tmp_path, *cells):
        expect(page.locator(".om-trainer .om-row").first).to_have_css("flex-wrap", "wrap")
        buttons = page.locator(".om-trainer button:visible")
        assert buttons.evaluate_all("all => all.filter(b => b.scrollWidth > b.clientWidth)") == []
        inspector = page.locator(".om-inspector")
        inspector.get_by_role("cell", name="MAX_POOL_2D").click()
        for index in (2, 3):
            page.keyboard.press("ArrowDown")
            expect(inspector.locator("h4")).to_contain_text(f"kernel {index} ")
