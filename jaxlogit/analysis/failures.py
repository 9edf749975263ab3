"""Turning the status code of a failed fit into an error that names the cause, the columns or rows, and the remedy.

Compiled code can report only a code, such as "no finite fit". This file looks in the sample for what lies behind it:

- Bad values, such as NaN, a negative weight or a label too many.
- A fault of the design: too few rows, constant or collinear columns, or separated classes. It is sought first among all
  the rows, and then among those that the estimator's leverage rule kept. The tests are in `design_faults.py`.
- Failing those, values so extreme that the arithmetic gave out.

If nothing is found, the status's own message stands. All this runs in NumPy, and only after a failure. A row is
`present` if its weight is positive, and other rows are ignored.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..distributions.response import SUM_TOLERANCE, Labels
from ..distributions.sample import Sample
from ..estimators.penalty import NO_PENALTY, Penalty
from ..estimators.stage import Found
from ..host.boundary import is_tracing
from ..host.cells import listing, quoted, respellings
from ..host.labels import RowLabels
from ..numerics.status import FitError, Status, largest_value
from .design_faults import column_names, fault_in_rows, standardised, without_rounding

# The failures that bad values in X, y, the weights or the offset cause.
_FAULTS_OF_VALUES = Status.NON_FINITE, Status.NEGATIVE_WEIGHT, Status.BAD_LABELS, Status.ONE_CLASS, Status.MISSING_CLASS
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
# An offset further than this from the median is a mistake. No model has odds of e¹⁰⁰ to one.
_FAR_OFFSET = 100
# With no more rows than this for each column, a robust scatter estimate can collapse onto some of them.
_ROWS_PER_COLUMN = 2


def raise_failure(
    status: Any, distribution: Any = None, kept: Any = None, penalty: Penalty = NO_PENALTY, found: Sequence[Found] = ()
) -> None:
    """Raise a `FitError` if the status code is a failure. Under a JAX transformation, do nothing.

    Args:
        status: The code that compiled code returned, where 0 is success.
        distribution: What was fitted. If it is a `Sample`, the cause is sought in it.
        kept: Whether the leverage rule kept each row, if that is known. It may go on into rows of padding.
        penalty: The estimator's penalty. A penalised column cannot be the cause.
        found: What the search of each stage found, which may add to the message how far it got.
    """
    if is_tracing() or status == 0:
        return
    failure = Status(int(status))
    if isinstance(distribution, Sample):
        kept_rows = None if kept is None else np.asarray(kept)[: len(distribution.X)]
        error = _explained(failure, distribution, kept_rows, penalty)
    else:
        error = FitError(failure.message)
    sentences = [str(error), *(stage.progress() for stage in found)]
    raise type(error)(" ".join(sentence for sentence in sentences if sentence))


def _explained(status: Status, sample: Sample, kept: np.ndarray | None, penalty: Penalty) -> FitError:
    """Return the error for a failed fit. `kept` marks the rows that a leverage rule left in, if there is one."""
    weights = np.ones(len(sample.X)) if sample.weights is None else np.asarray(sample.weights)
    if status in _FAULTS_OF_VALUES:
        return FitError(_bad_numbers(sample, weights) or _bad_labels(sample, weights) or status.message)
    if status not in _FAULTS_OF_DESIGN:
        return FitError(status.message)
    if sample.soft:
        repeated = None if kept is None else kept.repeat(sample.class_count)
        return _explained(status, _with_hard_labels(sample, weights), repeated, penalty)

    present = weights > 0
    may_lack_rows = status in (Status.SMALL_CLASS, Status.NO_SCATTER) and sample.class_count > 2
    if may_lack_rows and (message := _small_classes(sample, weights)):
        return FitError(f"{status.message} {message}")
    error = _fault_of_design(status, _unpenalised_columns(sample, penalty), present, kept)
    if error is None:
        message = _extreme_values(sample, present)
        if status in (Status.SINGULAR, Status.NO_FINITE_FIT):
            message = message or _extreme_offsets(sample, present) or _too_few_digits(sample)
        if message is None:
            return FitError(status.message)
        error = FitError(message)
    if status in (Status.NO_ROOT, Status.JUMP):  # These may be the fault of the equations, whatever the data are.
        return type(error)(f"{status.message} The data may be the cause. {error}")
    return error


def _row_names(sample: Sample, mask: np.ndarray) -> str:
    """List the rows that the mask marks, by the user's names for them."""
    return sample.data_labels.rows.listing(np.flatnonzero(mask))


