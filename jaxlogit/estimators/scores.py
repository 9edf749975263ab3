"""Sums over rows of functions of the linear scores, taken a block of rows at a time to bound the memory.

Row i has the design vector zᵢ: a 1 if there is an intercept, then its centred and scaled x. With two classes it has one
score, zᵢ·coefficients + offsetᵢ, and is held in a `Block`. With K > 2 classes it has a score for each, and is held in a
`ClassBlock`. Those K scores sum to zero: see `Design`.
"""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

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


class ClassBlock(NamedTuple):
    """A block of n rows of the design, for K > 2 classes. Its methods are those of a `Block`, with a first axis K."""

    table: Array  # (n, k), with zᵢ in row i.
    is_own: Array  # (K, n), whether each class is the row's own.
    blur: Array | None  # (n,), that of the `Rows`.
    design: Design

    def linear(self, coefficients: Array) -> Array:
        """Return the scores (K, n)."""
        vectors = self.design.of_each_class(coefficients)
        if self.design.vector_per_class:  # What they share has no effect, and must not count as a change of the scores.
            vectors -= vectors.mean(0)
        return vectors @ self.table.T

    def total(self, values: Array) -> Array:
        """Return the gradient in the coefficients of Σ value·score, for values (K, n)."""
        return self.design.over_classes(values @ self.table)

    def gram(self, weights: Array, dtype: Any = None) -> Array:
        """Return Σ weightᵢ zᵢ zᵢᵀ (pairs, k, k) for each pair of classes, given weights (pairs, n).

        `hessian_of_pairs` assembles them. If `dtype` is given, the products of columns are taken in it.
        """
        return _grams(jnp.asarray(self.table.T, dtype), jnp.asarray(weights, dtype)).astype(self.table.dtype)


def hessian_of_pairs(design: Design, by_pair: Array) -> Array:
    """Return the Hessian in the coefficients of Σ weight·(s_j − s_l)²/2, given `ClassBlock.gram` of those weights.

    Any loss that depends only on the differences between a row's scores has a Hessian of this form. Summing each
    pair's part on its own leaves nothing to cancel, however far out a row lies.
    """
    count = design.class_count
    between = jnp.zeros((count, count, *by_pair.shape[1:]), by_pair.dtype).at[class_pairs(count)].set(by_pair)
    between += between.swapaxes(0, 1)
    by_class = np.eye(count, dtype=by_pair.dtype)[..., None, None] * between.sum(1) - between
    return jnp.einsum("ja,jlst,lb->asbt", design.contrasts, by_class, design.contrasts).reshape(design.size, -1)


def class_pairs(class_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and the second class of every pair of classes."""
    return np.triu_indices(class_count, 1)  # type: ignore[return-value]


def _grams(columns: Array, weights: Array) -> Array:
    """Return the Gram matrix (m, k, k) of the `columns` (k, n) under each of m sets of `weights` (m, n)."""
    k = len(columns)
    if not _shares_products(len(weights), k):
        return lax.map(functools.partial(gram, columns), weights)
    first, second = np.triu_indices(k)
    position = np.zeros((k, k), int)
    position[first, second] = position[second, first] = np.arange(len(first))
    return ((columns[first] * columns[second]) @ weights.T).T[:, position]


def _shares_products(gram_count: int, k: int) -> bool:
    """Return whether to form the k(k + 1)/2 products of columns once, as that is less work than weighting k columns."""
    return (k + 1) / 2 < gram_count


def sums_over(
    design: Design, rows: Rows, *, for_gram: bool = False, in_search: bool = False, few_passes: bool = False
) -> BlockSum:
    """Return a function that takes `sums(block, weights)`, calls it on each block of rows, and adds the results.

    Set `for_gram` if the sums include a Gram matrix, for which a `ClassBlock` needs more room. Set `in_search` if they
    will not be differentiated in the weights, so that a row of weight zero need not be read. `few_passes` is that of
    `sum_in_blocks`.
    """
    count = design.class_count

    def prepare(part: Rows) -> Block | ClassBlock:
        table = design.table(part.X, part.weights != 0 if in_search else None)
        if count == 2:
            return Block(table, part.y, part.loss_targets, part.offset)
        return ClassBlock(table, part.classes > 0, part.blur, design)

    width = design.length if count == 2 else design.length + count
    if count > 2 and for_gram:
        pairs = count * (count - 1) // 2
        width += pairs + _shares_products(pairs, design.length) * design.length**2 // 2
    # A block has a fixed number of cells, so a smaller width gives it more rows. A `stored` design is for a solver that
    # passes over the rows very often. It counts as one column, so that it is one block and is standardised only once.
    return sum_in_blocks(
        prepare, rows, rows.weights, 1 if design.stored and not for_gram else width, few_passes=few_passes
    )


def score_change(scores: Array, moved: Array) -> Array:
    """Return the size of each score's move, relative to one plus the size of the score before it.

    A solver has converged when the largest of these is small. It sums their eighth powers, which can be done a block at
    a time. The eighth root of that sum is at least the largest change, and near it.

    Args:
        scores: The scores after a step.
        moved: What the step added to each.
    """
    former = scores - moved
    # The cap keeps those powers finite. After a much larger move, the subtraction above leaves no digits anyway.
    cap = epsilon(moved) ** -0.5
    return jnp.minimum(jnp.abs(moved) / (1 + jnp.abs(former)), cap)
