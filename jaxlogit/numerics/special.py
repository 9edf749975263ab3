"""Special functions whose derivatives stay right in the tails."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from .implicit import bisect
from .pytree import Record, static


@jax.custom_jvp
def sigmoids(x: Array) -> tuple[Array, Array]:
    """F(x) and F(−x) for the logistic F, from one exponential."""
    small = jnp.exp(-jnp.abs(x))
    large = 1 / (1 + small)
    return jnp.where(x >= 0, large, small * large), jnp.where(x >= 0, small * large, large)


@sigmoids.defjvp
def _sigmoids_jvp(primals: Any, tangents: Any) -> Any:
    up, down = sigmoids(*primals)
    return (up, down), (tangents[0] * (up * down), tangents[0] * -(up * down))


@jax.custom_jvp
def softpluses(x: Array) -> tuple[Array, Array]:
    """log(1 + eˣ) and log(1 + e⁻ˣ), from one logarithm."""
    rest = jnp.log1p(jnp.exp(-jnp.abs(x)))
    return jnp.maximum(x, 0) + rest, rest - jnp.minimum(x, 0)


@softpluses.defjvp
def _softpluses_jvp(primals: Any, tangents: Any) -> Any:
    up, down = sigmoids(*primals)
    return softpluses(*primals), (tangents[0] * up, tangents[0] * -down)


def sigmoid(x: Array) -> Array:
    return sigmoids(x)[0]


def softplus(x: Array) -> Array:
    return softpluses(x)[0]


def normal_pdf(x: Array) -> Array:
    return jnp.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def normal_cdf(x: Array) -> Array:
    return lax.erfc(-x / math.sqrt(2)) / 2


def chi2_pdf(x: Array, df: ArrayLike) -> Array:
    half = jnp.maximum(x, jnp.finfo(x.dtype).tiny) / 2
    log_gamma = np.vectorize(math.lgamma, otypes=[x.dtype])(np.divide(df, 2))
    return jnp.exp((np.divide(df, 2) - 1).astype(x.dtype) * jnp.log(half) - half - log_gamma) / 2


def _chi2_series(x: Array, df: ArrayLike, orders: np.ndarray) -> Array:
    """The χ² distribution function, from the densities at those `orders` that are df, df − 2, and so on.

    This makes "WBY at a contaminated model" 1.5 times faster than `gammainc` does.
    """
    df = jnp.asarray(df, x.dtype)
    gap = df[..., None] - orders.astype(x.dtype)
    tail = jnp.where((gap >= 0) & (gap % 2 == 0), 2 * chi2_pdf(x[..., None], orders), 0).sum(-1)
    return 1 - tail - (df % 2) * lax.erfc(jnp.sqrt(x / 2))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def chi2_cdf(x: Array, df: int) -> Array:
    return _chi2_series(x, df, np.arange(df, 1, -2))


@chi2_cdf.defjvp
def _chi2_cdf_jvp(df: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    return chi2_cdf(primals[0], df), chi2_pdf(primals[0], df) * tangents[0]


class ChiSquare(Record):
    """The χ² distribution with traced degrees of freedom `df`, from 1 to the static `most`."""

    df: Array
    most: int = static()

    def cdf(self, x: Array, extra: ArrayLike = 0) -> Array:
        """P(χ² ≤ x) on `df + extra` degrees of freedom, where `extra` is 0, 2, 4 or 6."""
        return _chi2_series(x, self.df + jnp.asarray(extra, x.dtype), np.arange(2, self.most + 7))

    def quantile(self, level: ArrayLike) -> Array:
        high = jnp.log(2 * self.df + 200)  # Beyond every level that a float can tell from 1.
        return jnp.exp(bisect(lambda log_x: self.cdf(jnp.exp(log_x)) - level, high - 40, high))


def chance_level(df: Array | int) -> Array | float:
    """About the 95% quantile of χ², by the formula of Wilson and Hilferty."""
    variance = 2 / (9 * df)
    return df * (1 - variance + 1.645 * variance**0.5) ** 3


def student_critical(level: Array, df: Array) -> Array:
    """The value that the size of Student's t exceeds with probability `level`."""

    def excess(log_t: Array) -> Array:
        return level - lax.betainc(df / 2, jnp.full_like(df, 0.5), df / (df + jnp.exp(2 * log_t)))

    return jnp.exp(bisect(excess, jnp.full_like(df, -40), jnp.full_like(df, 40)))  # Beyond any level that is used.


def wilson_interval(share: Any, reach: Any) -> tuple[Any, Any]:
    """The chances from which a `share` of events is within z standard errors. `reach` is z² over the trials."""
    middle, half = share + reach / 2, abs(reach * share * (1 - share) + reach**2 / 4) ** 0.5
    low, high = (((middle + side * half) / (1 + reach)).clip(0, 1) for side in (-1, 1))
    return low, high
