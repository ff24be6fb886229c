"""The manual's code runs, and its lists are the product's."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib

import pytest

import omtoolkit as om
from omtoolkit.cli import main
from scripts import write_operator_page
from tests.support import ROOT, program_named

PAGES = {path: path.read_text() for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_python_runs(page, tmp_path):
    if "virtual_board" in "".join(blocks(page, "python")):
        program_named("cc")
    subprocess.run(
        [sys.executable, "-c", "".join(blocks(page, "python"))], cwd=tmp_path, check=True
    )


def test_the_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(om.examples.WATCH_FOLDER, tmp_path / "watch"))
    lines = [
        line for page in PAGES for block in blocks(page, "console") for line in block.splitlines()
    ]
    assert {main(shlex.split(line)[2:]) for line in lines} == {0}


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for target in re.findall(r"\]\((?!http)([^)#]+)", text):
            assert (page.parent / target).exists(), (page, target)


def test_the_operator_page_is_current():
    assert PAGES[write_operator_page.PAGE] == write_operator_page.page()


def test_every_public_name_and_limit_is_in_the_manual():
    text = PAGES[ROOT / "docs" / "api.md"]
    assert [name for name in om.__all__ if f"om.{name}" not in text] == []
    assert [
        name for name in (*om.tables.__all__, *om.plots.__all__) if f"`{name}(" not in text
    ] == []
    for name, default in vars(om.Limits()).items():
        assert f"| `{name}` | {default:,} |" in PAGES[ROOT / "docs" / "formats.md"]


def test_conda_installs_the_same_product():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    conda = (ROOT / "environment.yml").read_text().replace("-base", "").replace("python-", "")
    assert [item for item in declared if f"- {item}\n" not in conda] == [
        "circle-schema>=0.10.1,<0.11"
    ]
