"""A subsample that is chosen by the rows' values, so that it is the same in any order of the rows.

A scatter estimate has several local minima, and the subsample decides which one is reached. Each row gets a key
by hashing its cells. The rows of each class are then imagined in the order of their keys, and picked at equal
steps of their cumulative weight. Nothing is sorted, so sharded rows stay put.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...distributions.rows import Rows
from ...numerics import loops
from ...numerics.blocks import map_blocks, sum_in_blocks
from ...numerics.status import zero_if_invalid
from ...numerics.ties import Ranges
from ...numerics.weighted import median

# So many bits of a standardised cell enter its hash. The rounding from a change of units lies far below them.
_CELL_BITS = 19
# A column's mean deviation has more rounding, since it is a long sum.
_MEAN_BITS = 7
_KEY_BITS = 32
# The bits of the keys that one pass over the rows settles. More would need a larger table for each pick.
_DIGIT_BITS = 4
_DIGITS = 2**_DIGIT_BITS
# The first pick lies this far into its step. It is irrational, so that no pick falls between two rows' weights.
_PHASE = 0.5**0.5


def _scrambled(words: Array) -> Array:
    """Spread each bit of a 32-bit word over all of them, by multiplying with large odd numbers and folding."""
    words = (words ^ (words >> 16)) * np.uint32(0x9E3779B1)
    words = (words ^ (words >> 15)) * np.uint32(0x85EBCA6B)
    return words ^ (words >> 16)


def _leading_bits(values: Array, bits: int) -> Array:
    """A 32-bit word with the sign, the exponent and the first `bits` of each value."""
    rounded = lax.reduce_precision(values, jnp.finfo(values.dtype).nexp, bits)
    size = 8 * values.dtype.itemsize
    return (lax.bitcast_convert_type(rounded, f"uint{size}") >> (size - 32)).astype(jnp.uint32)


def _row_keys(rows: Rows, used: Array, ranges: Ranges, centre: Array) -> Array:
    """Hash each row's `used` cells, in a way that does not depend on the units, signs or order of the columns."""
    p = len(used)
    largest = jnp.maximum(ranges.high - centre, centre - ranges.low)
    largest = jnp.where(largest > 0, largest, 1)

    def standardised(X: Array) -> Array:
        return ranges.deviations(zero_if_invalid(X), centre) / largest

    over = sum_in_blocks(standardised, rows.X, rows.weights, p)
    signed, absolute = over(lambda cells, weights: (weights @ cells, weights @ jnp.abs(cells)))
    # Each column is turned so that its mean lies above its median. In a symmetric one, rounding must not decide.
    turned = signed < -1e-4 * absolute

    # Each column hashes differently, so that (1, 2) and (2, 1) get different keys. Alike columns are numbered.
    salts = jnp.where(used, _leading_bits(absolute / rows.weights.sum(), _MEAN_BITS), 0)
    salts = _scrambled(salts + jnp.tril(salts == salts[:, None], -1).sum(1, dtype=jnp.uint32))

    def keys(X: Array) -> Array:
        cells = standardised(X)
        cells = jnp.where(turned & (cells != 0), -cells, cells)
        hashes = _scrambled(_leading_bits(cells, _CELL_BITS) + salts)
        return jnp.where(used, hashes, 0).sum(1, dtype=jnp.uint32)

    return map_blocks(keys, rows.X, p)


class _Narrowing(NamedTuple):
    """Rows whose keys agree so far share a bin with the picks that will fall among them."""

    row_bins: Array  # (n,). A row that no pick can reach any more has the number of picks as its bin.
    pick_bins: Array
    depths: Array  # How much of its bin's weight lies before each pick.
    bin_weights: Array  # The weight in each pick's bin.


def _pick(keys: Array, weights: Array, classes: Array, per_class: int) -> tuple[Array, Array]:
    """The indices and weights of `per_class` rows of each class, at equal steps of weight in the order of `keys`."""
    picks = 2 * per_class
    totals = jnp.stack([weights @ (classes == label) for label in (0, 1)])
    steps = jnp.repeat(totals / per_class, per_class)
    digits = jnp.arange(_DIGITS, dtype=jnp.int32)

    def narrow(index: Array, old: _Narrowing) -> _Narrowing:
        """Split each bin into cells by the next digit of the keys. The cells that hold a pick are the new bins."""
        row_digits = (keys >> (_DIGIT_BITS * index).astype(jnp.uint32)) % _DIGITS
        row_cells = old.row_bins * _DIGITS + row_digits.astype(jnp.int32)
        table = jnp.zeros(picks * _DIGITS, weights.dtype).at[row_cells].add(weights, mode="drop")
        cell_weights = table.reshape(picks, _DIGITS)[old.pick_bins]
        weights_before = cell_weights @ (digits[:, None] < digits)

        begun = (weights_before <= old.depths[:, None]) & (cell_weights > 0)
        pick_digits = jnp.where(begun, digits, 0).max(1)
        own = digits == pick_digits[:, None]
        pick_cells = old.pick_bins * _DIGITS + pick_digits
        new_bins = jnp.full(picks * _DIGITS, picks, jnp.int32).at[pick_cells].min(jnp.arange(picks, dtype=jnp.int32))
        return _Narrowing(
            row_bins=new_bins.at[row_cells].get(mode="fill", fill_value=picks),
            pick_bins=new_bins[pick_cells],
            depths=old.depths - (own * weights_before).sum(1),
            bin_weights=(own * cell_weights).sum(1),
        )

    first = _Narrowing(
        row_bins=jnp.where(weights > 0, classes, picks),
        pick_bins=jnp.repeat(jnp.arange(2, dtype=jnp.int32), per_class),
        depths=steps * np.tile(np.arange(per_class) + _PHASE, 2).astype(weights.dtype),
        bin_weights=steps,
    )
    last = loops.repeat(_KEY_BITS // _DIGIT_BITS, narrow, first)

    # The rows of a bin are now copies of each other. If they outweigh a step, their picks share their exact weight.
    members = jnp.zeros(picks, jnp.int32).at[last.row_bins].max(jnp.arange(len(keys), dtype=jnp.int32), mode="drop")
    sharers = jnp.zeros_like(steps).at[last.pick_bins].add(1)[last.pick_bins]
    return members[last.pick_bins], jnp.maximum(last.bin_weights / sharers, steps / sharers)


def subsample_by_value(rows: Rows, used: Array, ranges: Ranges, size: int) -> Rows:
    """At most `size` weighted rows that stand for all in the `used` columns, half from each class.

    The other columns hold their medians. Copies of a row and a row of that much weight give the same subsample.
    """
    if len(rows.y) <= size:
        return rows
    centre = median(sum_in_blocks(lambda X: X.T, rows.X, rows.weights, len(used)), rows.weights.sum())
    classes = (rows.y > 0.5).astype(jnp.int32)
    index, weights = _pick(_row_keys(rows, used, ranges, centre), rows.weights, classes, size // 2)
    return Rows(jnp.where(used, rows.X[index], centre), rows.y[index], weights)
