"""Four ways to build an `Objective`, which is the problem in k unknowns that `newton.minimise` takes.

`restricted` confines another objective to a subspace, and `whitened` changes its unknowns. `equations` and
`differenced` state a system of equations, with a Jacobian from autodiff or from differences. The `change` of a step is
its size, by which convergence is judged.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from .derivatives import jacobian, value_and_jacobian
from .linalg import epsilon, identity
from .newton import Local, Objective, relative_change


def restricted(objective: Objective, origin: Array, free: Array) -> Objective:
    """Restrict an objective to an affine subspace, as a test of a linear hypothesis needs.

    Args:
        objective: A function f to minimise.
        origin: A point of the subspace, (k,).
        free: The orthogonal projector (k, k) on the directions within the subspace.

    Returns:
        The objective t ↦ f(origin + free @ t). Newton's steps do not move t in the other directions.
    """
    held = identity(origin) - free

    def evaluate(point: Array, step: Array) -> Local:
        local = objective.evaluate(origin + free @ point, free @ step)
        # A proof that the whole problem has no minimum says nothing of the restricted one, so `hopeless` is dropped.
        return Local(local.value, free @ local.gradient, local.change)

    def curvature(point: Array, cautious: Array) -> Array:
        hessian = objective.curvature(origin + free @ point, cautious)
        # The held directions have no gradient. They get a curvature of a fitting size, to keep the matrix invertible.
        held_curvature = jnp.abs(jnp.diagonal(hessian)).min()
        return free @ hessian @ free + held * held_curvature

    return Objective(evaluate, curvature)


def whitened(objective: Objective, whitener: Array) -> Objective:
    """Return the objective t ↦ f(`unwhitened`(t)), for a solver that never asks for its curvature."""

    def evaluate(point: Array, step: Array) -> Local:
        local = objective.evaluate(unwhitened(point, whitener), unwhitened(step, whitener))
        return local._replace(gradient=unwhitened(local.gradient, whitener.T))

    return objective._replace(evaluate=evaluate)


def unwhitened(point: Array, whitener: Array) -> Array:
    """Multiply each run of m unknowns by the transpose of a `whitener` (m, m)."""
    return (point.reshape(-1, len(whitener)) @ whitener).ravel()


def equations(
    residual: Callable[[Array], Array],
    change: Callable[[Array, Array], Array] = relative_change,
    *,
    low_memory: bool = False,
) -> Objective:
    """Return the objective on which `minimise` solves `residual(point) = 0`.

    Args:
        residual: Takes a point (k,), and returns k values.
        change: Takes a step and the point that it led to, and returns the size of the step.
        low_memory: Whether to compute the Jacobian one column at a time.
    """

    def local(values: Array, point: Array, step: Array) -> Local:
        return Local(values.sum(), values, change(step, point))  # The sum only shows whether all values are finite.

    def evaluate(point: Array, step: Array) -> Local:
        return local(residual(point), point, step)

    def curvature(point: Array, _: Array) -> Array:
        return jacobian(residual, point, low_memory=low_memory)

    def at_once(point: Array, step: Array, _: Array) -> tuple[Local, Array]:
        values, matrix = value_and_jacobian(residual, point, low_memory=low_memory)
        return local(values, point, step), matrix

    return Objective(evaluate, curvature, symmetric=False, at_once=at_once)


def differenced(residual: Callable[[Array], Array]) -> Objective:
    """Return an objective like that of `equations`, but with a Jacobian from forward differences.

    The unknowns must be of order one. Unless `minimise` is given `reuse`, the program then holds `residual` only once,
    and none of its derivatives.
    """

    def at_once(point: Array, step: Array, _: Array) -> tuple[Local, Array]:
        shifts = epsilon(point) ** 0.5 * (1 + jnp.abs(point))  # This balances rounding against curvature.
        all_values = lax.map(residual, jnp.vstack([point, point + jnp.diag(shifts)]))
        values = all_values[0]
        differences = (all_values[1:] - values).T / shifts
        return Local(values.sum(), values, relative_change(step, point)), differences

    return equations(residual)._replace(at_once=at_once)
