"""Small rules for the normal model, where the integrand is constant outside an ellipsoid.

The model has q = 1 or 2 ordinary coordinates. A wider model is first reduced to two and a radius r, which is the length
of all the other whitened coordinates (see `reduction.py`). Each class gets its own coordinates (u, v, r), in which u
and v are independent standard normal variables and r² is χ² on `radial_dimensions` degrees of freedom. The ellipsoid
is then

    ((u − u₀)/half_extent)² + ((v − middle(u))/half_chord)² + r²/max_r2 ≤ 1,

where middle(u) is linear in u. The rules substitute u = u₀ + half_extent·sin(a). The chord along v at that u has the
half length half_chord·cos(a), and the same substitution along it, with an angle b, leaves r² ≤ max_r2·(cos(a)·cos(b))².
This removes the square roots at the ends of the chords, so few nodes are needed.

- `trimmed_score_rule` is for a fit on the rows within the ellipsoid. The integrand is a function of the score times
  (1, x). The axis of u runs along the score, and each cross-section needs only its probability and its mean.
- `ellipsoid_rule` is for the equations of a scatter estimator, and has nodes along u, v and r.
"""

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

_CHORD_ORDER = 40  # The nodes of one panel that spans the whole density.
_AXIS = Axis(heavy_tailed=False, order=PANEL_ORDER)


class _HalfPlane(NamedTuple):
    """The points with normal·(u, v) ≤ level."""

    normal: Array
    level: Array


class _Ellipse(NamedTuple):
    """An ellipsoid in one class's coordinates (u, v, r). If q is 1, only `u` and `half_extent` have a meaning."""

    u: Array  # The centre's first coordinate, u₀.
    v: Array  # The centre's second coordinate.
    half_extent: Array  # Half the range of u.
    shear: Array  # The slope of middle(u).
    half_chord: Array  # Half the length of the chord along v through the centre.
    max_r2: Array  # The largest r².

    @classmethod
    def of(cls, centre: Array, whitener: Array, radius2: Array, axes: Array) -> _Ellipse:
        """Convert ‖whitener·(x − centre)‖² ≤ radius2. The rows of `axes` (q, q) are the directions of u and v in x."""
        q = len(axes)
        factor = whitener[:q, :q] @ axes.T
        centre = axes @ centre[:q]
        precision = (factor.T @ factor) / radius2
        max_r2 = radius2 / whitener[-1, -1] ** 2
        if q == 1:
            return cls(centre[0], 0 * max_r2, lax.rsqrt(precision[0, 0]), 0 * max_r2, max_r2, max_r2)
        shear = -precision[0, 1] / precision[1, 1]
        half_extent = lax.rsqrt(precision[0, 0] + shear * precision[0, 1])
        return cls(centre[0], centre[1], half_extent, shear, lax.rsqrt(precision[1, 1]), max_r2)

    def middle(self, u: Array) -> Array:
        """Return v at the middle of the chord at each u."""
        return self.v + self.shear * (u - self.u)

    def crossings(self, normal: Array, level: Array) -> Array:
        """Return u (2,) where the line normal·(u, v) = level meets the ellipse. If it misses, the two are equal."""
        # In the coordinates that make the ellipse the unit circle, the line is (along, across)·point = gap.
        along = (normal[0] + normal[1] * self.shear) * self.half_extent
        across = normal[1] * self.half_chord
        gap = level - normal[0] * self.u - normal[1] * self.v
        norm2 = along**2 + across**2
        meets = norm2 > gap**2
        half = jnp.where(meets, jnp.sqrt(jnp.where(meets, norm2 - gap**2, 1)), 0)
        return self.u + self.half_extent * (along * gap + across * jnp.stack([-half, half])) / norm2


