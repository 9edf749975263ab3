"""The damped Newton solver. It knows nothing about derivatives of its answer."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from . import loops
from .linalg import epsilon, factor, identity
from .status import Status

MAX_EVALUATIONS = 128
_RUNNING = -1


class Local(NamedTuple):
    """What the solver learns at a point."""

    value: Array
    gradient: Array
    change: Array  # How far the step that led here moved the quantities that matter, relatively.
    hopeless: ArrayLike = False  # The point proves that there is no minimum.


class Objective(NamedTuple):
    evaluate: Callable[[Array, Array], Local]  # (point, the step that led to it)
    curvature: Callable[[Array, Array], Array]  # (point, cautious): Hessian, or a convex stand-in
    noise: float = 0.0  # The relative error of the value, if it is more than rounding.


class Minimum(NamedTuple):
    point: Array
    status: Array
    inverse: Array  # The last inverse Hessian.


class _State(NamedTuple):
    point: Array
    value: Array
    gradient: Array
    inverse: Array
    length: Array  # The next step is -length * inverse @ gradient.
    change: Array
    exact: Array  # `inverse` is that of the Hessian at `point`.
    reusable: Array  # `inverse` stems from a regular Hessian.
    cautious: Array  # The Hessian at `point` is indefinite: evaluate the stand-in next.
    singular: Array  # The curvature at the start was singular.
    turns: Array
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
    eps, tol = epsilon(start), tolerance(start)

    def turn(old: _State) -> _State:
        step = -old.length * (old.inverse @ old.gradient)
        point = old.point + step
        new = objective.evaluate(point, step)
        # The strict decrease test keeps a bounded loss from leaping into another basin.
        promised = old.value + 0.2 * (old.gradient @ step) + 32 * eps * jnp.abs(old.value)
        accepted = (new.value <= promised) | ((new.change <= tol) & jnp.isfinite(new.value))
        if objective.noise:  # Where values cannot show the decrease, the slopes at both ends of the step can.
            level = new.value <= old.value + objective.noise * jnp.abs(old.value)
            accepted |= level & (new.gradient @ step <= -0.6 * (old.gradient @ step))
        full, rate = old.length == 1, new.change / old.change

        def refresh() -> tuple[Array, Array, Array]:
            root = factor(objective.curvature(point, old.cautious))
            return root.inverse, root.definite, root.regular

        def update() -> tuple[Array, Array, Array]:
            inverse = _secant(old.inverse, step, new.gradient - old.gradient)
            return loops.varying_like((inverse, jnp.array(True), jnp.array(True)))

        stale = jnp.array(False)
        if reuse is None:
            inverse, definite, regular = refresh()
        else:
            stale = old.reusable & ((old.turns == 0) | (full & (rate < 0.3) & (new.change < 1)))
            inverse, definite, regular = lax.cond(stale | ~accepted, update, refresh)

        remaining = jnp.where(old.exact, 0, jnp.where(stale, new.change * rate**2, jnp.inf))
        settled = full & definite & (new.change <= tol) & (remaining <= eps**0.58 / 2)
        stuck = (old.cautious & ~definite) | (~regular & (old.length > 0) & (new.change <= tol))
        singular = jnp.where(old.turns == 0, ~regular, old.singular)
        failed = jnp.where(accepted, new.hopeless | stuck, old.length == 0)
        failed |= old.turns + 1 >= MAX_EVALUATIONS
        failure = jnp.where(singular, jnp.int32(Status.SINGULAR), jnp.int32(Status.NO_FINITE_FIT))
        status = jnp.where(failed, failure, jnp.where(accepted & settled, 0, _RUNNING))

        moved = old._replace(
            point=point,
            value=new.value,
            gradient=new.gradient,
            inverse=inverse,
            length=definite.astype(point.dtype),
            change=jnp.where(old.length > 0, new.change, jnp.inf),
            exact=~old.cautious & ~stale,
            reusable=regular & ~old.cautious,
            cautious=~definite,
        )
        shrink = jnp.where(new.change < jnp.inf, jnp.minimum(0.5, 4 / new.change), 1e-3)
        shortened = old._replace(length=old.length * shrink)
        state = jax.tree.map(lambda a, b: jnp.where(accepted, a, b), moved, shortened)
        return state._replace(singular=singular, turns=old.turns + 1, status=status)

    zero, no = jnp.zeros((), start.dtype), jnp.array(False)
    inverse, reusable = reuse or (identity(start), no)
    first = _State(
        point=start,
        value=zero + jnp.inf,
        gradient=0 * start,
        inverse=inverse,
        length=zero,
        change=zero + jnp.inf,
        exact=no,
        reusable=reusable,
        cautious=no,
        singular=no,
        turns=jnp.int32(0),
        status=jnp.where(status == 0, _RUNNING, jnp.int32(status)),
    )
    last = loops.while_loop(lambda state: state.status == _RUNNING, turn, first)
    point = jnp.where(last.status == 0, last.point - last.inverse @ last.gradient, 0)
    return Minimum(point, last.status, last.inverse)


def _secant(inverse: Array, step: Array, difference: Array) -> Array:
    """The BFGS update, skipped where it would lose definiteness."""
    curvature, image = step @ difference, inverse @ difference
    weight = jnp.where(curvature > 0, 1 / jnp.where(curvature > 0, curvature, 1), 0)
    cross = jnp.outer(step * weight, image)
    return inverse - cross - cross.T + (1 + weight * (difference @ image)) * jnp.outer(step * weight, step)


def least_squares(residual: Callable[[Array], Array]) -> Objective:
    """The objective on which `minimise` takes Newton's steps for `residual(point) = 0`."""

    @jax.jit
    def linearise(point: Array) -> tuple[Array, Array]:
        return jax.jacfwd(lambda at: (residual(at),) * 2, has_aux=True)(point)

    def evaluate(point: Array, step: Array) -> Local:
        jacobian, value = linearise(point)
        return Local(value @ value / 2, value @ jacobian, relative_change(step, point))

    def curvature(point: Array, _: Array) -> Array:
        jacobian = linearise(point)[0]
        return jacobian.T @ jacobian

    return Objective(evaluate, curvature)
