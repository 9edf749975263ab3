"""The user's names for classes, clusters, rows and columns.

Compiled code sees only numbers. The classes here turn class labels of any type into numeric codes and back, and keep
the names of rows and columns for results and error messages. They travel in the static part of a sample's pytree.
"""

from collections import Counter
from typing import Any, NamedTuple

import jax
import numpy as np

from ..numerics.status import FitError
from .cells import declared_levels, is_missing, is_number, listing, quoted, respellings, spelling
from .inputs import Names, as_numbers, frame_names

# Up to these sizes, the two float types hold every integer exactly.
_EXACT_IN_FLOAT32 = 2**24
_EXACT_IN_FLOAT64 = 2**53
# Several arrays hold a number for each row and class. A column with more labels is more likely an identifier.
MOST_CLASSES = 1000


class RowLabels:
    """The labels by which messages and tables refer to the rows, such as a data frame's index.

    All instances compare as equal, so that data with other row labels compile nothing new.

    Attributes:
        labels: One label for each row, or None if the rows go by their positions.
    """

    def __init__(self, labels: Any = None) -> None:
        self.labels = labels

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RowLabels)

    def __hash__(self) -> int:
        return 0

    def listing(self, rows: np.ndarray) -> str:
        """Return text that lists the rows at these positions. A label that several of them have is listed once."""
        if self.labels is None:
            return listing(rows)
        return listing(dict.fromkeys(self.labels[rows]))


def _distinct_labels(labels: np.ndarray) -> np.ndarray:
    """Return the distinct labels in sorted order. Raise `FitError` if one is missing, or they cannot be sorted."""
    try:
        distinct = np.unique(labels)
    except TypeError:  # Text cannot be compared with a missing value or a number.
        distinct = None
    if distinct is not None and not any(map(is_missing, distinct)):
        return distinct
    bad_rows = [row for row, label in enumerate(labels.flat) if is_missing(label)]
    if not bad_rows:
        bad_rows = [row for row, label in enumerate(labels.flat) if type(label) is not type(labels.flat[0])]
    example = quoted(labels.flat[bad_rows[:1]])
    raise FitError(
        f"The labels are missing, non-finite or of another type in rows {listing(bad_rows)}, such as {example}."
    )


def _alphabetical(label: Any) -> Any:
    """Return a key that sorts text as a dictionary does. Python would put "Yes" before "no"."""
    return spelling(label) if isinstance(label, str) else label


def _as_exact_array(column: Any) -> np.ndarray:
    """Convert a column to a NumPy array without rounding its integers.

    If a value is missing, NumPy makes floats of the integers, which can merge long ones such as identifiers. Such a
    column becomes an array of Python objects instead.
    """
    cells = np.asarray(column)
    may_have_been_integers = cells.dtype.kind == "f" and not isinstance(column, np.ndarray)
    if not may_have_been_integers or not (np.abs(cells) >= _EXACT_IN_FLOAT64).any():
        return cells
    values = column.to_pylist() if hasattr(column, "to_pylist") else list(column)
    return np.array(values, object)


def _numeric_if_possible(labels: np.ndarray) -> np.ndarray:
    """Give a numeric dtype to an array of objects that are all numbers or missing. Return any other array as it is."""
    if labels.dtype.kind != "O" or not all(is_number(label) or is_missing(label) for label in labels.flat):
        return labels
    numbers = np.array([np.nan if is_missing(label) else label for label in labels.flat]).reshape(labels.shape)
    return numbers.astype(float) if numbers.dtype.kind == "O" else numbers


def _has_long_integers(labels: np.ndarray) -> bool:
    """Return whether the labels are integers of which float32 could round some."""
    if labels.dtype.kind not in "iu" or labels.size == 0:
        return False
    return max(int(labels.max()), -int(labels.min())) > _EXACT_IN_FLOAT32


def cluster_codes(cluster: Any) -> Any:
    """Number the distinct values of a column of any type from 0, and return the number of each row's value.

    Outside a JAX array, a value that is missing or blank gets NaN.

    Raises:
        FitError: If two values look like one cluster that was written in two ways, such as "a" and "A ", or 1 and "1".
    """
    if isinstance(cluster, jax.Array):
        _, inverse = jax.numpy.unique(cluster, return_inverse=True, size=cluster.size)
        return inverse
    cells = _as_exact_array(cluster)
    if cells.dtype.kind in "biufMm":  # Numbers, dates or durations.
        _, positions = np.unique(cells, return_inverse=True)
        return np.where(cells == cells, positions, np.nan)  # NaN and NaT differ from themselves.

    values = [None if is_missing(cell) or not str(cell).strip() else cell for cell in cells.flat]
    distinct = dict.fromkeys(value for value in values if value is not None)
    texts = [str(value) for value in distinct]
    lookalikes = respellings(texts) or [text for text, count in Counter(texts).items() if count > 1]
    if lookalikes:
        raise FitError(
            f"The clusters {quoted(lookalikes)} differ only in letter case, spaces or type. Spell them alike, "
            "or number the clusters."
        )
    codes = {value: code for code, value in enumerate(distinct)}
    return np.array([codes.get(value, np.nan) for value in values], float).reshape(cells.shape)


