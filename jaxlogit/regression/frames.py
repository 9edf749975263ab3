"""Frames as users hold them, and the columns that a formula or an argument names."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..host.cells import declared_levels, quoted, spelling
from ..host.inputs import as_numbers, frame_names, require_one_per_row, require_same_index, require_unique
from ..host.labels import cluster_codes
from ..numerics.status import FitError
from .column_types import require_numbers
from .libraries import narwhals, pd

_HEAD = 10  # A title above a table takes fewer rows than this.


def as_pandas(data: Any) -> pd.DataFrame:
    """The frame in pandas, with text for its column names."""
    if isinstance(data, pd.DataFrame):
        return data if all(isinstance(name, str) for name in data.columns) else data.set_axis(map(str, data), axis=1)
    require_unique(names := frame_names(data) or [], names)
    frame = narwhals.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame):
        raise FitError(f"data must be a pandas, Polars or Arrow frame, not {type(data).__name__}.")

    from_pandas = getattr(getattr(data, "schema", None), "pandas_metadata", None) is not None

    def column(series: Any) -> Any:
        if (levels := declared_levels(series.to_native(), from_pandas=from_pandas)) is not None:
            return pd.Categorical(series.to_list(), levels)
        if zone := getattr(series.dtype, "time_zone", None):
            return pd.to_datetime(series.dt.timestamp("us").to_numpy(), unit="us", utc=True).tz_convert(zone)
        if series.dtype.is_nested() or (series.null_count() and not series.dtype.is_float()):
            return pd.array(series.to_list(), "Int64" if series.dtype.is_integer() else object)
        return series.to_numpy()

    return pd.DataFrame({name: column(frame[name]) for name in names})


def require_columns(frame: pd.DataFrame, names: Iterable[str]) -> None:
    """Raise unless the frame has each of these columns once, with a guess at why one is absent."""
    names = sorted(names)
    require_unique(frame.columns, names)
    if absent := [name for name in names if name not in frame]:
        raise FitError(f"The frame lacks the columns {', '.join(absent)}. {_why_absent(frame, absent)}")


def _why_absent(frame: pd.DataFrame, absent: list[str]) -> str:
    wanted = {spelling(name) for name in absent}
    if similar := [name for name in frame.columns if spelling(name) in wanted]:
        return f"It has {quoted(similar)}, which differ in letter case or spaces."
    for position, row in enumerate(frame.head(_HEAD).itertuples(name=None)):
        cells = [*(row[0] if isinstance(row[0], tuple) else row[:1]), *row[1:]]  # pandas may have made them the index.
        if wanted <= {spelling(str(cell)) for cell in cells}:
            return f"Its data row {position} holds those names: read the file with skiprows= or header=."
    if len(frame.columns) <= 2 and any(mark in name for name in frame.columns for mark in ",;\t|"):
        return f"Its header {quoted(frame.columns)} was not split: read the file with the right separator, sep=."
    return f"It has {quoted(frame.columns, most=20)}."


def _named_or_given(value: Any, data: Any, frame: pd.DataFrame, argument: str) -> Any:
    """The column that an argument names, or else the argument itself. `frame` is `data` in pandas."""
    if not isinstance(value, str):
        require_same_index(data=data, **{argument: value})
        return value
    require_columns(frame, [value])
    return frame[value]


def _per_row(values: Any, frame: pd.DataFrame, argument: str) -> np.ndarray:
    values = np.array(values, float)
    return require_one_per_row(np.full(len(frame), values) if values.ndim == 0 else values, len(frame), argument)


def numbers_of(value: Any, data: Any, frame: pd.DataFrame, argument: str) -> np.ndarray:
    """An argument that is a column's name or an array, as a number for each row, which is NaN where it is missing."""
    column = _named_or_given(value, data, frame, argument)
    if isinstance(value, str):
        require_numbers(column, argument)
    return _per_row(as_numbers(column, argument), frame, argument)


def clusters_of(value: Any, data: Any, frame: pd.DataFrame) -> np.ndarray:
    """The code of each row's cluster, or NaN. With a list of columns' names, each combination of values is one."""
    is_names = (
        isinstance(value, list | tuple) and 0 < len(value) < len(frame) and all(isinstance(v, str) for v in value)
    )
    columns = [_named_or_given(part, data, frame, "cluster") for part in (value if is_names else [value])]
    codes = np.column_stack([_per_row(cluster_codes(column), frame, "cluster") for column in columns])
    return np.where(np.isnan(codes).any(1), np.nan, np.unique(np.nan_to_num(codes), axis=0, return_inverse=True)[1])
