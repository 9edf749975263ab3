"""Deciding which values of a column are tied, and from that, which columns are continuous.

A computed column, such as `after - before`, holds 0.1 as several numbers that differ in their last digits. Wherever
ties matter, those must count as one value. `Ranges` measures each column, and says how close two of its cells must be.

Throughout, X is a table (n, p) with weights (n,). A row is present if its weight is positive, and others are ignored.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from . import loops
from .blocks import BlockSum, sum_in_blocks

# Differences this small beside a value, or beside its column's range, are rounding in any column: 450 units in the
# last place of a float64.
_ALWAYS_ROUNDING = 1e-13
# A wider range is taken to come from a wild cell, beside which the real differences would look like rounding.
_WIDEST_RANGE = 1e6
# Larger differences are rounding only if they are this small beside the range. Otherwise they are the column's own
# spread around a large offset, as in a time stamp.
_SHARE_OF_RANGE = 1e-3

# Codes for the narrowest format that holds a number exactly. A column has the largest code of its cells.
_WHOLE_NUMBER = 0.0
_FLOAT32 = 1.0
_FLOAT64 = 2.0


def relative_rounding(dtype: DTypeLike) -> float:
    """Return the relative error of a difference of two numbers that has lost a third of its digits."""
    return float(np.finfo(dtype).eps) ** (2 / 3)


def differs(values: Any, other: Any) -> Any:
    """Return where `values` differ from `other` by more than `relative_rounding`, for JAX or NumPy arrays."""
    return abs(values - other) > relative_rounding(values.dtype) * abs(other)


def _over_rows(X: Array, weights: Array) -> BlockSum:
    """Return `over`, where `over(f, merge)` computes `f(X, weights)` in blocks, and merges or adds the results."""
    return sum_in_blocks(lambda block: block, X, weights, X.shape[1])


class Ranges(NamedTuple):
    """The range and the precision of each column, which together decide what counts as a tie.

    Attributes:
        low: The least value among the rows that are present, (p,).
        high: The greatest value, (p,).
        rounding: The relative error that the column's cells may have, (p,).
    """

    low: Array
    high: Array
    rounding: Array

    @classmethod
    def of(cls, X: Array, weights: Array) -> Self:
        """Measure the columns of a table, in one pass over its rows."""

        def measure(block: Array, block_weights: Array) -> tuple[Array, Array, Array]:
            present = (block_weights > 0)[:, None]
            fits_float32 = lax.reduce_precision(block, exponent_bits=8, mantissa_bits=23) == block
            float_formats = jnp.where(fits_float32, _FLOAT32, _FLOAT64)
            formats = jnp.where(jnp.round(block) == block, _WHOLE_NUMBER, float_formats)
            return (
                jnp.where(present, block, jnp.inf).min(0),
                jnp.where(present, block, -jnp.inf).max(0),
                jnp.where(present, formats, 0).max(0),
            )

        def merge(first: tuple[Array, ...], second: tuple[Array, ...]) -> tuple[Array, ...]:
            lows, highs, formats = zip(first, second, strict=True)
            return jnp.minimum(*lows), jnp.maximum(*highs), jnp.maximum(*formats)

        low, high, formats = _over_rows(X, weights)(measure, merge)
        # Whole numbers are exact, and a column that was computed in float32 keeps that rounding when it is widened.
        zero_or_float32 = formats * relative_rounding(np.float32)
        rounding = jnp.where(formats == _FLOAT64, relative_rounding(np.float64), zero_or_float32)
        return cls(low, high, rounding.astype(X.dtype))

    def tolerance(self, values: Array) -> Array:
        """Return how far a cell may lie from these `values` (..., p) and still be tied with them."""
        length = jnp.maximum(self.high - self.low, 0)
        in_any_column = _ALWAYS_ROUNDING * jnp.maximum(jnp.abs(values), jnp.minimum(length, _WIDEST_RANGE))
        in_this_column = jnp.minimum(self.rounding * jnp.abs(values), _SHARE_OF_RANGE * length)
        return jnp.maximum(in_any_column, in_this_column)

    def deviations(self, X: Array, centre: Array) -> Array:
        """Return `X - centre` for rows (n, p), with zero in the cells that are tied with the centre."""
        deviations = X - centre
        return jnp.where(jnp.abs(deviations) > self.tolerance(centre), deviations, 0)


class _Candidate(NamedTuple):
    """A value that may hold the majority of a column's weight."""

    value: Array
    tolerance: Array  # Values this close are tied with it.
    lead: Array  # The weight of its ties, less the weight of the other values that it has met.


def _vote(one: tuple[Array, ...], other: tuple[Array, ...]) -> _Candidate:
    """Keep the candidate with the larger lead. The leads of tied candidates add up, and those of others cancel."""
    first = _Candidate(*one)
    second = _Candidate(*other)
    tied = jnp.abs(first.value - second.value) <= first.tolerance
    first_leads = first.lead >= second.lead
    return _Candidate(
        value=jnp.where(first_leads, first.value, second.value),
        tolerance=jnp.where(first_leads, first.tolerance, second.tolerance),
        lead=jnp.where(tied, first.lead + second.lead, jnp.abs(first.lead - second.lead)),
    )


def _majority(X: Array, weights: Array, ranges: Ranges) -> Array:
    """Return for each column the value that holds over half the weight, or an arbitrary value if none does.

    This is the majority vote of Boyer and Moore, which needs no sorting.
    """

    def vote_within(block: Array, block_weights: Array) -> _Candidate:
        cells = _Candidate(block, ranges.tolerance(block), jnp.broadcast_to(block_weights[:, None], block.shape))
        zero = loops.varying_like(jnp.zeros((), block.dtype), block)
        return lax.reduce(cells, _Candidate(zero, zero, zero), _vote, (0,))

    return _over_rows(X, weights)(vote_within, _vote).value


def continuous_columns(X: Array, weights: Array, ranges: Ranges) -> Array:
    """Return a mask (p,) of the columns that have more than two values, none of which holds over half the weight."""
    majority = _majority(X, weights, ranges)

    def weigh_cells(block: Array, block_weights: Array) -> list[Array]:
        is_majority = ranges.deviations(block, majority) == 0
        is_interior = (ranges.deviations(block, ranges.low) > 0) & (ranges.deviations(block, ranges.high) < 0)
        return [jnp.where(cells, block_weights[:, None], 0).sum(0) for cells in (is_majority, is_interior)]

    majority_weight, interior_weight = _over_rows(X, weights)(weigh_cells)
    half = weights.sum() * (0.5 + 4 * jnp.finfo(X.dtype).eps)  # The rounding of the sums must not decide a draw.
    return (interior_weight > 0) & (majority_weight <= half)
