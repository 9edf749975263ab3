"""Showing why some rows have no unique, finite logistic fit.

They may be too few, their columns may be constant or collinear, or their classes may be separated. Collinearity is
found by a singular value decomposition, and separation by a linear program. This runs in NumPy, after a fit has failed.
"""

import numpy as np
lazy from scipy import sparse
lazy from scipy.optimize import linprog  # Lazy, since it takes longer to import than the package.

from ..distributions.sample import Sample
from ..host.cells import listing, quoted
from ..numerics.status import RIDGE_ADVICE, FitError
from ..numerics.ties import differs

# In the search for separation, a row may lie so far on the wrong side through rounding.
_MARGIN_TOLERANCE = 1e-9
# A row counts as separated from another class if its margin is above this. The mean margin is 1.
_LEAST_MARGIN = 1e-6
# The linear program would take minutes with more coefficients than this for more than two classes.
_MOST_COEFFICIENTS = 1500
# The search starts with about this many rows for each coefficient, and adds up to this many in each round.
_ROWS_PER_COEFFICIENT = 20


class Separated(FitError):
    """The error for separated classes. It has its own type so that a caller who knows the columns can add a cause."""


def column_names(sample: Sample, mask: np.ndarray) -> str:
    """List the columns that the mask marks, by the user's names for them."""
    names = sample.data_labels.columns(sample.width)
    return listing([name for name, chosen in zip(names, mask, strict=True) if chosen], most=20)


def fault_in_rows(sample: Sample, mask: np.ndarray, *, check_separation: bool) -> FitError | None:
    """Show why the rows that the mask marks have no unique finite fit, or return None if that cannot be shown."""
    X = without_rounding(np.asarray(sample.X, float)[mask])
    n, p = X.shape
    coefficient_count = p + sample.intercept
    if p == 0:
        return None
    if n <= coefficient_count:
        for_each = "" if sample.class_count == 2 else " in each class"
        return FitError(
            f"There are too few rows: {n} for {coefficient_count} coefficients{for_each}. Drop columns. {RIDGE_ADVICE}"
        )
    # Without an intercept, a constant column is harmless unless it is zero.
    is_constant = X.max(0) == X.min(0) if sample.intercept else ~X.any(0)
    if is_constant.any():
        columns = column_names(sample, is_constant)
        return FitError(f"These columns are constant: {columns}. Drop them; the intercept is added for you.")

    design = _balanced_design(X, sample.intercept)
    error = _collinearity(sample, design)
    if error is None and check_separation:
        return _separation(sample, design, np.asarray(sample.y)[mask])
    return error


def without_rounding(X: np.ndarray) -> np.ndarray:
    """Return X with its column's median in place of each value that differs from that only by rounding."""
    medians = np.median(X, 0)
    return np.where(differs(X, medians), X, medians)


def standardised(X: np.ndarray, centre: bool) -> np.ndarray:
    """Subtract each column's median if `centre` is set. Then divide it by the median size of its nonzero values."""
    X = X - np.median(X, 0) * centre
    scales = [np.median(sizes[sizes > 0]) if sizes.any() else 1 for sizes in np.abs(X).T]
    return X / scales


def _balanced_design(X: np.ndarray, intercept: bool) -> np.ndarray:
    """Return the standardised columns, after a column of ones for any intercept, with each row scaled to a size of 1.

    Neither rank nor separation depends on the length of a row, so an outlier need not dominate.
    """
    ones = [np.ones(len(X))] if intercept else []
    design = np.column_stack([*ones, standardised(X, centre=intercept)])
    design /= np.maximum(np.abs(design).max(1, keepdims=True), np.finfo(float).tiny)
    return design


def _collinearity(sample: Sample, design: np.ndarray) -> FitError | None:
    """Name the columns of a `_balanced_design` that are collinear at the sample's precision, if there are any."""
    unit_columns = design / np.linalg.norm(design, axis=0)
    _, singular_values, directions = np.linalg.svd(np.linalg.qr(unit_columns, mode="r"))
    # The solver works with the Gram matrix, whose eigenvalues are the squares.
    null_directions = directions[singular_values**2 < 400 * np.finfo(sample.X.dtype).eps]
    if not null_directions.size:
        return None
    involvement = np.abs(null_directions).max(0)[sample.intercept :]
    columns = column_names(sample, involvement > 1e-4)
    return FitError(f"These columns are collinear to {sample.X.dtype} precision: {columns}. Drop one of them.")