def read_classes(classes: Any) -> tuple[int, tuple[Any, ...] | None]:
    """Read the argument `classes`. Return the number of classes, and their labels in order if it lists them."""
    labels = None
    if isinstance(classes, int | np.integer):
        count = int(classes)
    elif np.ndim(classes) == 1:
        labels = tuple(np.asarray(classes).tolist() if isinstance(classes, jax.Array) else classes)
        count = len(labels)
        if len(set(labels)) < count or any(map(is_missing, labels)):
            raise FitError(f"classes must list each label once, and none that is missing, not {quoted(labels)}.")
    else:
        raise FitError(f"classes must be the number of classes, or a list of their labels, not {classes!r:.80}.")
    if not 2 <= count <= MOST_CLASSES:
        raise FitError(f"There must be from 2 to {MOST_CLASSES} classes, not {count}.")
    return count, labels


class LabelCoding(NamedTuple):
    """The mapping between a user's class labels and the floats that stand for them in compiled code.

    Numbers and booleans are their own codes. Other labels are coded by their position in `categories`: text, integers
    too long for float32, and numbers whose categorical column declares another order than the sorted one.

    Attributes:
        dtype: The dtype of the labels, which `decode` restores.
        categories: The distinct labels in order, or None if the labels are their own codes.
    """

    dtype: Any = np.dtype(int)
    categories: tuple[Any, ...] | None = None

    @classmethod
    def of(cls, y: Any, class_count: int = 2) -> tuple[LabelCoding, Any]:
        """Choose the coding for a column of labels, and return it with their codes.

        The categories are in the order that a categorical column declares, and otherwise in alphabetical order.
        """
        if isinstance(y, jax.Array):
            return cls(y.dtype), as_numbers(y, "y")
        columns = frame_names(y) or []
        if len(columns) == 1:  # A frame with one column stands for that column.
            y = y[columns[0]]
        declared_order = declared_levels(y)
        labels = _numeric_if_possible(_as_exact_array(y))

        are_plain_numbers = labels.dtype.kind in "biuf" and not _has_long_integers(labels)
        if are_plain_numbers and (declared_order is None or declared_order == sorted(declared_order)):
            return cls(labels.dtype), as_numbers(labels, "y")

        categories = _distinct_labels(labels)
        if len(categories) == class_count and (spellings := respellings(categories)):
            consequence = ": there is one class." if class_count == 2 else ". Spell them alike."
            raise FitError(f"The labels {quoted(spellings)} differ only in letter case or spaces{consequence}")
        sort_key = _alphabetical if declared_order is None else declared_order.index
        coding = cls(labels.dtype, tuple(sorted(categories, key=sort_key)))
        return coding, coding.encode(labels)

    def in_order(self, codes: Any, classes: tuple[Any, ...]) -> tuple[LabelCoding, Any, tuple[float, ...]]:
        """Take the user's list of the `classes` into account, given the `codes` of a column under this coding.

        Returns:
            A coding that knows all the classes, the column's codes under it, and the codes of the classes.
        """
        if self.categories is None:
            if not all(map(is_number, classes)):
                raise FitError(f"y holds numbers, so classes must list numbers too, and not {quoted(classes)}.")
            # A float32 column holds 0.1 only as float32 rounds it.
            rounded = np.array(classes, self.dtype if self.dtype.kind == "f" else float)
            return self, codes, tuple(map(float, rounded))
        # A label that is no class keeps a code, so that its rows may be absent, and otherwise a message can name it.
        others = [label for label in self.categories if label not in classes]
        is_text = self.dtype.kind in "US"  # Its dtype has a length, which a class without rows may exceed.
        coding = LabelCoding(np.array([*classes, *others]).dtype if is_text else self.dtype, (*classes, *others))
        return coding, coding.encode(self.decode(codes)), tuple(map(float, range(len(classes))))

    def encode(self, y: Any) -> Any:
        """Return the codes of some labels. A label that is not among the categories gets NaN."""
        if self.categories is None:
            return as_numbers(y, "y")
        labels = np.asarray(y)
        codes = {label: code for code, label in enumerate(self.categories)}
        distinct, positions = np.unique(labels, return_inverse=True)
        distinct_codes = np.array([codes.get(label, np.nan) for label in distinct], float)
        return distinct_codes[positions].reshape(labels.shape)

    def decode(self, codes: Any) -> Any:
        """Return the labels that have these codes."""
        if self.categories is not None:
            return np.array(self.categories, self.dtype)[np.asarray(codes).astype(int)]
        if isinstance(codes, jax.Array):
            return codes.astype(jax.dtypes.canonicalize_dtype(self.dtype))  # JAX may have no 64-bit types.
        return codes.astype(self.dtype)


class DataLabels(NamedTuple):
    """All the user's names for the parts of one sample.

    Attributes:
        names: The names of the columns of X, or None if it had none.
        times: The names of the columns that held dates or durations.
        coding: The coding of the class labels.
        variable_names: The names of the `variables`, if the sample has any. Those are the linear combinations of the
            columns in which leverage rules measure distances.
        rows: The labels of the rows.
    """

    names: Names = None
    times: tuple[str, ...] = ()
    coding: LabelCoding = LabelCoding()
    variable_names: Names = None
    rows: RowLabels = RowLabels()

    def columns(self, p: int) -> list[str]:
        """Return a name for each of the p columns: its own, or else one such as "X[:, 0]"."""
        return list(self.names or (f"X[:, {j}]" for j in range(p)))
