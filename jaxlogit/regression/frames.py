"""Reading the user's data frame, and the columns that a formula or an argument such as `weights` names.

The rest of the package works in pandas, so a Polars or Arrow frame is converted first, through narwhals. In this file
`data` is the frame as the user gave it, and `frame` is the same in pandas.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..host.cells import declared_levels, quoted, spelling
from ..host.inputs import as_numbers, frame_names, require_one_per_row, require_same_index, require_unique
from ..host.labels import cluster_codes
from ..numerics.status import FitError
from .column_types import require_numbers
from .libraries import narwhals, pd

# A header that was read as data is sought in this many rows. A title above a table takes fewer.
_ROWS_SEARCHED_FOR_HEADER = 10


def as_pandas(data: Any) -> pd.DataFrame:
    """Return a pandas, Polars or Arrow frame in pandas, with text for its column names."""
    if isinstance(data, pd.DataFrame):
        if all(isinstance(name, str) for name in data.columns):
            return data
        return data.set_axis(map(str, data), axis=1)

    names = frame_names(data) or []
    require_unique(names, names)
    wrapped = narwhals.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(wrapped, narwhals.DataFrame):
        raise FitError(f"data must be a pandas, Polars or Arrow frame, not {type(data).__name__}.")
    schema = getattr(data, "schema", None)
    from_pandas = getattr(schema, "pandas_metadata", None) is not None
    return pd.DataFrame({name: _pandas_column(wrapped[name], from_pandas) for name in names})


def _pandas_column(series: Any, from_pandas: bool) -> Any:
    """Convert a narwhals series, and keep what NumPy would lose: levels, a time zone, or a type with missing values.

    `from_pandas` says that the series is of an Arrow table that was made from pandas, whose levels are in order.
    """
    levels = declared_levels(series.to_native(), from_pandas=from_pandas)
    if levels is not None:
        return pd.Categorical(series.to_list(), levels)
    if zone := getattr(series.dtype, "time_zone", None):
        microseconds = series.dt.timestamp("us").to_numpy()
        return pd.to_datetime(microseconds, unit="us", utc=True).tz_convert(zone)
    if series.dtype.is_nested() or (series.null_count() and not series.dtype.is_float()):
        return pd.array(series.to_list(), "Int64" if series.dtype.is_integer() else object)
    return series.to_numpy()


def require_columns(frame: pd.DataFrame, names: Iterable[str]) -> None:
    """Raise unless the frame has each of these columns exactly once. The message guesses why one is absent."""
    names = sorted(names)
    require_unique(frame.columns, names)
    if absent := [name for name in names if name not in frame]:
        raise FitError(f"The frame lacks the columns {', '.join(absent)}. {_why_absent(frame, absent)}")


def _why_absent(frame: pd.DataFrame, absent: list[str]) -> str:
    """Return a sentence on the likeliest cause: another spelling, a header read as data, or the wrong separator."""
    wanted = {spelling(name) for name in absent}
    if similar := [name for name in frame.columns if spelling(name) in wanted]:
        return f"It has {quoted(similar)}, which differ in letter case or spaces."
    for position, (index, *cells) in enumerate(frame.head(_ROWS_SEARCHED_FOR_HEADER).itertuples(name=None)):
        # Under a title that is shorter than the rows, pandas makes the first cells of each row its index.
        index_cells = index if isinstance(index, tuple) else (index,)
        if wanted <= {spelling(str(cell)) for cell in (*index_cells, *cells)}:
            return f"Its data row {position} holds those names: read the file with skiprows= or header=."
    if len(frame.columns) <= 2 and any(separator in name for name in frame.columns for separator in ",;\t|"):
        return f"Its header {quoted(frame.columns)} was not split: read the file with the right separator, sep=."
    return f"It has {quoted(frame.columns, most=20)}."


def read_numbers(value: Any, data: Any, frame: pd.DataFrame, argument: str) -> np.ndarray:
    """Read an argument such as `weights` as a float for each row, which is NaN where it is missing.

    Args:
        value: A column's name, an array, or one number for all rows.
        data: The user's frame.
        frame: The same in pandas.
        argument: The argument's name, for messages.
    """
    column = _column_or_array(value, data, frame, argument)
    if isinstance(value, str):
        require_numbers(column, argument)
    return _one_per_row(as_numbers(column, argument), frame, argument)


def read_clusters(value: Any, data: Any, frame: pd.DataFrame) -> np.ndarray:
    """Read the argument `cluster` as a code for each row, which is NaN where it is missing.

    `value` is a column's name, an array, or a list of names. With a list, each combination of values is one cluster.
    """
    # A list of texts that has one for each row holds the clusters' labels, and not the names of columns.
    is_list_of_names = (
        isinstance(value, list | tuple) and 0 < len(value) < len(frame) and all(isinstance(item, str) for item in value)
    )
    parts = value if is_list_of_names else [value]
    columns = [_column_or_array(part, data, frame, "cluster") for part in parts]
    codes = np.column_stack([_one_per_row(cluster_codes(column), frame, "cluster") for column in columns])
    _, combined_codes = np.unique(np.nan_to_num(codes), axis=0, return_inverse=True)
    return np.where(np.isnan(codes).any(1), np.nan, combined_codes)


def _column_or_array(value: Any, data: Any, frame: pd.DataFrame, argument: str) -> Any:
    """Return the column that an argument names, or else the argument itself if any index of its matches the frame's."""
    if not isinstance(value, str):
        require_same_index(data=data, **{argument: value})
        return value
    require_columns(frame, [value])
    return frame[value]


def _one_per_row(values: Any, frame: pd.DataFrame, argument: str) -> np.ndarray:
    """Return a new array with a float for each row. A single number is repeated."""
    values = np.array(values, float)
    if values.ndim == 0:
        values = np.full(len(frame), values)
    return require_one_per_row(values, len(frame), argument)
