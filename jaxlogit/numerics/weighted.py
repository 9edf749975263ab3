"""Medians, quantiles and other order statistics of weighted rows.

Nothing is sorted, since that would move sharded rows between devices. An order statistic is found instead by guessing
a value and summing the weight at or below it, again and again. A row is present if its weight is positive.

Most functions get the data as a function `over`, from `blocks.sum_in_blocks` or `as_one_block`. `over(f)` calls
`f(values, weights)` on each block of rows and adds the results, and `over(f, merge)` combines them by `merge`. The rows
lie along the last axis of the values. Any axes before it hold separate problems, which are solved together.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from . import loops
from .blocks import BlockSum
from .linalg import epsilon
from .ties import Ranges

_PROBES_PER_ROUND = 7  # A round ends by snapping the bracket to the data, which costs about as much as three probes.
_MARGIN = 1 / 64  # A probe keeps this share of the bracket away from its ends, so that both of them close in.


def total_weight(over: BlockSum, chosen: Callable[[Array], Array]) -> Array:
    """Return the total weight of the rows at which the mask `chosen(values)` is true."""
    return over(lambda values, weights: jnp.where(chosen(values), weights, 0).sum(-1))


def extent(over: BlockSum, floor: Array, ceiling: Array) -> tuple[Array, Array]:
    """Return the least value above `floor`, and the greatest at or below `ceiling`, among the rows that are present.

    Where there is no such value, the first is +∞ and the second is −∞.
    """

    def outermost(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.minimum(first[0], second[0]), jnp.maximum(first[1], second[1])

    def block_extent(values: Array, weights: Array) -> tuple[Array, Array]:
        above = jnp.where((weights > 0) & (values > floor[..., None]), values, jnp.inf)
        below = jnp.where((weights > 0) & (values <= ceiling[..., None]), values, -jnp.inf)
        infinity = loops.varying_like(jnp.array(jnp.inf, values.dtype), (above, below))
        return lax.reduce(loops.varying_like((above, below)), (infinity, -infinity), outermost, (above.ndim - 1,))

    return over(block_extent, outermost)


class _Bracket(NamedTuple):
    """What `select` knows about its answer, which lies in [low, high]."""

    floor: Array  # The highest probe that was too low. The answer is strictly above it.
    low: Array
    high: Array
    shortfall: Array  # The wanted weight less that up to `floor`, before any Illinois halving.
    surplus: Array  # The weight up to `high` less the wanted weight, likewise.
    was_too_low: Array  # Whether the last probe was below the answer.
    was_within_a_row: Array  # Whether it missed the wanted weight by less than the weight of the lightest row.
    probes_left: Array  # In this round.


def select(over: BlockSum, count: Array) -> Array:
    """Return the smallest value that has at least the weight `count` at or below it, or 0 if no row is present.

    The search narrows a bracket in rounds. A round makes a few probes, by the method of false position in its Illinois
    form, and then snaps the ends of the bracket to the nearest data values inside it. So a far outlier costs only one
    round, and the answer is exactly one of the values.
    """
    total, lightest = _total_and_lightest_weight(over)

    def run_round(bracket: _Bracket) -> _Bracket:
        probed = loops.while_loop(
            lambda state: state.probes_left > 0, lambda state: _probe(over, state, count, lightest), bracket
        )
        return _snap_to_data(over, probed)

    result = jax.eval_shape(lambda: total_weight(over, jnp.isfinite))
    infinity = jnp.full(result.shape, jnp.inf, result.dtype)
    false = jnp.zeros(result.shape, bool)
    whole_line = _Bracket(
        floor=-infinity,
        low=-infinity,
        high=infinity,
        shortfall=jnp.full(result.shape, count, result.dtype),
        surplus=jnp.full(result.shape, total - count, result.dtype),
        was_too_low=false,
        was_within_a_row=false,
        probes_left=jnp.int32(0),  # The first round only snaps, which finds the range of the data.
    )
    last = loops.while_loop(lambda bracket: (bracket.low < bracket.high).any(), run_round, whole_line, like=count)
    return jnp.where(jnp.isfinite(last.low), last.low, 0)


def _total_and_lightest_weight(over: BlockSum) -> tuple[Array, Array]:
    """Return the sum of the weights, and the smallest positive one."""

    def tally(_: Array, weights: Array) -> tuple[Array, Array]:
        return weights.sum(-1), jnp.where(weights > 0, weights, jnp.inf).min(-1)

    def merge(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
        return first[0] + second[0], jnp.minimum(first[1], second[1])

    return over(tally, merge)


def _probe(over: BlockSum, old: _Bracket, count: Array, lightest: Array) -> _Bracket:
    """Weigh the rows up to one point inside the bracket, and move one end of the bracket to that point."""
    fraction = jnp.nan_to_num(old.shortfall / (old.shortfall + old.surplus))
    fraction = jnp.clip(fraction, _MARGIN, 1 - _MARGIN)
    interpolated = (1 - fraction) * old.low + fraction * old.high
    point = jnp.where((interpolated > old.low) & (interpolated < old.high), interpolated, old.low)
    # A problem that is within one row of its answer repeats its last probe, while it waits for the other problems.
    last_point = jnp.where(old.was_too_low, old.low, old.high)
    point = jnp.where(old.was_within_a_row, last_point, point)

    excess = total_weight(over, lambda values: values <= point[..., None]) - count
    too_low = (excess < 0) & (point < old.high)
    within_a_row = jnp.abs(excess) < lightest
    # The Illinois rule: an end that stays twice in a row has its error halved, which draws the next probe towards it.
    halving = jnp.where(too_low == old.was_too_low, 0.5, 1)
    all_finished = (within_a_row | (old.low >= old.high)).all()
    return _Bracket(
        floor=jnp.where(too_low, point, old.floor),
        low=jnp.where(too_low, point, old.low),
        high=jnp.where(too_low, old.high, point),
        shortfall=jnp.where(too_low, -excess, halving * old.shortfall),
        surplus=jnp.where(too_low, halving * old.surplus, excess),
        was_too_low=too_low,
        was_within_a_row=within_a_row,
        probes_left=jnp.where(all_finished, 0, old.probes_left - 1),
    )


def _snap_to_data(over: BlockSum, bracket: _Bracket) -> _Bracket:
    """Move the ends of the bracket in to the nearest data values, and close it if the answer is then known."""
    least, greatest = extent(over, bracket.floor, bracket.high)
    # After a probe within one row, the answer is the first value above it if it was too low, or else the last up to it.
    answer_is_least = bracket.was_within_a_row & bracket.was_too_low
    answer_is_greatest = bracket.was_within_a_row & ~bracket.was_too_low
    return bracket._replace(
        low=jnp.where(answer_is_greatest, greatest, least),
        high=jnp.where(answer_is_least, least, greatest),
        probes_left=jnp.int32(_PROBES_PER_ROUND),
    )


def as_one_block(values: Array, weights: Array) -> BlockSum:
    """Return an `over` that treats `values` (..., n) and their weights as a single block."""
    return lambda function, merge=None: function(values, weights)


def order_statistic(values: Array, weights: Array, count: Array) -> Array:
    """Return the smallest value along the last axis that has at least the weight `count` at or below it."""
    return select(as_one_block(values, weights), count)


def share_of(total: Array, level: Array | float) -> Array:
    """Return a little less than `level * total`, so that a sum of weights that should equal it is never short of it."""
    return level * total * (1 - 8 * epsilon(total))


def quantile(values: Array, weights: Array, level: Array | float) -> Array:
    """Return the smallest value along the last axis with at least the share `level` of the weight at or below it."""
    return order_statistic(values, weights, share_of(weights.sum(-1), level))


def median(over: BlockSum, total: Array) -> Array:
    """Return the weighted median of rows whose weights sum to `total`.

    If a value has exactly half of the weight at or below it, the median is midway between it and the next value. So the
    median changes sign with the values.
    """
    lower = select(over, share_of(total, 0.5))
    next_value, _ = extent(over, lower, lower)
    weight_up_to_lower = total_weight(over, lambda values: values <= lower[..., None])
    splits_evenly = (share_of(weight_up_to_lower, 1) <= total / 2) & jnp.isfinite(next_value)
    return jnp.where(splits_evenly, lower / 2 + next_value / 2, lower)


def medians_and_spread(columns: Array, groups: Array, ranges: Ranges) -> tuple[Array, Array]:
    """Return each group's median of each column, and a robust spread of each column within the groups.

    Args:
        columns: The table with its rows along the last axis, (p, n).
        groups: The weight of each row in each of g groups, (g, n). A row belongs to the group where it weighs most.
        ranges: Those of the columns, which say what is a tie.

    Returns:
        The medians (g, p), and the spreads (p,). A spread is the median absolute deviation of the rows from their own
        group's median, among the rows that are not tied with it. If all are tied, it is 1.
    """
    columns_by_group = jnp.broadcast_to(columns, (len(groups), *columns.shape))
    medians = median(as_one_block(columns_by_group, groups[:, None]), groups.sum(1)[:, None])
    own_medians = medians[0][:, None] if len(groups) == 1 else medians.T[:, groups.argmax(0)]
    deviations = jnp.abs(ranges.deviations(columns.T, own_medians.T)).T
    untied_weights = jnp.where(deviations > 0, groups.sum(0), 0)
    spread = quantile(deviations, untied_weights, 0.5)
    return medians, jnp.where(spread > 0, spread, 1)
