import re
from contextlib import suppress

import pytest

from tests.targets.c.firmware import build_together


@pytest.fixture(scope="module")
def _exported_cases():
    return {}


@pytest.fixture
def built_together(request, _exported_cases, tmp_path_factory):
    """Call it with `export(folder, **parameters)`, whose result starts with a `Firmware`.

    A test's first case exports all of its selected cases, and builds them in one compiler run.
    Each case then gets its own result. What fails there is done again by each case for itself,
    so that only the cases at fault fail.
    """

    def exported(export, item):
        folder = tmp_path_factory.mktemp(re.sub(r"\W", "_", item.name))
        return export(folder, **item.callspec.params)

    def own_case(export):
        test = request.function
        if test not in _exported_cases:
            cases = _exported_cases[test] = {}
            for item in request.session.items:
                if getattr(item, "function", None) is test:
                    with suppress(Exception):
                        cases[item] = exported(export, item)
            with suppress(AssertionError):
                build_together([firmware for firmware, *_ in cases.values()])
        return _exported_cases[test].pop(request.node, None) or exported(export, request.node)

    return own_case
