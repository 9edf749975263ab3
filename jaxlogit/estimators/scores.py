"""Sums over rows of functions of the linear score, a block at a time."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from ..distributions.design import Design
from ..distributions.rows import Rows
from ..numerics.blocks import BlockSum, sum_in_blocks
from ..numerics.linalg import epsilon, gram


class Block(NamedTuple):
    """Some rows of the design. The intercept's column of ones is never stored."""

    table: Array  # (n, p), standardised
    intercept: bool
    y: Array
    targets: Any  # The second argument of the loss.
    offset: Array | None

    def linear(self, coefficients: Array) -> Array:
        slopes = coefficients[self.intercept :]
        linear = self.table @ slopes
        return linear + coefficients[0] if self.intercept else linear

    def scores(self, coefficients: Array) -> Array:
        return self.linear(coefficients) if self.offset is None else self.linear(coefficients) + self.offset

    def columns(self) -> Array:
        """The whole design, with a column for each row."""
        return jnp.pad(self.table.T, ((int(self.intercept), 0), (0, 0)), constant_values=1)

    def total(self, values: Array) -> Array:
        """Σ valueᵢ zᵢ."""
        slopes = values @ self.table
        return jnp.concatenate([values.sum(keepdims=True), slopes]) if self.intercept else slopes

    def gram(self, weights: Array, dtype: Any = None) -> Array:
        """Σ wᵢ zᵢ zᵢᵀ, with the products in `dtype` if it is given."""
        inner = gram(self.table.T, weights, dtype)
        if not self.intercept:
            return inner
        edge = self.total(weights)
        return jnp.block([[edge[None]], [edge[1:, None], inner]])


def sums_over(design: Design, rows: Rows) -> BlockSum:
    def prepare(part: Rows) -> Block:
        return Block(design.standardised(part.X), design.intercept, part.y, part.loss_targets, part.offset)

    return sum_in_blocks(prepare, rows, rows.weights, 1 if design.stored else design.size)


def score_change(scores: Array, moved: Array) -> Array:
    """How far a step moved each score, relative to where it was. Summed in eighth powers, this bounds the largest."""
    cap = epsilon(moved) ** -0.5  # It keeps those powers finite, and far beyond it rounding hides the former score.
    return jnp.minimum(jnp.abs(moved) / (1 + jnp.abs(scores - moved)), cap)
