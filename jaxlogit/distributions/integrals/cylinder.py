"""The general rule: slices of equal score, with chords or polar coordinates within each slice.

The integrand is smooth, except at the kinks of a linear score and on some concentric ellipsoids of one shape. The rule
works in coordinates u in which those ellipsoids are spheres about the origin, and in which the score depends only on
the first coordinate t. A slice is the set of points with one value of t.

1. The axis of t is cut at the kinks, and at ±r for each sphere of radius r. Each of its nodes is a slice.
2. A sphere of radius r meets the slice at t in a sphere of radius √(r² − t²). With two columns the slice is a line,
   which is cut at those two points. With more, it is covered by rays from one point, called the pole, and each ray is
   cut where it crosses a sphere.
3. Each node's weight is the volume that it stands for, times the law's density.

The law need not be centred or round in u. Its ridge is the line through its conditional means in all the slices, and
the nodes of each slice are placed about the ridge.

If the edge is bounded, so that the integrand is constant beyond the last sphere, only the inside gets nodes. The union
of two ellipsoids takes two calls. Each covers the points that are nearer to its own centre than to the rival one.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...numerics.implicit import bisect
from ...numerics.linalg import epsilon, invert_lower
from ..base import Edge
from ..laws import Unimodal
from .axis import Axis
from .frame import Frame, root_or_zero
from .score_line import label_cuts, with_direction

_ANGLES = 16  # The rays in a slice of two dimensions. They are exact for harmonics below that order.
_MOST_FOR_DEGREE_5 = 12  # The most dimensions d for the rule of degree 5 on a sphere, which has 2d² directions.
# The pole stays within this share of the smallest radius. From nearer to a sphere, the distance to it would vary too
# sharply between rays.
_OFF_CENTRE = 0.5


class _Slicing(NamedTuple):
    """The coordinates u = rotationᵀ·whitener·(x − centre), in which the score is intercept + slope·t."""

    frame: Frame
    rotation: Array
    intercept: Array
    slope: Array


class _HalfSpace(NamedTuple):
    """The points that are nearer to the origin of u than to a rival centre: normal·u ≤ level, for a unit normal."""

    normal: Array
    level: Array

    def crossings(self, radius: Array) -> Array:
        """Return t (2,) for the first and the last slice in which the boundary meets the ball of this radius."""
        sine = self.normal[1] if len(self.normal) == 2 else root_or_zero(1 - self.normal[0] ** 2)
        half_extent = sine * root_or_zero(radius**2 - self.level**2)
        return self.normal[0] * self.level + jnp.stack([-half_extent, half_extent])


def cylinder_rule(
    law: Unimodal,
    axis: Axis,
    params: Array | None,
    kinks: Array,
    edge: Edge,
    ellipsoid: tuple[Array, Array],
    rival: Array | None = None,
    *,
    linear: bool = False,
    truth: Array | None = None,
) -> tuple[Array, Array]:
    """Return nodes (m, p) and their probabilities (m,) under the law.

    Args:
        law: The law of x.
        axis: How nodes are placed along each axis and ray.
        params: The intercept and slopes (p + 1,) of the score along which the integrand varies, if there is one.
        kinks: The scores at which the integrand bends.
        edge: Holds the ellipsoids' squared radii, and says whether the integrand is constant beyond the last.
        ellipsoid: The centre (p,) and the whitener (p, p) of the ellipsoids.
        rival: Another centre (p,). If it is given, the points that are nearer to it get no probability.
        linear: Whether the integrand is linear in x between the spheres of each slice, so that fewer rays will do.
        truth: The params of the logistic model that gives the labels, if those need cuts of their own.
    """
    centre, whitener = ellipsoid
    p = law.width
    root = invert_lower(whitener)
    slicing = _slicing(law, params, centre, whitener, root, tilted=rival is not None)
    frame = slicing.frame
    radii = jnp.sqrt(edge.radii2) if edge.parts else kinks[:0]

    # Collect the values of t at which the integral over a slice is not smooth, or changes quickly.
    cuts = [kinks[:0] if params is None else (axis.score_breaks(kinks) - slicing.intercept) / slicing.slope]
    cuts += [sign * (radii[:-1] if edge.bounded else radii) for sign in (-1, 1)]
    cuts.append(frame.landmark_cuts(centre[None, :0])[0])
    own_side = None
    if rival is not None:
        rival_in_u = slicing.rotation.T @ whitener @ (rival - centre)
        own_side = _HalfSpace(rival_in_u / jnp.linalg.norm(rival_in_u), jnp.linalg.norm(rival_in_u) / 2)
        cuts.append(own_side.crossings(radii[-1]))
    if frame.follows_landmarks and p == 2 and edge.bounded:
        cuts.append(_steep_cuts(frame, radii[-1], own_side))
    if not edge.complete and edge.parts:
        cuts.append(_grazing_cuts(frame, radii[-1]))
    if edge.curve is not None:
        cuts.append(_curve_cuts(slicing, edge.curve, radii))
    truth_in_u = None
    if truth is not None:
        truth_in_u = jnp.append(truth[0] + centre @ truth[1:], truth[1:] @ frame.axes)
        cuts.append(_cuts_for_labels(frame, axis, truth_in_u))

    t, volumes = _slices(frame, axis, jnp.concatenate(cuts), radii, edge.bounded)
    u = t[:, None, None]
    if p > 1:
        slice_radii = _slice_radii(slicing, t, radii, edge.curve)
        if p == 2:
            others, sizes = _chord_nodes(frame, axis, t, slice_radii, edge.bounded, own_side, truth_in_u)
        else:
            others, sizes = _polar_nodes(frame, axis, t, slice_radii, edge.bounded, linear)
        u = jnp.concatenate([jnp.broadcast_to(u, (*sizes.shape, 1)), others], -1)
        volumes = volumes[:, None] * sizes
    if own_side is not None:
        volumes = volumes.ravel() * (u @ own_side.normal <= own_side.level).ravel()
    return frame.rule(u, volumes, jnp.log(jnp.diagonal(root)).sum(), bounded=edge.bounded and rival is None)


def _slicing(
    law: Unimodal, params: Array | None, centre: Array, whitener: Array, root: Array, *, tilted: bool
) -> _Slicing:
    """Choose the coordinates u. `root` is the inverse of `whitener`. Without a score, t has an arbitrary direction."""
    _, directed = with_direction(law, jnp.zeros(law.width + 1, centre.dtype) if params is None else params)
    slopes = directed[1:] @ root
    # At a symmetric population the plane between two centres is parallel to the slices, and would cut none of them.
    # So with a rival the slices are tilted very slightly.
    tilt = 4 * epsilon(slopes) ** 0.5 * jnp.roll(slopes, 1).at[0].multiply(-1) if tilted else 0
    rotation = _orthogonal_basis(slopes + tilt)
    frame = Frame.of(law, centre, rotation.T @ whitener, root @ rotation)
    return _Slicing(frame, rotation, intercept=directed[0] + centre @ directed[1:], slope=jnp.linalg.norm(slopes))


def _orthogonal_basis(direction: Array) -> Array:
    """Return an orthogonal matrix whose first column is along `direction`, by a Householder reflection."""
    eye = jnp.eye(len(direction), dtype=direction.dtype)
    unit = direction / jnp.linalg.norm(direction)
    sign = jnp.where(unit[0] < 0, -1, 1)  # With this sign the next sum cannot cancel.
    mirror = unit + sign * eye[0]
    return sign * (2 * jnp.outer(mirror, mirror) / (mirror @ mirror) - eye)


def _grazing_cuts(frame: Frame, radius: Array) -> Array:
    """Return t (6,) where the law's ridge nears, meets and leaves the sphere, on its way in and on its way out.

    If the ellipsoid is long and thin, the probability within it changes abruptly there.
    """
    direction = frame.root[:, 0] / frame.root[0, 0]  # The ridge moves so far for each unit of t.
    spread = jnp.linalg.norm(frame.root[1:, 1:])  # Of the law about its ridge.
    radii = radius + spread * jnp.array([-3, 0, 3], radius.dtype)
    to_nearest = -(frame.mean @ direction) / (direction @ direction)  # In t, to the ridge's point nearest the origin.
    half_chords2 = radii**2 - ((frame.mean + to_nearest * direction) ** 2).sum()
    half_extents = root_or_zero(half_chords2 / (direction @ direction))
    return lax.stop_gradient(frame.mean[0] + to_nearest + jnp.concatenate([-half_extents, half_extents]))


def _steep_cuts(frame: Frame, radius: Array, own_side: _HalfSpace | None) -> Array:
    """Return t where the ends of the slices pass the quantiles of a user's density of two columns.

    The density may be steep there, and the integral over a slice then changes abruptly.
    """
    planes = [_HalfSpace(normal, levels) for normal, levels in zip(*frame.landmark_planes(), strict=True)]
    cuts = [plane.crossings(radius).ravel() for plane in planes]
    if own_side is not None:
        cuts.append(frame.landmarks_on_line(*own_side))
    return lax.stop_gradient(jnp.concatenate(cuts))


def _curve_cuts(slicing: _Slicing, curve: Callable[[Array], Array], radii: Array) -> Array:
    """Return t (2,) where the curved surface ‖u‖² = curve(score) meets the axis, to either side of the origin."""
    _, _, intercept, slope = slicing

    def meeting(sign: Array) -> Array:
        return sign * bisect(lambda t: t**2 - curve(intercept + sign * slope * t), 0 * slope, 1.01 * radii[-1])

    return jax.vmap(meeting)(jnp.array([-1, 1], slope.dtype))


def _cuts_for_labels(frame: Frame, axis: Axis, truth: Array) -> Array:
    """Return the values of t that resolve the change of label, whose log odds are truth·(1, u)."""
    whitened_slopes = truth[1:] @ frame.root
    middle = truth[0] + truth[1:] @ frame.mean
    standardised = label_cuts(axis, middle, whitened_slopes[0], jnp.linalg.norm(whitened_slopes[1:]))
    return lax.stop_gradient(frame.mean[0] + frame.root[0, 0] * standardised)


def _slices(frame: Frame, axis: Axis, cuts: Array, radii: Array, bounded: bool) -> tuple[Array, Array]:
    """Return t (slices,) for each slice, and the thickness (slices,) that it stands for."""
    p = len(frame.centre)
    mean, spread = frame.conditional(cuts[:0])
    if bounded and p > 1 and len(radii) == 1:
        return axis.diameter(mean, spread, cuts, radii[-1])
    window = jnp.stack([-radii[-1], radii[-1]]) if bounded else None
    return axis.nodes(mean, spread, cuts, window, cluster=p == 2 and len(radii) > 0)


def _slice_radii(slicing: _Slicing, t: Array, radii: Array, curve: Callable[[Array], Array] | None) -> Array:
    """Return the radius (slices, surfaces) of each surface within each slice. It is 0 if they do not meet."""
    radii2 = radii**2 + 0 * t[:, None]
    if curve is not None:
        radii2 = jnp.concatenate([curve(slicing.intercept + slicing.slope * t)[:, None], radii2], 1)
    return root_or_zero(radii2 - t[:, None] ** 2)


def _chord_nodes(
    frame: Frame,
    axis: Axis,
    t: Array,
    slice_radii: Array,
    bounded: bool,
    own_side: _HalfSpace | None,
    truth: Array | None,
) -> tuple[Array, Array]:
    """Return the second of two coordinates (slices, m, 1), and the length (slices, m) that each node stands for."""
    window = jnp.concatenate([-slice_radii[:, -1:], slice_radii[:, -1:]], 1) if bounded else None
    inner = slice_radii[:, :-1] if bounded else slice_radii
    cuts = [-inner, inner, frame.landmark_cuts(t[:, None])]
    if own_side is not None:
        cuts.append((own_side.level - own_side.normal[0] * t[:, None]) / own_side.normal[1])
    if truth is not None:
        cuts.append(label_cuts(axis, truth[0] + truth[1] * t, truth[2]))
    mean, spread = frame.conditional(t[:, None])
    values, lengths = axis.nodes(mean, spread, jnp.concatenate(cuts, 1), window)
    return values[..., None], lengths


def _polar_nodes(
    frame: Frame, axis: Axis, t: Array, slice_radii: Array, bounded: bool, linear: bool
) -> tuple[Array, Array]:
    """Return the d = p − 1 coordinates after t (slices, m, d), and the volume (slices, m) that each node stands for.

    Each node is pole + distance·ray. The rays start on or near the law's ridge, are evenly spread in the law's own
    metric, and stay so as the frame moves. So the density hardly varies between them. They are turned at random in
    each slice.
    """
    d = len(frame.centre) - 1
    standardised_t = (t - frame.mean[0]) / frame.root[0, 0]
    slice_root = frame.root[1:, 1:]  # The Cholesky factor of the law's scatter within a slice.
    unit_vectors, shares = _sphere_rule(d, linear)
    key = jax.random.key(jnp.asarray(axis.jitter).astype(jnp.int32))
    directions = unit_vectors.astype(t.dtype) @ jax.random.orthogonal(key, d, (len(t),), t.dtype)  # (slices, rays, d)
    ridge = frame.mean[1:] + standardised_t[:, None] * frame.root[1:, 0]
    pole = _pole(ridge, slice_radii)
    rays = directions @ slice_root.T

    # Say about where the probability lies on each ray. The sums with zero give each slice and ray its own value.
    ridge_from_pole = (ridge - pole) @ invert_lower(slice_root).T
    spread = (frame.law.widening(standardised_t**2, 1) + 0 * standardised_t)[:, None] + 0 * directions[..., 0]
    typical = jnp.maximum((directions * ridge_from_pole[:, None]).sum(-1), 0) + math.sqrt(d - 1) * spread

    crossings = _ray_crossings(pole, rays, slice_radii)
    if bounded:
        end = crossings[..., -1]
        cuts = crossings[..., :-1]
    else:
        end = jnp.full_like(spread, epsilon(t) ** -2)  # The axis itself stops where the density is negligible.
        cuts = crossings
    distances, lengths = axis.nodes(typical, spread, cuts, window=jnp.stack([0 * end, end], -1))

    # This is the area of the unit sphere, times the determinant of the map from directions to rays.
    area = 2 * math.pi ** (d / 2) / math.gamma(d / 2) * jnp.diagonal(slice_root).prod()
    volumes = area * lengths * distances ** (d - 1) * shares.astype(t.dtype)[:, None]
    points = pole[:, None, None] + distances[..., None] * rays[:, :, None]
    return points.reshape(len(t), -1, d), volumes.reshape(len(t), -1)


def _pole(ridge: Array, slice_radii: Array) -> Array:
    """Return the point (slices, d) of each slice that is nearest to the `ridge` and well inside every sphere."""
    if not slice_radii.shape[1]:
        return ridge
    limit = _OFF_CENTRE * slice_radii.min(1)
    distance = jnp.sqrt((ridge**2).sum(1) + epsilon(ridge))
    return ridge * jnp.where(distance < limit, 1, limit / distance)[:, None]


def _ray_crossings(pole: Array, rays: Array, slice_radii: Array) -> Array:
    """Return the distances (slices, rays, surfaces) that solve ‖pole + distance·ray‖ = radius, and are not negative."""
    length2 = (rays**2).sum(-1, keepdims=True)
    along = (rays * pole[:, None]).sum(-1, keepdims=True) / length2
    return root_or_zero(along**2 + (slice_radii**2 - (pole**2).sum(1, keepdims=True))[:, None] / length2) - along


@functools.cache
def _sphere_rule(d: int, linear: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return unit vectors (rays, d) and shares (rays,) that average a function over the sphere.

    A circle gets equal angles. Otherwise the rule has the 2d axes and the diagonals between each pair of them, and is
    exact for polynomials of degree 5. The axes' shares are then negative if d > 4. In many dimensions, or in more than
    four for a `linear` integrand, it has only the axes, and is exact to degree 3.
    """
    if d == 2:
        angles = 2 * np.pi * np.arange(_ANGLES) / _ANGLES
        return np.column_stack([np.cos(angles), np.sin(angles)]), np.full(_ANGLES, 1 / _ANGLES)
    axes = np.concatenate([np.eye(d), -np.eye(d)])
    if d > _MOST_FOR_DEGREE_5 or (linear and d > 4):
        return axes, np.full(2 * d, 1 / (2 * d))
    diagonals = np.array([a + b for a, b in itertools.combinations(axes, 2) if a @ b == 0]) / math.sqrt(2)
    shares = np.append(np.full(2 * d, (4 - d) / 2), np.ones(len(diagonals))) / (d * (d + 2))
    return np.concatenate([axes, diagonals]), shares
