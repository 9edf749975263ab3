"""Which values of a column count as equal.

A computed column, such as `after - before`, holds 0.1 as several numbers that differ in their last digits. Wherever
ties matter, those are one value.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from . import loops
from .blocks import sum_in_blocks

# Differences this small beside a value, or beside its column's range, are rounding in any column: 450 units in the
# last place of a float64.
_ALWAYS_ROUNDING = 1e-13
# A wider range is taken to come from a wild cell, beside which the real differences would look like rounding.
_WIDEST_RANGE = 1e6
# Larger differences are rounding only if they are this small beside the range. Otherwise they are the column's own
# spread around a large offset, as in a time stamp.
_SHARE_OF_RANGE = 1e-3


def relative_rounding(dtype: Any) -> float:
    """The relative error of a difference of two numbers that has lost a third of its digits."""
    return float(np.finfo(dtype).eps) ** (2 / 3)


def differs(values: Any, other: Any) -> Any:
    """Whether `values` differ from `other` by more than `relative_rounding`, for JAX or NumPy arrays."""
    return abs(values - other) > relative_rounding(values.dtype) * abs(other)


class Ranges(NamedTuple):
    """The ends of each column among the rows that are present, and the relative rounding of its cells."""

    low: Array
    high: Array
    rounding: Array

    @classmethod
    def of(cls, X: Array, weights: Array) -> Self:
        def block(X: Array, weights: Array) -> tuple[Array, Array, Array]:
            present = (weights > 0)[:, None]
            fits_float32 = lax.reduce_precision(X, exponent_bits=8, mantissa_bits=23) == X
            digits = jnp.where(jnp.round(X) == X, 0.0, jnp.where(fits_float32, 1.0, 2.0))
            return (
                jnp.where(present, X, jnp.inf).min(0),
                jnp.where(present, X, -jnp.inf).max(0),
                jnp.where(present, digits, 0).max(0),
            )

        def merge(a: tuple[Array, ...], b: tuple[Array, ...]) -> tuple[Array, ...]:
            return jnp.minimum(a[0], b[0]), jnp.maximum(a[1], b[1]), jnp.maximum(a[2], b[2])

        low, high, digits = sum_in_blocks(lambda X: X, X, weights, X.shape[1])(block, merge)
        # Whole numbers are exact, and a column that was computed in float32 keeps that rounding when it is widened.
        rounding = jnp.where(digits == 2, relative_rounding(np.float64), digits * relative_rounding(np.float32))
        return cls(low, high, rounding.astype(X.dtype))

    def tolerance(self, values: Array) -> Array:
        """How far a cell may lie from these `values` (..., p) and still be tied with them."""
        length = jnp.maximum(self.high - self.low, 0)
        always = _ALWAYS_ROUNDING * jnp.maximum(jnp.abs(values), jnp.minimum(length, _WIDEST_RANGE))
        return jnp.maximum(always, jnp.minimum(self.rounding * jnp.abs(values), _SHARE_OF_RANGE * length))

    def deviations(self, X: Array, centre: Array) -> Array:
        """`X - centre` for rows (n, p), with zero in the cells that are tied with the centre."""
        deviations = X - centre
        return jnp.where(jnp.abs(deviations) > self.tolerance(centre), deviations, 0)


class _Candidate(NamedTuple):
    value: Array
    tolerance: Array
    lead: Array  # The weight of its ties, less the weight of the other values that it has met.


def _vote(a: tuple[Array, ...], b: tuple[Array, ...]) -> _Candidate:
    first, second = _Candidate(*a), _Candidate(*b)
    tied = jnp.abs(first.value - second.value) <= first.tolerance
    first_leads = first.lead >= second.lead
    return _Candidate(
        value=jnp.where(first_leads, first.value, second.value),
        tolerance=jnp.where(first_leads, first.tolerance, second.tolerance),
        lead=jnp.where(tied, first.lead + second.lead, jnp.abs(first.lead - second.lead)),
    )


def _majority(X: Array, weights: Array, ranges: Ranges) -> Array:
    """For each column, the value that holds over half the weight if one does, by the vote of Boyer and Moore."""

    def block(X: Array, weights: Array) -> _Candidate:
        cells = _Candidate(X, ranges.tolerance(X), jnp.broadcast_to(weights[:, None], X.shape))
        zero = loops.varying_like(jnp.zeros((), X.dtype), X)
        return lax.reduce(cells, _Candidate(zero, zero, zero), _vote, (0,))

    return sum_in_blocks(lambda X: X, X, weights, X.shape[1])(block, _vote).value


def continuous_columns(X: Array, weights: Array, ranges: Ranges) -> Array:
    """Which columns have more than two values, none of which holds more than half the weight."""
    common = _majority(X, weights, ranges)

    def weights_of(X: Array, weights: Array) -> list[Array]:
        tied = ranges.deviations(X, common) == 0
        between = (ranges.deviations(X, ranges.low) > 0) & (ranges.deviations(X, ranges.high) < 0)
        return [jnp.where(cells, weights[:, None], 0).sum(0) for cells in (tied, between)]

    tied, between = sum_in_blocks(lambda X: X, X, weights, X.shape[1])(weights_of)
    half = weights.sum() * (0.5 + 4 * jnp.finfo(X.dtype).eps)  # The rounding of the sums must not decide a draw.
    return (between > 0) & (tied <= half)
