"""Each way in which a screen of learners, layers or boards could go stale."""

import pytest

import omtoolkit as om
from tests.browser.conftest import serving
from tests.browser.screen import button, enter, expect, field, photograph, tab
from tests.support import needs, needs_emulator


@pytest.fixture
def dashboard(page, tmp_path):
    with serving(tmp_path, "dashboard", "--ram-bytes=10000") as url:
        page.goto(url)
        yield page


def test_a_study_its_firmware_and_its_board(dashboard):
    needs_emulator("cortex-m55")
    teacher = tab(dashboard, "Learn")
    enter(teacher, "samples a class", 2)
    button(teacher, "Run the study").click()
    expect(teacher.locator("tbody").last).to_contain_text("done")
    expect(button(teacher, "Run the study")).to_be_enabled()
    enter(dashboard, "RAM in bytes (0: any)", 12_000)
    expect(teacher).to_contain_text("Out of date. Changed since: board.")
    button(teacher, "Restore its settings").click()
    expect(teacher.locator(".om-stale")).to_have_count(0)

    deployer = tab(dashboard, "Deploy")
    download, board = deployer.get_by_role("link"), deployer.locator(".om-boardlink")
    button(deployer, "Build firmware").click()
    button(deployer, "Connect").click()
    expect(board).to_contain_text("the self-test passed")
    row = tab(dashboard, "Learn").locator('tbody tr[aria-selected="false"]').first
    name = row.locator("td").first.inner_text().removesuffix(" *")
    row.click()
    expect(teacher.locator(".om-player h4")).to_have_text(f"One user teaches: {name}")
    expect(tab(dashboard, "Deploy")).to_contain_text(f"the learner '{name}'")
    expect(download).to_be_hidden()
    expect(board).to_contain_text("Changed since: learner.")
    expect(button(board, "Time it")).to_be_disabled()

    button(board, "Connect again").click()
    expect(button(board, "Time it")).to_be_enabled()
    deployer.get_by_role("cell", name="cortex-m0plus").click()
    expect(field(dashboard, "board")).to_have_value("cortex-m0plus")
    expect(board).to_contain_text("Changed since: board.")
    for change in (
        lambda: field(deployer, "as").select_option("cmake"),
        lambda: tab(dashboard, "Learn").locator(".om-player .noUi-handle").last.press("ArrowRight"),
        lambda: deployer.get_by_label("the learner").uncheck(),
    ):
        button(deployer, "Build firmware").click()
        expect(download).to_be_visible()
        change()
        expect(tab(dashboard, "Deploy").locator(".om-origin").first).to_be_visible()
        expect(download).to_be_hidden()

    button(tab(dashboard, "Open"), "Retrain layers on onert-micro").click()
    teacher = tab(dashboard, "Learn")
    expect(teacher).to_contain_text("Changed since: model")
    expect(teacher.locator(".om-player")).to_be_hidden()
    photograph(dashboard, "learn-without-users")
    expect(tab(dashboard, "Deploy").get_by_label("the learner")).to_be_hidden()


def test_the_player_plays_and_follows_its_terms(dashboard):
    player = tab(dashboard, "Learn").locator(".om-player")
    enter(dashboard, "samples a class", 1)
    expect(player).to_contain_text("step 0 of 7")
    player.locator(".widget-play button").first.click()
    expect(player).to_contain_text("step 7 of 7")
    field(player, "user").select_option("8R")
    expect(player).to_contain_text("step 0 of 7: nothing is taught yet")
    expect(player).to_contain_text("of the user 8R")


def test_compare_against_both_runtimes(dashboard):
    needs("tflite_micro"), needs("ai_edge_litert")
    comparer = tab(dashboard, "Compare")
    for other in ("tflite-micro", "litert"):
        enter(comparer, "compare with", other)
        if other == "litert":
            expect(comparer).to_contain_text("Changed since: other side.")
        button(comparer, "Compare").click()
        expect(comparer.locator(".om-origin")).to_contain_text(f"against {other}")
        expect(comparer.locator("tbody").last).to_contain_text("SOFTMAX")
        if other == "tflite-micro":
            expect(comparer).to_contain_text("no kernel diverges")
    field(dashboard, "target").select_option("onert-micro")
    expect(comparer).to_contain_text("Changed since: arithmetic.")


def test_layers_loops_and_steps_follow_the_model_and_the_target(dashboard):
    stepper = tab(dashboard, "Step")
    field(stepper, "train mode").check()
    button(stepper, "Run to").click()
    expect(stepper.locator("h4")).to_have_text("the update")
    field(dashboard, "target").select_option("onert-micro")
    expect(stepper).to_contain_text("train mode is off")
    expect(stepper.locator("pre")).to_be_hidden()
    field(dashboard, "target").select_option("c")

    for name, layer in (("transformer", "multi_head_attention"), ("gru", "rnn")):
        opener = tab(dashboard, "Open")
        enter(opener, "model", om.examples.MODERN_FOLDER / f"{name}_f32.tflite")
        button(opener, "Open").click()
        expect(dashboard.locator(".om-dashboard h4").first).to_contain_text(name)
        inspector = dashboard.locator(".om-inspector:visible")
        field(inspector, "by layer").check()
        button(inspector, f"layer {layer}").click()
        expect(inspector.locator(".om-heading")).to_contain_text(layer)
        expect(inspector.locator('tr[aria-selected="true"]').first).to_contain_text(layer)
        if name == "gru":
            button(inspector, "kernel 3 WHILE").click()
            expect(inspector.locator(".om-loop")).to_contain_text("(FULLY_CONNECTED)")
        photograph(dashboard, f"inspect-{name}")
    button(inspector, "layer head").click()
    expect(inspector.locator(".om-loop")).to_be_hidden()
