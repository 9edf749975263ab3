"""Coordinates in which an integrand's surfaces are simple, and a law's place in them."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from ..laws import Unimodal

OUTSIDE = 1e4  # In whitened units: a node here is beyond any bounded edge.


def root_or_zero(room: Array) -> Array:
    return jnp.where(room > 0, jnp.sqrt(jnp.where(room > 0, room, 1)), 0)


class Frame(NamedTuple):
    """x = centre + axes·u. The nodes stay put in u, so they move with the frame."""

    law: Unimodal
    centre: Array
    axes: Array
    mean: Array  # Of the law, in u.
    root: Array  # The Cholesky factor of its scatter, in u.

    @classmethod
    def of(cls, law: Unimodal, centre: Array, inverse: Array, axes: Array) -> Self:
        lower = jnp.linalg.qr((inverse @ law.root).T, mode="r").T
        return cls(law, centre, axes, inverse @ (law.centre - centre), lower * jnp.sign(jnp.diagonal(lower)))

    @property
    def landmarks(self) -> Array:
        """In one column, those of a user's density. As cuts they stay put in x, however the frame moves."""
        if self.law.landmarks is None or len(self.centre) > 1:
            return self.centre[:0]
        origin, root = lax.stop_gradient((self.law.centre, self.law.root))
        return (origin + root[0] * self.law.landmarks[0] - self.centre) / self.axes[0]

    def conditional(self, earlier: Array) -> tuple[Array, Array]:
        """The mean and the spread of the next coordinate, given the `earlier` ones (..., j)."""
        j, earlier = earlier.shape[-1], lax.stop_gradient(earlier)
        if j == 0:
            shape = earlier.shape[:-1]
            return jnp.broadcast_to(self.mean[0], shape), jnp.broadcast_to(self.root[0, 0], shape)
        white = (earlier - self.mean[:j]) @ jnp.linalg.inv(self.root[:j, :j]).T
        mean = self.mean[j] + white @ self.root[j, :j]
        return mean, self.root[j, j] * self.law.widening((white**2).sum(-1), j) + 0 * mean

    def rule(self, u: Array, volumes: Array, log_volume: Array, *, bounded: bool) -> tuple[Array, Array]:
        """Nodes and probabilities, from points (..., p) and their volumes in u. One more takes what lies outside."""
        X = self.centre + u.reshape(-1, len(self.centre)) @ self.axes.T
        weights = volumes.ravel() * jnp.exp(self.law.log_density(X) + log_volume)
        if not bounded:
            return X, weights
        outside = lax.stop_gradient(self.centre + OUTSIDE * self.axes.sum(1))
        return jnp.concatenate([X, outside[None]]), jnp.append(weights, 1 - weights.sum())
