"""The stage behind `from_objective`, which minimises the mean of a user's loss, and perhaps the user's penalties.

It is the stage of `custom.py`, with the gradient of the loss for ψ. A lasso is on the entries of θ, so with one the
solver's unknowns are the flattened θ itself.
"""

import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from ..distributions.design import Design
from ..distributions.rows import Rows
from ..numerics import loops, newton
from ..numerics.derivatives import jacobian, preimage
from ..numerics.implicit import LinearSolver, conjugate_gradients
from ..numerics.lasso import proximal
from ..numerics.linalg import definite_substitute, factor, identity
from ..numerics.pytree import same_shapes, tuning
from ..numerics.status import FitError
from .active_set import hessian_on, is_active
from .custom import CustomRoot, CustomStage
from .custom_guards import sums_with_stand_in
from .stage import Equations, Results, Task

# If a lasso leaves nearly no slope, the link is read with this added to each standardised coefficient.
_SOME_SLOPE = 0.1


class ObjectiveStage(CustomStage):
    """The minimum of the mean of a user's loss. Here `function`(θ, x, y) is that loss, and ψ is its gradient in θ.

    Attributes:
        smooth_penalty: The user's function of θ that is added to that mean, or None.
        strengths: The lasso on each entry of the flattened θ, or None.
    """

    smooth_penalty: Callable[[Any], Array] | None = None
    strengths: Array | None = tuning(0, ends="[)", vector=True, default=None)

    # The penalties.

    @property
    def has_penalty(self) -> bool:
        return self.has_lasso or self.smooth_penalty is not None

    @property
    def has_lasso(self) -> bool:
        return self.strengths is not None

    def with_lasso(self, lasso: Any) -> Self:
        return self.replace(strengths=flat_lasso(lasso, self.guess))

    def lasso(self, found: CustomRoot) -> Array | None:
        return self.strengths

    def _penalty(self, found: CustomRoot, unknowns: Array) -> Array:
        """Return the smooth penalty, which is 0 if there is none."""
        value = 0.0 if self.smooth_penalty is None else self.smooth_penalty(self._theta(found, unknowns))
        if not same_shapes(value, 0.0):
            raise FitError(f"penalty must return one number, and not {jax.tree.map(jnp.shape, value)}.")
        return jnp.asarray(value, unknowns.dtype)

    def equations(self, found: CustomRoot, unknowns: Array, earlier: Results) -> Equations:
        equations = super().equations(found, unknowns, earlier)
        if self.smooth_penalty is None:
            return equations
        return equations._replace(constant=jax.grad(self._penalty, 1)(found, unknowns))

    def _with_some_slope(self, theta: Any, design: Design) -> Any:
        """Return θ, or one with some slope if a lasso has left none, since the link is read along the score."""
        if not self.has_lasso:
            return theta
        flat_theta, unravel = ravel_pytree(theta)
        params = self.params(theta)
        sloped = design.params(design.coefficients(params) + _SOME_SLOPE)
        if self.to_params is not None:
            sloped = preimage(lambda at: self.params(unravel(at)), *lax.stop_gradient((sloped, flat_theta)))
        is_level = jnp.abs(params[1:] * design.scale).max() < _SOME_SLOPE / 100
        return unravel(jnp.where(is_level, sloped, flat_theta))

    # The loss.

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

    # Finding the minimum.

    def _at_start(self, found: CustomRoot, task: Task) -> CustomRoot:
        if not self.has_lasso:
            return found
        start = found.origin
        if task.warm_start is not None:
            start = jnp.where(jnp.isnan(task.warm_start), start, task.warm_start)
        return found.replace(unknowns=start, origin=jnp.zeros_like(start), basis=identity(start))

    def _minimise(self, problem: newton.Objective, start: CustomRoot, n: int, status: Array) -> newton.Minimum:
        if self.strengths is None:
            return super()._minimise(problem, start, n, status)
        reuse = not newton.is_small(n, len(self.strengths))
        point, status = proximal.minimise(problem, self.strengths, start.unknowns, status, reuse=reuse)
        reached = jnp.where(status == 0, point, start.unknowns)
        hessian = hessian_on(is_active(reached, self.strengths), problem.curvature(reached, jnp.array(False)))
        return newton.Minimum(point, status, factor(hessian).inverse, reached, gradient=jnp.zeros_like(point))

    def _problem(self, found: CustomRoot, rows: Rows, given: Results) -> newton.Objective:
        sum_blocks = sums_with_stand_in(rows, found.typical)

        def gradient(point: Array) -> Array:
            return self._total(found, point, sum_blocks, given) + jax.grad(self._penalty, 1)(found, point)

        def evaluate(point: Array, step: Array) -> newton.Local:
            def loss(at: Array, block: Rows, weights: Array) -> Array:
                return self._summed_loss(self._theta(found, at), block, weights, given)

            value, slopes = sum_blocks(functools.partial(jax.value_and_grad(loss), point))
            penalty, penalty_slopes = jax.value_and_grad(self._penalty, 1)(found, point)
            change = self._step_size(found, rows, sum_blocks, given, step, point)
            return newton.Local(value + penalty, slopes + penalty_slopes, change)

        def curvature(point: Array, cautious: Array) -> Array:
            """Return the Hessian, or if `cautious` a positive definite version of it."""
            hessian = jacobian(gradient, point)
            return loops.if_needed(cautious, definite_substitute, hessian, hessian)

        return newton.Objective(evaluate, curvature)

    def objective(self, found: CustomRoot, earlier: Results, rows: Rows) -> newton.Objective:
        return self._problem(found, rows, self._given(earlier))

    def solver_at_sample(self, found: CustomRoot, earlier: Results, rows: Rows) -> LinearSolver | None:
        # With the search's inverse Hessian as a guide, a few products with a vector replace a whole new Hessian.
        guide = jnp.where(found.status == 0, found.inverse, identity(found.inverse))
        return functools.partial(conjugate_gradients, guide=lambda vector: vector @ guide)


def flat_lasso(lasso: Any, theta: Any) -> Any:
    """Return the lasso on each entry of the flattened θ, given a pytree like θ whose leaves may be single numbers."""
    shapes = [leaf.shape for leaf in jax.tree.leaves(theta)]
    strengths = jax.tree.leaves(lasso)
    if len(shapes) > 1:
        lasso_shapes = [strength.shape or shape for strength, shape in zip(strengths, shapes, strict=False)]
    else:  # One number for all of θ would reach the intercept too, which is seldom meant.
        lasso_shapes = [strength.shape for strength in strengths]
    if not same_shapes(*jax.tree.map(lambda _: 0, (lasso, theta))) or lasso_shapes != shapes:
        expected, given = (jax.tree.map(np.shape, tree) for tree in (theta, lasso))
        raise FitError(
            f"Each fit's lasso must be a pytree like init, {expected}, with 0 for the intercept, and not {given}."
        )
    arrays = jnp if any(isinstance(strength, Array) for strength in strengths) else np
    return arrays.concatenate([arrays.broadcast_to(*pair).ravel() for pair in zip(strengths, shapes, strict=True)])
