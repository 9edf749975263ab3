"""The reweighting iteration that all the scatter estimators share."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ...distributions.ellipsoids import Ellipsoids
from ...distributions.rows import Rows
from ...numerics import loops
from ...numerics.blocks import map_blocks, sum_in_blocks
from ...numerics.linalg import epsilon, inflation_limit, squared_norms
from .methods import Cut, Scatter
from .moments import Moments, moments, refit

MAX_STEPS = 2000  # The iteration is linear, and near a tie between two solutions its rate is close to 1.


def collapsed_columns(ellipsoids: Ellipsoids, spread: Array) -> Array:
    """The columns that the earlier ones determine, to working precision, on the rows with weight."""
    return ~(jnp.diagonal(ellipsoids.whitener) * spread < inflation_limit(spread) ** 0.5)


class Iteration:
    """One method on one set of rows. All ellipsoids have the origin of `frame`."""

    def __init__(self, method: Scatter, constants: Any, rows: Rows, frame: Ellipsoids) -> None:
        self.method, self.constants, self.rows, self.width = method, constants, rows, rows.X.shape[1]
        self.over = sum_in_blocks(lambda block: (frame.columns(block.X), block.y), rows, rows.weights, self.width)

    def cut(self, ellipsoids: Ellipsoids) -> Cut | None:
        def distances(block: Rows) -> Array:
            return squared_norms(ellipsoids.residuals(ellipsoids.columns(block.X), block.y))

        return self.method.cut(lambda: map_blocks(distances, self.rows, self.width), self.rows.weights, self.constants)

    def step(self, old: Ellipsoids) -> tuple[Ellipsoids, Array, Array]:
        """The new ellipsoids, how far they moved, and the sum of the targets."""
        cut = self.cut(old)

        def sums(block: tuple[Array, Array], weights: Array) -> tuple[Moments, Array]:
            z = old.residuals(*block)
            d2 = squared_norms(z)
            u, target = self.method.terms(d2, d2, cut, self.constants)
            return moments(old, z, block[1], weights * u), (weights * target).sum()

        totals, target = self.over(sums)
        return *refit(old, totals, target), target

    def converge(self, start: Ellipsoids, spread: Array, tolerance: float) -> tuple[Ellipsoids, Array]:
        """Step until the ellipsoids settle or collapse; also return whether they did either."""

        def advance(carry: tuple[Ellipsoids, Array, int]) -> tuple[Ellipsoids, Array, int]:
            new, change, _ = self.step(carry[0])
            rounding = 40 * epsilon(change) * (jnp.abs(new.whitener) * spread).max()  # Of the whitened residuals.
            return new, (change <= tolerance + rounding) | collapsed_columns(new, spread).any(), carry[2] + 1

        patience = self.method.patience(self.constants)
        steps, first = MAX_STEPS if patience is None else patience, (start, start.df == 0, 0)
        last, settled, _ = loops.while_loop(lambda carry: ~carry[1] & (carry[2] < steps), advance, first)
        return last, settled | (patience is not None)

    def best_of(self, starts: Ellipsoids, steps: int) -> Ellipsoids:
        """Give every start a few steps, and keep the one that then has the least volume."""

        def few(start: Ellipsoids) -> tuple[Ellipsoids, Array]:
            last, _, target = loops.repeat(steps, lambda _, old: self.step(old[0]), (start, start.df, start.df))
            log_volume = -last.dims @ jnp.log(jnp.where(last.dims > 0, jnp.diagonal(last.whitener), 1))
            # A negative target marks an ellipsoid that is stuck on tied rows, too few to meet the constraint.
            return last, jnp.where(target > 0, log_volume, jnp.inf)

        candidates, log_volumes = jax.vmap(few)(starts)
        best = jnp.nan_to_num(log_volumes, nan=jnp.inf).argmin()
        return jax.tree.map(lambda leaf: leaf[best], candidates)
