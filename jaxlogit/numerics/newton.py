"""Newton's method with a backtracking line search, for minimising a function or solving equations in k unknowns.

`minimise` is the solver, and `Objective` is the problem that it takes. `objectives.py` builds some common
ones. The solver is never differentiated: `implicit.py` gives its answer derivatives afterwards.

The solver is one loop, and each turn evaluates one trial point. If the point is accepted, the next turn tries a full
Newton step from it. If not, the next turn tries a shorter step from the old point. So under `vmap`, no member of a
batch waits for another's line search. Three terms recur:

- The `change` of a step is its size, as the objective measures it. Convergence is judged by it.
- Where the Hessian is not positive definite, the next turn stays at the same point and is `cautious`: it asks the
  objective for a positive definite substitute.
- A secant update is the BFGS update of the inverse Hessian, which can take the place of a costly new Hessian.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from . import loops
from .linalg import epsilon, factor, factor_unsymmetric, identity
from .status import Status

# Several times what a hard fit takes. Without a minimum the steps never shrink, and this ends the descent.
MAX_EVALUATIONS = 128
# A step must gain this share of the decrease that its slope promises. The usual 1e-4 would let a bounded loss leap
# into another basin.
DECREASE = 0.2
# A rejected step is shortened by at least half, and by enough to bring its `change` down to this. Logistic scores that
# move by more are saturated.
LONGEST_CHANGE = 4
# Secant updates go on while each step is below this share of the one before. Slower than that, a Hessian pays.
FAST_RATE = 0.3
# Secant steps converge only superlinearly. They stop when the predicted error is below half of epsilon to this power,
# or 4e-10 in float64: a margin for the prediction below the 1e-8 to which fits are tested.
SECANT_DIGITS = 0.58

# A problem is small if its Hessian costs little more than a gradient. It then has at most this many unknowns,
_FEW_UNKNOWNS = 17
# and at most this many cells, which fit the cache.
_FEW_CELLS = 2**15

_RUNNING = -1  # The status inside the loop, until it becomes `Status.OK` (0) or a failure.


class Local(NamedTuple):
    """What Newton's method learns about an `Objective` at one point.

    Args:
        value: The value of the function, a scalar.
        gradient: Its gradient, (k,).
        change: The relative size of the step that led to this point, measured in the quantities that matter, such as
            the rows' scores. The solver stops when this is small.
        hopeless: Whether this point proves that there is no minimum, so that the solver can give up at once.

    Example:
        >>> point, step = np.array([3.0, 4.0]), np.array([0.5, 0.0])
        >>> local = jaxlogit.extend.Local(value=point @ point / 2, gradient=point, change=abs(step).max())
        >>> print(local.value, local.change, local.hopeless)
        12.5 0.5 False
    """

    value: Array
    gradient: Array
    change: Array
    hopeless: ArrayLike = False


class Objective(NamedTuple):
    """A function of a vector of k unknowns, in the form that Newton's method minimises.

    A stage whose method `objective` returns one gets objective tests and profile intervals.

    Args:
        evaluate: Takes a point (k,) and the step (k,) that led to it, and returns a `Local`.
        curvature: Takes a point and a traced flag `cautious`, and returns the Hessian (k, k). The flag is set after a
            Hessian that was not positive definite, and asks for a substitute that is.
        symmetric: False for a system of equations. The gradient is then their residual and the curvature is their
            Jacobian, and the value only has to be finite.
        at_once: Optionally, a function that does what the method `both` does, but shares work between the two parts.
        convex: Whether the function is convex, so that it has only one minimum and no saddle.

    Example:
        >>> def evaluate(point, step):
        ...     return jaxlogit.extend.Local(((point - 1) ** 2).sum(), 2 * (point - 1), abs(step).max())
        >>> objective = jaxlogit.extend.Objective(evaluate, lambda point, cautious: 2 * jnp.eye(len(point)))
        >>> local, hessian = objective.both(jnp.zeros(2), jnp.zeros(2), False)
        >>> print(local.value, -jnp.linalg.solve(hessian, local.gradient))
        2.0 [1. 1.]
    """

    evaluate: Callable[[Array, Array], Local]
    curvature: Callable[[Array, Array], Array]
    symmetric: bool = True
    at_once: Callable[[Array, Array, Array], tuple[Local, Array]] | None = None
    convex: bool = False

    def both(self, point: Array, step: Array, cautious: Array) -> tuple[Local, Array]:
        """Evaluate the function and its curvature at one point, by `at_once` if there is one.

        Args:
            point: The unknowns, (k,).
            step: The step that led to the point, (k,).
            cautious: Whether a positive definite substitute for the Hessian is wanted.

        Returns:
            The `Local` from `evaluate`, and the matrix (k, k) from `curvature`.

        Example:
            >>> def evaluate(point, step):
            ...     return jaxlogit.extend.Local(point @ point, 2 * point, abs(step).max())
            >>> objective = jaxlogit.extend.Objective(evaluate, lambda point, cautious: 2 * np.eye(len(point)))
            >>> local, hessian = objective.both(np.array([3.0]), np.zeros(1), False)
            >>> print(local.value, local.gradient, hessian)
            9.0 [6.] [[2.]]
        """
        if self.at_once is not None:
            return self.at_once(point, step, cautious)
        return self.evaluate(point, step), self.curvature(point, cautious)


class Minimum(NamedTuple):
    """The result of `minimise`.

    Attributes:
        point: The minimum (k,), or zero after a failure.
        status: A `Status` code.
        inverse: The last inverse Hessian, (k, k).
        reached: The minimum, or after a failure the last point that the line search accepted.
        gradient: The gradient at the last point that the line search accepted.
    """

    point: Array
    status: Array
    inverse: Array
    reached: Array
    gradient: Array


class _InverseHessian(NamedTuple):
    """The matrix that turns the gradient into a step, and what is known about it."""

    matrix: Array
    definite: Array  # The Hessian could be factored. If not, no step is taken, and the next turn is cautious.
    regular: Array  # The Hessian is not singular to working precision.
    exact: Array  # It inverts the true Hessian at the current point, and is neither a substitute nor an update.
    reusable: Array  # It stems from a regular Hessian, so secant updates may follow.


class _State(NamedTuple):
    """The solver's state between two turns."""

    point: Array  # The last point that was accepted.
    local: Local  # At that point. Its `change` is infinite unless a step led there.
    inverse: _InverseHessian
    step_length: Array  # The next step is −step_length · inverse · gradient. Zero evaluates the same point.
    turns: Array  # The number of turns so far.
    started_singular: Array  # The Hessian at the start was not regular.
    status: Array


