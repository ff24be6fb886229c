"""One loader for data as people have it, behind the API, the command line and the dashboard."""

from omtoolkit.data.assembly import is_labelled_tuple, load_data, load_labelled, load_or_invent
from omtoolkit.data.user_files import load_with_users

__all__ = ["is_labelled_tuple", "load_data", "load_labelled", "load_or_invent", "load_with_users"]
