"""Filling the templates of exported files."""

import re
from importlib import resources
from string import Template

from omtoolkit.runtime.support.errors import ToolkitError

_LONGEST_NAME = 24


def require_c_name(name: object) -> None:
    if not isinstance(name, str) or not re.fullmatch(
        rf"[A-Za-z]\w{{0,{_LONGEST_NAME - 1}}}", name, re.ASCII
    ):
        raise ToolkitError(
            f"name must be a C identifier of up to {_LONGEST_NAME} characters that starts with a "
            f"letter, not {name!r}"
        )


def filled(package: str, template: str, name: str, **fields: object) -> str:
    """A file of the package's `templates` folder. It may use `name`, and `NAME` in capitals."""
    content = (resources.files(package) / "templates" / template).read_text()
    return Template(content).substitute(fields, name=name, NAME=name.upper())
