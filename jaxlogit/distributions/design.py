"""Well-scaled coordinates for the linear score."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from ..numerics.pytree import Record, static
from ..numerics.status import FitError, zero_if_invalid
from ..numerics.thinning import thin
from ..numerics.ties import differs
from .rows import Rows

# A handful of rows scale the columns well enough. Both sizes are prime, so that no period in the rows meets them.
_FEW, _MANY = 11, 1021


def _present_median(values: Array, otherwise: float) -> Array:
    """The lower median of each column without its NaNs. A handful of rows are ranked by pairs, with no sort."""
    present = ~jnp.isnan(values)
    high_enough = present & (2 * (values <= values[:, None]).sum(1) >= present.sum(0))
    median = jnp.where(high_enough, values, jnp.inf).min(0)
    return jnp.where(median < jnp.inf, median, otherwise)


class Design(Record):
    """z = (1, (x − centre)/scale). Newton's steps do not depend on it; their rounding does."""

    centre: Array
    scale: Array
    intercept: bool = static()
    stored: bool = static(default=False)  # Keep all of z, for a solver that passes over it very often.
    padding_columns: Array | None = (
        None  # (p,), the columns of zeros that only pad. A penalty holds their slopes at zero.
    )

    @classmethod
    def of_rows(cls, rows: Rows, intercept: bool) -> Self:
        X, weights = rows.X, rows.weights
        for size, worthwhile_from in ((_MANY, 16 * _MANY), (_FEW, _FEW)):  # On tall data, two steps beat one.
            if len(weights) > worthwhile_from:
                index, weights = thin(weights, size)
                X = X[index]
        values = jnp.where(weights[:, None] > 0, zero_if_invalid(X), jnp.nan)
        centre = _present_median(values, 0)
        deviations = jnp.abs(values - centre)
        real = differs(values, centre)
        scale = _present_median(jnp.where(real, deviations, jnp.nan), 1)
        if not intercept:
            return cls(0 * centre, scale + jnp.abs(centre), False)
        # Centred exactly, a column that is constant but for rounding would be pure noise, and get a slope of 1e14.
        # Off centre it is collinear with the intercept, as it should be.
        noisy = ((deviations > 0) & ~real).any(0)
        return cls(centre + noisy * jnp.minimum(jnp.abs(centre), scale), scale, True)

    def balanced(self, rows: Rows, penalty_curvatures: Array) -> Self:
        """The design that gives the Hessian a nearly constant diagonal, which matrix-free solvers need."""
        z = jnp.clip(self.standardised(rows.X), -100, 100)  # One wild cell must not set its column's scale.
        mean = rows.weights @ z * self.intercept
        variance = rows.weights @ (z - mean) ** 2 * self.scale**2
        # A row's curvature F(1 − F) is typically a sixth.
        variance += 6 * penalty_curvatures * self.scale**2
        scale = jnp.where(variance > 0, jnp.sqrt(variance), self.scale)
        return self.replace(centre=self.centre + mean * self.scale, scale=scale, stored=True)

    @property
    def size(self) -> int:
        return len(self.centre) + self.intercept

    @property
    def count(self) -> Array | int:
        """The number of coefficients that are fitted."""
        return self.size - (0 if self.padding_columns is None else self.padding_columns.sum(dtype=self.scale.dtype))

    def standardised(self, X: Array) -> Array:
        return (zero_if_invalid(X[:, : len(self.centre)]) - self.centre) * (1 / self.scale)

    def columns(self, X: Array) -> Array:
        """The design, with one column for each row of `X`."""
        return jnp.pad(self.standardised(X).T, ((int(self.intercept), 0), (0, 0)), constant_values=1)

    def params(self, coefficients: Array) -> Array:
        """From the coefficients of z to the intercept, which is 0 if none is fitted, and the slopes of x."""
        slopes = coefficients[self.intercept :] / self.scale
        return jnp.append((coefficients[0] if self.intercept else 0) - slopes @ self.centre, slopes)

    def checked(self, params: Array) -> Array:
        if params.shape != (len(self.centre) + 1,):
            raise FitError(f"init must hold an intercept and {len(self.centre)} slopes, but has shape {params.shape}.")
        return params

    def coefficients(self, params: Array) -> Array:
        """The inverse of `params`."""
        slopes = self.checked(params)[1:]
        return jnp.append(params[0] + slopes @ self.centre, slopes * self.scale)[1 - self.intercept :]
