"""Finding the terms whose value for one row depends on the other rows.

A term such as `I(x - x.mean())` can be fitted, but on new data it would subtract their mean and so mean something else.
Predictions for new data and marginal effects refuse such terms. They are found in two ways: from the methods that their
code calls, and by encoding a few training rows without the rest and seeing whether their values change.
"""

import numpy as np

from ..numerics.status import FitError
from .encoding import EncodedRows, Encoder, TypedFrame
from .syntax import summarises_a_column

# Rows are tried at this many places. A term such as x > x.median() agrees by luck with a chance of one half at each.
_PLACES = 6
# A row is tried alone, and then among neighbours, which lag() needs and which have a quantile of their own.
_WINDOW_LENGTHS = (1, 4)


def dependent_columns(encoder: Encoder, fitted: EncodedRows) -> list[str]:
    """Return the names of the design's columns, or of whole terms, that depend on the other rows.

    Args:
        encoder: The formula's encoder.
        fitted: What it made of the training data.
    """
    column_names = set(encoder.reader.types)
    plain_factors = {"1", *column_names}
    computed_terms = [
        term for term in encoder.spec.terms if any(factor.expr not in plain_factors for factor in term.factors)
    ]
    if not computed_terms:
        return []
    # A rule for outliers, such as x > x.mean() + 3 * x.std(), changes too few rows for a trial to show it.
    if summarising := [str(term) for term in computed_terms if summarises_a_column(term, column_names)]:
        return summarising
    try:
        changed = _changes_in_windows(encoder, fitted)
    except FitError:  # A few rows cannot be encoded alone, as with bins that follow the rows' range.
        return [str(term) for term in computed_terms]
    return [name for name, has_changed in zip([*fitted.X.columns, "the offset"], changed, strict=True) if has_changed]


def _changes_in_windows(encoder: Encoder, fitted: EncodedRows) -> np.ndarray:
    """Return whether each column, and last the offset, changes when short runs of rows are encoded by themselves."""
    frame, incomplete = encoder.training
    last_row = len(fitted.positions) - 1
    changed = np.zeros(fitted.X.shape[1] + 1, bool)
    for start in fitted.positions[np.linspace(0, last_row, _PLACES, dtype=int)]:
        for length in _WINDOW_LENGTHS:
            window = slice(start, start + length)
            alone = encoder.encode(TypedFrame(frame[window].reset_index(drop=True), incomplete[window]))
            if len(alone.positions):
                same_rows = np.searchsorted(fitted.positions, start + alone.positions).clip(max=last_row)
                agrees = np.isclose(_with_offset(alone), _with_offset(fitted, same_rows), rtol=1e-7, atol=1e-12)
                changed |= ~agrees.all(0)
    return changed


def _with_offset(encoded: EncodedRows, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Return some rows of the design, with their offset as a last column."""
    X = encoded.X.to_numpy()[rows]
    offset = np.zeros(len(X)) if encoded.offset is None else encoded.offset[rows]
    return np.column_stack([X, offset])
