"""The formulas for influence functions at the normal model, which check those that autodiff gives.

The influence function IF of the params is their derivative in the share of the data that one added point (x, y) makes
up. IF2 is the second derivative. The notation is that of Croux, Haesbroeck and Joossens, "Logistic discrimination using
robust estimators". Class y has the prior π_y and the distribution N(μ_y, Σ) on p columns, and

    β = Σ⁻¹(μ₁ − μ₀)           are the true slopes,
    Δ² = (μ₁ − μ₀)ᵀβ           is the squared Mahalanobis distance between the means,
    θ = log(π₁/π₀)             is the prior log odds,
    m = (μ₀ + μ₁)/2            is the midpoint of the means, so the true intercept is α = θ − mᵀβ.

Whitened by Σ, a point has a position t = (x − m)ᵀβ/Δ along the *axis* through the means, and a distance ρ from that
axis. In each class, t is N(±Δ/2, 1) and ρ² is an independent χ²(p − 1). The true score is s = θ + Δt, and F is its
logistic function. So every expectation that is needed is an integral over t alone.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..distributions.normal import NormalModel
from ..estimators.chain import Estimator
from ..estimators.discriminant import Discriminant
from ..estimators.leverage import Leverage
from ..estimators.logistic_losses import BiancoYohai, Deviance, QuasiDeviance
from ..estimators.loss_stage import LossStage
from ..estimators.losses import Loss
from ..estimators.scatter.methods import BiweightS
from ..estimators.scatter.stage import ScatterStage
from ..estimators.screening.rule import Screening
from ..estimators.weightings import Cutoff
from ..numerics.pytree import checked_constants
from ..numerics.status import FitError, Status, first_failure, nan_unless, require
from .constants import biweight_constant, biweight_moments, chi2_cdf, chi2_quantile, pooled_s, quadrature_rule

# An integral over t is split at these scores, to follow F(1 − F) as it falls off.
_SCORE_BREAKS = -40, -20, -10, -4, 4, 10, 20, 40
# It is also split at these distances from each class mean, to follow the density.
_DENSITY_BREAKS = -10, -5, 0, 5, 10
_NODES_PER_PANEL = 64
# Mqle's damping is negligible beyond this score, and up to it exp(s/2) is finite in float32.
_LARGEST_SCORE = 150


def evaluate(
    estimator: Estimator, model: NormalModel, x: Array, y: Array, *, of_error_rate: bool
) -> tuple[Array, Array]:
    """Pick the estimator's formula, and evaluate it at the points x (..., p) with labels y (...).

    Returns:
        IF of the params (..., p + 1), or with `of_error_rate` IF2 of the error rate (...), and a status. The values are
        NaN after a failure, and where a label is neither 0 nor 1.

    Raises:
        FitError: If there is no formula for the estimator.
    """
    estimator, constants_are_valid = checked_constants(estimator)
    model, model_status = model.checked()

    # At the normal model the screening keeps every row, so it can be ignored.
    *earlier, last = (stage for stage in estimator.stages if not isinstance(stage, Screening))
    previous = earlier[-1] if earlier else None
    if isinstance(last, Discriminant) and isinstance(previous, ScatterStage | None):
        influence = _discriminant_if(previous if last.robust else None, model, x, y)
    elif isinstance(last, LossStage) and isinstance(previous, Leverage | None) and last.penalty.is_absent:
        influence = _logistic_if(last.loss, previous, model, x, y)
    else:
        raise _no_formula()

    status = first_failure(model_status, require(constants_are_valid, Status.OUT_OF_RANGE))
    is_valid = (status == 0) & ((y == 0) | (y == 1))
    influence = nan_unless(is_valid[..., None], influence)
    return (proposition1(model, influence) if of_error_rate else influence), status


def _no_formula() -> FitError:
    return FitError("This estimator has no closed form here. Write its IF, and pass that to proposition1.")


class _Geometry(NamedTuple):
    """The quantities of a normal model that the formulas use."""

    precision: Array  # Σ⁻¹
    beta: Array  # β
    midpoint: Array  # m
    mean_difference: Array  # μ₁ − μ₀
    delta: Array  # Δ
    theta: Array  # θ

    @classmethod
    def of(cls, model: NormalModel) -> _Geometry:
        # Inverting the correlation matrix is accurate whatever the units of the columns.
        scale = jnp.sqrt(jnp.diag(model.sigma))
        correlation = model.sigma / scale / scale[:, None]
        precision = jnp.linalg.inv(correlation) / scale / scale[:, None]
        mean_difference = model.mu1 - model.mu0
        beta = precision @ mean_difference
        return cls(
            precision=precision,
            beta=beta,
            midpoint=(model.mu0 + model.mu1) / 2,
            mean_difference=mean_difference,
            delta=jnp.sqrt(mean_difference @ beta),
            theta=jnp.log(model.prior1 / (1 - model.prior1)),
        )


def proposition1(model: NormalModel, influence: Array) -> Array:
    """Compute IF2 (...) of the error rate from IF (..., p + 1) of the params.

    Let A be the IF of the intercept, B that of the slopes, δ = μ₁ − μ₀, and φ the standard normal density.
    Proposition 1 of Croux, Haesbroeck and Joossens, which is their equation (13), says that

        IF2 = π₁·φ(θ/Δ + Δ/2)/Δ · [(A + mᵀB − θ·δᵀB/Δ²)² + BᵀΣB − (δᵀB/Δ)²].

    The first square is the cost of shifting the boundary between the classes, and the rest that of turning it.
    """
    geometry = _Geometry.of(model)
    delta = geometry.delta
    intercept = influence[..., 0]
    slopes = influence[..., 1:]

    along_axis = slopes @ geometry.mean_difference
    shift = intercept + slopes @ geometry.midpoint - geometry.theta / delta**2 * along_axis
    turn2 = ((slopes @ model.sigma) * slopes).sum(-1) - (along_axis / delta) ** 2
    density_at_boundary = model.prior1 * jax.scipy.stats.norm.pdf(geometry.theta / delta + delta / 2)
    return density_at_boundary / delta * (shift**2 + turn2)


class _Damping(NamedTuple):
    """How a loss damps the residual: its derivative in the score is (F − y)·h(s)."""

    h: Callable[[Array], Array]
    kink: Array | float  # h bends at plus and minus this score.


def _damping(loss: Loss) -> _Damping:
    """Return the damping of a built-in loss, whose tuning constant is c.

    - Maximum likelihood has h = 1.
    - Bianco and Yohai's loss, in the form of Croux and Haesbroeck (2003), has
      h = (1 − F)·g(−log F) + F·g(−log(1 − F)), with g(u) = exp(−√max(u, c)).
    - Mqle has h = min(F, c√v) + min(1 − F, c√v), with v = F(1 − F).
    """
    if isinstance(loss, Deviance):
        return _Damping(jnp.ones_like, kink=0.5)  # There is no kink, so any score will do.

    if isinstance(loss, BiancoYohai):

        def one_term(s: Array) -> Array:
            """Return F·g(−log(1 − F)). The other term is the same at −s."""
            return jax.nn.sigmoid(s) * jnp.exp(-jnp.sqrt(jnp.maximum(jnp.logaddexp(0, s), loss.c)))

        return _Damping(lambda s: one_term(s) + one_term(-s), kink=jnp.log(jnp.expm1(loss.c)))

    if isinstance(loss, QuasiDeviance):

        def h(s: Array) -> Array:
            # This uses F/√v = exp(s/2), and 1/√v = 2·cosh(s/2).
            s = jnp.clip(s, -_LARGEST_SCORE, _LARGEST_SCORE)
            return (jnp.minimum(loss.c, jnp.exp(s / 2)) + jnp.minimum(loss.c, jnp.exp(-s / 2))) / (2 * jnp.cosh(s / 2))

        return _Damping(h, kink=2 * jnp.log(loss.c))

    raise _no_formula()


class _KeptRegion(NamedTuple):
    """The points that a leverage rule keeps: (t − centre)²/variance_along + ρ²/variance_across ≤ cutoff2.

    There are one or two `centres` on the axis, and the condition must hold for either.
    """

    centres: Array
    variance_along: Array | float
    variance_across: Array | float
    cutoff2: Array

    @classmethod
    def of(cls, leverage: Leverage, model: NormalModel, means: Array, x: Array) -> _KeptRegion:
        """Find the region of a χ² cut-off on the S-estimator. The class `means` (2,) are positions on the axis."""
        p = x.shape[-1]
        method = leverage.method
        if not (isinstance(leverage.weighting, Cutoff) and isinstance(method, BiweightS)) or leverage.centres == "own":
            raise _no_formula()
        cutoff2 = chi2_quantile(leverage.weighting.cutoff, p, x.dtype)
        if leverage.centres == "pooled":
            return cls(*pooled_s(means, model.classes.priors, p, method.breakdown), cutoff2)
        # With a centre for each class, the S-estimator is consistent for the model's own means and covariance.
        return cls(means, 1.0, 1.0, cutoff2)

    def largest_rho2(self, t: Array) -> Array:
        """Return the largest ρ² that is kept at each position t. It is negative where nothing is kept."""
        from_nearer_centre2 = ((t[..., None] - self.centres) ** 2).min(-1)
        return self.variance_across * (self.cutoff2 - from_nearer_centre2 / self.variance_along)

    def restrict(self, breaks: Array) -> Array:
        """Add the positions at which the region's outline bends to the `breaks`, and clip them all to the region."""
        half_length = jnp.sqrt(self.variance_along * self.cutoff2)
        ends = jnp.concatenate([self.centres - half_length, self.centres + half_length])
        between_centres = self.centres.mean(keepdims=True)
        return jnp.clip(jnp.concatenate([breaks, ends, between_centres]), ends.min(), ends.max())


