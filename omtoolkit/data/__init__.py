"""One loader for data as people have it, behind the API, the command line and the dashboard."""

from omtoolkit.data.assembly import load_data, load_labelled, load_or_invent

__all__ = ["load_data", "load_labelled", "load_or_invent"]
