"""Weighted moments of whitened residuals, and the ellipsoids that they give."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ...distributions.ellipsoids import Ellipsoids
from ...numerics.linalg import epsilon, gram, identity, whiten


class Moments(NamedTuple):
    mass: Array  # (centres,)
    first: Array  # (centres, p)
    second: Array  # (p, p)


def moments(ellipsoids: Ellipsoids, z: Array, y: Array, weights: Array) -> Moments:
    members = jnp.ones_like(y)[None] if len(ellipsoids.centres) == 1 else jnp.stack([1 - y, y])
    sums, g = gram(jnp.concatenate([members, z]), weights), len(members)
    first, second = sums[:g, g:], sums[g:, g:]
    if ellipsoids.radial_dimensions:  # By symmetry, the moments that are odd in the radius vanish.
        ordinary = np.arange(len(z)) < ellipsoids.width
        first, second = first * ordinary, second * (ordinary == ordinary[:, None])
    return Moments(jnp.diagonal(sums)[:g], first, second)


def refit(old: Ellipsoids, sums: Moments, target: Array | None = None) -> tuple[Ellipsoids, Array]:
    """The ellipsoids of the given moments, and how far they moved. The scatter's divisor is `target`/p, or the mass.

    Updating in whitened coordinates keeps every step well conditioned.
    """
    eye, tiny = identity(sums.second), jnp.finfo(sums.second.dtype).tiny ** 0.5
    shift = sums.first / jnp.maximum(sums.mass[:, None], tiny)
    second = sums.second - (shift[:, :, None] * sums.first[:, None]).sum(0)
    divisor = sums.mass.sum()
    if target is not None:  # Far from the root it can be negative, so a step may at most double the radius.
        divisor = jnp.maximum(target, (second * eye).sum() / 4) / jnp.maximum(old.df, 1)
    scatter = second / jnp.maximum(divisor, tiny) / jnp.maximum(old.dims, 1)
    # The floor lets a column that has collapsed shrink by a finite factor, to be noticed.
    scatter += eye * jnp.where(old.dims == 0, 1, 32 * epsilon(scatter) * (1 + scatter))
    update = whiten(scatter)
    new = old.replace(centres=(old.centres + shift) @ update.T, whitener=update @ old.whitener)
    return new, jnp.maximum(jnp.abs(shift).max(), jnp.abs(scatter - eye).max())
