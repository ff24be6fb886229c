"""`net_store.c` on simulated flash, under ASan and UBSan, and dumps of that flash in Python."""

import re
import struct
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.runtime.builder import GraphBuilder
from omtoolkit.targets.c.packages.store import store_files
from omtoolkit.targets.c.slots import saved_bytes
from omtoolkit.widgets.firmware_folder import _in_the_way
from tests.support import RECORDINGS, program_named
from tests.targets.c.sanitized import SANITIZED, STRICT, run

PLAN = om.TrainPlan.last(0)
CONFIG = om.TrainConfig(optimizer="sgd", batch_size=1, learning_rate=0.125, loss="mse")
SAVED_BYTES, SLOT_BYTES = 28, 128  # The seal, the step and two weights.
VERSION, FOREIGN, DAMAGED, EMPTY, LAYOUT = 1, 2, 3, 16, 19
TEARS = ["clean", "random bits", "bad ECC", "weak"]
BLANK = b"\xff" * SLOT_BYTES


def tiny_model():
    graph = GraphBuilder()
    inputs = [graph.input((1, 2), np.float32), graph.constant(np.float32([[0.5, 0.25]]))]
    return graph.build(graph.add("FULLY_CONNECTED", inputs, graph.tensor((1, 1), np.float32)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    place = tmp_path_factory.mktemp("store")
    om.export(tiny_model(), place, PLAN, CONFIG, target="c")
    return place


def built(folder, driver):
    sources = folder / "net.c", folder / "net_store.c", Path(__file__).with_name(f"{driver}.c")
    flags = (*STRICT, *SANITIZED, "-O2", "-I", folder)
    run(program_named("cc"), *flags, *sources, "-lm", "-o", folder / driver)
    return folder / driver


@pytest.fixture(scope="module")
def simulate(folder):
    program = built(folder, "simulated_flash")

    def counts(scenario, unit, erased, tear):
        return [*map(int, run(program, scenario, unit, erased, TEARS.index(tear)).split())]

    return counts


@pytest.fixture(scope="module")
def boot(folder):
    program = built(folder, "flash_in_a_pipe")

    def booted(flash, stores=0, unit=8):
        out = run(program, len(flash) // 2, unit, stores, input=flash)
        layout = f"BB{SAVED_BYTES}s{SAVED_BYTES}s{len(flash)}s"
        names = "error", "store_error", "restored", "last", "flash"
        return SimpleNamespace(**dict(zip(names, struct.unpack(layout, out), strict=True)))

    return booted


@pytest.fixture(scope="module")
def states(boot):
    """After no step, one, and two."""
    return [boot(2 * BLANK, stores).last for stores in range(3)]


def slot(state, sequence, *, is_marked=True, version=1, size=SLOT_BYTES, unit=8, length=None):
    """As docs/formats.md describes it, for a write size of 8."""
    fields = version, size, unit, sequence, length or len(state), zlib.crc32(state)
    header = b"OMSL" + struct.pack("<6I", *fields)
    header += struct.pack("<I", zlib.crc32(header))
    return (header + (b"OMSL" * is_marked).ljust(8, b"\xff") + state).ljust(SLOT_BYTES, b"\xff")


def decayed(content):
    return content[:60] + bytes([content[60] ^ 1]) + content[61:]


@pytest.mark.parametrize("tear", TEARS)
@pytest.mark.parametrize(("unit", "erased"), [(1, 255), (4, 0), (24, 0xA5), (32, 0), (256, 255)])
def test_a_cut_at_any_byte_leaves_the_old_state_or_the_new(simulate, unit, erased, tear):
    slot_bytes = sum(part + -part % unit for part in (32, 4, SAVED_BYTES))
    assert simulate("one_cut", unit, erased, tear) == [2 * slot_bytes] * 3  # Erased, then written.


@pytest.mark.parametrize("tear", TEARS)
def test_so_does_any_second_cut_after_it(simulate, tear):
    assert simulate("two_cuts", 4, 255, tear) == [128 + 128 * 128] * 3


@pytest.mark.parametrize(("unit", "erased"), [(1, 255), (8, 0), (256, 255)])
def test_a_call_that_fails_or_lies_is_reported_and_keeps_the_old_state(simulate, unit, erased):
    assert min(simulate("faults", unit, erased, "clean")) >= 4 * 3


def test_the_device_and_the_toolkit_choose_the_same_slot(boot, states):
    _, old, new = states
    cases = [
        (slot(old, 7), slot(new, 8), new),
        (slot(old, 2**31 - 1), slot(new, 2**31), new),
        (slot(old, 2**32 - 1), slot(new, 0), new),
        (slot(old, 7), BLANK, old),
        (slot(old, 7), decayed(slot(new, 8)), old),
        (slot(old, 7), slot(new, 8, is_marked=False), old),
        (slot(old, 7, is_marked=False), slot(new, 8), new),
        (slot(old, 7, is_marked=False), slot(new, 8, is_marked=False), old),
        (slot(old, 7), slot(new, 8, version=2), old),
    ]
    for one, other, expected in cases:
        for flash in (one + other, other + one):
            after = boot(flash, stores=1)
            assert (after.error, after.restored, saved_bytes(flash)) == (0, expected, expected)
            assert expected in after.flash
            assert boot(after.flash).restored == saved_bytes(after.flash) == after.last


def test_the_sequence_number_wraps(boot, states):
    after = boot(slot(states[1], 2**32 - 1) + BLANK, stores=1)
    assert after.flash[SLOT_BYTES:] == slot(states[2], 0)


def test_a_failed_restore_says_why_and_leaves_a_state_that_learns(boot, states):
    fresh, once, good = states
    body = good[16:-4] + struct.pack("<f", np.nan)
    cases = [
        (BLANK, EMPTY),
        (bytes(SLOT_BYTES), EMPTY),
        (np.random.default_rng(0).bytes(SLOT_BYTES), EMPTY),
        (slot(good[:4] + bytes(8) + good[12:], 1), FOREIGN),
        (slot(good[:4] + bytes(8) + good[12:] + bytes(40), 1), FOREIGN),
        (slot(good, 1, size=2 * SLOT_BYTES), FOREIGN),
        (slot(good, 1, version=2), VERSION),
        (slot(b"\2" + good[1:], 1), VERSION),
        (decayed(slot(good, 1)), DAMAGED),
        (slot(good, 1, length=2**32 - 8), DAMAGED),
        (slot(good, 1, unit=0), DAMAGED),
        (slot(good, 1, unit=256), DAMAGED),
        (slot(good[:12] + struct.pack("<I", zlib.crc32(body)) + body, 1), DAMAGED),
    ]
    for content, error in cases:
        for flash in (content + BLANK, BLANK + content):
            after = boot(flash, stores=1)
            assert (after.error, after.restored, after.store_error) == (error, fresh, 0)
            assert boot(after.flash).restored == once


@pytest.mark.parametrize(("slot_bytes", "unit"), [(128, 0), (2048, 512), (130, 8), (64, 8)])
def test_sizes_that_cannot_work_are_refused(boot, states, slot_bytes, unit):
    after = boot(bytes(2 * slot_bytes), stores=1, unit=unit)
    assert (after.error, after.store_error, after.restored) == (LAYOUT, LAYOUT, states[0])
    assert not any(after.flash)


def test_later_firmware_may_write_in_other_units(boot, states):
    after = boot(slot(states[1], 0) + BLANK, stores=1, unit=32)
    assert boot(after.flash, unit=1).restored == saved_bytes(after.flash) == states[2]


def test_a_shorter_state_reaches_a_library_that_needs_only_five_names(tmp_path):
    """This library's state is a text, which may be of any length."""
    header = """#include <stdint.h>
        #include <string.h>
        #define NET_SAVED_BYTES 8
        enum { NET_ERROR_VERSION = 1, NET_ERROR_FOREIGN, NET_ERROR_DAMAGED };
        typedef struct { char saved[NET_SAVED_BYTES]; } net_state;
        typedef float net_input_t;
        enum { NET_INPUT_SIZE = 1, NET_TARGET_SIZE = 1 };
        #define net_init(state) memset(state, '.', NET_SAVED_BYTES)
        #define net_saved(state) ((state)->saved)
        #define net_load(state, bytes) (*(const char *)(bytes) != 'o')
        #define net_train(state, input, target) (void)input, (void)target
        #define net_flush(state)
    """
    library = {"net.h": header, "net.c": '#include "net.h"\n'}
    for file_name, content in (library | store_files("net")).items():
        (tmp_path / file_name).write_text(content)
    flash = slot(b"other", 1) + slot(b"old", 2)
    out = run(built(tmp_path, "flash_in_a_pipe"), SLOT_BYTES, 8, 1, input=flash)
    assert out == b"\0\0" + 2 * b"old....." + slot(b"old.....", 3) + slot(b"old", 2)


def test_a_dump_of_version_1_still_opens(boot, tmp_path):
    """Each of its two steps takes the first weight a quarter of the way from 0.5 to 1."""
    path = RECORDINGS / "formats" / "c_slots_v1.bin"
    after = boot(path.read_bytes())
    assert (after.error, after.restored[-8:]) == (0, struct.pack("<2f", 0.71875, 0.25))
    for dump in (path, path.read_bytes()):
        model = om.load_state(tiny_model(), dump, PLAN, CONFIG)
        assert om.predict(model, np.eye(2, dtype=np.float32)).ravel().tolist() == [0.71875, 0.25]
    om.export(tiny_model(), tmp_path, PLAN, CONFIG, target="c", start_from=path)
    assert "0.71875f" in (tmp_path / "net.c").read_text()


def test_a_bad_dump_is_explained(states):
    good = slot(states[1], 0)
    for dump, words in [
        (good, "needs both slots, 256 bytes"),
        (decayed(good) + BLANK, "neither slot"),
        (BLANK + slot(states[1], 0, version=2), "slots are of version 2"),
        (2 * BLANK, "no saved state"),
    ]:
        with pytest.raises(om.ToolkitError, match=words):
            om.load_state(tiny_model(), dump, PLAN, CONFIG)


@pytest.mark.parametrize("compiler", ["gcc", "clang", "arm-none-eabi-gcc"])
def test_it_compiles_cleanly_and_has_no_globals_and_no_heap(folder, compiler):
    for level in ("-O0", "-Os", "-O3"):
        flags = (*STRICT, "-Wconversion", "-Wcast-align", "-Wvla", level, "-fno-stack-protector")
        run(program_named(compiler), *flags, "-c", "net_store.c", cwd=folder)
        listing = run(program_named("nm"), folder / "net_store.o").decode()
        symbols = [line.split()[-2:] for line in listing.splitlines()]
        assert {name for sort, name in symbols if sort == "T"} == {"net_store", "net_restore"}
        assert {sort for sort, _ in symbols} <= {"T", "t", "r", "U"}
        allowed = r"net_(init|load|saved)|_*mem(cpy|set)(_chk)?|__aeabi_uidiv(mod)?"
        assert all(re.fullmatch(allowed, name) for sort, name in symbols if sort == "U")


def test_cpp_can_call_it(folder, tmp_path):
    (tmp_path / "sketch.cpp").write_text(
        '#include "net_store.h"\nstatic net_state state;\nstatic net_flash flash;\n'
        "int main() { return net_restore(&state, &flash) != NET_ERROR_LAYOUT; }\n"
    )
    run(program_named("cc"), "-c", *folder.glob("*.c"), cwd=tmp_path)
    objects = tmp_path.glob("*.o")
    run(program_named("c++"), *STRICT[1:], "-I", folder, "sketch.cpp", *objects, cwd=tmp_path)
    run(tmp_path / "a.out")


def test_the_example_builds_without_it_and_with_it(folder):
    program_named("cc")
    plain, storing = re.findall(r"^cc (.*)", (folder / "README_net.md").read_text(), re.MULTILINE)
    assert plain.startswith("-O2 net.c net_selftest.c net_main.c -lm")
    for line, stores in ((plain, False), (storing, True)):
        out = run("sh", "-c", f"cc {' '.join(STRICT)} {line}", cwd=folder)
        assert b"nothing was saved yet" in out and (b"the state is stored" in out) == stores


def test_an_export_with_no_saved_state_takes_it_away(tmp_path):
    om.export(tiny_model(), tmp_path, PLAN, CONFIG, target="c")
    assert len([*tmp_path.glob("net_store.*")]) == 2
    om.export(tiny_model(), tmp_path, target="c")
    assert not [*tmp_path.glob("net_store.*")]
    assert "store" not in (tmp_path / "README_net.md").read_text()


def test_the_dashboard_replaces_its_own_store_and_asks_about_the_users(tmp_path):
    files = {p.name: "" for p in om.export(tiny_model(), tmp_path, PLAN, CONFIG, target="c")}
    assert _in_the_way(tmp_path, "net", files) == []
    (tmp_path / "net_store.c").write_text("/* Mine. */")
    assert "net_store.c" in _in_the_way(tmp_path, "net", files)
