"""Labels of classes, rows and columns, which compiled code never sees."""

from collections import Counter
from typing import Any, NamedTuple

import jax
import numpy as np

from ..numerics.status import FitError
from .cells import declared_levels, is_missing, is_number, listing, quoted, respellings, spelling
from .inputs import Names, as_numbers, frame_names

_EXACT_IN_FLOAT32 = 2**24  # A label beyond this is coded by its rank, as text is.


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


def _distinct(labels: np.ndarray) -> np.ndarray:
    """The sorted labels."""
    try:
        distinct = np.unique(labels)
    except TypeError:  # Text cannot be compared with a missing value or a number.
        distinct = None
    if distinct is not None and not any(map(is_missing, distinct)):
        return distinct
    odd = [row for row, label in enumerate(labels.flat) if is_missing(label)]
    odd = odd or [row for row, label in enumerate(labels.flat) if type(label) is not type(labels.flat[0])]
    example = quoted(labels.flat[odd[:1]])
    raise FitError(f"The labels are missing, non-finite or of another type in rows {listing(odd)}, such as {example}.")


def _alphabetical(label: Any) -> Any:
    """A key that sorts text as a dictionary does. Python would put "Yes" before "no"."""
    return spelling(label) if isinstance(label, str) else label


def _cells(column: Any) -> np.ndarray:
    """A column as an array. NumPy would make floats of integers among missing values, and so merge long ones."""
    cells = np.asarray(column)
    became_floats = cells.dtype.kind == "f" and not isinstance(column, np.ndarray)
    if not became_floats or not (np.abs(cells) >= 2**53).any():
        return cells
    return np.array(column.to_pylist() if hasattr(column, "to_pylist") else list(column), object)


def cluster_codes(cluster: Any) -> Any:
    """A number from 0 for each distinct value of any type, and NaN where one is missing or blank."""
    if isinstance(cluster, jax.Array):
        return jax.numpy.unique(cluster, return_inverse=True, size=cluster.size)[1]
    cells = _cells(cluster)
    if cells.dtype.kind in "biufMm":
        return np.where(cells == cells, np.unique(cells, return_inverse=True)[1], np.nan)
    present = [None if is_missing(cell) or not str(cell).strip() else cell for cell in cells.flat]
    codes = {cell: code for code, cell in enumerate(dict.fromkeys(cell for cell in present if cell is not None))}
    texts = [str(cell) for cell in codes]
    if spellings := respellings(texts) or [text for text, count in Counter(texts).items() if count > 1]:
        raise FitError(
            f"The clusters {quoted(spellings)} differ only in letter case, spaces or type. Spell them alike, "
            "or number the clusters."
        )
    return np.array([codes.get(cell, np.nan) for cell in present], float).reshape(cells.shape)


class LabelCoding(NamedTuple):
    """How labels become numbers: text and long integers by their rank among `categories`, the rest as themselves."""

    dtype: Any = np.dtype(int)
    categories: tuple[Any, ...] | None = None

    @classmethod
    def of(cls, y: Any) -> tuple[LabelCoding, Any]:
        """The coding of some labels, and their codes. A categorical's own order comes before the sorted one."""
        if isinstance(y, jax.Array):
            return cls(y.dtype), as_numbers(y, "y")
        if len(columns := frame_names(y) or []) == 1:
            y = y[columns[0]]
        order, y = declared_levels(y), _cells(y)
        if y.dtype.kind == "O" and all(is_number(label) or is_missing(label) for label in y.flat):
            y = np.array([np.nan if is_missing(label) else label for label in y.flat]).reshape(y.shape)
            y = y.astype(float) if y.dtype.kind == "O" else y
        long = y.dtype.kind in "iu" and y.size and max(int(y.max()), -int(y.min())) > _EXACT_IN_FLOAT32
        if y.dtype.kind in "biuf" and not long and (order is None or order == sorted(order)):
            return cls(y.dtype), as_numbers(y, "y")
        categories = _distinct(y)
        if len(categories) == 2 and (spellings := respellings(categories)):
            raise FitError(f"The labels {quoted(spellings)} differ only in letter case or spaces: there is one class.")
        coding = cls(y.dtype, tuple(sorted(categories, key=_alphabetical if order is None else order.index)))
        return coding, coding.encode(y)

    def encode(self, y: Any) -> Any:
        """The codes of further labels; NaN for an unknown one."""
        if self.categories is None:
            return as_numbers(y, "y")
        y, codes = np.asarray(y), {label: code for code, label in enumerate(self.categories)}
        distinct, inverse = np.unique(y, return_inverse=True)
        return np.array([codes.get(label, np.nan) for label in distinct], float)[inverse].reshape(y.shape)

    def decode(self, codes: Any) -> Any:
        if self.categories is None:
            return codes.astype(
                jax.dtypes.canonicalize_dtype(self.dtype) if isinstance(codes, jax.Array) else self.dtype
            )
        return np.array(self.categories, self.dtype)[np.asarray(codes).astype(int)]


class DataLabels(NamedTuple):
    """What a sample's rows, columns and classes are called."""

    names: Names = None
    times: tuple[str, ...] = ()  # The columns that hold dates or durations.
    coding: LabelCoding = LabelCoding()
    variable_names: Names = None  # Of `Sample.variables`.
    rows: RowLabels = RowLabels()

    def columns(self, p: int) -> list[str]:
        return list(self.names or (f"X[:, {j}]" for j in range(p)))
