"""The damped Newton solver. It knows nothing about derivatives of its answer."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from . import loops
from .derivatives import jacobian
from .linalg import epsilon, factor, factor_unsymmetric, identity
from .status import Status

# Several times what a hard fit takes. Without a minimum the steps never shrink, and this ends the descent.
MAX_EVALUATIONS = 128
# A step must gain this share of the decrease that its slope promises. The usual 1e-4 would let a bounded loss leap
# into another basin.
DECREASE = 0.2
# A rejected step is cut at least in half, and at once to this `change`: scores that move by more are saturated.
LONGEST_CHANGE = 4
# Secant updates go on while each step is below this share of the one before. Slower than that, a Hessian pays.
FAST_RATE = 0.3
# Secant steps converge only superlinearly. They stop when the predicted error holds this share of the digits, which
# is 4e-10 in float64: a margin for the prediction below the 1e-8 to which fits are tested.
SECANT_DIGITS = 0.58

_RUNNING = -1


class Local(NamedTuple):
    """What the solver learns at a point."""

    value: Array
    gradient: Array
    change: Array  # How far the step that led here moved the quantities that matter, relatively.
    hopeless: ArrayLike = False  # The point proves that there is no minimum.


class Objective(NamedTuple):
    """A function of a vector of unknowns for Newton's method to minimise. Only the first two fields are needed."""

    evaluate: Callable[[Array, Array], Local]  # (point, the step that led to it)
    curvature: Callable[[Array, Array], Array]  # (point, cautious): Hessian, or a convex stand-in
    symmetric: bool = True  # If not, these are equations: the gradient is their residual, and the value is unused.
    at_once: Callable[[Array, Array, Array], tuple[Local, Array]] | None = None  # Both, if they share their work.
    convex: bool = False  # It has only one minimum.

    def both(self, point: Array, step: Array, cautious: Array) -> tuple[Local, Array]:
        if self.at_once is not None:
            return self.at_once(point, step, cautious)
        return self.evaluate(point, step), self.curvature(point, cautious)


class Minimum(NamedTuple):
    point: Array  # Zero after a failure.
    status: Array
    inverse: Array  # The last inverse Hessian.
    reached: Array  # The same point, or after a failure the last one that the descent accepted.
    gradient: Array  # At the last point that it accepted.


class _Metric(NamedTuple):
    """What turns the gradient into a step."""

    inverse: Array
    definite: Array  # If not, no step is taken, and the convex stand-in is evaluated next.
    regular: Array
    exact: Array  # It is the inverse of the Hessian at the current point.
    reusable: Array  # It stems from a regular Hessian, so secant updates may follow.


class _State(NamedTuple):
    point: Array
    local: Local  # Its `change` is infinite unless a step led here.
    metric: _Metric
    length: Array  # The next step is −length · inverse · gradient.
    turns: Array
    singular: Array  # The curvature at the start was singular.
    status: Array


def tolerance(array: Array) -> float:
    """A Newton step this small leaves an error at rounding level after the one that follows it."""
    return min(2 * epsilon(array) ** 0.25, 1e-3)


def relative_change(step: Array, point: Array) -> Array:
    """A `Local.change` for unknowns of order one."""
    return (jnp.abs(step) / (1 + jnp.abs(point - step))).max()


