"""Bednarski's second method, a modified score equation that is not the gradient of any loss.

It solves Σ h(w(z))·(y − F(w(z)·β)) = 0, where F is the logistic function and the user gives h and w. Here z is a row's
x, standardised by the robust location and scatter from the stage named "scatter". By analogy with instrumental
variables, the code calls w(z) the *regressors* and h(w(z)) the *instruments*.

The scatter estimate leaves out columns that are not continuous, such as dummies. Those bypass h and w, and are only
centred and scaled by the `Design`.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from ..distributions.base import Breakpoints, Edge
from ..distributions.design import Design
from ..distributions.ellipsoids import Ellipsoids
from ..distributions.rows import Rows
from ..numerics import newton, objectives
from ..numerics.derivatives import jacobian, preimage
from ..numerics.linalg import epsilon, factor, gram
from ..numerics.pytree import static
from ..numerics.special import sigmoid
from ..numerics.status import FitError, Status, first_failure, require
from .logistic_losses import residual
from .loss_stage import LinearRoot
from .stage import Equations, Results, Stage, Task
from .weightings import region_edge, rotation


class ModifiedScore(Stage[LinearRoot, Array]):
    """The root of Bednarski's modified score. The unknowns are β, and the result is the intercept and slopes of x.

    Attributes:
        h: A function from (p,) to (p,).
        w: Another function from (p,) to (p,).
        shift: Whether a 1 goes before both h(w(z)) and w(z), so that β has an intercept. β has k = p + shift entries.
    """

    h: Callable[[Array], Array]
    w: Callable[[Array], Array]
    shift: bool = static()

    converges = True
    takes_many_classes = False

    def _instruments_and_regressors(self, design: Design, ellipsoids: Ellipsoids, rows: Rows) -> tuple[Array, Array]:
        """Return h(w(z)) and w(z), each with shape (k, n)."""
        whitened = ellipsoids.residuals(ellipsoids.columns(rows.X), 0)
        z = rotation(ellipsoids) @ whitened
        regressors = jax.vmap(self.w, 1, -1)(z)
        instruments = jax.vmap(self.h, -1, -1)(regressors)
        if not z.shape == regressors.shape == instruments.shape:
            raise FitError(f"h and w must each map a vector of length {len(z)} to another of that length.")

        plain = design.columns(rows.X)  # The intercept's ones come first.
        is_continuous = ellipsoids.dims[:, None] > 0

        def completed(transformed: Array) -> Array:
            """Put back the columns that are not continuous, and with `shift` the ones."""
            return jnp.concatenate([plain[: self.shift], jnp.where(is_continuous, transformed, plain[1:])])

        return completed(instruments), completed(regressors)

    def _params(self, design: Design, ellipsoids: Ellipsoids, beta: Array) -> Array:
        """Return the intercept and slopes in the units of X that give the score z·β, as if w were the identity."""
        with_intercept = jnp.pad(beta, (1 - self.shift, 0))
        is_continuous = ellipsoids.dims > 0

        whitened_slopes = (with_intercept[1:] * is_continuous) @ rotation(ellipsoids)
        slopes = whitened_slopes @ ellipsoids.whitener
        intercept = -slopes @ ellipsoids.origin - whitened_slopes @ ellipsoids.centres[0]
        from_continuous = jnp.append(intercept, slopes)

        from_the_rest = design.params(with_intercept * jnp.append(True, ~is_continuous))
        return from_continuous + from_the_rest

    def search(self, task: Task) -> LinearRoot:
        if not task.distribution.intercept:
            raise FitError("Standardising brings in an intercept. For the zero-shift form, pass shift=False.")
        rows = task.rows
        (ellipsoids,) = task.earlier["scatter"].parts
        instruments, regressors = self._instruments_and_regressors(task.design, ellipsoids, rows)
        total = partial(_total, instruments, regressors, rows)

        def whiteners(weights: Array) -> tuple[Array, Array, Array]:
            """Return the whiteners of the instruments and of the regressors, and whether neither set is collinear."""
            left = factor(gram(instruments, weights))
            right = factor(gram(regressors, weights))
            return left.whitener, right.whitener, left.regular & right.regular

        _, _, has_full_rank = whiteners(rows.weights)
        status = first_failure(task.status, require(has_full_rank, Status.SINGULAR))
        start = jnp.zeros_like(regressors[:, 0])
        if self.init is not None:
            start = preimage(partial(self._params, task.design, ellipsoids), task.design.checked(self.init), start)
        root = newton.minimise(objectives.equations(total), start, status)
        beta = root.point

        # Check that the root identifies β. Whitened on both sides, the Jacobian's singular values are the canonical
        # correlations of instruments and regressors. That absolute scale tells a Jacobian made of rounding errors
        # from a regular one.
        scores = _scores(regressors, rows, beta)
        left, right, regular = whiteners(rows.weights * sigmoid(scores) * sigmoid(-scores))
        correlations = jnp.linalg.svd(left @ jacobian(total, beta) @ right.T, compute_uv=False)
        identified = (root.status == 0) & regular & (correlations[-1] > 10 * epsilon(scores) ** 0.5)
        return LinearRoot(beta, first_failure(status, require(identified, Status.UNIDENTIFIED)), task.design)

    def equations(self, found: LinearRoot, unknowns: Array, earlier: Results) -> Equations:
        (ellipsoids,) = earlier["scatter"].parts

        def total(rows: Rows) -> Array:
            instruments, regressors = self._instruments_and_regressors(found.design, ellipsoids, rows)
            return _total(instruments, regressors, rows, unknowns)

        def edge() -> Edge:
            """Find the planes on which the instruments or the regressors jump or bend, as their sum then does."""
            return region_edge(lambda z: self.h(self.w(z)) + self.w(z), (ellipsoids,))

        return Equations(self._params(found.design, ellipsoids, unknowns), total, Breakpoints(edge=edge))


def _scores(regressors: Array, rows: Rows, beta: Array) -> Array:
    """Return w(z)·β plus the offset, for each row."""
    return beta @ regressors + (0 if rows.offset is None else rows.offset)


def _total(instruments: Array, regressors: Array, rows: Rows, beta: Array) -> Array:
    """Return Σ weight·h(w(z))·(F − y), which is zero at the root."""
    return instruments @ (rows.weights * residual(_scores(regressors, rows, beta), rows.y))
