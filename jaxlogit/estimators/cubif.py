"""The conditionally unbiased bounded-influence estimator (CUBIF) of Künsch, Stefanski and Carroll.

It solves Σ k·(F − y)·(1, x) = 0 with k = min(1, b/(D·max(F, 1 − F))). Here F is a row's fitted probability, D is its
robust distance, and b is the tuning constant `bound`.

Since max(F, 1 − F) lies between ½ and 1, k splits into two factors, and each belongs to one stage:

- The leverage weight min(1, 2b/D) depends on x alone. The stage named "scatter" applies it, with `Huberised`.
- The rest is min(1, a/max(F, 1 − F)), where a is b/D clipped to [½, 1]. It is in the loss `ClippedDeviance`, which
  `CubifStage` minimises.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..distributions.base import Breakpoints
from ..distributions.ellipsoids import distances2
from ..distributions.rows import Rows
from ..numerics.linalg import epsilon
from ..numerics.pytree import tuning
from ..numerics.special import ChiSquare, sigmoid, softplus
from .logistic_losses import LogisticLoss
from .loss_stage import LinearRoot, LossStage
from .stage import Equations, Results
from .weightings import Weighting


class Huberised(Weighting):
    """The leverage weight min(1, 2·bound/D) of a row at the robust distance D."""

    bound: Array | float = tuning(0)

    def radius2(self, chi: ChiSquare) -> Array:
        return jnp.asarray(4 * self.bound**2)

    def weight(self, ratio: Array) -> Array:
        return lax.rsqrt(jnp.maximum(ratio, 1))


class BoundedLabel(NamedTuple):
    """What `ClippedDeviance` needs of each row. Both fields have shape (n,)."""

    label: Array
    bound: Array  # The row's a, between ½ and 1.


class ClippedDeviance(LogisticLoss[BoundedLabel]):
    """The loss whose slope in the score is (F − label)·min(1, a/max(F, 1 − F)).

    Up to a constant, it is the deviance where F is between 1 − a and a. Beyond that it is linear in the score for a
    row on the wrong side, and falls exponentially for a row on the side of its label.
    """

    convex = True

    def value(self, s: Array, y: BoundedLabel) -> Array:
        margin = (2 * y.label - 1) * s
        kink = jnp.log(y.bound / (1 - y.bound))
        right_side = jnp.exp(-jnp.maximum(margin, kink))
        wrong_side = jnp.maximum(-margin - kink, 0)
        middle = softplus(-jnp.clip(margin, -kink, kink))
        return y.bound * (right_side + wrong_side) + middle - softplus(-kink)

    def slope(self, s: Array, y: BoundedLabel) -> Array:
        sign = 1 - 2 * y.label
        residual = sign * sigmoid(sign * s)
        larger_chance = sigmoid(jnp.where(s > 0, s, -s))
        return residual * jnp.minimum(1, y.bound / larger_chance)


class CubifStage(LossStage):
    """The minimum of `ClippedDeviance`. It must follow a leverage rule named "scatter" with `Huberised` weights."""

    def _with_targets(self, rows: Rows, earlier: Results) -> Rows:
        rule = earlier["scatter"]
        tiny = epsilon(rows.X)  # It keeps D above zero, and the kink of the loss positive and finite.
        squared_distances = jnp.maximum(distances2(rule.parts, rows), tiny)
        bounds = rule.weighting.bound * lax.rsqrt(squared_distances)
        return rows.replace(targets=BoundedLabel(rows.y, jnp.clip(bounds, 0.5 + tiny, 1 - tiny)))

    def equations(self, found: LinearRoot, unknowns: Array, earlier: Results) -> Equations:
        equations = super().equations(found, unknowns, earlier)
        rule = earlier["scatter"]

        def clipped_from(s: Array) -> Array:
            """Return the squared distance beyond which k is below 1 for a row with the score s."""
            return (rule.weighting.bound / sigmoid(jnp.abs(s))) ** 2

        # Integrals at a population are split where k bends: on that surface, and at s = 0, where F = 1 − F.
        breakpoints = Breakpoints(
            params=equations.result,
            kinks=lambda: 0 * unknowns[:1],
            edge=lambda: rule.edge._replace(curve=clipped_from),
        )
        return equations._replace(breakpoints=breakpoints)
