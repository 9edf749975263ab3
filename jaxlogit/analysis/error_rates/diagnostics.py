"""The public function `diagnose`, which finds the rows that have a significant influence on the error rate.

The diagnostic is that of Croux, Haesbroeck and Joossens. For a row (x, y) it is

    D = IF2(x, y) / c(y).

IF2 is the second-order influence function of the estimator's error rate. It is taken at a model of two normal classes
with one covariance, which is fitted robustly so that outliers cannot mask each other. The critical value c(y) is a high
quantile of IF2 over the model's class y, and a row with D > 1 is flagged. That quantile is computed on a fine grid.

A kernel is a function that `host.boundary.run` compiles and calls.
"""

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

_ML = named.ml()
_DEFAULT_SCATTER = biweight_s(0.5)

# The grid for a class reaches this many standard deviations each way along the line between the means.
_GRID_REACH = 5.5
# It has this many positions along that line,
_GRID_POSITIONS = 300
# and this many distances from the line at each.
_GRID_RADII = 150
# With one column there is only the line, which can then have more positions.
_GRID_POSITIONS_IN_ONE_COLUMN = 8000
# The quantile is smoothed over this width in log IF2, which is about 1%, so that it does not follow the grid.
_SMOOTHING = 0.008
# The logarithm of the quantile is sought between minus and plus this.
_LOG_QUANTILE_BOUND = 40


class Diagnosis(Record, public=("d", "if2", "critical", "model", "columns", "status", "flagged")):
    """The result of `diagnose`: how strongly each row influences an estimator's error rate.

    Attributes:
        d: Each row's diagnostic D, which is its `if2` over the critical value of its class, shape (n,).
        if2: Each row's second-order influence on the error rate, shape (n,).
        critical: The critical values of the two classes, the event's second.
        model: The robustly fitted `NormalModel` of the columns that were used.
        columns: Whether each column of X was used, shape (p,).
        status: The code of a `Status`, which is 0 unless something failed under a JAX transformation.

    Example:
        >>> diagnosis = jaxlogit.diagnose(*jaxlogit.datasets.vaso())
        >>> diagnosis.d[diagnosis.flagged].round(2)
        array([1.43, 2.06])
    """

    d: Array
    if2: Array
    critical: Array
    model: NormalModel
    columns: Array
    status: Array

    @property
    def flagged(self) -> Array:
        """Whether each row is significantly influential, which is so where D > 1."""
        return self.d > 1


