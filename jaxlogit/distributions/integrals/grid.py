"""A rule for a user's density in two or three columns: its own axes, one within another, split at its quantiles.

Such a density may be steep anywhere, as the lognormal is near zero, so tables of breaks for a normal or t law do not
suit it. The rule works in the law's whitened coordinates u, and splits each axis at quantiles of the density along it.
Those quantiles are called the law's `landmarks`. The axes and the landmarks stay put under differentiation, and only
the panels beside a kink or an edge move. So the derivatives of the density hardly enter.

In u, the integrand's ellipsoids and the planes of its score's kinks are oblique. Fixing the earlier coordinates leaves
a section of each ellipsoid in the remaining ones. The next axis is cut where each section begins and ends. The
innermost axis is also cut where it crosses the planes, and the axes are ordered so that the score is steepest on it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...numerics.linalg import epsilon, identity, invert_lower, whiten
from ...numerics.quadrature import chord
from ..base import Edge
from ..laws import Unimodal
from .axis import Axis
from .frame import Frame, root_or_zero, with_next_coordinate

MOST_COLUMNS = 3  # The nodes number about a hundred to this power.
# The levels of the landmarks as normal scores, by the number of columns. Less than 1e-9 of the probability lies beyond.
_NORMAL_SCORES = {1: np.linspace(-7, 7, 57), 2: np.linspace(-6.5, 6.5, 15), 3: np.linspace(-6, 6, 9)}
# The density is scanned at these values of asinh of a whitened coordinate, which reach four thousand spreads.
_SCAN = np.linspace(-9, 9, 2**15)


def landmarks(law: Unimodal, jitter: Array | float) -> Array:
    """Return quantiles (p, m) of the density along each whitened axis through its centre, in whitened units.

    A `jitter` other than 0 takes them at other levels, which gives other nodes of the same quality.
    """
    law = lax.stop_gradient(law)
    normal_scores = jnp.asarray(_NORMAL_SCORES[law.width], law.centre.dtype)
    scan = jnp.asarray(_SCAN, normal_scores.dtype)
    # The jitter leaves the median alone, since a density with a cusp usually has it there.
    levels = jax.scipy.special.ndtr(normal_scores * (1 + 0.07 * jitter))

    def quantiles_along(direction: Array) -> Array:
        log_density = law.log_density(law.centre + jnp.sinh(scan)[:, None] * direction)
        masses = jax.nn.softmax(log_density + jnp.log(jnp.cosh(scan)))  # The cosh is the length of each step.
        cumulative = jnp.cumsum(masses) - masses / 2
        return jnp.sinh(jnp.interp(levels, cumulative, scan))

    return jax.vmap(quantiles_along)(law.root.T)


class _Surfaces(NamedTuple):
    """The integrand's ellipsoids ‖whitener·(u − centre)‖² = radii2, and its score params·(1, u)."""

    centre: Array  # (p,)
    whitener: Array  # (p, p). It is lower triangular, so that each axis needs only the earlier ones.
    radii2: Array  # (radii,), in rising order. It is empty if the integrand has no edge.
    params: Array  # (p + 1,)


class _Section(NamedTuple):
    """The ellipsoids and the score as seen along axis j, for each of n settings of the earlier coordinates.

    In the coordinates z = whitener·(u − centre), each section is a ball about the origin of z_j, z_(j+1), ….
    """

    middle: Array  # (n,), the place on the axis where z_j is zero.
    unit: Array  # The length on the axis of a step of one in z_j.
    radii2: Array  # (n, radii), the squared radius of each ball. It is negative if the section is empty.
    score: Array  # (n,), the score at the balls' centre.
    slopes: Array  # (p − j,), the score's slopes in the remaining z.

    @classmethod
    def of(cls, earlier: Array, surfaces: _Surfaces) -> _Section:
        """Return the sections at the `earlier` coordinates (n, j)."""
        centre, whitener, radii2, params = surfaces
        j = earlier.shape[1]
        slopes = params[1:] @ invert_lower(whitener)
        z = (earlier - centre[:j]) @ whitener[: j + 1, :j].T  # The last column lacks the term of axis j itself.
        remaining_radii2 = radii2 - (z[:, :j] ** 2).sum(1, keepdims=True)
        score = params[0] + centre @ params[1:] + z[:, :j] @ slopes[:j]
        middle = centre[j] - z[:, j] / whitener[j, j]
        return cls(middle, 1 / whitener[j, j], remaining_radii2, score, slopes[j:])

    def places(self, z: Array) -> Array:
        """Return the places (n, m) on the axis where z_j has these values (n, m)."""
        return self.middle[:, None] + self.unit * z

    def crossings(self, scores: Array) -> Array:
        """Return the places on the axis where the planes of these scores (m,) matter.

        On the last axis, those are the places (n, m) where it crosses the planes. On an earlier one, they are the
        first and the last places (n, 2m) where each plane meets the outer ellipsoid.
        """
        steepness = jnp.sqrt(self.slopes @ self.slopes + epsilon(scores) ** 2)
        distance = (scores - self.score[:, None]) / steepness  # From the balls' centre to each plane, with its sign.
        cosine = self.slopes[0] / steepness  # Of the angle between the planes' normal and this axis.
        if len(self.slopes) == 1:
            return self.places(distance * cosine)
        sine2 = ((self.slopes[1:] / steepness) ** 2).sum()
        half_extent = root_or_zero(sine2 * (self.radii2[:, -1:] - distance**2))
        return self.places(jnp.concatenate([distance * cosine - half_extent, distance * cosine + half_extent], 1))


