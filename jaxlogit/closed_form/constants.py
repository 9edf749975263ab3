"""The constants of the closed forms: χ² values, and the pooled S-functional of the normal model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..numerics import loops, special
from ..numerics.implicit import bisect, implicit


def rule(breaks: Array, order: int) -> tuple[Array, Array]:
    """Gauss-Legendre in a cosine between the breakpoints, for square-root behaviour at them."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    angles, widths = (nodes + 1) * np.pi / 2, jnp.diff(breaks)[:, None]
    points = breaks[:-1, None] + widths * ((1 - np.cos(angles)) / 2).astype(breaks.dtype)
    return points.ravel(), (widths * (weights * np.sin(angles) * np.pi / 4).astype(breaks.dtype)).ravel()


def chi2_cdf(x: Array, df: int) -> Array:
    positive = x > 0
    return positive * (special.chi2_cdf(jnp.where(positive, x, 1), df) if df else 1)


def chi2_quantile(level: Array | float, df: int, dtype: Any) -> Array:
    return bisect(lambda x: chi2_cdf(x, df) - level, jnp.zeros((), dtype), jnp.full((), 2 * df + 200, dtype))


def biweight_moments(c2: Array, p: int) -> Array:
    """E[tᵏ; t ≤ 1] for t = χ²(p)/c² and k from 0 to 3."""
    factors = np.cumprod([1.0, p, p + 2, p + 4])
    return jnp.stack([float(factors[k]) * chi2_cdf(c2, p + 2 * k) / c2**k for k in range(4)])


def biweight_constant(breakdown: Array | float, p: int, dtype: Any) -> Array:
    def excess(c2: Array) -> Array:
        return breakdown - 1 + biweight_moments(c2, p) @ jnp.array([1, -3, 3, -1], dtype)

    return bisect(excess, jnp.full((), p, dtype), jnp.full((), 4 * p / breakdown, dtype))


def pooled_s(means: Array, priors: Array, p: int, breakdown: Array | float) -> tuple[Array, Array, Array]:
    """The centre (1,), and the variances along and across the axis, by fixed-point iteration."""
    dtype = means.dtype
    c2 = biweight_constant(breakdown, p, dtype)
    unit, widths = rule(jnp.linspace(0, 1, 3, dtype=dtype), 40)

    def step(state: Array) -> Array:
        # The rule covers the part of the ellipsoid in which each class has any density.
        centre, a, b = state
        low, high = (jnp.clip((means + end - centre) / jnp.sqrt(a * c2), -1, 1)[:, None] for end in (-8, 8))
        u = low + (high - low) * unit
        mass = (
            priors[:, None]
            * jax.scipy.stats.norm.pdf(centre + jnp.sqrt(a * c2) * u - means[:, None])
            * (high - low)
            * widths
        )
        z, mass, r2 = jnp.sqrt(c2) * u[..., None], jnp.sqrt(a * c2) * mass[..., None], jnp.zeros((), dtype)
        if p > 1:
            edge = jnp.sqrt(b * jnp.maximum(c2 - z**2, 1e-12))
            inner, outer = jnp.minimum(edge, max(p**0.5 - 7, 0)), jnp.minimum(edge, p**0.5 + 7)
            r = inner + (outer - inner) * unit
            mass, r2 = mass * (outer - inner) * widths * 2 * r * special.chi2_pdf(r**2, p - 1), r**2 / b
        slack = 1 - (z**2 + r2) / c2
        w = mass * slack**2
        scale = p / ((w * (z**2 + r2)).sum() + (breakdown - 1 + (w * slack).sum()) * c2 / 3)
        shift = (w * z).sum() / w.sum()
        spread = (w * r2).sum() * scale / (p - 1) if p > 1 else 1
        return jnp.stack([centre + jnp.sqrt(a) * shift, a * (w * z**2).sum() * scale, b * spread])

    def advance(carry: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        return step(carry[0]), carry[0], carry[2] + 1

    def moving(carry: tuple[Array, Array, int]) -> Array:
        return (jnp.abs(carry[0] - carry[1]).max() > 100 * jnp.finfo(dtype).eps * carry[0][1]) & (carry[2] < 2000)

    one, overall = jnp.ones((), dtype), priors @ means
    starts = jnp.array(
        [[overall, 1 + priors @ (means - overall) ** 2, one], [means[0], one, one], [means[1], one, one]]
    )
    ends = lax.stop_gradient(
        jax.vmap(lambda start: loops.while_loop(moving, advance, (start, 0 * start, 0))[0])(starts)
    )
    volumes = jnp.log(ends[:, 1]) + (p - 1) * jnp.log(ends[:, 2])
    best = ends[jnp.argmin(jnp.where(volumes < volumes[0] - 1e-6, volumes, volumes[0]))]
    centre, a, b = implicit(lambda state: step(state) - state, best)
    return centre[None], a, b
