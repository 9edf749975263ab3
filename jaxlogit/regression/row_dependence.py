"""Finding the terms whose value for one row depends on the other rows, and so would change with the new data."""

import numpy as np

from ..numerics.status import FitError
from .encoding import EncodedRows, Encoder, TypedFrame
from .syntax import summarises

_PLACES = 6  # A term such as x > x.median() agrees by luck with a chance of one half at each.
_LENGTHS = 1, 4  # Alone, and among neighbours, which lag() needs and which have a quantile of their own.


def dependent_columns(encoder: Encoder, fitted: EncodedRows) -> list[str]:
    """The columns that come out differently when a few training rows are encoded without the rest."""
    plain = {"1", *encoder.reader.kinds}
    computed = [term for term in encoder.spec.terms if not plain.issuperset(f.expr for f in term.factors)]
    if not computed:
        return []
    # A rule for outliers, such as x > x.mean() + 3 * x.std(), changes too few rows for a sample to show it.
    if summarising := [str(term) for term in computed if summarises(term, set(encoder.reader.kinds))]:
        return summarising
    frame, incomplete = encoder.training
    differs = np.zeros(fitted.X.shape[1] + 1, bool)
    for start in fitted.positions[np.linspace(0, len(fitted.positions) - 1, _PLACES, dtype=int)]:
        for window in (slice(start, start + length) for length in _LENGTHS):
            try:
                alone = encoder.encode(TypedFrame(frame[window].reset_index(drop=True), incomplete[window]))
            except FitError:  # Such as bins that follow the rows' range.
                return [str(term) for term in computed]
            if len(alone.positions):
                rows = np.searchsorted(fitted.positions, start + alone.positions).clip(max=len(fitted.positions) - 1)
                differs |= ~np.isclose(_table(alone), _table(fitted, rows), 1e-7, 1e-12).all(0)
    return [name for name, changed in zip([*fitted.X.columns, "the offset"], differs, strict=True) if changed]


def _table(encoded: EncodedRows, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    X = encoded.X.to_numpy()[rows]
    return np.column_stack([X, np.zeros(len(X)) if encoded.offset is None else encoded.offset[rows]])