def diagnose(
    X: Any,
    y: Any,
    estimator: Estimator = _ML,
    *,
    weights: Any = None,
    scatter: Scatter = _DEFAULT_SCATTER,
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
        FitError: If no column is continuous within both classes, or the estimator has a penalty.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> np.flatnonzero(jaxlogit.diagnose(X, y).flagged)
        array([28, 30])
    """
    require_estimator(estimator)
    sample = Sample(X, y, weights=weights, distance_columns=columns)
    names = np.array(sample.data_labels.columns(sample.width))
    if sample.distance_columns is None:
        requested = np.ones(sample.X.shape[1], bool)
    else:
        requested = np.asarray(sample.distance_columns)
    used = requested.copy()
    if not is_tracing():
        continuous, status = run(_continuous_columns_kernel, sample.compiled())
        raise_failure(status, sample)
        used &= np.asarray(continuous)

    # The scatter estimates may leave out further columns, such as collinear ones. Then try again without those.
    while True:
        if not used.any():
            raise FitError(f"No column is continuous within both classes. {Status.NOT_CONTINUOUS.message}")
        data_labels = sample.data_labels._replace(names=tuple(names[used].tolist()))
        narrowed = sample.replace(X=sample.X[:, used], distance_columns=None, data_labels=data_labels)
        result = run(_diagnosis_kernel, estimator, scatter, narrowed.compiled(), level)
        if is_tracing() or result.status != Status.NOT_CONTINUOUS:
            break
        used[used] = result.columns
    raise_failure(result.status, narrowed)

    left_out = names[requested & ~used]
    if left_out.size:
        warn(
            f"The normal model cannot describe the columns {listing(left_out)}, so D is for the rule without them. "
            "Pass columns= to choose them yourself."
        )
    n = len(sample.X)  # Any rows after these are padding.
    return result.replace(d=result.d[:n], if2=result.if2[:n], columns=used)


def _continuous_columns_kernel(sample: Empirical) -> tuple[Array, Array]:
    """Return whether each column is continuous within both classes, and the status code of the input."""
    sample, status = sample.checked()
    X = sample.rows.X
    weights_by_class = sample.rows.weights * sample.rows.classes
    in_class0, in_class1 = (continuous_columns(X, weights, Ranges.of(X, weights)) for weights in weights_by_class)
    return in_class0 & in_class1, status


def _diagnosis_kernel(estimator: Estimator, scatter: Scatter, sample: Empirical, level: Array) -> Diagnosis:
    """Fit the normal model, and compare each row's IF2 there with the quantile of its class at this `level`."""
    require_unpenalised(estimator)
    model, columns, model_status = _robust_normal_model(scatter, sample)
    solution = solve(estimator, model)
    expansion = expand_for(solution, model.error_rate, own_error_rate=True)
    terms_at = expansion.point_function(solution, model.error_rate)

    # One pass evaluates IF2 on the grid of class 0, on that of class 1, and at the rows.
    rows = sample.checked()[0].rows
    deviations, grid_weights = _class_grid(model)
    x = jnp.concatenate([model.mu0 + deviations, model.mu1 + deviations, rows.X])
    y = jnp.append(jnp.repeat(model.labels(), len(grid_weights)), rows.y)
    all_if2 = over_grid(lambda *point: terms_at(*point).second, x, y, None, expansion.work_per_point(solution))
    end_of_grids = 2 * len(grid_weights)
    grid_if2 = all_if2[:end_of_grids].reshape(2, -1)
    if2 = all_if2[end_of_grids:]

    critical = jax.vmap(_smoothed_quantile, (0, None, None))(grid_if2, grid_weights, level)
    d = if2 / jnp.where(rows.y == 1, critical[1], critical[0])
    level_status = require((level > 0) & (level < 1), Status.OUT_OF_RANGE)
    status = first_failure(model_status, level_status, solution.status)
    return Diagnosis(*nan_unless(status == 0, (d, if2, critical, model)), columns, status)


def _robust_normal_model(scatter: Scatter, sample: Empirical) -> tuple[NormalModel, Array, Array]:
    """Fit the normal model from a scatter estimate of each class. The two scatters are pooled with weights nⱼ − 1.

    Returns:
        The model; whether both estimates used each column, shape (p,); and a status code, which is a failure unless
        they used all of them.
    """
    solution = solve(named.robust_lda(scatter=scatter), sample)
    scatter_stage = solution.equations(solution.unknowns[:1])[0]
    class0, class1 = scatter_stage.result.parts
    rows = solution.distribution.representative_rows()
    count0, count1 = rows.classes @ rows.weights

    share1 = jnp.clip((count1 - 1) / jnp.maximum(count1 + count0 - 2, 1), 0, 1)
    pooled = (1 - share1) * class0.scatter + share1 * class1.scatter
    prior1 = count1 / sample.size
    model, model_status = NormalModel(class0.locations[0], class1.locations[0], pooled, prior1).checked()
    columns = class0.dims * class1.dims > 0
    status = first_failure(solution.status, require(columns.all(), Status.NOT_CONTINUOUS), model_status)
    return model, columns, status


def _class_grid(model: NormalModel) -> tuple[Array, Array]:
    """Return a fine grid of deviations (m, p) from a class mean, and their probabilities (m,).

    In whitened coordinates, the grid is regular along the line between the means and in the distance from that line.
    Each point is turned about the line at random.
    """
    p = model.width
    classes = model.classes
    dtype = model.sigma.dtype
    axis = classes.whitener @ (model.mu1 - model.mu0)
    axis /= jnp.linalg.norm(axis)

    position_count = _GRID_POSITIONS_IN_ONE_COLUMN if p == 1 else _GRID_POSITIONS
    along = jnp.linspace(-_GRID_REACH, _GRID_REACH, position_count, dtype=dtype)[:, None]
    whitened = along[..., None] * axis
    weights = jax.scipy.stats.norm.pdf(along)
    if p > 1:
        # These two distances from the line enclose all but 1e-8 of the probability.
        nearest = max(math.sqrt(p - 1) - 4, 0)
        farthest = math.sqrt(p - 1) + 4.5
        radii = nearest + (farthest - nearest) * (jnp.arange(_GRID_RADII, dtype=dtype) + 0.5) / _GRID_RADII
        across = jax.random.normal(jax.random.key(0), (len(along), len(radii), p), dtype)
        across -= (across @ axis)[..., None] * axis
        whitened += across * (radii / jnp.linalg.norm(across, axis=-1))[..., None]
        weights *= radial_density(radii, p)
    return whitened.reshape(-1, p) @ classes.root.T, weights.ravel() / weights.sum()


def _smoothed_quantile(values: Array, weights: Array, level: Array) -> Array:
    """Return a quantile of positive values (m,), whose weights sum to one, from a smoothed distribution function."""
    logs = jnp.log(jnp.maximum(values, 1e-20))  # The floor gives a value of zero a finite logarithm.

    def share_below_less_level(log_quantile: Array) -> Array:
        return weights @ sigmoid((log_quantile - logs) / _SMOOTHING) - level

    lowest = jnp.full((), -_LOG_QUANTILE_BOUND, values.dtype)
    return jnp.exp(bisect(share_below_less_level, lowest, -lowest))
