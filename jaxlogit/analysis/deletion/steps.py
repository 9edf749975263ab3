"""The step from a fit to the fit without each row, and how far that step can be trusted."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ...distributions.empirical import Empirical
from ...estimators.solve import Solution
from ...numerics.status import nan_unless
from ..influence.expansion import expand, over_rows
from ..influence.system import Function

# A step is trusted within all three limits. Its error is then about the square of `_MOST_BEND`, or 1%.
_MOST_LEVERAGE = 0.5  # Beyond this, the row holds more of the curvature than all the others do.
_MOST_MOVE = 0.5  # In standard errors. The bend of a longer step may be small by chance.
_MOST_BEND = 0.1  # The second-order term, as a share of the first.


class DeletionSteps(NamedTuple):
    values: Array  # (n, k), after deleting each row
    doubt: Array  # (n,). Above 1, only a refit gives the row's values.
    errors: Array  # (k,), about the standard errors of the values


def deletion_steps(solution: Solution, sample: Empirical, of: Function) -> DeletionSteps:
    """Expand the vector `of(params)` to second order in the weight of each row, and evaluate that at weight zero.

    Deleting a row of weight t takes the sample's distribution H to (H − tΔ)/(1 − t), where Δ is the row's point mass.
    The step in the params changes the row's own ψ, and the influence of that change is the `feedback`. It is a multiple
    of the row's influence, and t times that multiple is its leverage h. Repeated, this gives a geometric series in h.
    Expanding in t/(1 − h) sums that series, and so takes the row's own curvature out.
    """
    rows = sample.checked()[0].probabilities()
    expansion = expand(solution, of)
    influence = expansion.point_function(solution, of)

    weight = rows.weights[:, None]
    first, second, feedback = (
        jnp.where((weight > 0) | jnp.isfinite(term), term, 0)  # An absent row may hold anything.
        for term in over_rows(influence, sample, rows, expansion.work_per_point(solution))
    )
    linear = -weight * first
    errors = lax.stop_gradient(jnp.linalg.norm(linear, axis=0))  # About the standard errors.
    errors = jnp.where(errors > 0, errors, 1)

    leverage = rows.weights * _multiple(feedback / errors, first / errors)
    trusted_leverage = jnp.clip(leverage, -_MOST_LEVERAGE, _MOST_LEVERAGE)[:, None]
    step = linear / (1 - trusted_leverage)
    bend = (weight**2 * (second / 2 - first) - trusted_leverage * linear) / (1 - trusted_leverage) ** 2
    values = of(solution.params()) + jnp.where(weight > 0, step + bend, 0)
    doubt = _doubt(*lax.stop_gradient((leverage, step / errors, bend / errors, rows.weights > 0)))
    return DeletionSteps(nan_unless(solution.ok, values), doubt, errors)


def _multiple(vectors: Array, directions: Array) -> Array:
    """For each row, the multiple of its direction that is nearest to its vector."""
    squares = (directions**2).sum(1)
    return (vectors * directions).sum(1) / jnp.where(squares > 1e-30, squares, 1)  # No influence, so no feedback.


def _doubt(leverage: Array, step: Array, bend: Array, present: Array) -> Array:
    """The largest share of its limit that any of a row's three measures reaches. Steps are in standard errors."""
    lengths = jnp.linalg.norm(step, axis=1)
    typical = jnp.sqrt((lengths**2).sum() / present.sum())  # An error far below the others' steps does not matter.
    shares = [
        jnp.abs(leverage) / _MOST_LEVERAGE,
        jnp.abs(step).max(1) / _MOST_MOVE,
        jnp.linalg.norm(bend, axis=1) / jnp.maximum(lengths, typical) / _MOST_BEND,
    ]
    return jnp.where(present, jnp.nan_to_num(jnp.stack(shares).max(0), nan=jnp.inf), 0)
