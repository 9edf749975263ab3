"""The type of each column that a formula uses: decided once on the training data, and then imposed on new data.

`decide_type` looks at a column's cells and at how the formula uses it, and returns a `ColumnType`. Its `convert` method
then reads that column of any frame in the same way. So a factor that arrives as plain numbers in new data is still the
same factor.

A column of text becomes a factor, and one stray cell such as "unknown" turns a column of numbers into text. The second
half of this file refuses such columns, and says which cell is to blame.
"""

import datetime
import re
from typing import Any, Literal, NamedTuple

import numpy as np

from ..host.cells import (
    declared_levels,
    floats,
    holds_times,
    is_number,
    is_time,
    listing,
    quoted,
    reads_as_number,
    respellings,
    row_label,
    spelling,
)
from ..numerics.status import FitError
from .libraries import pd
from .syntax import Usage

# Whole numbers in text that take more values than a year has months are amounts, not the codes of a factor.
_MOST_CODES = 12
# A number as people write it, with any separators, a currency or a percent sign, and in any script's digits.
_NUMBER_LIKE = re.compile(r"[\s$€£+\-−]*\d[\d\s.,']*%?\s*")
# The start of a date such as 2024-03-01, 1/3/24 or 1 March 2024.
_DATE_LIKE = re.compile(r"\s*\d{1,4}([-/.]| (?=\D))\w{1,9}[-/. ]\d{2,4}\b")


class ColumnType(NamedTuple):
    """How one column is read.

    Attributes:
        kind: One of these.
            "number": Numbers or truth values, read as floats.
            "flag": Truth values that must stay so, because the formula applies &, |, ^ or ~ to them.
            "seconds": Dates or durations that are a term by themselves, read as a number of seconds.
            "time": Dates or durations that the formula's code works on, as in `day.dt.month`. They stay as they are.
            "levels": A factor given as plain text, or as numbers that are only used inside `C()`.
            "categorical": A factor whose dtype declares its levels and their order.
        levels: The levels of a factor. Other columns have none.
        ordered: Whether a categorical is ordered.
        spelling_matters: Whether a level that is spelled differently would count as another level in the formula.
        was_integer: Whether a number was given as integers.
        zone: The time zone in which the formula's code sees a "time", if it has one.
    """

    kind: Literal["number", "flag", "seconds", "time", "levels", "categorical"]
    levels: tuple[Any, ...] = ()
    ordered: bool = False
    spelling_matters: bool = False
    was_integer: bool = False
    zone: Any = None

    def convert(self, column: pd.Series) -> Any:
        """Return the column's values in this type, with the missing ones marked and without the column's index.

        A "flag" comes back as floats, so that it can hold NaN.
        """
        if self.kind in ("levels", "categorical"):
            return self._convert_factor(column)
        expects_times = self.kind in ("seconds", "time")
        if column.notna().any() and holds_times(column) != expects_times:
            wanted = "dates" if expects_times else "numbers"
            cell = quoted(column.dropna().iloc[:1])
            raise FitError(f"Column {column.name} held {wanted} in the fit, but now holds {cell}. Convert it.")
        if self.kind == "time":
            return self._convert_times(column)
        return floats(column, f"Column {column.name}")

    def _convert_times(self, column: pd.Series) -> Any:
        times = _as_times(column)
        if (_time_zone(times) is None) != (self.zone is None):
            raise FitError(f"Column {column.name} must have a time zone if, and only if, it had one in the fit.")
        if self.zone is not None:
            times = times.dt.tz_convert(self.zone)
        return times.array

    def _convert_factor(self, column: pd.Series) -> Any:
        """Match each cell with a level, by its value or else by its text, so that "2" finds the level 2.

        A cell that matches no level stays as it is. It is refused later, and only if its row and its level are used.
        """
        known = {_as_text(level): level for level in self.levels} | {level: level for level in self.levels}

        def level_of(cell: Any) -> Any:
            if is_blank(cell):
                return None
            return known[cell] if cell in known else known.get(_as_text(cell), cell)

        codes, distinct_cells = pd.factorize(column)
        levels = [level_of(cell) for cell in distinct_cells]
        # A missing cell has the code −1, and so picks the final None.
        values = pd.Series([*levels, None], dtype=object).iloc[codes].reset_index(drop=True)
        unseen = [level for level in levels if level is not None and level not in known]
        if self.spelling_matters:
            self._refuse_misspelt_levels(unseen, column.name)
        if self.kind == "levels":
            return values
        return pd.Categorical(values, [*self.levels, *unseen], self.ordered)

    def _refuse_misspelt_levels(self, unseen: list[Any], column_name: str) -> None:
        """Raise if a level that the fit never saw is a known one in another spelling."""
        by_spelling = {spelling(level): level for level in self.levels if isinstance(level, str)}
        for level in unseen:
            if isinstance(level, str) and spelling(level) in by_spelling:
                raise FitError(
                    f"In column {column_name}, the fit never saw {quoted([level])}, which differs from its level "
                    f"{quoted([by_spelling[spelling(level)]])} only in letter case or spaces."
                )


def decide_type(column: pd.Series, usage: Usage) -> ColumnType:
    """Decide the type of a training column, given how the formula uses each name.

    Raises:
        FitError: If the column is empty, or could be read in two ways.
    """
    name = column.name
    require_values(column.dropna(), len(column))
    declared = declared_levels(column)
    if declared is not None:
        factor = ColumnType("categorical", tuple(declared), bool(column.dtype.ordered))
    elif name in usage.only_in_c and not _holds_text(column):
        factor = ColumnType("levels", tuple(column.dropna().unique()))
    elif holds_times(column):
        if name in usage.bare:
            return ColumnType("seconds")
        return ColumnType("time", zone=_time_zone(_as_times(column)))
    elif not _holds_text(column):
        is_flag = name in usage.logical and pd.api.types.infer_dtype(column) == "boolean"
        return ColumnType("flag" if is_flag else "number", was_integer=column.dtype.kind in "iu")
    else:
        if name in usage.arithmetic:
            refuse_numbers_as_text(column)
        factor = ColumnType("levels", tuple(column.dropna().astype(str).unique()))

    spelling_matters = name in usage.spelling_matters
    if spelling_matters:
        _refuse_respellings(column)
    return factor._replace(spelling_matters=spelling_matters)


