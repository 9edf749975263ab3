"""Expectations of influence at the canonical model, in two dimensions at any p.

For an affine equivariant estimator, the influence of a point depends only on its position along
the axis between the means and its distance from that axis.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..distributions.base import Breakpoints
from ..distributions.integrals.axis import Axis
from ..estimators.chain import Estimator
from ..numerics.quadrature import panels
from ..numerics.status import FitError

_AXIS = Axis(heavy=False, order=16)  # The square of the influence needs a few more nodes than ψ does.
RADIAL_BREAKS = np.array([-8.0, -4.0, -1.5, 1.0, 4.0, 8.0])  # About the typical radius.


def require_unpenalised(estimator: Estimator) -> None:
    if estimator.ridge is not None:
        raise FitError("A ridge penalty moves the rule off the optimum, so IF does not vanish. Use influence().")


def _points(along: Array, across: Array, p: int) -> Array:
    """Canonical points (..., p) from their two coordinates."""
    plane = jnp.stack(jnp.broadcast_arrays(along, across), -1)[..., :p]
    return jnp.pad(plane, [(0, 0)] * (plane.ndim - 1) + [(0, max(p - 2, 0))])


def radial_density(radius: Array, p: int) -> Array:
    """The χ density on p − 1 degrees of freedom."""
    constant = math.lgamma((p - 1) / 2) + (p - 3) / 2 * math.log(2)
    return jnp.exp((p - 2) * jnp.log(jnp.maximum(radius, 1e-8)) - radius**2 / 2 - constant)


def class_rule(breakpoints: Breakpoints, params: Array, mean: Array, label: int, p: int) -> tuple[Array, Array]:
    """Points and weights for one class, with breakpoints at the estimator's own."""
    cuts = (_AXIS.score_breaks(breakpoints.located_kinks(params.dtype)) - params[0]) / params[1]
    ellipsoid = next(iter(breakpoints.edges), None)
    if ellipsoid is not None:
        part = ellipsoid.parts[label * (len(ellipsoid.parts) - 1)]
        centres, reach = part.locations[:, 0], jnp.sqrt(ellipsoid.radius2) / part.whitener[0, 0]
        cuts = jnp.concatenate([cuts, centres - reach, centres + reach, centres.mean(keepdims=True)])
    t, lengths = _AXIS.nodes(0 * mean, mean**0, cuts - mean, cluster=True)
    along, weights = (mean + t)[:, None], (lengths * jax.scipy.stats.norm.pdf(t))[:, None]
    if p == 1:
        return along, weights[:, 0]
    fixed = np.maximum(math.sqrt(p - 1) + RADIAL_BREAKS, 0)
    breaks = jnp.broadcast_to(jnp.asarray(np.unique(fixed), t.dtype), (len(t), len(np.unique(fixed))))
    if ellipsoid is not None:
        room = (1 - ((along - centres) / reach) ** 2).max(1, keepdims=True)
        edge = jnp.where(room > 0, jnp.sqrt(jnp.where(room > 0, room, 1) * ellipsoid.radius2), 0) / part.whitener[1, 1]
        breaks = jnp.sort(jnp.concatenate([breaks, edge], 1), 1)
    across, outward = panels(breaks, 12)
    return _points(along, across, p).reshape(-1, p), (weights * outward * radial_density(across, p)).ravel()
