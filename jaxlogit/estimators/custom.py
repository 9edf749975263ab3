"""A stage from a user's objective or equations, in any pytree of unknowns."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from ..distributions.base import Breakpoints
from ..distributions.design import Design
from ..distributions.rows import Rows
from ..numerics import newton
from ..numerics.blocks import BlockSum, sum_in_blocks
from ..numerics.derivatives import jacobian, preimage
from ..numerics.linalg import absolute, epsilon
from ..numerics.pytree import same_shapes, static
from ..numerics.status import FitError, Status, first_failure, require, zero_if_invalid
from .descent import NEGLIGIBLE
from .losses import Loss
from .scores import score_change
from .stage import Equations, Found, Results, Stage, Task


class Solved(Found):
    design: Design
    typical: Rows  # One row that is present. It stands in for absent rows, at which the function may overflow.


class CustomStage(Stage):
    """The root of E ψ(θ, x, y), where ψ is `function`. The unknowns and the result are θ."""

    function: Callable[..., Any]
    guess: Any
    to_params: Callable[[Any], Any] | None
    arguments: tuple[str, ...] = static()  # The function's own after (θ, x, y). They may name earlier stages.

    converges = True

    def psi(self, theta: Any, x: Array, y: Array, given: Results) -> Any:
        value = self.function(theta, x, y, **given)
        if not same_shapes(value, theta):
            shapes = [jax.tree.map(jnp.shape, tree) for tree in (theta, value)]
            raise FitError(f"psi must return a pytree like init, {shapes[0]}, and not {shapes[1]}.")
        return jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), value, theta)

    def total(self, theta: Any, rows: Rows, weights: Array, given: Results) -> Any:
        each = jax.vmap(lambda x, y: self.psi(theta, x, y, given))(rows.X, rows.y)
        return jax.tree.map(lambda leaf: jnp.tensordot(weights, leaf, 1), each)

    def problem(self, over: BlockSum, unravel: Callable[[Array], Any], given: Results, change: Any) -> newton.Objective:
        def residual(point: Array) -> Array:
            return ravel_pytree(over(lambda block, weights: self.total(unravel(point), block, weights, given)))[0]

        return newton.equations(residual, change)

    def params(self, theta: Any) -> Array:
        return ravel_pytree(theta if self.to_params is None else self.to_params(theta))[0]

    def starting_at(self, params: Array | None, theta: Any) -> Self:
        if theta is not None and same_shapes(theta, self.guess):
            return self.replace(guess=theta, init=None)
        return super().starting_at(params, theta)

    def _given(self, earlier: Results) -> Results:
        return {name: earlier[name] for name in self.arguments if name in earlier}

    def _start(self, point: Array, unravel: Callable[[Array], Any]) -> Array:
        if self.init is None:
            return point
        if self.init.shape == (wanted := self.params(self.guess).shape):
            return preimage(lambda at: self.params(unravel(at)), self.init, point)
        if not same_shapes(self.init, self.guess):
            raise FitError(f"init must be like theta, or be params of shape {wanted}, but has shape {self.init.shape}.")
        return self.init.ravel()

    def search(self, task: Task) -> Solved:
        if task.distribution.offset is not None or not task.distribution.intercept:
            raise FitError("Your function sees only x and y, so offset and intercept=False would have no effect.")
        rows, given, (point, unravel) = task.rows, self._given(task.earlier), ravel_pytree(self.guess)
        typical = jax.tree.map(lambda leaf: leaf[rows.weights.argmax()], rows.replace(X=zero_if_invalid(rows.X)))
        over, start = _sums(rows, typical, lambda block: block.weights <= NEGLIGIBLE), self._start(point, unravel)

        def change(step: Array, point: Array) -> Array:
            return self._change(over, unravel(point), unravel(step), given, newton.relative_change(step, point))

        problem = self.problem(over, unravel, given, change)
        first = problem.evaluate(start, 0 * start)
        status = first_failure(task.status, require(jnp.isfinite(first.value + first.gradient.sum()), Status.BAD_LOSS))
        root, solved, _ = newton.minimise(problem, start, status)
        status = first_failure(status, require(solved == 0, Status.NO_ROOT))
        return Solved(unravel(jnp.where(status == 0, root, point)), status, task.design, typical)

    def _change(self, over: BlockSum, theta: Any, step: Any, given: Results, in_theta: Array) -> Array:
        """How much a step changed θ, each row's score, or ψ. The last two do not depend on the units of θ."""
        params, moved = jax.jvp(self.params, (theta,), (step,))

        def sums(block: Rows, weights: Array) -> tuple[Array, Array]:
            def flat(theta: Any) -> Array:
                return jax.vmap(lambda x, y: ravel_pytree(self.psi(theta, x, y, given))[0])(block.X, block.y)

            psi, difference = jax.jvp(flat, (theta,), (step,))
            moments = weights @ jnp.stack([jnp.ones_like(psi), psi, psi**2, difference**2])
            if len(params) != block.X.shape[1] + 1:
                return moments, jnp.zeros_like(in_theta)
            scores, shifts = (vector[0] + block.X @ vector[1:] for vector in (params, moved))
            return moments, (score_change(scores, shifts) ** 8).sum()

        (mass, mean, squares, differences), in_scores = over(sums)
        # A component that is the same in every row is all rounding at the root, so it cannot judge a step.
        varies = mass * squares - mean**2 > epsilon(mass) ** 0.5 * mass * squares
        in_psi = jnp.sqrt(jnp.where(varies, differences / squares, 0).max())
        return jnp.stack([in_theta, in_scores**0.125, jnp.minimum(in_psi, 1)]).max()

    def equations(self, found: Solved, unknowns: Any, earlier: Results) -> Equations:
        given, params = self._given(earlier), self.params(unknowns)

        def overflows(block: Rows) -> Array:
            """A weight of zero has a derivative, so an absent row is replaced only if it must be."""

            def probe(x: Array, y: Array) -> Array:
                return ravel_pytree(self.psi(lax.stop_gradient(unknowns), x, y, lax.stop_gradient(given)))[0].sum()

            finite = jnp.isfinite(jax.vmap(probe)(lax.stop_gradient(zero_if_invalid(block.X)), block.y))
            return (jnp.abs(block.weights) <= NEGLIGIBLE) & ~finite

        def total(rows: Rows) -> Any:
            return _sums(rows, found.typical, overflows)(
                lambda block, weights: self.total(unknowns, block, weights, given)
            )

        if len(params) != len(found.design.centre) + 1:
            return Equations(unknowns, total)
        link = ImpliedLoss(self, unknowns, given, found.design)
        return Equations(unknowns, total, Breakpoints(params, lambda: link.kinks(params.dtype)), link=link)