class _Sensitivity(NamedTuple):
    """The distinct entries of the matrix M of `_logistic_if`, in whitened coordinates. Here W = w·F(1 − F)·h.

    M has the block [[m0, m1], [m1, m2]] for the intercept and t, and is `across` times I for the other coordinates.
    """

    m0: Array  # E[W]
    m1: Array  # E[W t]
    m2: Array  # E[W t²]
    across: Array  # E[W z²], for any one coordinate z across the axis.


def _sensitivity(
    model: NormalModel, geometry: _Geometry, means: Array, damping: _Damping, region: _KeptRegion | None, x: Array
) -> _Sensitivity:
    """Integrate the entries of M over t. The points x give only the number of columns and the precision."""
    p = x.shape[-1]
    scores = jnp.array([-damping.kink, damping.kink, *_SCORE_BREAKS], x.dtype)
    around_means = means[:, None] + jnp.array(_DENSITY_BREAKS, x.dtype)
    breaks = jnp.append((scores - geometry.theta) / geometry.delta, around_means)
    if region is not None:
        breaks = region.restrict(breaks)

    t, weights = quadrature_rule(jnp.sort(breaks), _NODES_PER_PANEL)
    s = geometry.theta + geometry.delta * t
    density = jax.scipy.stats.norm.pdf(t[:, None] - means) @ model.classes.priors
    weights *= density * jax.nn.sigmoid(s) * jax.nn.sigmoid(-s) * damping.h(s)

    # At each t, the rule keeps ρ² ≤ r. That has the probability P(χ²(p − 1) ≤ r), and E[z²; ρ² ≤ r] = P(χ²(p + 1) ≤ r).
    weights_along = weights
    weights_across = weights
    if region is not None:
        weights_along = weights * chi2_cdf(region.largest_rho2(t), p - 1)
        weights_across = weights * chi2_cdf(region.largest_rho2(t), p + 1)
    return _Sensitivity(weights_along.sum(), weights_along @ t, weights_along @ t**2, weights_across.sum())


