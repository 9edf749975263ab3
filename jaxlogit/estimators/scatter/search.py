"""The search for a scatter estimate: which columns to use, where to start, and on which rows.

A robust estimate has several local solutions, and the one wanted has the least determinant. The search goes as follows.

1. It leaves out the columns that are not continuous, such as dummies.
2. It takes a few steps of reweighting from each of many starts, on a subsample of the rows.
3. It iterates from the best outcome until that converges, on all rows.
4. If the scatter collapses in a column, it leaves that column out too and goes back to step 2.

Nothing is random, and the result depends on neither the order of the rows nor the units of the columns.

An estimate is held as `Ellipsoids`, which are one or more centres under one scatter matrix. The *frame* is the crude
estimate from which all else begins: each column's median and spread, with no correlations.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...distributions.ellipsoids import Ellipsoids
from ...distributions.empirical import Empirical
from ...distributions.rows import Rows
from ...host.padding import column_bucket
from ...numerics import loops
from ...numerics.linalg import epsilon, squared_norms
from ...numerics.status import zero_if_invalid
from ...numerics.ties import Ranges, continuous_columns
from ...numerics.weighted import medians_and_spread
from .estimate import Estimate
from .iteration import Iteration, collapsed_columns
from .methods import Scatter
from .moments import moments, refit
from .subsample import subsample_by_value

# With this many starts, and this many steps from each, the search matches the least determinant of hundreds of random
# starts on all but tiny samples.
STARTS = 24
_STEPS_PER_START = 6
# With many columns the starts cost more and hardly differ, so there are fewer. They share this many operations a step.
_OPERATIONS_PER_STEP = 30_000_000
_FEWEST_STARTS = 3  # One of each kind that `_starts` makes.
# The subsample has the largest of these three sizes. That is enough to rank the starts, and the best one sees all rows.
_SUBSAMPLE_ROWS = 512
_SUBSAMPLE_ROWS_PER_COLUMN = 24
_SUBSAMPLE_ROWS_PER_CLASS = 32
# For the starts, a cell counts as at most this many spreads out, so that one wild cell leaves the others some digits.
_FARTHEST_CELL = 1e3
# This is added to a hash between 0 and 1 whose inverse square is a weight. No row then gets much over a million times
# the weight of another.
_LEAST_HASH = 1e-3


def search_rows(method: Scatter, sample: Empirical, groups: int, tolerance: float) -> Estimate:
    """Find the estimate on the sample's continuous columns, less any on which it collapses.

    Only the sample's `distance_columns` are candidates, if it names any. If its rows stand for a continuous law, every
    candidate is used, and a collapse is a failure.

    Args:
        method: The scatter estimator.
        sample: The rows, and what is known of their columns.
        groups: The number of centres: 1 for all rows, or the number of classes for one in each.
        tolerance: The largest whitened change in a step that counts as convergence.

    Returns:
        The estimate, whose field `settled` says whether the search succeeded.
    """
    rows = sample.rows
    size = rows.weights.sum()
    ranges = Ranges.of(rows.X, rows.weights)
    candidates = jnp.ones(rows.X.shape[1], bool) if sample.distance_columns is None else sample.distance_columns

    # `column_bucket` is the width after padding, so the size is the same whether or not the columns are padded.
    subsample_size = max(_SUBSAMPLE_ROWS, _SUBSAMPLE_ROWS_PER_COLUMN * column_bucket(sample.width))
    subsample_size = max(subsample_size, _SUBSAMPLE_ROWS_PER_CLASS * rows.class_count)
    if sample.continuous:
        # The points that stand for a law have an order of their own, in which those at a fixed step are evenly spread.
        subsample = rows.thinned(subsample_size)
    else:
        candidates &= continuous_columns(rows.X, rows.weights, ranges)
        subsample = subsample_by_value(rows, candidates, ranges, subsample_size)

    group_weights = subsample.weights[None] if groups == 1 else subsample.weights * subsample.classes
    medians, spread = medians_and_spread(zero_if_invalid(subsample.X).T, group_weights, ranges)
    # In a model that was reduced by symmetry, the last coordinate is a radius in several dimensions. It has no centre.
    is_ordinary = np.arange(len(candidates)) < sample.width
    medians = medians * is_ordinary
    dimensions = np.where(is_ordinary, 1, sample.radial_dimensions).astype(size.dtype)

    def estimate_from(estimator: Scatter, frame: Ellipsoids) -> Estimate:
        """Find a start for the estimator, and go from there to its estimate on all rows."""
        constants = estimator.constants(frame.chi_square, size)
        if estimator.initial is None:
            starts = _starts(subsample, frame)
            start = Iteration(estimator, constants, subsample, frame).best_of(starts, _STEPS_PER_START)
        else:
            start = estimate_from(estimator.initial, frame).ellipsoids

        iteration = Iteration(estimator, constants, rows, frame)
        if estimator.reweights:
            ellipsoids = iteration.step(start).ellipsoids
            settled = jnp.array(True)
            reference = start
        else:
            ellipsoids, settled = iteration.converge(start, spread, tolerance)
            reference = ellipsoids
        has_enough_rows = size > frame.df + 1
        settled &= has_enough_rows | (not estimator.counts_rows)
        return Estimate(estimator, constants, ellipsoids, reference, iteration.cut(reference), settled)

    def estimate_on(used: Array) -> Estimate:
        """Find the estimate on the columns that the mask `used` (p,) marks."""
        frame = Ellipsoids(
            origin=medians[0],
            centres=(medians - medians[0]) * used / spread,
            whitener=jnp.diag(used / spread),
            dims=used * dimensions,
            radial_dimensions=sample.radial_dimensions,
        )
        return estimate_from(method, frame)

    if not sample.continuous:
        # With `jit` it is traced once, both for its shapes and for the loop.
        return _without_collapsed_columns(jax.jit(estimate_on), candidates, spread)
    estimate = estimate_on(candidates)
    collapsed = collapsed_columns(estimate.ellipsoids, spread).any()
    return estimate.replace(settled=estimate.settled & ~collapsed)


def _starts(rows: Rows, frame: Ellipsoids) -> Ellipsoids:
    """Return starts that depend on neither the order of the rows nor their units, stacked along a first axis.

    Each is a weighted mean and covariance. The first is the classical one. The second gives little weight to the rows
    that are far from the frame. The rest play the part of random subsets: a few rows dominate each, chosen by hashing
    their classical distances. Three in four of those also give little weight to the far rows.
    """
    columns = frame.columns(rows.X)
    df = jnp.maximum(frame.df, 1)
    z = jnp.clip(frame.residuals(columns, rows.y), -_FARTHEST_CELL, _FARTHEST_CELL)

    def fit(weights: Array) -> tuple[Ellipsoids, Array]:
        """Return the weighted mean and covariance, and the rows' squared distances from them."""
        ellipsoids, _ = refit(frame, moments(frame, z, rows.y, weights))
        return ellipsoids, squared_norms(ellipsoids.residuals(columns, rows.y))

    _, classical_d2 = fit(rows.weights)
    keys = 1 + jnp.log1p(classical_d2)
    # This weight falls off for a row that is beyond two spreads in every column.
    centrality = 1 / (1 + (squared_norms(z) / (4 * df)) ** 2) ** 2

    def start(frequency: Array, is_subset: Array, is_robust: Array) -> Ellipsoids:
        hashes = (frequency * keys) % 1 + _LEAST_HASH  # About uniform.
        weights = rows.weights * jnp.where(is_subset, 1 / hashes**2, 1) * jnp.where(is_robust, centrality, 1)
        ellipsoids, d2 = fit(weights)
        # A few rows give the shape but not the size. Rescale so that a trimmed geometric mean of d²/p is 1.
        log_ratios = jnp.log(jnp.clip(d2 / df, 1e-2, 1e3))
        mean_log_ratio = rows.weights @ log_ratios / (rows.weights.sum() + epsilon(z) / 2)
        return ellipsoids.scaled(jnp.exp(mean_log_ratio))

    operations_per_start = len(rows.y) * column_bucket(len(z)) ** 2
    index = np.arange(np.clip(_OPERATIONS_PER_STEP // operations_per_start, _FEWEST_STARTS, STARTS))
    # These are high enough to wrap the keys many times, and in no rational ratio, so that each hash picks other rows.
    frequencies = jnp.asarray(31.7 * np.sqrt(index + 2.5), z.dtype)
    subset_starts = jnp.asarray(index > 1)
    robust_starts = jnp.asarray(index % 4 > 0)
    return jax.vmap(start)(frequencies, subset_starts, robust_starts)


class _Attempt(NamedTuple):
    estimate: Estimate
    remaining: Array  # (p,): the columns that have not collapsed so far.
    try_again: Array


def _without_collapsed_columns(estimate_on: Callable[[Array], Estimate], candidates: Array, spread: Array) -> Estimate:
    """Estimate on the `candidates` (p,), and again without the columns that collapse, until none does."""

    def attempt(old: _Attempt) -> _Attempt:
        estimate = estimate_on(old.remaining)
        collapsed = collapsed_columns(estimate.ellipsoids, spread) & old.remaining
        return _Attempt(estimate, old.remaining & ~collapsed, collapsed.any())

    # The first attempt is inside the loop too, so that the search is compiled only once.
    placeholder = jax.tree.map(jnp.zeros_like, jax.eval_shape(estimate_on, candidates))
    first = _Attempt(placeholder, candidates, jnp.array(True))
    return loops.while_loop(lambda old: old.try_again, attempt, first).estimate
