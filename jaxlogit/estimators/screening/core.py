"""The location and scatter of the *core*, the central rows against which the screening judges all others.

There is a centre for each class, and one scatter matrix. They are found by *concentration steps*: take the mean and
covariance of the chosen rows, then choose the rows that are nearest under that estimate. The steps start from the
columns' medians, and from nowhere else. A search over many starts for the least determinant would move onto a tight
cluster of outliers, and these steps do not.

A column's *spread* is its robust scale, from `columns.py`.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ...distributions.ellipsoids import Ellipsoids, of_own_class
from ...distributions.empirical import Empirical
from ...distributions.rows import Rows, indicators
from ...numerics import loops
from ...numerics.blocks import BlockSum, map_blocks, sum_in_blocks
from ...numerics.linalg import epsilon, squared_norms
from ...numerics.weighted import quantile
from ..scatter.moments import Moments, moments, refit
from .columns import ColumnSummary

# Each class starts from this share of its rows, those nearest the medians, so outliers cannot carry a rare class off.
STARTING_SHARE = 0.25
# The first steps shed the outliers. Further ones would only trade rows at the edge.
CONCENTRATION_STEPS = 3
# The least variance in any direction, in squared spreads. The core can lie in a plane, as in a spline basis, and the
# rows that leave that plane must still have distances in proportion.
VARIANCE_FLOOR = 0.01
# The scatter is rescaled to match the median distance, but by no less than this factor. Where most rows are tied that
# median is 0, and scaling to it would undo the floor.
LEAST_RESCALING = 0.25


def with_margin(bound: Array) -> Array:
    """Raise a bound on squared distances so that it holds the rows tied with it, however their distances round."""
    return bound * (1 + epsilon(bound) ** 0.5)


class _Concentration(NamedTuple):
    chosen: Array  # (n,): the rows of the next fit.
    ellipsoids: Ellipsoids  # The last fit.
    rescaling: Array  # The factor on its scatter that makes the median distance that of normal data.


def concentrate(
    sample: Empirical,
    columns: ColumnSummary,
    used: Array,
    breakdown: Array | float,
    median2: Array,
    radius2: Array,
    *,
    diagonal: bool = False,
) -> Ellipsoids:
    """Estimate a centre for each class and one scatter matrix.

    The first fit is to the rows nearest the medians. Each concentration step then refits on all but the farthest rows.
    A last fit is to the rows within the cut-off.

    Args:
        sample: The rows.
        columns: The median, spread and step of each column.
        used: A mask (p,) of the columns that enter the distances.
        breakdown: The share of the rows that a concentration step leaves out.
        median2: The median squared distance of normal data. The scatter is scaled so that the rows have that median.
        radius2: The cut-off on the squared distances, after that scaling.
        diagonal: Whether to ignore the correlations, so that no matrix (p, p) is needed.
    """
    rows = sample.rows
    p = len(used)
    dims = used.astype(rows.X.dtype)
    # The crudest estimate: all centres are at the medians, and each column is measured in its spreads.
    centres = jnp.zeros((rows.class_count, p), dims.dtype)
    whitener = dims / columns.spread
    frame = Ellipsoids(columns.centre, centres, whitener if diagonal else jnp.diag(whitener), dims)
    # A value of a discrete column stands for all within half a step, so the next value is never far off.
    least_variance = VARIANCE_FLOOR + (columns.step / columns.spread / 2) ** 2

    def distances_from_own_centre(ellipsoids: Ellipsoids) -> Array:
        """Return each row's squared distance (n,) from the centre of its own class."""
        return map_blocks(lambda block: squared_norms(ellipsoids.residuals(frame.columns(block.X), block.y)), rows, p)

    def standardised(block: Rows) -> tuple[Array, Array]:
        return frame.residuals(frame.columns(block.X), 0), block.y

    def fit(chosen: Array) -> Ellipsoids:
        weights = rows.weights * chosen
        sum_blocks = sum_in_blocks(standardised, rows, weights, p)
        if diagonal:
            return _means_and_variances(frame, sum_blocks, least_variance)
        # With nearly as many columns as rows, or more, the core spans a subspace, and all other rows would be far off.
        scarcity = (dims.sum() / sample.effective_size) ** 2
        return _means_and_covariance(frame, sum_blocks, least_variance + scarcity)

    def fit_and_choose(index: Array, old: _Concentration) -> _Concentration:
        ellipsoids = fit(old.chosen)
        distance2 = distances_from_own_centre(ellipsoids)
        # A concentration step needs the quantile at 1 − breakdown. The later steps need the median, and only their
        # rescaling is used. One loop serves both kinds, so that it is compiled once.
        concentrating = index < CONCENTRATION_STEPS
        quantile2 = quantile(distance2, rows.weights, jnp.where(concentrating, 1 - breakdown, 0.5))
        rescaling = jnp.maximum(quantile2 / median2, LEAST_RESCALING)
        bound = jnp.where(concentrating, quantile2, rescaling * radius2)
        return _Concentration(distance2 <= with_margin(bound), ellipsoids, rescaling)

    from_medians = distances_from_own_centre(frame)
    bounds = quantile(from_medians, rows.weights * rows.classes, STARTING_SHARE)
    nearest = from_medians <= with_margin(of_own_class(bounds[:, None], rows.y)[0])

    # The two extra fits are the first one and the last one.
    first = _Concentration(nearest, frame, jnp.ones_like(median2))
    last = loops.repeat(CONCENTRATION_STEPS + 2, fit_and_choose, first)
    return last.ellipsoids.scaled(last.rescaling)


def _means_and_covariance(frame: Ellipsoids, sum_blocks: BlockSum, added_variance: Array) -> Ellipsoids:
    """Return the class means and the pooled covariance of some rows.

    Args:
        frame: The columns' medians and spreads.
        sum_blocks: Sums over blocks of the rows, each of which holds their residuals (p, n) in that frame and their y.
        added_variance: What is added to each variance (p,), in squared spreads, so that the scatter is not singular.
    """

    def block_moments(block: tuple[Array, Array], weights: Array) -> Moments:
        z, y = block
        return moments(frame, z, y, weights)

    sums = sum_blocks(block_moments)
    added_squares = sums.mass.sum() * jnp.diag(frame.dims * added_variance)
    return refit(frame, sums._replace(second=sums.second + added_squares))[0]


def _means_and_variances(frame: Ellipsoids, sum_blocks: BlockSum, added_variance: Array) -> Ellipsoids:
    """Do as `_means_and_covariance` does, for a diagonal scatter."""

    def block_sums(block: tuple[Array, Array], weights: Array) -> tuple[Array, Array, Array]:
        z, y = block
        by_class = indicators(y, len(frame.centres)) * weights
        return by_class.sum(1), by_class @ z.T, z**2 @ weights

    mass, totals, squares = sum_blocks(block_sums)
    means = totals / jnp.where(mass > 0, mass, 1)[:, None]
    variances = jnp.maximum(squares - mass @ means**2, 0) / mass.sum()
    rewhiten = lax.rsqrt(variances + added_variance)
    return frame.replace(centres=means * rewhiten, whitener=frame.whitener * rewhiten)
