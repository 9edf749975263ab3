"""The stages behind `from_equations` and `from_objective`, which solve equations that a user wrote.

The user gives a function ψ(θ, x, y) of one row, or a loss whose gradient is ψ, and θ may be any pytree. The stage finds
the root of E ψ by Newton's method. The *params* are the intercept and the slopes that θ stands for, if it does.

The solver does not work on θ itself. Its *unknowns* are a vector that is zero at the start, and θ, flattened, is
`origin + basis @ unknowns`. If the params are those of a linear score, the basis has the effect of centring and scaling
the columns of X. The equations are multiplied by the same basis, so a gradient in θ becomes one in the unknowns.

Nothing is known about the user's function, so it is guarded in two ways. A row of no weight, such as padding, is
*absent*, and is swapped for a real row in case the function overflows there. And a ψ that jumps is refused, since its
derivative would give wrong standard errors.
"""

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
from ..numerics.linalg import definite_substitute, epsilon, identity
from ..numerics.pytree import same_shapes, static
from ..numerics.status import FitError, Status, first_failure, require, zero_if_invalid
from .descent import NEGLIGIBLE
from .link import GivenLink, ImpliedLink
from .losses import Link
from .scores import score_change
from .stage import Equations, Found, Results, Stage, Task

# A component of ψ that has shrunk to less than this share of its size at the start may hold only rounding errors.
_VANISHED = 1e-4


class CustomRoot(Found):
    """The root of a user's equations, for a θ of k numbers.

    Attributes:
        origin: The flattened θ (k,) at the start.
        basis: The matrix (k, k) for which the flattened θ is `origin + basis @ unknowns`.
        design: The centre and scale of each column of X.
        typical: The row of greatest weight, which stands in for absent rows.
        reached: The flattened θ where the search stopped, even if that is no root.
        remaining: If it found no root, the norm of the mean of ψ there over that at the start. Otherwise 0.
    """

    origin: Array
    basis: Array
    design: Design
    typical: Rows
    reached: Array
    remaining: Array

    def progress(self) -> str:
        if not self.remaining:
            return ""
        theta = np.array2string(np.asarray(self.reached), precision=3, threshold=12, separator=", ")
        return (
            f"The search stopped at theta = {theta}, where the mean of psi or of the gradient is "
            f"{float(self.remaining):.1g} times its size at init."
        )


