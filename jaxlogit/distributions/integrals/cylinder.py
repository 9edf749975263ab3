"""A rule for any smooth integrand: slices of equal score, with chords or polar coordinates within each slice.

The nodes follow the kinks of the score and the surfaces of one family of ellipsoids, and the density is in the weights.
"""

import functools
import itertools
import math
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

_ANGLES = 16  # On a circle. They are exact for harmonics below that order.
_OFF_CENTRE = 0.5  # Of a radius. From nearer to a surface, the distance to it varies too sharply between rays.
_MOST_FOR_DEGREE_5 = 12  # Dimensions. Such a rule has twice their square of directions.


def _basis(direction: Array) -> Array:
    """An orthogonal matrix whose first column is along `direction`, by a reflection."""
    eye, unit = jnp.eye(len(direction), dtype=direction.dtype), direction / jnp.linalg.norm(direction)
    sign = jnp.where(unit[0] < 0, -1, 1)
    mirror = unit + sign * eye[0]
    return sign * (2 * jnp.outer(mirror, mirror) / (mirror @ mirror) - eye)


@functools.cache
def _sphere(d: int, linear: bool) -> tuple[np.ndarray, np.ndarray]:
    """Unit vectors and their shares: a circle, or a rule of degree 5, or of degree 3 for a `linear` integrand."""
    if d == 2:
        angles = 2 * np.pi * np.arange(_ANGLES) / _ANGLES
        return np.column_stack([np.cos(angles), np.sin(angles)]), np.full(_ANGLES, 1 / _ANGLES)
    axes = np.concatenate([np.eye(d), -np.eye(d)])
    if d > _MOST_FOR_DEGREE_5 or (linear and d > 4):
        return axes, np.full(2 * d, 1 / (2 * d))
    pairs = np.array([a + b for a, b in itertools.combinations(axes, 2) if a @ b == 0]) / math.sqrt(2)
    return np.concatenate([axes, pairs]), np.append(np.full(2 * d, (4 - d) / 2), np.ones(len(pairs))) / (d * (d + 2))


class _Rival(NamedTuple):
    """The points that are nearer to the frame's centre than to another: normal·u ≤ level."""

    normal: Array
    level: Array

    def crossings(self, radius: Array) -> Array:
        """The first and the last slice in which the plane meets the ball."""
        across = self.normal[1] if len(self.normal) == 2 else root_or_zero(1 - self.normal[0] ** 2)
        half = across * root_or_zero(radius**2 - self.level**2)
        return self.normal[0] * self.level + jnp.stack([-half, half])


def _grazing(frame: Frame, radius: Array) -> Array:
    """The slices in which the law's ridge nears, meets and leaves the surface. On a long one, that is abrupt."""
    along, across = frame.root[:, 0] / frame.root[0, 0], jnp.linalg.norm(frame.root[1:, 1:])
    radii, nearest = radius + across * jnp.array([-3, 0, 3], radius.dtype), -(frame.mean @ along) / (along @ along)
    half = root_or_zero((radii**2 - ((frame.mean + nearest * along) ** 2).sum()) / (along @ along))
    return lax.stop_gradient(frame.mean[0] + nearest + jnp.concatenate([-half, half]))


def _chords(
    frame: Frame, axis: Axis, t: Array, surfaces: Array, bounded: bool, rival: _Rival | None, truth: Array | None
) -> tuple[Array, ...]:
    """The second of two coordinates (slices, m, 1), and its lengths."""
    window = jnp.concatenate([-surfaces[:, -1:], surfaces[:, -1:]], 1) if bounded else None
    inner = surfaces[:, :-1] if bounded else surfaces
    cuts = [-inner, inner] + ([] if rival is None else [(rival.level - rival.normal[0] * t[:, None]) / rival.normal[1]])
    if truth is not None:
        cuts.append(label_cuts(axis, truth[0] + truth[1] * t, truth[2]))
    v, lengths = axis.nodes(*frame.conditional(t[:, None]), jnp.concatenate(cuts, 1), window)
    return v[..., None], lengths


def _pole(ridge: Array, surfaces: Array) -> Array:
    """In each slice, the point nearest to the law's `ridge` (slices, d) that is well inside every surface."""
    if not surfaces.shape[1]:
        return ridge
    room, distance = _OFF_CENTRE * surfaces.min(1), jnp.sqrt((ridge**2).sum(1) + epsilon(ridge))
    return ridge * jnp.where(distance < room, 1, room / distance)[:, None]


