"""Bednarski's general score, a stage that is defined by its equations alone."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from ..distributions.base import Breakpoints
from ..distributions.design import Design
from ..distributions.ellipsoids import Ellipsoids
from ..distributions.rows import Rows
from ..numerics import newton
from ..numerics.derivatives import jacobian, preimage
from ..numerics.linalg import epsilon, factor, gram
from ..numerics.pytree import static
from ..numerics.special import sigmoid
from ..numerics.status import FitError, Status, first_failure, require
from .loss_stage import LinearRoot
from .losses import residual
from .stage import Equations, Results, Stage, Task
from .weightings import region_edge, rotation


class ModifiedScore(Stage[LinearRoot, Array]):
    """Solve Σ h(w(z)) (y − F(w(z)·β)) = 0, where z is x standardised by the scatter stage before this one.

    With `shift`, a 1 joins both h and w. Columns that are not continuous pass by h and w unchanged.
    """

    h: Callable[[Array], Array]
    w: Callable[[Array], Array]
    shift: bool = static()

    converges = True

    def _sides(self, design: Design, ellipsoids: Ellipsoids, rows: Rows) -> tuple[Array, Array]:
        """h(w(z)) and w(z), with a column for each row."""
        z = rotation(ellipsoids) @ ellipsoids.residuals(ellipsoids.columns(rows.X), 0)
        modified = jax.vmap(self.w, 1, -1)(z)
        instruments = jax.vmap(self.h, -1, -1)(modified)
        if not z.shape == modified.shape == instruments.shape:
            raise FitError(f"h and w must each map a vector of length {len(z)} to another of that length.")
        plain, used = design.columns(rows.X), ellipsoids.dims[:, None] > 0

        def completed(side: Array) -> Array:
            return jnp.concatenate([plain[: self.shift], jnp.where(used, side, plain[1:])])

        return completed(instruments), completed(modified)

    def _params(self, design: Design, ellipsoids: Ellipsoids, beta: Array) -> Array:
        beta, used = jnp.pad(beta, (1 - self.shift, 0)), ellipsoids.dims > 0
        white = (beta[1:] * used) @ rotation(ellipsoids)
        slopes = white @ ellipsoids.whitener
        standardised = jnp.append(-slopes @ ellipsoids.origin - white @ ellipsoids.centres[0], slopes)
        return standardised + design.params(beta * jnp.append(True, ~used))

    def search(self, task: Task) -> LinearRoot:
        if not task.distribution.intercept:
            raise FitError("Standardising brings in an intercept. For the zero-shift form, pass shift=False.")
        rows, (ellipsoids,) = task.rows, task.earlier["scatter"].parts
        instruments, regressors = self._sides(task.design, ellipsoids, rows)

        def score(beta: Array) -> Array:
            return _score(instruments, regressors, rows, beta)

        def whiteners(weights: Array) -> tuple[Array, Array, Array]:
            left, right = factor(gram(instruments, weights)), factor(gram(regressors, weights))
            return left.whitener, right.whitener, left.regular & right.regular

        status = first_failure(task.status, require(whiteners(rows.weights)[2], Status.SINGULAR))
        start = jnp.zeros_like(regressors[:, 0])
        if self.init is not None:
            start = preimage(partial(self._params, task.design, ellipsoids), task.design.checked(self.init), start)
        beta, solved = newton.minimise(newton.equations(score), start, status)[:2]

        # Whitened on both sides, the Jacobian's singular values are canonical correlations. That
        # absolute scale tells a Jacobian made of rounding errors from a regular one.
        s = _scores(regressors, rows, beta)
        left, right, regular = whiteners(rows.weights * sigmoid(s) * sigmoid(-s))
        least = jnp.linalg.svd(left @ jacobian(score, beta) @ right.T, compute_uv=False)[-1]
        identified = (solved == 0) & regular & (least > 10 * epsilon(s) ** 0.5)
        return LinearRoot(beta, first_failure(status, require(identified, Status.UNIDENTIFIED)), task.design)

    def equations(self, found: LinearRoot, unknowns: Array, earlier: Results) -> Equations:
        (ellipsoids,) = earlier["scatter"].parts
        return Equations(
            result=self._params(found.design, ellipsoids, unknowns),
            total=lambda rows: _score(*self._sides(found.design, ellipsoids, rows), rows, unknowns),
            breakpoints=Breakpoints(edge=lambda: region_edge(lambda z: self.h(self.w(z)) + self.w(z), (ellipsoids,))),
        )


def _scores(regressors: Array, rows: Rows, beta: Array) -> Array:
    return beta @ regressors + (0 if rows.offset is None else rows.offset)


def _score(instruments: Array, regressors: Array, rows: Rows, beta: Array) -> Array:
    return instruments @ (rows.weights * residual(_scores(regressors, rows, beta), rows.y))
