"""What an export's folder holds."""

from omtoolkit.targets.c.packages import companions
from omtoolkit.targets.c.packages.library import Library
from omtoolkit.targets.c.packages.store import store_files
from omtoolkit.targets.protocol import Examples


def plain_folder(library: Library, examples: Examples) -> dict[str, str]:
    """The text of each file, by its name."""
    name = library.name
    return {
        f"{name}.h": library.header,
        f"{name}.c": library.source,
        **(store_files(name) if library.lowering.saved else {}),
        f"{name}_selftest.c": companions.selftest(library, examples),
        f"{name}_main.c": companions.example(library),
        f"README_{name}.md": companions.readme(library, examples),
    }
