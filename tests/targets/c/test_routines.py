"""The records of the hand-written C: none lacks a dependency, a plain variant or a price."""

from itertools import chain

import pytest

from omtoolkit.targets import GENERATED_C
from omtoolkit.targets.c import estimates, lowered
from omtoolkit.targets.c.code import Call, Pointer, nodes
from omtoolkit.targets.c.interface import model_functions
from omtoolkit.targets.c.learners import estimates as learner_estimates
from omtoolkit.targets.c.learners.functions import LearnerFunctions
from omtoolkit.targets.c.learners.lowering import lowered_learner
from omtoolkit.targets.c.routines import call, reading, routines, used_by
from omtoolkit.targets.costs import at_prices, prices_of
from omtoolkit.targets.hardware.cores import CORES, PRICED_CORES
from omtoolkit.targets.templating import template
from tests.support import cross_compiler, program_named
from tests.targets.c.operator_tasks import covering_learners, covering_tasks
from tests.targets.c.sanitized import STRICT, run

PRICES = {core: prices_of("omtoolkit.targets.c", core) for core in PRICED_CORES}
START = (
    "".join(f"#include <{name}.h>\n" for name in ("float", "math", "stdint", "string"))
    + "#define KERNEL static inline\n#define UNROLLED\n#define WRITTEN_OUT\n#define ROLLED\n"
)


def read(tmp_path, text):
    (tmp_path / "family.h").write_text(text)
    return reading.read_folder(tmp_path)


def test_a_blank_line_does_not_cut_a_routine_short(tmp_path):
    first = (
        "/* Two lines,\n * above. */\nKERNEL int one(void) {\n    int a = 1;\n\n    return a;\n}"
    )
    second = "KERNEL float two(const float *x, int count) {\n    return expf(x[one() + count]);\n}"
    found = read(tmp_path, f"/* The family. */\n\n{first}\n{second}\n")
    assert [routine.source for routine in found.values()] == [first, second]
    assert found["two"].calls == (found["one"],) and found["two"].links == {"expf", "float"}
    assert found["two"].parameters == (("float", "x"), ("int", "count"))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("#if FAST\nKERNEL int f(void) {\n}\n#endif", "a plain one after #else"),
        ("#if A\nKERNEL int f(int a) {\n}\n#else\nKERNEL int f(void) {\n}\n#endif", "differ"),
        ("KERNEL int f(void) {\n}\nKERNEL int f(int a) {\n}", "defined twice"),
        ("int stray;", "no definition at 'int stray;'"),
    ],
)
def test_a_header_that_breaks_the_rules_is_refused(tmp_path, text, problem):
    with pytest.raises(ValueError, match=problem):
        read(tmp_path, text)


def test_a_call_with_too_few_arguments_fails():
    with pytest.raises(AssertionError, match="fill_f32 takes"):
        call("fill_f32", None, 3)


@pytest.mark.parametrize("core", [None, *PRICED_CORES])
def test_each_routine_compiles_with_only_what_it_is_known_to_call(tmp_path, core):
    """The host takes the plain variants, and the cores between them all the others."""
    compiler = cross_compiler(core) if core else ["cc"]
    chosen = [item for item in routines().values() if item.variants or not core]
    for routine in chosen:
        needed = dict.fromkeys(routine.with_all_it_calls())
        (tmp_path / f"{routine.name}.c").write_text(START + "\n".join(r.source for r in needed))
    flags = (*STRICT, "-Wno-unused-function", "-fsyntax-only")
    run(program_named(compiler[0]), *compiler[1:], *flags, *tmp_path.glob("*.c"))


def test_some_core_takes_each_variant(tmp_path):
    conditions = sorted({item for routine in routines().values() for item in routine.variants})
    macros = (r.source for r in routines().values() if r.name.startswith(("HAS_", "IS_")))
    lines = (f"#if {condition}\ntaken_{n}\n#endif" for n, condition in enumerate(conditions))
    (tmp_path / "probe.c").write_text("\n".join((*macros, *lines, "")))
    clang = [program_named("clang"), "--target=arm-none-eabi", *CORES["cortex-m4f"].flags]
    compilers = (*map(cross_compiler, CORES), clang)
    taken = b" ".join(run(*compiler, "-E", "-P", tmp_path / "probe.c") for compiler in compilers)
    assert len({*taken.split()}) == len(conditions) > 0


@pytest.fixture(scope="module")
def lowerings():
    return [lowered(GENERATED_C.job(*task)) for task in covering_tasks()]


@pytest.fixture(scope="module")
def learners():
    return [lowered_learner(learner.design) for learner in covering_learners()]


def test_the_cases_reach_every_routine(lowerings, learners):
    functions = [*chain(*map(model_functions, lowerings), *map(LearnerFunctions, learners))]
    called = {node.routine for node in nodes(functions) if isinstance(node, Call)}
    casts = {node.cast for node in nodes(functions) if isinstance(node, Pointer)}
    called |= {routines()[name] for name in casts & routines().keys()}
    saving = template("omtoolkit.targets.c.packages", "saving.c")
    called |= {*used_by(saving), routines()["has_nan"]}
    reached = {inner.name for routine in called for inner in routine.with_all_it_calls()}
    assert routines().keys() - reached == set()


@pytest.mark.parametrize("core", PRICED_CORES)
def test_every_routine_has_its_prices(lowerings, learners, core):
    """After a change to the C, `python -m scripts.fit_prices` mends this."""
    steps = [step for lowering in lowerings for step in estimates.workload(lowering).steps]
    assert {name for s in steps for name in s.instructions} <= PRICES[core]["instructions"].keys()
    assert {name for s in steps for name in s.code} <= PRICES[core]["code_bytes"].keys()
    assert all(learner_estimates.estimate(lowering, core).flash_bytes for lowering in learners)
    with pytest.raises(KeyError):
        at_prices({"never_measured": {"calls": 1}}, PRICES[core]["instructions"])
