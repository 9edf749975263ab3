"""Exact quadrature rules for the normal model, whole or cut off by ellipsoids.

The rules are smooth functions of the coefficients and of the ellipsoids, so autodiff sees the
kinks of a loss and the edge of an ellipsoid move. Ellipsoids live in reduced coordinates.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..numerics.linalg import epsilon, matmul
from ..numerics.quadrature import chord, panels, whole_chord
from ..numerics.special import chi2_cdf, normal_cdf, normal_pdf
from .normal import Normal, Population
from .rows import Rows

# Breakpoints in standard deviations, asymmetric so that none falls on a kink of a symmetric model.
NORMAL_BREAKS = np.array([-38.0, -8.03, -3.61, 0.107, 3.71, 8.11, 38.0])
SCORE_BREAKS = np.array([-19.1, -8.9, -3.05, 0.093, 2.95, 9.1, 18.9])  # The logistic curve's own scale.
_REACH = 7.6  # The normal density is negligible beyond.
_PANEL_ORDER, _CHORD_ORDER = 14, 40


def merged_breaks(cuts: Array) -> Array:
    """The breakpoints for a standard normal variable, with `cuts` among them."""
    fixed = jnp.asarray(NORMAL_BREAKS, cuts.dtype)
    return jnp.sort(jnp.concatenate([fixed, jnp.clip(cuts, 0.99 * fixed[0], 0.99 * fixed[-1])]))


def score_breaks(kinks: Array) -> Array:
    return jnp.concatenate([jnp.asarray(SCORE_BREAKS, kinks.dtype), kinks])


def _labelled(columns: Array, weights: Array, model: Normal) -> Rows:
    """Rows from nodes (class, coordinate, ...) and their probabilities within each class."""
    weights = weights.reshape(2, -1) * model.priors[:, None]
    y = np.repeat(np.arange(2, dtype=weights.dtype), weights.shape[1])
    return Rows(columns.swapaxes(0, 1).reshape(-1, len(y)).T, jnp.asarray(y), weights.ravel())


def score_rule(model: Normal, params: Array, kinks: Array) -> Rows:
    """Nodes that are exact for f(s)·(1, x), where f is smooth between the kinks and s is the score."""
    pull = matmul(model.sigma, params[1:])
    spread = jnp.sqrt(matmul(pull, params[1:]))

    def one_class(mean: Array) -> tuple[Array, Array]:
        cuts = (score_breaks(kinks) - params[0] - matmul(mean, params[1:])) / spread
        t, weights = panels(merged_breaks(cuts if len(kinks) else lax.stop_gradient(cuts)), _PANEL_ORDER)
        return mean[:, None] + (pull / spread)[:, None] * t, weights * normal_pdf(t)

    return _labelled(*jax.vmap(one_class)(model.means), model)


def normal_part(population: Population, params: Array, kinks: Array) -> Rows:
    """`score_rule` for the model in a population, whose point masses can cancel the slopes."""
    model = population.model
    if population.atoms is None:
        return score_rule(model, params, kinks)
    # A score without spread has no direction to integrate along. But then f is a cubic, to rounding.
    flat = params[1:] @ model.sigma @ params[1:] < epsilon(params) ** 0.5
    line, spokes = score_rule(model, jnp.where(flat, model.optimal_params(), params), kinks), model.moment_rows()
    return line.replace(weights=line.weights * ~flat).join(spokes.replace(weights=spokes.weights * flat))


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
        factor, centre = matmul(whitener[:q, :q], frame.T), matmul(frame, centre[:q])
        precision, depth = matmul(factor.T, factor) / radius2, radius2 / whitener[-1, -1] ** 2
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


def trimmed_score_rule(
    population: Population, params: Array, kinks: Array, locations: Array, whiteners: Array, radius2: Array, union: bool
) -> Rows:
    """`score_rule` within each class's own ellipsoid, or within the `union` of two of one shape."""
    q, model = population.width, population.model
    spread = jnp.sqrt(matmul(params[1:], params[1:]))
    axis = params[1:] / spread
    frame = axis[None] if q == 1 else jnp.stack([axis, jnp.stack([-axis[1], axis[0]])])

    def piece(mean: Array, location: Array, whitener: Array, rival: Array | None = None) -> tuple[Array, Array]:
        ellipse = _Ellipse.of(location - mean, whitener, radius2, frame)
        cuts, plane = (score_breaks(kinks) - params[0] - matmul(mean[:q], params[1:])) / spread, None
        if rival is not None:
            plane = _bisector(location - mean, rival - mean, whitener, frame)
            cuts = jnp.append(cuts, plane[1] / plane[0][0] if q == 1 else ellipse.crossings(*plane))
        follow = len(cuts) > len(SCORE_BREAKS)
        u, weights, cosine = chord(ellipse.u, ellipse.reach, merged_breaks(cuts), _PANEL_ORDER, follow=follow)
        X, weights = mean[:q, None] + axis[:, None] * u, weights * normal_pdf(u)
        if q == 1:
            return X, weights if plane is None else weights * (plane[0][0] * u <= plane[1])
        # Two nodes at v = ±1 carry the cross-section's probability and its first moment.
        mass, moment = _section(ellipse, u, cosine, plane, population.radial)
        sides = np.array([[-1], [1]], X.dtype)
        return X[:, None] + frame[1][:, None, None] * sides, weights * (mass + sides * moment) / 2

    if union:
        both = jax.vmap(piece, (None, 0, 0, 0), (1, 0))
        return _labelled(*jax.vmap(lambda mean: both(mean, locations, whiteners, locations[::-1]))(model.means), model)
    return _labelled(*jax.vmap(piece)(model.means, locations, whiteners), model)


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
    ellipse: _Ellipse, u: Array, cosine: Array, plane: tuple[Array, Array] | None, radial: int
) -> tuple[Array, Array]:
    """The integrals of 1 and of v over the ellipsoid's cross-section at each u, on this side of the plane."""
    middle, half = ellipse.middle(u), ellipse.width * cosine
    low, high = (jnp.full_like(u, end) for end in (-_REACH, _REACH))
    if plane is not None:
        cut = jnp.clip((plane[1] - plane[0][0] * u) / plane[0][1], low, high)
        low, high = jnp.where(plane[0][1] > 0, low, cut), jnp.where(plane[0][1] > 0, cut, high)
    if not radial:
        ends = middle - half, middle + half
        low, high = ends if plane is None else (jnp.clip(low, *ends), jnp.clip(high, *ends))
        return normal_cdf(high) - normal_cdf(low), normal_pdf(low) - normal_pdf(high)
    if plane is None:
        v, weights, inner = whole_chord(middle, half, _REACH, radial)
    else:
        v, weights, inner = chord(middle, half, jnp.stack([low, high], -1), _CHORD_ORDER, follow=True)
    weights *= normal_pdf(v) * chi2_cdf(ellipse.depth * (cosine[:, None] * inner) ** 2, radial)
    return weights.sum(-1), (weights * v).sum(-1)


