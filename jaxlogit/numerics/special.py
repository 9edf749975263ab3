"""The logistic, normal, χ² and t distribution functions, and their relatives.

F is the logistic function 1/(1 + e⁻ˣ). The functions of F have their own derivative rules, which stay accurate in the
tails, where F·(1 − F) would round to zero.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from .implicit import bisect
from .pytree import Record, static

_MOST_EXTRA_DF = 6  # The most that `ChiSquare.cdf` may add to the degrees of freedom.
_LOG_RANGE = 40  # Quantiles are sought by bisection on their logarithm. This range holds every level that is used.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)  # The coefficients of 1/z, 1/z³, … in log Γ(z).
_STIRLING_FROM = 16  # From here on, the terms that those leave out are below 1e-16.
_NORMAL_95 = 1.645  # The 95% quantile of the standard normal distribution.


@jax.custom_jvp
def sigmoids(x: Array) -> tuple[Array, Array]:
    """Return F(x) and F(−x) = 1 − F(x), both to full relative accuracy, from one exponential."""
    odds = jnp.exp(-jnp.abs(x))
    larger = 1 / (1 + odds)
    smaller = odds * larger
    return jnp.where(x >= 0, larger, smaller), jnp.where(x >= 0, smaller, larger)


@sigmoids.defjvp
def _sigmoids_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    rising, falling = sigmoids(*primals)
    (tangent,) = tangents
    return (rising, falling), (tangent * (rising * falling), tangent * -(rising * falling))


@jax.custom_jvp
def softpluses(x: Array) -> tuple[Array, Array]:
    """Return log(1 + eˣ) and log(1 + e⁻ˣ), from one logarithm."""
    remainder = jnp.log1p(jnp.exp(-jnp.abs(x)))
    return jnp.maximum(x, 0) + remainder, remainder - jnp.minimum(x, 0)


@softpluses.defjvp
def _softpluses_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    rising, falling = sigmoids(*primals)
    (tangent,) = tangents
    return softpluses(*primals), (tangent * rising, tangent * -falling)


def sigmoid(x: Array) -> Array:
    """Return F(x)."""
    return sigmoids(x)[0]


def softplus(x: Array) -> Array:
    """Return log(1 + eˣ)."""
    return softpluses(x)[0]


class Softmax(NamedTuple):
    """The probabilities of K classes in three forms, each with the classes along its first axis."""

    chances: Array
    complements: Array  # One less each chance.
    logs: Array


@jax.custom_jvp
def softmax(scores: Array) -> Softmax:
    """Return probabilities in proportion to exp(scores) along the first axis, all to full relative accuracy."""
    shifted = scores - scores.max(0, keepdims=True)
    odds = jnp.exp(shifted)
    # The odds of the likeliest class are 1. The others' are summed apart, since they would be lost beside that.
    is_top = shifted == 0
    rest = jnp.where(is_top, 0, odds).sum(0, keepdims=True) + (is_top.sum(0, odds.dtype, keepdims=True) - 1)
    share = 1 / (1 + rest)
    chances = odds * share
    return Softmax(chances, jnp.where(is_top, rest * share, 1 - chances), shifted - jnp.log1p(rest))


@softmax.defjvp
def _softmax_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Softmax, Softmax]:
    result = softmax(*primals)
    (tangent,) = tangents
    log_change = tangent - (result.chances * tangent).sum(0, keepdims=True)
    change = result.chances * log_change
    return result, Softmax(change, -change, log_change)


def normal_pdf(x: Array) -> Array:
    """Return the standard normal density."""
    return jnp.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def normal_cdf(x: Array) -> Array:
    """Return the standard normal distribution function."""
    return lax.erfc(-x / math.sqrt(2)) / 2


def blurred_step(x: Array) -> Array:
    """Return a smooth function that integrates almost as the step from 0 to 1 at x = 0 does.

    Its derivative is the normal density times a polynomial that makes its first seven moments zero. So with x = t/δ,
    its integral against a smooth function of t differs from the step's only in the order δ⁸.
    """
    x = jnp.clip(x, -12, 12)  # It is flat out there, and the polynomial must not overflow.
    return normal_cdf(x) + normal_pdf(x) * x * (57 - 16 * x**2 + x**4) / 48


def log_gamma_ratio(a: Array, h: float) -> Array:
    """Return log Γ(a + h) − log Γ(a) for a scalar a > 0, without the cancellation of those two terms at a large a.

    The recurrence Γ(z + 1) = z·Γ(z) moves a up to where Stirling's series is exact. That compiles to a few kernels,
    where `betaln` takes fifty each time that a density is used.
    """

    def stirling_tail(z: Array) -> Array:
        series = 0 * z
        for coefficient in reversed(_STIRLING):  # Horner's rule in 1/z².
            series = series * (1 / z) ** 2 + coefficient
        return series / z

    steps = jnp.log1p(h / (a + jnp.arange(_STIRLING_FROM, dtype=a.dtype))).sum()
    b = a + _STIRLING_FROM
    leading_terms = (b - 0.5) * jnp.log1p(h / b) + h * (jnp.log(b + h) - 1)
    return leading_terms + stirling_tail(b + h) - stirling_tail(b) - steps


def chi2_pdf(x: Array, df: ArrayLike) -> Array:
    """Return the χ² density. The degrees of freedom may be an array, but may not be traced."""
    half_x = jnp.maximum(x, jnp.finfo(x.dtype).tiny) / 2
    half_df = np.divide(df, 2)
    log_gamma = np.vectorize(math.lgamma, otypes=[x.dtype])(half_df)
    return jnp.exp((half_df - 1).astype(x.dtype) * jnp.log(half_x) - half_x - log_gamma) / 2


def _chi2_series(x: Array, df: ArrayLike, orders: np.ndarray) -> Array:
    """Return the χ² distribution function for a whole number `df`, which may be traced, as a finite sum of densities.

    With fⱼ the density on j degrees of freedom, P(χ² > x) is 2·Σ fⱼ(x) over j = df, df − 2, ... down to 2 or 3, plus
    erfc(√(x/2)) if df is odd. `orders` must hold all those j, and any others in it are masked out.
    This makes the benchmark "WBY at a contaminated model" 1.7 times faster than `gammainc` does.
    """
    df = jnp.asarray(df, x.dtype)
    gaps = df[..., None] - orders.astype(x.dtype)
    is_term = (gaps >= 0) & (gaps % 2 == 0)
    series = jnp.where(is_term, 2 * chi2_pdf(x[..., None], orders), 0).sum(-1)
    return 1 - series - (df % 2) * lax.erfc(jnp.sqrt(x / 2))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def chi2_cdf(x: Array, df: int) -> Array:
    """Return P(χ² ≤ x) on a static number of degrees of freedom. For a traced number, use `ChiSquare`."""
    return _chi2_series(x, df, np.arange(df, 1, -2))


@chi2_cdf.defjvp
def _chi2_cdf_jvp(df: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,) = primals
    return chi2_cdf(x, df), chi2_pdf(x, df) * tangents[0]


class ChiSquare(Record):
    """The χ² distribution with a traced number of degrees of freedom.

    Attributes:
        df: The degrees of freedom, a whole number from 1 to `most` in a float array.
        most: A static upper bound on `df`, which sets the length of the series that is summed.
    """

    df: Array
    most: int = static()

    def cdf(self, x: Array, extra: ArrayLike = 0) -> Array:
        """Return P(χ² ≤ x) on `df + extra` degrees of freedom, where `extra` is 0, 2, 4 or 6."""
        orders = np.arange(2, self.most + _MOST_EXTRA_DF + 1)
        return _chi2_series(x, self.df + jnp.asarray(extra, x.dtype), orders)

    def quantile(self, level: ArrayLike) -> Array:
        """Return the x with P(χ² ≤ x) = `level`, for one level. It is differentiable in the level."""

        def excess_probability(log_x: Array) -> Array:
            return self.cdf(jnp.exp(log_x)) - level

        log_upper_bound = jnp.log(2 * self.df + 200)  # Beyond every level that a float can tell from 1.
        return jnp.exp(bisect(excess_probability, log_upper_bound - _LOG_RANGE, log_upper_bound))


def chi2_95_percent(df: Array | int) -> Array | float:
    """Return about the 95% quantile of χ²: the most that a test statistic on `df` degrees of freedom owes to chance.

    By the formula of Wilson and Hilferty, (χ²/df)^(1/3) is nearly normal, with variance v = 2/(9·df) and mean 1 − v.
    """
    variance = 2 / (9 * df)
    return df * (1 - variance + _NORMAL_95 * variance**0.5) ** 3


def student_critical(level: Array, df: Array) -> Array:
    """Return the two-sided critical value of Student's t: the c with P(|t| > c) = `level`."""

    def excess_level(log_c: Array) -> Array:
        both_tails = lax.betainc(df / 2, jnp.full_like(df, 0.5), df / (df + jnp.exp(2 * log_c)))
        return level - both_tails

    return jnp.exp(bisect(excess_level, jnp.full_like(df, -_LOG_RANGE), jnp.full_like(df, _LOG_RANGE)))


def wilson_interval(share: Any, reach: Any) -> tuple[Any, Any]:
    """Return the ends of Wilson's interval for a binomial probability, for NumPy or JAX arrays.

    The interval holds each probability q from which the observed share is at most z standard errors √(q(1 − q)/n) away.

    Args:
        share: The share of events among the n trials.
        reach: z²/n.
    """
    middle = share + reach / 2
    half_width = abs(reach * share * (1 - share) + reach**2 / 4) ** 0.5

    def end(sign: int) -> Any:
        return ((middle + sign * half_width) / (1 + reach)).clip(0, 1)

    return end(-1), end(1)
