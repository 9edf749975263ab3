"""Bednarski's general score, an estimator that is defined by its equations alone."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from ..distributions.reduction import no_exact_integral
from ..distributions.rows import Empirical, Rows
from ..numerics import newton
from ..numerics.implicit import jacobian
from ..numerics.linalg import epsilon, factor, gram, matmul
from ..numerics.pytree import static
from ..numerics.special import sigmoid
from ..numerics.status import FitError, Status, first_failure, require
from .base import Distribution, Equations, Estimator, Seams, State
from .design import Design
from .leverage import rotation
from .losses import residual
from .scatter.grouped import Grouped, ScatterEquations


class ModifiedScore(Estimator):
    """Solve Σ h(w(z)) (y − F(w(z)·β)) = 0 on the robustly standardised z.

    With `shift`, a 1 joins both h and w. Columns that are not continuous pass by h and w unchanged.
    """

    h: Callable[[Array], Array]
    w: Callable[[Array], Array]
    scatter: Grouped
    shift: bool = static()

    @property
    def counts_rows(self) -> bool:
        return self.scatter.method.counts_rows

    def search(self, distribution: Distribution, status: Array) -> tuple[State, Array | None]:
        if not isinstance(distribution, Empirical):
            raise no_exact_integral("Bednarski's general score")
        if not distribution.intercept:
            raise FitError("Standardising brings in an intercept. For the zero-shift form, pass shift=False.")
        estimates, found = self.scatter.search(distribution.replace(variables=None))  # z is the regressor.
        design, rows = Design.of(distribution), distribution.probabilities()
        system = _System(self, State(design.scale, status, design, estimates), distribution)
        head = jnp.zeros(system.scatter.size, rows.X.dtype)
        instruments, regressors = system.sides(head, rows)

        def whiteners(weights: Array) -> tuple[Array, Array, Array]:
            left, right = factor(gram(instruments, weights)), factor(gram(regressors, weights))
            return left.whitener, right.whitener, left.regular & right.regular

        def score(beta: Array) -> Array:
            return system.score(jnp.concatenate([head, beta]), rows)

        left, right, regular = whiteners(rows.weights)
        status = first_failure(status, found, require(regular, Status.SINGULAR))
        objective = newton.least_squares(lambda white: left @ score(white @ right))
        white, solved, _ = newton.minimise(objective, jnp.zeros(len(right), head.dtype), status)
        beta = white @ right

        # Whitened on both sides, the Jacobian's singular values are canonical correlations. That
        # absolute scale tells a Jacobian made of rounding errors from a regular one.
        s = system.scores(beta, regressors, rows)
        left, right, regular = whiteners(rows.weights * sigmoid(s) * sigmoid(-s))
        least = jnp.linalg.svd(left @ jacobian(score, beta) @ right.T, compute_uv=False)[-1]
        identified = (solved == 0) & regular & (least > 10 * epsilon(s) ** 0.5)
        status = first_failure(status, require(identified, Status.UNIDENTIFIED))
        return State(jnp.concatenate([head, beta]), status, design, estimates), jnp.ones_like(rows.y)

    def equations(self, state: State, distribution: Distribution) -> Equations:
        assert isinstance(distribution, Empirical)
        system = _System(self, state, distribution)
        return Equations(
            system.total,
            lambda theta: system.total(theta, distribution.probabilities()),
            system.params,
            lambda theta: Seams(theta[:0]),
            nuisance=system.scatter.size,
        )


class _System:
    def __init__(self, estimator: ModifiedScore, state: State, sample: Empirical) -> None:
        self.estimator, self.design = estimator, state.frame
        self.scatter = ScatterEquations(estimator.scatter, state.scatter, sample)

    def sides(self, theta: Array, rows: Rows) -> tuple[Array, Array]:
        """h(w(z)) and w(z), with a column for each row."""
        (ellipsoids,) = self.scatter.ellipsoids(theta)
        z = matmul(rotation(ellipsoids), ellipsoids.residuals(ellipsoids.columns(rows.X), 0))
        modified = jax.vmap(self.estimator.w, 1, -1)(z)
        instruments = jax.vmap(self.estimator.h, -1, -1)(modified)
        if not z.shape == modified.shape == instruments.shape:
            raise FitError(f"h and w must each map a vector of length {len(z)} to another of that length.")
        plain, used = self.design.columns(rows.X), ellipsoids.dims[:, None] > 0
        left, right = (
            jnp.concatenate([plain[: self.estimator.shift], jnp.where(used, side, plain[1:])])
            for side in (instruments, modified)
        )
        return left, right

    def scores(self, beta: Array, regressors: Array, rows: Rows) -> Array:
        return matmul(beta, regressors) + (0 if rows.offset is None else rows.offset)

    def score(self, theta: Array, rows: Rows) -> Array:
        instruments, regressors = self.sides(theta, rows)
        s = self.scores(theta[self.scatter.size :], regressors, rows)
        return matmul(instruments, rows.weights * residual(s, rows.y))

    def total(self, theta: Array, rows: Rows) -> Array:
        return jnp.concatenate([self.scatter.total(theta, rows), self.score(theta, rows)])

    def params(self, theta: Array) -> Array:
        (ellipsoids,) = self.scatter.ellipsoids(theta)
        beta = jnp.pad(theta[self.scatter.size :], (1 - self.estimator.shift, 0))
        used = ellipsoids.dims > 0
        white = (beta[1:] * used) @ rotation(ellipsoids)
        slopes = white @ ellipsoids.whitener
        standardised = jnp.append(-slopes @ ellipsoids.origin - white @ ellipsoids.centres[0], slopes)
        return standardised + self.design.params(beta * jnp.append(True, ~used))
