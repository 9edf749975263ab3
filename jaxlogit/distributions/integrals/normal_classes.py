"""The two classes of the normal model, in the form that the quadrature rules in `ellipse.py` take.

Symmetry can stand for many columns by three coordinates (see `distributions/reduction.py`). The last is then a radius:
the length of all the other columns, which are standard normal in both classes. It has the mean 0 in `means`, and the
row of the identity in `root`.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ...numerics.linalg import invert_lower
from ..rows import Rows


class NormalClasses(NamedTuple):
    """Two normal classes with means μ₀ and μ₁, one covariance Σ, and prior probabilities π₀ and π₁.

    Attributes:
        means: μ₀ and μ₁, shape (2, p).
        root: The Cholesky factor (p, p) of Σ.
        priors: π₀ and π₁, shape (2,).
        radial_dimensions: If it is not 0, the last coordinate is the length of this many standard normal ones.
    """

    means: Array
    root: Array
    priors: Array
    radial_dimensions: int

    @property
    def width(self) -> int:
        """The number of coordinates, apart from a radial one."""
        return len(self.root) - (self.radial_dimensions > 0)

    @property
    def middle(self) -> Array:
        """The point (p,) halfway between the means."""
        return self.means.mean(0)

    @property
    def whitener(self) -> Array:
        """The matrix W (p, p) with W Σ Wᵀ = I."""
        return invert_lower(self.root)

    @property
    def params(self) -> Array:
        """The intercept α and slopes β of the logistic model that holds for these classes, shape (p + 1,).

        β = Σ⁻¹(μ₁ − μ₀) and α = log(π₁/π₀) − β·(μ₀ + μ₁)/2, which is equation (5) of Croux, Haesbroeck and Joossens.
        """
        whitener = self.whitener
        slopes = whitener.T @ (whitener @ (self.means[1] - self.means[0]))
        intercept = jnp.log(self.priors[1] / self.priors[0]) - slopes @ self.middle
        return jnp.append(intercept, slopes)

    def rows(self, X: Array, weights: Array) -> Rows:
        """Return labelled rows, from each class's nodes (2, ..., p) and their probabilities within it (2, ...)."""
        weights = weights.reshape(2, -1) * self.priors[:, None]
        y = np.repeat(np.arange(2, dtype=weights.dtype), weights.shape[1])
        return Rows(X.reshape(len(y), -1), jnp.asarray(y), weights.ravel())