class ObjectiveStage(CustomStage):
    """The minimum of E `function`(θ, x, y)."""

    def _value(self, theta: Any, x: Array, y: Array, given: Results) -> Array:
        value = self.function(theta, x, y, **given)
        if not same_shapes(value, 0.0):
            raise FitError(f"loss must return one number for a row, and not {jax.tree.map(jnp.shape, value)}.")
        return jnp.asarray(value, x.dtype)

    def _sum(self, theta: Any, rows: Rows, weights: Array, given: Results) -> Array:
        return weights @ jax.vmap(lambda x, y: self._value(theta, x, y, given))(rows.X, rows.y)

    def psi(self, theta: Any, x: Array, y: Array, given: Results) -> Any:
        return jax.grad(self._value)(theta, x, y, given)

    def total(self, theta: Any, rows: Rows, weights: Array, given: Results) -> Any:
        return jax.grad(self._sum)(theta, rows, weights, given)

    def problem(self, over: BlockSum, unravel: Callable[[Array], Any], given: Results, change: Any) -> newton.Objective:
        def value(point: Array, block: Rows, weights: Array) -> Array:
            return self._sum(unravel(point), block, weights, given)

        def evaluate(point: Array, step: Array) -> newton.Local:
            total, gradient = over(lambda *rows: jax.value_and_grad(value)(point, *rows))
            return newton.Local(total, gradient, change(step, point))

        def curvature(point: Array, cautious: Array) -> Array:
            hessian = over(lambda *rows: jacobian(lambda at: jax.grad(value)(at, *rows), point))
            return lax.cond(cautious, absolute, lambda matrix: matrix, hessian)

        return newton.Objective(evaluate, curvature)


def _sums(rows: Rows, typical: Rows, replaced: Callable[[Rows], Array]) -> BlockSum:
    def prepare(block: Rows) -> Rows:
        mask = replaced(block)
        return block.replace(
            X=jnp.where(mask[:, None], typical.X, zero_if_invalid(block.X)), y=jnp.where(mask, typical.y, block.y)
        )

    return sum_in_blocks(prepare, rows, rows.weights, rows.X.shape[1])


class ImpliedLoss(Loss):
    """A stage's ψ as a function of the score, on a line through the middle of the data. It gives a link and kinks."""

    stage: CustomStage
    theta: Any
    given: Results
    design: Design

    def slope(self, s: Array, y: Array) -> Array:
        vector, unravel = ravel_pytree(self.theta)
        params, centre = self.stage.params(self.theta), self.design.centre
        line = params[1:] * self.design.scale**2
        line /= jnp.maximum(line @ params[1:], epsilon(params))
        rates = lax.stop_gradient(jacobian(lambda at: self.stage.params(unravel(at)), vector))
        # How to move θ for the intercept alone, so that no penalty on the slopes enters; or else for the slopes.
        movers, has_intercept = jnp.linalg.pinv(rates), rates[0].any()

        def one(s: Array, y: Array) -> Array:
            x = centre + line * (s - params[0] - centre @ params[1:])
            direction = jnp.where(has_intercept, movers[:, 0], movers[:, 1:] @ x)
            return ravel_pytree(self.stage.psi(self.theta, x, y, self.given))[0] @ direction

        return jnp.vectorize(one)(s, y)