def minimise(
    objective: Objective,
    start: Array,
    status: ArrayLike = Status.OK,
    *,
    reuse: tuple[Array, Array] | None = None,
) -> Minimum:
    """Descend from `start` to a strict local minimum, or do nothing if `status` is a failure.

    Each turn of the one loop evaluates one point, so a batch never waits in a line search.
    `reuse` is for Hessians that cost many gradients: it gives an approximate inverse Hessian and
    whether that is usable. The solver then makes secant updates while the steps shrink quickly.
    """

    def turn(old: _State) -> _State:
        step = -old.length * (old.metric.inverse @ old.local.gradient)
        point, cautious = old.point + step, ~old.metric.definite
        if reuse is not None:
            new = objective.evaluate(point, step)
            accepted = _acceptable(objective, old, new, step)
            metric = _factored_or_updated(objective, old, new, step, accepted)
        else:
            new, curvature = objective.both(point, step, cautious)
            accepted = _acceptable(objective, old, new, step)
            metric = _factored(objective, curvature, cautious)

        moved = old._replace(
            point=point,
            local=Local(new.value, new.gradient, jnp.where(old.length > 0, new.change, jnp.inf)),
            metric=metric,
            length=metric.definite.astype(point.dtype),
        )
        shortened = old._replace(length=old.length * _shortening(new.change))
        state = jax.tree.map(lambda a, b: jnp.where(accepted, a, b), moved, shortened)

        singular = jnp.where(old.turns == 0, ~metric.regular, old.singular)
        failure = jnp.where(singular, jnp.int32(Status.SINGULAR), jnp.int32(Status.NO_FINITE_FIT))
        status = jnp.where(accepted & _converged(old, new, metric), 0, _RUNNING)
        status = jnp.where(_failed(old, new, metric, accepted), failure, status)
        return state._replace(turns=old.turns + 1, singular=singular, status=status)

    last = loops.while_loop(lambda state: state.status == _RUNNING, turn, _before_the_start(start, status, reuse))
    point = last.point - last.metric.inverse @ last.local.gradient
    found = last.status == 0
    reached = jnp.where(found, point, last.point)
    return Minimum(jnp.where(found, point, 0), last.status, last.metric.inverse, reached, last.local.gradient)


def _before_the_start(start: Array, status: ArrayLike, reuse: tuple[Array, Array] | None) -> _State:
    """A state whose step has length zero, so that the first turn evaluates `start`."""
    zero, yes, no = jnp.zeros((), start.dtype), jnp.array(True), jnp.array(False)
    inverse, reusable = reuse or (identity(start), no)
    return _State(
        point=start,
        local=Local(value=zero + jnp.inf, gradient=0 * start, change=zero + jnp.inf),
        metric=_Metric(inverse, definite=yes, regular=yes, exact=no, reusable=reusable),
        length=zero,
        turns=jnp.int32(0),
        singular=no,
        status=jnp.where(status == 0, _RUNNING, jnp.int32(status)),
    )


def _acceptable(objective: Objective, old: _State, new: Local, step: Array) -> Array:
    """The line search: enough decrease, or a step too small to judge."""
    if not objective.symmetric:
        # Deuflhard's test, which no scaling of the equations changes: the same Jacobian asks for a shorter step.
        following = jnp.linalg.norm(old.metric.inverse @ new.gradient)
        decreased = old.length * following <= (1 - DECREASE * old.length) * jnp.linalg.norm(step)
    else:
        decreased = _decreased(old.local.value, new.value, old.local.gradient @ step)
    finite = jnp.isfinite(new.value)
    return finite & (decreased | (new.change <= tolerance(step)))


def _decreased(old: Array, new: Array, slope: Array) -> Array:
    rounding = 32 * epsilon(old) * jnp.abs(old)  # Of a sum over many rows.
    return new <= old + DECREASE * slope + rounding


def _shortening(change: Array) -> Array:
    """The factor for the length of a rejected step. One that overflowed gives no hint, so it is cut hard."""
    return jnp.where(change < jnp.inf, jnp.minimum(0.5, LONGEST_CHANGE / change), 1e-3)


def _factored(objective: Objective, curvature: Array, cautious: Array) -> _Metric:
    """The inverse of the Hessian, or if `cautious` of its stand-in."""
    if not objective.symmetric:
        return _Metric(*factor_unsymmetric(curvature), ~cautious, reusable=jnp.array(False))
    root = factor(curvature)
    return _Metric(root.inverse, root.definite, root.regular, ~cautious, reusable=root.regular & ~cautious)


