"""Reading the cells of a user's column, which may be missing, numbers, dates or text, and listing them in messages.

A column may come from NumPy, pandas, Polars or Arrow. The last three are optional, so their objects are recognised by
their attributes and by the names of their types, and they are never imported. A "time" is a date or a duration.
"""

import datetime
import re
import unicodedata
from collections.abc import Iterable
from numbers import Number
from typing import Any

import numpy as np

from ..numerics.status import FitError

_TIME_TYPES = datetime.date, datetime.timedelta, np.datetime64, np.timedelta64


def listing(items: Iterable[Any], most: int = 8) -> str:
    """Join items with commas for a message. If there are more than `most`, the rest are only counted."""
    texts = [str(item) for item in items]
    shown = ", ".join(texts[:most])
    if len(texts) > most:
        return f"{shown} and {len(texts) - most} more"
    return shown


def quoted(cells: Iterable[Any], most: int = 8) -> str:
    """Return a `listing` with quotation marks around text, so that its leading and trailing spaces show."""
    return listing([repr(str(cell)) if isinstance(cell, str) else cell for cell in cells], most)


def row_label(column: Any, position: int) -> Any:
    """Return what the user calls the row at this position: its label in pandas, and otherwise the position."""
    return column.index[position] if hasattr(column, "iloc") else position


def is_missing(cell: Any) -> bool:
    """Return whether a cell is None, pandas' NA, or a NaN or NaT, which differ from themselves."""
    # NA is tested before the comparison, whose result would have no truth value.
    return cell is None or type(cell).__name__ == "NAType" or cell != cell


def is_time(cell: Any) -> bool:
    """Return whether a cell is a date or a duration."""
    return isinstance(cell, _TIME_TYPES)


def holds_times(column: Any) -> bool:
    """Return whether a column holds dates or durations. A column of objects is judged by its first known cell."""
    cells = np.asarray(column)
    if cells.dtype.kind != "O":
        return cells.dtype.kind in "Mm"
    first_known = next((cell for cell in cells if not is_missing(cell)), None)
    return is_time(first_known)


def is_number(cell: Any) -> bool:
    """Return whether a cell is a real number or a boolean."""
    return isinstance(cell, Number | np.bool_) and not isinstance(cell, complex)


def seconds(times: np.ndarray) -> np.ndarray:
    """Convert NumPy dates to seconds since 1970, and NumPy durations to seconds."""
    return (times - np.zeros((), times.dtype)) / np.timedelta64(1, "s")


def _as_float(cell: Any) -> float:
    """Convert a number, a time or a missing cell to a float. A date without a time zone is taken to be in UTC."""
    if is_missing(cell):
        return np.nan
    if isinstance(cell, datetime.datetime):
        with_zone = cell if cell.tzinfo else cell.replace(tzinfo=datetime.UTC)
        return with_zone.timestamp()
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    if isinstance(cell, datetime.date):
        cell = np.datetime64(cell)
    return float(seconds(np.asarray(cell)) if is_time(cell) else cell)


def reads_as_number(text: Any) -> bool:
    """Return whether text is a decimal number, such as "3", " -0.5" or "1e-3"."""
    return re.fullmatch(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", str(text), re.ASCII) is not None


def floats(column: Any, name: str) -> np.ndarray:
    """Convert an array or a column to float64, with times in seconds and NaN for each cell that is missing or masked.

    Raises:
        FitError: If a cell holds anything else, even text that reads as a number. The message calls the column `name`.
    """
    array = np.ma.filled(column.astype(float), np.nan) if isinstance(column, np.ma.MaskedArray) else np.asarray(column)
    if array.dtype.kind in "biuf":  # Booleans, integers or floats.
        return array.astype(float, copy=False)
    if array.dtype.kind in "Mm":  # Dates or durations.
        return seconds(array)

    cells = np.atleast_1d(array).astype(object)
    bad_indices = [
        index for index, cell in np.ndenumerate(cells) if not (is_number(cell) or is_time(cell) or is_missing(cell))
    ]
    if not bad_indices:
        return np.array([_as_float(cell) for cell in cells.flat]).reshape(array.shape)
    # One mistyped cell in a file turns its whole column into text. So point to a cell that does not read as a number.
    culprit = next((index for index in bad_indices if not reads_as_number(cells[index])), bad_indices[0])
    raise FitError(
        f"{name} must hold real numbers, but row {row_label(column, culprit[0])} holds {cells[culprit]!r:.60}. "
        "Correct that cell, or convert text to numbers. For factors, use jaxlogit.regress."
    )


def declared_levels(column: Any, *, from_pandas: bool = False) -> list[Any] | None:
    """Return the levels of a categorical column in their declared order, or None if the column declares none.

    A pandas categorical, a Polars Enum and an ordered Arrow dictionary declare their levels. An unordered Arrow
    dictionary just lists its values as they first appeared in the rows, so it counts only if it was converted
    `from_pandas`.
    """
    dtype = getattr(column, "dtype", None)
    if type(dtype).__name__ in ("CategoricalDtype", "Enum"):
        return dtype.categories.to_list()  # type: ignore[union-attr]
    arrow_type = getattr(column, "type", None)
    ordered = getattr(arrow_type, "ordered", None)  # It is None unless the column is an Arrow dictionary.
    if ordered or (from_pandas and ordered is not None):
        array = column.combine_chunks() if hasattr(column, "chunks") else column
        return array.dictionary.to_pylist()
    return None


def spelling(text: str) -> str:
    """Return a form of the text that ignores letter case, spaces, the encoding of accents and a final full stop."""
    lower_case = unicodedata.normalize("NFKC", text).casefold()
    without_spaces = "".join(lower_case.split())
    return without_spaces.removesuffix(".")


def respellings(levels: Iterable[Any]) -> list[str]:
    """Return the first group of levels with the same `spelling`, such as ["Yes", "yes "], or else an empty list."""
    groups: dict[str, list[str]] = {}
    for level in levels:
        if isinstance(level, str):
            groups.setdefault(spelling(level), []).append(level)
    return next((group for group in groups.values() if len(group) > 1), [])
