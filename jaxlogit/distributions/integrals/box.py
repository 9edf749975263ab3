"""A rule for integrands that jump or bend on planes of constant standardised coordinates: one axis within another."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
lazy from scipy.stats import qmc  # Lazy, since it takes half a second to import.

from ...numerics.linalg import epsilon
from ..base import Edge
from ..laws import Unimodal
from .axis import Axis
from .frame import Frame

_SOBOL_DIGITS = 11  # For the outer coordinates beyond three columns.


@functools.cache
def _sobol(dimensions: int) -> np.ndarray:
    return qmc.Sobol(dimensions, seed=0).random_base2(_SOBOL_DIGITS)


def _scattered(frame: Frame, axis: Axis, window: Array | None) -> tuple[Array, Array]:
    """Sobol points for all coordinates but the last, each drawn from a normal about its conditional mean."""
    p, dtype = len(frame.centre), frame.centre.dtype
    key = jax.random.key(jnp.asarray(axis.jitter).astype(jnp.int32))
    unit = (_sobol(p - 1).astype(dtype) + jax.random.uniform(key, (p - 1,), dtype)) % 1
    u, volumes = unit[:, :0], jnp.ones_like(unit[:, 0])
    for j in range(p - 1):
        mean, spread = lax.stop_gradient(frame.conditional(u))
        spread *= 1.3 if axis.heavy_tailed else 1  # So that the weights of a power tail stay moderate.
        low, high = (0.0, 1.0) if window is None else (jax.scipy.special.ndtr((end - mean) / spread) for end in window)
        z = jax.scipy.special.ndtri(jnp.clip(low + (high - low) * unit[:, j], epsilon(unit), 1 - epsilon(unit)))
        u = jnp.column_stack([u, mean + spread * z])
        volumes *= (high - low) * spread / jax.scipy.stats.norm.pdf(z)
    return u, volumes


def box_rule(
    law: Unimodal, axis: Axis, params: Array | None, kinks: Array, edge: Edge, ellipsoid: tuple[Array, Array]
) -> tuple[Array, Array]:
    """`ellipsoid` holds the centre, and the matrix that standardises. The steepest axis is the innermost."""
    (centre, inverse), p, planes = ellipsoid, law.width, edge.planes
    assert planes is not None
    axes = jnp.linalg.inv(inverse)
    params = None if params is None else jnp.append(params[0] + centre @ params[1:], params[1:] @ axes)
    order = jnp.arange(p) if params is None else jnp.argsort(jnp.abs(params[1:]))
    frame = Frame.of(law, centre, inverse[order], axes[:, order])
    window = jnp.stack([planes[0], planes[-1]]) if edge.bounded else None

    def score_cuts(u: Array, j: int) -> Array:
        """On the last axis, where the score bends. On the one before, where those planes leave the box."""
        if params is None or j < p - 2:
            return u[:, :0]
        slopes, faces = params[1:][order], planes[:0] if window is None else window
        targets = axis.score_breaks(kinks) if j == p - 1 else (kinks[:, None] - slopes[-1] * faces).ravel()
        steep = jnp.abs(slopes[j]) > epsilon(slopes) ** 0.5
        cuts = (targets - params[0] - (u @ slopes[:j])[:, None]) / jnp.where(steep, slopes[j], 1)
        return jnp.where(steep, cuts, lax.stop_gradient(planes[-1]))

    u, volumes = _scattered(frame, axis, window) if p > 3 else (centre[None, :0], jnp.ones_like(centre[:1]))
    for j in range(u.shape[1], p):
        fixed = jnp.tile(jnp.append(planes[1:-1] if edge.bounded else planes, frame.landmarks), (len(u), 1))
        v, lengths = axis.nodes(*frame.conditional(u), jnp.concatenate([fixed, score_cuts(u, j)], 1), window)
        u, volumes = jnp.column_stack([jnp.repeat(u, v.shape[1], 0), v.ravel()]), (volumes[:, None] * lengths).ravel()
    return frame.rule(u, volumes, jnp.linalg.slogdet(axes)[1], bounded=edge.bounded)
