"""The harness still finds faults when it builds many libraries at once."""

import numpy as np
import pytest

from scripts.networks import Network
from tests.targets.c.firmware import Firmware, build_together
from tests.targets.c.sanitized import sharing_routines

SAMPLE = np.full((1, 4), 0.5, np.float32)


def test_a_step_that_touches_dead_memory_fails_its_own_case_alone(tmp_path):
    model = Network(4).dense(3).classify(2)
    sound, faulty = (Firmware(tmp_path / name, model) for name in ("sound", "faulty"))
    ranges = faulty.folder / "dead_ranges.h"
    ranges.write_text(ranges.read_text().replace("{-1, 0, 0}", "{0, 0, ARENA_BYTES}"))
    build_together([sound, faulty])
    assert sound.command[0] == faulty.command[0]
    assert sound.predict(SAMPLE).results()[0].sum() == pytest.approx(1)
    with pytest.raises(AssertionError, match="use-after-poison"):
        faulty.predict(SAMPLE).results()


def test_a_second_library_only_declares_the_routines_of_the_first(tmp_path):
    source = (Firmware(tmp_path, Network(4).classify(2)).folder / "net.c").read_text()
    compiled = set()
    first, second = (sharing_routines(source, compiled) for _ in range(2))
    assert compiled and "\nKERNEL " not in first
    assert first.count("{") > second.count("{")
    assert source.count("\n") == first.count("\n") == second.count("\n")
