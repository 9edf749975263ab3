"""The kernel `fit_at`, which solves an estimator at a distribution within compiled code, and returns a `Fit`.

It gets the distribution in its compiled form, in which a sample may be padded with rows of weight zero. It never raises
for bad data: a failure gives a status and NaN. `fitting.py` calls it for users, and explains the terms.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from ...distributions.base import Distribution
from ...distributions.empirical import Empirical
from ...distributions.response import Probabilities
from ...estimators.chain import Estimator
from ...estimators.decisions import RowDecisions
from ...estimators.solution import Solution
from ...estimators.solve import Head, solve
from ...host.user_functions import functions_in
from ...numerics.status import first_failure, nan_unless, require_finite
from .result import Fit


def fit_at(
    estimator: Estimator,
    distribution: Distribution,
    head: Head | None = None,
    warm_start: Array | None = None,
    *,
    differentiable: bool = True,
) -> Fit:
    """Solve the estimator's equations at a compiled distribution. After a failure, the params are NaN.

    A `head` holds the roots of the first stages, if another kernel has found them already. A `warm_start` is that of
    `solve`.
    """
    solution = solve(estimator, distribution, head=head, warm_start=warm_start, differentiable=differentiable)
    theta = solution.theta()
    params = solution.estimator.params(theta)
    if not (distribution.class_count > 2 and isinstance(params, Array)):
        params, _ = ravel_pytree(params)
    status = first_failure(solution.status, require_finite(params))
    if differentiable and solution.found[-1].is_true_model:
        # The estimator is known to give the model's own params, so nothing was solved, and they are also `theta`.
        params = _tied_to_constants(params, estimator)
        theta = params
    if differentiable and not solution.at_sample:
        # If a cut-off trims a density where the quadrature nodes cannot follow it, the derivatives would miss its
        # motion. They become NaN, while the values stay.
        params, theta = nan_unless(solution.follows_all_edges, (params, theta), keep_values=True)
    params, theta = nan_unless(status == 0, (params, theta))

    result = Fit(
        params=params,
        theta=theta,
        status=status,
        found=solution.found,
        link=solution.equations(solution.unknowns)[-1].link,
        width=distribution.width,
        class_count=distribution.class_count,
        exact=solution.exact,
        functions=functions_in(estimator),
        trimmed=~solution.follows_all_edges if solution.may_trim else None,
    )
    if isinstance(distribution, Empirical):
        return _with_row_decisions(result, solution, distribution, differentiable)
    return result


def _tied_to_constants(params: Array, estimator: Estimator) -> Array:
    """Add zero times the estimator's tuning constants to params that do not depend on them.

    A model's true params are such. The tie lets a failure make the derivatives in those constants NaN, and not zero.
    """
    floats = [leaf for leaf in jax.tree.leaves(estimator) if jnp.issubdtype(leaf.dtype, jnp.floating)]
    constants = jnp.nan_to_num(ravel_pytree(floats)[0], posinf=0, neginf=0)  # An unused start may be NaN.
    return params + 0 * constants.sum().astype(params.dtype)


def _with_row_decisions(result: Fit, solution: Solution, sample: Empirical, differentiable: bool) -> Fit:
    """Add to a fit what its leverage rule made of each row of the sample. Without a rule, every row is kept."""
    # These are the rows that the search saw. In them, a row with a soft target is repeated for each label.
    searched = Empirical.standing_for(solution.distribution)
    decisions = solution.decisions or RowDecisions.of(jnp.ones_like(searched.rows.y))
    kept = decisions.weights > 0
    rejected_by_class = searched.rows.classes @ (searched.rows.weights * (decisions.weights <= 0))

    # Weights that have derivatives come from the last stage itself, as in `robust_lda`, or from the rule before it.
    last_two_stages = solution.equations(solution.unknowns)[-2:]
    smooth_weights = [equations.row_weights for equations in last_two_stages if equations.row_weights]
    if smooth_weights and solution.decisions and differentiable:
        decisions = decisions._replace(weights=smooth_weights[-1](searched.rows))  # Equal values, with derivatives.

    if isinstance(sample.response, Probabilities):  # Of a soft row's copies, that with the likeliest label counts.
        likeliest = sample.class_count * jnp.arange(len(sample.rows.y)) + sample.rows.classes.argmax(0)
        decisions, kept = jax.tree.map(lambda per_copy: per_copy[likeliest], (decisions, kept))

    distance_columns = jnp.zeros(searched.width, bool)
    for ellipsoids in result.ellipsoids:
        distance_columns |= ellipsoids.used
    return result.replace(
        leverage_weights=nan_unless(result.ok, decisions.weights),
        kept=kept,
        reasons=decisions.reasons,
        detachment=decisions.detachment,
        detached_column=decisions.detached_column,
        rejected=rejected_by_class,
        distance_columns=distance_columns,
        codes=sample.labels(),  # The numbers in y. `Fit.labels` turns them back into the user's labels.
    )
