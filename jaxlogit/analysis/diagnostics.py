"""Equation (14): each row's IF2 at a robustly fitted normal model, over its class's critical value."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..distributions.normal import Normal
from ..distributions.rows import Empirical
from ..estimators.base import Estimator, solve
from ..estimators.discriminant import Discriminant
from ..estimators.scatter.grouped import Grouped
from ..estimators.scatter.methods import Scatter
from ..estimators.scatter.search import continuous_columns
from ..numerics.implicit import bisect
from ..numerics.special import normal_pdf, sigmoid
from ..numerics.status import Status, first_failure, nan_unless, require, zero_if_invalid
from .axial import points, radial_density, solve_canonical
from .influence import over_grid, point_influence


class Diagnosed(NamedTuple):
    d: Array
    if2: Array
    critical: Array
    model: Normal
    columns: Array  # The columns that the scatter estimates of both classes could use.
    status: Array


def describable(sample: Empirical) -> Array:
    """The columns that are continuous within both classes."""
    rows = sample.checked()[0].rows
    first, second = (continuous_columns(rows.replace(weights=rows.weights * share)) for share in (rows.y, 1 - rows.y))
    return first & second & (True if sample.candidates is None else sample.candidates)


def _plug_in(scatter: Scatter, sample: Empirical) -> tuple[Normal, Array, Array]:
    """The model from a scatter estimate of each class, pooled with weights nⱼ − 1."""
    solution = solve(Discriminant(Grouped(scatter, "own")), sample)
    first, second = solution.equations.seams(solution.theta).ellipsoids
    rows = sample.checked()[0].rows
    others, events = rows.weights @ (1 - rows.y), rows.weights @ rows.y
    share = jnp.clip((events - 1) / jnp.maximum(events + others - 2, 1), 0, 1)
    sigma = (1 - share) * first.scatter + share * second.scatter
    model, valid = Normal(first.locations[0], second.locations[0], sigma, events / sample.size).checked()
    columns = first.dims * second.dims > 0
    return model, columns, first_failure(solution.status, require(columns.all(), Status.NOT_CONTINUOUS), valid)


def _class_grid(p: int, dtype: jnp.dtype) -> tuple[Array, Array, Array]:
    """A fine regular grid about a class mean, with its probabilities."""
    along = jnp.linspace(-5.5, 5.5, 8000 if p == 1 else 300, dtype=dtype)[:, None]
    across, weights = 0 * along[:1], normal_pdf(along)
    if p > 1:
        low, high = max(math.sqrt(p - 1) - 4, 0), math.sqrt(p - 1) + 4.5
        across = low + (high - low) * (jnp.arange(150, dtype=dtype) + 0.5) / 150
        weights = weights * radial_density(across, p)
    return along, across, weights.ravel() / weights.sum()


def _quantile(values: Array, weights: Array, level: Array) -> Array:
    """A quantile of positive values, smoothed by 1% so that it does not follow the grid."""
    logs = jnp.log(jnp.maximum(values, 1e-20))
    low = jnp.full((), -40, values.dtype)
    return jnp.exp(bisect(lambda cut: weights @ sigmoid((cut - logs) / 0.008) - level, low, -low))


def diagnose(estimator: Estimator, scatter: Scatter, sample: Empirical, level: Array) -> Diagnosed:
    model, columns, status = _plug_in(scatter, sample)
    (solution, reduction), rows, p = solve_canonical(estimator, model), sample.checked()[0].rows, sample.width
    canonical = Normal.standard(p, reduction.delta, model.prior1)
    along, across, weights = _class_grid(p, rows.X.dtype)
    grids = [points(along + mean, across, p).reshape(-1, p) for mean in canonical.means[:, 0]]
    reduced = jax.vmap(lambda x: reduction.split(x)[0])(zero_if_invalid(rows.X))
    x = jnp.concatenate([*grids, points(reduced[:, 0], reduced[:, min(p - 1, 1)], p)])
    y = jnp.append(jnp.repeat(jnp.arange(2, dtype=x.dtype), len(weights)), rows.y)
    values = over_grid(point_influence(solution, canonical.error_rate), x, y, None, 8 * p)[1]
    surfaces, if2 = values[: 2 * len(weights)].reshape(2, -1), values[2 * len(weights) :]
    critical = jax.vmap(_quantile, (0, None, None))(surfaces, weights, level)
    status = first_failure(status, require((level > 0) & (level < 1), Status.OUT_OF_RANGE), solution.status)
    d = if2 / jnp.where(rows.y == 1, critical[1], critical[0])
    return Diagnosed(*nan_unless(status == 0, (d, if2, critical, model)), columns, status)
