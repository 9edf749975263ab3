"""Coordinates u in which an integrand's surfaces are simple, and the place of a law of x in them.

A rule chooses a `Frame` in which its ellipsoids are spheres, or its planes lie along the axes. It places nodes in u,
one coordinate after another, guided by where the law's probability lies. The frame then maps the nodes back to x, and
multiplies the volume that each stands for by the law's density.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from ...numerics.linalg import epsilon, invert_lower
from ..laws import Unimodal

OUTSIDE = 1e4  # In whitened units. A node so far out is beyond any bounded edge.


def root_or_zero(room: Array) -> Array:
    """Return the square root of positive values, and zero for the others. Its derivative is finite everywhere."""
    return jnp.where(room > 0, jnp.sqrt(jnp.where(room > 0, room, 1)), 0)


def _away_from_zero(slopes: Array) -> Array:
    """Replace slopes of nearly zero by a small one, so that a parallel line crosses a plane far away."""
    smallest = epsilon(slopes) ** 0.5
    return jnp.where(jnp.abs(slopes) > smallest, slopes, smallest)


def with_next_coordinate(u: Array, volumes: Array, values: Array, lengths: Array) -> tuple[Array, Array]:
    """Nest one more axis within a rule.

    Args:
        u: The points (n, j) of the earlier coordinates.
        volumes: The volume (n,) that each stands for.
        values: The nodes (n, m) of the next coordinate, for each of those points.
        lengths: The length (n, m) that each of those nodes stands for.

    Returns:
        The points (n·m, j + 1) and their volumes (n·m,).
    """
    points = jnp.column_stack([jnp.repeat(u, values.shape[1], 0), values.ravel()])
    return points, (volumes[:, None] * lengths).ravel()


class Frame(NamedTuple):
    """The coordinates u with x = centre + axes·u. Nodes that stay put in u move with the frame.

    Attributes:
        law: The law of x.
        centre: The point x (p,) at which u is zero.
        axes: The direction in x of each coordinate, in the columns of a (p, p) matrix.
        mean: The law's centre in u, shape (p,).
        root: The Cholesky factor (p, p) of the law's scatter in u.
    """

    law: Unimodal
    centre: Array
    axes: Array
    mean: Array
    root: Array

    @classmethod
    def of(cls, law: Unimodal, centre: Array, inverse: Array, axes: Array) -> Self:
        """Return the frame with this centre and these axes. `inverse` is the inverse of the matrix `axes`."""
        # For A = inverse·root the scatter in u is A Aᵀ. The QR decomposition of Aᵀ factors it without forming it.
        lower = jnp.linalg.qr((inverse @ law.root).T, mode="r").T
        mean = inverse @ (law.centre - centre)
        return cls(law, centre, axes, mean, lower * jnp.sign(jnp.diagonal(lower)))

    @property
    def follows_landmarks(self) -> bool:
        """Whether the axes are cut at the quantiles of a user's density. Beyond two columns that costs too much."""
        return self.law.landmarks is not None and len(self.centre) <= 2

    def landmark_planes(self) -> tuple[Array, Array]:
        """Return the planes normal·u = level on which a whitened coordinate of a user's density is at a quantile.

        The density may be steep across them, and they stay put in x however the frame moves.

        Returns:
            The unit normals (p, p), one in each row, and the levels (p, m) that go with each.
        """
        assert self.law.landmarks is not None
        origin, whitener = lax.stop_gradient((self.law.centre, invert_lower(self.law.root)))
        normals = whitener @ self.axes
        levels = self.law.landmarks - (whitener @ (self.centre - origin))[:, None]
        lengths = jnp.linalg.norm(normals, axis=1, keepdims=True)
        return normals / lengths, levels / lengths

    def landmark_cuts(self, earlier: Array) -> Array:
        """Return the cuts (n, c) that the `landmark_planes` need on the axis after the `earlier` coordinates (n, j).

        The last axis is cut where it crosses them. The first of two is cut where the two planes of the same
        quantile meet.
        """
        if not self.follows_landmarks:
            return earlier[:, :0]
        normals, levels = self.landmark_planes()
        if earlier.shape[1] < len(normals) - 1:
            return jnp.linalg.solve(normals, levels)[:1]
        remaining = levels - (earlier @ normals[:, :-1].T)[:, :, None]
        return (remaining / _away_from_zero(normals[:, -1:])).reshape(len(earlier), -1)

    def landmarks_on_line(self, normal: Array, level: Array) -> Array:
        """Return the first of two coordinates (c,) where the line normal·u = level meets the `landmark_planes`."""
        normals, levels = self.landmark_planes()
        determinants = normals[:, :1] * normal[1] - normals[:, 1:] * normal[0]
        return ((levels * normal[1] - normals[:, 1:] * level) / _away_from_zero(determinants)).ravel()

    def conditional(self, earlier: Array) -> tuple[Array, Array]:
        """Return the mean (...) and the spread (...) of the next coordinate, given the `earlier` ones (..., j)."""
        j = earlier.shape[-1]
        earlier = lax.stop_gradient(earlier)
        if j == 0:
            shape = earlier.shape[:-1]
            return jnp.broadcast_to(self.mean[0], shape), jnp.broadcast_to(self.root[0, 0], shape)
        whitened = (earlier - self.mean[:j]) @ jnp.linalg.inv(self.root[:j, :j]).T
        mean = self.mean[j] + whitened @ self.root[j, :j]
        spread = self.root[j, j] * self.law.widening((whitened**2).sum(-1), j)
        return mean, spread + 0 * mean  # The sum gives both the same shape.

    def rule(self, u: Array, volumes: Array, log_volume: Array, *, bounded: bool) -> tuple[Array, Array]:
        """Turn points in u into nodes in x with their probabilities.

        Args:
            u: The points (..., p).
            volumes: The volume in u that each point stands for.
            log_volume: log |det axes|, which converts a volume in u to one in x.
            bounded: Whether the points cover only a region outside which the integrand is constant. One more node,
                far outside, then takes the rest of the probability.

        Returns:
            The nodes (m, p) and their probabilities (m,).
        """
        X = self.centre + u.reshape(-1, len(self.centre)) @ self.axes.T
        weights = volumes.ravel() * jnp.exp(self.law.log_density(X) + log_volume)
        if not bounded:
            return X, weights
        outside = lax.stop_gradient(self.centre + OUTSIDE * self.axes.sum(1))
        return jnp.concatenate([X, outside[None]]), jnp.append(weights, 1 - weights.sum())
