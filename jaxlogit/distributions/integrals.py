"""Exact quadrature rules for the normal model, whole or cut off by ellipsoids.

The rules are smooth functions of the coefficients and of the ellipsoids, so autodiff sees the
kinks of a loss and the edge of an ellipsoid move. Ellipsoids live in reduced coordinates.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..numerics.linalg import epsilon
from ..numerics.quadrature import chord, panels
from ..numerics.special import chi2_cdf, normal_cdf, normal_pdf
from .normal import Normal, Population
from .rows import Rows

# Breakpoints in standard deviations, asymmetric so that none falls on a kink of a symmetric model.
NORMAL_BREAKS = np.array([-38.0, -8.03, -3.61, 0.107, 3.71, 8.11, 38.0])
SCORE_BREAKS = np.array([-19.1, -8.9, -3.05, 2.95, 9.1, 18.9])  # The logistic curve's own scale.
_WINDOW = np.array([-7.6, 7.6])
_PANEL_ORDER, _CHORD_ORDER = 14, 48


def merged_breaks(cuts: Array) -> Array:
    """The breakpoints for a standard normal variable, with `cuts` among them."""
    fixed = jnp.asarray(NORMAL_BREAKS, cuts.dtype)
    return jnp.sort(jnp.concatenate([fixed, jnp.clip(cuts, 0.99 * fixed[0], 0.99 * fixed[-1])]))


def score_breaks(kinks: Array) -> Array:
    return jnp.concatenate([jnp.asarray(SCORE_BREAKS, kinks.dtype), kinks])


def score_rule(model: Normal, params: Array, kinks: Array) -> tuple[Array, Array]:
    """Scores and weights, a row for each class, that integrate any loss with these kinks."""
    spread = jnp.sqrt(params[1:] @ model.sigma @ params[1:])

    def one_class(mean: Array, prior: Array) -> tuple[Array, Array]:
        t, weights = panels(merged_breaks((score_breaks(kinks) - mean) / spread), _PANEL_ORDER)
        return mean + spread * t, prior * weights * normal_pdf(t)

    return jax.vmap(one_class)(params[0] + model.means @ params[1:], model.priors)


class _Ellipse(NamedTuple):
    """An ellipsoid in coordinates (u, v, r) that are independent and standard for one class."""

    u: Array
    v: Array
    reach: Array  # Half its extent in u.
    shear: Array  # The middle of the chord at u + du lies at v + shear·du.
    width: Array  # Half the chord through the centre.
    depth: Array  # The largest r².

    @classmethod
    def of(cls, centre: Array, whitener: Array, radius2: Array, frame: Array) -> "_Ellipse":
        """`frame` holds the unit vectors of u and v in its rows."""
        q = len(frame)
        factor, centre = whitener[:q, :q] @ frame.T, frame @ centre[:q]
        precision, depth = factor.T @ factor / radius2, radius2 / whitener[-1, -1] ** 2
        if q == 1:
            return cls(centre[0], 0 * depth, precision[0, 0] ** -0.5, 0 * depth, depth, depth)
        shear = -precision[0, 1] / precision[1, 1]
        reach = (precision[0, 0] + shear * precision[0, 1]) ** -0.5
        return cls(centre[0], centre[1], reach, shear, precision[1, 1] ** -0.5, depth)

    def middle(self, u: Array) -> Array:
        return self.v + self.shear * (u - self.u)

    def crossings(self, normal: Array, level: Array) -> Array:
        """The u of the two points where the line normal·(u, v) = level meets the edge."""
        along, across = (normal[0] + normal[1] * self.shear) * self.reach, normal[1] * self.width
        gap, norm2 = level - normal[0] * self.u - normal[1] * self.v, along**2 + across**2
        meets = norm2 > gap**2
        half = jnp.where(meets, jnp.sqrt(jnp.where(meets, norm2 - gap**2, 1)), 0)
        return self.u + self.reach * (along * gap + across * jnp.stack([-half, half])) / norm2


def trimmed_score_rule(
    population: Population, params: Array, kinks: Array, locations: Array, whiteners: Array, radius2: Array, union: bool
) -> tuple[Array, Array]:
    """`score_rule` within each class's own ellipsoid, or within the `union` of two of one shape."""
    q, model = population.width, population.model
    spread = jnp.linalg.norm(params[1:])
    axis = params[1:] / spread
    frame = axis[None] if q == 1 else jnp.stack([axis, jnp.stack([-axis[1], axis[0]])])

    def piece(mean: Array, location: Array, whitener: Array, rival: Array | None) -> tuple[Array, Array]:
        score = params[0] + mean[:q] @ params[1:]
        ellipse = _Ellipse.of(location - mean, whitener, radius2, frame)
        cuts, plane = (score_breaks(kinks) - score) / spread, None
        if rival is not None:
            plane = _bisector(location - mean, rival - mean, whitener, frame)
            cuts = jnp.append(cuts, plane[1] / plane[0][0] if q == 1 else ellipse.crossings(*plane))
        u, weights, cosine = chord(ellipse.u, ellipse.reach, merged_breaks(cuts), _PANEL_ORDER)
        return score + spread * u, weights * normal_pdf(u) * _section(ellipse, u, cosine, plane, population)

    if union:
        both = jax.vmap(piece, (None, 0, 0, 0))
        scores, weights = jax.vmap(lambda mean: both(mean, locations, whiteners, locations[::-1]))(model.means)
    else:
        scores, weights = jax.vmap(lambda *args: piece(*args, None))(model.means, locations, whiteners)
    return scores.reshape(2, -1), weights.reshape(2, -1) * model.priors[:, None]


