"""The normal discrimination model, alone or with point masses."""

import math
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from ..numerics.linalg import factor, matmul, whiten
from ..numerics.pytree import Record, static
from ..numerics.special import normal_cdf
from ..numerics.status import Status, first_failure, require, valid_or, zero_if_invalid
from .rows import Rows, finite_rows


class Normal(Record):
    """X | Y = y is N(μ_y, Σ), and P(Y = 1) is `prior1`."""

    mu0: Array
    mu1: Array
    sigma: Array
    prior1: Array

    @classmethod
    def standard(cls, p: int, delta: Array, prior1: Array) -> Self:
        """The canonical model: means ±(Δ/2, 0, …, 0) and Σ = I."""
        eye = jnp.eye(p, dtype=delta.dtype)
        return cls(-delta / 2 * eye[0], delta / 2 * eye[0], eye, prior1)

    @property
    def means(self) -> Array:
        return jnp.stack([self.mu0, self.mu1])

    @property
    def priors(self) -> Array:
        return jnp.stack([1 - self.prior1, self.prior1])

    def whitener(self) -> Array:
        return whiten(self.sigma)

    def checked(self) -> tuple["Normal", Array]:
        """This model if it is valid, else a harmless one, and the status."""
        sigma = jax.lax.stop_gradient(self.sigma)
        scale = jnp.sqrt(jnp.abs(jnp.diag(sigma)))
        symmetric = (jnp.abs(sigma - sigma.T) <= 1e-2 * jnp.outer(scale, scale)).all()
        sigma = (sigma + sigma.T) / 2
        ok = symmetric & factor(sigma, jitter=False).regular & finite_rows(self.means).all()
        ok &= (self.mu0 != self.mu1).any() & (self.prior1 > 0) & (self.prior1 < 1)
        one = jnp.ones((), sigma.dtype)
        given = self.replace(sigma=(self.sigma + self.sigma.T) / 2)
        model = jax.tree.map(lambda a, b: valid_or(ok, a, b), given, Normal.standard(len(sigma), one, one / 2))
        return model, require(ok, Status.BAD_MODEL)

    def optimal_params(self) -> Array:
        """Equation (5): the logistic coefficients that hold at the model."""
        whitener = self.whitener()
        slopes = whitener.T @ (whitener @ (self.mu1 - self.mu0))
        intercept = jnp.log(self.prior1 / (1 - self.prior1)) - slopes @ (self.mu0 + self.mu1) / 2
        return jnp.append(intercept, slopes)

    def error_rate(self, params: Array) -> Array:
        """Equation (10). A rule without slopes puts everything in one class."""
        intercept, slopes = params[0], params[1:]
        variance = matmul(slopes, matmul(self.sigma, slopes))
        flat = variance == 0
        spread = jnp.sqrt(jnp.where(flat, 1, variance))
        score0, score1 = (intercept + matmul(mean, slopes) for mean in (self.mu0, self.mu1))
        rate = self.prior1 * normal_cdf(-score1 / spread) + (1 - self.prior1) * normal_cdf(score0 / spread)
        return jnp.where(flat, jnp.where(intercept > 0, 1 - self.prior1, self.prior1), rate)

    def draw(self, key: Array, n: int) -> tuple[Array, Array]:
        label_key, noise_key = jax.random.split(key)
        y = jax.random.uniform(label_key, (n,), self.sigma.dtype) < self.prior1
        noise = jax.random.normal(noise_key, (n, len(self.sigma)), self.sigma.dtype)
        X = jnp.where(y[:, None], self.mu1, self.mu0) + noise @ jnp.linalg.cholesky(self.sigma).T
        return X, y.astype(jnp.int32)

    def moment_rows(self) -> Rows:
        """4p rows that integrate every cubic polynomial exactly."""
        p = len(self.sigma)
        spokes = math.sqrt(p) * jnp.linalg.cholesky(self.sigma).T
        X = (self.means[:, None] + jnp.concatenate([spokes, -spokes])).reshape(-1, p)
        return Rows(X, jnp.repeat(jnp.arange(2, dtype=X.dtype), 2 * p), jnp.repeat(self.priors, 2 * p) / (2 * p))


class Population(Record):
    """The model with probability `share`, and `atoms` with the probabilities in their weights."""

    model: Normal
    atoms: Rows | None = None
    radial: int = static(default=0)  # If not 0, the last coordinate is a radius in so many dimensions.

    intercept = True
    size = math.inf

    @property
    def width(self) -> int:
        """The number of coordinates that can carry a slope."""
        return self.model.sigma.shape[-1] - (self.radial > 0)

    @property
    def dims(self) -> Array:
        """How many dimensions each coordinate stands for."""
        return jnp.array([1] * self.width + [self.radial] * (self.radial > 0), self.model.sigma.dtype)

    @property
    def share(self) -> Array | float:
        return 1.0 if self.atoms is None else 1 - self.atoms.weights.sum()

    def mixed(self, nodes: Rows) -> Rows:
        """A rule for this mixture, from a rule for its normal part."""
        if self.atoms is None:
            return nodes
        return nodes.replace(weights=nodes.weights * self.share).join(self.atoms)

    def checked(self) -> tuple[Self, Array]:
        model, status = self.model.checked()
        if self.atoms is None:
            return self.replace(model=model), status
        X, y, weights = self.atoms.X, self.atoms.y, self.atoms.weights
        possible = (weights >= 0).all() & (weights.sum() < 1)
        status = first_failure(
            status,
            require(finite_rows(X).all(), Status.NON_FINITE),
            require(((y == 0) | (y == 1)).all(), Status.BAD_LABELS),
            require(possible, Status.OUT_OF_RANGE),
        )
        atoms = Rows(zero_if_invalid(X), (y == 1).astype(X.dtype), valid_or(possible, weights, 0.0))
        return self.replace(model=model, atoms=atoms), status

    def contaminated(self, point: Rows, share: Array) -> Self:
        """(1 − share)·self + share·point."""
        added = point.replace(weights=point.weights * share)
        if self.atoms is None:
            return self.replace(atoms=added)
        return self.replace(atoms=self.atoms.replace(weights=self.atoms.weights * (1 - share)).join(added))