def tolerance(array: Array) -> float:
    """Return the `change` below which a step counts as converged, in the array's dtype.

    Convergence is quadratic, so after a step this small and one more, the error is at the level of rounding.
    """
    return min(2 * epsilon(array) ** 0.25, 1e-3)


def is_small(n: int, k: int) -> bool:
    """Return whether, for n rows and k unknowns, a Hessian is so cheap that each step should take a new one."""
    return k <= _FEW_UNKNOWNS and n * k <= _FEW_CELLS


def relative_change(step: Array, point: Array) -> Array:
    """Return max |step|/(1 + |old point|) for the step that led to `point`: a `change` for unknowns of order one."""
    old_point = point - step
    return (jnp.abs(step) / (1 + jnp.abs(old_point))).max()


def minimise(
    objective: Objective,
    start: Array,
    status: ArrayLike = Status.OK,
    *,
    reuse: tuple[Array, Array] | None = None,
) -> Minimum:
    """Descend from `start` to a strict local minimum, or for equations to a root.

    Args:
        objective: The problem.
        start: The first point, (k,).
        status: The status so far. If it is a failure, no step is taken and it is passed on.
        reuse: An approximate inverse Hessian at the start, and whether it is usable. Give it where a Hessian costs as
            much as many gradients. The solver then makes secant updates for as long as the steps shrink quickly.

    Returns:
        A `Minimum`. If the descent fails, its status is `SINGULAR` if the Hessian was not regular even at the start,
        and `NO_FINITE_FIT` otherwise. A usable `reuse` counts as a regular Hessian at the start.
    """

    def take_turn(old: _State) -> _State:
        step = -old.step_length * (old.inverse.matrix @ old.local.gradient)
        trial = old.point + step
        if reuse is not None:
            new = objective.evaluate(trial, step)
            accepted = _is_acceptable(objective, old, new, step)
            inverse = _invert_or_update(objective, old, new, step, accepted)
        else:
            cautious = ~old.inverse.definite
            new, curvature = objective.both(trial, step, cautious)
            accepted = _is_acceptable(objective, old, new, step)
            inverse = _invert(objective, curvature, cautious)

        if_accepted = old._replace(
            point=trial,
            local=Local(new.value, new.gradient, jnp.where(old.step_length > 0, new.change, jnp.inf)),
            inverse=inverse,
            step_length=inverse.definite.astype(trial.dtype),
        )
        if_rejected = old._replace(step_length=old.step_length * shortening(new.change))
        state = jax.tree.map(lambda moved, stayed: jnp.where(accepted, moved, stayed), if_accepted, if_rejected)

        started_singular = jnp.where(old.turns == 0, ~inverse.regular, old.started_singular)
        failure = jnp.where(started_singular, jnp.int32(Status.SINGULAR), jnp.int32(Status.NO_FINITE_FIT))
        new_status = jnp.where(accepted & _has_converged(old, new, inverse), 0, _RUNNING)
        new_status = jnp.where(_has_failed(old, new, inverse, accepted), failure, new_status)
        return state._replace(turns=old.turns + 1, started_singular=started_singular, status=new_status)

    last = loops.while_loop(lambda state: state.status == _RUNNING, take_turn, _initial_state(start, status, reuse))
    minimum = last.point - last.inverse.matrix @ last.local.gradient  # The last step needs no evaluation.
    found = last.status == 0
    return Minimum(
        point=jnp.where(found, minimum, 0),
        status=last.status,
        inverse=last.inverse.matrix,
        reached=jnp.where(found, minimum, last.point),
        gradient=last.local.gradient,
    )