class CustomStage(Stage[CustomRoot, Array]):
    """The root of E ψ(θ, x, y) for a user's ψ. The result is θ.

    In the methods, `given` holds the results of earlier stages that ψ takes as further arguments.

    Attributes:
        function: The user's ψ.
        guess: The θ to start from, which also fixes the structure of θ.
        to_params: The user's map from θ to the params, or None to flatten θ.
        link: The user's map from a score to the log odds, or None for the one that ψ implies.
        arguments: The name of each argument of ψ after (θ, x, y), and whether it is required.
    """

    function: Callable[..., Any]
    guess: Any
    to_params: Callable[[Any], Any] | None
    link: Callable[[Array], Array] | None
    arguments: tuple[tuple[str, bool], ...] = static()

    converges = True

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.function})"

    def params(self, theta: Any) -> Array:
        return ravel_pytree(theta if self.to_params is None else self.to_params(theta))[0]

    def starting_at(self, params: Array | None, theta: Any) -> Self:
        if theta is not None and same_shapes(theta, self.guess):
            return self.replace(guess=theta, init=None)
        return super().starting_at(params, theta)

    # Calling the user's function.

    def flat_psi(self, theta: Any, x: Array, y: Array, given: Results) -> Array:
        """Return ψ at one row, flattened to shape (k,)."""
        value = self.function(theta, x, y, **given)
        if not same_shapes(value, theta):
            expected = jax.tree.map(jnp.shape, theta)
            returned = jax.tree.map(jnp.shape, value)
            raise FitError(f"psi must return a pytree like init, {expected}, and not {returned}.")
        return ravel_pytree(value)[0].astype(x.dtype)

    def _psi_by_row(self, theta: Any, rows: Rows, given: Results) -> Array:
        """Return ψ at each row, with shape (n, k)."""
        return jax.vmap(lambda x, y: self.flat_psi(theta, x, y, given))(rows.X, rows.y)

    def _summed_psi(self, theta: Any, rows: Rows, weights: Array, given: Results) -> Array:
        """Return Σ weightᵢ·ψ(row i), with shape (k,)."""
        return weights @ self._psi_by_row(theta, rows, given)

    def _given(self, earlier: Results) -> Results:
        """Select the earlier results that the user's function names as arguments."""
        if missing := [name for name, required in self.arguments if required and name not in earlier]:
            stages = listing(earlier) or "none"
            raise FitError(f"The arguments {listing(missing)} name no earlier stage of a chain. There are: {stages}.")
        return {name: earlier[name] for name, _ in self.arguments if name in earlier}

    # The solver's coordinates.

    def _theta(self, found: CustomRoot, unknowns: Array) -> Any:
        """Return the θ that the unknowns stand for."""
        _, unravel = ravel_pytree(self.guess)
        return unravel(found.origin + found.basis @ unknowns)

    def _total(self, found: CustomRoot, unknowns: Array, sum_blocks: BlockSum, given: Results) -> Array:
        """Return the weighted sum of ψ over all rows, multiplied by the basis. This is what the solver makes zero."""
        theta = self._theta(found, unknowns)
        return sum_blocks(lambda block, weights: self._summed_psi(theta, block, weights, given)) @ found.basis

    def _coordinates(self, design: Design) -> tuple[Array, Array]:
        """Return the origin, and a basis in which the unknowns move the params as the design's coefficients would."""
        origin, unravel = ravel_pytree(self.guess)
        params_shape = self.params(self.guess).shape

        def params_at(flat_theta: Array) -> Array:
            return self.params(unravel(flat_theta))

        if self.init is not None and self.init.shape == params_shape:
            origin = preimage(params_at, self.init, origin)
        elif self.init is not None:
            if not same_shapes(self.init, self.guess):
                raise FitError(f"init must be like theta, or be params of shape {params_shape}, not {self.init.shape}.")
            origin = self.init.ravel()

        if params_shape != (design.size,):  # They are not an intercept and p slopes.
            return origin, identity(origin)
        leaves = jax.tree.leaves(self.guess)
        if self.to_params is None and leaves[0].ndim and not leaves[-1].ndim:
            raise FitError("Flattened, init ends in its scalar, but the intercept must come first. Pass params=.")

        # Let P be the derivative of the params in θ, and D that in the design's coefficients. The basis B below has
        # P·B = D·P, and leaves alone the directions of θ that do not move the params.
        by_theta = jacobian(params_at, origin)
        by_coefficients = jacobian(design.params, params_at(origin))
        rescaling = jnp.linalg.pinv(by_theta) @ (by_coefficients - identity(by_coefficients)) @ by_theta
        return origin, identity(origin) + rescaling

    # Finding the root.

    def search(self, task: Task) -> CustomRoot:
        if task.distribution.has_offset or not task.distribution.intercept:
            raise FitError("Your function sees only x and y, so offset and intercept=False would have no effect.")
        rows = task.rows
        given = self._given(task.earlier)
        origin, basis = self._coordinates(task.design)
        finite_rows = rows.replace(X=zero_if_invalid(rows.X))
        typical = jax.tree.map(lambda leaf: leaf[rows.weights.argmax()], finite_rows)
        start = jnp.zeros_like(origin)
        found = CustomRoot(
            start, task.status, origin, basis, task.design, typical, reached=origin, remaining=jnp.zeros_like(origin[0])
        )

        problem = self._problem(found, _sums_with_stand_in(rows, typical, _is_absent), given)
        at_start = problem.evaluate(start, start)
        is_finite = jnp.isfinite(at_start.value + at_start.gradient.sum())
        start_status = first_failure(task.status, require(is_finite, Status.BAD_LOSS))
        minimum = newton.minimise(problem, start, start_status)

        solved = minimum.status == 0
        jumps = self._psi_jumps(found, minimum, rows.thinned(JUMP_ROWS), given)
        remaining = jnp.linalg.norm(minimum.gradient) / jnp.linalg.norm(at_start.gradient)
        remaining = jnp.maximum(remaining, jnp.finfo(start.dtype).tiny)  # Zero means that there is nothing to report.
        return found.replace(
            unknowns=minimum.point,
            status=first_failure(start_status, require(~jumps, Status.JUMP), require(solved, Status.NO_ROOT)),
            reached=origin + basis @ minimum.reached,
            remaining=jnp.where(solved | (start_status != 0), 0, remaining),
        )

    def _problem(self, found: CustomRoot, sum_blocks: BlockSum, given: Results) -> newton.Objective:
        """Return the problem in the unknowns, in the form that the Newton solver takes."""

        def total(point: Array) -> Array:
            return self._total(found, point, sum_blocks, given)

        def step_size(step: Array, point: Array) -> Array:
            return self._step_size(found, sum_blocks, given, step, point)

        return newton.equations(total, step_size)

    def _step_size(self, found: CustomRoot, sum_blocks: BlockSum, given: Results, step: Array, point: Array) -> Array:
        """Measure the `step` that led to `point`. The solver stops when this is small.

        It is the largest of three relative changes: in the unknowns, in the rows' scores, and in ψ. The last two have
        no units. A component of ψ has settled if it hardly changed, or if it changed as its derivative predicts. One
        that vanishes in every row at a regular root passes only the second test. One that vanishes because the
        unknowns run off to infinity passes neither.
        """
        theta, theta_step = jax.jvp(lambda at: self._theta(found, at), (point,), (step,))
        params, params_step = jax.jvp(self.params, (theta,), (theta_step,))

        def sums(block: Rows, weights: Array) -> tuple[Array, Array]:
            psi, predicted_change = jax.jvp(lambda at: self._psi_by_row(at, block, given), (theta,), (theta_step,))
            former_psi = self._psi_by_row(jax.tree.map(jnp.subtract, theta, theta_step), block, given)
            prediction_error = psi - predicted_change - former_psi
            moments = weights @ jnp.stack([jnp.ones_like(psi), psi, psi**2, predicted_change**2, prediction_error**2])
            if len(params) != found.design.size:  # There are no scores.
                return moments, jnp.zeros_like(point[0])
            scores = params[0] + block.X @ params[1:]
            moves = params_step[0] + block.X @ params_step[1:]
            return moments, (score_change(scores, moves) ** 8).sum()  # The 8-norm is a sum, and near the largest.

        moments, eighth_powers = sum_blocks(sums)
        mass, psi_sum, squared_psi, squared_change, squared_error = moments  # Each has one entry for each component.
        # A component that is the same in every row is all rounding at the root, so it cannot judge a step.
        varies = mass * squared_psi - psi_sum**2 > epsilon(mass) ** 0.5 * mass * squared_psi
        unsettled = jnp.fmin(squared_change / squared_psi, squared_error / squared_change)
        in_psi = jnp.minimum(jnp.sqrt(jnp.where(varies, unsettled, 0).max()), 1)
        in_scores = eighth_powers**0.125
        in_unknowns = newton.relative_change(step, point)
        return jnp.stack([in_unknowns, in_scores, in_psi]).max()

    def _psi_jumps(self, found: CustomRoot, minimum: newton.Minimum, rows: Rows, given: Results) -> Array:
        """Return whether some row's ψ jumps near where the search stopped, along a line that sampling could move θ."""
        X = zero_if_invalid(rows.X)
        weights = jnp.where(_is_absent(rows), 0, rows.weights)

        @jax.jit  # Traced once for all its uses.
        def psi(points: Array) -> Array:
            """Return each row's ψ (n, k), where each row has its own value of the unknowns in `points` (n, k)."""
            by_row = jax.vmap(lambda point, x, y: self.flat_psi(self._theta(found, point), x, y, given))
            return by_row(points, X, rows.y) @ found.basis

        # The typical size of each component of ψ.
        end = jnp.broadcast_to(minimum.reached, (len(X), len(minimum.reached)))
        size_at_end = root_mean_square(psi(end), weights)
        size_at_start = root_mean_square(psi(0 * end), weights)
        size = jnp.maximum(size_at_end, _VANISHED * size_at_start)
        size = jnp.where(size > 0, size, 1)

        # The direction is the Newton step for a mean of ψ of that size, with signs that follow no pattern.
        irregular = np.sin(np.arange(1, len(size) + 1)).astype(size.dtype)
        direction = minimum.inverse @ (size * irregular)

        # Scale it so that ψ changes by about its own size, unless the unknowns would then change by a lot.
        _, derivatives = jax.jvp(psi, (end,), (jnp.broadcast_to(direction, end.shape),))
        relative_change = (root_mean_square(derivatives, weights) / size).max()
        longest = 1 + jnp.linalg.norm(minimum.reached) / 10
        direction /= jnp.fmax(relative_change, jnp.linalg.norm(direction) / longest)
        return has_jump(lambda shares: psi(end + shares[:, None] * direction) / size, weights)

    # The equations at the root, which give its derivatives.

    def equations(self, found: CustomRoot, unknowns: Array, earlier: Results) -> Equations:
        given = self._given(earlier)
        theta = self._theta(found, unknowns)

        def is_absent_and_overflows(block: Rows) -> Array:
            """Mark the rows to swap. A weight of zero has a derivative, so a row is swapped only if it must be."""
            fixed_theta, fixed_given, X = lax.stop_gradient((theta, given, zero_if_invalid(block.X)))
            sums = jax.vmap(lambda x, y: self.flat_psi(fixed_theta, x, y, fixed_given).sum())(X, block.y)
            return (jnp.abs(block.weights) <= NEGLIGIBLE) & ~jnp.isfinite(sums)

        def total(rows: Rows) -> Array:
            sum_blocks = _sums_with_stand_in(rows, found.typical, is_absent_and_overflows)
            return self._total(found, unknowns, sum_blocks, given)

        params = self.params(theta)
        if len(params) != found.design.size:  # There is no linear score, and so no link.
            return Equations(theta, total, Breakpoints(complete=False))

        implied = ImpliedLink(self, theta, given, found.design)
        link: Link = implied
        if self.link is not None:
            link = GivenLink(self.link, implied if self.to_params is None else None)
            # Call the link once here, since a fit keeps the values of only those functions that it has called.
            jax.eval_shape(link.log_odds, params[0])
        breakpoints = Breakpoints(params, lambda: implied.kinks(params.dtype), complete=False)
        return Equations(theta, total, breakpoints, link=link)


