"""Well-scaled coordinates for the linear predictor."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from ..distributions.normal import Population
from ..distributions.rows import Empirical, Rows
from ..numerics.pytree import Record, static
from ..numerics.status import zero_if_invalid
from ..numerics.weighted import small_median, thin


def median_and_spread(X: Array, weights: Array, size: int) -> tuple[Array, Array]:
    """A robust centre and a positive scale for each column, from about `size` rows."""
    for rows in (1021, size):  # On tall data, two stages are faster than one.
        if len(weights) > (16 * rows if rows > size else rows):
            index, weights = thin(weights, rows)
            X = X[index]
    columns = zero_if_invalid(X).T
    weights = jnp.broadcast_to(weights, columns.shape)
    centre = small_median(columns, weights)
    deviations = jnp.abs(columns - centre[:, None])
    spread = small_median(deviations, jnp.where(deviations > 0, weights, 0))
    return centre, jnp.where(spread > 0, spread, 1)


class Design(Record):
    """z = (1, (x − centre)/scale). Newton's steps do not depend on it; their rounding does."""

    centre: Array
    scale: Array
    intercept: bool = static()
    stored: bool = static(default=False)  # Keep all of z, for a solver that passes over it very often.

    @classmethod
    def of(cls, distribution: Empirical | Population) -> Self:
        if isinstance(distribution, Population):
            model, p = distribution.model, distribution.width
            return cls(model.means.mean(0)[:p], jnp.sqrt(jnp.diag(model.sigma))[:p], True)
        centre, scale = median_and_spread(distribution.rows.X, distribution.rows.weights, 11)
        if distribution.intercept:
            return cls(centre, scale, True)
        return cls(0 * centre, scale + jnp.abs(centre), False)

    def balanced(self, rows: Rows, ridge: Array | float | None) -> Self:
        """The design that gives the Hessian a nearly constant diagonal, which matrix-free solvers need."""
        z = jnp.clip(self.standardised(rows.X), -100, 100)
        mean = rows.weights @ z * self.intercept
        variance = rows.weights @ (z - mean) ** 2 * self.scale**2 + (0 if ridge is None else 6 * ridge)
        scale = jnp.where(variance > 0, jnp.sqrt(variance), self.scale)
        return self.replace(centre=self.centre + mean * self.scale, scale=scale, stored=True)

    @property
    def size(self) -> int:
        return len(self.centre) + self.intercept

    def standardised(self, X: Array) -> Array:
        return (zero_if_invalid(X[:, : len(self.centre)]) - self.centre) * (1 / self.scale)

    def columns(self, X: Array) -> Array:
        """The design, with one column for each row of `X`."""
        return jnp.pad(self.standardised(X).T, ((int(self.intercept), 0), (0, 0)), constant_values=1)

    def params(self, theta: Array) -> Array:
        """The intercept, which is 0 if none is fitted, and the slopes, in the original units."""
        slopes = theta[self.intercept :] / self.scale
        return jnp.append((theta[0] if self.intercept else 0) - slopes @ self.centre, slopes)

    def theta(self, params: Array) -> Array:
        slopes = params[1 : 1 + len(self.centre)]
        return jnp.append(params[0] + slopes @ self.centre, slopes * self.scale)[1 - self.intercept :]

    def penalty(self, ridge: Array | float | None) -> Array:
        """The diagonal Hessian of ridge·‖slopes‖²/2 in θ."""
        return jnp.pad((0 if ridge is None else ridge) / self.scale / self.scale, (int(self.intercept), 0))
