"""Finding a scatter estimate: which columns to use, where to start, and on which rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...distributions.ellipsoids import Ellipsoids, by_class, squared_norms
from ...distributions.integrals import ellipsoid_rule
from ...distributions.normal import Population
from ...distributions.rows import Rows
from ...numerics import loops
from ...numerics.blocks import map_blocks, sum_in_blocks
from ...numerics.linalg import epsilon
from ...numerics.special import ChiSquare
from ...numerics.status import zero_if_invalid
from ...numerics.weighted import majority, median, order_statistic, vote, whole
from .iteration import Cloud, Estimate, anchor_at, best_of, collapsed, converge, moments, refit, step
from .methods import Scatter

STARTS, STEPS = 24, 6


def continuous_columns(rows: Rows) -> Array:
    """Not those with two values, nor those with one value that holds more than half the weight."""
    over = sum_in_blocks(lambda X: X, rows.X, rows.weights, rows.X.shape[1])

    def landmarks(X: Array, weights: Array) -> Any:
        present = (weights > 0)[:, None]
        return jnp.where(present, X, jnp.inf).min(0), jnp.where(present, X, -jnp.inf).max(0), majority(X, weights)

    low, high, (common, _) = over(
        landmarks, lambda a, b: (jnp.minimum(a[0], b[0]), jnp.maximum(a[1], b[1]), vote(a[2], b[2]))
    )

    def weights_of(X: Array, weights: Array) -> list[Array]:
        return [jnp.where(cells, weights[:, None], 0).sum(0) for cells in (common == X, (low != X) & (high != X))]

    tied, between = over(weights_of)
    return (between > 0) & (tied <= rows.weights.sum() * (0.5 + 4 * epsilon(tied)))


def _cloud(rows: Rows, frame: Ellipsoids, spread: Array) -> Cloud:
    width = rows.X.shape[1]
    over = sum_in_blocks(lambda block: (frame.columns(block[0]), block[1]), (rows.X, rows.y), rows.weights, width)

    def distances(ellipsoids: Ellipsoids) -> tuple[Array, Array]:
        def block_distances(block: Rows) -> Array:
            return squared_norms(ellipsoids.residuals(frame.columns(block.X), block.y))

        return map_blocks(block_distances, rows, width), rows.weights

    return Cloud(lambda _: over, distances, spread)


def _starts(rows: Rows, frame: Ellipsoids) -> Ellipsoids:
    """Ellipsoids that depend on neither the order of the rows nor their units.

    Two are the classical and a coordinatewise robust fit. The rest play the part of random
    subsets: a few rows dominate each, chosen by hashing their classical distances.
    """
    columns, y = frame.columns(rows.X), rows.y
    z = jnp.clip(frame.residuals(columns, y), -1e3, 1e3)
    classical = refit(frame, moments(frame, z, y, rows.weights))[0]
    key = jnp.log1p(squared_norms(classical.residuals(columns, y)))
    central = 1 / (1 + (squared_norms(z) / (4 * jnp.maximum(frame.df, 1))) ** 2) ** 2

    def start(frequency: Array, power: Array, robust: Array) -> Ellipsoids:
        rank = (frequency * (key + 1)) % 1 + 1e-3
        weights = rows.weights * jnp.where(power, 1 / rank**2, 1) * jnp.where(robust, central, 1)
        shape = refit(frame, moments(frame, z, y, weights))[0]
        d2 = squared_norms(shape.residuals(columns, y)) / jnp.maximum(frame.df, 1)
        scale = jnp.exp(-(rows.weights @ jnp.log(jnp.clip(d2, 1e-2, 1e3))) / (2 * rows.weights.sum() + epsilon(z)))
        return shape.replace(centres=shape.centres * scale, whitener=shape.whitener * scale)

    # With many columns, the subset starts cost more, and hardly differ from each other.
    index = np.arange(np.clip(30_000_000 // (z.size * len(z)), 3, STARTS))
    return jax.vmap(start)(
        jnp.asarray(31.7 * np.sqrt(index + 2.5), z.dtype), jnp.asarray(index > 1), jnp.asarray(index % 4 > 0)
    )


def search_rows(method: Scatter, rows: Rows, columns: Array, groups: int, tolerance: float, drop: bool) -> Estimate:
    """The estimate on the given columns. With `drop`, leave out any on which it collapses."""
    p, size = rows.X.shape[1], rows.weights.sum()
    few = rows.thinned(max(512, 24 * p))
    values = zero_if_invalid(few.X).T
    members = few.weights * (jnp.ones((1, 1), size.dtype) if groups == 1 else jnp.stack([1 - few.y, few.y]))
    medians = median(
        whole(jnp.broadcast_to(values, (groups, *values.shape)), members[:, None]), members.sum(1)[:, None]
    )
    deviations = jnp.abs(values - jnp.where(few.y == 1, medians[-1][:, None], medians[0][:, None]))
    moved = jnp.where(deviations > 0, few.weights, 0)
    spread = order_statistic(deviations, moved, moved.sum(1) / 2)
    spread = jnp.where(spread > 0, spread, 1)

    def attempt(columns: Array) -> Estimate:
        dims = columns.astype(size.dtype)
        frame = Ellipsoids(medians[0], (medians - medians[0]) * dims / spread, jnp.diag(dims / spread), dims)
        chi = ChiSquare(jnp.maximum(frame.df, 1), p)
        sample, cloud = _cloud(few, frame, spread), _cloud(rows, frame, spread)

        def locate(method: Scatter) -> Estimate:
            constants = method.constants(chi, size)
            if method.initial is None:
                start = best_of(method, constants, sample, _starts(few, frame), STEPS)
            else:
                start = locate(method.initial).ellipsoids
            if method.reweights:
                ellipsoids, settled, reference = step(method, constants, cloud, start)[0], jnp.array(True), start
            else:
                ellipsoids, settled = converge(method, constants, cloud, start, tolerance)
                reference = ellipsoids
            settled &= (size > frame.df + 1) | (not method.counts_rows)
            return Estimate(ellipsoids, reference, anchor_at(method, constants, cloud, reference), settled)

        return locate(method)

    return _without_collapsed(attempt, columns, spread, drop)


def _without_collapsed(attempt: Any, columns: Array, spread: Array, drop: bool) -> Estimate:
    if not drop:
        estimate = attempt(columns)
        return estimate.replace(settled=estimate.settled & ~collapsed(estimate.ellipsoids, spread).any())
    attempt = jax.jit(attempt)

    def retry(carry: tuple[Estimate, Array, Array]) -> tuple[Estimate, Array, Array]:
        estimate = attempt(carry[1])
        lost = collapsed(estimate.ellipsoids, spread) & carry[1]
        return estimate, carry[1] & ~lost, lost.any()

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(attempt, columns))
    return loops.while_loop(lambda carry: carry[2], retry, (blank, columns, jnp.array(True)))[0]


def search_population(method: Scatter, population: Population, classes: Array, groups: int) -> Estimate:
    """The S-functional of the `classes` (a weight for each) of a reduced population."""
    dims, model = population.dims, population.model
    radius2 = method.constants(ChiSquare(dims.sum(), population.width + population.radial), dims.sum())
    frame = Ellipsoids(0 * dims, jnp.zeros((groups, len(dims)), dims.dtype), jnp.diag(dims**0), dims)

    # The nodes have r ≥ 0 only. By symmetry, the moments that are odd in r vanish.
    radial = np.arange(groups + len(dims)) >= groups + population.width
    even = radial == radial[:, None]

    def over(ellipsoids: Ellipsoids) -> Any:
        nodes = population.mixed(ellipsoid_rule(population, *by_class([ellipsoids]), radius2))
        weights = nodes.weights * jnp.where(nodes.y == 1, classes[1], classes[0])

        def total(function: Any) -> tuple[Array, Array]:
            sums, target = function((nodes.X.T, nodes.y), weights)
            return sums * even, target

        return total

    def start(shares: Array) -> Ellipsoids:
        """The moments of some of class 0, class 1 and the point mass."""
        rows = model.moment_rows()
        rows = rows.replace(
            X=rows.X * jnp.sqrt(dims), weights=rows.weights * jnp.where(rows.y == 1, shares[1], shares[0])
        )
        rows = population.mixed(rows)
        weights = rows.weights * jnp.where(rows.y == 1, classes[1], classes[0])
        weights = weights.at[4 * len(dims) :].multiply(shares[2])
        z = jnp.clip(rows.X.T, -1e3, 1e3)
        return refit(frame, moments(frame, z, rows.y, weights))[0]

    # A light weight on the other class keeps every centre defined.
    shares = [(1, 1, 0)] + [(1, 1e-6, 0), (1e-6, 1, 0)] * (groups == 1) + [(1, 1, 1)] * (population.atoms is not None)
    cloud, starts = Cloud(over, None, dims**0), jax.vmap(start)(jnp.array(shares, dims.dtype))
    first = best_of(method, radius2, cloud, starts, STEPS) if len(shares) > 1 else jax.tree.map(lambda a: a[0], starts)
    best, settled = converge(method, radius2, cloud, first, epsilon(dims) ** 0.75)
    return Estimate(best, best, (), settled & ~collapsed(best, cloud.spread).any())
