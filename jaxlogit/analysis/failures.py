"""Turning a failure status into an error that names the cause, the columns or rows, and the remedy.

This runs on the host, and only after a failure.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from scipy.optimize import linprog  # Lazy, since it takes longer to import than the package.

from ..distributions.response import LABELS
from ..distributions.sample import Sample
from ..estimators.penalty import NO_PENALTY, Penalty
from ..estimators.stage import Found
from ..host.boundary import is_tracing
from ..host.cells import listing, quoted, respellings
from ..host.labels import RowLabels
from ..numerics.status import RIDGE_ADVICE, FitError, Status, largest_value
from ..numerics.ties import differs

_FAULTS_OF_VALUES = Status.NON_FINITE, Status.NEGATIVE_WEIGHT, Status.BAD_LABELS, Status.ONE_CLASS
# The failures that too few rows, collinear columns or separated classes can cause.
_FAULTS_OF_DESIGN = (
    Status.SINGULAR,
    Status.NO_FINITE_FIT,
    Status.NO_SCATTER,
    Status.UNIDENTIFIED,
    Status.SMALL_CLASS,
    Status.BAD_LOSS,
    Status.NO_ROOT,
    Status.JUMP,
)
_FAR_OFFSET = 100  # From the median. No model has odds of e¹⁰⁰ to one.


class Separated(FitError):
    """The classes are separated, to which a caller that knows the columns' meaning can add the cause."""


def raise_failure(
    status: Any, distribution: Any = None, kept: Any = None, penalty: Penalty = NO_PENALTY, found: Sequence[Found] = ()
) -> None:
    """Outside transformations, raise for a failed `status`.

    The cause is sought in the `distribution` if it is a `Sample`, of which a leverage rule has `kept` some rows. What
    the searches have `found` says how far they got.
    """
    if is_tracing() or status == 0:
        return
    if isinstance(distribution, Sample):
        kept = None if kept is None else np.asarray(kept)[: len(distribution.X)]
        error = explain(Status(int(status)), distribution, kept, penalty)
    else:
        error = FitError(Status(int(status)).message)
    raise type(error)(" ".join(filter(None, [str(error), *(own.progress() for own in found)])))


def explain(status: Status, sample: Sample, kept: Any, penalty: Penalty) -> FitError:
    """Return the error for a failed fit. `kept` marks the rows that a leverage rule left in, if there is one."""
    weights = np.ones(len(sample.X)) if sample.weights is None else np.asarray(sample.weights)
    if status in _FAULTS_OF_VALUES:
        return FitError(_bad_values(sample, weights) or status.message)
    if status not in _FAULTS_OF_DESIGN:
        return FitError(status.message)
    if sample.soft:
        return explain(status, *_hardened(sample, weights, kept), penalty)

    present = weights > 0
    error = _fault_of_design(status, _unpenalised(sample, penalty), present, kept)
    if error is None:
        message = _extreme_values(sample, present)
        if status in (Status.SINGULAR, Status.NO_FINITE_FIT):
            message = message or _extreme_offsets(sample, present) or _too_few_digits(sample)
        if message is None:
            return FitError(status.message)
        error = FitError(message)
    if status in (Status.NO_ROOT, Status.JUMP):
        return type(error)(f"{status.message} The data may be the cause. {error}")
    return error


def _fault_of_design(status: Status, sample: Sample, present: np.ndarray, kept: Any) -> FitError | None:
    """Show why the rows that are present have no fit, or else why those that were kept have none."""
    is_logistic = status not in (Status.NO_SCATTER, Status.SMALL_CLASS)
    error = _no_fit(sample, present, is_logistic)
    if error is not None or not is_logistic or kept is None:
        return error
    dropped = present & ~np.asarray(kept)
    if not dropped.any():
        return None
    if len(np.unique(np.asarray(sample.y)[present & ~dropped])) < 2:
        error = FitError("One class is gone. robust() keeps a small class that lies far from the other.")
    else:
        error = _no_fit(sample, present & ~dropped, is_logistic)
    if error is None:
        return None
    rows = sample.data_labels.rows.listing(np.flatnonzero(dropped))
    return type(error)(
        f"The leverage rule rejected {dropped.sum()} of {present.sum()} rows, which leaves no fit. {error} "
        f"The rejected rows are {rows}."
    )


