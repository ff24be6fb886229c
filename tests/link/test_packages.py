"""Each ecosystem's package builds, and its example passes the self-test.

CMake and arduino-builder are the real tools. Zephyr, ESP-IDF and Arduino's core are stand-ins.
"""

import configparser
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import omtoolkit as om
from omtoolkit.cli import main
from omtoolkit.targets import GENERATED_C
from tests.link.conftest import CONFIG, PLAN, plugged_in
from tests.support import RECORDINGS, needs, program_named
from tests.targets.c.sanitized import run

STAND_INS = Path(__file__).with_name("stand_ins")
PASSED = b"the self-test passed"
SDK_HEADERS = {
    "zephyr": "zephyr/drivers/uart.h zephyr/kernel.h zephyr/sys/reboot.h",
    "esp-idf": "driver/uart.h esp_system.h esp_timer.h freertos/FreeRTOS.h",
}


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def cmake(source, build, *options, **more):
    program_named("make")
    run(program_named("cmake"), "-S", source, "-B", build, *options, **more)
    run("cmake", "--build", build)


def readme_lines(folder):
    return re.findall(r"^(?:cc|cmake) .*", (folder / "README_net.md").read_text(), re.MULTILINE)


def assert_serves(folder, subject, x, expected):
    assert PASSED in run("./firmware", cwd=folder, input=b"")
    with plugged_in(folder) as port, om.connect(port, subject, timeout=120) as device:
        np.testing.assert_allclose(device.predict(x), expected, atol=1e-5)
        assert device.time().basis == "measured"
        if device.can_trace:
            device.restart()
            assert om.compare(device.model, x, device.trace(x)).first_divergence is None
        return device.can_trace


