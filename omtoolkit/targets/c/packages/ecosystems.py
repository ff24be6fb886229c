"""Where each ecosystem wants a library's files, and the files that it needs besides."""

from collections.abc import Sequence
from typing import NamedTuple

from omtoolkit.runtime.support.errors import ToolkitError, require_choice


class Extra(NamedTuple):
    path: str  # With {name} for the library's.
    template: str
    about: str  # For the README.


class Package(NamedTuple):
    source_folder: str
    example_folder: str  # Of the example for a PC.
    extras: Sequence[Extra] = ()
    taken_names: Sequence[str] = ()  # Which a library cannot have there.


_ON_BOARD = "An example for a board. It runs the self-test, answers once, and serves `om.connect`."
_OPTIONS = "The options in `menuconfig`"
_SKETCH = "arduino/sketch.ino"

PLAIN = Package("", "")
PACKAGES = {
    "cmake": Package(
        "src/",
        "examples/",
        [Extra("CMakeLists.txt", "cmake/CMakeLists.txt", "Defines the target, and installs it")],
        ("all", "clean", "help", "install", "m", "package", "test"),
    ),
    "arduino": Package(
        "src/",
        "extras/",
        [
            Extra("library.properties", "arduino/library.properties", "The manifest"),
            Extra("examples/{name}_example/{name}_example.ino", _SKETCH, _ON_BOARD),
        ],
    ),
    "platformio": Package(
        "src/",
        "examples/on_pc/src/",
        [
            Extra("library.json", "platformio/library.json", "The manifest"),
            Extra("examples/on_pc/platformio.ini", "platformio/on_pc.ini", "Its project"),
            Extra("examples/on_board/src/main.cpp", _SKETCH, _ON_BOARD),
            Extra("examples/on_board/platformio.ini", "platformio/on_board.ini", "Its project"),
        ],
    ),
    "zephyr": Package(
        "src/",
        "extras/",
        [
            Extra("zephyr/module.yml", "zephyr/module.yml", "The manifest"),
            Extra("zephyr/CMakeLists.txt", "zephyr/library.cmake", "Builds the library"),
            Extra("zephyr/Kconfig", "zephyr/Kconfig", _OPTIONS),
            Extra("samples/example/src/main.c", "zephyr/main.c", _ON_BOARD),
            Extra("samples/example/CMakeLists.txt", "zephyr/example.cmake", "Its project"),
            Extra("samples/example/prj.conf", "zephyr/prj.conf", "Its options"),
        ],
    ),
    "esp-idf": Package(
        "src/",
        "extras/",
        [
            Extra("idf_component.yml", "esp-idf/idf_component.yml", "The manifest"),
            Extra("CMakeLists.txt", "esp-idf/library.cmake", "Builds the library"),
            Extra("Kconfig", "esp-idf/Kconfig", _OPTIONS),
            Extra("examples/example/main/main.c", "esp-idf/main.c", _ON_BOARD),
            Extra("examples/example/main/CMakeLists.txt", "esp-idf/main.cmake", "Builds it"),
            Extra("examples/example/CMakeLists.txt", "esp-idf/example.cmake", "Its project"),
            Extra("examples/example/sdkconfig.defaults", "esp-idf/defaults.conf", "Its options"),
        ],
    ),
}


def package_for(package: str | None, library_name: str) -> Package:
    if package is None:
        return PLAIN
    require_choice("package", package, PACKAGES)
    if library_name in PACKAGES[package].taken_names:
        raise ToolkitError(
            f"name cannot be {library_name!r} in a {package} package, where that already means "
            f"something; try '{library_name}_net'"
        )
    return PACKAGES[package]
