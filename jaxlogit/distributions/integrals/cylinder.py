"""A rule for any smooth integrand: slices of equal score, and polar coordinates within each slice.

The nodes follow the kinks of the score and the surfaces of one family of ellipsoids, and the density is in the weights.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.stats import norm

from ...numerics.linalg import invert_lower
from ...numerics.quadrature import chord, panels
from ..base import Edge
from ..ellipsoids import by_class
from ..rows import Rows
from .classes import NormalClasses
from .ellipse import OUTSIDE, REACH
from .line import PANEL_ORDER, is_flat, merged_breaks, score_breaks
from .sobol import matched_normals

MAX_POLAR_WIDTH = 3  # Beyond, the directions within a slice would be too many to be exact.
# These integrate a weight such as 1/(1 + x²) to about 1e-7.
_RADIAL_PANELS, _RADIAL_ORDER, _ANGLES = 3, 12, 24
_CLUSTERED_ORDER = 20  # Nodes that crowd towards the ends of a panel leave fewer for its middle.


def _basis(direction: Array) -> Array:
    """An orthogonal matrix whose first column is along `direction`, by a reflection."""
    eye, unit = jnp.eye(len(direction), dtype=direction.dtype), direction / jnp.linalg.norm(direction)
    sign = jnp.where(unit[0] < 0, -1, 1)
    mirror = unit + sign * eye[0]
    return sign * (2 * jnp.outer(mirror, mirror) / (mirror @ mirror) - eye)


def _slices(mean: Array, spread: Array, cuts: Array, edge: Edge | None) -> tuple[Array, Array]:
    """Positions along the axis and their weights, for a class with this mean and spread there."""

    def breaks(cuts: Array) -> Array:
        centre, scale = lax.stop_gradient((mean, spread))
        return centre + scale * merged_breaks((cuts - centre) / scale)

    if edge is None or edge.radii2 is None:
        return panels(breaks(cuts), PANEL_ORDER)
    radii = jnp.sqrt(edge.radii2)
    if edge.bounded:
        inner = jnp.concatenate([cuts, -radii[:-1], radii[:-1]])
        return chord(0 * mean, radii[-1], breaks(inner), PANEL_ORDER, follow=True)[:2]
    return panels(breaks(jnp.concatenate([cuts, -radii, radii])), _CLUSTERED_ORDER, cluster=True)


@functools.cache
def _directions(dimensions: int) -> tuple[np.ndarray, float]:
    """Unit vectors in one or two dimensions, and the measure of each."""
    if dimensions == 1:
        return np.array([[-1.0], [1.0]]), 1.0
    angles = 2 * np.pi * np.arange(_ANGLES) / _ANGLES
    return np.column_stack([np.cos(angles), np.sin(angles)]), 2 * np.pi / _ANGLES


def _polar(t: Array, mean: Array, root: Array, edge: Edge | None) -> tuple[Array, Array]:
    """Points (slices, m, p − 1) in the slices and their areas, for a class with this mean and root across the axis."""
    offset, spread = lax.stop_gradient((jnp.linalg.norm(mean), jnp.linalg.norm(root, 2)))
    low, high = (
        jnp.full_like(t[:, None], end) for end in (jnp.maximum(offset - REACH * spread, 0), offset + REACH * spread)
    )
    surfaces = low[:, :0]
    if edge is not None and edge.radii2 is not None:
        room = edge.radii2 - t[:, None] ** 2
        surfaces = jnp.where(room > 0, jnp.sqrt(jnp.where(room > 0, room, 1)), 0)
        if edge.bounded:
            high, surfaces = jnp.clip(surfaces[:, -1:], low, high), surfaces[:, :-1]
    even = low + (high - low) * jnp.linspace(0, 1, _RADIAL_PANELS + 1, dtype=t.dtype)
    radii, weights = panels(jnp.sort(jnp.concatenate([even, jnp.clip(surfaces, low, high)], 1)), _RADIAL_ORDER)
    directions, measure = _directions(len(mean))
    points = radii[..., None, None] * directions.astype(t.dtype)
    areas = jnp.repeat(weights * radii ** (len(mean) - 1) * measure, len(directions), 1)
    return points.reshape(len(t), -1, len(mean)), areas


def cylinder_rule(classes: NormalClasses, params: Array | None, kinks: Array, edge: Edge | None) -> Rows:
    """Beyond `MAX_POLAR_WIDTH` there may be no edge, and only cubics across the score are exact."""
    p, fallback = classes.width, lax.stop_gradient(classes.params)
    scored = params is not None
    params = fallback if params is None else jnp.where(is_flat(classes, params), fallback, params)

    def one_class(mean: Array, centre: Array, whitener: Array) -> tuple[Array, Array]:
        """Nodes are x = centre + frame·u. There the ellipsoids are spheres, and the score depends on u₁ alone."""
        root = invert_lower(whitener)
        slopes = params[1:] @ root
        basis = _basis(slopes)
        frame, back = root @ basis, basis.T @ whitener
        own_mean, own_root = back @ (mean - centre), back @ classes.root
        cuts = (score_breaks(kinks) - params[0] - centre @ params[1:]) / jnp.linalg.norm(slopes)
        t, weights = _slices(own_mean[0], jnp.linalg.norm(own_root[0]), cuts if scored else cuts[:0], edge)

        if p > MAX_POLAR_WIDTH:
            across = jnp.asarray(matched_normals(p - 1), t.dtype)
            X = centre + t[:, None, None] * frame[:, 0] + across @ frame[:, 1:].T
            return X, jnp.repeat(weights * norm.pdf(t) / len(across), len(across))
        deviations, weights = t[:, None, None] * frame[:, 0], weights[:, None]
        if p > 1:
            across, areas = _polar(t, own_mean[1:], own_root[1:], edge)
            deviations, weights = deviations + across @ frame[:, 1:].T, weights * areas
        white = (centre - mean + deviations).reshape(-1, p) @ classes.whitener.T
        volume = (jnp.diagonal(root) / jnp.diagonal(classes.root)).prod() / (2 * math.pi) ** (p / 2)
        X, weights = centre + deviations.reshape(-1, p), weights.ravel() * volume * jnp.exp(-(white**2).sum(1) / 2)
        if edge is None or not edge.bounded:
            return X, weights
        outside = lax.stop_gradient(centre + OUTSIDE * frame[:, 0])
        return jnp.concatenate([X, outside[None]]), jnp.append(weights, 1 - weights.sum())

    frames = (classes.means, jnp.stack([classes.whitener] * 2)) if edge is None else by_class(edge.parts)
    return classes.rows(*jax.vmap(one_class)(classes.means, *frames))
