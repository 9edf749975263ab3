"""The constants of the closed forms: χ² values, and the pooled S-functional of the normal model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammainc
from jax.scipy.stats import chi2, norm

from ..numerics.implicit import bisect


def rule(breaks: Array, order: int) -> tuple[Array, Array]:
    """Gauss-Legendre in a cosine between the breakpoints, for square-root behaviour at them."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    angles, widths = (nodes + 1) * np.pi / 2, jnp.diff(breaks)[:, None]
    points = breaks[:-1, None] + widths * ((1 - np.cos(angles)) / 2).astype(breaks.dtype)
    return points.ravel(), (widths * (weights * np.sin(angles) * np.pi / 4).astype(breaks.dtype)).ravel()


def chi2_cdf(x: Array, df: int) -> Array:
    positive = x > 0
    return positive * (gammainc(df / 2, jnp.where(positive, x, 1) / 2) if df else 1)


def chi2_quantile(level: Array | float, df: int, dtype: Any) -> Array:
    return bisect(lambda x: gammainc(df / 2, x / 2) - level, jnp.zeros((), dtype), jnp.full((), 2 * df + 200, dtype))


def biweight_moments(c2: Array, p: int) -> Array:
    """E[tᵏ; t ≤ 1] for t = χ²(p)/c² and k from 0 to 3."""
    k = jnp.arange(4, dtype=c2.dtype)
    return np.cumprod([1.0, p, p + 2, p + 4]).astype(c2.dtype) * gammainc(p / 2 + k, c2 / 2) / c2**k


def biweight_constant(breakdown: Array | float, p: int, dtype: Any) -> Array:
    def excess(c2: Array) -> Array:
        return breakdown - 1 + biweight_moments(c2, p) @ jnp.array([1, -3, 3, -1], dtype)

    return bisect(excess, jnp.full((), p, dtype), jnp.full((), 4 * p / breakdown, dtype))


def pooled_s(means: Array, priors: Array, p: int, breakdown: Array | float) -> tuple[Array, Array, Array]:
    """The centre (1,), and the variances along and across the axis, by fixed-point iteration."""
    dtype = means.dtype
    c2 = biweight_constant(breakdown, p, dtype)
    u, along = rule(jnp.linspace(-1, 1, 5, dtype=dtype), 32)
    v, across = rule(jnp.linspace(0, 1, 3, dtype=dtype), 32) if p > 1 else (jnp.zeros(1, dtype), jnp.ones(1, dtype))
    z, r2 = u[:, None] * jnp.sqrt(c2), (1 - u[:, None] ** 2) * c2 * v**2
    slack = 1 - (z**2 + r2) / c2

    def step(_: int, state: Array) -> Array:
        centre, a, b = state
        mass = (jnp.sqrt(a * c2) * along * (norm.pdf(centre + jnp.sqrt(a) * z - means) @ priors))[:, None]
        if p > 1:
            mass = mass * across * chi2.pdf(b * r2, p - 1) * 2 * b * r2 / v
        w = mass * slack**2
        scale = p / ((w * (z**2 + r2)).sum() + (breakdown - 1 + (w * slack).sum()) * c2 / 3)
        shift = (w * z).sum() / w.sum()
        spread = (w * r2).sum() * scale / (p - 1) if p > 1 else 1
        return jnp.stack([centre + jnp.sqrt(a) * shift, a * (w * z**2).sum() * scale, b * spread])

    one, overall = jnp.ones((), dtype), priors @ means
    starts = jnp.array([[overall, 1 + priors @ (means - overall) ** 2, one], [means[0], one, one], [means[1], one, one]])
    ends = jax.vmap(lambda start: lax.fori_loop(0, 400, step, start))(starts)
    volumes = jnp.log(ends[:, 1]) + (p - 1) * jnp.log(ends[:, 2])
    centre, a, b = ends[jnp.nanargmin(jnp.where(volumes < volumes[0] - 1e-6, volumes, volumes[0]))]
    return centre[None], a, b