def _bad_numbers(sample: Sample, weights: np.ndarray) -> str | None:
    """Describe the first kind of number in the sample that no fit can use, or return None if there is none."""
    present = weights > 0
    limit = largest_value(sample.X.dtype)

    def is_unusable(values: Any) -> np.ndarray:
        return ~(np.abs(np.asarray(values)) <= limit)  # This is true for NaN too.

    if (rows := ~np.isfinite(weights)).any():
        return f"The weights are non-finite in rows {_row_names(sample, rows)}."
    if (cells := is_unusable(sample.X) & present[:, None]).any():
        return (
            f"X is non-finite, or beyond {limit:.0e}, in columns {column_names(sample, cells.any(0))} at rows "
            f"{_row_names(sample, cells.any(1))}. Remove those rows, give them weight zero, or fill them in."
        )
    for subject, values in (("labels are", sample.y), ("offset is", sample.offset)):
        if values is not None and (rows := is_unusable(values).reshape(len(present), -1).any(1) & present).any():
            return f"The {subject} missing or non-finite in rows {_row_names(sample, rows)}. Remove them."
    if (rows := weights < 0).any():
        return f"The weights are negative in rows {_row_names(sample, rows)}. Weights are row counts."
    if not sample.soft:
        return None
    targets = np.asarray(sample.y).reshape(len(present), -1)
    if (rows := (np.abs(targets - 0.5) > 0.5).any(1) & present).any():
        return f"Soft targets must lie between 0 and 1, and do not in rows {_row_names(sample, rows)}."
    if sample.class_count > 2 and (rows := (np.abs(targets.sum(1) - 1) > SUM_TOLERANCE) & present).any():
        return f"Each row's soft targets must sum to one, and do not in rows {_row_names(sample, rows)}."
    return None


def _bad_labels(sample: Sample, weights: np.ndarray) -> str | None:
    """Say why y does not hold each class and no other, or return None if it does. `sample.y` holds numeric codes."""
    if sample.soft:
        sample = _with_hard_labels(sample, weights)
        weights = np.asarray(sample.weights)
    present = weights > 0
    coding = sample.data_labels.coding
    codes, counts = np.unique(np.asarray(sample.y)[present], return_counts=True)
    labels = coding.decode(codes)
    are_numbers = coding.categories is None  # Then the codes are the user's own values.
    if len(codes) == 0:
        return "Every weight is zero, so there are no rows of any class."
    if isinstance(sample.response, Labels) and sample.response.order is not None:
        return _unlisted_or_absent_classes(sample, present, codes)
    if are_numbers and ((codes >= 0) & (codes <= 1)).all() and (codes % 1).any():
        return (
            f"y holds proportions or soft targets, such as {codes[codes % 1 > 0][0]:g}, and not labels. For successes "
            "out of trials, use regress with trials= or cbind(successes, failures). Otherwise pass soft=True to fit."
        )
    expected = "two" if sample.class_count == 2 else sample.class_count
    if len(codes) > sample.class_count:
        rarer_codes = codes[np.argsort(-counts)[sample.class_count :]]
        remedy = f"Recode or remove them. If they are classes, pass classes={len(codes)} to fit, regress or Sample."
        if are_numbers and not (codes % 1).any() and codes.min() >= 0 and sample.class_count == 2:
            remedy += " If y counts successes, use regress with trials=."
        if spellings := respellings(labels):
            remedy = f"The labels {quoted(spellings)} differ only in letter case or spaces. Spell them alike."
        return (
            f"y must hold {expected} labels, but holds {len(codes)}: {quoted(labels)}. "
            f"The rarer ones are in rows {_row_names(sample, np.isin(sample.y, rarer_codes) & present)}. {remedy}"
        )
    if len(codes) == sample.class_count:
        return None
    if sample.class_count == 2:
        return f"All rows belong to one class, {labels[0]}. Both classes are needed."
    return f"y must hold {expected} labels, as classes= says, but the rows with any weight hold only {quoted(labels)}."


def _unlisted_or_absent_classes(sample: Sample, present: np.ndarray, codes: np.ndarray) -> str | None:
    """Compare the `codes` of the rows that are present with those of the classes that the user listed."""
    decode = sample.data_labels.coding.decode
    listed = sample.class_codes
    if (unlisted := np.setdiff1d(codes, listed)).size:
        rows = _row_names(sample, np.isin(sample.y, unlisted) & present)
        return (
            f"The labels {quoted(decode(unlisted))} in rows {rows} are not among the classes {quoted(decode(listed))}."
        )
    if not (absent := np.setdiff1d(listed, codes)).size:
        return None
    if len(codes) == 1:
        return f"All rows belong to one class, {decode(codes)[0]}. Rows of {quoted(decode(absent))} are needed too."
    return f"There are no rows of the classes {quoted(decode(absent))}. Leave them out of classes=."


