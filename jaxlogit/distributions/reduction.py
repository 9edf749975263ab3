"""The symmetry that keeps integrals at the normal model three-dimensional, however many columns it has.

Whiten x, so that each class has the identity for its covariance, and put the origin halfway between the class means.
The model is then unchanged by any rotation about the line through the means. One contaminating point spoils that in
only one more direction. So three reduced coordinates describe everything:

1. the position along the line through the means;
2. the position at right angles to that line, towards the contaminating point;
3. the length of the remaining p − 2 coordinates, called the radius.

An affine equivariant estimator shares the symmetry. It puts no slope on those p − 2 coordinates, and its scatter is a
multiple of the identity in them. So it can be solved in the reduced coordinates, and a `Reduction` maps its results
back.
"""

from typing import Self

import jax.numpy as jnp
from jax import Array

from ..numerics.linalg import epsilon, identity
from ..numerics.pytree import Record
from ..numerics.status import zero_if_invalid
from .integrals.normal_classes import NormalClasses

_FAR = 1e15  # Whitened coordinates stop here, so that their squares fit in float32.


class Reduction(Record):
    """The map between the p columns of a normal model and its three reduced coordinates.

    Attributes:
        middle: The point (p,) halfway between the class means.
        root: The Cholesky factor (p, p) of the covariance.
        whitener: The inverse of `root`.
        delta: The Mahalanobis distance between the means.
        axis: The whitened unit vector (p,) of the first coordinate.
        across: The whitened unit vector (p,) of the second. It is zero until `towards` has been given a point.
    """

    middle: Array
    root: Array
    whitener: Array
    delta: Array
    axis: Array
    across: Array

    @classmethod
    def of(cls, classes: NormalClasses) -> Self:
        """Return the reduction of the model alone, without a contaminating point."""
        whitener = classes.whitener
        gap = whitener @ (classes.means[1] - classes.means[0])
        delta = jnp.linalg.norm(gap)
        return cls(classes.middle, classes.root, whitener, delta, axis=gap / delta, across=0 * gap)

    def towards(self, x: Array) -> tuple[Array, Self]:
        """Turn the second coordinate towards the point x (p,). Return its reduced coordinates (3,) and the new map."""
        z = jnp.clip(self.whitener @ (zero_if_invalid(x) - self.middle), -_FAR, _FAR)
        along = self.axis @ z
        off_axis = z - along * self.axis
        # The tiny term keeps derivatives right on the axis, where the direction is undefined.
        distance = jnp.sqrt(off_axis @ off_axis + epsilon(x))
        return jnp.stack([along, distance, 0 * along]), self.replace(across=off_axis * (1 / distance))

    def params(self, reduced: Array) -> Array:
        """Convert an intercept and two reduced slopes (3,) to the intercept and slopes (p + 1,) of x."""
        slopes = self.whitener.T @ (reduced[1] * self.axis + reduced[2] * self.across)
        return jnp.append(reduced[0] - self.middle @ slopes, slopes)

    def reduced_params(self, params: Array) -> Array:
        """Convert an intercept and slopes (p + 1,) of x to reduced ones (3,). Slopes in other directions are lost."""
        whitened_slopes = params[1:] @ self.root
        intercept = params[0] + params[1:] @ self.middle
        return jnp.stack([intercept, whitened_slopes @ self.axis, whitened_slopes @ self.across])

    def location(self, reduced: Array) -> Array:
        """Convert reduced locations (..., 3), whose radius is zero, to points x (..., p)."""
        return self.middle + reduced[..., :2] @ jnp.stack([self.axis, self.across]) @ self.root.T

    def scatter(self, reduced: Array) -> Array:
        """Convert reduced scatter matrices (..., 3, 3) to those of x (..., p, p)."""
        plane = jnp.stack([self.axis, self.across])
        other_variance = reduced[..., 2:, 2:]  # It holds in every direction at right angles to the plane.
        in_plane = plane.T @ reduced[..., :2, :2] @ plane
        whitened = in_plane + other_variance * (identity(self.axis) - plane.T @ plane)
        return self.root @ whitened @ self.root.T
