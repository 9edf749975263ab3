"""Fisher's linear rule, from classical or from robust class estimates."""

import jax.numpy as jnp
from jax import Array

from ..distributions.normal import Population
from ..distributions.rows import Empirical, Rows
from ..numerics.implicit import jacobian
from ..numerics.linalg import factor, gram, matmul
from ..numerics.status import FitError, Status, first_failure, require, valid_or
from .base import Distribution, Equations, Estimator, Seams, State
from .descent import require_dense
from .design import Design
from .scatter.grouped import Grouped, ScatterEquations
from .scatter.iteration import Estimate


class Discriminant(Estimator):
    """β = Σ⁻¹(μ₁ − μ₀), where Σ pools the class scatters with weights nⱼ − 1.

    A robust scatter estimate is a weighted covariance. The same weights give the means and
    covariances of the columns that it leaves out, such as dummies.
    """

    scatter: Grouped | None = None

    @property
    def reduces(self) -> bool:
        return self.scatter is not None

    @property
    def counts_rows(self) -> bool:
        return True

    def search(self, distribution: Distribution, status: Array) -> tuple[State, Array | None]:
        if isinstance(distribution, Empirical) and not (distribution.intercept and distribution.rows.offset is None):
            raise FitError("Fisher's rule always has an intercept, and takes no offset.")
        design, estimates = Design.of(distribution), tuple[Estimate, ...]()
        require_dense(design)
        if self.scatter is not None:
            # The scatter enters the rule itself, so it is of the columns and not of the variables behind them.
            plain = distribution.replace(variables=None) if isinstance(distribution, Empirical) else distribution
            estimates, found = self.scatter.search(plain)
            status = first_failure(status, found)
        p, dtype = distribution.width, design.scale.dtype
        frame = design, jnp.eye(p, dtype=dtype), jnp.zeros((2, p), dtype)
        system = _System(self, State(design.scale, status, frame, estimates), distribution)

        # The equations are triangular: masses, then means, then slopes.
        head = jnp.zeros(system.start, dtype)
        rows = system.nodes(head)
        shares, u, target = system.weights(head, rows)
        masses = jnp.stack([shares @ rows.weights, u @ rows.weights, target @ rows.weights])
        masses = jnp.where(masses > 0, masses, 1)
        columns = design.standardised(rows.X).T
        system.means = (u * rows.weights) @ columns.T / masses[1][:, None]
        theta = jnp.concatenate([head, masses.ravel(), jnp.zeros(3 * p, dtype)])
        root = factor(gram(*system.residuals(theta, rows)))
        system.whitener, regular = root.whitener, root.regular
        if estimates:  # Scaling some columns by class could hide that they are collinear.
            regular &= factor(gram(system.centred(theta, rows), rows.weights * u.sum(0))).regular

        def unbalanced(slopes: Array) -> Array:
            return system.total(theta.at[-p:].set(slopes), rows)[-p:]

        slopes = jnp.linalg.solve(jacobian(unbalanced, theta[-p:]), -unbalanced(theta[-p:]))
        enough = (masses[0] * distribution.size > (1.001 if estimates else 0)).all() & (distribution.size > 2)
        status = first_failure(
            status, require(enough, Status.SMALL_CLASS), require(regular & jnp.isfinite(slopes).all(), Status.SINGULAR)
        )
        theta = theta.at[-p:].set(jnp.where(status == 0, slopes, 0))
        state = State(theta, status, (design, root.whitener, system.means), estimates)
        return state, u.sum(0) if isinstance(distribution, Empirical) else None

    def equations(self, state: State, distribution: Distribution) -> Equations:
        system = _System(self, state, distribution)
        return Equations(
            system.total, lambda theta: system.total(theta, system.nodes(theta)), system.params, system.seams
        )

    def leverage_weights(self, state: State, theta: Array, sample: Empirical, found: Array) -> Array:
        return _System(self, state, sample).weights(theta, sample.rows)[1].sum(0)


