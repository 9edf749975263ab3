"""The pilot fit, by which the screening of a lasso finds the rows that lie far out *in the columns that matter*.

A row that is far out in five of a thousand columns is hardly farther from the centre than any other, yet it can hide
those five slopes at zero. The pilot is a maximum likelihood fit that such a row cannot move: it uses only the central
rows, and reads each far cell as its column's median. The rows are then measured, as they really are, along its scores.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ...distributions.ellipsoids import FAR
from ...distributions.rows import Rows
from ...numerics.linalg import epsilon
from ...numerics.status import zero_if_invalid
from ..descent import LossMinimiser
from ..logistic_losses import Deviance
from .columns import ColumnSummary

# A cell is far if it is this many spreads from its median. One normal cell in two thousand is.
FAR_CELL_SPREADS = 3
# The core's edge is at least this many standard deviations of a score out. About one row in a hundred is beyond that.
CORE_SCORE_DEVIATIONS = 2.5
# It is also at least this share of the way to the farthest of the pilot's own rows. No gap in the distance then fits
# before that row, as one would before the rows of a rare dummy with a large slope.
_LEAST_EDGE = 0.6
# The pilot has this ridge on each standardised slope, so that it exists even if some slopes have no penalty.
_RIDGE = 1e-5


class Pilot(NamedTuple):
    """The pilot fit, which has m scores: one for two classes, and otherwise one for each.

    Attributes:
        coefficients: Those of the minimiser's design.
        slopes: The slopes (m, p) of the scores on x, scaled so that a squared score counts as a squared distance.
        centres: The middle (m,) of those scores.
    """

    coefficients: Array
    slopes: Array
    centres: Array

    def uses(self, variables: Array | None) -> Array:
        """Mark the columns (p,) that have a slope, or if there is such a matrix the columns of X @ variables."""
        has_slope = (self.slopes != 0).any(0)
        return has_slope if variables is None else has_slope @ (variables != 0)

    def distances2(self, X: Array) -> Array:
        """Return the largest squared deviation (n,) of each row's scores."""
        deviations = jnp.abs(zero_if_invalid(X) @ self.slopes.T - self.centres)
        return (jnp.minimum(deviations, FAR) ** 2).max(1)


def fit_pilot(minimiser: LossMinimiser, central: Rows, columns: ColumnSummary, radius2: Array, status: Array) -> Pilot:
    """Fit the pilot, and scale its scores. If it has no slopes, or fails, every row has the distance zero.

    Args:
        minimiser: It holds the design and the penalty.
        central: The rows to fit, with their shares of the whole sample as weights.
        columns: The median and the spread of each column of those rows.
        radius2: The squared distance of the core's edge.
        status: If it is a failure, nothing is fitted.
    """
    design = minimiser.design
    is_near = jnp.abs(central.X - columns.centre) <= FAR_CELL_SPREADS * columns.spread
    tamed = central.replace(X=jnp.where(is_near, central.X, columns.centre))
    damped = minimiser._replace(penalty=minimiser.penalty.with_added_ridge(design, _RIDGE))
    coefficients, _ = damped.run(Deviance(), tamed, status)

    slopes = design.slopes_by_column(coefficients) / design.scale
    if design.class_count > 2:
        slopes -= slopes.mean(0)
    scores = tamed.X @ slopes.T
    # All classes count alike, so that a rare one is not far out for being well separated.
    class_weights = tamed.classes * tamed.weights
    weights = (class_weights / jnp.maximum(class_weights.sum(1, keepdims=True), epsilon(scores) ** 2)).mean(0)
    centres = weights @ scores
    deviations = jnp.where(tamed.weights[:, None] > 0, jnp.abs(scores - centres), 0)
    standard_deviations = jnp.sqrt(weights @ deviations**2)
    edges = jnp.maximum(CORE_SCORE_DEVIATIONS * standard_deviations, _LEAST_EDGE * deviations.max(0))
    factors = jnp.where(edges > 0, jnp.sqrt(radius2) / edges, 0)
    return Pilot(coefficients, slopes * factors[:, None], centres * factors)