def _initial_state(start: Array, status: ArrayLike, reuse: tuple[Array, Array] | None) -> _State:
    """Return a state whose step has length zero, so that the first turn evaluates `start`."""
    zero = jnp.zeros((), start.dtype)
    true = jnp.array(True)
    false = jnp.array(False)
    matrix, reusable = reuse or (identity(start), false)
    return _State(
        point=start,
        local=Local(value=zero + jnp.inf, gradient=0 * start, change=zero + jnp.inf),
        inverse=_InverseHessian(matrix, definite=true, regular=true, exact=false, reusable=reusable),
        step_length=zero,
        turns=jnp.int32(0),
        started_singular=false,
        status=jnp.where(status == 0, _RUNNING, jnp.int32(status)),
    )


def _is_acceptable(objective: Objective, old: _State, new: Local, step: Array) -> Array:
    """Return whether the line search accepts a trial point: it made enough progress, or moved too little to judge."""
    if objective.symmetric:
        # Armijo's test, with an allowance for the rounding of a sum over many rows.
        rounding = 32 * epsilon(old.local.value) * jnp.abs(old.local.value)
        slope = old.local.gradient @ step
        progressed = new.value <= old.local.value + DECREASE * slope + rounding
    else:
        # Deuflhard's test, which no scaling of the equations changes: the old Jacobian must ask for a shorter full step
        # at the new point than it did at the old one.
        next_norm = jnp.linalg.norm(old.inverse.matrix @ new.gradient)
        progressed = old.step_length * next_norm <= (1 - DECREASE * old.step_length) * jnp.linalg.norm(step)
    return jnp.isfinite(new.value) & (progressed | (new.change <= tolerance(step)))


def shortening(change: Array) -> Array:
    """Return the factor by which to shorten a rejected step. One that overflowed gives no hint, so it is cut hard."""
    return jnp.where(change < jnp.inf, jnp.minimum(0.5, LONGEST_CHANGE / change), 1e-3)