def _separation(sample: Sample, design: np.ndarray, y: np.ndarray) -> Separated | None:
    """Name the columns of a `_balanced_design` that separate classes in y, if there are any."""
    codes = sample.class_codes
    if len(codes) > 2 and (len(codes) - 1) * design.shape[1] > _MOST_COEFFICIENTS:
        return None
    own = (y[:, None] == codes).argmax(1)
    direction = _separating_direction(design, own, len(codes), sample.intercept)
    if direction is None:
        return None
    slopes = np.abs(direction[:, sample.intercept :]).max(0)
    columns = column_names(sample, slopes > 1e-7 * np.abs(direction).max())
    if len(codes) == 2:
        return Separated(
            f"The classes are separated, completely or quasi-completely, by the columns {columns}, so no finite fit "
            f"exists. Use firth(), or merge or drop those columns. {RIDGE_ADVICE}"
        )
    classes = _separated_classes(sample, _margins(design, own, direction), own)
    return Separated(
        f"{classes}, completely or quasi-completely, by the columns {columns}, so no finite fit exists. It is enough "
        "that a class never occurs at one level of a category. Merge or drop those classes or columns. "
        f"{RIDGE_ADVICE}"
    )


def _separated_classes(sample: Sample, margins: np.ndarray, own: np.ndarray) -> str:
    """Say which classes are separated, given each row's margin (n, K) over each class and its `own` class (n,)."""
    labels = sample.data_labels.coding.decode(sample.class_codes)
    sizes = np.bincount(own)
    beats = np.array([(margins[own == label] > _LEAST_MARGIN).any(0) for label in range(len(labels))])
    is_apart = beats | beats.T
    from_the_rest = np.flatnonzero(is_apart.sum(1) == len(labels) - 1)
    if from_the_rest.size:
        counts = ["1 row" if size == 1 else f"{size} rows" for size in sizes]
        names = listing(f"{quoted([labels[label]])} ({counts[label]})" for label in from_the_rest)
        subject = f"The class {names} is" if len(from_the_rest) == 1 else f"The classes {names} are each"
        return f"{subject} separated from the rest"
    pairs = (f"{quoted([labels[one]])} from {quoted([labels[other]])}" for one, other in np.argwhere(np.triu(is_apart)))
    return f"Some classes are separated ({listing(pairs)})"


def _margins(design: np.ndarray, own: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Return by how much (n, K) each row's score for its `own` class exceeds that for each class."""
    scores = design @ direction.T
    return scores[np.arange(len(own)), own][:, None] - scores


def _separating_direction(design: np.ndarray, own: np.ndarray, class_count: int, intercept: bool) -> np.ndarray | None:
    """Find coefficients d (K, k) that give each row's `own` class its highest score, or return None if there are none.

    A linear program minimises the sum of |d|, so that few columns and classes are named, subject to margins of at least
    0 with a mean of 1. Its variables are the positive and the negative parts of d. It starts on a few of the margins,
    and adds those that its answer violates.
    """
    n, k = design.shape
    per_round = _ROWS_PER_COEFFICIENT * k * (class_count - 1)
    rivals = np.flatnonzero(own[:, None] != np.arange(class_count))  # Positions among the flattened margins.
    active = rivals[:: max(len(rivals) // per_round, 1)]
    costs = np.where(np.arange(k) < intercept, 1e-3, 1.0)  # The intercept is nearly free.
    mean_margin = ((class_count * np.eye(class_count)[own] - 1).T @ design).reshape(1, -1) / len(rivals)

    def on_class(rows: np.ndarray, labels: np.ndarray) -> sparse.csr_array:
        """Return the matrix that takes the flattened d to the scores of these rows for these classes."""
        positions = k * labels[:, None] + np.arange(k)
        starts = k * np.arange(len(rows) + 1)
        return sparse.csr_array((design[rows].ravel(), positions.ravel(), starts), shape=(len(rows), class_count * k))

    while True:
        rows, labels = np.unravel_index(active, (n, class_count))
        to_margins = on_class(rows, own[rows]) - on_class(rows, labels)
        result = linprog(
            np.tile(costs, 2 * class_count),
            A_ub=sparse.hstack([-to_margins, to_margins]),
            b_ub=np.zeros(len(rows)),
            A_eq=np.hstack([mean_margin, -mean_margin]),
            b_eq=[1],
        )
        if not result.success:
            return None
        direction = np.subtract(*result.x.reshape(2, class_count, k))
        margins = _margins(design, own, direction).ravel()
        violated = np.setdiff1d(np.flatnonzero(margins < -_MARGIN_TOLERANCE), active)
        if not violated.size:
            return direction if margins.min() >= -_MARGIN_TOLERANCE else None
        worst_first = violated[np.argsort(margins[violated])]
        active = np.append(active, worst_first[:per_round])
