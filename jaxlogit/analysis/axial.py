"""Expectations of influence at the canonical model, in two dimensions at any p.

For an affine equivariant estimator, the influence of a point depends only on its position along
the axis between the means and its distance from that axis.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..distributions.integrals import merged_breaks, score_breaks
from ..distributions.normal import Normal, Population
from ..distributions.reduction import Reduction
from ..estimators.base import Estimator, Seams, Solution, solve
from ..numerics.quadrature import panels
from ..numerics.special import normal_pdf
from ..numerics.status import FitError

RADIAL_BREAKS = np.array([-8.0, -4.0, -1.5, 1.0, 4.0, 8.0])  # About the typical radius.


def require_unpenalised(estimator: Estimator) -> None:
    if getattr(estimator, "ridge", None) is not None:
        raise FitError("A ridge penalty moves the rule off the optimum, so IF does not vanish. Use influence().")


def solve_canonical(estimator: Estimator, model: Normal) -> tuple[Solution, Reduction]:
    """The solution at the canonical form of a valid `model`, and the map to that form."""
    require_unpenalised(estimator)
    reduction = Reduction.of(model)
    canonical = Normal.standard(len(model.sigma), reduction.delta, model.prior1)
    return solve(estimator, Population(canonical)), reduction


def points(along: Array, across: Array, p: int) -> Array:
    """Canonical points (..., p) from their two coordinates."""
    plane = jnp.stack(jnp.broadcast_arrays(along, across), -1)[..., :p]
    return jnp.pad(plane, [(0, 0)] * (plane.ndim - 1) + [(0, max(p - 2, 0))])


def radial_density(radius: Array, p: int) -> Array:
    """The χ density on p − 1 degrees of freedom."""
    constant = math.lgamma((p - 1) / 2) + (p - 3) / 2 * math.log(2)
    return jnp.exp((p - 2) * jnp.log(jnp.maximum(radius, 1e-8)) - radius**2 / 2 - constant)


def class_rule(seams: Seams, params: Array, mean: Array, label: int, p: int) -> tuple[Array, Array]:
    """Points and weights for one class, with breakpoints at the estimator's seams."""
    cuts = (score_breaks(seams.kinks) - params[0]) / params[1]
    if seams.radius2 is not None:
        part = seams.ellipsoids[label * (len(seams.ellipsoids) - 1)]
        centres, reach = part.locations[:, 0], jnp.sqrt(seams.radius2) / part.whitener[0, 0]
        cuts = jnp.concatenate([cuts, centres - reach, centres + reach, centres.mean(keepdims=True)])
    t, weights = panels(merged_breaks(cuts - mean), 24, cluster=True)
    along, weights = (mean + t)[:, None], (weights * normal_pdf(t))[:, None]
    if p == 1:
        return along, weights[:, 0]
    fixed = np.maximum(math.sqrt(p - 1) + RADIAL_BREAKS, 0)
    breaks = jnp.broadcast_to(jnp.asarray(np.unique(fixed), t.dtype), (len(t), len(np.unique(fixed))))
    if seams.radius2 is not None:
        room = (1 - ((along - centres) / reach) ** 2).max(1, keepdims=True)
        edge = jnp.where(room > 0, jnp.sqrt(jnp.where(room > 0, room, 1) * seams.radius2), 0) / part.whitener[1, 1]
        breaks = jnp.sort(jnp.concatenate([breaks, edge], 1), 1)
    across, outward = panels(breaks, 12)
    return points(along, across, p).reshape(-1, p), (weights * outward * radial_density(across, p)).ravel()
