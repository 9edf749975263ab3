"""The probability of the region in which a linear rule predicts one of more than two classes, under an elliptical law.

Counting the nodes that lie in the region would give a step function of the params. Here the probability is smooth.

In the law's whitened coordinates w, the region is where normal·w ≤ level for each of the K − 1 other classes. Only as
many coordinates matter as there are such planes. In two of them the region is a polygon, whose probability is a sum of
one-dimensional integrals along its sides. Any further coordinates are integrated by slicing the region into polygons.
A polygon's probability has second derivatives even where a side appears or vanishes, so the sum over slices has too.
"""

import functools
import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...numerics.linalg import epsilon, identity
from ...numerics.quadrature import panels
from ..laws import Unimodal
from .axis import Axis
from .rays import whitened_rule

_NODES_ON_A_SIDE = 80  # These give a polygon's probability and its second derivatives to about 1e-11.
_SLICES_IN_A_PANEL = 18  # In three dimensions, these give 1e-9.
_NODES_ON_A_ROUGH_SIDE = 16  # These give 1e-5, which is enough where the slices are rough.
_RAYS_OF_SLICES = 64  # The directions in which rough slices are placed.
_MOST_PLANES_TO_FOLLOW = 6  # In three dimensions the slices follow the corners of so many planes, which number 20.
_TURNS = 32  # Among so many rotations, one leaves every plane well inclined to the slices.
# A huge triangle closes each polygon. These are the angles of its normals, which no simple model shares.
_TRIANGLE = 0.3 + 2 * np.pi * np.arange(3) / 3


def is_exact(class_count: int, p: int) -> bool:
    """Return whether `region_probability` is right to about 1e-8, for so many classes and columns."""
    planes = class_count - 1
    return min(planes, p) <= 2 or (min(planes, p) == 3 and planes <= _MOST_PLANES_TO_FOLLOW)


def region_probability(law: Unimodal, label: Array, params: Array, jitter: Array | float) -> Array:
    """Return the probability under the law that `params` (K − 1, p + 1) give the class `label` the highest score.

    A `jitter` other than 0 chooses other slices of the same quality.
    """
    normals, levels = _planes(law, label, params)
    planes, dimensions = normals.shape
    if dimensions <= 2:
        normals = jnp.pad(normals, ((0, 0), (0, 2 - dimensions)))
        return _polygon(normals, levels, functools.partial(law.log_tail_in_plane, given=0), _NODES_ON_A_SIDE)

    normals = _inclined(normals)
    outer = dimensions - 2  # The first coordinates say where a slice lies, and the last two run within it.
    if is_exact(planes + 1, law.width):
        zero = 0 * levels[0]
        places, lengths = Axis(law.heavy_tailed, _SLICES_IN_A_PANEL).nodes(zero, zero + 1, _corners(normals, levels))
        weights = lengths * jnp.exp(law.log_profile(places**2, 1))
        places = places[:, None]
        order = _NODES_ON_A_SIDE
    else:
        places, weights = whitened_rule(law, outer, _RAYS_OF_SLICES, jitter)
        order = _NODES_ON_A_ROUGH_SIDE

    def probability_in_slice(place: Array) -> Array:
        inclines = jnp.linalg.norm(normals[:, outer:], axis=1)
        own_levels = (levels - normals[:, :outer] @ place) / inclines / law.widening(place @ place, outer)
        log_tail = functools.partial(law.log_tail_in_plane, given=outer)
        return _polygon(normals[:, outer:] / inclines[:, None], own_levels, log_tail, order)

    return weights @ jax.vmap(probability_in_slice)(places)


def _far(like: Array) -> float:
    """Return a whitened distance beyond which even a law as heavy as Cauchy's has no probability that matters."""
    return epsilon(like) ** -0.5


def _planes(law: Unimodal, label: Array, params: Array) -> tuple[Array, Array]:
    """Return the unit normals (K − 1, d) and the levels (K − 1,) of the region, where d is at most p and K − 1."""
    of_each_class = jnp.pad(params, ((1, 0), (0, 0)))
    positions = jnp.arange(len(params))
    rivals = positions + (positions >= label)
    differences = of_each_class[rivals] - of_each_class[label]
    # Any positive multiple of a difference is the same plane. This one cannot overflow when it is squared.
    sizes = lax.stop_gradient(jnp.abs(differences).max(1, keepdims=True))
    differences /= jnp.where(sizes > 0, sizes, 1)
    slopes = differences[:, 1:] @ law.root
    leads = -differences[:, 0] - differences[:, 1:] @ law.centre  # Of the class over each rival, at the law's centre.

    # A rival with the same slopes wins everywhere or nowhere, so its plane is put far away. Ties go to the first class.
    is_flat = (slopes**2).sum(1) <= (epsilon(leads) * leads) ** 2
    slopes = jnp.where(is_flat[:, None], 1, slopes)
    lengths = jnp.linalg.norm(slopes, axis=1)
    always_wins = (leads > 0) | ((leads == 0) & (label < rivals))
    levels = jnp.where(is_flat, jnp.where(always_wins, 1, -1) * _far(leads) ** 1.5, leads / lengths)
    normals = slopes / lengths[:, None]
    if law.width > len(normals):
        # Only the angles between the normals matter. The floor keeps the root differentiable if they are dependent.
        floor = epsilon(normals) ** 0.55
        normals = jnp.linalg.cholesky((normals @ normals.T + floor * identity(normals)) / (1 + floor))
    return normals, levels


