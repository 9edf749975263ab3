"""The symmetry that keeps integrals at the normal model three-dimensional at any p."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from ..numerics.linalg import epsilon, identity
from ..numerics.pytree import Record
from ..numerics.status import zero_if_invalid
from .integrals.normal_classes import NormalClasses

_FAR = 1e15  # Whitened coordinates stop here, so that their squares fit in float32.


class Reduction(Record):
    """Coordinates in which the model plus one point has three dimensions.

    After whitening, the first runs between the means and the second towards the point. The third is
    the radius of the other p − 2, on which an affine equivariant estimator puts no slope.
    """

    middle: Array
    root: Array  # Of the covariance.
    whitener: Array
    delta: Array
    axis: Array  # The whitened unit vector of the first coordinate,
    across: Array  # and of the second; zero while there is no point.

    @classmethod
    def of(cls, classes: NormalClasses) -> Self:
        whitener = classes.whitener
        gap = whitener @ (classes.means[1] - classes.means[0])
        delta = jnp.linalg.norm(gap)
        return cls(classes.middle, classes.root, whitener, delta, gap / delta, 0 * gap)

    def towards(self, x: Array) -> tuple[Array, Self]:
        """The reduced coordinates of the point `x`, and the reduction whose second coordinate runs towards it."""
        z = jnp.clip(self.whitener @ (zero_if_invalid(x) - self.middle), -_FAR, _FAR)
        along = self.axis @ z
        across = z - along * self.axis
        # The tiny term keeps derivatives right on the axis, where the direction is undefined.
        radius = jnp.sqrt(across @ across + epsilon(x))
        return jnp.stack([along, radius, 0 * along]), self.replace(across=across * (1 / radius))

    def params(self, reduced: Array) -> Array:
        """An intercept and two reduced slopes, in the original coordinates."""
        slopes = self.whitener.T @ (reduced[1] * self.axis + reduced[2] * self.across)
        return jnp.append(reduced[0] - self.middle @ slopes, slopes)

    def reduced_params(self, params: Array) -> Array:
        """The nearest thing to an inverse of `params`."""
        white = params[1:] @ self.root
        return jnp.stack([params[0] + params[1:] @ self.middle, white @ self.axis, white @ self.across])

    def location(self, reduced: Array) -> Array:
        """Reduced points (..., 3) in the original coordinates."""
        return self.middle + reduced[..., :2] @ jnp.stack([self.axis, self.across]) @ self.root.T

    def scatter(self, reduced: Array) -> Array:
        """Reduced scatter matrices (..., 3, 3) in the original coordinates."""
        plane, radial_dimensions = jnp.stack([self.axis, self.across]), reduced[..., 2:, 2:]
        white = plane.T @ reduced[..., :2, :2] @ plane + radial_dimensions * (identity(self.axis) - plane.T @ plane)
        return self.root @ white @ self.root.T