def _logistic_if(loss: Loss, leverage: Leverage | None, model: NormalModel, x: Array, y: Array) -> Array:
    """Compute IF (..., p + 1) of the params that minimise a loss, on the rows that a leverage rule keeps.

    Let w(x) be 1 if the rule keeps x, and 0 if not, and let h be the loss's damping. The estimator solves
    E[w·(y − F)·h·(1, x)] = 0, so like any M-estimator it has

        IF = w·(y − F)·h · M⁻¹(1, x),    where M = E[w·F(1 − F)·h·(1, x)(1, x)ᵀ].

    The rule's own scatter estimate adds no term, because y − F has mean zero at every x. Section 3.2 of Croux,
    Haesbroeck and Joossens refers to Croux and Haesbroeck (2003) for these influence functions.
    """
    geometry = _Geometry.of(model)
    damping = _damping(loss)
    means = jnp.array([-0.5, 0.5], x.dtype) * geometry.delta
    region = None if leverage is None else _KeptRegion.of(leverage, model, means, x)
    m0, m1, m2, across = _sensitivity(model, geometry, means, damping, region, x)

    centred = x - geometry.midpoint
    precision_times_centred = centred @ geometry.precision
    t = centred @ geometry.beta / geometry.delta
    s = geometry.theta + geometry.delta * t

    # The damped residual w·(y − F)·h.
    residual = jnp.where(y == 1, jax.nn.sigmoid(-s), -jax.nn.sigmoid(s)) * damping.h(s)
    if region is not None:
        rho2 = (precision_times_centred * centred).sum(-1) - t**2
        residual *= rho2 <= region.largest_rho2(t)

    # Invert the block of M for (1, t). That gives the influence on the score at the midpoint, and on its slope in t.
    determinant = m0 * m2 - m1**2
    score_at_midpoint = residual * (m2 - m1 * t) / determinant
    slope_in_t = residual * (m0 * t - m1) / determinant

    # Add the part across the axis, and go back to the coordinates of x.
    gradient_of_t = geometry.beta / geometry.delta
    direction_across = precision_times_centred - t[..., None] * gradient_of_t
    slopes = slope_in_t[..., None] * gradient_of_t + (residual / across)[..., None] * direction_across
    intercept = score_at_midpoint - slopes @ geometry.midpoint
    return jnp.concatenate([intercept[..., None], slopes], -1)


