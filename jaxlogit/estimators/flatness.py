"""Telling a regular minimum of a bounded loss from one where the loss is flat."""

import jax.numpy as jnp
from jax import Array

from ..distributions.rows import Rows
from ..numerics.special import sigmoids
from .descent import Descent
from .scores import Block, sums_over
from .screening.ladder import chance_level

# The information along the slopes falls with the cube of their length, so this is a fit about three times too steep.
LOST = 30


def is_flat(descent: Descent, rows: Rows, size: Array, start: Array, end: Array) -> Array:
    """Whether a bounded loss has run off from the ML fit `start`, by giving up the few rows in which classes overlap.

    Then the move to `end` is long by ML's information at `start`, yet within chance by that at `end`. A move
    that corrects many mislabelled rows is long by both. The weights of `rows` sum to one and stand for `size` rows.
    """
    move = end - start

    def squared_lengths(block: Block, weights: Array) -> Array:
        up, down = sigmoids(jnp.stack([block.scores(start), block.scores(end)]))
        return ((jnp.sqrt(weights * up * down) * block.linear(move)) ** 2).sum(1)

    before, after = (
        sums_over(descent.design, rows)(squared_lengths) + descent.penalty.curvatures(descent.design) @ move**2
    )
    return (before > LOST * after) & (size * after < chance_level(descent.design.count))
