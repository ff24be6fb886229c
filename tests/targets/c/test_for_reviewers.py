"""What docs/review.md promises."""

import re

import pytest

import omtoolkit as om
from tests.support import RECORDINGS, ROOT, program_named
from tests.targets.c.sanitized import run

_ROWS = re.findall(r"^\| (`.*?) \|", (ROOT / "docs" / "review.md").read_text(), re.MULTILINE)
DEVIATIONS = {*re.findall(r"`(.*?)`", " ".join(_ROWS))}


@pytest.fixture(scope="module", params=["learner", "transformer"])
def units(request, tmp_path_factory):
    subject, plan = om.load(RECORDINGS / "modern" / "transformer_f32.tflite"), om.TrainPlan.last(0)
    if request.param == "learner":
        model, _, _, (x, y) = om.examples.wearers(int8=True)
        subject, plan = om.Learner(model, (x[::20], y[::20]), om.Replay(om.TrainPlan.last(2))), None
    paths = om.export(subject, tmp_path_factory.mktemp("export"), plan, target="c")
    return [path for path in paths if path.suffix == ".c" and path.name != "net_main.c"]


def test_cppcheck_finds_only_the_listed_deviations(units):
    report = units[0].with_name("report.txt")
    run(
        *(program_named("cppcheck"), "--std=c99", "--platform=unix32", "--addon=misra"),
        *("--enable=warning,portability,style", "--template={id}", f"--output-file={report}"),
        *("-DINT_MAX=2147483647", "-D__GNUC__=12", "-DNET_TRACE", *units),
    )
    found = {name.removeprefix("misra-c2012-") for name in report.read_text().split()}
    assert "18.4" in found and found - DEVIATIONS == set()


def test_clang_tidy_finds_only_the_listed_deviations(units):
    checks = "-checks=-*,bugprone-*,cert-*,clang-analyzer-*,portability-*,misc-no-recursion"
    report = run(program_named("clang-tidy"), checks, *units, "--", "-std=c99", "-DNET_TRACE")
    found = {*re.findall(r"warning: .* \[([\w.-]+)[\],]", report.decode())}
    assert found and found - DEVIATIONS == set()


def test_frames_are_fixed_and_there_is_no_heap_and_no_variable_outside_the_state(units):
    folder = units[0].parent
    run(program_named("gcc"), "-c", "-O0", "-fno-pie", "-fstack-usage", *units, cwd=folder)
    frames = "".join(path.read_text() for path in folder.glob("*.su")).splitlines()
    assert {frame.split()[-1] for frame in frames} <= {"static", "dynamic,bounded"} and frames
    (folder / "net_selftest.o").unlink()
    symbols = run(program_named("nm"), *folder.glob("*.o")).decode()
    assert " T net_init" in symbols and not re.findall(r" [bBdDC] \w+| U \w*alloc", symbols)
