"""The stage behind `from_equations`, which solves equations that a user wrote. `custom_objective.py` builds on it.

The user gives a function ψ(θ, x, y) of one row, or a loss whose gradient is ψ, and θ may be any pytree. The stage finds
the root of E ψ by Newton's method. The *params* are the intercept and the slopes that θ stands for, if it does.

The solver does not work on θ itself. Its *unknowns* are a vector that is zero at the start, and θ, flattened, is
`origin + basis @ unknowns`. If the params are those of a linear score, the basis has the effect of centring and scaling
the columns of X. The equations are multiplied by the same basis, so a gradient in θ becomes one in the unknowns.

Nothing is known about the user's function, so `custom_guards.py` tests it. A row of no weight, such as padding, is
*absent*, and is swapped for a real row in case the function overflows there.
"""

import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from ..distributions.base import Breakpoints
from ..distributions.design import Design
from ..distributions.linear_rule import linear_scores
from ..distributions.rows import Rows
from ..host.cells import listing
from ..numerics import loops, newton, objectives
from ..numerics.blocks import BlockSum
from ..numerics.derivatives import jacobian, preimage
from ..numerics.linalg import identity
from ..numerics.pytree import same_shapes, static
from ..numerics.status import FitError, Status, first_failure, require, zero_if_invalid
from .custom_guards import Psi, change_in_psi, psi_jumps, sums_with_stand_in
from .link import GivenLink, ImpliedLink, SoftmaxLink
from .losses import Link
from .row_terms import NEGLIGIBLE
from .scores import score_change
from .stage import Equations, Found, Results, Stage, Task