def _polar(frame: Frame, axis: Axis, t: Array, surfaces: Array, bounded: bool, linear: bool) -> tuple[Array, ...]:
    """The other coordinates (slices, m, p − 1), and their volumes.

    The rays start on the law's ridge, are evenly spread in its own metric, and stay so as the frame moves. So the
    density hardly varies between them. They are turned at random in each slice.
    """
    d, white, own = len(frame.centre) - 1, (t - frame.mean[0]) / frame.root[0, 0], frame.root[1:, 1:]
    (directions, shares), key = _sphere(d, linear), jax.random.key(jnp.asarray(axis.jitter).astype(jnp.int32))
    turned = directions.astype(t.dtype) @ jax.random.orthogonal(key, d, (len(t),), t.dtype)
    ridge = frame.mean[1:] + white[:, None] * frame.root[1:, 0]
    pole, rays = _pole(ridge, surfaces), turned @ own.T

    offsets = (ridge - pole) @ invert_lower(own).T
    spread = (frame.law.widening(white**2, 1) + 0 * white)[:, None] + 0 * turned[..., 0]
    typical = jnp.maximum((turned * offsets[:, None]).sum(-1), 0) + math.sqrt(d - 1) * spread
    length2 = (rays**2).sum(-1, keepdims=True)
    along = (rays * pole[:, None]).sum(-1, keepdims=True) / length2
    crossed = root_or_zero(along**2 + (surfaces**2 - (pole**2).sum(1, keepdims=True))[:, None] / length2) - along
    top, cuts = (crossed[..., -1], crossed[..., :-1]) if bounded else (jnp.full_like(spread, epsilon(t) ** -2), crossed)
    radii, lengths = axis.nodes(typical, spread, cuts, jnp.stack([0 * top, top], -1))

    area = 2 * math.pi ** (d / 2) / math.gamma(d / 2) * jnp.diagonal(own).prod()
    volumes = area * lengths * radii ** (d - 1) * shares.astype(t.dtype)[:, None]
    points = pole[:, None, None] + radii[..., None] * rays[:, :, None]
    return points.reshape(len(t), -1, d), volumes.reshape(len(t), -1)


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
    """About the centre and whitener in `ellipsoid`. With a `rival` centre, only for the points nearer to that one.

    `truth` holds the params that give the labels, if those need following too.
    """
    (centre, whitener), p = ellipsoid, law.width
    root = invert_lower(whitener)
    guide = with_direction(law, jnp.zeros(p + 1, centre.dtype) if params is None else params)[1]
    slopes = guide[1:] @ root
    # At a symmetric population the plane between two centres is parallel to the slices, and would cut none.
    tilt = 0 if rival is None else 4 * epsilon(slopes) ** 0.5 * jnp.roll(slopes, 1).at[0].multiply(-1)
    basis = _basis(slopes + tilt)
    frame, plane = Frame.of(law, centre, basis.T @ whitener, root @ basis), None
    intercept, slope = guide[0] + centre @ guide[1:], jnp.linalg.norm(slopes)

    radii = jnp.sqrt(edge.radii2) if edge.parts else kinks[:0]
    cuts = [kinks[:0] if params is None else (axis.score_breaks(kinks) - intercept) / slope]
    cuts += [sign * (radii[:-1] if edge.bounded else radii) for sign in (-1, 1)]
    cuts.append(frame.landmarks)
    if rival is not None:
        apart = basis.T @ whitener @ (rival - centre)
        plane = _Rival(apart / jnp.linalg.norm(apart), jnp.linalg.norm(apart) / 2)
        cuts.append(plane.crossings(radii[-1]))
    if not edge.complete and edge.parts:
        cuts.append(_grazing(frame, radii[-1]))
    if (curve := edge.curve) is not None:  # Where the curved surface meets the axis.

        def meeting(sign: Array) -> Array:
            return sign * bisect(lambda t: t**2 - curve(intercept + sign * slope * t), 0 * slope, 1.01 * radii[-1])

        cuts.append(jax.vmap(meeting)(jnp.array([-1, 1], slope.dtype)))

    if truth is not None:
        truth = jnp.append(truth[0] + centre @ truth[1:], truth[1:] @ frame.axes)
        white = truth[1:] @ frame.root
        standard = label_cuts(axis, truth[0] + truth[1:] @ frame.mean, white[0], jnp.linalg.norm(white[1:]))
        cuts.append(lax.stop_gradient(frame.mean[0] + frame.root[0, 0] * standard))

    mean, spread = frame.conditional(kinks[:0])
    if edge.bounded and p > 1 and len(radii) == 1:
        t, volumes = axis.diameter(mean, spread, jnp.concatenate(cuts), radii[-1])
    else:
        window = jnp.stack([-radii[-1], radii[-1]]) if edge.bounded else None
        t, volumes = axis.nodes(mean, spread, jnp.concatenate(cuts), window, cluster=p == 2 and len(radii) > 0)

    u = t[:, None, None]
    if p > 1:
        surfaces = radii**2 + 0 * t[:, None]
        if curve is not None:
            surfaces = jnp.concatenate([curve(intercept + slope * t)[:, None], surfaces], 1)
        surfaces = root_or_zero(surfaces - t[:, None] ** 2)
        if p == 2:
            across, sizes = _chords(frame, axis, t, surfaces, edge.bounded, plane, truth)
        else:
            across, sizes = _polar(frame, axis, t, surfaces, edge.bounded, linear)
        u, volumes = jnp.concatenate([jnp.broadcast_to(u, (*sizes.shape, 1)), across], -1), volumes[:, None] * sizes
    if plane is not None:
        volumes = volumes.ravel() * (u @ plane.normal <= plane.level).ravel()
    return frame.rule(u, volumes, jnp.log(jnp.diagonal(root)).sum(), bounded=edge.bounded and rival is None)
