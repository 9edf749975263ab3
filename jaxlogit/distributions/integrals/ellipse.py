"""Small rules for normal classes within an ellipsoid, in two coordinates and perhaps a radius."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...numerics.linalg import epsilon
from ...numerics.quadrature import chord, whole_chord
from ...numerics.special import chi2_cdf, normal_cdf, normal_pdf
from ..base import Edge
from ..ellipsoids import by_class
from ..rows import Rows
from .axis import PANEL_ORDER, REACH, SCORE_BREAKS, Axis
from .frame import OUTSIDE
from .normal_classes import NormalClasses

_CHORD_ORDER = 40  # For one panel that spans the whole density.
_AXIS = Axis(heavy_tailed=False, order=PANEL_ORDER)


def _whitened(classes: NormalClasses, edge: Edge) -> tuple[Array, Array, Array]:
    """The class means, and each class's location and whitener, in coordinates where the covariance is I."""
    whitener, (locations, whiteners) = classes.whitener, by_class(edge.parts)
    means, locations = ((points - classes.middle) @ whitener.T for points in (classes.means, locations))
    return means, locations, whiteners @ classes.root


def _rows(classes: NormalClasses, columns: Array, weights: Array) -> Rows:
    """Rows from whitened nodes (class, coordinate, ...). A radius that is left out is zero."""
    X = classes.middle + jnp.moveaxis(columns, 1, -1) @ classes.root.T[: columns.shape[1]]
    return classes.rows(X, weights)


class _HalfPlane(NamedTuple):
    """normal·(u, v) ≤ level."""

    normal: Array
    level: Array


class _Ellipse(NamedTuple):
    """An ellipsoid in coordinates (u, v, r) that are independent and standard for one class."""

    u: Array
    v: Array
    reach: Array  # Half its extent in u.
    shear: Array  # The middle of the chord at u + du lies at v + shear·du.
    width: Array  # Half the chord through the centre.
    depth: Array  # The largest r².

    @classmethod
    def of(cls, centre: Array, whitener: Array, radius2: Array, frame: Array) -> _Ellipse:
        """`frame` holds the unit vectors of u and v in its rows."""
        q = len(frame)
        factor, centre = whitener[:q, :q] @ frame.T, frame @ centre[:q]
        precision, depth = (factor.T @ factor) / radius2, radius2 / whitener[-1, -1] ** 2
        if q == 1:
            return cls(centre[0], 0 * depth, lax.rsqrt(precision[0, 0]), 0 * depth, depth, depth)
        shear = -precision[0, 1] / precision[1, 1]
        reach = lax.rsqrt(precision[0, 0] + shear * precision[0, 1])
        return cls(centre[0], centre[1], reach, shear, lax.rsqrt(precision[1, 1]), depth)

    def middle(self, u: Array) -> Array:
        return self.v + self.shear * (u - self.u)

    def crossings(self, normal: Array, level: Array) -> Array:
        """The u of the two points where the line normal·(u, v) = level meets the edge."""
        along, across = (normal[0] + normal[1] * self.shear) * self.reach, normal[1] * self.width
        gap, norm2 = level - normal[0] * self.u - normal[1] * self.v, along**2 + across**2
        meets = norm2 > gap**2
        half = jnp.where(meets, jnp.sqrt(jnp.where(meets, norm2 - gap**2, 1)), 0)
        return self.u + self.reach * (along * gap + across * jnp.stack([-half, half])) / norm2


def trimmed_score_rule(classes: NormalClasses, params: Array, kinks: Array, edge: Edge) -> Rows:
    """`score_rule` within each class's own ellipsoid, or within the union of two of one shape.

    The ellipsoid is cut into slices of equal score, and two nodes stand for each slice.
    """
    q, (means, locations, whiteners) = classes.width, _whitened(classes, edge)
    intercept, slopes = params[0] + classes.middle[:q] @ params[1:], params[1:] @ classes.root[:q, :q]
    spread = jnp.sqrt(slopes @ slopes)
    axis = slopes / spread
    frame = axis[None] if q == 1 else jnp.stack([axis, jnp.stack([-axis[1], axis[0]])])

    def piece(mean: Array, location: Array, whitener: Array, rival: Array | None = None) -> tuple[Array, Array]:
        """One class, in the part of one ellipsoid that is nearer to its centre than to the `rival`."""
        ellipse = _Ellipse.of(location - mean, whitener, edge.radius2, frame)
        cuts, plane = (_AXIS.score_breaks(kinks) - intercept - mean[:q] @ slopes) / spread, None
        if rival is not None:
            plane = _bisector(location - mean, rival - mean, whitener, frame)
            cuts = jnp.append(cuts, plane.level / plane.normal[0] if q == 1 else ellipse.crossings(*plane))
        follow = len(cuts) > len(SCORE_BREAKS)
        u, weights, cosine = chord(ellipse.u, ellipse.reach, _AXIS.breaks(cuts), _AXIS.order, follow=follow)
        columns, weights = mean[:q, None] + axis[:, None] * u, weights * normal_pdf(u)
        if q == 1:
            return columns, weights if plane is None else weights * (plane.normal[0] * u <= plane.level)
        # The nodes at v = ±1 carry the slice's probability and its first moment.
        mass, moment = _section(ellipse, u, cosine, plane, classes.radial_dimensions)
        sides = np.array([[-1], [1]], columns.dtype)
        return columns[:, None] + frame[1][:, None, None] * sides, weights * (mass + sides * moment) / 2

    def union(mean: Array) -> tuple[Array, Array]:
        return jax.vmap(piece, (None, 0, 0, 0), (1, 0))(mean, locations, whiteners, locations[::-1])

    if edge.union:
        return _rows(classes, *jax.vmap(union)(means))
    return _rows(classes, *jax.vmap(piece)(means, locations, whiteners))