def is_blank(cell: Any) -> bool:
    """Return whether a cell is empty text or only spaces, which counts as missing."""
    return isinstance(cell, str) and not cell.strip()


def _holds_text(column: pd.Series) -> bool:
    """Return whether any cell is something other than a number, a date, a duration or a missing value."""
    if column.dtype.kind in "biufMm":
        return False
    return not all(is_number(cell) or is_time(cell) for cell in column.dropna())


def _as_text(cell: Any) -> str:
    """Return a level as it would be written, so that 2 and 2.0 are the same."""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def _as_times(column: pd.Series) -> pd.Series:
    """Give a column of dates or durations the pandas dtype for them, if it holds them as Python objects."""
    holds_date_objects = column.dtype == object and not any(isinstance(cell, datetime.timedelta) for cell in column)
    return pd.to_datetime(column) if holds_date_objects else column.infer_objects()


def _time_zone(times: pd.Series) -> Any:
    return times.dt.tz if times.dtype.kind == "M" else None


# Refusing columns that are probably not what the user meant.


def require_values(present: pd.Series, row_count: int) -> None:
    """Raise if a column is empty. `present` holds those of its `row_count` cells that are not missing."""
    if present.empty:
        raise FitError(f"Column {present.name} is empty: it has no value in any of the {row_count} rows.")


def require_numbers(column: pd.Series, argument: str) -> None:
    """Raise if a column that an argument such as `weights` names holds any text."""
    if _holds_text(column):
        problem = _why_not_a_factor(column) or f"holds text, such as {quoted(column.dropna().unique()[:2])}."
        raise FitError(f"Column {column.name} {problem} For {argument}=, it must hold numbers.")


def refuse_numbers_as_text(column: pd.Series) -> None:
    """Raise for text that was probably meant as numbers or dates, and would otherwise become a factor."""
    if problem := _why_not_a_factor(column):
        raise FitError(f"Column {column.name} {problem} If it is a factor, write C({column.name}).")


def _why_not_a_factor(column: pd.Series) -> str | None:
    """Say why a column of text does not look like a factor, or return None if it does.

    The answer completes a sentence that begins with the column's name.
    """
    counts = column.dropna().astype(str).value_counts()
    texts = list(counts.index)
    examples = quoted(counts.index[:2])
    if len(texts) > _MOST_CODES and all(_DATE_LIKE.match(text) for text in texts):
        return f"holds dates as text, such as {examples}. Use pandas.to_datetime."

    non_numbers = [text for text in texts if not reads_as_number(text)]
    number_like_counts = counts[[reads_as_number(text) or _NUMBER_LIKE.fullmatch(text) is not None for text in texts]]
    mostly_numbers = 2 * number_like_counts.sum() >= counts.sum() or len(number_like_counts) > _MOST_CODES
    if non_numbers and mostly_numbers:
        return (
            f"has text among its numbers: {quoted(non_numbers[:1])} in row {_first_row_with(column, non_numbers[0])}. "
            "Correct it, or read the file with na_values=, decimal= or thousands=."
        )

    has_leading_zeros = any(re.match(r"0\d", text) for text in texts)
    are_codes = all(text.isdigit() for text in texts) and (has_leading_zeros or len(texts) <= _MOST_CODES)
    if not non_numbers and not are_codes:
        return f"holds numbers as text, such as {examples}. Use pandas.to_numeric."
    if len(texts) > max(_MOST_CODES, counts.sum() / 2):
        return f"holds another text in most rows, such as {examples}. Convert it if these are numbers or dates."
    return None


def _refuse_respellings(column: pd.Series) -> None:
    """Raise if two levels of a training column are one word in different spellings."""
    counts = column.value_counts()
    levels_in_use = (cell for cell in counts.index[counts > 0] if not is_blank(cell))
    if spellings := respellings(levels_in_use):
        raise FitError(
            f"In column {column.name}, the levels {quoted(spellings)} differ only in letter case, spaces or a like "
            f"detail of spelling; see row {_first_row_with(column, spellings[-1])}. Spell them alike, or list them in "
            f"C({column.name}, levels=[...]) if they really differ."
        )


def _first_row_with(column: pd.Series, cell: Any) -> Any:
    """Return the label of the first row that holds this cell."""
    positions = np.flatnonzero(column.astype(str) == str(cell))
    return row_label(column, int(positions[0]))


def describe_one_class_level(column: pd.Series, labels: np.ndarray) -> str | None:
    """Return a sentence on the rarest level whose rows lack one of the labels, or None if no level is like that."""
    by_level = pd.Series(labels).groupby(column.to_numpy(), sort=False).agg(["nunique", "size"])
    incomplete_sizes = by_level["size"][by_level["nunique"] < len(set(labels))]
    if incomplete_sizes.empty:
        return None
    level = incomplete_sizes.idxmin()
    rows = listing(dict.fromkeys(column.index[column == level]))
    lacking = np.setdiff1d(labels, labels[np.asarray(column == level)])
    fault = "occurs with one label only" if by_level["nunique"][level] == 1 else f"lacks the labels {quoted(lacking)}"
    return f"In column {column.name}, the level {quoted([level])} {fault}, in rows {rows}."
