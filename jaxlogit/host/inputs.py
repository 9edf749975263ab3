"""From what users hold to arrays: frames, lists, labels. Values are checked in compiled code."""

from collections import Counter
from collections.abc import Container, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..numerics.status import FitError
from .boundary import is_tracing
from .cells import declared_levels, floats, holds_times, listing

type Names = tuple[str, ...] | None


def require_count(value: Any, name: str, hint: str = "") -> None:
    if not isinstance(value, int | np.integer) or value < 1:
        raise FitError(f"{name} must be a positive integer, not {value!r}.{hint}")


def as_numbers(value: Any, name: str) -> Any:
    """A float array. JAX arrays stay on their device; dates become seconds since 1970."""
    if isinstance(value, list | tuple) and any(isinstance(v, jax.Array) for v in value[:64]):
        value = jnp.asarray(value)
    if isinstance(value, jax.Array):
        if jnp.iscomplexobj(value):
            raise FitError(f"{name} must hold real numbers, not {value.dtype}.")
        return value if jnp.issubdtype(value.dtype, jnp.floating) else value.astype(float)
    try:
        return floats(value, name)
    except FitError:
        raise
    except (TypeError, ValueError) as error:
        raise FitError(f"{name} must be a dense, rectangular array of real numbers ({error}).") from None


def as_floats(tree: Any) -> Any:
    """A copy of a pytree of unknowns, with float arrays for its leaves and for its lists of numbers."""

    def is_list(part: Any) -> bool:
        return isinstance(part, list) and all(np.isscalar(item) or is_list(item) for item in part)

    return jax.tree.map(lambda leaf: as_numbers(leaf, "init").copy(), tree, is_leaf=is_list)


def copy_like(data: Any, values: Any) -> Any:
    """A result's own copy of `values`. Beside NumPy `data` they are NumPy, or they would round it to JAX's dtype."""
    if isinstance(values, jax.Array) and (isinstance(data, jax.Array) or is_tracing()):
        return values
    return np.array(values, float)


def frame_names(value: Any) -> list[Any] | None:
    """The column names of a pandas, Polars or Arrow frame; None for anything else."""
    if hasattr(type(value), "column_names"):  # In Arrow, `columns` holds the data.
        return [name for name in value.column_names if not name.startswith("__index_level_")]  # pandas' row labels
    return list(value.columns) if hasattr(value, "shape") and hasattr(value, "columns") else None


def time_columns(X: Any) -> tuple[str, ...]:
    """The names of a frame's columns that hold dates or durations."""
    return tuple(str(name) for name in frame_names(X) or () if holds_times(X[name]))


def require_same_times(X: Any, names: Names, times: tuple[str, ...]) -> None:
    """A number where the fit had a date is in unknown units, and so is the reverse."""
    if frame_names(X) and (changed := set(times).symmetric_difference(time_columns(X)).intersection(names or ())):
        raise FitError(f"The columns {listing(sorted(changed))} must hold dates if, and only if, they did in the fit.")


def require_unique(names: Iterable[Any], wanted: Container[Any]) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1 and name in wanted]:
        raise FitError(f"The frame has duplicate columns named {listing(twice)}. Drop or rename one of each.")


def require_same_index(**arguments: Any) -> None:
    """Rows are matched by position, so pandas objects must agree on their labels."""
    indexes = [(name, value.index) for name, value in arguments.items() if hasattr(value, "iloc")]
    for name, index in indexes[1:]:
        first, wanted = indexes[0]
        if len(index) == len(wanted) and not index.equals(wanted):
            raise FitError(
                f"{name} has another index than {first}. To align the rows by label, pass {name}.loc[{first}.index]; "
                f"to match them by position, pass {name}.to_numpy()."
            )


def read_matrix(X: Any) -> tuple[Any, Names]:
    """An (n, p) array, and the column names of a data frame. A vector is one column."""
    if columns := frame_names(X):
        require_unique(columns, columns)
        if factors := [name for name in columns if len(declared_levels(X[name]) or ()) > 2]:
            raise FitError(
                f"The columns {listing(factors)} are categorical. Use jaxlogit.regress, or make them numbers."
            )
    X = _frame_values(X, columns) if columns else as_numbers(X, "X")
    X = X[:, None] if X.ndim == 1 else X
    if X.ndim != 2 or 0 in X.shape:
        raise FitError(f"X must have shape (rows, columns) with at least one of each, not {X.shape}.")
    return X, tuple(map(str, columns)) if columns else None


def _frame_values(frame: Any, columns: list[Any]) -> np.ndarray:
    return np.array([as_numbers(frame[name], f"Column {name}") for name in columns]).T


def column_mask(columns: Iterable[int | str], p: int, names: Names) -> np.ndarray:
    index: dict[Any, int] = {j: j for j in range(-p, p)} | {name: j for j, name in enumerate(names or ())}
    if unknown := [c for c in columns if c not in index or isinstance(c, bool | np.bool_)]:
        raise FitError(f"distance_columns takes indices or names of columns of X, not {listing(unknown)}.")
    return np.isin(np.arange(p), [index[column] % p for column in columns])


def require_one_per_row(array: Any, n: int, name: str) -> Any:
    if array.shape == (n, 1):
        return array[:, 0]
    if array.shape != (n,):
        raise FitError(f"{name} must have one value for each of the {n} rows of X, but has shape {array.shape}.")
    return array


def read_points(x: Any, p: int, names: Names = None) -> Any:
    """Points of shape (..., p). With one column, the last axis may be left out."""
    if columns := frame_names(x):
        given = {str(name): name for name in columns}
        if missing := [name for name in names or () if name not in given]:
            raise FitError(f"The frame lacks the columns {listing(missing)}.")
        wanted = columns if names is None else [given[name] for name in names]
        require_unique(columns, wanted)
        x = _frame_values(x, wanted)
    elif hasattr(x, "iloc") and names and len(x) == p and set(map(str, x.index)) == set(names):  # One row of a frame.
        x = x.rename(str)[list(names)]
    x = as_numbers(x, "x")
    if p == 1 and x.shape[-1:] != (1,):
        x = x[..., None]
    if x.shape[-1:] != (p,):
        raise FitError(f"The points must have shape (..., {p}), one coordinate for each column, not {x.shape}.")
    return x
