"""A program that was written against a release keeps working."""

import json
import subprocess
import sys

import pytest

from tests import released_api
from tests.support import RECORDINGS

RELEASED = [
    json.loads(line)
    for path in sorted(RECORDINGS.glob("api_*.jsonl"))
    for line in path.read_text().splitlines()
]
# Ranges without negatives let a wrong max pool pass, so these defaults were corrected.
CORRECTED = {("om.TensorParams", "range_low"), ("om.TensorParams", "range_high")}
OPERATOR_EXAMPLE = """
import numpy as np

from omtoolkit.runtime.kernel import Kernel, Node, register
from omtoolkit.runtime.model import Array


@register("HARD_SWISH", host_only=(np.float32,))  # Types that the device has go before `host_only`.
class HardSwish(Kernel):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        node.expect_inputs(1)
        node.expect_output(node.input().shape, np.float32)

    def forward(self, x: Array) -> Array:
        return x * np.clip(x + 3, 0, 6) / 6
"""


@pytest.mark.filterwarnings("ignore")
def test_every_signature_takes_what_it_took():
    present = released_api.signatures()
    for name, released in (row for row in RELEASED if not row[0].startswith("omtoolkit ")):
        assert name in present
        now = {
            parameter[0]: (place, *parameter[1:]) for place, parameter in enumerate(present[name])
        }
        for place, (parameter, kind, default) in enumerate(released):
            place_now, kind_now, default_now = now.pop(parameter)
            assert kind_now == kind and (place_now == place or "POSITIONAL" not in kind), name
            assert default in (None, default_now) or (name, parameter) in CORRECTED, name
        assert all(default or "VAR_" in kind for _, kind, default in now.values()), name


def test_every_flag_takes_what_it_took():
    present = released_api.flags()
    released = {name: value for name, value in RELEASED if name.startswith("omtoolkit ")}
    for name, (count, was_required, choices) in released.items():
        count_now, is_required, choices_now = present[name]
        assert count_now == count and is_required <= was_required, name
        assert set(choices) <= set(choices_now), name
    commands = {name.rpartition(" ")[0] for name in released}
    new = {name for name in present.keys() - released if name.rpartition(" ")[0] in commands}
    assert [name for name in new if present[name][1]] == []


def test_a_users_operator_replaces_ours_even_in_a_model_that_has_run():
    program = f"""
import numpy as np, omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder
graph = GraphBuilder()
model = graph.build(graph.add("HARD_SWISH", [graph.input((1, 2))], graph.tensor((1, 2))))
om.check(model)
{OPERATOR_EXAMPLE}
print(om.predict(model, [-4, 1.5]).tolist())
@register("HARD_SWISH", host_only=(np.float32,))
class Doubling(HardSwish):
    def forward(self, x):
        return 2 * x
print(om.predict(model, [-4, 1.5]).tolist())
"""
    printed = subprocess.check_output([sys.executable, "-W", "ignore", "-c", program], text=True)
    assert list(map(json.loads, printed.splitlines())) == [[[0, 1.125]], [[-8, 3]]]
