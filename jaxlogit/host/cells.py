"""What the cells of a column are: missing, numbers, dates or text. It serves pandas, Polars and Arrow alike."""

import datetime
import re
import unicodedata
from collections.abc import Iterable
from numbers import Number
from typing import Any

import numpy as np

from ..numerics.status import FitError

_TIMES = datetime.date, datetime.timedelta, np.datetime64, np.timedelta64


def listing(items: Any, most: int = 8) -> str:
    items = [str(item) for item in items]
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def quoted(cells: Iterable[Any], most: int = 8) -> str:
    """A listing in which the spaces around text show."""
    return listing([repr(str(cell)) if isinstance(cell, str) else cell for cell in cells], most)


def row_label(column: Any, position: int) -> Any:
    return column.index[position] if hasattr(column, "iloc") else position


def is_missing(cell: Any) -> bool:
    return cell is None or type(cell).__name__ == "NAType" or cell != cell  # pandas' NA has no truth value.


def is_time(cell: Any) -> bool:
    return isinstance(cell, _TIMES)


def holds_times(column: Any) -> bool:
    cells = np.asarray(column)
    if cells.dtype.kind != "O":
        return cells.dtype.kind in "Mm"
    return is_time(next((cell for cell in cells if not is_missing(cell)), None))


def is_number(cell: Any) -> bool:
    return isinstance(cell, Number | np.bool_) and not isinstance(cell, complex)


def seconds(times: np.ndarray) -> np.ndarray:
    """Dates as seconds since 1970, and durations as seconds."""
    return (times - np.zeros((), times.dtype)) / np.timedelta64(1, "s")


def _number(cell: Any) -> float:
    if is_missing(cell):
        return np.nan
    if isinstance(cell, datetime.datetime):
        return (cell if cell.tzinfo else cell.replace(tzinfo=datetime.UTC)).timestamp()
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    if isinstance(cell, datetime.date):
        cell = np.datetime64(cell)
    return float(seconds(np.asarray(cell)) if is_time(cell) else cell)


def reads_as_number(text: Any) -> bool:
    """Whether text is a number as Python writes one."""
    return re.fullmatch(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", str(text), re.ASCII) is not None


def floats(column: Any, name: str) -> np.ndarray:
    """Any array or column of numbers or dates in float64, with NaN where a cell is missing."""
    array = np.ma.filled(column.astype(float), np.nan) if isinstance(column, np.ma.MaskedArray) else np.asarray(column)
    if array.dtype.kind in "biuf":
        return array.astype(float, copy=False)
    if array.dtype.kind in "Mm":
        return seconds(array)
    cells = np.atleast_1d(array).astype(object)
    odd = [where for where, cell in np.ndenumerate(cells) if not (is_number(cell) or is_time(cell) or is_missing(cell))]
    if not odd:
        return np.array([_number(cell) for cell in cells.flat]).reshape(array.shape)
    where = next((where for where in odd if not reads_as_number(cells[where])), odd[0])
    raise FitError(
        f"{name} must hold real numbers, but row {row_label(column, where[0])} holds {cells[where]!r:.60}. "
        "Correct that cell, or convert text to numbers. For factors, use jaxlogit.regress."
    )


def declared_levels(column: Any, *, from_pandas: bool = False) -> list[Any] | None:
    """The levels in their order, for a pandas categorical, a Polars Enum or an ordered Arrow dictionary.

    Another Arrow dictionary lists its values as the rows brought them, unless it comes `from_pandas`.
    """
    dtype = getattr(column, "dtype", None)
    if type(dtype).__name__ in ("CategoricalDtype", "Enum"):
        return dtype.categories.to_list()  # type: ignore[union-attr]
    ordered = getattr(getattr(column, "type", None), "ordered", None)
    if ordered or (from_pandas and ordered is not None):
        return (column.combine_chunks() if hasattr(column, "chunks") else column).dictionary.to_pylist()
    return None


def spelling(text: str) -> str:
    """Text without the differences that typing makes: letter case, spaces, accents' encoding and a full stop."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def respellings(levels: Iterable[Any]) -> list[str]:
    """The first group of texts that are one word spelled in several ways; empty if there is none."""
    groups: dict[str, list[str]] = {}
    for level in levels:
        if isinstance(level, str):
            groups.setdefault(spelling(level), []).append(level)
    return next((group for group in groups.values() if len(group) > 1), [])
