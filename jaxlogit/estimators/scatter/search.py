"""Finding a scatter estimate: which columns to use, where to start, and on which rows."""

from collections.abc import Callable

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

# With these, the search matches the least determinant of hundreds of random starts on all but tiny samples.
STARTS, STEPS = 24, 6
# With many columns the starts cost more and hardly differ, so they share this many operations for each step.
_BUDGET = 30_000_000
_ROWS, _ROWS_PER_COLUMN = 512, 24  # Enough to rank the starts. Only the best one sees all rows.


def _starts(rows: Rows, frame: Ellipsoids) -> Ellipsoids:
    """Ellipsoids that depend on neither the order of the rows nor their units.

    Two are the classical and a coordinatewise robust fit. The rest play the part of random
    subsets: a few rows dominate each, chosen by hashing their classical distances.
    """
    columns, y, df = frame.columns(rows.X), rows.y, jnp.maximum(frame.df, 1)
    z = jnp.clip(frame.residuals(columns, y), -1e3, 1e3)  # So that one wild cell leaves the others some digits.

    def fit(weights: Array) -> tuple[Ellipsoids, Array]:
        ellipsoids = refit(frame, moments(frame, z, y, weights))[0]
        return ellipsoids, squared_norms(ellipsoids.residuals(columns, y))

    key = 1 + jnp.log1p(fit(rows.weights)[1])
    central = 1 / (1 + (squared_norms(z) / (4 * df)) ** 2) ** 2  # It falls off beyond two spreads in every column.

    def start(frequency: Array, subset: Array, robust: Array) -> Ellipsoids:
        rank = (frequency * key) % 1 + 1e-3  # About uniform, and no row gets a million times the weight of another.
        shape, d2 = fit(rows.weights * jnp.where(subset, 1 / rank**2, 1) * jnp.where(robust, central, 1))
        # Rescale so that a trimmed geometric mean of d²/p is 1.
        typical = rows.weights @ jnp.log(jnp.clip(d2 / df, 1e-2, 1e3)) / (rows.weights.sum() + epsilon(z) / 2)
        return shape.scaled(jnp.exp(typical))

    index = np.arange(np.clip(_BUDGET // (len(y) * column_bucket(len(z)) ** 2), 3, STARTS))
    # High enough to wrap the keys many times, and in no rational ratio, so that each hash picks other rows.
    frequencies = jnp.asarray(31.7 * np.sqrt(index + 2.5), z.dtype)
    return jax.vmap(start)(frequencies, jnp.asarray(index > 1), jnp.asarray(index % 4 > 0))


def search_rows(method: Scatter, sample: Empirical, groups: int, tolerance: float) -> Estimate:
    """The estimate on the sample's continuous candidate columns, less any on which it collapses.

    If the sample holds the nodes of a continuous law, every candidate is used, and a collapse is a failure.
    """
    rows, size = sample.rows, sample.rows.weights.sum()
    ranges = Ranges.of(rows.X, rows.weights)
    columns = jnp.ones(rows.X.shape[1], bool) if sample.distance_columns is None else sample.distance_columns
    most = max(_ROWS, _ROWS_PER_COLUMN * column_bucket(sample.width))  # The same if the columns are padded.
    if sample.continuous:  # Nodes have an order of their own, in which every so many are evenly spread.
        few = rows.thinned(most)
    else:
        columns &= continuous_columns(rows.X, rows.weights, ranges)
        few = subsample_by_value(rows, columns, ranges, most)
    members = few.weights[None] if groups == 1 else few.weights * few.classes
    medians, spread = medians_and_spread(zero_if_invalid(few.X).T, members, ranges)
    ordinary = np.arange(len(columns)) < sample.width
    medians, multiplicity = medians * ordinary, np.where(ordinary, 1, sample.radial_dimensions).astype(size.dtype)

    def locate(method: Scatter, frame: Ellipsoids) -> Estimate:
        constants = method.constants(frame.chi_square, size)
        if method.initial is None:
            start = Iteration(method, constants, few, frame).best_of(_starts(few, frame), STEPS)
        else:
            start = locate(method.initial, frame).ellipsoids
        iteration = Iteration(method, constants, rows, frame)
        if method.reweights:
            ellipsoids, settled, reference = iteration.step(start)[0], jnp.array(True), start
        else:
            ellipsoids, settled = iteration.converge(start, spread, tolerance)
            reference = ellipsoids
        settled &= (size > frame.df + 1) | (not method.counts_rows)
        return Estimate(method, constants, ellipsoids, reference, iteration.cut(reference), settled)

    def attempt(columns: Array) -> Estimate:
        centres, whitener = (medians - medians[0]) * columns / spread, jnp.diag(columns / spread)
        return locate(
            method,
            Ellipsoids(
                medians[0], centres, whitener, columns * multiplicity, radial_dimensions=sample.radial_dimensions
            ),
        )

    if not sample.continuous:
        return _without_collapsed(jax.jit(attempt), columns, spread)
    estimate = attempt(columns)
    return estimate.replace(settled=estimate.settled & ~collapsed_columns(estimate.ellipsoids, spread).any())


def _without_collapsed(attempt: Callable[[Array], Estimate], columns: Array, spread: Array) -> Estimate:
    def retry(carry: tuple[Estimate, Array, Array]) -> tuple[Estimate, Array, Array]:
        estimate = attempt(carry[1])
        lost = collapsed_columns(estimate.ellipsoids, spread) & carry[1]
        return estimate, carry[1] & ~lost, lost.any()

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(attempt, columns))
    return loops.while_loop(lambda carry: carry[2], retry, (blank, columns, jnp.array(True)))[0]
