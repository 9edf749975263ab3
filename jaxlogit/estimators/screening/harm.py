"""The *harm* of a maximum likelihood (ML) fit: how much worse it describes the core than a fit to the core alone would.

The *core* is the central rows, against which the screening judges all others (see `rule.py`). Harm is a difference of
deviances, with the penalty included if there is one.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from ...distributions.rows import Rows
from ...numerics.linalg import epsilon, factor, squared_norms
from ...numerics.special import chi2_95_percent
from ..descent import LossMinimiser, require_few_columns
from ..logistic_losses import Deviance
from .pilot import Pilot

# Harm is small if it is not significant, or is below this share of the core's deviance. The second bound is needed
# because on a large sample every real model is significantly wrong.
SMALL_HARM_SHARE = 0.04
# The rows outside the core lie farther out, so each holds up to about this many times the average information.
_OUTER_INFORMATION = 3


class Misfit(NamedTuple):
    """How badly a fit describes the core. Each figure is per row of the whole sample."""

    deviance: Array  # That of the core's rows, with the penalty if there is one.
    harm: Array
    allowed: Array  # The largest harm that counts as small.

    @classmethod
    def of(cls, deviance: Array, harm: Array, df: Array, size: Array) -> Self:
        """Judge a harm that has so many degrees of freedom, in a sample of `size` rows."""
        significant_harm = chi2_95_percent(jnp.maximum(df, 1)) / size  # From the 95% quantile of χ².
        return cls(deviance, harm, allowed=jnp.maximum(significant_harm, SMALL_HARM_SHARE * deviance))


def misfit(minimiser: LossMinimiser, core: Rows, size: Array, coefficients: Array, pilot: Pilot | None) -> Misfit:
    """Measure a fit's harm to the `core`, for a sample of `size` rows. A fit with a lasso needs the `pilot`."""
    if pilot is None:
        return _by_score(minimiser, core, size, coefficients)
    return _beside_pilot(minimiser, core, size, coefficients, pilot)


def _by_score(minimiser: LossMinimiser, core: Rows, size: Array, coefficients: Array) -> Misfit:
    """Take the score statistic gᵀI⁻¹g for the harm, with g the score and I the information of the core at the fit.

    That is about how far a refit to the core would lower its deviance. Unlike that refit, it always exists.
    """
    require_few_columns(minimiser.design, minimiser.design.size)  # This needs a Hessian, whatever the solver is.
    objective = minimiser.steering_objective(Deviance(), core)
    no_step = jnp.zeros_like(coefficients)
    at_fit, information = objective.both(coefficients, no_step, jnp.array(False))

    # The core need not identify every coefficient, so a little damping makes the information invertible. The score is
    # zero in such a direction, which then adds nothing.
    diagonal = jnp.diagonal(information)
    damping = jnp.where(diagonal > 0, epsilon(coefficients) ** 0.5 * diagonal, 1)
    whitener = factor(information + jnp.diag(damping)).whitener
    whitened_score = whitener @ at_fit.gradient

    # A coefficient is a degree of freedom as far as the rows determine it, and not the penalty or the damping.
    lost_df = squared_norms(whitener) @ (minimiser.penalty.curvatures(minimiser.design) + damping)
    return Misfit.of(2 * at_fit.value, whitened_score @ whitened_score, len(coefficients) - lost_df, size)


def _beside_pilot(minimiser: LossMinimiser, core: Rows, size: Array, coefficients: Array, pilot: Pilot) -> Misfit:
    """Take the pilot for the refit to the core. Outliers can hide a slope at zero, where the score would miss it."""
    objective = minimiser.objective(Deviance(), core)
    lassos = minimiser.penalty.lassos(minimiser.design)

    def core_deviance(at: Array) -> Array:
        return 2 * (objective.evaluate(at, jnp.zeros_like(at)).value + lassos @ jnp.abs(at))

    deviance, pilot_deviance = lax.map(core_deviance, jnp.stack([coefficients, pilot.coefficients]))
    # The two fits share the core's rows. So chance parts them only as far as the other rows inform a coefficient.
    outer_share = jnp.minimum(_OUTER_INFORMATION * (1 - core.weights.sum()), 1)
    df = outer_share * minimiser.fitted_count(pilot.coefficients)
    return Misfit.of(deviance, jnp.maximum(deviance - pilot_deviance, 0), df, size)