def _bisector(own: Array, rival: Array, whitener: Array, frame: Array) -> tuple[Array, Array]:
    """The half-plane normal·(u, v) ≤ level of the points that are nearer to `own`."""
    q = len(frame)
    normal = frame @ (whitener.T @ whitener @ (rival - own))[:q]
    normal /= jnp.linalg.norm(normal)
    if q == 2:
        # At the model the bisector is parallel to the slices, where it has no chord to cut. A fixed
        # tiny tilt changes nothing to second order, since both ellipsoids hold its neighbourhood.
        tiny = 4 * epsilon(own) ** 0.5
        normal = normal.at[1].set(jnp.where(jnp.abs(normal[1]) < tiny, tiny * jnp.sign(normal[0]), normal[1]))
    return normal, normal @ frame @ (own + rival)[:q] / 2


def _section(
    ellipse: _Ellipse, u: Array, cosine: Array, plane: tuple[Array, Array] | None, population: Population
) -> Array:
    """The probability of the ellipsoid's cross-section at each u, on this side of the plane."""
    if population.width == 1:
        return jnp.ones_like(u) if plane is None else (plane[0][0] * u <= plane[1]).astype(u.dtype)
    middle, half = ellipse.middle(u), ellipse.width * cosine
    low, high = (jnp.full_like(u, end) for end in _WINDOW)
    if plane is not None:
        cut = jnp.clip((plane[1] - plane[0][0] * u) / plane[0][1], low, high)
        low, high = jnp.where(plane[0][1] > 0, low, cut), jnp.where(plane[0][1] > 0, cut, high)
    if not population.radial:
        low, high = (jnp.clip(end, middle - half, middle + half) for end in (low, high))
        return normal_cdf(high) - normal_cdf(low)
    v, weights, inner = chord(middle, half, jnp.stack([low, high], -1), _CHORD_ORDER - 8)
    radial = chi2_cdf(ellipse.depth * (cosine[:, None] * inner) ** 2, population.radial)
    return (weights * normal_pdf(v) * radial).sum(-1)


def ellipsoid_rule(population: Population, locations: Array, whiteners: Array, radius2: Array) -> Rows:
    """Nodes for functions that are constant outside each class's ellipsoid.

    Inside, they must be smooth, and at most cubic in the squared radial coordinate.
    """
    q, model = population.width, population.model
    window, frame = jnp.asarray(_WINDOW, radius2.dtype), jnp.eye(q, dtype=radius2.dtype)

    def one_class(mean: Array, location: Array, whitener: Array) -> tuple[Array, Array]:
        ellipse = _Ellipse.of(location - mean, whitener, radius2, frame)
        u, weights, cosine = chord(ellipse.u, ellipse.reach, window, _CHORD_ORDER)
        points, weights = [u], weights * normal_pdf(u)
        if q == 2:
            ends = jnp.broadcast_to(window, (len(u), 2))
            v, across, inner = chord(ellipse.middle(u), ellipse.width * cosine, ends, _CHORD_ORDER)
            points, weights = [u[:, None], v], weights[:, None] * across * normal_pdf(v)
        if population.radial:
            r, outward = _radial_rule(ellipse.depth * (cosine[:, None] * inner) ** 2, population.radial)
            points, weights = [*points, r], weights * outward
        X = jnp.stack([jnp.broadcast_to(point, weights.shape).ravel() for point in points], -1) + mean
        outside = jnp.full_like(mean, 1e4)[None]
        return jnp.concatenate([X, outside]), jnp.append(weights, 1 - weights.sum())

    X, weights = jax.vmap(one_class)(model.means, locations, whiteners)
    y = jnp.repeat(jnp.arange(2, dtype=X.dtype), X.shape[1])
    return Rows(X.reshape(len(y), -1), y, (weights * model.priors[:, None]).ravel())


def _radial_rule(limit: Array, df: int) -> tuple[Array, Array]:
    """Four radii and weights that are exact for cubics in r² ~ χ²(df) on r² ≤ limit."""
    shares = np.array([0.04, 0.3, 0.7, 0.96])
    wide = limit > epsilon(limit) ** 0.25  # Below this the moments are rounding noise.
    safe = jnp.where(wide, limit, 1)
    factors = np.cumprod([1, df, df + 2, df + 4], dtype=float)
    moments = jnp.stack([float(factors[k]) * chi2_cdf(safe, df + 2 * k) / safe**k for k in range(4)])
    interpolate = np.linalg.inv(np.vander(shares, increasing=True).T).astype(limit.dtype)
    weights = jnp.tensordot(interpolate, moments, 1) * wide
    return jnp.sqrt(shares.astype(limit.dtype)[:, None, None] * limit), weights
