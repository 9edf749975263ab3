"""Order statistics and subsamples of weighted rows, without sorting, so sharded rows stay put."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .blocks import device_shares


def order_statistic(values: Array, weights: Array, count: Array) -> Array:
    """The smallest value that has at least `count` weight at or below it, along the last axis.

    Bisection that snaps both bounds to the data, so outliers cost one step and the end is exact.
    """
    present = weights > 0

    def least(keep: Array) -> Array:
        return jnp.where(keep & present, values, jnp.inf).min(-1)

    def greatest(keep: Array) -> Array:
        return jnp.where(keep & present, values, -jnp.inf).max(-1)

    def narrow(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = low / 2 + high / 2
        below = values <= jnp.where(middle < high, middle, low)[..., None]
        enough = jnp.where(below, weights, 0).sum(-1) >= count
        side = jnp.where(enough, 1, -1).astype(values.dtype)
        nearest = side * jnp.where((below == enough[..., None]) & present, side[..., None] * values, -jnp.inf).max(-1)
        return jnp.where(enough, low, jnp.minimum(nearest, high)), jnp.where(enough, nearest, high)

    bounds = least(present), greatest(present)
    low = lax.while_loop(lambda b: (b[0] < b[1]).any(), narrow, bounds)[0]
    return jnp.where(jnp.isfinite(low), low, 0)


def small_median(values: Array, weights: Array) -> Array:
    """The lower median of a few values along the last axis, by comparing all pairs; 0 if none."""
    rank = jnp.where(values[..., None, :] <= values[..., None], weights[..., None, :], 0).sum(-1)
    upper = (2 * rank >= weights.sum(-1, keepdims=True)) & (weights > 0)
    median = jnp.where(upper, values, jnp.inf).min(-1)
    return jnp.where(median < jnp.inf, median, 0)


def vote(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    """Merge two results of `majority`."""
    lead = jnp.where(a[0] == b[0], a[1] + b[1], jnp.abs(a[1] - b[1]))
    return jnp.where(a[1] >= b[1], a[0], b[0]), lead


def majority(values: Array, weights: Array) -> tuple[Array, Array]:
    """For each column, the value that holds over half the weight, if one does, and its lead (Boyer-Moore)."""
    zero = jnp.zeros((), values.dtype)
    return lax.reduce((values, jnp.broadcast_to(weights[:, None], values.shape)), (zero, zero), vote, (0,))


def thin(weights: Array, size: int) -> tuple[Array, Array]:
    """Indices and weights of `size` rows that stand for all, favouring heavy rows.

    Row i competes with the rows congruent to it modulo `size`, and the winner takes their weight.
    So sorted rows, or a few present rows among many absent ones, are still spread over the picks.
    """
    shares = device_shares(len(weights)) if len(weights) >= 2 * size * jax.device_count() else 1
    length = len(weights) // shares
    depth = -(-length // size)
    table = jnp.pad(weights.reshape(shares, length), ((0, 0), (0, depth * size - length))).reshape(-1, size)
    index = jnp.arange(shares, dtype=jnp.uint32)[:, None] * length + jnp.arange(depth * size, dtype=jnp.uint32)
    index = index.reshape(-1, size)
    noise = (index + 1) * np.uint32(0x9E3779B1)
    noise = (noise ^ (noise >> 15)) * np.uint32(0x85EBCA6B)
    priority = table / ((noise >> 8).astype(jnp.int32) + 1).astype(weights.dtype)
    winner = jnp.where(priority >= priority.max(0), index.astype(jnp.int32), len(weights) - 1).min(0)
    return winner, table.sum(0)
