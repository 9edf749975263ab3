"""A stage from a user's objective or equations, in any pytree of unknowns."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from ..distributions.base import Breakpoints
from ..distributions.design import Design
from ..distributions.rows import Rows
from ..host.cells import listing
from ..numerics import newton
from ..numerics.blocks import BlockSum, sum_in_blocks
from ..numerics.derivatives import jacobian, preimage
from ..numerics.jumps import JUMP_ROWS, has_jump, root_mean_square
from ..numerics.linalg import absolute, epsilon, identity
from ..numerics.pytree import same_shapes, static
from ..numerics.status import FitError, Status, first_failure, require, zero_if_invalid
from .descent import NEGLIGIBLE
from .link import GivenLink, ImpliedLink
from .scores import score_change
from .stage import Equations, Found, Results, Stage, Task

# A component of ψ that has shrunk to less than this share of its size at the start may hold only rounding errors.
_VANISHED = 1e-4


class CustomRoot(Found):
    """θ, flattened, is `origin + basis @ unknowns`. The basis centres and scales the columns of a linear rule."""

    origin: Array
    basis: Array
    design: Design
    typical: Rows  # One row that is present. It stands in for absent rows, at which the function may overflow.
    reached: Array  # θ, flattened, where the search stopped.
    remaining: Array  # If it found no root, the size of the mean of ψ there, over that at the start. Otherwise 0.

    def progress(self) -> str:
        if not self.remaining:
            return ""
        theta = np.array2string(np.asarray(self.reached), precision=3, threshold=12, separator=", ")
        return (
            f"The search stopped at theta = {theta}, where the mean of psi or of the gradient is "
            f"{float(self.remaining):.1g} times its size at init."
        )


class CustomStage(Stage[CustomRoot, Array]):
    """The root of E ψ(θ, x, y), where ψ is `function`. The result is θ."""

    function: Callable[..., Any]
    guess: Any
    to_params: Callable[[Any], Any] | None
    link: Callable[[Array], Array] | None
    arguments: tuple[tuple[str, bool], ...] = static()  # Those after (θ, x, y), and whether each is required.

    converges = True

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.function})"

    def flat_psi(self, theta: Any, x: Array, y: Array, given: Results) -> Array:
        value = self.function(theta, x, y, **given)
        if not same_shapes(value, theta):
            shapes = [jax.tree.map(jnp.shape, tree) for tree in (theta, value)]
            raise FitError(f"psi must return a pytree like init, {shapes[0]}, and not {shapes[1]}.")
        return ravel_pytree(value)[0].astype(x.dtype)

    def flat_total(self, theta: Any, rows: Rows, weights: Array, given: Results) -> Array:
        return weights @ self._each_psi(theta, rows, given)

    def params(self, theta: Any) -> Array:
        return ravel_pytree(theta if self.to_params is None else self.to_params(theta))[0]

    def starting_at(self, params: Array | None, theta: Any) -> Self:
        if theta is not None and same_shapes(theta, self.guess):
            return self.replace(guess=theta, init=None)
        return super().starting_at(params, theta)

    def _given(self, earlier: Results) -> Results:
        if missing := [name for name, required in self.arguments if required and name not in earlier]:
            stages = listing(earlier) or "none"
            raise FitError(f"The arguments {listing(missing)} name no earlier stage of a chain. There are: {stages}.")
        return {name: earlier[name] for name, _ in self.arguments if name in earlier}

    def _theta(self, found: CustomRoot, unknowns: Array) -> Any:
        return ravel_pytree(self.guess)[1](found.origin + found.basis @ unknowns)

    def _coordinates(self, design: Design) -> tuple[Array, Array]:
        """The start, and a basis in which the params move as the design's coefficients would."""
        (start, unravel), leaves = ravel_pytree(self.guess), jax.tree.leaves(self.guess)
        shape = self.params(self.guess).shape

        def params(point: Array) -> Array:
            return self.params(unravel(point))

        if self.init is not None and self.init.shape == shape:
            start = preimage(params, self.init, start)
        elif self.init is not None:
            if not same_shapes(self.init, self.guess):
                raise FitError(f"init must be like theta, or be params of shape {shape}, not {self.init.shape}.")
            start = self.init.ravel()
        if shape != (design.size,):
            return start, identity(start)
        if self.to_params is None and leaves[0].ndim and not leaves[-1].ndim:
            raise FitError("Flattened, init ends in its scalar, but the intercept must come first. Pass params=.")
        rates, wanted = jacobian(params, start), jacobian(design.params, params(start))
        return start, identity(start) + jnp.linalg.pinv(rates) @ (wanted - identity(wanted)) @ rates

    def search(self, task: Task) -> CustomRoot:
        if task.distribution.has_offset or not task.distribution.intercept:
            raise FitError("Your function sees only x and y, so offset and intercept=False would have no effect.")
        rows, given, (origin, basis) = task.rows, self._given(task.earlier), self._coordinates(task.design)
        typical = jax.tree.map(lambda leaf: leaf[rows.weights.argmax()], rows.replace(X=zero_if_invalid(rows.X)))
        start = jnp.zeros_like(origin)
        found = CustomRoot(start, task.status, origin, basis, task.design, typical, origin, jnp.zeros_like(origin[0]))
        problem = self._problem(found, _sums(rows, typical, _negligible), given)
        first = problem.evaluate(start, start)
        status = first_failure(task.status, require(jnp.isfinite(first.value + first.gradient.sum()), Status.BAD_LOSS))
        minimum = newton.minimise(problem, start, status)
        solved = minimum.status == 0
        jumps = self._psi_jumps(found, minimum, rows.thinned(JUMP_ROWS), given)
        remaining = jnp.linalg.norm(minimum.gradient) / jnp.linalg.norm(first.gradient)
        return found.replace(
            unknowns=minimum.point,
            status=first_failure(status, require(~jumps, Status.JUMP), require(solved, Status.NO_ROOT)),
            reached=origin + basis @ minimum.reached,
            remaining=jnp.where(solved | (status != 0), 0, jnp.maximum(remaining, jnp.finfo(start.dtype).tiny)),
        )

    def _each_psi(self, theta: Any, rows: Rows, given: Results) -> Array:
        return jax.vmap(lambda x, y: self.flat_psi(theta, x, y, given))(rows.X, rows.y)

    def _psi_jumps(self, found: CustomRoot, minimum: newton.Minimum, rows: Rows, given: Results) -> Array:
        """Whether some row's ψ jumps near where the search stopped, in a direction that sampling could take θ."""
        X = zero_if_invalid(rows.X)
        weights = jnp.where(_negligible(rows), 0, rows.weights)

        @jax.jit  # Traced once for its three uses.
        def psi(points: Array) -> Array:
            """Each row's ψ at a point of its own."""
            each = jax.vmap(lambda point, x, y: self.flat_psi(self._theta(found, point), x, y, given))
            return each(points, X, rows.y) @ found.basis

        end = jnp.broadcast_to(minimum.reached, (len(X), len(minimum.reached)))
        at_end, at_start = (root_mean_square(psi(points), weights) for points in (end, 0 * end))
        size = jnp.maximum(at_end, _VANISHED * at_start)
        size = jnp.where(size > 0, size, 1)
        # A Newton step for a mean of ψ of that size, with signs that follow no pattern.
        direction = minimum.inverse @ (size * np.sin(np.arange(1, len(size) + 1)).astype(size.dtype))
        rates = jax.jvp(psi, (end,), (jnp.broadcast_to(direction, end.shape),))[1]
        rate = (root_mean_square(rates, weights) / size).max()
        # Over the step, ψ changes by about its own size, unless the unknowns would then change by a lot.
        longest = 1 + jnp.linalg.norm(minimum.reached) / 10
        direction /= jnp.fmax(rate, jnp.linalg.norm(direction) / longest)
        return has_jump(lambda shares: psi(end + shares[:, None] * direction) / size, weights)

    def _total(self, found: CustomRoot, unknowns: Array, over: BlockSum, given: Results) -> Array:
        theta = self._theta(found, unknowns)
        return over(lambda block, weights: self.flat_total(theta, block, weights, given)) @ found.basis

    def _problem(self, found: CustomRoot, over: BlockSum, given: Results) -> newton.Objective:
        def change(step: Array, point: Array) -> Array:
            return self._change(found, over, given, step, point)

        return newton.equations(lambda point: self._total(found, point, over, given), change)

    def _change(self, found: CustomRoot, over: BlockSum, given: Results, step: Array, point: Array) -> Array:
        """How far a step was from leaving nothing to do: in the unknowns, in the rows' scores, and in ψ.

        The last two have no units. A component of ψ has settled if it hardly changed, or changed as its derivative
        predicts. One that vanishes in every row at a regular root passes only the second test. One that vanishes
        because the unknowns run off to infinity passes neither.
        """
        theta, moved = jax.jvp(lambda at: self._theta(found, at), (point,), (step,))
        params, params_moved = jax.jvp(self.params, (theta,), (moved,))

        def sums(block: Rows, weights: Array) -> tuple[Array, Array]:
            psi, difference = jax.jvp(lambda at: self._each_psi(at, block, given), (theta,), (moved,))
            bend = psi - difference - self._each_psi(jax.tree.map(jnp.subtract, theta, moved), block, given)
            moments = weights @ jnp.stack([jnp.ones_like(psi), psi, psi**2, difference**2, bend**2])
            if len(params) != found.design.size:
                return moments, jnp.zeros_like(point[0])
            scores, shifts = (vector[0] + block.X @ vector[1:] for vector in (params, params_moved))
            return moments, (score_change(scores, shifts) ** 8).sum()  # The 8-norm is a sum, and near the largest.

        (mass, mean, squares, differences, bends), in_scores = over(sums)
        # A component that is the same in every row is all rounding at the root, so it cannot judge a step.
        varies = mass * squares - mean**2 > epsilon(mass) ** 0.5 * mass * squares
        in_psi = jnp.sqrt(jnp.where(varies, jnp.fmin(differences / squares, bends / differences), 0).max())
        return jnp.stack([newton.relative_change(step, point), in_scores**0.125, jnp.minimum(in_psi, 1)]).max()

    def equations(self, found: CustomRoot, unknowns: Array, earlier: Results) -> Equations:
        given, theta = self._given(earlier), self._theta(found, unknowns)

        def overflows(block: Rows) -> Array:
            """A weight of zero has a derivative, so an absent row is replaced only if it must be."""
            fixed, others, X = lax.stop_gradient((theta, given, zero_if_invalid(block.X)))
            sums = jax.vmap(lambda x, y: self.flat_psi(fixed, x, y, others).sum())(X, block.y)
            return (jnp.abs(block.weights) <= NEGLIGIBLE) & ~jnp.isfinite(sums)

        def total(rows: Rows) -> Array:
            return self._total(found, unknowns, _sums(rows, found.typical, overflows), given)

        params, implied = self.params(theta), ImpliedLink(self, theta, given, found.design)
        if len(params) != found.design.size:
            return Equations(theta, total, Breakpoints(complete=False))
        link = implied if self.link is None else GivenLink(self.link, implied if self.to_params is None else None)
        if self.link is not None:
            jax.eval_shape(link.log_odds, params[0])  # A fit keeps the values of the functions that it has called.
        return Equations(
            theta, total, Breakpoints(params, lambda: implied.kinks(params.dtype), complete=False), link=link
        )