def _bad_values(sample: Sample, weights: np.ndarray) -> str | None:
    present, limit = weights > 0, largest_value(sample.X.dtype)
    if (rows := np.flatnonzero(~np.isfinite(weights))).size:
        return f"The weights are non-finite in rows {sample.data_labels.rows.listing(rows)}."
    cells = ~(np.abs(np.asarray(sample.X)) <= limit) & present[:, None]
    if cells.any():
        columns, where = _named(sample, cells.any(0)), sample.data_labels.rows.listing(np.flatnonzero(cells.any(1)))
        return (
            f"X is non-finite, or beyond {limit:.0e}, in columns {columns} at rows {where}. "
            "Remove those rows, give them weight zero, or fill them in."
        )
    for name, values in (("labels are", sample.y), ("offset is", sample.offset)):
        if values is not None and (rows := np.flatnonzero(~(np.abs(np.asarray(values)) <= limit) & present)).size:
            return f"The {name} missing or non-finite in rows {sample.data_labels.rows.listing(rows)}. Remove them."
    if (rows := np.flatnonzero(weights < 0)).size:
        return f"The weights are negative in rows {sample.data_labels.rows.listing(rows)}. Weights are row counts."
    if sample.soft and (rows := np.flatnonzero((np.abs(np.asarray(sample.y) - 0.5) > 0.5) & present)).size:
        return f"Soft targets must lie between 0 and 1, and do not in rows {sample.data_labels.rows.listing(rows)}."
    codes, counts = np.unique(np.asarray(sample.y)[present], return_counts=True)
    labels = sample.data_labels.coding.decode(codes)
    if sample.data_labels.coding.categories is None and ((codes >= 0) & (codes <= 1)).all() and (codes % 1).any():
        return (
            f"y holds proportions or soft targets, such as {codes[codes % 1 > 0][0]:g}, and not labels. For successes "
            "out of trials, use regress with trials= or cbind(successes, failures). Otherwise pass soft=True to fit."
        )
    if len(codes) > 2:
        rows = np.flatnonzero(np.isin(sample.y, codes[np.argsort(-counts)[2:]]) & present)
        remedy = "Recode or remove them."
        if sample.data_labels.coding.categories is None and not (codes % 1).any() and codes.min() >= 0:
            remedy += " If y counts successes, use regress with trials=."
        if spellings := respellings(labels):
            remedy = f"The labels {quoted(spellings)} differ only in letter case or spaces. Spell them alike."
        return (
            f"y must hold two labels, but holds {len(codes)}: {quoted(labels)}. "
            f"The rarer ones are in rows {sample.data_labels.rows.listing(rows)}. {remedy}"
        )
    if len(codes) == 0:
        return "Every weight is zero, so there are no rows of either class."
    return f"All rows belong to one class, {labels[0]}. Both classes are needed." if len(codes) == 1 else None


def _named(sample: Sample, mask: Sequence[bool] | np.ndarray) -> str:
    return listing(
        [name for name, chosen in zip(sample.data_labels.columns(sample.width), mask, strict=True) if chosen], most=20
    )


def _hardened(sample: Sample, weights: np.ndarray, kept: Any) -> tuple[Sample, Any]:
    """Each soft row as one of each class, under its own name."""
    rows, y = np.arange(len(weights)).repeat(2), np.tile([0.0, 1.0], len(weights))
    shares = np.abs(1 - y - np.asarray(sample.y)[rows])
    twice = sample.replace(X=np.asarray(sample.X)[rows], y=y, weights=weights[rows] * shares, response=LABELS)
    return twice.replace(data_labels=sample.data_labels._replace(rows=RowLabels(rows))), None if kept is None else kept[
        rows
    ]


def _unpenalised(sample: Sample, penalty: Penalty) -> Sample:
    """Only the columns without a penalty can be collinear or separate the classes."""
    free = penalty.strengths(sample.width) == 0
    names = tuple(np.array(sample.data_labels.columns(sample.width))[free].tolist())
    return sample.replace(X=np.asarray(sample.X)[:, free], data_labels=sample.data_labels._replace(names=names))


def _without_rounding(X: np.ndarray) -> np.ndarray:
    """The same cells, of which those that differ from their column's median only by rounding now equal it."""
    medians = np.median(X, 0)
    return np.where(differs(X, medians), X, medians)


def _standardised(X: np.ndarray, centre: bool) -> np.ndarray:
    X = X - np.median(X, 0) * centre
    return X / [np.median(column[column > 0]) if column.any() else 1 for column in np.abs(X).T]


