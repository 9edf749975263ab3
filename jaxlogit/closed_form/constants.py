"""The constants that the closed forms need: χ² values, and the S-estimator of a normal model's two classes together.

The closed forms are a check on the estimators, so this file computes these constants again in its own way.

The S-estimator has the scatter matrix of least determinant at which the mean of Tukey's biweight
ρ = 1 − (1 − d²/c²)₊³ equals the breakdown point. Here d is a point's Mahalanobis distance on p columns.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from ..numerics import loops, special
from ..numerics.implicit import bisect, implicit

# Along the line through the means, a class has no density to speak of beyond this many standard deviations.
_NORMAL_REACH = 8
# Across that line, its radius is within this distance of √p.
_RADIUS_REACH = 7
_NODES_PER_PANEL = 40
_MAX_STEPS = 2000
# The iteration has converged when a step is within this many roundings of the variance.
_CONVERGED_ROUNDINGS = 100
# Two solutions whose log determinants are this close count as the same.
_SAME_LOG_DETERMINANT = 1e-6


def quadrature_rule(breaks: Array, order: int) -> tuple[Array, Array]:
    """Return nodes and weights for an integral from the first of the sorted `breaks` to the last.

    Each interval between two breaks gets a Gauss-Legendre rule of `order` nodes in the angle φ, where the position is
    (1 − cos φ)/2 of the way along. That stays accurate if the integrand behaves like a square root at a break.
    """
    nodes, weights = np.polynomial.legendre.leggauss(order)
    angles = (nodes + 1) * np.pi / 2
    unit_points = ((1 - np.cos(angles)) / 2).astype(breaks.dtype)
    unit_weights = (weights * np.sin(angles) * np.pi / 4).astype(breaks.dtype)
    widths = jnp.diff(breaks)[:, None]
    points = breaks[:-1, None] + widths * unit_points
    return points.ravel(), (widths * unit_weights).ravel()


def chi2_cdf(x: Array, df: int) -> Array:
    """Return P(χ²(df) < x), also for x ≤ 0, and for df = 0 where the variable is always zero."""
    positive = x > 0
    return positive * (special.chi2_cdf(jnp.where(positive, x, 1), df) if df else 1)


def chi2_quantile(level: Array | float, df: int, dtype: DTypeLike) -> Array:
    """Return the quantile of χ²(df) at `level`, with its derivatives."""
    beyond_every_level = jnp.full((), 2 * df + 200, dtype)
    return bisect(lambda x: chi2_cdf(x, df) - level, jnp.zeros((), dtype), beyond_every_level)


def biweight_moments(c2: Array, p: int) -> Array:
    """Return E[τᵏ; τ ≤ 1] for k from 0 to 3, where τ = χ²(p)/c².

    That is p(p + 2)…(p + 2k − 2)·P(χ²(p + 2k) ≤ c²)/c²ᵏ.
    """
    factors = np.cumprod([1.0, p, p + 2, p + 4])
    return jnp.stack([float(factors[k]) * chi2_cdf(c2, p + 2 * k) / c2**k for k in range(4)])


def biweight_constant(breakdown: Array | float, p: int, dtype: DTypeLike) -> Array:
    """Find the c² at which E ρ = `breakdown` for a normal distribution on p columns."""

    def excess(c2: Array) -> Array:
        """Return breakdown − E ρ, by expanding (1 − τ)³."""
        return breakdown - 1 + biweight_moments(c2, p) @ jnp.array([1, -3, 3, -1], dtype)

    return bisect(excess, jnp.full((), p, dtype), jnp.full((), 4 * p / breakdown, dtype))


class _Iterate(NamedTuple):
    current: Array
    previous: Array
    steps_taken: int


def pooled_s(means: Array, priors: Array, p: int, breakdown: Array | float) -> tuple[Array, Array, Array]:
    """Compute the S-estimator's value at a mixture of two normal classes whose covariance is I.

    Call the line through the class means the axis. By symmetry the location lies on it, and the scatter has one
    variance along it and another in all directions across it. So there are only three unknowns.

    Args:
        means: The positions (2,) of the class means on the axis.
        priors: The probabilities (2,) of the classes.
        p: The number of columns.
        breakdown: The S-estimator's breakdown point.

    Returns:
        The location's position (1,) on the axis, the variance along the axis, and the variance across it.
    """
    dtype = means.dtype
    c2 = biweight_constant(breakdown, p, dtype)
    unit_nodes, unit_weights = quadrature_rule(jnp.linspace(0, 1, 3, dtype=dtype), _NODES_PER_PANEL)

    def step(estimate: Array) -> Array:
        """Take one step of reweighting from a vector that holds the centre and the two variances."""
        centre, variance_along, variance_across = estimate

        # Integrate over the ellipsoid d² ≤ c², where each class has any density. The arrays have an axis for the class,
        # one for the position along the axis, and then one for the radius across it. A position runs from −1 to 1.
        class_ends = [means + reach for reach in (-_NORMAL_REACH, _NORMAL_REACH)]
        half_length = jnp.sqrt(variance_along * c2)
        low, high = (jnp.clip((end - centre) / half_length, -1, 1)[:, None] for end in class_ends)
        position = low + (high - low) * unit_nodes
        density = jax.scipy.stats.norm.pdf(centre + half_length * position - means[:, None])
        mass = half_length * (priors[:, None] * density * (high - low) * unit_weights)[..., None]

        # The squared distance is z² + across2, where z is the standardised residual along the axis.
        z = jnp.sqrt(c2) * position[..., None]
        across2 = jnp.zeros((), dtype)
        if p > 1:
            edge = jnp.sqrt(variance_across * jnp.maximum(c2 - z**2, 1e-12))
            inner = jnp.minimum(edge, max(p**0.5 - _RADIUS_REACH, 0))
            outer = jnp.minimum(edge, p**0.5 + _RADIUS_REACH)
            radius = inner + (outer - inner) * unit_nodes  # Its square is χ²(p − 1).
            mass = mass * (outer - inner) * unit_weights * 2 * radius * special.chi2_pdf(radius**2, p - 1)
            across2 = radius**2 / variance_across
        d2 = z**2 + across2

        # With the weight u = (1 − d²/c²)², the new location is the weighted mean. The new scatter is the weighted sum
        # of squares times p/(E[u d²] + (breakdown − E ρ)·c²/3), so that E ρ = breakdown at a fixed point.
        slack = 1 - d2 / c2
        weights = mass * slack**2
        scale = p / ((weights * d2).sum() + (breakdown - 1 + (weights * slack).sum()) * c2 / 3)
        mean_z = (weights * z).sum() / weights.sum()
        new_centre = centre + jnp.sqrt(variance_along) * mean_z
        new_along = variance_along * (weights * z**2).sum() * scale
        growth_across = (weights * across2).sum() * scale / (p - 1) if p > 1 else 1
        return jnp.stack([new_centre, new_along, variance_across * growth_across])

    def still_moving(iterate: _Iterate) -> Array:
        change = jnp.abs(iterate.current - iterate.previous).max()
        variance_along = iterate.current[1]
        tolerance = _CONVERGED_ROUNDINGS * jnp.finfo(dtype).eps * variance_along
        return (change > tolerance) & (iterate.steps_taken < _MAX_STEPS)

    def advance(old: _Iterate) -> _Iterate:
        return _Iterate(step(old.current), old.current, old.steps_taken + 1)

    def fixed_point(start: Array) -> Array:
        return loops.while_loop(still_moving, advance, _Iterate(start, 0 * start, 0)).current

    # The ellipsoid may span both classes or hold only one. So start from the mixture's moments, and from each class's.
    one = jnp.ones((), dtype)
    overall_mean = priors @ means
    overall_variance = 1 + priors @ (means - overall_mean) ** 2
    starts = jnp.array([[overall_mean, overall_variance, one], [means[0], one, one], [means[1], one, one]])
    solutions = lax.stop_gradient(jax.vmap(fixed_point)(starts))

    # The least determinant wins. In a tie, the solution from the mixture's moments does.
    log_determinants = jnp.log(solutions[:, 1]) + (p - 1) * jnp.log(solutions[:, 2])
    beats_first = log_determinants < log_determinants[0] - _SAME_LOG_DETERMINANT
    best = solutions[jnp.argmin(jnp.where(beats_first, log_determinants, log_determinants[0]))]

    centre, variance_along, variance_across = implicit(lambda estimate: step(estimate) - estimate, best)
    return centre[None], variance_along, variance_across