class ObjectiveStage(CustomStage):
    """The minimum of E `function`(θ, x, y)."""

    def _value(self, theta: Any, x: Array, y: Array, given: Results) -> Array:
        value = self.function(theta, x, y, **given)
        if not same_shapes(value, 0.0):
            raise FitError(f"loss must return one number for a row, and not {jax.tree.map(jnp.shape, value)}.")
        return jnp.asarray(value, x.dtype)

    def _sum(self, theta: Any, rows: Rows, weights: Array, given: Results) -> Array:
        return weights @ jax.vmap(lambda x, y: self._value(theta, x, y, given))(rows.X, rows.y)

    def flat_psi(self, theta: Any, x: Array, y: Array, given: Results) -> Array:
        return ravel_pytree(jax.grad(self._value)(theta, x, y, given))[0]

    def flat_total(self, theta: Any, rows: Rows, weights: Array, given: Results) -> Array:
        return ravel_pytree(jax.grad(self._sum)(theta, rows, weights, given))[0]

    def _problem(self, found: CustomRoot, over: BlockSum, given: Results) -> newton.Objective:
        def evaluate(point: Array, step: Array) -> newton.Local:
            value = over(lambda block, weights: self._sum(self._theta(found, point), block, weights, given))
            return newton.Local(
                value, self._total(found, point, over, given), self._change(found, over, given, step, point)
            )

        def curvature(point: Array, cautious: Array) -> Array:
            hessian = jacobian(lambda at: self._total(found, at, over, given), point)
            return lax.cond(cautious, absolute, lambda matrix: matrix, hessian)

        return newton.Objective(evaluate, curvature)

    def objective(self, found: CustomRoot, earlier: Results, rows: Rows) -> newton.Objective:
        return self._problem(found, _sums(rows, found.typical, _negligible), self._given(earlier))


def _negligible(rows: Rows) -> Array:
    return rows.weights <= NEGLIGIBLE


def _sums(rows: Rows, typical: Rows, replaced: Callable[[Rows], Array]) -> BlockSum:
    def prepare(block: Rows) -> Rows:
        mask = replaced(block)
        return block.replace(
            X=jnp.where(mask[:, None], typical.X, zero_if_invalid(block.X)), y=jnp.where(mask, typical.y, block.y)
        )

    return sum_in_blocks(prepare, rows, rows.weights, rows.X.shape[1])