def _factored_or_updated(objective: Objective, old: _State, new: Local, step: Array, accepted: Array) -> _Metric:
    def updated() -> _Metric:
        inverse = _secant(old.metric.inverse, step, new.gradient - old.local.gradient)
        yes = jnp.array(True)
        return loops.varying_like(_Metric(inverse, definite=yes, regular=yes, exact=~yes, reusable=yes))

    def factored() -> _Metric:
        cautious = ~old.metric.definite
        return _factored(objective, objective.curvature(old.point + step, cautious), cautious)

    fast = (old.length == 1) & (new.change / old.local.change < FAST_RATE) & (new.change < 1)
    cheap = (old.metric.reusable & (fast | (old.turns == 0))) | ~accepted  # A rejected point's metric is not kept.
    return lax.cond(cheap, updated, factored)


def _converged(old: _State, new: Local, metric: _Metric) -> Array:
    """Whether the full step just taken was so small that one more reaches the minimum."""
    small = (old.length == 1) & (new.change <= tolerance(old.point)) & metric.definite
    updated = metric.reusable & ~metric.exact
    predicted_error = new.change * (new.change / old.local.change) ** 2
    return small & (old.metric.exact | (updated & (predicted_error <= epsilon(old.point) ** SECANT_DIGITS / 2)))


def _failed(old: _State, new: Local, metric: _Metric, accepted: Array) -> Array:
    no_direction = ~old.metric.definite & ~metric.definite
    stalled_in_a_flat = ~metric.regular & (old.length > 0) & (new.change <= tolerance(old.point))
    not_finite_at_the_start = old.length == 0
    failed = jnp.where(accepted, new.hopeless | no_direction | stalled_in_a_flat, not_finite_at_the_start)
    return failed | (old.turns + 1 >= MAX_EVALUATIONS)


def _secant(inverse: Array, step: Array, difference: Array) -> Array:
    """The BFGS update, skipped where it would lose definiteness."""
    curvature, image = step @ difference, inverse @ difference
    weight = jnp.where(curvature > 0, 1 / jnp.where(curvature > 0, curvature, 1), 0)
    cross = jnp.outer(step * weight, image)
    return inverse - cross - cross.T + (1 + weight * (difference @ image)) * jnp.outer(step * weight, step)


def restricted(objective: Objective, origin: Array, free: Array) -> Objective:
    """The objective of t at `origin + free @ t`, where `free` is an orthogonal projector. The rest of t stays 0."""
    held = identity(origin) - free

    def evaluate(point: Array, step: Array) -> Local:
        local = objective.evaluate(origin + free @ point, free @ step)
        return Local(local.value, free @ local.gradient, local.change)

    def curvature(point: Array, cautious: Array) -> Array:
        matrix = objective.curvature(origin + free @ point, cautious)
        return free @ matrix @ free + held * jnp.abs(jnp.diagonal(matrix)).min()

    return Objective(evaluate, curvature)


def equations(
    residual: Callable[[Array], Array],
    change: Callable[[Array, Array], Array] = relative_change,
    *,
    low_memory: bool = False,
) -> Objective:
    """The objective on which `minimise` takes Newton's steps for `residual(point) = 0`."""
    residual = jax.jit(residual)  # Traced once for both uses.

    def evaluate(point: Array, step: Array) -> Local:
        values = residual(point)
        return Local(values.sum(), values, change(step, point))

    return Objective(evaluate, lambda point, _: jacobian(residual, point, low_memory=low_memory), symmetric=False)


def differenced(residual: Callable[[Array], Array]) -> Objective:
    """`equations` for unknowns of order one, steered by differences. The program then holds `residual` only once."""

    def at_once(point: Array, step: Array, _: Array) -> tuple[Local, Array]:
        shifts = epsilon(point) ** 0.5 * (1 + jnp.abs(point))  # This balances rounding against curvature.
        values = lax.map(residual, jnp.vstack([point, point + jnp.diag(shifts)]))
        return Local(values[0].sum(), values[0], relative_change(step, point)), (values[1:] - values[0]).T / shifts

    return equations(residual)._replace(at_once=at_once)
