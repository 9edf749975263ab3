"""The equations of a stage with a lasso, which are smooth on its *active set*.

A lasso adds Σ lassoⱼ·|uⱼ| to a stage's objective in the unknowns u. The active unknowns are those that are not zero, or
that have no lasso. A small change of the problem leaves that set and their signs as they are. So their equations only
gain the constant lasso·sign, and each other unknown has the equation uⱼ = 0. The implicit function theorem and the
influence functions then apply as they do to any stage.

That holds only until an active unknown reaches zero, or the gradient in another reaches its lasso. At such a *kink*,
derivatives are those of one side.
"""

import jax.numpy as jnp
from jax import Array, lax

from .stage import AnyStage, Equations, Found, Results


def is_active(root: Array, lasso: Array) -> Array:
    """Mark the unknowns of a root that are in its active set."""
    return (root != 0) | (lasso == 0)


def hessian_on(active: Array, hessian: Array) -> Array:
    """Return the Jacobian of the equations here, given the Hessian of the objective without its lasso."""
    return jnp.where(active & active[:, None], hessian, jnp.diag(~active))


def equations_with_lasso(stage: AnyStage, found: Found, unknowns: Array, earlier: Results) -> Equations:
    """Return the equations of a stage, which are those on its active set if it has a lasso."""
    lasso = stage.lasso(found)
    if lasso is None:
        return stage.equations(found, unknowns, earlier)
    root = lax.stop_gradient(found.unknowns)
    active = is_active(root, lasso)
    smooth = stage.equations(found, jnp.where(active, unknowns, 0), earlier)
    constant = lasso * jnp.sign(root) + (0 if smooth.constant is None else smooth.constant)
    return smooth._replace(
        total=lambda rows: jnp.where(active, smooth.total(rows), 0), constant=jnp.where(active, constant, unknowns)
    )
