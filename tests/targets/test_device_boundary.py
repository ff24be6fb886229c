"""What a device does with a kernel is its target's to say, or else the user's."""

import ast
import re
import subprocess
import sys
from importlib import import_module

import pytest

from omtoolkit.runtime.kernel import REGISTRY
from omtoolkit.runtime.support.former_names import HOMES
from omtoolkit.targets import tflite_micro
from omtoolkit.targets.onert_micro import operators as onert_micro
from tests.support import ROOT

DEVICE_WORDS = re.compile("onert|tflite_micro|verdict|(?<!de)fault|refusal|host_only", re.I)
# To ask which `Arithmetic` preset is in use is part of computing.
PRESET_NAMES = {"is_tflite_micro", "follows_tflite_micro"}
DEMANDS = "omtoolkit.runtime.ops.base.demands"

PROGRAM = """
import numpy as np, omtoolkit as om, warnings
from omtoolkit.runtime.builder import GraphBuilder
{definition}
graph = GraphBuilder()
model = graph.build(graph.add("ATAN2", [graph.input((1, 2))], graph.tensor((1, 2))))
print(om.check(model).verdict, om.check(model, target="any").verdict, om.memory(model).peak_bytes)
print(*(finding.cause for finding in om.check(model).findings))
with warnings.catch_warnings(record=True) as caught:
    om.predict(model, [1, 2], runtime="tflite-micro")
print(*(item.message for item in caught))
"""
LIGHT_OPERATOR = """
from omtoolkit.runtime.kernel import implements
from omtoolkit.runtime.ops.base.formulas import Activation
@implements("ATAN2", np.float32)
class Angle(Activation):
    def formula(self, x):
        return x
    def gradient(self, slot, dy, y, x):
        return dy
"""
OWN_KERNEL = """
from omtoolkit.runtime.kernel import Fault, Kernel, Verdict, register
from omtoolkit.runtime.ops.base import demands
@register("ATAN2", {types})
class Angle(Kernel):
    onert_scratch_bytes = (100,)
    def forward(self, x):
        return x
    def onert_faults(self):
        yield Fault(Verdict.WRONG_RESULT, "is off")
    def tflite_micro_refusals(self):
        return demands.axes(self.node.output, most=1)
"""


def nodes_under(folder):
    for path in sorted((ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            yield path.name, node


def printed_lines(definition):
    program = PROGRAM.format(definition=definition)
    return subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()


def test_no_name_in_the_runtime_is_a_devices():
    found = {
        (file, name)
        for file, node in nodes_under("omtoolkit/runtime")
        for field in ("id", "attr", "name", "arg")
        if (name := getattr(node, field, None)) and DEVICE_WORDS.search(name)
    }
    assert {item for item in found if item[1] not in PRESET_NAMES} == set()


@pytest.mark.parametrize("target", [onert_micro, tflite_micro], ids=["onert", "tflite"])
def test_a_target_lists_only_what_the_toolkit_computes(target):
    for opcode, types in target.TYPES.items():
        assert types <= REGISTRY.get(opcode, {}).keys(), opcode


def test_an_operator_that_no_target_lists_is_one_that_both_lack():
    assert printed_lines(LIGHT_OPERATOR) == [
        "unsupported ok 16",
        "kernel 0 (ATAN2): onert-micro lacks this operator",
        "kernel 0 (ATAN2): TFLite Micro lacks this operator",
    ]


def test_a_users_kernel_speaks_for_itself():
    verdicts, cause, warning = printed_lines(OWN_KERNEL.format(types="np.float32"))
    assert (verdicts, cause) == ("wrong_result ok 116", "kernel 0 (ATAN2): onert-micro is off")
    assert "at most 1 axes" in warning


def test_a_user_says_which_types_the_devices_lack():
    types = "np.int8, host_only=(np.float32,), tflite_micro_lacks=(np.float32,)"
    assert printed_lines(OWN_KERNEL.format(types=types))[1:] == [
        "kernel 0 (ATAN2): onert-micro lacks this operator for float32",
        "kernel 0 (ATAN2): TFLite Micro lacks this operator for float32",
    ]


def test_the_package_imports_each_name_from_its_home():
    roundabout = [
        (file, alias.name)
        for file, node in nodes_under("omtoolkit")
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if alias.name in HOMES.get(node.module, ()) or f"{node.module}.{alias.name}" == DEMANDS
    ]
    assert roundabout == []


def test_every_former_name_still_imports():
    for module, homes in HOMES.items():
        for name, home in homes.items():
            assert getattr(import_module(module), name) is vars(import_module(home))[name]
