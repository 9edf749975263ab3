"""A subsample that is chosen by the rows' values, so that it is the same in any order of the rows.

A scatter estimate has several local minima, and the subsample on which its starts are compared decides which one is
reached. So the subsample must not depend on the order of the rows, or on the units, signs or order of the columns.

Each row gets a 32-bit *key* by hashing its standardised cells. The rows of each class are then imagined in the order of
their keys, and *picks* fall at equal steps of their cumulative weight. That is systematic sampling from a shuffled
list. Nothing is really sorted, so sharded rows stay put: each pick finds its row a few bits of the key at a time.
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

# This many bits of a standardised cell enter its hash. The rounding from a change of units lies far below them.
_CELL_BITS = 19
# Fewer bits of a column's mean deviation do, since a long sum has more rounding.
_MEAN_BITS = 7
# A column counts as symmetric if its mean is within this share of its mean deviation from its median. Rounding must
# not decide its sign.
_SYMMETRY_TOLERANCE = 1e-4
_KEY_BITS = 32
# One pass over the rows settles a digit of this many bits of the keys. More would need a larger table for each pick.
_DIGIT_BITS = 4
_DIGITS = 2**_DIGIT_BITS
# The first pick lies this far into its step. It is irrational, so that no pick falls between two rows' weights.
_PHASE = 0.5**0.5


def subsample_by_value(rows: Rows, used: Array, ranges: Ranges, size: int) -> Rows:
    """Choose at most `size` weighted rows that stand for all, equally many from each class.

    Copies of a row and one row of that much weight give the same subsample.

    Args:
        rows: The sample. It is returned as it is if it has at most `size` rows.
        used: A mask (p,) of the columns that matter. In the subsample, the other columns hold their medians.
        ranges: The range and the rounding of each column.
        size: The number of rows wanted. A heavy row may appear more than once among them.
    """
    if len(rows.y) <= size:
        return rows
    columns = sum_in_blocks(lambda X: X.T, rows.X, rows.weights, len(used))
    medians = median(columns, rows.weights.sum())
    keys = _row_keys(rows, used, ranges, medians)
    index, weights = _pick(keys, rows, size // rows.class_count)
    return Rows(jnp.where(used, rows.X[index], medians), rows.y[index], weights, class_count=rows.class_count)


def _scrambled(words: Array) -> Array:
    """Spread each bit of a 32-bit word over all of them, by multiplying with large odd numbers and folding."""
    words = (words ^ (words >> 16)) * np.uint32(0x9E3779B1)
    words = (words ^ (words >> 15)) * np.uint32(0x85EBCA6B)
    return words ^ (words >> 16)


def _leading_bits(values: Array, bits: int) -> Array:
    """Round each float to this many `bits` of mantissa, and return the first 32 bits of its representation."""
    rounded = lax.reduce_precision(values, jnp.finfo(values.dtype).nexp, bits)
    float_bits = 8 * values.dtype.itemsize
    words = lax.bitcast_convert_type(rounded, f"uint{float_bits}")
    return (words >> (float_bits - 32)).astype(jnp.uint32)


def _row_keys(rows: Rows, used: Array, ranges: Ranges, medians: Array) -> Array:
    """Hash each row's `used` cells to a key (n,) that does not depend on the units, signs or order of the columns."""
    p = len(used)

    # To remove the units, each cell becomes its deviation from the median over the column's largest one.
    largest = jnp.maximum(ranges.high - medians, medians - ranges.low)
    largest = jnp.where(largest > 0, largest, 1)

    def standardised(X: Array) -> Array:
        return ranges.deviations(zero_if_invalid(X), medians) / largest

    # To remove the signs, a column is negated if its mean lies below its median.
    sum_over_rows = sum_in_blocks(standardised, rows.X, rows.weights, p)
    signed_sums, absolute_sums = sum_over_rows(lambda cells, weights: (weights @ cells, weights @ jnp.abs(cells)))
    negated = signed_sums < -_SYMMETRY_TOLERANCE * absolute_sums

    # Each column adds its own salt to its cells before hashing, so that the rows (1, 2) and (2, 1) get different keys.
    # The salt comes from the column's mean deviation and not from its position. Columns that tie are numbered.
    signatures = jnp.where(used, _leading_bits(absolute_sums / rows.weights.sum(), _MEAN_BITS), 0)
    earlier_ties = jnp.tril(signatures == signatures[:, None], -1).sum(1, dtype=jnp.uint32)
    salts = _scrambled(signatures + earlier_ties)

    def block_keys(X: Array) -> Array:
        cells = standardised(X)
        cells = jnp.where(negated & (cells != 0), -cells, cells)  # A negative zero would have other bits.
        hashes = _scrambled(_leading_bits(cells, _CELL_BITS) + salts)
        return jnp.where(used, hashes, 0).sum(1, dtype=jnp.uint32)

    return map_blocks(block_keys, rows.X, p)


