"""Showing why some rows have no unique, finite logistic fit.

They may be too few, their columns may be constant or collinear, or their classes may be separated. Collinearity is
found by a singular value decomposition, and separation by a linear program. This runs in NumPy, after a fit has failed.
"""

import numpy as np
lazy from scipy.optimize import linprog  # Lazy, since it takes longer to import than the package.

from ..distributions.sample import Sample
from ..host.cells import listing
from ..numerics.status import RIDGE_ADVICE, FitError
from ..numerics.ties import differs

# In the search for separation, a row may lie so far on the wrong side through rounding.
_MARGIN_TOLERANCE = 1e-9
# That search starts with about this many rows for each coefficient, and adds up to this many in each round.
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
        return FitError(
            f"There are too few rows: {n} for {coefficient_count} coefficients. Drop columns. {RIDGE_ADVICE}"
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
    """Name the columns of a `_balanced_design` that separate the two classes in y, if there are any."""
    signed_rows = design * np.where(y == y.max(), 1, -1)[:, None]
    direction = _separating_direction(signed_rows, sample.intercept)
    if direction is None:
        return None
    slopes = direction[sample.intercept :]
    columns = column_names(sample, np.abs(slopes) > 1e-7 * np.abs(direction).max())
    return Separated(
        f"The classes are separated, completely or quasi-completely, by the columns {columns}, so no finite fit "
        f"exists. Use firth(), or merge or drop those columns. {RIDGE_ADVICE}"
    )


def _separating_direction(signed_rows: np.ndarray, intercept: bool) -> np.ndarray | None:
    """Find coefficients d (k,) that put no row on the wrong side of their boundary, or return None if there are none.

    A row's margin is its signed row times d, where the sign is that of its class. A linear program minimises the sum of
    |d|, so that few columns are named, subject to margins of at least 0 with a mean of 1. Its variables are the
    positive and the negative parts of d. It starts on a few of the n rows, and adds those that its answer violates.
    """
    n, k = signed_rows.shape
    rows_per_round = _ROWS_PER_COEFFICIENT * k
    active = np.arange(0, n, max(n // rows_per_round, 1))
    costs = np.where(np.arange(k) < intercept, 1e-3, 1.0)  # The intercept is nearly free.
    mean_row = signed_rows.mean(0)[None]
    while True:
        rows = signed_rows[active]
        result = linprog(
            np.tile(costs, 2),
            A_ub=np.hstack([-rows, rows]),
            b_ub=np.zeros(len(rows)),
            A_eq=np.hstack([mean_row, -mean_row]),
            b_eq=[1],
        )
        if not result.success:
            return None
        direction = result.x[:k] - result.x[k:]
        margins = signed_rows @ direction
        violated = np.setdiff1d(np.flatnonzero(margins < -_MARGIN_TOLERANCE), active)
        if not violated.size:
            return direction if margins.min() >= -_MARGIN_TOLERANCE else None
        worst_first = violated[np.argsort(margins[violated])]
        active = np.append(active, worst_first[:rows_per_round])
