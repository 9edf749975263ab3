"""Order statistics of weighted rows, without sorting, so sharded rows stay put."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from . import loops
from .blocks import BlockSum
from .linalg import epsilon
from .ties import Ranges

_PROBES = 7  # Between two snaps of a bracket to the data, each of which costs about three probes.
_NEAREST = 1 / 64  # A probe keeps this share of the bracket from its ends, so that both of them close in.


def total_weight(over: BlockSum, chosen: Callable[[Array], Array]) -> Array:
    """The weight of the `chosen` values. `over` gives blocks of values and weights, rows along the last axis."""
    return over(lambda values, weights: jnp.where(chosen(values), weights, 0).sum(-1))


def extent(over: BlockSum, floor: Array, ceiling: Array) -> tuple[Array, Array]:
    """The least value that is present above `floor`, and the greatest at or below `ceiling`."""

    def outermost(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.minimum(a[0], b[0]), jnp.maximum(a[1], b[1])

    def block(values: Array, weights: Array) -> tuple[Array, Array]:
        above = jnp.where((weights > 0) & (values > floor[..., None]), values, jnp.inf)
        below = jnp.where((weights > 0) & (values <= ceiling[..., None]), values, -jnp.inf)
        far = loops.varying_like(jnp.array(jnp.inf, values.dtype), (above, below))
        return lax.reduce(loops.varying_like((above, below)), (far, -far), outermost, (above.ndim - 1,))

    return over(block, outermost)


class _Bracket(NamedTuple):
    """An order statistic is above `floor`, and between `low` and `high`."""

    floor: Array
    low: Array
    high: Array
    missing: Array  # The weight that is wanted, less that up to `floor`.
    spare: Array  # The weight up to `high`, less that which is wanted.
    rose: Array  # Whether the last probe raised the floor.
    near: Array  # Whether it came within one row, so that the answer is the nearest value on the other side of it.
    probes: Array  # Left before the next snap.


def select(over: BlockSum, count: Array) -> Array:
    """The smallest value that has at least `count` weight at or below it; 0 if none is present.

    False position in its Illinois form. The bounds snap to the data, so outliers cost one round and the end is exact.
    The probes stop once they come within one row of `count`.
    """

    def tally(_: Array, weights: Array) -> tuple[Array, Array]:
        return weights.sum(-1), jnp.where(weights > 0, weights, jnp.inf).min(-1)

    total, lightest = over(tally, lambda a, b: (a[0] + b[0], jnp.minimum(a[1], b[1])))

    def probe(old: _Bracket) -> _Bracket:
        share = jnp.clip(jnp.nan_to_num(old.missing / (old.missing + old.spare)), _NEAREST, 1 - _NEAREST)
        between = (1 - share) * old.low + share * old.high
        point = jnp.where((between > old.low) & (between < old.high), between, old.low)
        point = jnp.where(old.near, jnp.where(old.rose, old.low, old.high), point)  # It waits for the others.
        excess = total_weight(over, lambda values: values <= point[..., None]) - count
        rises = (excess < 0) & (point < old.high)
        fading = jnp.where(rises == old.rose, 0.5, 1)  # An end that stays twice pulls less.
        near = jnp.abs(excess) < lightest
        return _Bracket(
            floor=jnp.where(rises, point, old.floor),
            low=jnp.where(rises, point, old.low),
            high=jnp.where(rises, old.high, point),
            missing=jnp.where(rises, -excess, fading * old.missing),
            spare=jnp.where(rises, fading * old.spare, excess),
            rose=rises,
            near=near,
            probes=jnp.where((near | (old.low >= old.high)).all(), 0, old.probes - 1),
        )

    def narrow(old: _Bracket) -> _Bracket:
        old = loops.while_loop(lambda bracket: bracket.probes > 0, probe, old)
        low, high = extent(over, old.floor, old.high)
        # Within one row, the answer is the first value above the last probe, or the last one below it.
        low, high = jnp.where(old.near & ~old.rose, high, low), jnp.where(old.near & old.rose, low, high)
        return old._replace(low=low, high=high, probes=jnp.int32(_PROBES))

    sums = jax.eval_shape(lambda: total_weight(over, jnp.isfinite))
    far, no = jnp.full(sums.shape, jnp.inf, sums.dtype), jnp.zeros(sums.shape, bool)
    missing, spare = (jnp.full(sums.shape, weight, sums.dtype) for weight in (count, total - count))
    everything = _Bracket(-far, -far, far, missing, spare, no, no, jnp.int32(0))
    found = loops.while_loop(lambda bracket: (bracket.low < bracket.high).any(), narrow, everything, like=count).low
    return jnp.where(jnp.isfinite(found), found, 0)


def as_one_block(values: Array, weights: Array) -> BlockSum:
    """An `over` with one block."""
    return lambda function, merge=None: function(values, weights)


def order_statistic(values: Array, weights: Array, count: Array) -> Array:
    """`select` along the last axis."""
    return select(as_one_block(values, weights), count)


def share_of(total: Array, level: Array | float) -> Array:
    """`level` times `total`, less enough that the rounding of a sum of weights cannot decide a tie."""
    return level * total * (1 - 8 * epsilon(total))


def quantile(values: Array, weights: Array, level: Array | float) -> Array:
    """The smallest value that has at least the share `level` of the weight at or below it, along the last axis."""
    return order_statistic(values, weights, share_of(weights.sum(-1), level))


def median(over: BlockSum, total: Array) -> Array:
    """The mean of the lower and the upper median, which changes sign with the values."""
    lower = select(over, share_of(total, 0.5))
    following = extent(over, lower, lower)[0]
    through = total_weight(over, lambda values: values <= lower[..., None])
    tied = (share_of(through, 1) <= total / 2) & jnp.isfinite(following)
    return jnp.where(tied, lower / 2 + following / 2, lower)


def medians_and_spread(columns: Array, groups: Array, ranges: Ranges) -> tuple[Array, Array]:
    """For `columns` (p, n) and weights (g, n) that split the rows into groups: the medians (g, p), and a spread (p,).

    The spread is the median of those deviations from the row's own median that are more than rounding, or else 1.
    """
    each = jnp.broadcast_to(columns, (len(groups), *columns.shape))
    medians = median(as_one_block(each, groups[:, None]), groups.sum(1)[:, None])
    own = medians[0][:, None] if len(groups) == 1 else medians.T[:, groups.argmax(0)]
    deviations = jnp.abs(ranges.deviations(columns.T, own.T)).T
    spread = quantile(deviations, jnp.where(deviations > 0, groups.sum(0), 0), 0.5)
    return medians, jnp.where(spread > 0, spread, 1)