class ObjectiveStage(CustomStage):
    """The minimum of the mean of a user's loss. Here `function`(θ, x, y) is that loss, and ψ is its gradient in θ."""

    def _loss(self, theta: Any, x: Array, y: Array, given: Results) -> Array:
        """Return the loss of one row."""
        value = self.function(theta, x, y, **given)
        if not same_shapes(value, 0.0):
            raise FitError(f"loss must return one number for a row, and not {jax.tree.map(jnp.shape, value)}.")
        return jnp.asarray(value, x.dtype)

    def _summed_loss(self, theta: Any, rows: Rows, weights: Array, given: Results) -> Array:
        return weights @ jax.vmap(lambda x, y: self._loss(theta, x, y, given))(rows.X, rows.y)

    def flat_psi(self, theta: Any, x: Array, y: Array, given: Results) -> Array:
        return ravel_pytree(jax.grad(self._loss)(theta, x, y, given))[0]

    def _summed_psi(self, theta: Any, rows: Rows, weights: Array, given: Results) -> Array:
        return ravel_pytree(jax.grad(self._summed_loss)(theta, rows, weights, given))[0]

    def _problem(self, found: CustomRoot, sum_blocks: BlockSum, given: Results) -> newton.Objective:
        def gradient(point: Array) -> Array:
            return self._total(found, point, sum_blocks, given)

        def evaluate(point: Array, step: Array) -> newton.Local:
            def loss(block: Rows, weights: Array) -> Array:
                return self._summed_loss(self._theta(found, point), block, weights, given)

            return newton.Local(
                sum_blocks(loss), gradient(point), self._step_size(found, sum_blocks, given, step, point)
            )

        def curvature(point: Array, cautious: Array) -> Array:
            """Return the Hessian, or if `cautious` a positive definite version of it."""
            hessian = jacobian(gradient, point)
            return lax.cond(cautious, definite_substitute, lambda matrix: matrix, hessian)

        return newton.Objective(evaluate, curvature)

    def objective(self, found: CustomRoot, earlier: Results, rows: Rows) -> newton.Objective:
        return self._problem(found, _sums_with_stand_in(rows, found.typical, _is_absent), self._given(earlier))


def _is_absent(rows: Rows) -> Array:
    return rows.weights <= NEGLIGIBLE


def _sums_with_stand_in(rows: Rows, stand_in: Rows, should_swap: Callable[[Rows], Array]) -> BlockSum:
    """Return a function that takes `sums(block, weights)`, calls it on each block of rows, and adds the results.

    The rows that `should_swap` marks get the x and y of the one row `stand_in`, and keep their own weights.
    """

    def prepare(block: Rows) -> Rows:
        swapped = should_swap(block)
        X = jnp.where(swapped[:, None], stand_in.X, zero_if_invalid(block.X))
        y = jnp.where(swapped, stand_in.y, block.y)
        return block.replace(X=X, y=y)

    return sum_in_blocks(prepare, rows, rows.weights, rows.X.shape[1])
