"""Which deletions may change the active set of a lasso.

The module `steps` predicts the params without a row from derivatives, which hold only while the same slopes stay at
zero (see `estimators/active_set.py`). This module predicts how each deletion moves the active unknowns, and the
gradient in the others. A row that may take one of them to a kink gets a refit.
"""

import jax.numpy as jnp
from jax import Array, lax

from ...distributions.empirical import Empirical
from ...distributions.rows import Rows
from ...estimators.active_set import hessian_on, is_active
from ...estimators.solution import Solution
from ...numerics.blocks import map_rows
from ...numerics.derivatives import value_and_jacobian
from ...numerics.lasso.quadratic import exceeds_lasso
from ..influence.expansion import point_mass

# The prediction is of first order, and is stretched by this factor. A row whose leverage or second-order term would
# more than double it gets a refit anyway.
_STRETCH = 2.5
_VECTORS_PER_ROW = 8  # The work on a row holds about this many vectors of the unknowns.


def may_reach_a_kink(solution: Solution, sample: Empirical) -> Array:
    """Mark the rows (n,) whose deletion may change the active set of the last stage, which has a lasso."""
    estimator, distribution, found = lax.stop_gradient((solution.estimator, solution.distribution, solution.found))
    last = len(found) - 1
    smooth = Solution(estimator, distribution, found, solution.status, without_lasso=last)
    mean, root, _ = smooth.problem(last)
    lasso = estimator.last.lasso(found[last])
    assert lasso is not None
    active = is_active(root, lasso)
    gradient, hessian = value_and_jacobian(mean, root)
    inverse = jnp.linalg.inv(hessian_on(active, hessian))

    def may_reach(row: Rows) -> Array:
        own_gradient = smooth.psi(smooth.unknowns, point_mass(sample, row))[last]
        push = -_STRETCH * row.weights * (own_gradient - gradient)  # On the gradient, before the unknowns move.
        move = -inverse @ jnp.where(active, push, 0)
        crosses_zero = (lasso > 0) & (root * (root + move) <= 0)
        leaves_zero = exceeds_lasso(gradient + push + hessian @ move, lasso)
        return (row.weights > 0) & jnp.where(active, crosses_zero, leaves_zero).any()

    rows = lax.stop_gradient(sample.checked()[0].probabilities())
    return map_rows(may_reach, rows, _VECTORS_PER_ROW * len(root))
