"""Matrix-free minimisation for problems too wide for a dense Hessian."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from . import loops
from .linalg import epsilon
from .newton import Objective, relative_change, tolerance
from .status import Status, first_failure, require

_MAX_STEPS = 2000


def conjugate_gradients(matvec: Callable[[Array], Array], target: Array, digits: float = 0.8) -> Array:
    """Solve a positive definite system, differentiably, to that share of the available `digits`."""

    def solve(apply: Callable[[Array], Array], rhs: Array) -> Array:
        solution = jax.scipy.sparse.linalg.cg(apply, rhs, tol=epsilon(rhs) ** digits, maxiter=5 * len(rhs) + 50)[0]
        return solution + 0 * rhs  # The iteration skips a NaN right-hand side instead of spreading it.

    return lax.custom_linear_solve(matvec, target, solve, symmetric=True)


def minimise(objective: Objective, start: Array, status: Array) -> tuple[Array, Array]:
    """optax's L-BFGS, then conjugate-gradient Newton steps that polish and certify its answer."""
    import optax  # Deferred: it would double the import time of the package.

    solver, tol, still = optax.lbfgs(), tolerance(start) ** 1.3, jnp.zeros_like(start)

    @jax.custom_jvp
    def value(point: Array) -> Array:
        return objective.evaluate(point, still).value

    @value.defjvp
    def value_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
        local = objective.evaluate(primals[0], still)
        return local.value, local.gradient @ tangents[0]

    def gradient(point: Array) -> Array:
        return objective.evaluate(point, still).gradient

    def descend(carry: Any) -> Any:
        point, state, count, _ = carry
        loss, slope = optax.value_and_grad_from_state(value)(point, state=state)
        step, state = solver.update(slope, state, point, value=loss, grad=slope, value_fn=value)
        return point + step, state, count + 1, relative_change(step, point + step) > tol

    first = (start, solver.init(start), 0, status == 0)
    point = loops.while_loop(lambda carry: carry[3] & (carry[2] < _MAX_STEPS), descend, first)[0]

    def polish(carry: Any) -> Any:
        point, count, _ = carry
        slope, hessian = jax.linearize(gradient, point)
        step = -conjugate_gradients(hessian, slope, 0.4)
        return point + step, count + 1, objective.evaluate(point + step, step).change

    rough = (point, 0, jnp.where(status == 0, jnp.inf, 0).astype(start.dtype))
    point, _, change = loops.while_loop(lambda carry: (carry[2] > tol) & (carry[1] < 6), polish, rough)

    # Only a regular Hessian has an arbitrary vector in its range, with a preimage of moderate size.
    hessian, probe = jax.linearize(gradient, point)[1], jnp.sin(1 + jnp.arange(len(start), dtype=start.dtype) ** 2)
    image = conjugate_gradients(hessian, probe, 0.4)
    condition = (image @ probe) * (hessian(probe) @ probe) / (probe @ probe) ** 2
    regular = (jnp.abs(hessian(image) - probe).max() < 0.1) & (condition > 0) & (condition < epsilon(start) ** -0.4)
    status = first_failure(status, require(change <= tol, Status.NO_FINITE_FIT), require(regular, Status.SINGULAR))
    return jnp.where(status == 0, point, 0), status
