"""The location and scatter of the core: concentration steps that start from the medians.

Unlike a search for the least determinant, these do not move onto a tight cluster of outliers.
"""

import jax.numpy as jnp
from jax import Array

from ...distributions.ellipsoids import Ellipsoids
from ...distributions.empirical import Empirical
from ...numerics import loops
from ...numerics.blocks import map_blocks, sum_in_blocks
from ...numerics.linalg import epsilon, squared_norms
from ...numerics.weighted import quantile
from ..scatter.moments import moments, refit
from .columns import ColumnSummary

# Each class starts from this share of its rows, those nearest the medians, so outliers cannot carry a rare class off.
SEED = 0.25
# The first steps shed the outliers. Further ones only trade rows at the edge.
STEPS = 3
# The least variance in any direction, in squared spreads. The core can lie flat in a spline basis, and the rows that
# leave that plane must still have distances in proportion.
FLOOR = 0.01


def with_margin(bound: Array) -> Array:
    """A bound on squared distances that holds the rows tied with it, however their distances are rounded."""
    return bound * (1 + epsilon(bound) ** 0.5)


def concentrate(
    sample: Empirical, columns: ColumnSummary, used: Array, breakdown: Array | float, median2: Array, radius2: Array
) -> Ellipsoids:
    """A centre for each class and one scatter, on the columns `used`.

    Each step refits on all but the share `breakdown` of the rows. The last one refits on those within the squared
    `radius2`. Distances are scaled to have the squared median `median2`, as at the normal model.
    """
    rows = sample.rows
    dims, p = used.astype(rows.X.dtype), len(used)
    frame = Ellipsoids(columns.centre, jnp.zeros((2, p), dims.dtype), jnp.diag(dims / columns.spread), dims)
    # A value of a discrete column stands for all within half a step, so the next value is never far off.
    discreteness = (columns.step / columns.spread / 2) ** 2
    # With nearly as many columns as rows, or more, the core spans a subspace, and all other rows would be far from it.
    scarcity = (dims.sum() / sample.effective_size) ** 2
    floor = jnp.diag(dims * (FLOOR + discreteness + scarcity))

    def own_distances(ellipsoids: Ellipsoids) -> Array:
        return map_blocks(lambda block: squared_norms(ellipsoids.residuals(frame.columns(block.X), block.y)), rows, p)

    def fit(chosen: Array) -> Ellipsoids:
        weights = rows.weights * chosen
        over = sum_in_blocks(lambda block: (frame.residuals(frame.columns(block.X), 0), block.y), rows, weights, p)
        sums = over(lambda block, weights: moments(frame, block[0], block[1], weights))
        return refit(frame, sums._replace(second=sums.second + weights.sum() * floor))[0]

    def step(index: Array, carry: tuple[Array, Ellipsoids, Array]) -> tuple[Array, Ellipsoids, Array]:
        ellipsoids, concentrating = fit(carry[0]), index < STEPS
        distance2 = own_distances(ellipsoids)
        edge = quantile(distance2, rows.weights, jnp.where(concentrating, 1 - breakdown, 0.5))
        # Where most rows are tied, the median distance is 0. Scaling to it would undo the floor.
        factor = jnp.maximum(edge / median2, 0.25)
        return distance2 <= with_margin(jnp.where(concentrating, edge, factor * radius2)), ellipsoids, factor

    from_medians = own_distances(frame)
    others, events = quantile(from_medians, rows.weights * rows.classes, SEED)
    seed = from_medians <= with_margin(jnp.where(rows.y == 1, events, others))
    _, last, factor = loops.repeat(STEPS + 2, step, (seed, frame, jnp.ones_like(median2)))
    return last.scaled(factor)
