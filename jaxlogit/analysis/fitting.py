"""The value of a functional, and what was dropped on the way."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ..distributions.rows import Empirical
from ..estimators.base import Distribution, Estimator, State, solve
from ..estimators.scatter.grouped import Grouped, ScatterEquations
from ..estimators.scatter.methods import Scatter
from ..estimators.screening.selection import Reason
from ..numerics.implicit import frozen, guarded, implicit
from ..numerics.pytree import in_range
from ..numerics.status import Status, all_finite, first_failure, nan_unless, require


class Fitted(NamedTuple):
    params: Array
    status: Array
    state: State
    leverage_weights: Array | None = None
    kept: Array | None = None
    rejected: Array | None = None
    distance_columns: Array | None = None
    codes: Array | None = None
    reasons: Array | None = None


def functional(estimator: Estimator, distribution: Distribution, *, differentiable: bool = True) -> Fitted:
    solution = solve(estimator, distribution, differentiable=differentiable)
    solution = solution._replace(status=first_failure(solution.status, all_finite(solution.params)))
    fitted = Fitted(nan_unless(solution.ok, solution.params), solution.status, solution.state)
    sample, state = solution.distribution, solution.state
    if not (isinstance(distribution, Empirical) and isinstance(sample, Empirical) and solution.weights is not None):
        return fitted
    kept, columns = solution.weights > 0, jnp.zeros(sample.width, bool)
    weights, lost = solution.weights, sample.rows.weights * ~kept
    if differentiable:
        weights = solution.estimator.leverage_weights(state, solution.theta, sample, weights)
    for part in state.ellipsoids:
        columns |= part.used
    beyond = jnp.where(kept, jnp.int8(Reason.KEPT), jnp.int8(Reason.BEYOND_CUTOFF))
    return fitted._replace(
        leverage_weights=nan_unless(solution.ok, weights),
        kept=kept,
        rejected=jnp.stack([lost @ (1 - sample.rows.y), lost @ sample.rows.y]),
        distance_columns=columns,
        codes=distribution.labels(),
        reasons=beyond if state.verdict is None else state.verdict.reasons,
    )


class Located(NamedTuple):
    location: Array
    scatter: Array
    status: Array


def locate(method: Scatter, sample: Empirical, *, differentiable: bool = True) -> Located:
    """A scatter estimate of all the columns of unlabelled rows."""
    grouped, valid = in_range(Grouped(method, "pooled"))
    sample, status = sample.checked()
    status = jnp.where(status == Status.ONE_CLASS, 0, status)
    if method.counts_rows:
        status = first_failure(status, sample.counts_status())
    estimates, found = frozen(functools.partial(Grouped.search, every_column=True), grouped, sample)
    status = first_failure(status, require(valid, Status.OUT_OF_RANGE), found)
    equations = ScatterEquations(grouped, estimates, sample)
    theta = jnp.zeros(equations.size, sample.rows.X.dtype)
    if differentiable:
        theta = implicit(guarded(lambda at: equations.total(at, equations.nodes(at)), status == 0), theta)
    (ellipsoids,) = equations.ellipsoids(theta)
    return Located(*nan_unless(status == 0, (ellipsoids.locations[0], ellipsoids.scatter)), status)