class CustomRoot(Found):
    """The root of a user's equations, for a θ of k numbers.

    Attributes:
        origin: The flattened θ (k,) at the start.
        basis: The matrix (k, k) for which the flattened θ is `origin + basis @ unknowns`.
        design: The centre and scale of each column of X.
        typical: The row of greatest weight, which stands in for absent rows.
        reached: The flattened θ where the search stopped, even if that is no root.
        remaining: If it found no root, the norm of the mean of ψ there over that at the start. Otherwise 0.
        inverse: The search's last inverse Jacobian (k, k) in the unknowns, which may be approximate.
    """

    origin: Array
    basis: Array
    design: Design
    typical: Rows
    reached: Array
    remaining: Array
    inverse: Array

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
        return super().params(theta if self.to_params is None else self.to_params(theta))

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

    def _psi(self, given: Results) -> Psi:
        """Return ψ at one row as a function of the flattened θ, x and y."""
        _, unravel = ravel_pytree(self.guess)
        return lambda flat_theta, x, y: self.flat_psi(unravel(flat_theta), x, y, given)

    def _summed_psi(self, theta: Any, rows: Rows, weights: Array, given: Results) -> Array:
        """Return Σ weightᵢ·ψ(row i), with shape (k,)."""
        return weights @ jax.vmap(lambda x, y: self.flat_psi(theta, x, y, given))(rows.X, rows.y)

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
            return self.params(unravel(flat_theta)).ravel()

        if self.init is not None and self.init.shape == params_shape:
            origin = self.init.ravel() if self.to_params is None else preimage(params_at, self.init.ravel(), origin)
        elif self.init is not None:
            if not same_shapes(self.init, self.guess):
                raise FitError(f"init must be like theta, or be params of shape {params_shape}, not {self.init.shape}.")
            origin = self.init.ravel()

        if params_shape != design.params_shape:  # They are not those of a linear rule.
            return origin, identity(origin)
        leaves = jax.tree.leaves(self.guess)
        if self.to_params is None and leaves[0].ndim and not leaves[-1].ndim:
            raise FitError("Flattened, init ends in its scalar, but the intercept must come first. Pass params=.")

        by_coefficients = jacobian(lambda coefficients: design.params(coefficients).ravel(), params_at(origin))
        if self.to_params is None:
            return origin, by_coefficients

        # Let P be the derivative of the params in θ, and D that in the design's coefficients. The basis B below has
        # P·B = D·P, and leaves alone the directions of θ that do not move the params.
        by_theta = jacobian(params_at, origin)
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
            unknowns=start,
            status=task.status,
            origin=origin,
            basis=basis,
            design=task.design,
            typical=typical,
            reached=origin,
            remaining=jnp.zeros_like(origin[0]),
            inverse=identity(origin),
        )

        found = self._at_start(found, task)
        problem = self._problem(found, rows, given)
        at_start = problem.evaluate(found.unknowns, jnp.zeros_like(start))
        is_finite = jnp.isfinite(at_start.value + at_start.gradient.sum())
        start_status = first_failure(task.status, require(is_finite, Status.BAD_LOSS))
        minimum = self._minimise(problem, found, len(rows.y), start_status)

        solved = minimum.status == 0
        from_start = minimum._replace(reached=minimum.reached - found.unknowns)
        jumps = psi_jumps(self._psi(given), rows, found.origin + found.basis @ found.unknowns, found.basis, from_start)
        remaining = jnp.linalg.norm(minimum.gradient) / jnp.linalg.norm(at_start.gradient)
        remaining = jnp.maximum(remaining, jnp.finfo(start.dtype).tiny)  # Zero means that there is nothing to report.
        return found.replace(
            unknowns=minimum.point,
            status=first_failure(start_status, require(~jumps, Status.JUMP), require(solved, Status.NO_ROOT)),
            reached=found.origin + found.basis @ minimum.reached,
            remaining=jnp.where(solved | (start_status != 0) | self.has_lasso, 0, remaining),
            inverse=minimum.inverse,
        )

    def _at_start(self, found: CustomRoot, task: Task) -> CustomRoot:
        """Return the start of the search, which a subclass may put in other coordinates."""
        return found

    def _minimise(self, problem: newton.Objective, start: CustomRoot, n: int, status: Array) -> newton.Minimum:
        """Solve the problem for n rows."""
        reuses_hessians = problem.symmetric and not newton.is_small(n, len(start.unknowns))
        reuse = (start.inverse, jnp.array(False)) if reuses_hessians else None
        return newton.minimise(problem, start.unknowns, status, reuse=reuse)

    def _problem(self, found: CustomRoot, rows: Rows, given: Results) -> newton.Objective:
        """Return the problem in the unknowns, in the form that the Newton solver takes."""
        sum_blocks = sums_with_stand_in(rows, found.typical)

        def total(point: Array) -> Array:
            return self._total(found, point, sum_blocks, given)

        return objectives.equations(total, functools.partial(self._step_size, found, rows, sum_blocks, given))

    def _step_size(
        self, found: CustomRoot, rows: Rows, sum_blocks: BlockSum, given: Results, step: Array, point: Array
    ) -> Array:
        """Measure the `step` that led to `point`. The solver stops when this is small.

        It is the largest of three relative changes: in the unknowns, in the rows' scores, and in ψ. The last two have
        no units. The last is costly, so it is taken only if the other two would let the solver stop.
        """
        params, params_step = jax.jvp(lambda at: self.params(self._theta(found, at)), (point,), (step,))

        def eighth_powers(block: Rows, weights: Array) -> Array:
            """Sum the eighth powers of the scores' changes. The eighth root of that is near the largest change."""
            changes = score_change(linear_scores(params, block.X), linear_scores(params_step, block.X))
            fourth_powers = changes.ravel() ** 4
            return fourth_powers @ fourth_powers

        size = newton.relative_change(step, point)
        if params.shape == found.design.params_shape:  # Otherwise there are no scores.
            size = jnp.maximum(size, sum_blocks(eighth_powers) ** 0.125)

        def with_change_in_psi(step: Array) -> Array:
            theta = found.origin + found.basis @ point
            return jnp.maximum(size, change_in_psi(self._psi(given), rows, found.typical, theta, found.basis @ step))

        may_stop = (size <= newton.tolerance(step)) & step.any()
        return loops.if_needed(may_stop, with_change_in_psi, step, size)

    # The equations at the root, which give its derivatives.

    def _with_some_slope(self, theta: Any, design: Design) -> Any:
        """Return a θ from which the link can be read. That takes a score that varies with x."""
        return theta

    def equations(self, found: CustomRoot, unknowns: Array, earlier: Results) -> Equations:
        given = self._given(earlier)
        theta = self._theta(found, unknowns)

        def is_absent_and_overflows(block: Rows) -> Array:
            """Mark the rows to swap. A weight of zero has a derivative, so a row is swapped only if it must be."""
            fixed_theta, fixed_given, X = lax.stop_gradient((theta, given, zero_if_invalid(block.X)))
            sums = jax.vmap(lambda x, y: self.flat_psi(fixed_theta, x, y, fixed_given).sum())(X, block.y)
            return (jnp.abs(block.weights) <= NEGLIGIBLE) & ~jnp.isfinite(sums)

        def total(rows: Rows) -> Array:
            sum_blocks = sums_with_stand_in(rows, found.typical, is_absent_and_overflows)
            return self._total(found, unknowns, sum_blocks, given)

        params = self.params(theta)
        if params.shape != found.design.params_shape:  # There is no linear score, and so no link.
            return Equations(theta, total, Breakpoints(complete=False))

        if self.class_count > 2:
            softmax_link = SoftmaxLink(self, theta, given, found.design)
            jax.eval_shape(softmax_link.log_odds, params[:, 0])  # For the reason given below.
            return Equations(theta, total, Breakpoints(params, complete=False), link=softmax_link)

        implied = ImpliedLink(self, self._with_some_slope(theta, found.design), given, found.design)
        link: Link = implied
        if self.link is not None:
            link = GivenLink(self.link, implied if self.to_params is None else None)
            # Call the link once here, since a fit keeps the values of only those functions that it has called.
            jax.eval_shape(link.log_odds, params[0])
        breakpoints = Breakpoints(params, lambda: implied.kinks(params.dtype), complete=False)
        return Equations(theta, total, breakpoints, link=link)
