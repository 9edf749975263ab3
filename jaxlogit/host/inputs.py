"""Turning what a user passes, such as data frames and lists, into float arrays of the right shapes.

Only types, shapes and names are checked here, and a mistake raises `FitError`. The values may be traced, so compiled
code checks those. JAX arrays stay JAX arrays, and everything else becomes NumPy in float64. A frame is a data frame of
pandas, Polars or Arrow, and an object with the attribute `iloc` is taken to come from pandas.
"""

from collections import Counter
from collections.abc import Container, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..numerics.status import FitError
from .boundary import is_tracing
from .cells import declared_levels, floats, holds_times, listing

type Names = tuple[str, ...] | None  # The names of the columns of X, or None if it has none.

_ITEMS_TO_INSPECT = 64  # Only this many items of a list are searched for JAX arrays, since a list may be long.


def require_count(value: Any, name: str, hint: str = "") -> None:
    """Raise `FitError` unless the argument called `name` is a positive integer. `hint` is added to the message."""
    if not isinstance(value, int | np.integer) or value < 1:
        raise FitError(f"{name} must be a positive integer, not {value!r}.{hint}")


def as_numbers(value: Any, name: str) -> Any:
    """Convert the argument called `name` to an array of floats, in which dates are seconds since 1970.

    A JAX array stays on its device, and a list of JAX arrays becomes one. Anything else becomes a NumPy array.
    """
    if isinstance(value, list | tuple) and any(isinstance(item, jax.Array) for item in value[:_ITEMS_TO_INSPECT]):
        value = jnp.asarray(value)
    if isinstance(value, jax.Array):
        if jnp.iscomplexobj(value):
            raise FitError(f"{name} must hold real numbers, not {value.dtype}.")
        return value if jnp.issubdtype(value.dtype, jnp.floating) else value.astype(float)
    try:
        return floats(value, name)
    except FitError:  # It is a `ValueError` too, but has the better message.
        raise
    except (TypeError, ValueError) as error:
        raise FitError(f"{name} must be a dense, rectangular array of real numbers ({error}).") from None


def as_floats(tree: Any, name: str = "init") -> Any:
    """Copy a pytree of starting values, with float arrays for its leaves. A list of numbers becomes one array."""

    def is_list_of_numbers(part: Any) -> bool:
        return isinstance(part, list) and all(np.isscalar(item) or is_list_of_numbers(item) for item in part)

    return jax.tree.map(lambda leaf: as_numbers(leaf, name).copy(), tree, is_leaf=is_list_of_numbers)


def copy_like(data: Any, values: Any) -> Any:
    """Return `values` in a form that can be kept and used together with `data`.

    With JAX data, or under a transformation, a JAX array is returned as it is. Otherwise the result is a NumPy copy in
    float64. A JAX array would make the call round NumPy data to JAX's dtype, and the user may change a NumPy array
    later.
    """
    if isinstance(values, jax.Array) and (isinstance(data, jax.Array) or is_tracing()):
        return values
    return np.array(values, float)


def frame_names(value: Any) -> list[Any] | None:
    """Return the column names of a frame, or None if the value is not a frame."""
    if hasattr(type(value), "column_names"):  # This is Arrow, whose `columns` holds the data.
        # A table that was converted from pandas keeps the row labels in columns with this prefix.
        return [name for name in value.column_names if not name.startswith("__index_level_")]
    if hasattr(value, "shape") and hasattr(value, "columns"):
        return list(value.columns)
    return None


def time_columns(X: Any) -> tuple[str, ...]:
    """Return the names of the columns that hold dates or durations. There are none unless X is a frame."""
    return tuple(str(name) for name in frame_names(X) or () if holds_times(X[name]))


def require_same_times(X: Any, names: Names, times: tuple[str, ...]) -> None:
    """Raise `FitError` if a new frame has numbers in a column where the fit had dates, or the reverse.

    The units of those numbers would be unknown.

    Args:
        X: The new data. Nothing is checked unless it is a frame.
        names: The columns that the fit used.
        times: Those of them that held dates or durations.
    """
    if not frame_names(X):
        return
    changed = set(times).symmetric_difference(time_columns(X)).intersection(names or ())
    if changed:
        raise FitError(f"The columns {listing(sorted(changed))} must hold dates if, and only if, they did in the fit.")


