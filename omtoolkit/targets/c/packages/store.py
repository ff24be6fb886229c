"""The optional files that keep a saved state in two slots of flash."""

from omtoolkit.targets import templating
from omtoolkit.targets.c import slots


def store_files(name: str) -> dict[str, str]:
    """The text of each file, by its name. They suit any library that has a saved state."""
    about = f"The two slots of {name}_store.h. {templating.SIGNATURE}"
    fields = {"magic": f"0x{slots.MAGIC:08x}", "version": slots.VERSION}
    return {
        f"{name}_{file}": templating.filled(__package__, file, name, about, **fields)
        for file in ("store.h", "store.c")
    }