def _inclined(normals: Array) -> Array:
    """Rotate the normals so that none is nearly at right angles to the last two axes, and so to the slices."""
    dimensions = normals.shape[1]
    turns = np.linalg.qr(np.random.default_rng(0).normal(size=(_TURNS, dimensions, dimensions))).Q
    candidates = normals @ turns.astype(normals.dtype)
    return candidates[(candidates[..., -2:] ** 2).sum(-1).min(1).argmax()]


def _corners(normals: Array, levels: Array) -> Array:
    """Return the first coordinate of each point in which three of the planes meet, by Cramer's rule."""
    triples = np.array(list(itertools.combinations(range(len(levels)), 3)))
    cofactors = jnp.cross(normals[triples, 1], normals[triples, 2])
    determinants = (cofactors * normals[triples, 0]).sum(1)
    meet = jnp.abs(determinants) > 1 / _far(levels)
    return jnp.where(meet, (cofactors * levels[triples]).sum(1) / jnp.where(meet, determinants, 1), _far(levels))


def _polygon(normals: Array, levels: Array, log_tail: Callable[[Array], Array], order: int) -> Array:
    """Return the probability that normals·w ≤ levels, for a round law of w in the plane.

    The polygon is the signed sum of the triangles between the origin and its sides. If a side lies at the signed
    distance h, and t runs along it, that triangle has the probability ∫ h·P(‖w‖² ≤ q)/q dt/(2π), with q = h² + t².

    Args:
        normals: Unit vectors (m, 2).
        levels: Shape (m,).
        log_tail: Gives log P(‖w‖² > q), elementwise.
        order: The number of nodes along each side.
    """
    far = _far(levels)
    normals = jnp.vstack([normals, np.column_stack([np.cos(_TRIANGLE), np.sin(_TRIANGLE)]).astype(levels.dtype)])
    levels = jnp.pad(jnp.clip(levels, -4 * far, 4 * far), (0, 3), constant_values=far)

    # The substitution t = scale·tan(angle) makes the range finite, and the integrand bounded.
    scales = jnp.sqrt(1 + levels**2)[:, None]
    angles, weights = panels(jnp.arctan(_ends_of_sides(normals, levels) / scales), order)
    cosines2 = jnp.cos(angles) ** 2 + epsilon(levels) ** 2
    scaled_q = levels[:, None] ** 2 * cosines2 + (scales * jnp.sin(angles)) ** 2 + epsilon(levels) ** 0.75
    within = -jnp.expm1(log_tail(scaled_q / cosines2))
    return (weights * levels[:, None] * scales * within / scaled_q).sum() / (2 * np.pi)


def _ends_of_sides(normals: Array, levels: Array) -> Array:
    """Return where each side of a closed polygon begins and ends along its line (m, 2), or zeros if it is absent."""
    cosines = normals @ normals.T
    sines = jnp.outer(normals[:, 0], normals[:, 1]) - jnp.outer(normals[:, 1], normals[:, 0])
    # Parallel lines are turned against each other a little, so that they meet far away, or if they coincide, midway.
    positions = np.arange(len(levels))
    later = np.sign(positions - positions[:, None])
    least_sine = epsilon(levels) ** 0.8
    are_parallel = jnp.abs(sines) < least_sine
    cosines = jnp.where(are_parallel, jnp.sign(cosines), cosines)
    sines = jnp.where(are_parallel, least_sine * np.where(later < 0, -1, 1).astype(levels.dtype), sines)

    crossings = (levels - levels[:, None] * cosines) / sines  # Where line i, in row i, crosses each other line.
    beyond = 8 * _far(levels)
    start = jnp.where((sines < 0) & (later != 0), crossings, -beyond).max(1)
    end = jnp.where((sines > 0) & (later != 0), crossings, beyond).min(1)
    return jnp.where((start < end)[:, None], jnp.column_stack([start, end]), 0)
