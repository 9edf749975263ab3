"""The reweighting iteration that all the scatter estimators share.

One step measures each row's distance from the current `Ellipsoids`, which are one or more centres under one scatter
matrix. The estimator turns that distance into a weight u and a target t (see `methods.py`). The new centres are the
means under the weights u, and the new scatter is the weighted sum of squares divided by Σ t/p, for p columns.

`search.py` uses this to compare many starts, and then to take the best one to convergence. None of it is
differentiated.
"""

from typing import Any, NamedTuple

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

# The iteration converges linearly, and near a tie between two solutions its rate is close to 1.
MAX_STEPS = 2000
# A change within this many roundings of the whitened residuals is noise, which no further step would remove.
_NOISE_ROUNDINGS = 40


def collapsed_columns(ellipsoids: Ellipsoids, spread: Array) -> Array:
    """Mark the columns (p,) that are linear in the earlier ones, to working precision, on the rows that have weight.

    The whitener's diagonal is one over each column's standard deviation given the earlier columns. A column has
    collapsed if that deviation is negligible beside its own `spread` (p,), or is NaN.
    """
    return ~(jnp.diagonal(ellipsoids.whitener) * spread < inflation_limit(spread) ** 0.5)


class Step(NamedTuple):
    """The outcome of one step of reweighting."""

    ellipsoids: Ellipsoids
    change: Array  # How far they moved, in whitened coordinates.
    total_target: Array  # Σ t, at the ellipsoids from which the step started.


class _Progress(NamedTuple):
    ellipsoids: Ellipsoids
    finished: Array  # They have converged or collapsed.
    steps_taken: int


class Iteration:
    """The iteration of one estimator on one set of rows.

    Args:
        method: The scatter estimator.
        constants: The result of its method `constants`.
        rows: The rows to fit.
        frame: Any ellipsoids with the same `origin` as all those that the methods will get. The rows can then be
            centred once for all steps.
    """

    def __init__(self, method: Scatter, constants: Any, rows: Rows, frame: Ellipsoids) -> None:
        self.method = method
        self.constants = constants
        self.rows = rows
        self.width = rows.X.shape[1]
        # Sums a function of (centred columns, labels) and weights over the blocks of rows.
        self.sum_over_rows = sum_in_blocks(
            lambda block: (frame.columns(block.X), block.y), rows, rows.weights, self.width
        )

    def cut(self, ellipsoids: Ellipsoids) -> Cut | None:
        """Find where the estimator cuts the rows' distances from these ellipsoids, if it has a cut."""

        def block_distances(block: Rows) -> Array:
            return squared_norms(ellipsoids.residuals(ellipsoids.columns(block.X), block.y))

        def all_distances() -> Array:
            return map_blocks(block_distances, self.rows, self.width)

        return self.method.cut(all_distances, self.rows.weights, self.constants)

    def step(self, old: Ellipsoids) -> Step:
        """Weight the rows by their distances from `old`, and refit."""
        cut = self.cut(old)

        def block_sums(block: tuple[Array, Array], weights: Array) -> tuple[Moments, Array]:
            columns, y = block
            z = old.residuals(columns, y)
            d2 = squared_norms(z)
            u, target = self.method.terms(d2, d2, cut, self.constants)
            return moments(old, z, y, weights * u), (weights * target).sum()

        sums, total_target = self.sum_over_rows(block_sums)
        new, change = refit(old, sums, total_target)
        return Step(new, change, total_target)

    def converge(self, start: Ellipsoids, spread: Array, tolerance: float) -> tuple[Ellipsoids, Array]:
        """Take steps until the ellipsoids move by less than `tolerance`, or a column collapses.

        Args:
            start: The first ellipsoids.
            spread: A robust scale (p,) of each column.
            tolerance: The largest whitened change that counts as convergence.

        Returns:
            The last ellipsoids, and a flag that is False if the steps ran out. The caller must still check for a
            collapse. For an estimator that may cycle the flag is always True, since its last step stands.
        """
        patience = self.method.patience(self.constants)
        may_cycle = patience is not None
        most_steps = MAX_STEPS if patience is None else patience

        def unfinished(progress: _Progress) -> Array:
            return ~progress.finished & (progress.steps_taken < most_steps)

        def advance(old: _Progress) -> _Progress:
            new, change, _ = self.step(old.ellipsoids)
            noise = _NOISE_ROUNDINGS * epsilon(change) * (jnp.abs(new.whitener) * spread).max()
            finished = (change <= tolerance + noise) | collapsed_columns(new, spread).any()
            return _Progress(new, finished, old.steps_taken + 1)

        has_no_columns = start.df == 0
        last = loops.while_loop(unfinished, advance, _Progress(start, has_no_columns, 0))
        return last.ellipsoids, last.finished | may_cycle

    def best_of(self, starts: Ellipsoids, steps: int) -> Ellipsoids:
        """Take this many `steps` from each start, and return the outcome of least volume.

        The `starts` are stacked along the first axis of each leaf.
        """

        def improve(start: Ellipsoids) -> tuple[Ellipsoids, Array]:
            first = Step(start, change=start.df, total_target=start.df)  # The two numbers are only placeholders.
            last, _, total_target = loops.repeat(steps, lambda _, old: self.step(old.ellipsoids), first)
            log_volume = -last.dims @ jnp.log(jnp.where(last.dims > 0, jnp.diagonal(last.whitener), 1))
            # A negative target marks an ellipsoid that is stuck on tied rows, too few to meet the S-estimator's
            # constraint. Its small volume must not win.
            return last, jnp.where(total_target > 0, log_volume, jnp.inf)

        candidates, log_volumes = jax.vmap(improve)(starts)
        best = jnp.nan_to_num(log_volumes, nan=jnp.inf).argmin()
        return jax.tree.map(lambda leaf: leaf[best], candidates)
