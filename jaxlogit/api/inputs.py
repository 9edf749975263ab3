"""From what users hold to arrays: frames, lists, labels. Values are checked in compiled code."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..numerics.status import FitError

Names = tuple[str, ...] | None


def listing(items: Any, most: int = 8) -> str:
    items = [str(item) for item in items]
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def column_names(names: Names, p: int) -> list[str]:
    return list(names or (f"X[:, {j}]" for j in range(p)))


def numbers(value: Any, name: str) -> Any:
    """A float array. JAX arrays stay on their device; dates become seconds since 1970."""
    if isinstance(value, list | tuple) and any(isinstance(v, jax.Array) for v in value[:64]):
        value = jnp.asarray(value)
    if isinstance(value, jax.Array):
        if jnp.iscomplexobj(value):
            raise FitError(f"{name} must hold real numbers, not {value.dtype}.")
        return value if jnp.issubdtype(value.dtype, jnp.floating) else value * 1.0
    try:
        array = np.ma.filled(value.astype(float), np.nan) if isinstance(value, np.ma.MaskedArray) else np.asarray(value)
        if array.dtype.kind in "Mm":
            return (array - np.zeros((), array.dtype)) / np.timedelta64(1, "s")
        if array.dtype.kind in "cSU":
            raise TypeError(f"found {array.dtype}")
        return array.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise FitError(
            f"{name} must be a dense, rectangular array of finite real numbers ({error}). "
            "For text columns and missing values, use jaxlogit.regress."
        ) from None


def matrix(X: Any) -> tuple[Any, Names]:
    """An (n, p) array, and the column names of a data frame. A vector is one column."""
    names = tuple(str(name) for name in X.columns) if hasattr(X, "columns") else None
    X = numbers(_frame_values(X) if names else X, "X")
    X = X[:, None] if X.ndim == 1 else X
    if X.ndim != 2 or 0 in X.shape:
        raise FitError(f"X must have shape (rows, columns) with at least one of each, not {X.shape}.")
    return X, names


def _frame_values(frame: Any) -> Any:
    values = np.asarray(frame)
    if values.dtype.kind in "biuf":
        return values
    return np.column_stack([numbers(frame[name], f"Column {name}") for name in frame.columns])


def per_row(array: Any, n: int, name: str) -> Any:
    if array.shape == (n, 1):
        return array[:, 0]
    if array.shape != (n,):
        raise FitError(f"{name} must have one value for each of the {n} rows of X, but has shape {array.shape}.")
    return array


def grid(x: Any, p: int, names: Names = None) -> Any:
    """Points of shape (..., p). With one column, the last axis may be left out."""
    if hasattr(x, "columns"):
        given = {str(name): name for name in x.columns}
        if names is not None and tuple(given) != names:
            if missing := [name for name in names if name not in given]:
                raise FitError(f"The frame lacks the columns {listing(missing)}.")
            x = x[[given[name] for name in names]]
        x = _frame_values(x)
    x = numbers(x, "x")
    if p == 1 and x.shape[-1:] != (1,):
        x = x[..., None]
    if x.shape[-1:] != (p,):
        raise FitError(f"The points must have shape (..., {p}), one coordinate for each column, not {x.shape}.")
    return x


class RowLabels:
    """What messages call the rows. All are equal, so that other labels compile nothing new."""

    def __init__(self, labels: Any = None) -> None:
        self.labels = labels

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RowLabels)

    def __hash__(self) -> int:
        return 0

    def listing(self, rows: np.ndarray) -> str:
        return listing(rows if self.labels is None else dict.fromkeys(self.labels[rows]))


class Coding(NamedTuple):
    """How labels become numbers: text by its rank among `categories`, numbers as themselves."""

    dtype: Any = np.dtype(int)
    categories: tuple[Any, ...] | None = None

    @classmethod
    def of(cls, y: Any) -> tuple["Coding", Any]:
        """The coding of some labels, and their codes."""
        y = y if isinstance(y, jax.Array) else np.asarray(y)
        if isinstance(y, jax.Array) or y.dtype.kind in "biuf":
            return cls(y.dtype), numbers(y, "y")
        try:
            categories, codes = np.unique(y, return_inverse=True)
        except TypeError:
            kinds = [type(label) for label in y.ravel()]
            usual = max(set(kinds), key=kinds.count)
            odd = [row for row, kind in enumerate(kinds) if kind is not usual]
            raise FitError(f"The labels are missing, non-finite or of another type in rows {listing(odd)}.") from None
        return cls(y.dtype, tuple(categories)), codes.reshape(y.shape).astype(float)

    def encode(self, y: Any) -> Any:
        """The codes of further labels; NaN for an unknown one."""
        if self.categories is None:
            return numbers(y, "y")
        y = np.asarray(y)
        return np.select([y == label for label in self.categories], range(len(self.categories)), np.nan)

    def decode(self, codes: Any) -> Any:
        if self.categories is None:
            return codes.astype(
                jax.dtypes.canonicalize_dtype(self.dtype) if isinstance(codes, jax.Array) else self.dtype
            )
        return np.array(self.categories, self.dtype)[np.asarray(codes).astype(int)]
