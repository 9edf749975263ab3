"""Matrix-free minimisation for problems too wide for a dense Hessian."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
lazy import optax  # Lazy, since it would double the import time of the package.

from . import loops
from .linalg import epsilon
from .newton import Objective, relative_change, tolerance
from .status import Status, first_failure, require

_MAX_STEPS = 2000  # Problems that need more are too badly conditioned to certify.
_POLISHING_STEPS = 6  # Newton's method needs one or two. More than a few mean that there is no minimum.
# Shares of the available digits: a derivative needs nearly all, and a Newton step that another follows needs half.
_FOR_DERIVATIVES, _FOR_A_STEP = 0.8, 0.4


def conjugate_gradients(matvec: Callable[[Array], Array], target: Array, digits: float = _FOR_DERIVATIVES) -> Array:
    """Solve a positive definite system, differentiably, to that share of the available `digits`."""

    def solve(apply: Callable[[Array], Array], rhs: Array) -> Array:
        solution = jax.scipy.sparse.linalg.cg(apply, rhs, tol=epsilon(rhs) ** digits, maxiter=5 * len(rhs) + 50)[0]
        return solution + 0 * rhs  # The iteration skips a NaN right-hand side instead of spreading it.

    return lax.custom_linear_solve(matvec, target, solve, symmetric=True)


def minimise(objective: Objective, start: Array, status: Array) -> tuple[Array, Array]:
    """optax's L-BFGS, then conjugate-gradient Newton steps that polish and certify its answer."""
    tol = tolerance(start) ** 1.3  # Tighter than Newton's, since no further step follows the test.

    def gradient(point: Array) -> Array:
        return objective.evaluate(point, jnp.zeros_like(point)).gradient

    def polish(carry: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        point, _, count = carry
        slope, hessian = jax.linearize(gradient, point)
        step = -conjugate_gradients(hessian, slope, _FOR_A_STEP)
        return point + step, objective.evaluate(point + step, step).change, count + 1

    rough = _descend(objective, start, status, tol), jnp.where(status == 0, jnp.inf, 0).astype(start.dtype), 0
    point, change, _ = loops.while_loop(lambda carry: (carry[1] > tol) & (carry[2] < _POLISHING_STEPS), polish, rough)
    regular = _is_regular(jax.linearize(gradient, point)[1], point)
    status = first_failure(status, require(change <= tol, Status.NO_FINITE_FIT), require(regular, Status.SINGULAR))
    return jnp.where(status == 0, point, 0), status


def _descend(objective: Objective, start: Array, status: Array, tol: float) -> Array:
    solver, still = optax.lbfgs(), jnp.zeros_like(start)

    @jax.custom_jvp
    def value(point: Array) -> Array:
        return objective.evaluate(point, still).value

    @value.defjvp
    def value_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
        local = objective.evaluate(primals[0], still)
        return local.value, local.gradient @ tangents[0]

    def advance(carry: Any) -> Any:
        point, state, count, _ = carry
        loss, slope = optax.value_and_grad_from_state(value)(point, state=state)
        step, state = solver.update(slope, state, point, value=loss, grad=slope, value_fn=value)
        return point + step, state, count + 1, relative_change(step, point + step) > tol

    first = start, solver.init(start), 0, status == 0
    return loops.while_loop(lambda carry: carry[3] & (carry[2] < _MAX_STEPS), advance, first)[0]


def _is_regular(hessian: Callable[[Array], Array], like: Array) -> Array:
    """Only a regular Hessian has an arbitrary vector in its range, with a preimage of moderate size."""
    probe = jnp.sin(1 + jnp.arange(len(like), dtype=like.dtype) ** 2)
    preimage = conjugate_gradients(hessian, probe, _FOR_A_STEP)
    checked_constants = jnp.abs(hessian(preimage) - probe).max() < 0.1  # The probe's entries are of order one.
    condition = (preimage @ probe) * (hessian(probe) @ probe) / (probe @ probe) ** 2
    return checked_constants & (condition > 0) & (condition < epsilon(like) ** -_FOR_A_STEP)
