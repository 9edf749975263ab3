"""The public functions `scatter_estimate` and `s_estimate`: a robust location and scatter of rows without labels.

Inside an estimator, a scatter estimate is the stage that gives robust distances. Here that stage runs on its own, as
an estimator of one stage.
"""

from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ...distributions.empirical import Empirical
from ...distributions.sample import Sample
from ...estimators.chain import Estimator
from ...estimators.named_parts import biweight_s
from ...estimators.scatter.methods import Scatter
from ...estimators.scatter.stage import ScatterStage
from ...estimators.solve import solve
from ...host.boundary import is_tracing, run
from ...host.inputs import read_matrix
from ...numerics.status import nan_unless
from ..arguments import require_type
from ..failures import raise_failure


class ScatterEstimate(NamedTuple):
    """A robust counterpart of the mean and the covariance matrix.

    Attributes:
        location: The centre (p,).
        scatter: The scatter matrix (p, p).
        status: The code of a `Status`, which is 0 unless the estimate failed under a JAX transformation.
    """

    location: Array
    scatter: Array
    status: Array


def scatter_estimate(X: Any, scatter: Scatter, *, weights: Any = None) -> ScatterEstimate:
    """Estimate a robust location and scatter of all the columns of X.

    Args:
        X: The rows (n, p).
        scatter: The estimator: `biweight_s()`, `mcd()`, `rocke()` or your own `extend.Scatter`.
        weights: Row counts (n,). A row of weight zero is absent.

    Returns:
        The `location` (p,), the `scatter` (p, p) and a `status`. They are deterministic and differentiable.

    Raises:
        FitError: If there are too few rows, or most lie on a hyperplane. Under `jit`, `vmap` or differentiation, the
            result is NaN instead.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.scatter_estimate(X, jaxlogit.mcd()).scatter.round(3)
        array([[ 0.295, -0.099],
               [-0.099,  0.2  ]])
    """
    require_type(scatter, Scatter, "a scatter estimator such as jaxlogit.mcd()")
    # A sample needs labels, so the rows get alternating ones. An estimate that pools the classes ignores them, except
    # that its starts take half their rows from each.
    n = len(read_matrix(X)[0])
    sample = Sample(X, np.arange(n) % 2 == 0, weights=weights)
    # Declaring that the rows stand for a continuous law skips the checks of those labels.
    compiled = sample.compiled().replace(continuous=True)
    estimator = Estimator.of(scatter=ScatterStage(scatter, "pooled"))
    result = run(_estimate, estimator, compiled, differentiable=is_tracing())
    raise_failure(result.status, sample)
    return result


def _estimate(estimator: Estimator, sample: Empirical, *, differentiable: bool) -> ScatterEstimate:
    """Solve for the location and the scatter, within compiled code. They are NaN after a failure."""
    solution = solve(estimator, sample, differentiable=differentiable)
    location, scatter = nan_unless(solution.ok, solution.theta())
    return ScatterEstimate(location, scatter, solution.status)


def s_estimate(X: Any, breakdown: ArrayLike = 0.5, *, weights: Any = None) -> ScatterEstimate:
    """Estimate the location and scatter of X by `biweight_s`.

    Args:
        X: The rows (n, p).
        breakdown: The largest share of outliers that it can withstand, at most 0.5.
        weights: Row counts (n,). A row of weight zero is absent.

    Returns:
        The `location` (p,), the `scatter` (p, p) and a `status`. They are deterministic and differentiable.

    Raises:
        FitError: If there are too few rows, or most lie on a hyperplane. Under `jit`, `vmap` or differentiation, the
            result is NaN instead.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.s_estimate(X).location.round(3)
        array([0.147, 0.602])
    """
    return scatter_estimate(X, biweight_s(breakdown), weights=weights)  # type: ignore[arg-type]