def _no_fit(sample: Sample, rows: np.ndarray, separation: bool) -> FitError | None:
    """Why the given rows have no unique finite fit, if that can be shown."""
    X, y, intercept = _without_rounding(np.asarray(sample.X, float)[rows]), np.asarray(sample.y)[rows], sample.intercept
    n, k = len(X), X.shape[1] + intercept
    if not X.shape[1]:
        return None
    if n <= k:
        return FitError(f"There are too few rows: {n} for {k} coefficients. Drop columns. {RIDGE_ADVICE}")
    if (constant := X.max(0) == X.min(0) if intercept else ~X.any(0)).any():
        return FitError(
            f"These columns are constant: {_named(sample, constant)}. Drop them; the intercept is added for you."
        )
    # Neither rank nor separation depends on the length of a row, so an outlier need not dominate.
    design = np.column_stack([np.ones(n)] * intercept + [_standardised(X, intercept)])
    design /= np.maximum(np.abs(design).max(1, keepdims=True), np.finfo(float).tiny)
    unit = design / np.linalg.norm(design, axis=0)
    values, vectors = np.linalg.svd(np.linalg.qr(unit, mode="r"))[1:]
    if (null := vectors[values**2 < 400 * np.finfo(sample.X.dtype).eps]).size:
        columns = _named(sample, np.abs(null).max(0)[intercept:] > 1e-4)
        return FitError(f"These columns are collinear to {sample.X.dtype} precision: {columns}. Drop one of them.")
    signed = design * np.where(y == y.max(), 1, -1)[:, None]
    direction = _separating_direction(signed, intercept) if separation else None
    if direction is None:
        return None
    columns = _named(sample, np.abs(direction[intercept:]) > 1e-7 * np.abs(direction).max())
    return Separated(
        f"The classes are separated, completely or quasi-completely, by the columns {columns}, so no finite fit "
        f"exists. Use firth(), or merge or drop those columns. {RIDGE_ADVICE}"
    )


def _separating_direction(signed: np.ndarray, intercept: bool) -> np.ndarray | None:
    """A sparse d with signed·d ≥ 0 and mean 1, by a linear program that adds rows as they are violated."""
    n, k = signed.shape
    active, cost = np.arange(0, n, max(n // (20 * k), 1)), np.where(np.arange(k) < intercept, 1e-3, 1.0)
    total = signed.mean(0)[None]
    while True:
        rows = signed[active]
        result = linprog(
            np.tile(cost, 2), np.hstack([-rows, rows]), np.zeros(len(rows)), np.hstack([total, -total]), [1]
        )
        if not result.success:
            return None
        direction = result.x[:k] - result.x[k:]
        margins = signed @ direction
        violated = np.setdiff1d(np.flatnonzero(margins < -1e-9), active)
        if not violated.size:
            return direction if margins.min() >= -1e-9 else None
        active = np.append(active, violated[np.argsort(margins[violated])[: 20 * k]])


def _too_few_digits(sample: Sample) -> str | None:
    """The cause that is left for float32 data when no other is found."""
    if sample.X.dtype != np.float32:
        return None
    return (
        "The fit is too steep, or its columns too nearly collinear, for float32: no fault was found in the data. Use "
        "float64, by passing NumPy arrays or under jax.enable_x64(True)."
    )


def _extreme_offsets(sample: Sample, present: np.ndarray) -> str | None:
    if sample.offset is None:
        return None
    offset = np.asarray(sample.offset, float)
    distance = np.where(present, np.abs(offset - np.median(offset[present])), 0)
    if not (rows := np.flatnonzero(distance > _FAR_OFFSET)).size:
        return None
    return (
        f"The offset lies up to {distance.max():.0e} from its median, in rows {sample.data_labels.rows.listing(rows)}. "
        "An offset is in log odds, so those rows' probabilities are 0 or 1. For an exposure, give its logarithm. "
        "Remove rows that hold a code for a missing value."
    )


def _extreme_values(sample: Sample, present: np.ndarray) -> str | None:
    size = np.abs(_standardised(_without_rounding(np.asarray(sample.X, float)[present]), True))
    cells = size > np.finfo(sample.X.dtype).eps ** -0.4
    if not cells.any():
        return None
    return (
        f"Columns {_named(sample, cells.any(0))} hold values up to {size.max():.0e} typical deviations out, in rows "
        f"{sample.data_labels.rows.listing(np.flatnonzero(present)[cells.any(1)])}. "
        "That is beyond the range of this estimator. Use robust(), which rejects such rows, or correct them."
    )
