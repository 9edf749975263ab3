"""Choosing a small weighted subsample that stands for all the rows, for searches that need only a rough answer.

The n rows are dealt into `size` groups: row i goes into group i mod size. Each group picks one of its rows, which gets
the weight of the whole group. So the picks are spread over the data even if the rows are sorted, or if only a few of
them have any weight. The pick is the row with the highest priority, which is its weight over a pseudo-random number.

The rows may be sharded, with one consecutive share on each device. Each share first makes its own picks, so only those
move between devices.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .blocks import device_shares


class _Candidates(NamedTuple):
    """Rows that compete to be picked. The three arrays have the same shape."""

    priority: Array
    row: Array  # The index among all n rows.
    weight: Array  # That of the row, and of all that it has beaten.


def _winners(candidates: _Candidates, axis: int) -> _Candidates:
    """Reduce one axis to the first row that has the highest priority, with the total weight."""
    no_row = jnp.int32(np.iinfo(np.int32).max)
    highest = candidates.priority.max(axis, keepdims=True)
    row = jnp.where(candidates.priority >= highest, candidates.row, no_row).min(axis)
    return _Candidates(highest.squeeze(axis), row, candidates.weight.sum(axis))


def _pseudo_random(rows: Array) -> Array:
    """Hash unsigned row indices to integers from 1 to 2²⁴, which float32 holds exactly."""
    bits = (rows + 1) * np.uint32(0x9E3779B1)
    bits = (bits ^ (bits >> 15)) * np.uint32(0x85EBCA6B)
    return (bits >> 8).astype(jnp.int32) + 1


def thin(weights: Array, size: int) -> tuple[Array, Array]:
    """Pick `size` rows to stand for all, favouring heavy rows. The choice depends only on the `weights` (n,).

    Returns:
        The indices of the picked rows and their new weights, each (size,). The weights have the same sum as the old
        ones. They serve only searches, so they have no derivatives.
    """
    weights = lax.stop_gradient(weights)
    n = len(weights)
    shares = device_shares(n) if n >= 2 * size * jax.device_count() else 1
    share_length = n // shares

    # Each share is padded with weights of zero and folded into a table (depth, size), with one column for each group.
    depth = math.ceil(share_length / size)
    padding = depth * size - share_length
    tables = jnp.pad(weights.reshape(shares, share_length), ((0, 0), (0, padding))).reshape(shares, depth, size)
    first_rows = jnp.arange(shares, dtype=jnp.uint32)[:, None] * share_length
    rows = (first_rows + jnp.arange(depth * size, dtype=jnp.uint32)).reshape(tables.shape)
    priorities = tables / _pseudo_random(rows).astype(weights.dtype)
    by_share = _winners(_Candidates(priorities, rows.astype(jnp.int32), tables), axis=1)

    if shares > 1:
        # A share's first column is the group of its first row, which need not be group 0. Rotating the columns into the
        # order of the groups makes the result the same for any number of shares.
        share_numbers = np.arange(shares)[:, None]
        columns = (np.arange(size) - share_length * share_numbers) % size
        by_share = jax.tree.map(lambda values: values[share_numbers, columns], by_share)
    picks = _winners(by_share, axis=0)
    return picks.row, picks.weight
