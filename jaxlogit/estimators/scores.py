"""Sums over rows of functions of the linear score, taken a block of rows at a time to bound the memory.

Row i has the design vector zᵢ: a 1 if there is an intercept, then its centred and scaled x. With k coefficients, its
score is zᵢ·coefficients + offsetᵢ.
"""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from ..distributions.design import Design
from ..distributions.rows import Rows
from ..numerics.blocks import BlockSum, sum_in_blocks
from ..numerics.linalg import contract, epsilon, gram

# For a single point with up to this many coefficients, products are written out term by term. Over a grid of points,
# XLA then fuses them with their neighbours. That makes the benchmark "IF2 at a 1000-row sample" 1.7 times faster.
_FEW_COEFFICIENTS = 5


class Block(NamedTuple):
    """A block of n rows of the design."""

    table: Array  # (n, k), with zᵢ in row i.
    y: Array  # (n,)
    targets: Any  # The second argument of the loss, which is y, or for grouped data a group's counts.
    offset: Array | None  # (n,)

    @property
    def _is_one_short_row(self) -> bool:
        n, k = self.table.shape
        return n == 1 and 0 < k <= _FEW_COEFFICIENTS

    def linear(self, coefficients: Array) -> Array:
        """Return zᵢ·coefficients for each row (n,), without the offset."""
        if self._is_one_short_row:
            return functools.reduce(jnp.add, (self.table[:, j] * coefficients[j] for j in range(len(coefficients))))
        return contract(self.table, coefficients, axis=-1)

    def scores(self, coefficients: Array) -> Array:
        """Return the score of each row (n,), with its offset."""
        linear = self.linear(coefficients)
        return linear if self.offset is None else linear + self.offset

    def total(self, values: Array) -> Array:
        """Return Σ valueᵢ zᵢ, of shape (k,)."""
        if self._is_one_short_row:
            return jnp.concatenate([values * self.table[:, j] for j in range(self.table.shape[1])])
        return contract(self.table, values, axis=0)

    def gram(self, weights: Array, dtype: Any = None) -> Array:
        """Return Σ weightᵢ zᵢ zᵢᵀ, of shape (k, k). If `dtype` is given, the products of columns are taken in it."""
        return gram(self.table.T, weights, dtype)


def sums_over(design: Design, rows: Rows) -> BlockSum:
    """Return a function that takes `sums(block, weights)`, calls it on each `Block` of rows, and adds the results."""

    def prepare(part: Rows) -> Block:
        return Block(design.table(part.X), part.y, part.loss_targets, part.offset)

    # A block has a fixed number of cells, so a smaller width gives it more rows. A `stored` design is for a solver that
    # passes over the rows very often. It counts as one column, so that it is one block and is standardised only once.
    width = 1 if design.stored else design.size
    return sum_in_blocks(prepare, rows, rows.weights, width)


def score_change(scores: Array, moved: Array) -> Array:
    """Return the size of each score's move, relative to one plus the size of the score before it.

    A solver has converged when the largest of these is small. It sums their eighth powers, which can be done a block at
    a time. The eighth root of that sum is at least the largest change, and near it.

    Args:
        scores: The scores (n,) after a step.
        moved: What the step added to each.
    """
    former = scores - moved
    # The cap keeps those powers finite. After a much larger move, the subtraction above leaves no digits anyway.
    cap = epsilon(moved) ** -0.5
    return jnp.minimum(jnp.abs(moved) / (1 + jnp.abs(former)), cap)