def _bisector(own: Array, rival: Array, whitener: Array, frame: Array) -> _HalfPlane:
    """The points that are nearer to `own`."""
    q = len(frame)
    normal = frame @ (whitener.T @ whitener @ (rival - own))[:q]
    normal /= jnp.linalg.norm(normal)
    if q == 2:
        # At the model the bisector is parallel to the slices, where it has no chord to cut. A fixed
        # tiny tilt changes nothing to second order, since both ellipsoids hold its neighbourhood.
        tiny = 4 * epsilon(own) ** 0.5
        normal = normal.at[1].set(jnp.where(jnp.abs(normal[1]) < tiny, tiny * jnp.sign(normal[0]), normal[1]))
    return _HalfPlane(normal, normal @ frame @ (own + rival)[:q] / 2)


def _section(
    ellipse: _Ellipse, u: Array, cosine: Array, plane: _HalfPlane | None, radial_dimensions: int
) -> tuple[Array, Array]:
    """The integrals of 1 and of v over the ellipsoid's cross-section at each u, on this side of the plane."""
    middle, half = ellipse.middle(u), ellipse.width * cosine
    low, high = (jnp.full_like(u, end) for end in (-REACH, REACH))
    if plane is not None:
        cut = jnp.clip((plane.level - plane.normal[0] * u) / plane.normal[1], low, high)
        low, high = jnp.where(plane.normal[1] > 0, low, cut), jnp.where(plane.normal[1] > 0, cut, high)
    if not radial_dimensions:
        ends = middle - half, middle + half
        low, high = ends if plane is None else (jnp.clip(low, *ends), jnp.clip(high, *ends))
        return normal_cdf(high) - normal_cdf(low), normal_pdf(low) - normal_pdf(high)
    if plane is None:
        v, weights, inner = whole_chord(middle, half, REACH, radial_dimensions)
    else:
        v, weights, inner = chord(middle, half, jnp.stack([low, high], -1), _CHORD_ORDER, follow=True)
    weights *= normal_pdf(v) * chi2_cdf(ellipse.depth * (cosine[:, None] * inner) ** 2, radial_dimensions)
    return weights.sum(-1), (weights * v).sum(-1)


def ellipsoid_rule(classes: NormalClasses, edge: Edge) -> Rows:
    """Nodes for functions that are constant outside each class's ellipsoid.

    Inside, they must be smooth, and at most cubic in the squared radial coordinate.
    """
    q, radial_dimensions = classes.width, classes.radial_dimensions
    frame = jnp.asarray(np.eye(q, dtype=classes.root.dtype))

    def one_class(mean: Array, location: Array, whitener: Array) -> tuple[Array, Array]:
        ellipse = _Ellipse.of(location - mean, whitener, edge.radius2, frame)
        u, weights, cosine = whole_chord(ellipse.u, ellipse.reach, REACH, q - 1 + radial_dimensions)
        points, weights = [u], weights * normal_pdf(u)
        if q == 2:
            v, across, inner = whole_chord(ellipse.middle(u), ellipse.width * cosine, REACH, radial_dimensions)
            points, weights = [u[:, None], v], weights[:, None] * across * normal_pdf(v)
        if radial_dimensions:
            r, outward = _radial_rule(ellipse.depth * (cosine[:, None] * inner) ** 2, radial_dimensions)
            points, weights = [*points, r], weights * outward
        columns = jnp.stack([jnp.broadcast_to(point, weights.shape).ravel() for point in points]) + mean[:, None]
        return jnp.pad(columns, ((0, 0), (0, 1)), constant_values=OUTSIDE), jnp.append(weights, 1 - weights.sum())

    return _rows(classes, *jax.vmap(one_class)(*_whitened(classes, edge)))


def _radial_rule(limit: Array, df: int) -> tuple[Array, Array]:
    """Four radii and weights that are exact for cubics in r² ~ χ²(df) on r² ≤ limit."""
    shares = np.array([0.04, 0.3, 0.7, 0.96])  # About the Chebyshev points, which keep the weights small.
    wide = limit > epsilon(limit) ** 0.25  # Below this the moments are rounding noise.
    safe = jnp.where(wide, limit, 1)
    factors = np.cumprod([1, df, df + 2, df + 4], dtype=float)
    moments = jnp.stack([float(factors[k]) * chi2_cdf(safe, df + 2 * k) / safe**k for k in range(4)])
    interpolate = np.linalg.inv(np.vander(shares, increasing=True).T).astype(limit.dtype)
    weights = jnp.tensordot(interpolate, moments, 1) * wide
    return jnp.sqrt(shares.astype(limit.dtype)[:, None, None] * limit), weights
