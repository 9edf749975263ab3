"""Weighted moments of whitened residuals, and the location and scatter that they give.

The two functions here make one step of reweighting: `moments` sums over the rows, and `refit` turns the sums into new
`Ellipsoids`, which are one or more centres under one scatter matrix.

Both work on the residuals z as whitened by the old ellipsoids. Near a solution those have mean 0 and scatter I, so
every step is well conditioned, whatever the units and correlations of the columns. Below, p is the number of
coordinates, and g is the number of centres: 1, or the number of classes if each has its own.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ...distributions.ellipsoids import Ellipsoids
from ...distributions.rows import indicators
from ...numerics.linalg import epsilon, gram, identity, whiten

# A step multiplies the mean variance by at most this, so it may at most double the radius.
_MOST_GROWTH = 4
# Each variance is raised by this many roundings. A column that has collapsed then shrinks by a finite factor in each
# step, so that it can be noticed.
_VARIANCE_FLOOR = 32


class Moments(NamedTuple):
    """Sums over rows that have weights w and whitened residuals z."""

    mass: Array  # (g,): Σ w over the rows of each centre.
    first: Array  # (g, p): Σ w z over the rows of each centre.
    second: Array  # (p, p): Σ w z zᵀ over all rows.


def moments(ellipsoids: Ellipsoids, z: Array, y: Array, weights: Array) -> Moments:
    """Sum the moments of the residuals `z` (p, n). With several centres, the labels `y` (n,) say whose each row is."""
    g = len(ellipsoids.centres)
    membership = jnp.ones_like(y)[None] if g == 1 else indicators(y, g)
    # One matrix product gives all three sums, as blocks.
    products = gram(jnp.concatenate([membership, z]), weights)
    first = products[:g, g:]
    second = products[g:, g:]
    if ellipsoids.radial_dimensions:
        # The last coordinate is a radius that stands for several symmetric dimensions. In those, the mean and the
        # covariances with the other coordinates are zero.
        is_ordinary = np.arange(len(z)) < ellipsoids.width
        first = first * is_ordinary
        second = second * (is_ordinary == is_ordinary[:, None])
    return Moments(jnp.diagonal(products)[:g], first, second)


def refit(old: Ellipsoids, sums: Moments, target: Array | None = None) -> tuple[Ellipsoids, Array]:
    """Move the centres to the weighted means, and the scatter to the weighted sum of squares over a divisor.

    Args:
        old: The ellipsoids that whitened the residuals.
        sums: The moments of those residuals.
        target: The sum Σ t of a scatter estimator's targets. The divisor is then Σ t/p. Without it, the divisor is the
            total weight, which gives the weighted covariance.

    Returns:
        The new ellipsoids, and how far they moved: the largest change in any whitened entry of a centre or the scatter.
    """
    eye = identity(sums.second)
    tiny = jnp.finfo(sums.second.dtype).tiny ** 0.5
    shift = sums.first / jnp.maximum(sums.mass[:, None], tiny)
    centred_squares = sums.second - (shift[:, :, None] * sums.first[:, None]).sum(0)

    divisor = sums.mass.sum()
    if target is not None:
        # Far from the solution the target can be negative, so it needs a lower limit.
        least_target = (centred_squares * eye).sum() / _MOST_GROWTH
        divisor = jnp.maximum(target, least_target) / jnp.maximum(old.df, 1)

    # A radius shares its sum of squares among its `dims` dimensions. A column that is left out gets the variance 1.
    scatter = centred_squares / jnp.maximum(divisor, tiny) / jnp.maximum(old.dims, 1)
    scatter += eye * jnp.where(old.dims == 0, 1, _VARIANCE_FLOOR * epsilon(scatter) * (1 + scatter))

    rewhiten = whiten(scatter)
    new = old.replace(centres=(old.centres + shift) @ rewhiten.T, whitener=rewhiten @ old.whitener)
    change = jnp.maximum(jnp.abs(shift).max(), jnp.abs(scatter - eye).max())
    return new, change
