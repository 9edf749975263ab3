"""Each column's one type: decided on the training data, and then imposed on new data."""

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

MOST_CODES = 12  # Whole numbers in text with more values than a year has months are amounts, not codes.
_NUMBER_LIKE = re.compile(r"[\s$€£+\-−]*\d[\d\s.,']*%?\s*")  # With any separators, currency or digits.
_DATE_LIKE = re.compile(r"\s*\d{1,4}([-/.]| (?=\D))\w{1,9}[-/. ]\d{2,4}\b")


class ColumnType(NamedTuple):
    """`seconds` is a date that enters as a number, and `time` one that the formula's own code works on."""

    name: Literal["number", "flag", "seconds", "time", "levels", "categorical"]
    levels: tuple[Any, ...] = ()
    ordered: bool = False
    exact: bool = False  # A level's spelling matters to the formula.
    whole: bool = False  # A number that was given as integers.
    zone: Any = None  # The time zone in which the code sees a date.

    def conform(self, column: pd.Series) -> Any:
        """The column's values in this type, with the missing ones marked."""
        if self.name in ("levels", "categorical"):
            return self._as_levels(column)
        if column.notna().any() and holds_times(column) != (self.name in ("seconds", "time")):
            wanted = "dates" if self.name in ("seconds", "time") else "numbers"
            cell = quoted(column.dropna().iloc[:1])
            raise FitError(f"Column {column.name} held {wanted} in the fit, but now holds {cell}. Convert it.")
        if self.name == "time":
            times = _as_times(column)
            if (_zone(times) is None) != (self.zone is None):
                raise FitError(f"Column {column.name} must have a time zone if, and only if, it had one in the fit.")
            return (times if self.zone is None else times.dt.tz_convert(self.zone)).array
        return floats(column, f"Column {column.name}")

    def _as_levels(self, column: pd.Series) -> Any:
        known = {_text(level): level for level in self.levels} | {level: level for level in self.levels}
        codes, distinct = pd.factorize(column)
        levels = [None if is_blank(cell) else known.get(cell, known.get(_text(cell), cell)) for cell in distinct]
        values = pd.Series([*levels, None], dtype=object).iloc[codes].reset_index(drop=True)
        unseen = [level for level in levels if level is not None and level not in known]
        spelled = {spelling(level): level for level in self.levels if isinstance(level, str)} if self.exact else {}
        for level in unseen:
            if isinstance(level, str) and spelling(level) in spelled:
                raise FitError(
                    f"In column {column.name}, the fit never saw {quoted([level])}, which differs from its level "
                    f"{quoted([spelled[spelling(level)]])} only in letter case or spaces."
                )
        if self.name == "levels":
            return values
        return pd.Categorical(values, [*self.levels, *unseen], self.ordered)


def is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()


def _text(cell: Any) -> str:
    """A level as it would be written: 2 and 2.0 are the same."""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def _as_times(column: pd.Series) -> pd.Series:
    dates = column.dtype == object and not any(isinstance(cell, datetime.timedelta) for cell in column)
    return pd.to_datetime(column) if dates else column.infer_objects()


def _zone(times: pd.Series) -> Any:
    return times.dt.tz if times.dtype.kind == "M" else None


def require_values(present: pd.Series, rows: int) -> None:
    """Raise if no cell is `present` in a column of so many `rows`."""
    if present.empty:
        raise FitError(f"Column {present.name} is empty: it has no value in any of the {rows} rows.")