def grid_rule(
    law: Unimodal, axis: Axis, params: Array | None, kinks: Array, edge: Edge, ellipsoid: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Return nodes (m, p) and their probabilities (m,) under the law.

    Args:
        law: A density whose `landmarks` have been found.
        axis: How nodes are placed along each axis.
        params: The intercept and slopes (p + 1,) of the score along which the integrand varies, if there is one.
        kinks: The scores at which the integrand bends.
        edge: Holds the ellipsoids' squared radii, and says whether the integrand is constant beyond the last.
        ellipsoid: The centre (p,) and the whitener (p, p) of the ellipsoids.
    """
    assert law.landmarks is not None
    p = law.width
    origin, root = lax.stop_gradient((law.centre, law.root))
    score_params = jnp.zeros(p + 1, origin.dtype) if params is None else params
    order = jnp.argsort(jnp.abs(score_params[1:] @ root))
    axes = root[:, order]
    quantiles = law.landmarks[order]
    surfaces = _surfaces_in_u(origin, axes, score_params, ellipsoid, edge.radii2 if edge.parts else kinks[:0])

    def next_axis(earlier: Array, zeros: Array) -> tuple[Array, Array]:
        """Return the nodes (n, m) and lengths (n, m) of the coordinate after the `earlier` ones (n, j)."""
        j = earlier.shape[1]
        is_innermost = j == p - 1
        section = _Section.of(earlier, surfaces)
        radii = root_or_zero(section.radii2)
        inner = radii[:, :-1] if edge.bounded else radii
        outer = radii[:, -1:]

        cuts = [section.places(-inner), section.places(inner)]
        if params is not None and is_innermost:
            cuts.append(section.crossings(axis.score_breaks(kinks)))
        elif edge.bounded and j == p - 2:
            cuts.append(section.crossings(kinks))
        if edge.parts and p == 2 and j == 0:
            cuts.append(_steep_crossings(earlier, surfaces, quantiles[1]))

        window = section.places(jnp.concatenate([-outer, outer], 1)) if edge.bounded else None
        if window is None or is_innermost:
            cluster = not is_innermost and len(surfaces.radii2) > 0
            own_axis = axis._replace(quantiles=quantiles[j])
            return own_axis.nodes(zeros, zeros + 1, jnp.concatenate(cuts, 1), window, cluster=cluster)

        # The inner integrals vanish like a square root at the ends of the window, which `chord` allows for.
        beyond_ends = lax.stop_gradient(2 * window - section.middle[:, None])
        breaks = jnp.sort(jnp.concatenate([beyond_ends, *cuts, quantiles[j] + zeros[:, None]], 1))
        half_length = jnp.maximum(section.unit * outer[:, 0], epsilon(earlier))
        values, lengths, _ = chord(section.middle, half_length, breaks, axis.order, follow=True)
        return values, lengths

    u = origin[None, :0]  # One point, which has no coordinates yet.
    volumes = jnp.ones_like(origin[:1])
    for _ in range(p):
        values, lengths = next_axis(u, zeros=jnp.zeros_like(volumes))
        u, volumes = with_next_coordinate(u, volumes, values, lengths)

    frame = Frame(law, origin, axes, mean=0 * origin, root=identity(origin))
    return frame.rule(u, volumes, jnp.log(jnp.diagonal(root)).sum(), bounded=edge.bounded)


def _surfaces_in_u(
    origin: Array, axes: Array, params: Array, ellipsoid: tuple[Array, Array], radii2: Array
) -> _Surfaces:
    """Express a score and ellipsoids of x in the coordinates u with x = origin + axes·u."""
    centre, whitener = ellipsoid
    params_in_u = jnp.append(params[0] + origin @ params[1:], params[1:] @ axes)
    centre_in_u = jnp.linalg.solve(axes, centre - origin)
    whitener_in_u = whitener @ axes
    triangular = whiten(jnp.linalg.inv(whitener_in_u.T @ whitener_in_u))
    return _Surfaces(centre_in_u, triangular, radii2, params_in_u)


def _steep_crossings(earlier: Array, surfaces: _Surfaces, quantiles: Array) -> Array:
    """Return the places on the first of two axes where the outer ellipse passes the `quantiles` of the second.

    The inner integral changes abruptly where the edge passes a steep part of the density. In three columns such cuts
    take four times the work, and gain less than a digit.
    """
    second_coordinate = identity(surfaces.params)[2]  # The params whose score is that coordinate.
    section = _Section.of(earlier, surfaces._replace(params=second_coordinate))
    return lax.stop_gradient(section.crossings(quantiles))