def test_a_cmake_package_builds_by_its_readme_and_installs(small, tmp_path):
    program_named("cmake"), program_named("make")
    om.export(small[0], folder := tmp_path / "a folder", PLAN, CONFIG, target="c", package="cmake")
    lines = readme_lines(folder)
    assert len(lines) == 3
    for line in lines:
        assert PASSED in run("sh", "-c", line, cwd=folder)
    assert "-O2" in (folder / "build/CMakeFiles/net.dir/flags.make").read_text()
    run("cmake", "--install", folder / "build", "--prefix", tmp_path / "installed")
    project = "find_package(net REQUIRED)\nadd_executable(app main.c)\n"
    project += "target_link_libraries(app PRIVATE net)"
    write(
        tmp_path / "app",
        {
            "CMakeLists.txt": f"cmake_minimum_required(VERSION 3.13)\nproject(app C)\n{project}",
            "main.c": (folder / "examples/net_main.c").read_text(),
        },
    )
    cmake(tmp_path / "app", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={tmp_path / 'installed'}")
    assert PASSED in run(tmp_path / "build" / "app")


def test_two_exports_link_into_one_program(small, tmp_path):
    program_named("c++")
    om.export(small[0], tmp_path / "a", PLAN, CONFIG, target="c", name="wake", package="cmake")
    om.export(om.Learner(small[0]), tmp_path / "b", name="gait", package="cmake")
    uses = (
        "static {0}_state {0}; static {0}_link {0}_served; static {0}_port {0}_line;"
        "{0}_link_init(&{0}_served, &{0}, &{0}_line); failed += {0}_selftest(&{0});"
    )
    write(
        tmp_path,
        {
            "CMakeLists.txt": "cmake_minimum_required(VERSION 3.13)\nproject(app CXX)\n"
            "add_subdirectory(a)\nadd_subdirectory(b)\nadd_executable(app main.cpp)\n"
            "target_link_libraries(app PRIVATE wake gait)",
            "main.cpp": '#include "wake_link.h"\n#include "gait_link.h"\nint main() {'
            f"int failed = 0; {uses.format('wake')} {uses.format('gait')} return failed + 40; }}",
        },
    )
    cmake(tmp_path, tmp_path / "build", "-DWAKE_TRACE=ON", "-DGAIT_TRACE=ON")
    assert run("sh", "-c", "build/app; echo $?", cwd=tmp_path) == b"40\n"


def test_a_cmake_package_cross_compiles(small, tmp_path):
    om.export(small[0], tmp_path, target="c", package="cmake")
    options = {
        "SYSTEM_NAME": "Generic",
        "C_COMPILER": program_named("arm-none-eabi-gcc"),
        "C_FLAGS": "-mcpu=cortex-m4",
        "TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY",
    }
    cmake(tmp_path, tmp_path / "build", *(f"-DCMAKE_{k}={v}" for k, v in options.items()))
    assert b" T net_predict" in run("arm-none-eabi-nm", tmp_path / "build" / "libnet.a")


def test_arduinos_builder_finds_the_library_and_builds_its_sketch(small, tmp_path):
    builder, (model, (x, y)) = program_named("arduino-builder"), small
    learner, library = om.Learner(model), tmp_path / "libraries" / "firmware"
    learner.learn(x, y)
    om.export(learner, library, package="arduino")
    manifest = (library / "library.properties").read_text().splitlines()
    required = "name version author maintainer sentence paragraph url"
    assert {*required.split()} <= {line.split("=")[0] for line in manifest if line[-1] != "="}
    write(
        tmp_path / "hardware" / "test" / "host",
        {
            "platform.txt": (STAND_INS / "platform.txt").read_text(),
            "boards.txt": "pc.name=PC\npc.build.core=host\npc.build.board=PC\n",
            "cores/host/Arduino.h": (STAND_INS / "host.h").read_text(),
            "cores/host/main.cpp": "void setup(), loop(); int main() { for (setup();;) loop(); }",
        },
    )
    (build := tmp_path / "build").mkdir()
    run(
        *(builder, "-hardware", tmp_path / "hardware", "-hardware", "/usr/share/arduino-builder"),
        *("-tools", build, "-libraries", library.parent, "-fqbn", "test:host:pc"),
        *("-build-path", build, library / "examples/net_example/net_example.ino"),
    )
    assert not assert_serves(build, learner, x, learner.predict(x))


@pytest.mark.parametrize(("package", "examples"), [("zephyr", "samples"), ("esp-idf", "examples")])
def test_a_module_builds_with_its_example(package, examples, tmp_path):
    model = om.load(RECORDINGS / "modern" / "plain_f32.tflite")
    om.export(model, library := tmp_path / "library", target="c", package=package)
    include = f'#include "{STAND_INS / "host.h"}"\n'
    write(tmp_path / "sdk", dict.fromkeys(SDK_HEADERS[package].split(), include))
    cmake(
        *(library / examples / "example", tmp_path / "build", f"-DSTAND_INS={STAND_INS}"),
        f"-DCMAKE_C_FLAGS=-Wall -Werror -I{tmp_path / 'sdk'}",
        env={**os.environ, "ZEPHYR_BASE": str(STAND_INS), "IDF_PATH": str(STAND_INS)},
    )
    x = np.ones((2, *model.tensors[model.inputs[0]].shape[1:]), "f")
    assert assert_serves(tmp_path / "build", model, x, om.predict(model, x))
    (manifest,) = library.rglob("*.yml")
    fields = needs("yaml").safe_load(manifest.read_text())
    assert all((library / path).exists() for path in fields.get("build", {}).values())
    options = " ".join(path.read_text() for path in library.rglob("*") if path.is_file())
    (kconfig,) = library.rglob("Kconfig")
    defined = {*re.findall(r"config (\w+)", kconfig.read_text())}
    assert {*re.findall(r"CONFIG_(OMTOOLKIT_\w*[A-Z])\b", options)} <= defined


def test_a_platformio_library_has_what_its_manifest_names(tmp_path):
    """It has several inputs and outputs, which the sketch must declare."""
    model = RECORDINGS / "modern" / "fusion_int8.tflite"
    main(["export", str(model), str(tmp_path), "--target", "c", "--package", "platformio"])
    manifest = json.loads((tmp_path / "library.json").read_text())
    assert manifest["name"] == "net" and re.fullmatch(r"\d+\.\d+\.\d+", manifest["version"])
    assert {*manifest["headers"]} <= files_in(tmp_path / "src")
    for example in ("on_pc", "on_board"):
        (project := configparser.ConfigParser()).read(
            tmp_path / f"examples/{example}/platformio.ini"
        )
        assert project[project.sections()[0]]["lib_deps"] == "symlink://../.."
    assert PASSED in run("sh", "-c", readme_lines(tmp_path)[0], cwd=tmp_path)
    shutil.copy(STAND_INS / "host.h", tmp_path / "Arduino.h")
    flags = ("-DARDUINO", "-Wall", "-Werror", "-I.", "-Isrc", "-fsyntax-only")
    run(program_named("c++"), *flags, "examples/on_board/src/main.cpp", cwd=tmp_path)


def test_another_package_takes_the_place_of_the_last_and_leaves_the_users_files(small, tmp_path):
    write(tmp_path, {"input": "mine", "src/mine.c": "mine"})
    for package in (None, *GENERATED_C.packages, None):
        paths = om.export(small[0], tmp_path, PLAN, CONFIG, target="c", package=package)
        written = {str(path.relative_to(tmp_path)) for path in paths}
        assert files_in(tmp_path) == written | {"input", "src/mine.c"}
    assert [path.name for path in tmp_path.iterdir() if path.is_dir()] == ["src"]


def test_a_package_replaces_no_file_of_another(small, tmp_path):
    write(tmp_path / "project", {"CMakeLists.txt": "mine"})
    om.export(small[0], tmp_path / "library", target="c", package="cmake", name="first")
    for folder in tmp_path.iterdir():
        before = files_in(folder), (folder / "CMakeLists.txt").read_text()
        with pytest.raises(om.ToolkitError, match=r"already has a CMakeLists\.txt"):
            om.export(small[0], folder, target="c", package="cmake")
        assert (files_in(folder), (folder / "CMakeLists.txt").read_text()) == before


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"target": "c", "package": "keil"}, "cmake.*arduino"),
        ({"target": "c", "package": ["cmake"]}, "cmake.*arduino"),
        ({"target": "c", "package": "cmake", "name": "test"}, "try 'test_net'"),
        ({"target": "onert-micro", "package": "cmake"}, "give target='c'"),
    ],
)
def test_what_cannot_be_a_package_is_refused(small, tmp_path, options, problem):
    with pytest.raises(om.ToolkitError, match=problem):
        om.export(small[0], tmp_path, **options)
    assert not files_in(tmp_path)
