"""The objective of `descent.py` in a few chosen coefficients, while all others are zero.

The columns of those coefficients are copied into one table. With K > 2 classes, a coefficient belongs to one column and
one class, so a column is in that table once for each class in which it is chosen.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..distributions.design import Design
from ..distributions.rows import Rows
from ..numerics.blocks import sum_in_blocks
from ..numerics.newton import Objective
from .descent import summed_loss
from .losses import Loss
from .penalty import Penalty
from .row_terms import ScorePerClass, row_terms
from .scores import Block


class _ChosenClassBlock(NamedTuple):
    """A `ClassBlock` of n rows for m chosen coefficients."""

    table: Array  # (n, m)
    is_own: Array  # (K, n)
    classes: Array  # (m,), the class of each coefficient.

    @property
    def _is_in_class(self) -> Array:
        return self.classes == np.arange(len(self.is_own), dtype=np.int32)[:, None]

    def linear(self, coefficients: Array) -> Array:
        scores = jnp.where(self._is_in_class, coefficients, 0) @ self.table.T
        return scores - scores.mean(0)

    def total(self, values: Array) -> Array:
        return jnp.where(self._is_in_class, values @ self.table, 0).sum(0)

    def hessian(self, terms: ScorePerClass, cautious: Array) -> Array:
        """Return the Hessian (m, m) of the rows' loss. It takes two products, whatever the number of classes."""

        def weighted(by_class: Array) -> Array:
            return by_class[self.classes] * self.table.T

        within_a_class = weighted(terms.own_curvatures(cautious)) @ self.table
        across = weighted(terms.bends(cautious)) @ weighted(terms.fitted.chances).T
        return jnp.where(self.classes == self.classes[:, None], within_a_class, -across - across.T)


def chosen_objective(loss: Loss, design: Design, penalty: Penalty, rows: Rows, positions: Array) -> Objective:
    """Return the objective, without its lasso, in the design's coefficients at these positions (m,)."""
    classes, columns = jnp.divmod(positions, design.length)
    chosen_rows = rows.replace(X=design.chosen_columns(rows, columns))

    def prepare(part: Rows) -> Block | _ChosenClassBlock:
        if design.class_count == 2:
            return Block(part.X, part.y, part.loss_targets, part.offset)
        return _ChosenClassBlock(part.X, part.classes > 0, classes)

    sum_blocks = sum_in_blocks(prepare, chosen_rows, rows.weights, len(positions))
    ridge = penalty.curvatures(design)[positions]

    def curvature(point: Array, cautious: Array, dtype: Any = None) -> Array:
        def sums(block: Any, weights: Array) -> Array:
            terms = row_terms(loss, block, weights, point)
            if isinstance(terms, ScorePerClass):
                return block.hessian(terms, cautious)
            return block.gram(terms.curvatures(cautious), dtype)

        return sum_blocks(sums) + jnp.diag(ridge)

    return Objective(summed_loss(loss, sum_blocks, ridge, penalty.is_zero(design)), curvature, convex=loss.convex)