def trimmed_score_rule(classes: NormalClasses, params: Array, kinks: Array, edge: Edge) -> Rows:
    """Return labelled nodes for f(score)·(1, x) within the edge's ellipsoids, and none for the outside.

    The ellipsoid is cut into slices of equal score. Two nodes stand for each slice, or one if q is 1.

    Args:
        classes: The normal model.
        params: The intercept and slopes (q + 1,) of the score.
        kinks: The scores at which f bends.
        edge: An ellipsoid for each class, or the union of two of one shape.
    """
    q = classes.width
    means, locations, whiteners = _whitened(classes, edge)
    intercept = params[0] + classes.middle[:q] @ params[1:]
    slopes = params[1:] @ classes.root[:q, :q]
    spread = jnp.sqrt(slopes @ slopes)
    direction = slopes / spread
    axes = direction[None] if q == 1 else jnp.stack([direction, jnp.stack([-direction[1], direction[0]])])

    def within_one(mean: Array, location: Array, whitener: Array, rival: Array | None = None) -> tuple[Array, Array]:
        """Return whitened nodes (q, ...) and their probabilities, for one class within one ellipsoid.

        With a `rival` centre, they cover only the part of the ellipsoid that is nearer to its own.
        """
        ellipse = _Ellipse.of(location - mean, whitener, edge.radius2, axes)
        cuts = (_AXIS.score_breaks(kinks) - intercept - mean[:q] @ slopes) / spread
        own_side = None
        if rival is not None:
            own_side = _nearer_side(location - mean, rival - mean, whitener, axes)
            cuts = jnp.append(cuts, own_side.level / own_side.normal[0] if q == 1 else ellipse.crossings(*own_side))
        has_kinks = len(cuts) > len(SCORE_BREAKS)  # Otherwise the breaks need not move under differentiation.
        u, lengths, cosine = chord(ellipse.u, ellipse.half_extent, _AXIS.breaks(cuts), _AXIS.order, follow=has_kinks)
        on_axis = mean[:q, None] + direction[:, None] * u
        weights = lengths * normal_pdf(u)
        if q == 1:
            if own_side is not None:
                weights = weights * (own_side.normal[0] * u <= own_side.level)
            return on_axis, weights

        # The nodes at v = ±1 get the weights that reproduce the slice's probability and its first moment.
        mass, moment = _section_moments(ellipse, u, cosine, own_side, classes.radial_dimensions)
        v = np.array([[-1], [1]], on_axis.dtype)
        return on_axis[:, None] + axes[1][:, None, None] * v, weights * (mass + v * moment) / 2

    def within_union(mean: Array) -> tuple[Array, Array]:
        both = jax.vmap(within_one, in_axes=(None, 0, 0, 0), out_axes=(1, 0))
        return both(mean, locations, whiteners, locations[::-1])

    if edge.union:
        return _rows(classes, *jax.vmap(within_union)(means))
    return _rows(classes, *jax.vmap(within_one)(means, locations, whiteners))


def _nearer_side(own: Array, rival: Array, whitener: Array, axes: Array) -> _HalfPlane:
    """Return the points that are nearer to the centre `own` than to `rival`, in the metric of the whitener."""
    q = len(axes)
    normal = axes @ (whitener.T @ whitener @ (rival - own))[:q]
    normal /= jnp.linalg.norm(normal)
    if q == 2:
        # At the model the boundary is parallel to the slices, where it has no chord to cut. A fixed
        # tiny tilt changes nothing to second order, since both ellipsoids hold its neighbourhood.
        tiny = 4 * epsilon(own) ** 0.5
        normal = normal.at[1].set(jnp.where(jnp.abs(normal[1]) < tiny, tiny * jnp.sign(normal[0]), normal[1]))
    return _HalfPlane(normal, normal @ axes @ (own + rival)[:q] / 2)


def _section_moments(
    ellipse: _Ellipse, u: Array, cosine: Array, own_side: _HalfPlane | None, radial_dimensions: int
) -> tuple[Array, Array]:
    """Integrate 1 and v over the ellipsoid's cross-section at each u, within `own_side` if that is given.

    Returns:
        The probability (m,) of each cross-section given its u, and the first moment (m,) of v on it.
    """
    middle = ellipse.middle(u)
    half_chord = ellipse.half_chord * cosine
    low = jnp.full_like(u, -REACH)
    high = jnp.full_like(u, REACH)
    if own_side is not None:
        normal, level = own_side
        boundary = jnp.clip((level - normal[0] * u) / normal[1], low, high)
        low = jnp.where(normal[1] > 0, low, boundary)
        high = jnp.where(normal[1] > 0, boundary, high)

    if not radial_dimensions:  # The cross-section is an interval of v, so the integrals have closed forms.
        ends = middle - half_chord, middle + half_chord
        low, high = ends if own_side is None else (jnp.clip(low, *ends), jnp.clip(high, *ends))
        return normal_cdf(high) - normal_cdf(low), normal_pdf(low) - normal_pdf(high)

    if own_side is None:
        v, weights, v_cosine = whole_chord(middle, half_chord, REACH, radial_dimensions)
    else:
        v, weights, v_cosine = chord(middle, half_chord, jnp.stack([low, high], -1), _CHORD_ORDER, follow=True)
    weights *= normal_pdf(v) * chi2_cdf(ellipse.max_r2 * (cosine[:, None] * v_cosine) ** 2, radial_dimensions)
    return weights.sum(-1), (weights * v).sum(-1)


