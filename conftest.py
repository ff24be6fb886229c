"""The notebook that starts a virtual board needs a compiler."""

import pytest

from tests.support import program_named


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.path.name.endswith("board.ipynb"):
        program_named("cc")