def _invert(objective: Objective, curvature: Array, cautious: Array) -> _InverseHessian:
    """Invert the objective's `curvature`, which is its Hessian or, if `cautious`, a substitute."""
    if not objective.symmetric:
        matrix, invertible, regular = factor_unsymmetric(curvature)
        return _InverseHessian(matrix, invertible, regular, exact=~cautious, reusable=jnp.array(False))
    factored = factor(curvature)
    return _InverseHessian(
        factored.inverse, factored.definite, factored.regular, exact=~cautious, reusable=factored.regular & ~cautious
    )


def _invert_or_update(objective: Objective, old: _State, new: Local, step: Array, accepted: Array) -> _InverseHessian:
    """Return a secant update of the old inverse while the steps shrink quickly, and otherwise invert a new Hessian."""

    def update() -> _InverseHessian:
        matrix = _secant_update(old.inverse.matrix, step, new.gradient - old.local.gradient)
        true = jnp.array(True)
        return loops.varying_like(_InverseHessian(matrix, definite=true, regular=true, exact=~true, reusable=true))

    def invert_anew() -> _InverseHessian:
        cautious = ~old.inverse.definite
        return _invert(objective, objective.curvature(old.point + step, cautious), cautious)

    shrinks_quickly = (old.step_length == 1) & (new.change / old.local.change < FAST_RATE) & (new.change < 1)
    update_suffices = old.inverse.reusable & (shrinks_quickly | (old.turns == 0))
    if not objective.convex:  # Only a true Hessian tells a minimum from a saddle, so the last step takes one.
        update_suffices &= (new.change > tolerance(step)) | (old.turns == 0)
    # The inverse at a rejected point is thrown away, so the cheap branch serves there too.
    return lax.cond(update_suffices | ~accepted, update, invert_anew)


def _secant_update(inverse: Array, step: Array, gradient_change: Array) -> Array:
    """Return the BFGS update of an inverse Hessian, or the same matrix if the update would not be positive definite.

    With s the step, y the change in the gradient and ρ = 1/(sᵀy), the update of H is (I − ρsyᵀ) H (I − ρysᵀ) + ρssᵀ.
    """
    curvature = step @ gradient_change
    rho = jnp.where(curvature > 0, 1 / jnp.where(curvature > 0, curvature, 1), 0)
    predicted_step = inverse @ gradient_change
    cross = jnp.outer(step * rho, predicted_step)
    along_step = (1 + rho * (gradient_change @ predicted_step)) * jnp.outer(step * rho, step)
    return inverse - cross - cross.T + along_step


def _has_converged(old: _State, new: Local, inverse: _InverseHessian) -> Array:
    """Return whether the turn took a full step so small that one more reaches the minimum.

    That is enough after a true Newton step. With secant updates, the error that the rate of the last two steps predicts
    must be small as well.
    """
    is_small = (old.step_length == 1) & (new.change <= tolerance(old.point)) & inverse.definite
    is_update = inverse.reusable & ~inverse.exact
    # The rate of shrinking applies twice: to the last step, which is still to come, and to the error left after it.
    predicted_error = new.change * (new.change / old.local.change) ** 2
    update_is_accurate = is_update & (predicted_error <= epsilon(old.point) ** SECANT_DIGITS / 2)
    return is_small & (old.inverse.exact | update_is_accurate)


def _has_failed(old: _State, new: Local, inverse: _InverseHessian, accepted: Array) -> Array:
    """Return whether the solver should give up after this turn."""
    substitute_failed_too = ~old.inverse.definite & ~inverse.definite
    stalled_where_flat = ~inverse.regular & (old.step_length > 0) & (new.change <= tolerance(old.point))
    failed_if_accepted = new.hopeless | substitute_failed_too | stalled_where_flat
    # A step of length zero cannot be shortened. It is rejected where the objective is not finite at the start.
    failed_if_rejected = old.step_length == 0
    out_of_turns = old.turns + 1 >= MAX_EVALUATIONS
    return jnp.where(accepted, failed_if_accepted, failed_if_rejected) | out_of_turns