def ellipsoid_rule(population: Population, locations: Array, whiteners: Array, radius2: Array) -> Rows:
    """Nodes for functions that are constant outside each class's ellipsoid.

    Inside, they must be smooth, and at most cubic in the squared radial coordinate.
    """
    q, model = population.width, population.model
    frame = jnp.asarray(np.eye(q, dtype=radius2.dtype))

    def one_class(mean: Array, location: Array, whitener: Array) -> tuple[Array, Array]:
        ellipse = _Ellipse.of(location - mean, whitener, radius2, frame)
        u, weights, cosine = whole_chord(ellipse.u, ellipse.reach, _REACH, q - 1 + population.radial)
        points, weights = [u], weights * normal_pdf(u)
        if q == 2:
            v, across, inner = whole_chord(ellipse.middle(u), ellipse.width * cosine, _REACH, population.radial)
            points, weights = [u[:, None], v], weights[:, None] * across * normal_pdf(v)
        if population.radial:
            r, outward = _radial_rule(ellipse.depth * (cosine[:, None] * inner) ** 2, population.radial)
            points, weights = [*points, r], weights * outward
        columns = jnp.stack([jnp.broadcast_to(point, weights.shape).ravel() for point in points]) + mean[:, None]
        return jnp.pad(columns, ((0, 0), (0, 1)), constant_values=1e4), jnp.append(weights, 1 - weights.sum())

    return _labelled(*jax.vmap(one_class)(model.means, locations, whiteners), model)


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
