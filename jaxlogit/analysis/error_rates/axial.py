"""Quadrature nodes for expectations of influence at the canonical normal model, in two dimensions at any p.

In the canonical model, each class is normal with the identity as its covariance, and the two means lie on the first
axis. For an affine equivariant estimator, the influence of a point then depends only on two coordinates: its position
`along` that axis, which is normal, and its distance `across` it, which has the χ distribution on p − 1 degrees of
freedom. `class_nodes` integrates over those two, in panels that end wherever the influence jumps or bends.
"""

import math
from typing import NamedTuple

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

# The rule along the axis. The square of the influence needs a few more nodes than the estimating equations do.
_AXIS = Axis(heavy_tailed=False, order=16)
# The ends of the panels across the axis, as offsets from the typical distance √(p − 1).
_RADIAL_BREAKS = np.array([-8.0, -4.0, -1.5, 1.0, 4.0, 8.0])
# The number of nodes in each of those panels.
_RADIAL_ORDER = 12


def require_unpenalised(estimator: Estimator) -> None:
    """Raise if the estimator has a penalty. The normal model's formulas assume that it tends to the best rule."""
    if estimator.has_penalty:
        raise FitError(
            "A ridge or any other penalty moves the rule off the optimum, so IF does not vanish. Use influence()."
        )


def radial_density(radius: Array, p: int) -> Array:
    """Return the density of a standard normal point's distance from an axis: the χ density on p − 1 degrees."""
    log_normaliser = math.lgamma((p - 1) / 2) + (p - 3) / 2 * math.log(2)
    log_radius = jnp.log(jnp.maximum(radius, 1e-8))  # The floor keeps it finite on the axis.
    return jnp.exp((p - 2) * log_radius - radius**2 / 2 - log_normaliser)


class _Ellipses(NamedTuple):
    """An edge as it appears in the plane of the two coordinates: equal ellipses about one or two centres."""

    centres: Array  # (centres,), their positions along the axis
    semi_axes: Array  # The first is along the axis, and the second is across it.

    @classmethod
    def of(cls, edge: Edge, label: int) -> _Ellipses:
        """Return those that apply to the class with this label. An edge has one part, or one for each class."""
        part = edge.parts[label * (len(edge.parts) - 1)]
        return cls(part.locations[:, 0], jnp.sqrt(edge.radius2) / jnp.diagonal(part.whitener))

    def breaks_along(self) -> list[Array]:
        """Return where each ellipse begins and ends on the axis, and the midpoint at which two of them cross."""
        return [self.centres - self.semi_axes[0], self.centres + self.semi_axes[0], self.centres.mean(keepdims=True)]

    def height(self, along: Array) -> Array:
        """Return how far the outermost ellipse reaches across the axis at positions (m, 1), or zero beyond its ends."""
        squared_shares = 1 - ((along - self.centres) / self.semi_axes[0]) ** 2
        return self.semi_axes[1] * root_or_zero(squared_shares.max(1, keepdims=True))


def class_nodes(edges: list[Edge], params: Array, kinks: Array, mean: Array, label: int, p: int) -> tuple[Array, Array]:
    """Return quadrature nodes for one class of the canonical model.

    Args:
        edges: The ellipsoids on which the influence jumps or bends.
        params: The intercept and the slopes of the fit. Only the first slope is not zero.
        kinks: The linear scores at which the loss bends.
        mean: The position of the class's mean along the axis.
        label: The class, 0 or 1.
        p: The number of columns.

    Returns:
        The points (m, p), which lie in the plane of the first two axes, and their probabilities (m,) within the class.
    """
    all_ellipses = [_Ellipses.of(edge, label) for edge in edges]
    breaks_along = [(_AXIS.score_breaks(kinks) - params[0]) / params[1]]
    for ellipses in all_ellipses:
        breaks_along += ellipses.breaks_along()
    # The nodes are for a standard normal variable: these are a mean of 0 and a spread of 1, in the dtype of `mean`.
    deviations, lengths = _AXIS.nodes(0 * mean, mean**0, jnp.concatenate(breaks_along) - mean, cluster=True)
    along = (mean + deviations)[:, None]
    weights_along = (lengths * jax.scipy.stats.norm.pdf(deviations))[:, None]
    if p == 1:
        return along, weights_along[:, 0]

    # Each position along the axis has its own panels across it: the fixed ones, split where they meet an ellipse.
    fixed_breaks = np.unique(np.maximum(math.sqrt(p - 1) + _RADIAL_BREAKS, 0)).astype(deviations.dtype)
    breaks_across = [0 * along + fixed_breaks, *(ellipses.height(along) for ellipses in all_ellipses)]
    across, lengths_across = panels(jnp.sort(jnp.concatenate(breaks_across, 1)), _RADIAL_ORDER)
    weights = weights_along * lengths_across * radial_density(across, p)
    return _canonical_points(along, across, p).reshape(-1, p), weights.ravel()


def _canonical_points(along: Array, across: Array, p: int) -> Array:
    """Return points (..., p) with these first two coordinates, and zeros in all the others."""
    plane = jnp.stack(jnp.broadcast_arrays(along, across), -1)[..., :p]
    return jnp.pad(plane, [(0, 0)] * (plane.ndim - 1) + [(0, max(p - 2, 0))])
