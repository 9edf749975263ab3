"""The rule for more than two classes: nodes along rays from one centre.

With K classes an integrand varies along K − 1 scores at once, so no one axis suits it. The rays start at the centre of
the integrand's ellipsoids, which they then meet at right angles and at known distances. Without an ellipsoid they
start at the centre of the law. Up to three columns, their directions are a product rule on the sphere. Beyond that they
are quasi-random, and the rule is rough.

The nodes do not follow the kinks of a loss, which are curved surfaces here. On such nodes, second derivatives would
miss the motion of a kink. So the loss is asked to *blur* each kink over the distance between nodes, in a way that
changes an integral only in the eighth order of that distance: see `blurred_step`.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
lazy from scipy.special import ndtri  # Lazy, since it takes longer to import than the package.

from ...numerics.linalg import invert_lower
from ...numerics.quadrature import panels
from ..base import Edge
from ..laws import Unimodal
from .axis import Axis
from .frame import OUTSIDE
from .lattice import kronecker


class Fineness(NamedTuple):
    """How closely the nodes lie.

    Attributes:
        panels: The number of panels along a ray, within the bulk of the law.
        rays: About how many rays there are.
        spacing: The typical distance between nodes that this gives, in spreads of the law.
    """

    panels: int
    rays: int
    spacing: float


# By the number of columns. With class means up to four spreads apart, these give smooth integrals to about 1e-8.
_FINENESS = {1: Fineness(40, 2, 0.02), 2: Fineness(10, 256, 0.07), 3: Fineness(4, 2048, 0.2)}
_FINENESS_BEYOND = Fineness(3, 1024, 0.2)
_ORDER = 10  # The nodes in a panel.
_REACH = 5.5  # From a normal law's typical radius √p. Less than 1e-11 of the probability lies further out.
# A heavy tail is laid out in the asinh of the radius. Its bulk ends at the first of these, and a panel at each other.
_FAR_BREAKS = np.array([3.3, 4.8, 7.5, 12, 20, np.inf])
# The blur of a kink, in typical changes of a score from one node to the next. Less would leave noise in derivatives.
_BLUR = 0.7
_MOST_BLUR = 0.6  # In log odds. Beyond this, the blur itself does more harm than that noise.


def ray_rule(law: Unimodal, edge: Edge, ellipsoid: tuple[Array, Array], jitter: Array | float) -> tuple[Array, Array]:
    """Return nodes (m, p) and their probabilities (m,) under an elliptical law.

    Args:
        law: The law of x.
        edge: Holds the ellipsoids' squared radii, and says whether the integrand is constant beyond the last.
        ellipsoid: The centre (p,) and the whitener (p, p) of the ellipsoids, or else of the law.
        jitter: 0 for the usual nodes, or another number for other nodes of the same quality.
    """
    centre, whitener = ellipsoid
    p = law.width
    fineness = _FINENESS.get(p, _FINENESS_BEYOND)
    radii = jnp.sqrt(edge.radii2) if edge.parts else centre[:0]
    if edge.bounded:
        fractions = _fractions(fineness.panels * 3 // 4, jitter, centre.dtype)
        distances, lengths = panels(jnp.sort(jnp.append(radii[-1] * fractions, radii[:-1])), _ORDER)
    else:
        # In the whitened coordinates, the law lies this far from the centre and is at most this wide.
        distance = jnp.linalg.norm(lax.stop_gradient(whitener @ (law.centre - centre)))
        spread = jnp.linalg.norm(lax.stop_gradient(whitener @ law.root), 2)
        distances, lengths = _along_ray(law, p, fineness.panels, jitter, distance, spread, radii)

    root = invert_lower(whitener)
    points, volumes = _on_rays(distances, lengths, p, fineness.rays, jitter)
    X = centre + points @ root.T
    weights = volumes * jnp.exp(law.log_density(X) + jnp.log(jnp.diagonal(root)).sum())
    if not edge.bounded:
        return X, weights
    outside = lax.stop_gradient(centre + OUTSIDE * root.sum(1))  # It takes the rest of the probability.
    return jnp.vstack([X, outside]), jnp.append(weights, 1 - weights.sum())


def whitened_rule(law: Unimodal, dimensions: int, rays: int, jitter: Array | float) -> tuple[Array, Array]:
    """Return rough nodes (m, dimensions) and their probabilities (m,) for some whitened coordinates of the law."""
    zero = jnp.zeros((), law.centre.dtype)
    distances, lengths = _along_ray(law, dimensions, 2, jitter, distance=zero, spread=zero + 1, cuts=law.centre[:0])
    points, volumes = _on_rays(distances, lengths, dimensions, rays, jitter)
    weights = volumes * jnp.exp(law.log_profile((points**2).sum(1), dimensions))
    return points, weights / weights.sum()


def kink_blur(law: Unimodal, params: Array, jitter: Array | float) -> Array:
    """Return the width in log odds over which a loss of these `params` (K − 1, p + 1) must blur its kinks."""
    whitened_slopes = jnp.pad(lax.stop_gradient(params[:, 1:] @ law.root), ((1, 0), (0, 0)))
    steepness = jnp.linalg.norm(whitened_slopes - whitened_slopes[:, None], axis=-1).max()
    spacing = _FINENESS.get(law.width, _FINENESS_BEYOND).spacing
    # Other nodes get another blur too, so that the estimate of the error includes that of the blur.
    return jnp.minimum(_BLUR * spacing * steepness, _MOST_BLUR) * (1 + 0.15 * jitter)


def _fractions(count: int, jitter: Array | float, dtype: np.dtype) -> Array:
    """Return the breaks of `count` panels from 0 to 1."""
    return jnp.linspace(0, 1, count + 1, dtype=dtype) ** (1 + 0.1 * lax.stop_gradient(jitter))


def _along_ray(
    law: Unimodal, dimensions: int, count: int, jitter: Array | float, distance: Array, spread: Array, cuts: Array
) -> tuple[Array, Array]:
    """Return the distances (m,) of nodes along an endless ray, and the length (m,) that each stands for.

    Args:
        law: The law, whose tails decide how far the nodes go.
        dimensions: The number of coordinates.
        count: The number of panels for the bulk of the law.
        jitter: Moves the breaks that mark no edge.
        distance: How far the law's centre is from the start of the ray.
        spread: The law's largest spread.
        cuts: Further distances (c,) at which a panel must end.
    """
    typical = math.sqrt(dimensions) * spread
    fractions = _fractions(count, jitter, spread.dtype)
    if not law.heavy_tailed:
        start = jnp.maximum(typical - _REACH * spread - distance, 0)
        end = typical + _REACH * spread + distance
        return panels(jnp.sort(jnp.append(start + (end - start) * fractions, cuts)), _ORDER)
    unit = typical + distance
    far_breaks = np.minimum(_FAR_BREAKS, Axis(True, _ORDER).reach(spread)).astype(spread.dtype)
    breaks = jnp.concatenate([far_breaks[0] * fractions, far_breaks[1:], jnp.arcsinh(cuts / unit)])
    nodes, lengths = panels(jnp.sort(breaks), _ORDER)
    return unit * jnp.sinh(nodes), unit * jnp.cosh(nodes) * lengths


def _on_rays(distances: Array, lengths: Array, p: int, rays: int, jitter: Array | float) -> tuple[Array, Array]:
    """Place nodes at these distances (m,) on each ray. Return the points (n, p), and the volume (n,) of each.

    The directions are turned at random for each distance, so that the errors of neighbouring spheres do not add up.
    """
    directions, shares = (jnp.asarray(part, distances.dtype) for part in _sphere(p, rays))
    key = jax.random.key(jnp.asarray(jitter).astype(jnp.int32))
    turned = directions @ jax.random.orthogonal(key, p, distances.shape, distances.dtype)
    log_area = math.log(2) + p / 2 * math.log(math.pi) - math.lgamma(p / 2)  # That of the unit sphere.
    shell_volumes = lengths * jnp.exp(log_area + (p - 1) * jnp.log(distances))
    return (distances[:, None, None] * turned).reshape(-1, p), jnp.outer(shell_volumes, shares).ravel()


@functools.cache
def _sphere(p: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return about `count` unit vectors (rays, p), and shares (rays,) that average a function over the sphere."""
    if p == 2:
        angles = 2 * np.pi * np.arange(count) / count
        return np.column_stack([np.cos(angles), np.sin(angles)]), np.full(count, 1 / count)
    if p == 3:  # Circles of latitude at the nodes of Gauss's rule.
        heights, weights = np.polynomial.legendre.leggauss(round(math.sqrt(count / 2)))
        circle, shares = _sphere(2, 2 * len(heights))
        circles = (np.sqrt(1 - heights**2)[:, None, None] * circle).reshape(-1, 2)
        return np.column_stack([circles, heights.repeat(len(circle))]), np.outer(weights / 2, shares).ravel()
    normal = ndtri(kronecker(count // 2, p + 1)[:, 1:])
    directions = normal / np.linalg.norm(normal, axis=1, keepdims=True)
    return np.concatenate([directions, -directions]), np.full(2 * len(directions), 0.5 / len(directions))