def _s_estimator_factors(method: BiweightS, d2: Array, p: int) -> tuple[Array, Array, Array]:
    """Return the factors u, v and w of `_discriminant_if` for the S-estimator, at the squared distances `d2` from μ_y.

    They are from Lopuhaä's influence function of the S-estimator. Put τ = d²/c² and k = (1 − τ)₊, so that Tukey's
    biweight is 1 − k³, and take the expectations for d² from χ²(p). Then

        u = k² / E[k² − 4τk/p],
        v = k²·p(p + 2) / (c²·E[(p + 2)τk² − 4τ²k]),
        w = v·d²/p − (1 − k³ − breakdown) / (3·E[τk²]).
    """
    c2 = biweight_constant(method.breakdown, p, d2.dtype)
    k = jnp.maximum(1 - d2 / c2, 0)

    moments = biweight_moments(c2, p)  # E[τʲ; τ ≤ 1] for j from 0 to 3.
    mean_k2 = moments[0] - 2 * moments[1] + moments[2]
    mean_tau_k = moments[1] - moments[2]
    mean_tau_k2 = moments[1] - 2 * moments[2] + moments[3]
    mean_tau2_k = moments[2] - moments[3]

    u = k**2 / (mean_k2 - 4 / p * mean_tau_k)
    v = k**2 * p * (p + 2) / (c2 * ((p + 2) * mean_tau_k2 - 4 * mean_tau2_k))
    w = v * d2 / p - (1 - k**3 - method.breakdown) / (3 * mean_tau_k2)
    return u, v, w


def _discriminant_if(scatter: ScatterStage | None, model: NormalModel, x: Array, y: Array) -> Array:
    """Compute IF (..., p + 1) of the params of Fisher's rule, from classical estimates or those of a `scatter` stage.

    With r = x − μ_y, a point moves its own class's mean by IF(μ_y) = u·r/π_y, and the pooled scatter by
    IF(Σ) = v·r rᵀ − w·Σ. The classical estimates have u = v = w = 1. The rule is β = Σ⁻¹(μ₁ − μ₀) and α = θ − mᵀβ,
    which is equation (5) of Croux, Haesbroeck and Joossens. Differentiating it gives

        IF(β) = (±u/π_y − v·rᵀβ)·Σ⁻¹r + w·β,
        IF(α) = ±1/π_y − mᵀIF(β) − u·rᵀβ/(2π_y),

    where the sign is + for y = 1 and − for y = 0.
    """
    geometry = _Geometry.of(model)
    is_event = y == 1
    sign = 2 * y - 1
    prior = jnp.where(is_event, model.prior1, 1 - model.prior1)
    r = x - jnp.where(is_event[..., None], model.mu1, model.mu0)
    precision_times_r = r @ geometry.precision
    r_times_beta = r @ geometry.beta

    if scatter is None:
        ones = jnp.ones_like(r[..., 0])
        u = ones
        v = ones
        w = ones
    elif isinstance(scatter.method, BiweightS):
        u, v, w = _s_estimator_factors(scatter.method, (precision_times_r * r).sum(-1), x.shape[-1])
    else:
        raise _no_formula()

    slopes = (sign * u / prior - v * r_times_beta)[..., None] * precision_times_r + w[..., None] * geometry.beta
    intercept = sign / prior - slopes @ geometry.midpoint - u * r_times_beta / (2 * prior)
    return jnp.concatenate([intercept[..., None], slopes], -1)
