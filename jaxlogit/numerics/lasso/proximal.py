"""The proximal Newton method, which minimises f(x) + Σ lassoⱼ·|xⱼ|. See the package for the terms.

It is the method of `newton.py`, except that a full step goes to the minimum of the quadratic model *plus the penalty*.
It takes the same `Objective`, and has the same line search and the same test of convergence. Where Hessians are costly,
each is kept for as long as the steps shrink quickly.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .. import loops, newton
from ..linalg import epsilon
from ..newton import Local, Objective
from ..status import Status, first_failure, require
from . import quadratic
from .hessians import DenseHessians, Hessians, damping
from .quadratic import FactoredFace

# A flat direction is trusted to this share of the digits. Its smaller entries count as rounding errors.
_DIGITS_OF_A_FLAT_DIRECTION = 0.3
_RUNNING = -1  # The status inside the loop, until it becomes `Status.OK` (0) or a failure.


class _Model(NamedTuple):
    """The quadratic model at a point, and where it leads."""

    hessian: Any
    factored: FactoredFace
    target: Array  # The minimum of the model plus the penalty.
    solved: Array  # Whether that minimum was reached. If not, the target is still lower than the point.
    definite: Array  # If not, there is no target, and the next turn stays at the point and is cautious.
    is_new: Array  # Whether the Hessian was taken at this point.
    is_substitute: Array  # Whether it was taken cautiously.


class _State(NamedTuple):
    """The solver's state between two turns."""

    point: Array  # The last point that was accepted.
    local: Local  # That of f there. Its `change` is infinite unless a step led there.
    model: _Model
    step_length: Array  # The next step goes this share of the way to the target.
    turns: Array
    status: Array


def minimise(
    objective: Objective, lasso: Array, start: Array, status: Array, *, reuse: bool = False
) -> tuple[Array, Array]:
    """Descend from `start` to a local minimum that no direction leaves flat.

    Args:
        objective: The smooth function f. If it is not `symmetric`, only its gradient and its curvature are used, and
            every finite step is accepted. That needs a start near the minimum.
        lasso: The strength (k,) of the penalty on each unknown. A huge one holds its unknown at zero.
        start: The first point, (k,).
        status: The status so far. If it is a failure, no step is taken and it is passed on.
        reuse: Whether a Hessian costs as much as many gradients, so that it should serve several steps.

    Returns:
        The minimum, which is zero after a failure, and the status. That is `SINGULAR` if the function is flat along
        some free unknowns, and `NO_FINITE_FIT` if the steps never became small.
    """
    hessians = DenseHessians(objective.curvature)
    last = _descend(objective, hessians, lasso, start, status, reuse)
    minimum, is_strict = _without_flat_directions(hessians, last.model, lasso, last.status == 0)
    status = first_failure(last.status, require(is_strict, Status.SINGULAR))
    return jnp.where(status == 0, minimum, 0), status


def minimise_without_matrix(
    objective: Objective, hessians: Hessians, lasso: Array, start: Array, status: Array
) -> tuple[Array, Array]:
    """Do as `minimise` does, with these `hessians`. Where there are several minima, the result may be any of them."""
    last = _descend(objective, hessians, lasso, start, status, reuse=False)
    return jnp.where(last.status == 0, last.model.target, 0), last.status


def _descend(
    objective: Objective, hessians: Hessians, lasso: Array, start: Array, status: Array, reuse: bool
) -> _State:
    """Run the solver's loop. Each turn evaluates one trial point."""

    def model_at(trial: Array, new: Local, old: _State) -> _Model:
        cautious = ~old.model.definite
        shrinks_quickly = (old.step_length == 1) & (new.change < newton.FAST_RATE * jnp.minimum(old.local.change, 1))
        keeps_hessian = reuse & shrinks_quickly & ~old.model.is_substitute
        hessian = lax.cond(keeps_hessian, lambda: old.model.hessian, lambda: hessians.at(trial, cautious))
        factored = old.model.factored._replace(is_valid=keeps_hessian)
        found = quadratic.minimise(hessians, hessian, trial, new.gradient, lasso, factored)
        target = jnp.where(found.definite, found.point, trial)
        return _Model(hessian, found.factored, target, found.solved, found.definite, ~keeps_hessian, cautious)

    def take_turn(old: _State) -> _State:
        step = old.step_length * (old.model.target - old.point)
        trial = old.point + step
        new = objective.evaluate(trial, step)
        accepted = _is_acceptable(objective, lasso, old, new, step)

        def move() -> _State:
            model = model_at(trial, new, old)
            has_failed = new.hopeless | (model.is_substitute & ~model.definite)
            new_status = jnp.where(_has_converged(old, new, model), 0, _RUNNING)
            new_status = jnp.where(has_failed, jnp.int32(Status.NO_FINITE_FIT), new_status)
            change = jnp.where(old.step_length > 0, new.change, jnp.inf)
            local = old.local._replace(value=new.value, gradient=new.gradient, change=change)
            return _State(trial, local, model, model.definite.astype(trial.dtype), old.turns, new_status)

        def stay() -> _State:
            # A step of length zero cannot be shortened. It is rejected where the function is not finite at the start.
            new_status = jnp.where(old.step_length > 0, old.status, jnp.int32(Status.NO_FINITE_FIT))
            return old._replace(step_length=old.step_length * newton.shortening(new.change), status=new_status)

        state = lax.cond(accepted, lambda: loops.varying_like(move(), old), stay)
        out_of_turns = (state.status == _RUNNING) & (old.turns + 1 >= newton.MAX_EVALUATIONS)
        return state._replace(
            turns=old.turns + 1, status=jnp.where(out_of_turns, jnp.int32(Status.NO_FINITE_FIT), state.status)
        )

    first = _initial_state(hessians, start, status)
    return loops.while_loop(lambda state: state.status == _RUNNING, take_turn, first, like=lasso)


