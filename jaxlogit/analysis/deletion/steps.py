"""The step from a fit to the fit without each row, and how far that step can be trusted.

Deleting a row that has the share t of the weight takes the sample's distribution H to (H − tΔ)/(1 − t), where Δ is the
row's point mass. That is a contamination with a negative share. So the row's influence functions IF and IF2, which are
the first two derivatives in that share, predict the change to second order in t:

    −t·IF + t²·(IF2/2 − IF).

That is poor for a row of high leverage. The move of the params changes the row's own term ψ in the estimating
equations, and the influence of that change is its `feedback`. It is a multiple of the row's IF, and t times that
multiple is the row's leverage h. Repeated, this gives a geometric series in h. Expanding in t/(1 − h) sums that series,
and so takes the row's own curvature out. The two terms are then

    first_order = −t·IF/(1 − h),    second_order = (t²·(IF2/2 − IF) + h·t·IF)/(1 − h)².
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ...distributions.empirical import Empirical
from ...estimators.solution import Solution
from ...numerics.status import nan_unless
from ..influence.expansion import expand, over_rows
from ..influence.system import Function

# A step is trusted within all three of the following limits.
# Beyond this leverage, the row holds more of the curvature than all the others do.
_MOST_LEVERAGE = 0.5
# The longest first-order term, in standard errors. Beyond it, the second-order term may be small by chance.
_MOST_MOVE = 0.5
# The largest second-order term, as a share of the first. The step's error is about the square of this, or 1%.
_MOST_SECOND_ORDER = 0.1


class DeletionSteps(NamedTuple):
    """The predicted values of k outputs after deleting each of n rows in turn.

    Attributes:
        values: The outputs without each row, shape (n, k).
        doubt: How far each row's prediction goes towards the limits of trust, shape (n,). Above 1, it needs a refit.
        errors: Roughly the standard errors of the outputs, shape (k,). They are the units in which steps are measured.
    """

    values: Array
    doubt: Array
    errors: Array


def deletion_steps(solution: Solution, sample: Empirical, of: Function) -> DeletionSteps:
    """Predict the vector `of(params)` without each row of the sample, from the `solution` with all of them."""
    rows = sample.checked()[0].probabilities()
    share = rows.weights[:, None]
    expansion = expand(solution, of)
    terms = over_rows(expansion.point_function(solution, of), sample, rows, expansion.work_per_point(solution))
    # A row of weight zero may hold anything, NaN included.
    influence, influence2, feedback = (jnp.where((share > 0) | jnp.isfinite(term), term, 0) for term in terms)

    linear = -share * influence
    errors = lax.stop_gradient(jnp.linalg.norm(linear, axis=0))  # The root of Σ (t·IF)² is about a standard error.
    errors = jnp.where(errors > 0, errors, 1)
    leverage = rows.weights * _nearest_multiples(feedback / errors, influence / errors)

    clipped_leverage = jnp.clip(leverage, -_MOST_LEVERAGE, _MOST_LEVERAGE)[:, None]
    quadratic = share**2 * (influence2 / 2 - influence)
    first_order = linear / (1 - clipped_leverage)
    second_order = (quadratic - clipped_leverage * linear) / (1 - clipped_leverage) ** 2
    values = of(solution.params()) + jnp.where(share > 0, first_order + second_order, 0)

    doubt = _doubt(*lax.stop_gradient((leverage, first_order / errors, second_order / errors, rows.weights > 0)))
    return DeletionSteps(nan_unless(solution.ok, values), doubt, errors)


def _nearest_multiples(vectors: Array, directions: Array) -> Array:
    """Return, for each row of two arrays (n, k), the multiple of its direction that is nearest to its vector."""
    squares = (directions**2).sum(1)
    # A row without influence has no feedback either, so its multiple is zero.
    return (vectors * directions).sum(1) / jnp.where(squares > 1e-30, squares, 1)


def _doubt(leverage: Array, first_order: Array, second_order: Array, present: Array) -> Array:
    """Return, for each row, the largest share of its limit that any of the three measures of trust reaches.

    The two terms (n, k) are in standard errors. A row that is not `present`, having weight zero, gets no doubt.
    """
    lengths = jnp.linalg.norm(first_order, axis=1)
    # An error far below the other rows' steps does not matter, so a shorter step counts as one of typical length.
    typical_length = jnp.sqrt((lengths**2).sum() / present.sum())
    shares_of_limits = [
        jnp.abs(leverage) / _MOST_LEVERAGE,
        jnp.abs(first_order).max(1) / _MOST_MOVE,
        jnp.linalg.norm(second_order, axis=1) / jnp.maximum(lengths, typical_length) / _MOST_SECOND_ORDER,
    ]
    doubt = jnp.nan_to_num(jnp.stack(shares_of_limits).max(0), nan=jnp.inf)
    return jnp.where(present, doubt, 0)
