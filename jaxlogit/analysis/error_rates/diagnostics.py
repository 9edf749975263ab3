"""Equation (14): each row's IF2 at a robustly fitted normal model, over its class's critical value."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ...distributions.empirical import Empirical
from ...distributions.normal import NormalModel
from ...distributions.sample import Sample
from ...estimators import named
from ...estimators.chain import Estimator
from ...estimators.named_parts import biweight_s
from ...estimators.scatter.methods import Scatter
from ...estimators.solve import solve
from ...host.boundary import is_tracing, run
from ...host.cells import listing
from ...host.warning import warn
from ...numerics.implicit import bisect
from ...numerics.pytree import Record
from ...numerics.special import sigmoid
from ...numerics.status import FitError, Status, first_failure, nan_unless, require
from ...numerics.ties import Ranges, continuous_columns
from ..arguments import require_estimator
from ..failures import raise_failure
from ..influence.expansion import expand_for, over_grid
from .axial import radial_density, require_unpenalised

_ML, _S50 = named.ml(), biweight_s(0.5)


class Diagnosis(Record):
    """The result of `diagnose`.

    Attributes:
        d: Each row's IF2 over the critical value of its class, shape (n,).
        if2: Each row's IF2 of the error rate.
        critical: The two critical values, the event's second.
        model: The robustly fitted normal model of the columns used.
        columns: Which columns of X those are, shape (p,).
    """

    d: Array
    if2: Array
    critical: Array
    model: NormalModel
    columns: Array
    status: Array

    @property
    def flagged(self) -> Array:
        """Whether each row is significantly influential: D > 1."""
        return self.d > 1


def _describable(sample: Empirical) -> tuple[Array, Array]:
    """The columns that are continuous within both classes, and the status of the input."""
    sample, status = sample.checked()
    X, weights_by_class = sample.rows.X, sample.rows.weights * sample.rows.classes
    first, second = (continuous_columns(X, weights, Ranges.of(X, weights)) for weights in weights_by_class)
    return first & second, status


def _plug_in(scatter: Scatter, sample: Empirical) -> tuple[NormalModel, Array, Array]:
    """The model from a scatter estimate of each class, pooled with weights nⱼ − 1."""
    solution = solve(named.robust_lda(scatter=scatter), sample)
    first, second = solution.equations(solution.unknowns[:1])[0].result.parts
    rows = solution.distribution.representative_rows()
    others, events = rows.classes @ rows.weights
    share = jnp.clip((events - 1) / jnp.maximum(events + others - 2, 1), 0, 1)
    sigma = (1 - share) * first.scatter + share * second.scatter
    model, valid = NormalModel(first.locations[0], second.locations[0], sigma, events / sample.size).checked()
    columns = first.dims * second.dims > 0
    return model, columns, first_failure(solution.status, require(columns.all(), Status.NOT_CONTINUOUS), valid)


def _class_grid(model: NormalModel) -> tuple[Array, Array]:
    """A fine grid of deviations from a class mean, with its probabilities.

    It is regular along the line between the means and in the distance from that line, and turns about it at random.
    """
    p, classes, dtype = model.width, model.classes, model.sigma.dtype
    along = jnp.linspace(-5.5, 5.5, 8000 if p == 1 else 300, dtype=dtype)[:, None]
    axis = classes.whitener @ (model.mu1 - model.mu0)
    axis /= jnp.linalg.norm(axis)
    white, weights = along[..., None] * axis, jax.scipy.stats.norm.pdf(along)
    if p > 1:
        low, high = max(math.sqrt(p - 1) - 4, 0), math.sqrt(p - 1) + 4.5  # All but 1e-8 of the probability.
        radii = low + (high - low) * (jnp.arange(150, dtype=dtype) + 0.5) / 150
        turns = jax.random.normal(jax.random.key(0), (len(along), len(radii), p), dtype)
        turns -= (turns @ axis)[..., None] * axis
        white += turns * (radii / jnp.linalg.norm(turns, axis=-1))[..., None]
        weights *= radial_density(radii, p)
    return white.reshape(-1, p) @ classes.root.T, weights.ravel() / weights.sum()


def _quantile(values: Array, weights: Array, level: Array) -> Array:
    """A quantile of positive values, smoothed by 1% so that it does not follow the grid."""
    logs = jnp.log(jnp.maximum(values, 1e-20))
    low = jnp.full((), -40, values.dtype)
    return jnp.exp(bisect(lambda cut: weights @ sigmoid((cut - logs) / 0.008) - level, low, -low))


def _diagnosis(estimator: Estimator, scatter: Scatter, sample: Empirical, level: Array) -> Diagnosis:
    require_unpenalised(estimator)
    model, columns, status = _plug_in(scatter, sample)
    solution, rows, (grid, weights) = solve(estimator, model), sample.checked()[0].rows, _class_grid(model)
    x = jnp.concatenate([model.mu0 + grid, model.mu1 + grid, rows.X])
    y = jnp.append(jnp.repeat(model.labels(), len(weights)), rows.y)
    expansion = expand_for(solution, model.error_rate, own_error_rate=True)
    at = expansion.point_function(solution, model.error_rate)
    values = over_grid(lambda *point: at(*point).second, x, y, None, expansion.work_per_point(solution))
    surfaces, if2 = values[: 2 * len(weights)].reshape(2, -1), values[2 * len(weights) :]
    critical = jax.vmap(_quantile, (0, None, None))(surfaces, weights, level)
    status = first_failure(status, require((level > 0) & (level < 1), Status.OUT_OF_RANGE), solution.status)
    d = if2 / jnp.where(rows.y == 1, critical[1], critical[0])
    return Diagnosis(*nan_unless(status == 0, (d, if2, critical, model)), columns, status)


def diagnose(
    X: Any,
    y: Any,
    estimator: Estimator = _ML,
    *,
    weights: Any = None,
    scatter: Scatter = _S50,
    level: ArrayLike = 0.95,
    columns: Sequence[int | str] | None = None,
) -> Diagnosis:
    """Measure how strongly each row influences an estimator's error rate.

    This is the diagnostic D of Croux, Haesbroeck and Joossens, their equation (14). A normal model is fitted robustly
    to each class. D is a row's IF2 of the error rate at that model, divided by a high quantile of IF2 within its class.

    The model cannot describe a column that, within a class, is two-valued, mostly one value or collinear with others.
    Such columns are left out with a warning, so that D describes the rule on the remaining ones. Under a
    transformation, where shapes are fixed, they give the status `NOT_CONTINUOUS` instead.

    Args:
        X: The covariates (n, p).
        y: Their labels (n,).
        estimator: The estimator whose error rate is meant, by default `ml()`.
        weights: Row counts (n,). A row of weight zero is absent.
        scatter: The estimator of each class's location and scatter.
        level: The level of the quantile.
        columns: The indices or names of the columns to use.

    Returns:
        A `Diagnosis`, with each row's `d`, and whether it is `flagged` for a D above 1.

    Raises:
        FitError: If no column is continuous within both classes, or the estimator has a ridge.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> np.flatnonzero(jaxlogit.diagnose(X, y).flagged)
        array([28, 30])
    """
    require_estimator(estimator)
    sample = Sample(X, y, weights=weights, distance_columns=columns)
    chosen = (
        np.ones(sample.X.shape[1], bool) if sample.distance_columns is None else np.asarray(sample.distance_columns)
    )
    used, names = chosen.copy(), np.array(sample.data_labels.columns(sample.width))
    if not is_tracing():
        continuous, status = run(_describable, sample.compiled())
        raise_failure(status, sample)
        used &= np.asarray(continuous)
    while True:
        if not used.any():
            raise FitError(f"No column is continuous within both classes. {Status.NOT_CONTINUOUS.message}")
        data_labels = sample.data_labels._replace(names=tuple(names[used].tolist()))
        part = sample.replace(X=sample.X[:, used], distance_columns=None, data_labels=data_labels)
        result = run(_diagnosis, estimator, scatter, part.compiled(), level)
        if is_tracing() or result.status != Status.NOT_CONTINUOUS:
            break
        used[used] = result.columns
    raise_failure(result.status, part)
    if (left_out := names[chosen & ~used]).size:
        warn(
            f"The normal model cannot describe the columns {listing(left_out)}, so D is for the rule without them. "
            "Pass columns= to choose them yourself."
        )
    return result.replace(d=result.d[: len(sample.X)], if2=result.if2[: len(sample.X)], columns=used)
