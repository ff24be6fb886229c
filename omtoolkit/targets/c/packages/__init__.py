"""What an export's folder holds."""

from omtoolkit.targets.c.packages import companions
from omtoolkit.targets.c.packages.arranging import Contents, arranged
from omtoolkit.targets.c.packages.library import Library
from omtoolkit.targets.c.packages.link import model_link_files
from omtoolkit.targets.protocol import Examples


def model_folder(library: Library, examples: Examples) -> dict[str, str]:
    """The text of each file, by its path."""
    contents = Contents(
        model_link_files(library),
        companions.selftest(library, examples),
        companions.example(library),
        companions.answering(library),
        companions.figures(library),
        companions.checks(examples),
        library.outputs,
    )
    return arranged(library, contents)
