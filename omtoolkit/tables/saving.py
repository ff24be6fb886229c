"""Any table as CSV."""

from typing import Any

import pandas as pd

from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError


def csv_text(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""

    def inert(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
        return f"'{cell}" if is_formula else cell

    if not isinstance(table, pd.DataFrame):
        raise ToolkitError(f"expected a DataFrame, not a {type(table).__name__}")
    safe = table.reset_index(allow_duplicates=True) if _has_telling_index(table) else table.copy()
    for position, dtype in enumerate(safe.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(position, safe.iloc[:, position].astype(object).map(inert))
    return safe.rename(columns=inert).to_csv(index=False, lineterminator="\r\n")


def _has_telling_index(table: pd.DataFrame) -> bool:
    """Whether the index is worth a column: it is neither row numbers nor a copy of a column."""
    index = table.index
    if index.name is None:
        return not pd.api.types.is_integer_dtype(index)
    return not (index.name in table.columns and table[index.name].tolist() == index.tolist())


def save_csv(table: pd.DataFrame, path: files.PathLike) -> None:
    """Write a table as CSV. Text that a spreadsheet would take for a formula stays text."""
    files.write_atomically(path, csv_text(table).encode())
