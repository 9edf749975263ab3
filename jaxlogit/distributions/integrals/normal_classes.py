"""Two normal classes with one covariance, in the form that the rules take."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ...numerics.linalg import invert_lower
from ..rows import Rows


class NormalClasses(NamedTuple):
    means: Array  # (2, p)
    root: Array  # The Cholesky factor of the covariance.
    priors: Array  # (2,)
    radial_dimensions: int  # See `Distribution`.

    @property
    def width(self) -> int:
        return len(self.root) - (self.radial_dimensions > 0)

    @property
    def middle(self) -> Array:
        return self.means.mean(0)

    @property
    def whitener(self) -> Array:
        return invert_lower(self.root)

    @property
    def params(self) -> Array:
        """Equation (5): the logistic coefficients that hold for these classes."""
        whitener = self.whitener
        slopes = whitener.T @ (whitener @ (self.means[1] - self.means[0]))
        return jnp.append(jnp.log(self.priors[1] / self.priors[0]) - slopes @ self.middle, slopes)

    def rows(self, X: Array, weights: Array) -> Rows:
        """Rows from nodes (2, ..., p) and their probabilities within each class (2, ...)."""
        weights = weights.reshape(2, -1) * self.priors[:, None]
        y = np.repeat(np.arange(2, dtype=weights.dtype), weights.shape[1])
        return Rows(X.reshape(len(y), -1), jnp.asarray(y), weights.ravel())