def decide(column: pd.Series, used: Usage) -> ColumnType:
    """The type of a training column. It raises where the column could be read in two ways."""
    name = column.name
    require_values(column.dropna(), len(column))
    if (order := declared_levels(column)) is not None:
        kind = ColumnType("categorical", tuple(order), bool(column.dtype.ordered))
    elif name in used.only_in_c and not _holds_text(column):
        kind = ColumnType("levels", tuple(column.dropna().unique()))
    elif holds_times(column):
        return ColumnType("seconds") if name in used.bare else ColumnType("time", zone=_zone(_as_times(column)))
    elif not _holds_text(column):
        flag = name in used.logical and pd.api.types.infer_dtype(column) == "boolean"
        return ColumnType("flag" if flag else "number", whole=column.dtype.kind in "iu")
    else:
        if name in used.arithmetic:
            refuse_numbers_as_text(column)
        kind = ColumnType("levels", tuple(column.dropna().astype(str).unique()))
    if name in used.levelled:
        _refuse_respellings(column)
    return kind._replace(exact=name in used.levelled)


def _holds_text(column: pd.Series) -> bool:
    return column.dtype.kind not in "biufMm" and not all(is_number(cell) or is_time(cell) for cell in column.dropna())


def _first_row(column: pd.Series, cell: Any) -> Any:
    return row_label(column, int(np.flatnonzero(column.astype(str) == str(cell))[0]))


def _refuse_respellings(column: pd.Series) -> None:
    counts = column.value_counts()
    if spellings := respellings(cell for cell in counts.index[counts > 0] if not is_blank(cell)):
        raise FitError(
            f"In column {column.name}, the levels {quoted(spellings)} differ only in letter case, spaces or a like "
            f"detail of spelling; see row {_first_row(column, spellings[-1])}. Spell them alike, or list them in "
            f"C({column.name}, levels=[...]) if they really differ."
        )


def refuse_numbers_as_text(column: pd.Series) -> None:
    """Raise for text that was probably meant as numbers or dates, and would otherwise become a factor."""
    if problem := _why_not_a_factor(column):
        raise FitError(f"Column {column.name} {problem} If it is a factor, write C({column.name}).")


def require_numbers(column: pd.Series, argument: str) -> None:
    """Raise if a column that an argument such as `weights` names holds any text."""
    if _holds_text(column):
        problem = _why_not_a_factor(column) or f"holds text, such as {quoted(column.dropna().unique()[:2])}."
        raise FitError(f"Column {column.name} {problem} For {argument}=, it must hold numbers.")


def _why_not_a_factor(column: pd.Series) -> str | None:
    counts = column.dropna().astype(str).value_counts()
    texts, examples = list(counts.index), quoted(counts.index[:2])
    if len(texts) > MOST_CODES and all(_DATE_LIKE.match(text) for text in texts):
        return f"holds dates as text, such as {examples}. Use pandas.to_datetime."
    stray = [text for text in texts if not reads_as_number(text)]
    numbers = counts[[reads_as_number(text) or _NUMBER_LIKE.fullmatch(text) is not None for text in texts]]
    if stray and (2 * numbers.sum() >= counts.sum() or len(numbers) > MOST_CODES):
        return (
            f"has text among its numbers: {quoted(stray[:1])} in row {_first_row(column, stray[0])}. "
            "Correct it, or read the file with na_values=, decimal= or thousands=."
        )
    padded = any(re.match(r"0\d", text) for text in texts)
    codes = all(text.isdigit() for text in texts) and (padded or len(texts) <= MOST_CODES)
    if not stray and not codes:
        return f"holds numbers as text, such as {examples}. Use pandas.to_numeric."
    if len(texts) > max(MOST_CODES, counts.sum() / 2):
        return f"holds another text in most rows, such as {examples}. Convert it if these are numbers or dates."
    return None


def one_class_level(column: pd.Series, labels: np.ndarray) -> str | None:
    """A sentence on the rarest level whose rows all have one label, if there is such a level."""
    levels = pd.Series(labels).groupby(column.to_numpy(), sort=False).agg(["nunique", "size"])
    sizes = levels["size"][levels["nunique"] == 1]
    if sizes.empty:
        return None
    level = sizes.idxmin()
    rows = listing(dict.fromkeys(column.index[column == level]))
    return f"In column {column.name}, the level {quoted([level])} occurs with one label only, in rows {rows}."
