"""Expectations of influence at the canonical model, in two dimensions at any p.

For an affine equivariant estimator, the influence of a point depends only on its position along
the axis between the means and its distance from that axis.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...distributions.base import Edge
from ...distributions.integrals.axis import Axis
from ...distributions.integrals.frame import root_or_zero
from ...estimators.chain import Estimator
from ...numerics.quadrature import panels
from ...numerics.status import FitError

_AXIS = Axis(heavy_tailed=False, order=16)  # The square of the influence needs a few more nodes than ψ does.
RADIAL_BREAKS = np.array([-8.0, -4.0, -1.5, 1.0, 4.0, 8.0])  # About the typical radius.


def require_unpenalised(estimator: Estimator) -> None:
    if not estimator.penalty.is_absent:
        raise FitError("A ridge penalty moves the rule off the optimum, so IF does not vanish. Use influence().")


def _points(along: Array, across: Array, p: int) -> Array:
    """Canonical points (..., p) from their two coordinates."""
    plane = jnp.stack(jnp.broadcast_arrays(along, across), -1)[..., :p]
    return jnp.pad(plane, [(0, 0)] * (plane.ndim - 1) + [(0, max(p - 2, 0))])


def radial_density(radius: Array, p: int) -> Array:
    """The χ density on p − 1 degrees of freedom."""
    constant = math.lgamma((p - 1) / 2) + (p - 3) / 2 * math.log(2)
    return jnp.exp((p - 2) * jnp.log(jnp.maximum(radius, 1e-8)) - radius**2 / 2 - constant)


def class_rule(edges: list[Edge], params: Array, kinks: Array, mean: Array, label: int, p: int) -> tuple[Array, Array]:
    """Points and weights for one class, with breakpoints at the kinks of the score and on each ellipsoid."""
    cuts, shapes = [(_AXIS.score_breaks(kinks) - params[0]) / params[1]], []
    for edge in edges:
        part = edge.parts[label * (len(edge.parts) - 1)]
        centres, radii = part.locations[:, 0], jnp.sqrt(edge.radius2) / jnp.diagonal(part.whitener)
        cuts += [centres - radii[0], centres + radii[0], centres.mean(keepdims=True)]
        shapes.append((centres, radii))
    t, lengths = _AXIS.nodes(0 * mean, mean**0, jnp.concatenate(cuts) - mean, cluster=True)
    along, weights = (mean + t)[:, None], (lengths * jax.scipy.stats.norm.pdf(t))[:, None]
    if p == 1:
        return along, weights[:, 0]
    breaks = [0 * along + np.unique(np.maximum(math.sqrt(p - 1) + RADIAL_BREAKS, 0)).astype(t.dtype)]
    for centres, radii in shapes:
        breaks.append(radii[1] * root_or_zero((1 - ((along - centres) / radii[0]) ** 2).max(1, keepdims=True)))
    across, outward = panels(jnp.sort(jnp.concatenate(breaks, 1)), 12)
    return _points(along, across, p).reshape(-1, p), (weights * outward * radial_density(across, p)).ravel()
