"""The influence functions and Proposition 1. In whitened coordinates, t runs between the means."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..distributions.normal import NormalModel
from ..estimators.chain import Estimator
from ..estimators.discriminant import Discriminant
from ..estimators.leverage import Leverage
from ..estimators.loss_stage import LossStage
from ..estimators.losses import BiancoYohai, Deviance, Loss, QuasiDeviance
from ..estimators.scatter.methods import BiweightS
from ..estimators.scatter.stage import ScatterStage
from ..estimators.screening.rule import Screening
from ..estimators.weightings import Cutoff
from ..numerics.pytree import checked_constants
from ..numerics.status import FitError, Status, first_failure, nan_unless, require
from .constants import biweight_constant, biweight_moments, chi2_cdf, chi2_quantile, pooled_s, rule


class _Geometry(NamedTuple):
    precision: Array
    beta: Array
    middle: Array
    gap: Array
    delta: Array
    theta: Array

    @classmethod
    def of(cls, model: NormalModel) -> _Geometry:
        gap, scale = model.mu1 - model.mu0, jnp.sqrt(jnp.diag(model.sigma))
        precision = jnp.linalg.inv(model.sigma / scale / scale[:, None]) / scale / scale[:, None]
        beta, theta = precision @ gap, jnp.log(model.prior1 / (1 - model.prior1))
        return cls(precision, beta, (model.mu0 + model.mu1) / 2, gap, jnp.sqrt(gap @ beta), theta)


def proposition1(model: NormalModel, influence: Array) -> Array:
    g, intercept, slopes = _Geometry.of(model), influence[..., 0], influence[..., 1:]
    along = slopes @ g.gap
    shift = intercept + slopes @ g.middle - g.theta / g.delta**2 * along
    turn = ((slopes @ model.sigma) * slopes).sum(-1) - (along / g.delta) ** 2
    return model.prior1 * jax.scipy.stats.norm.pdf(g.theta / g.delta + g.delta / 2) / g.delta * (shift**2 + turn)


def _damping(loss: Loss) -> tuple[Callable[[Array], Array], Array | float]:
    """The h in ∂φ/∂s = (F − y)·h(s), and the score ±k at which it has a kink."""
    if isinstance(loss, Deviance):
        return jnp.ones_like, 0.5
    if isinstance(loss, BiancoYohai):

        def half(s: Array) -> Array:
            return jax.nn.sigmoid(s) * jnp.exp(-jnp.sqrt(jnp.maximum(jnp.logaddexp(0, s), loss.c)))

        return lambda s: half(s) + half(-s), jnp.log(jnp.expm1(loss.c))
    if isinstance(loss, QuasiDeviance):

        def clipped(s: Array) -> Array:
            s = jnp.clip(s, -150, 150)
            return (jnp.minimum(loss.c, jnp.exp(s / 2)) + jnp.minimum(loss.c, jnp.exp(-s / 2))) / (2 * jnp.cosh(s / 2))

        return clipped, 2 * jnp.log(loss.c)
    raise _no_formula()


def _no_formula() -> FitError:
    return FitError("This estimator has no closed form here. Write its IF, and pass that to proposition1.")


def _logistic_if(loss: Loss, leverage: Leverage | None, model: NormalModel, x: Array, y: Array) -> Array:
    """IF = w(x) (y − F) h M⁻¹(1, x), where M = E[w F(1 − F) h (1, x)(1, x)ᵀ]."""
    g, p, (h, kink) = _Geometry.of(model), x.shape[-1], _damping(loss)
    scores = jnp.array([-kink, kink, -40, -20, -10, -4, 4, 10, 20, 40], x.dtype)
    means = jnp.array([-0.5, 0.5], x.dtype) * g.delta
    breaks = jnp.append((scores - g.theta) / g.delta, means[:, None] + jnp.array([-10, -5, 0, 5, 10], x.dtype))

    # The kept region is where (t − centre)²/a + ρ²/b ≤ q for one of the centres.
    centres, a, b, q = means, 1.0, 1.0, None
    if leverage is not None:
        method, grouping = leverage.method, leverage.centres
        if not (isinstance(leverage.weighting, Cutoff) and isinstance(method, BiweightS)) or grouping == "own":
            raise _no_formula()
        q = chi2_quantile(leverage.weighting.cutoff, p, x.dtype)
        if grouping == "pooled":
            centres, a, b = pooled_s(means, model.classes.priors, p, method.breakdown)  # type: ignore[assignment]
        ends = jnp.concatenate([centres - jnp.sqrt(a * q), centres + jnp.sqrt(a * q)])
        breaks = jnp.clip(jnp.concatenate([breaks, ends, centres.mean(keepdims=True)]), ends.min(), ends.max())

    def room(t: Array) -> Array:  # The largest ρ² that is kept at t.
        assert q is not None
        return b * (q - ((t[..., None] - centres) ** 2).min(-1) / a)

    t, weights = rule(jnp.sort(breaks), 64)
    s = g.theta + g.delta * t
    weights *= (
        (jax.scipy.stats.norm.pdf(t[:, None] - means) @ model.classes.priors)
        * jax.nn.sigmoid(s)
        * jax.nn.sigmoid(-s)
        * h(s)
    )
    plane, across = (weights if q is None else weights * chi2_cdf(room(t), df) for df in (p - 1, p + 1))
    m0, m1, m2 = plane.sum(), plane @ t, plane @ t**2

    centred = x - g.middle
    t, pulled = centred @ g.beta / g.delta, centred @ g.precision
    s = g.theta + g.delta * t
    size = jnp.where(y == 1, jax.nn.sigmoid(-s), -jax.nn.sigmoid(s)) * h(s)
    if q is not None:
        size *= (pulled * centred).sum(-1) - t**2 <= room(t)
    level, tilt = (size * v / (m0 * m2 - m1**2) for v in (m2 - m1 * t, m0 * t - m1))
    unit = g.beta / g.delta
    slopes = tilt[..., None] * unit + (size / across.sum())[..., None] * (pulled - t[..., None] * unit)
    return jnp.concatenate([(level - slopes @ g.middle)[..., None], slopes], -1)


def _discriminant_if(scatter: ScatterStage | None, model: NormalModel, x: Array, y: Array) -> Array:
    """From IF(μ_y) = u·r/π_y and IF(Σ) = v·r rᵀ − w·Σ, where r = x − μ_y."""
    g, p, event = _Geometry.of(model), x.shape[-1], y == 1
    r = x - jnp.where(event[..., None], model.mu1, model.mu0)
    pulled, prior, sign = r @ g.precision, jnp.where(event, model.prior1, 1 - model.prior1), 2 * y - 1
    u = v = w = jnp.ones_like(r[..., 0])
    if scatter is not None:
        if not isinstance(method := scatter.method, BiweightS):
            raise _no_formula()
        # Lopuhaä's influence function of the S-estimator.
        c2, d2 = biweight_constant(method.breakdown, p, x.dtype), (pulled * r).sum(-1)
        slack, e = jnp.maximum(1 - d2 / c2, 0), biweight_moments(c2, p)
        weighted = e[1] - 2 * e[2] + e[3]  # E[(1 − t)² t] for t = d²/c²
        u = slack**2 / (e[0] - 2 * e[1] + e[2] - 4 / p * (e[1] - e[2]))
        v = slack**2 * p * (p + 2) / (c2 * ((p + 2) * weighted - 4 * (e[2] - e[3])))
        w = v * d2 / p - (1 - slack**3 - method.breakdown) / (3 * weighted)
    slopes = (sign * u / prior - v * (r @ g.beta))[..., None] * pulled + w[..., None] * g.beta
    intercept = sign / prior - slopes @ g.middle - u * (r @ g.beta) / (2 * prior)
    return jnp.concatenate([intercept[..., None], slopes], -1)


def evaluate(
    estimator: Estimator, model: NormalModel, x: Array, y: Array, *, of_error_rate: bool
) -> tuple[Array, Array]:
    (estimator, valid), (model, status) = checked_constants(estimator), model.checked()
    *earlier, last = (stage for stage in estimator.stages if not isinstance(stage, Screening))  # It keeps every row.
    first = earlier.pop() if earlier else None
    if isinstance(last, Discriminant) and isinstance(first, ScatterStage | None):
        influence = _discriminant_if(first if last.robust else None, model, x, y)
    elif isinstance(last, LossStage) and isinstance(first, Leverage | None) and last.penalty.is_absent:
        influence = _logistic_if(last.loss, first, model, x, y)
    else:
        raise _no_formula()
    status = first_failure(status, require(valid, Status.OUT_OF_RANGE))
    influence = nan_unless(((status == 0) & ((y == 0) | (y == 1)))[..., None], influence)
    return (proposition1(model, influence) if of_error_rate else influence), status