class _Bins(NamedTuple):
    """The state of the picks' search for their rows.

    A *bin* is the rows of one class whose keys agree in the digits that were read so far. Only the bins into which a
    pick falls are followed, so each can have a number below the count of picks.

    Attributes:
        of_rows: Each row's bin (n,). A row that no pick can reach any more has the count of picks in its place.
        of_picks: Each pick's bin.
        depths: For each pick, how much of its bin's weight lies before it.
        weights: For each pick, the whole weight of its bin.
    """

    of_rows: Array
    of_picks: Array
    depths: Array
    weights: Array


def _split_bins(old: _Bins, row_digits: Array, digits: Array, weights: Array) -> _Bins:
    """Split each bin into parts by the rows' next digit (n,), which is one of the `digits`.

    The parts into which a pick falls are the new bins.
    """
    picks = len(old.of_picks)

    # Weigh the parts, and give each pick those of its own bin as a row of shape (digits,).
    row_parts = old.of_rows * _DIGITS + row_digits.astype(jnp.int32)
    table = jnp.zeros(picks * _DIGITS, weights.dtype).at[row_parts].add(weights, mode="drop")
    part_weights = table.reshape(picks, _DIGITS)[old.of_picks]
    weights_before = part_weights @ (digits[:, None] < digits)

    # A pick falls into the last part that begins at or before its depth, and is not empty.
    has_begun = (weights_before <= old.depths[:, None]) & (part_weights > 0)
    pick_digits = jnp.where(has_begun, digits, 0).max(1)
    is_own_part = digits == pick_digits[:, None]
    pick_parts = old.of_picks * _DIGITS + pick_digits

    # A new bin takes the number of the first pick in it.
    unreached = jnp.full(picks * _DIGITS, picks, jnp.int32)
    bin_of_part = unreached.at[pick_parts].min(jnp.arange(picks, dtype=jnp.int32))
    return _Bins(
        of_rows=bin_of_part.at[row_parts].get(mode="fill", fill_value=picks),
        of_picks=bin_of_part[pick_parts],
        depths=old.depths - (is_own_part * weights_before).sum(1),
        weights=(is_own_part * part_weights).sum(1),
    )


def _pick(keys: Array, rows: Rows, per_class: int) -> tuple[Array, Array]:
    """Pick `per_class` rows of each class, at equal steps of cumulative weight in the order of their keys.

    That order reads a key's digits from the lowest to the highest, which shuffles as well as any other.

    Returns:
        The index of each pick's row and the weight for which it stands, both of shape (classes·per_class,).
    """
    weights = rows.weights
    picks = rows.class_count * per_class
    class_weights = rows.classes @ weights
    steps = jnp.repeat(class_weights / per_class, per_class)
    digits = jnp.arange(_DIGITS, dtype=jnp.int32)

    def read_digit(position: Array, old: _Bins) -> _Bins:
        row_digits = (keys >> (_DIGIT_BITS * position).astype(jnp.uint32)) % _DIGITS
        return _split_bins(old, row_digits, digits, weights)

    one_per_class = _Bins(
        of_rows=jnp.where(weights > 0, rows.y.astype(jnp.int32), picks),
        of_picks=jnp.repeat(jnp.arange(rows.class_count, dtype=jnp.int32), per_class),
        depths=steps * np.tile(np.arange(per_class) + _PHASE, rows.class_count).astype(weights.dtype),
        weights=steps,  # A placeholder.
    )
    bins = loops.repeat(_KEY_BITS // _DIGIT_BITS, read_digit, one_per_class)

    # With the whole key read, the rows of a bin are copies of each other, so the last one can stand for them.
    row_numbers = jnp.arange(len(keys), dtype=jnp.int32)
    row_of_bin = jnp.zeros(picks, jnp.int32).at[bins.of_rows].max(row_numbers, mode="drop")
    # A pick stands for one step of weight. If its bin outweighs a step, the picks in it share that exact weight.
    picks_in_bin = jnp.zeros_like(steps).at[bins.of_picks].add(1)[bins.of_picks]
    return row_of_bin[bins.of_picks], jnp.maximum(bins.weights / picks_in_bin, steps / picks_in_bin)
