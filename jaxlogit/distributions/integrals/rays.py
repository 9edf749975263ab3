"""The rule for more than two classes: nodes along rays from one centre.

With K classes an integrand varies along K − 1 scores at once, so no one axis suits it. The rays start at the centre of
the integrand's ellipsoids, which they then meet at right angles and at known distances. Without an ellipsoid they
start at the centre of the law. Up to three columns, their directions are a product rule on the sphere. Beyond that they
are quasi-random, and the rule is rough. But a plain loss of up to four classes needs rays only in the directions of its
scores, however many columns there are: see `score_space_rule`.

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

from ...numerics.linalg import identity, invert_lower
from ...numerics.quadrature import panels
from ..base import Edge
from ..laws import Unimodal
from .axis import Axis
from .frame import OUTSIDE
from .lattice import kronecker


class _Fineness(NamedTuple):
    """How closely the nodes lie.

    Attributes:
        panels: The number of panels along a ray, within the bulk of the law.
        rays: About how many rays there are.
        blur: The blur of a kink, in spreads of the law. It is about the distance between nodes.
        most_blur: The largest blur in log odds. Beyond it, the blur does more harm than the noise that it removes.
    """

    panels: int
    rays: int
    blur: float = 0
    most_blur: float = 0


MOST_DIMENSIONS = 3  # Up to here, the directions are a product rule.
# By the number of dimensions. At normal classes a few spreads apart, these give smooth integrals to about 1e-8,
_FOR_SMOOTH = {1: _Fineness(20, 2), 2: _Fineness(7, 160), 3: _Fineness(4, 2048)}
# and these give the first derivatives of integrals with kinks to 1e-4 or better.
_FOR_KINKS = {1: _Fineness(40, 2, 0.022, 0.1), 2: _Fineness(11, 320, 0.072, 0.2), 3: _Fineness(5, 4000, 0.11, 0.35)}
_FOR_MANY_COLUMNS = _Fineness(3, 4096, 0.2, 0.5)
# In two columns a heavy tail gets this many times the rays, since far out a boundary between classes is a thin ridge.
_MORE_RAYS_IF_HEAVY = 3
_MORE_BLUR_IF_HEAVY = 1.5  # The nodes of such a law lie further apart.
_MOST_RAYS_WITH_PAIRS = 2048  # Where each node has a pair for each further column, the columns share so many rays.
_LEAST_EXTENT = 1e-4  # Slopes that extend less than this in some direction, relative to their length, hardly do.
_ORDER = 10  # The nodes in a panel.
_REACH = 5.5  # From a normal law's typical radius √p. Less than 1e-11 of the probability lies further out.
# A heavy tail is laid out in the asinh of the radius. Its bulk ends at the first of these, and a panel at each other.
_FAR_BREAKS = np.array([3.3, 4.8, 7.5, 12, 20, np.inf])


def ray_rule(
    law: Unimodal,
    edge: Edge,
    ellipsoid: tuple[Array, Array],
    jitter: Array | float,
    slide: Array | float,
    *,
    has_kinks: bool,
) -> tuple[Array, Array]:
    """Return nodes (m, p) and their probabilities (m,) under an elliptical law.

    Args:
        law: The law of x.
        edge: Holds the ellipsoids' squared radii, and says whether the integrand is constant beyond the last.
        ellipsoid: The centre (p,) and the whitener (p, p) of the ellipsoids, or else of the law.
        jitter: 0 for the usual nodes, or another number for other nodes of the same quality.
        slide: How far to move the panels outwards, which changes no smooth integral.
        has_kinks: Whether the integrand has kinks, which need closer nodes.
    """
    centre, whitener = ellipsoid
    p = law.width
    fineness = (_FOR_KINKS if has_kinks else _FOR_SMOOTH).get(p, _FOR_MANY_COLUMNS)
    rays = fineness.rays * (_MORE_RAYS_IF_HEAVY if p == 2 and law.heavy_tailed and not edge.bounded else 1)
    radii = jnp.sqrt(edge.radii2) if edge.parts else centre[:0]
    if edge.bounded:
        fractions = _fractions(fineness.panels * 3 // 4, jitter, centre.dtype, slide)
        distances, lengths = panels(jnp.sort(jnp.append(radii[-1] * fractions, radii[:-1])), _ORDER)
    else:
        # In the whitened coordinates, the law lies this far from the centre and is at most this wide.
        distance = jnp.linalg.norm(lax.stop_gradient(whitener @ (law.centre - centre)))
        spread = jnp.linalg.norm(lax.stop_gradient(whitener @ law.root), 2)
        fractions = _fractions(fineness.panels, jitter, centre.dtype, slide)
        distances, lengths = _along_ray(law, p, fractions, distance, spread, radii)

    root = invert_lower(whitener)
    points, volumes = _on_rays(distances, lengths, p, rays, jitter)
    X = centre + points @ root.T
    weights = volumes * jnp.exp(law.log_density(X) + jnp.log(jnp.diagonal(root)).sum())
    if not edge.bounded:
        return X, weights
    outside = lax.stop_gradient(centre + OUTSIDE * root.sum(1))  # It takes the rest of the probability.
    return jnp.vstack([X, outside]), jnp.append(weights, 1 - weights.sum())


def score_space_rule(law: Unimodal, params: Array, jitter: Array | float, *, has_kinks: bool) -> tuple[Array, Array]:
    """Return nodes (m, p) and probabilities (m,) for f(scores)·(1, x), where `params` give two or three scores.

    The rays cover the whitened directions of the scores. In each other direction, a pair of nodes reproduces the
    variance. That is all that two derivatives in the params need, even where the scores span fewer directions.
    """
    scores = len(params)
    others = law.width - scores
    fineness = (_FOR_KINKS if has_kinks else _FOR_SMOOTH)[scores]
    rays = min(fineness.rays, _MOST_RAYS_WITH_PAIRS // others)
    points, weights = whitened_rule(law, scores, rays, jitter, fineness.panels)
    spreads = jnp.sqrt(others * law.variance_given((points**2).sum(1), scores))
    pairs = jnp.concatenate([identity(law.centre[scores:]), -identity(law.centre[scores:])])
    along = jnp.broadcast_to(points[:, None], (len(points), len(pairs), scores))
    whitened = jnp.concatenate([along, spreads[:, None, None] * pairs], -1).reshape(-1, law.width)
    X = law.centre + whitened @ (law.root @ _axes_along(params[:, 1:] @ law.root)).T
    return X, weights.repeat(len(pairs)) / len(pairs)


def _axes_along(slopes: Array) -> Array:
    """Return orthonormal columns (p, p), of which the first few span the rows of `slopes`, and move with them.

    A direction in which the slopes hardly extend stays put instead, since it has no derivative.
    """
    left, lengths, axes = jnp.linalg.svd(lax.stop_gradient(slopes))
    anchor = _LEAST_EXTENT * (1 + lengths[0])
    moving = (left.T @ slopes + anchor * axes[: len(slopes)]) / (lengths[:, None] + anchor)
    return jnp.linalg.qr(jnp.vstack([moving, axes[len(slopes) :]]).T).Q


def whitened_rule(
    law: Unimodal, dimensions: int, rays: int, jitter: Array | float, panel_count: int = 2
) -> tuple[Array, Array]:
    """Return nodes (m, dimensions) and their probabilities (m,) for some whitened coordinates of the law."""
    zero = jnp.zeros((), law.centre.dtype)
    fractions = _fractions(panel_count, jitter, zero.dtype)
    distances, lengths = _along_ray(law, dimensions, fractions, distance=zero, spread=zero + 1, cuts=law.centre[:0])
    points, volumes = _on_rays(distances, lengths, dimensions, rays, jitter)
    weights = volumes * jnp.exp(law.log_profile((points**2).sum(1), dimensions))
    return points, weights / weights.sum()


def kink_blur(law: Unimodal, params: Array, dimensions: int, jitter: Array | float) -> Array:
    """Return the width in log odds over which a loss of `params` must blur its kinks, on rays in so many dimensions."""
    whitened_slopes = jnp.pad(lax.stop_gradient(params[:, 1:] @ law.root), ((1, 0), (0, 0)))
    steepness = jnp.linalg.norm(whitened_slopes - whitened_slopes[:, None], axis=-1).max()
    fineness = _FOR_KINKS.get(dimensions, _FOR_MANY_COLUMNS)
    blur = fineness.blur * steepness * (_MORE_BLUR_IF_HEAVY if law.heavy_tailed else 1)
    # Other nodes get another blur too, so that the estimate of the error includes that of the blur.
    return jnp.minimum(blur, fineness.most_blur) * (1 + 0.15 * jitter)


def _fractions(count: int, jitter: Array | float, dtype: np.dtype, slide: Array | float = 0) -> Array:
    """Return the breaks of `count` panels from 0 to 1."""
    fractions = jnp.linspace(0, 1, count + 1, dtype=dtype) ** (1 + 0.1 * lax.stop_gradient(jitter))
    return fractions + slide * fractions * (1 - fractions)


def _along_ray(
    law: Unimodal, dimensions: int, fractions: Array, distance: Array, spread: Array, cuts: Array
) -> tuple[Array, Array]:
    """Return the distances (m,) of nodes along an endless ray, and the length (m,) that each stands for.

    Args:
        law: The law, whose tails decide how far the nodes go.
        dimensions: The number of coordinates.
        fractions: The breaks of the panels in the bulk of the law, from 0 to 1.
        distance: How far the law's centre is from the start of the ray.
        spread: The law's largest spread.
        cuts: Further distances (c,) at which a panel must end.
    """
    typical = math.sqrt(dimensions) * spread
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
    directions = ndtri(kronecker(max(count // 2, 2 * p), p + 1)[:, 1:])
    for _ in range(20):  # Whitening and normalising in turn soon gives unit vectors with exactly round second moments.
        directions = np.linalg.qr(directions).Q
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return np.concatenate([directions, -directions]), np.full(2 * len(directions), 0.5 / len(directions))