class _System:
    """θ holds the scatter's unknowns, three masses for each class, shifts of the means, and β."""

    def __init__(self, estimator: Discriminant, state: State, distribution: Distribution) -> None:
        self.design, self.whitener, self.means = state.frame
        self.distribution, self.p = distribution, distribution.width
        self.scatter = estimator.scatter and ScatterEquations(estimator.scatter, state.scatter, distribution)
        self.start = self.scatter.size if self.scatter else 0
        self.used = [estimate.ellipsoids.dims[: self.p] > 0 for estimate in state.scatter]

    def _split(self, theta: Array) -> tuple[Array, Array, Array]:
        masses, shifts = theta[self.start : self.start + 6], theta[self.start + 6 : -self.p]
        return masses.reshape(3, 2), self.means + shifts.reshape(2, self.p), theta[-self.p :]

    def nodes(self, theta: Array) -> Rows:
        if self.scatter:
            return self.scatter.nodes(theta)
        if isinstance(self.distribution, Population):
            return self.distribution.mixed(self.distribution.model.moment_rows())
        return self.distribution.probabilities()

    def weights(self, theta: Array, rows: Rows) -> tuple[Array, Array, Array]:
        """For each class and row: membership, weight u, and the divisor t/p of the scatter."""
        shares = jnp.stack([1 - rows.y, rows.y])
        if not self.scatter:
            return shares, shares, shares
        weights, divisors = [], []
        for index, estimate in enumerate(self.scatter.estimates):
            df, (_, u, target) = estimate.ellipsoids.df, self.scatter.terms(theta, index, rows)
            weights.append(jnp.where(df > 0, u, 1))
            divisors.append(jnp.where(df > 0, target / jnp.maximum(df, 1), 1))
        return shares, shares * jnp.stack(weights), shares * jnp.stack(divisors)

    def centred(self, theta: Array, rows: Rows) -> Array:
        means = self._split(theta)[1]
        return self.design.standardised(rows.X).T - jnp.where(rows.y == 1, means[1][:, None], means[0][:, None])

    def residuals(self, theta: Array, rows: Rows) -> tuple[Array, Array]:
        """Residuals (p, n) and weights whose Gram matrix is the pooled scatter."""
        priors, mass, divisor = self._split(theta)[0]
        one = 1 / self.distribution.size
        scale = jnp.ones((2, 1), theta.dtype)
        if self.scatter:
            pooling = valid_or(priors > one, priors - one, 1.0)[:, None]
            scale = jnp.sqrt(pooling / jnp.where(jnp.stack(self.used), divisor[:, None], mass[:, None]))
        residuals = self.centred(theta, rows) * jnp.where(rows.y == 1, scale[1][:, None], scale[0][:, None])
        u = self.weights(theta, rows)[1]
        return residuals, rows.weights * (u[0] + u[1]) / valid_or(one < 0.5, 1 - 2 * one, 1.0)

    def total(self, theta: Array, rows: Rows) -> Array:
        masses, means, slopes = self._split(theta)
        weights, count = self.weights(theta, rows), rows.weights.sum()
        sums = jnp.stack([matmul(part, rows.weights) for part in weights])
        first = matmul(weights[1] * rows.weights, self.design.standardised(rows.X)) - sums[1][:, None] * means
        residuals, pooled = self.residuals(theta, rows)
        z = matmul(self.whitener, residuals)
        balance = matmul(z, pooled * matmul(slopes, z)) - count * matmul(self.whitener, means[1] - means[0])
        own = [(sums - count * masses).ravel(), first.ravel(), balance]
        return jnp.concatenate([self.scatter.total(theta, rows), *own] if self.scatter else own)

    def params(self, theta: Array) -> Array:
        (priors, _, _), means, white = self._split(theta)
        slopes = self.whitener.T @ white
        return self.design.params(jnp.append(jnp.log(priors[1] / priors[0]) - slopes @ means.mean(0), slopes))

    def seams(self, theta: Array) -> Seams:
        if not self.scatter:
            return Seams(theta[:0])
        radius2 = self.scatter.constants[0] if isinstance(self.distribution, Population) else None
        return Seams(theta[:0], self.scatter.ellipsoids(theta), radius2)