def require_unique(names: Iterable[Any], wanted: Container[Any]) -> None:
    """Raise `FitError` if a column that is `wanted` occurs more than once among a frame's column `names`."""
    if repeated := [name for name, count in Counter(names).items() if count > 1 and name in wanted]:
        raise FitError(f"The frame has duplicate columns named {listing(repeated)}. Drop or rename one of each.")


def require_same_index(**arguments: Any) -> None:
    """Raise `FitError` if two pandas objects of the same length have different row labels.

    Rows are matched by position, whereas a user of pandas may expect them to be matched by label. The keywords are the
    names of the arguments, for the message.
    """
    indexes = [(name, value.index) for name, value in arguments.items() if hasattr(value, "iloc")]
    for name, index in indexes[1:]:
        first, first_index = indexes[0]
        if len(index) == len(first_index) and not index.equals(first_index):
            raise FitError(
                f"{name} has another index than {first}. To align the rows by label, pass {name}.loc[{first}.index]; "
                f"to match them by position, pass {name}.to_numpy()."
            )


def read_matrix(X: Any) -> tuple[Any, Names]:
    """Return X as a float array (n, p), and its column names if it is a frame. A vector counts as one column."""
    columns = frame_names(X)
    if columns:
        require_unique(columns, wanted=columns)
        if factors := [name for name in columns if len(declared_levels(X[name]) or ()) > 2]:
            raise FitError(
                f"The columns {listing(factors)} are categorical. Use jaxlogit.regress, or make them numbers."
            )
        matrix = _frame_values(X, columns)
        names = tuple(map(str, columns))
    else:
        matrix = as_numbers(X, "X")
        names = None
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise FitError(f"X must have shape (rows, columns) with at least one of each, not {matrix.shape}.")
    return matrix, names


def _frame_values(frame: Any, columns: list[Any]) -> np.ndarray:
    """Return these columns of a frame as a float array (n, len(columns))."""
    return np.array([as_numbers(frame[name], f"Column {name}") for name in columns]).T


def column_mask(columns: Iterable[int | str], p: int, names: Names) -> np.ndarray:
    """Return a mask (p,) of the user's `distance_columns`, which are names or indices. An index may be negative."""
    positions: dict[Any, int] = {index: index % p for index in range(-p, p)}
    positions |= {name: index for index, name in enumerate(names or ())}
    # Booleans are refused, since a mask would otherwise be read as the indices 0 and 1.
    if unknown := [column for column in columns if column not in positions or isinstance(column, bool | np.bool_)]:
        raise FitError(f"distance_columns takes indices or names of columns of X, not {listing(unknown)}.")
    return np.isin(np.arange(p), [positions[column] for column in columns])


def require_one_per_row(array: Any, n: int, name: str) -> Any:
    """Return the argument called `name` with the shape (n,). Raise `FitError` unless it has that shape or (n, 1)."""
    if array.shape == (n, 1):
        return array[:, 0]
    if array.shape != (n,):
        raise FitError(f"{name} must have one value for each of the {n} rows of X, but has shape {array.shape}.")
    return array


def read_points(x: Any, p: int, names: Names = None) -> Any:
    """Return new points, such as those to predict at, as a float array (..., p).

    Args:
        x: An array, a frame, or one row of a pandas frame. If p is 1, an array may leave out its last axis.
        p: The number of columns in the fitted data.
        names: Their names. If there are any, a frame's columns are chosen by name, and its other columns are ignored.
    """
    if columns := frame_names(x):
        by_text = {str(column): column for column in columns}
        if missing := [name for name in names or () if name not in by_text]:
            raise FitError(f"The frame lacks the columns {listing(missing)}.")
        wanted = columns if names is None else [by_text[name] for name in names]
        require_unique(columns, wanted)
        x = _frame_values(x, wanted)
    elif hasattr(x, "iloc") and names and len(x) == p and set(map(str, x.index)) == set(names):
        x = x.rename(str)[list(names)]  # This is one row of a frame. Put its entries in the order of the columns.
    x = as_numbers(x, "x")
    if p == 1 and x.shape[-1:] != (1,):
        x = x[..., None]
    if x.shape[-1:] != (p,):
        raise FitError(f"The points must have shape (..., {p}), one coordinate for each column, not {x.shape}.")
    return x
