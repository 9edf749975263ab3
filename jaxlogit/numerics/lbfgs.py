"""Minimisation without a matrix, for problems with too many unknowns for a dense Hessian.

`minimise` takes the same `Objective` as Newton's method in `newton.py`, but never calls its `curvature`. It needs only
gradients, and products of the Hessian with vectors, which it gets by differentiating the gradient.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
lazy import optax  # Lazy, since it would double the import time of the package.

from . import loops
from .implicit import conjugate_gradients
from .linalg import epsilon
from .newton import Objective, relative_change, tolerance
from .status import Status, first_failure, require

_MAX_LBFGS_STEPS = 2000  # Problems that need more are too badly conditioned for their minimum to be confirmed.
_MAX_NEWTON_STEPS = 6  # One or two are needed. More than a few mean that there is no minimum.
# A Newton step that another follows needs only this share of the dtype's digits from its linear solve.
_DIGITS_FOR_A_STEP = 0.4


class _NewtonState(NamedTuple):
    point: Array
    change: Array  # The size of the last step, as the objective measures it.
    steps: int


class _LbfgsState(NamedTuple):
    point: Array
    solver_state: Any
    steps: int
    is_moving: Array


def minimise(objective: Objective, start: Array, status: Array) -> tuple[Array, Array]:
    """Minimise by optax's L-BFGS, then polish and confirm its answer by Newton steps with conjugate gradients.

    Args:
        objective: The function to minimise.
        start: The first point, (k,).
        status: The status so far. If it is a failure, no step is taken and it is passed on.

    Returns:
        The minimum (k,), which is zero after a failure, and the status. That is `NO_FINITE_FIT` if the steps did not
        become small, and `SINGULAR` if the Hessian is singular where they ended.
    """
    step_tolerance = tolerance(start) ** 1.3  # Tighter than in `newton.py`, since no further step follows the test.

    def gradient_at(point: Array) -> Array:
        return objective.evaluate(point, jnp.zeros_like(point)).gradient

    def is_unfinished(state: _NewtonState) -> Array:
        return (state.change > step_tolerance) & (state.steps < _MAX_NEWTON_STEPS)

    def newton_step(old: _NewtonState) -> _NewtonState:
        gradient, hessian_times = jax.linearize(gradient_at, old.point)
        step = -conjugate_gradients(hessian_times, gradient, _DIGITS_FOR_A_STEP)
        point = old.point + step
        return _NewtonState(point, objective.evaluate(point, step).change, old.steps + 1)

    rough_minimum = _run_lbfgs(objective, start, status, step_tolerance)
    initial_change = jnp.where(status == 0, jnp.inf, 0).astype(start.dtype)  # Zero skips the loop after a failure.
    last = loops.while_loop(is_unfinished, newton_step, _NewtonState(rough_minimum, initial_change, steps=0))

    _, hessian_times = jax.linearize(gradient_at, last.point)
    status = first_failure(
        status,
        require(last.change <= step_tolerance, Status.NO_FINITE_FIT),
        require(_is_regular(hessian_times, last.point), Status.SINGULAR),
    )
    return jnp.where(status == 0, last.point, 0), status


def _run_lbfgs(objective: Objective, start: Array, status: Array, step_tolerance: float) -> Array:
    """Take L-BFGS steps until their relative size is within the tolerance, and return the last point."""
    solver = optax.lbfgs()
    no_step = jnp.zeros_like(start)

    # optax differentiates the value. This rule gives it the objective's own gradient.
    @jax.custom_jvp
    def value_at(point: Array) -> Array:
        return objective.evaluate(point, no_step).value

    @value_at.defjvp
    def value_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        local = objective.evaluate(primals[0], no_step)
        return local.value, local.gradient @ tangents[0]

    def is_unfinished(state: _LbfgsState) -> Array:
        return state.is_moving & (state.steps < _MAX_LBFGS_STEPS)

    def lbfgs_step(old: _LbfgsState) -> _LbfgsState:
        value, gradient = optax.value_and_grad_from_state(value_at)(old.point, state=old.solver_state)
        step, solver_state = solver.update(
            gradient, old.solver_state, old.point, value=value, grad=gradient, value_fn=value_at
        )
        point = old.point + step
        return _LbfgsState(point, solver_state, old.steps + 1, relative_change(step, point) > step_tolerance)

    initial = _LbfgsState(start, solver.init(start), steps=0, is_moving=status == 0)
    return loops.while_loop(is_unfinished, lbfgs_step, initial).point


def _is_regular(hessian_times: Callable[[Array], Array], like: Array) -> Array:
    """Test whether a Hessian H is far from singular, by solving H·x = v for one arbitrary vector v shaped `like`.

    Only a regular H has such a vector in its range, with a solution of moderate size.
    """
    probe = jnp.sin(1 + jnp.arange(len(like), dtype=like.dtype) ** 2)
    solution = conjugate_gradients(hessian_times, probe, _DIGITS_FOR_A_STEP)
    is_solved = jnp.abs(hessian_times(solution) - probe).max() < 0.1  # The probe's entries are of order one.
    # (vᵀH⁻¹v)(vᵀHv)/(vᵀv)² is a lower bound on the condition number.
    condition = (solution @ probe) * (hessian_times(probe) @ probe) / (probe @ probe) ** 2
    return is_solved & (condition > 0) & (condition < epsilon(like) ** -_DIGITS_FOR_A_STEP)