def _small_classes(sample: Sample, weights: np.ndarray) -> str | None:
    """Name the classes that have too few rows for a scatter estimate of their own, if there are any."""
    codes = sample.class_codes
    sizes = np.array([weights[np.asarray(sample.y) == code].sum() for code in codes])
    is_small = sizes <= _ROWS_PER_COLUMN * (sample.width + 1)
    if not is_small.any():
        return None
    labels = sample.data_labels.coding.decode(codes[is_small])
    counts = (f"{quoted([label])} has {size:g}" for label, size in zip(labels, sizes[is_small], strict=True))
    return f"These classes have few rows for {sample.width} columns: {listing(counts)}."


def _with_hard_labels(sample: Sample, weights: np.ndarray) -> Sample:
    """Split each row with soft targets into one for each label. All keep the name of the whole."""
    count = sample.class_count
    origins = np.arange(len(weights)).repeat(count)
    names = sample.data_labels.rows.labels
    y = np.asarray(sample.y)
    shares = np.column_stack([1 - y, y]) if count == 2 else y
    return sample.replace(
        X=np.asarray(sample.X)[origins],
        y=np.tile(sample.class_codes, len(weights)),
        weights=weights[origins] * shares.ravel(),
        offset=None if sample.offset is None else np.asarray(sample.offset)[origins],
        response=Labels(tuple(sample.class_codes)),
        data_labels=sample.data_labels._replace(rows=RowLabels(origins if names is None else names[origins])),
    )


def _unpenalised_columns(sample: Sample, penalty: Penalty) -> Sample:
    """Return the sample with only its columns without a penalty. Only those can be collinear or separate classes."""
    is_free = ~penalty.shrinks(sample.width)
    names = tuple(np.array(sample.data_labels.columns(sample.width))[is_free].tolist())
    return sample.replace(X=np.asarray(sample.X)[:, is_free], data_labels=sample.data_labels._replace(names=names))


def _fault_of_design(status: Status, sample: Sample, present: np.ndarray, kept: np.ndarray | None) -> FitError | None:
    """Show why the rows that are present have no fit, or else why those that were kept have none. Else return None."""
    # These two come from a scatter estimate, to which neither separation nor the rejected rows matter.
    is_logistic_failure = status not in (Status.NO_SCATTER, Status.SMALL_CLASS)
    error = fault_in_rows(sample, present, check_separation=is_logistic_failure)
    if error is not None or not is_logistic_failure or kept is None:
        return error

    rejected = present & ~kept
    if not rejected.any():
        return None
    remaining = present & ~rejected
    if (lost := np.setdiff1d(sample.class_codes, np.asarray(sample.y)[remaining])).size:
        labels = quoted(sample.data_labels.coding.decode(lost))
        subject = "One class is" if len(lost) == 1 else "Whole classes are"
        error = FitError(f"{subject} gone: {labels}. robust() keeps a small class that lies far from the others.")
    else:
        error = fault_in_rows(sample, remaining, check_separation=True)
    if error is None:
        return None
    return type(error)(
        f"The leverage rule rejected {rejected.sum()} of {present.sum()} rows, which leaves no fit. {error} "
        f"The rejected rows are {_row_names(sample, rejected)}."
    )


def _extreme_values(sample: Sample, present: np.ndarray) -> str | None:
    """Describe the values of X that lie too far out for the sample's precision, or return None if there are none."""
    X = without_rounding(np.asarray(sample.X, float)[present])
    sizes = np.abs(standardised(X, centre=True))
    is_extreme = sizes > np.finfo(sample.X.dtype).eps ** -0.4  # About 2e6 in float64, and 600 in float32.
    if not is_extreme.any():
        return None
    columns = column_names(sample, is_extreme.any(0))
    rows = sample.data_labels.rows.listing(np.flatnonzero(present)[is_extreme.any(1)])
    return (
        f"Columns {columns} hold values up to {sizes.max():.0e} typical deviations out, in rows {rows}. "
        "That is beyond the range of this estimator. Use robust(), which rejects such rows, or correct them."
    )


def _extreme_offsets(sample: Sample, present: np.ndarray) -> str | None:
    """Describe the offsets that are too large to be log odds, or return None if there are none."""
    if sample.offset is None:
        return None
    offset = np.asarray(sample.offset, float)
    distances = np.where(present, np.abs(offset - np.median(offset[present])), 0)
    is_far = distances > _FAR_OFFSET
    if not is_far.any():
        return None
    return (
        f"The offset lies up to {distances.max():.0e} from its median, in rows {_row_names(sample, is_far)}. "
        "An offset is in log odds, so those rows' probabilities are 0 or 1. For an exposure, give its logarithm. "
        "Remove rows that hold a code for a missing value."
    )


def _too_few_digits(sample: Sample) -> str | None:
    """Blame the precision if the data are in float32. It is the cause that is left when no other is found."""
    if sample.X.dtype != np.float32:
        return None
    return (
        "The fit is too steep, or its columns too nearly collinear, for float32: no fault was found in the data. Use "
        "float64, by passing NumPy arrays or under jax.enable_x64(True)."
    )