def _initial_state(hessians: Hessians, start: Array, status: Array) -> _State:
    """Return a state whose step has length zero, so that the first turn evaluates `start`."""
    zero = jnp.zeros((), start.dtype)
    true = jnp.array(True)
    false = jnp.array(False)
    face = start != 0
    hessian = jax.eval_shape(hessians.at, start, false)
    hessian, factor = jax.tree.map(jnp.zeros_like, (hessian, jax.eval_shape(hessians.factor, hessian, face)))
    factored = FactoredFace(face, factor, is_valid=false)
    model = _Model(hessian, factored, target=start, solved=false, definite=true, is_new=false, is_substitute=false)
    local = Local(value=zero + jnp.inf, gradient=0 * start, change=zero + jnp.inf, hopeless=false)
    return _State(start, local, model, zero, jnp.int32(0), jnp.where(status == 0, _RUNNING, jnp.int32(status)))


def _is_acceptable(objective: Objective, lasso: Array, old: _State, new: Local, step: Array) -> Array:
    """Return whether the line search accepts a trial point: it made enough progress, or moved too little to judge."""
    if not objective.symmetric:
        return jnp.isfinite(new.value)
    penalty_change = lasso @ (jnp.abs(old.point + step) - jnp.abs(old.point))
    promised = old.local.gradient @ step + penalty_change
    rounding = 32 * epsilon(step) * jnp.abs(old.local.value)  # That of a sum over many rows.
    progressed = new.value + penalty_change <= old.local.value + newton.DECREASE * promised + rounding
    return jnp.isfinite(new.value) & (progressed | (new.change <= newton.tolerance(step)))


def _has_converged(old: _State, new: Local, model: _Model) -> Array:
    """Return whether the turn took a full step so small that the model's target is the minimum."""
    is_small = (old.step_length == 1) & (new.change <= newton.tolerance(old.point))
    # With an old Hessian, the rate of shrinking applies twice: to the last step, and to the error left after it.
    predicted_error = new.change * (new.change / old.local.change) ** 2
    is_accurate = model.is_new | (predicted_error <= epsilon(old.point) ** newton.SECANT_DIGITS / 2)
    return is_small & is_accurate & model.solved & model.definite & ~model.is_substitute


class _Corner(NamedTuple):
    """The state of `_without_flat_directions`."""

    point: Array
    factor: Array  # That of the point's face.
    is_strict: Array
    has_moved: Array


def _without_flat_directions(
    hessians: DenseHessians, model: _Model, lasso: Array, needed: Array
) -> tuple[Array, Array]:
    """Of several equally good minima, choose one whose face has no flat direction, since only that has derivatives.

    Two copies of a column, for instance, can share their slope in any proportion. The point moves along each flat
    direction until an unknown reaches zero, which is a later one in preference.

    Returns:
        That minimum, and False if there is none, since a flat direction moves only free unknowns.
    """
    diagonal = hessians.diagonal(model.hessian)
    sizes = jnp.sqrt(jnp.abs(diagonal))
    # The search for a flat direction starts from this, so that later unknowns shrink. If it rose in equal steps, a flat
    # direction such as (1, −1, −1, 1) would have no part in it.
    lateness = jnp.linspace(1, 2, len(lasso), dtype=lasso.dtype) ** 3

    def move_along_flattest(old: _Corner) -> _Corner:
        # Two steps of inverse iteration find the flattest direction, if any is nearly flat.
        face = (old.point != 0) | (lasso == 0)
        direction = jnp.where(face, jnp.where(old.point < 0, -lateness, lateness) / jnp.where(sizes > 0, sizes, 1), 0)
        for _ in range(2):
            direction = hessians.solve(model.hessian, old.factor, face, damping(diagonal) * direction)
            direction /= jnp.maximum(jnp.abs(direction).max(), jnp.finfo(lasso.dtype).tiny)
        is_flat = direction @ model.hessian @ direction < damping(diagonal) @ direction**2

        effects = jnp.abs(direction) * sizes
        involved = effects > epsilon(lasso) ** _DIGITS_OF_A_FLAT_DIRECTION * effects.max()
        distances = jnp.where(involved & (lasso > 0), old.point / direction, jnp.inf)
        ahead = jnp.where(distances > 0, distances, jnp.inf)
        leaving = jnp.where(jnp.isfinite(ahead).any(), ahead.argmin(), jnp.abs(distances).argmin())
        can_move = is_flat & jnp.isfinite(distances[leaving])

        def move() -> _Corner:
            point = (old.point - distances[leaving] * direction).at[leaving].set(0)
            factor = hessians.factor(model.hessian, (point != 0) | (lasso == 0))
            return _Corner(point, factor, ~is_flat, can_move)

        return lax.cond(can_move, move, lambda: old._replace(is_strict=~is_flat, has_moved=can_move))

    first = _Corner(model.target, model.factored.factor, is_strict=jnp.array(True), has_moved=needed)
    last = loops.while_loop(lambda corner: corner.has_moved, move_along_flattest, first)
    return last.point, last.is_strict
