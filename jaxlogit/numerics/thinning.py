"""A few weighted rows that stand for all. Sharded rows stay put."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .blocks import device_shares


def _contest(priority: Array, index: Array, weights: Array, axis: int) -> tuple[Array, Array, Array]:
    """Along an axis: the highest priority, the first index that has it, and the total weight."""
    none = jnp.int32(np.iinfo(np.int32).max)
    top = priority.max(axis, keepdims=True)
    return top.squeeze(axis), jnp.where(priority >= top, index, none).min(axis), weights.sum(axis)


def thin(weights: Array, size: int) -> tuple[Array, Array]:
    """Indices and weights of `size` rows that stand for all, favouring heavy rows.

    Row i competes with the rows congruent to it modulo `size`, and the winner takes their weight.
    So sorted rows, or a few present rows among many absent ones, are still spread over the picks.
    The picks serve searches, so their weights have no derivatives.
    """
    weights = lax.stop_gradient(weights)
    shares = device_shares(len(weights)) if len(weights) >= 2 * size * jax.device_count() else 1
    length = len(weights) // shares
    depth = -(-length // size)
    table = jnp.pad(weights.reshape(shares, length), ((0, 0), (0, depth * size - length)))
    table = table.reshape(shares, depth, size)
    index = jnp.arange(shares, dtype=jnp.uint32)[:, None] * length + jnp.arange(depth * size, dtype=jnp.uint32)
    index = index.reshape(table.shape)
    noise = (index + 1) * np.uint32(0x9E3779B1)
    noise = (noise ^ (noise >> 15)) * np.uint32(0x85EBCA6B)
    priority = table / ((noise >> 8).astype(jnp.int32) + 1).astype(weights.dtype)

    # Each share first finds its own winners. Turning them to the place of its first row makes the result the same
    # for any number of shares.
    place = np.arange(shares)[:, None], (np.arange(size) - length * np.arange(shares)[:, None]) % size
    top, winners, totals = _contest(priority, index.astype(jnp.int32), table, 1)
    if shares > 1:
        top, winners, totals = top[place], winners[place], totals[place]
    return _contest(top, winners, totals, 0)[1:]