def ellipsoid_rule(classes: NormalClasses, edge: Edge) -> Rows:
    """Return labelled nodes for a function that is constant outside each class's ellipsoid.

    Inside, the function must be smooth, and at most cubic in r². One far node of each class stands for the outside.
    """
    q = classes.width
    radial_dimensions = classes.radial_dimensions
    axes = jnp.asarray(np.eye(q, dtype=classes.root.dtype))

    def one_class(mean: Array, location: Array, whitener: Array) -> tuple[Array, Array]:
        """Return whitened nodes (coordinates, m) and their probabilities (m,) within the class."""
        ellipse = _Ellipse.of(location - mean, whitener, edge.radius2, axes)
        u, u_lengths, cosine = whole_chord(ellipse.u, ellipse.half_extent, REACH, q - 1 + radial_dimensions)
        coordinates = [u]
        weights = u_lengths * normal_pdf(u)
        if q == 2:
            v, v_lengths, v_cosine = whole_chord(
                ellipse.middle(u), ellipse.half_chord * cosine, REACH, radial_dimensions
            )
            coordinates = [u[:, None], v]
            weights = weights[:, None] * v_lengths * normal_pdf(v)
        if radial_dimensions:  # A model with a radius always has q = 2.
            r, r_weights = _radial_rule(ellipse.max_r2 * (cosine[:, None] * v_cosine) ** 2, radial_dimensions)
            coordinates.append(r)
            weights = weights * r_weights
        inside = jnp.stack([jnp.broadcast_to(values, weights.shape).ravel() for values in coordinates]) + mean[:, None]
        return jnp.pad(inside, ((0, 0), (0, 1)), constant_values=OUTSIDE), jnp.append(weights, 1 - weights.sum())

    return _rows(classes, *jax.vmap(one_class)(*_whitened(classes, edge)))


def _radial_rule(limit: Array, df: int) -> tuple[Array, Array]:
    """Return four radii and weights for each limit (a, b), both (4, a, b), for r² ~ χ²(df) on r² ≤ limit.

    The values of r² are fixed shares of the limit. The weights reproduce the first four moments, and so every cubic:
    E[r²ᵏ; r² ≤ limit] = df·(df + 2)⋯(df + 2k − 2)·P(χ²(df + 2k) ≤ limit).
    """
    shares = np.array([0.04, 0.3, 0.7, 0.96])  # About the Chebyshev points, which keep the weights small.
    is_wide = limit > epsilon(limit) ** 0.25  # Below this the moments are rounding noise.
    safe = jnp.where(is_wide, limit, 1)
    factors = np.cumprod([1, df, df + 2, df + 4], dtype=float)
    moments = jnp.stack([float(factors[k]) * chi2_cdf(safe, df + 2 * k) / safe**k for k in range(4)])
    moments_to_weights = np.linalg.inv(np.vander(shares, increasing=True).T).astype(limit.dtype)
    weights = jnp.tensordot(moments_to_weights, moments, 1) * is_wide
    return jnp.sqrt(shares.astype(limit.dtype)[:, None, None] * limit), weights


def _whitened(classes: NormalClasses, edge: Edge) -> tuple[Array, Array, Array]:
    """Change to coordinates whose origin is between the class means, and in which the covariance is the identity.

    Returns:
        The class means (2, p), and the centre (2, p) and the whitener (2, p, p) of each class's ellipsoid.
    """
    whitener = classes.whitener
    locations, whiteners = by_class(edge.parts)
    whitened_means = (classes.means - classes.middle) @ whitener.T
    whitened_locations = (locations - classes.middle) @ whitener.T
    return whitened_means, whitened_locations, whiteners @ classes.root


def _rows(classes: NormalClasses, nodes: Array, weights: Array) -> Rows:
    """Return rows in x, from whitened nodes (class, coordinate, ...). If those lack the radius, it is zero."""
    X = classes.middle + jnp.moveaxis(nodes, 1, -1) @ classes.root.T[: nodes.shape[1]]
    return classes.rows(X, weights)
