"""The conditionally unbiased bounded-influence estimator, whose loss depends on each row's distance."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..distributions.base import Breakpoints
from ..distributions.ellipsoids import distances2
from ..distributions.rows import Rows
from ..numerics.linalg import epsilon
from ..numerics.pytree import tuning
from ..numerics.special import ChiSquare, sigmoid, softplus
from .loss_stage import LinearRoot, LossStage
from .losses import LogisticLoss
from .stage import Equations, Results
from .weightings import Weighting


class Huberised(Weighting):
    """min(1, 2b/D). A bound b/D below ½ only scales the loss, so that part of it is a leverage weight."""

    bound: Array | float = tuning(0)

    def radius2(self, chi: ChiSquare) -> Array:
        return jnp.asarray(4 * self.bound**2)

    def weight(self, ratio: Array) -> Array:
        return lax.rsqrt(jnp.maximum(ratio, 1))


class BoundedLabel(NamedTuple):
    """What the loss needs of each row."""

    label: Array
    bound: Array  # The a of the loss, between ½ and 1.


class ClippedDeviance(LogisticLoss[BoundedLabel]):
    """The antiderivative of (F − label)·min(1, a/max(F, 1 − F))."""

    convex = True

    def value(self, s: Array, y: BoundedLabel) -> Array:
        margin, a = (2 * y.label - 1) * s, y.bound
        kink = jnp.log(a / (1 - a))
        tails = jnp.exp(-jnp.maximum(margin, kink)) + jnp.maximum(-margin - kink, 0)
        return a * tails + softplus(-jnp.clip(margin, -kink, kink)) - softplus(-kink)

    def slope(self, s: Array, y: BoundedLabel) -> Array:
        sign, a = 1 - 2 * y.label, y.bound
        return sign * sigmoid(sign * s) * jnp.minimum(1, a / sigmoid(jnp.where(s > 0, s, -s)))


class CubifStage(LossStage):
    """It follows a leverage rule that is `Huberised`."""

    def _with_targets(self, rows: Rows, earlier: Results) -> Rows:
        rule, margin = earlier["scatter"], epsilon(rows.X)
        bound = rule.weighting.bound * lax.rsqrt(jnp.maximum(distances2(rule.parts, rows), margin))
        a = jnp.clip(bound, 0.5 + margin, 1 - margin)
        return rows.replace(targets=BoundedLabel(rows.y, a))

    def equations(self, found: LinearRoot, unknowns: Array, earlier: Results) -> Equations:
        equations, rule = super().equations(found, unknowns, earlier), earlier["scatter"]

        def kink(s: Array) -> Array:
            """The squared distance from which the residual at the score s is clipped."""
            return (rule.weighting.bound / sigmoid(jnp.abs(s))) ** 2

        own = Breakpoints(equations.result, lambda: 0 * unknowns[:1], lambda: rule.edge._replace(curve=kink))
        return equations._replace(breakpoints=own)
