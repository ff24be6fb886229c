"""One loader for data as people have it, behind the API, the command line and the dashboard."""

from omtoolkit.data.assembly import is_labelled_tuple, load_data, load_labelled, load_or_invent

__all__ = ["is_labelled_tuple", "load_data", "load_labelled", "load_or_invent"]
