"""Leverage rules, which weight each row by how far its x lies from the bulk of the data.

A leverage rule is a stage of an estimator. It estimates a robust location and scatter, as any `ScatterStage` does, and
a `Weighting` turns each row's residual from that estimate into a weight. The next stage is fitted with those weights.

An estimate consists of *parts*, each being one scatter matrix with its centres. By the stage's `centres`, there is
one part with one centre ("pooled"), one part with a centre for each class ("either"), or a part for each class ("own").
"""

import jax.numpy as jnp
from jax import Array

from ..distributions.base import Distribution, Edge, RowRule
from ..distributions.ellipsoids import own_class
from ..distributions.rows import Rows
from ..numerics import loops
from ..numerics.blocks import map_blocks
from .decisions import RowDecisions
from .descent import LossMinimiser
from .interfaces import WeightsRows
from .logistic_losses import Deviance
from .scatter.estimate import Update
from .scatter.stage import ScatterResult, ScatterRoot, ScatterStage
from .stage import Equations, ErrorKind, Results, Task
from .weightings import Weighting


class LeverageWeights(ScatterResult, RowRule):
    """The result of a leverage rule: a scatter estimate that can weight any rows.

    Of several parts, a row uses that of its own class. Of several centres in one, it uses that which weights it most.
    """

    weighting: Weighting
    radii2: tuple[Array, ...]  # The weighting's squared radius for each part.

    @property
    def hard(self) -> bool:
        return self.weighting.hard

    @property
    def ignores_labels(self) -> bool:
        return len(self.parts) == 1

    @property
    def edge(self) -> Edge:
        """The surface on which the weight jumps or bends, along which integrals at a population are split."""
        edge = self.weighting.edge(self.parts, self.radii2[0])
        has_several_centres = len(self.parts[0].centres) > 1
        if has_several_centres and not self.weighting.radial:  # An integral can be split along only one of two boxes.
            return edge._replace(bounded=False, complete=False)
        return edge._replace(union=has_several_centres, complete=edge.complete and self.estimates[0].uses_all_columns)

    def weights(self, rows: Rows) -> Array:
        """Return the leverage weight of each row, with shape (n,)."""
        parts = self.parts
        weighers = [self.weighting.at(part, radius2) for part, radius2 in zip(parts, self.radii2, strict=True)]

        def weigh(block: Rows) -> Array:
            with_weighers = zip(parts, weighers, strict=True)
            by_part = [part.best_over_centres(block.X, weigher, jnp.maximum) for part, weigher in with_weighers]
            return own_class(by_part, block.y)

        return map_blocks(weigh, rows, rows.X.shape[1])


class LeverageRoot(ScatterRoot):
    """What the scatter stage found, with the weighting's squared radius for each part."""

    radii2: tuple[Array, ...]


class Leverage(ScatterStage, WeightsRows):
    """A scatter stage whose result, a `LeverageWeights`, weights the rows of the next stage."""

    weighting: Weighting

    @property
    def hard(self) -> bool:
        return self.weighting.hard

    @property
    def ignores_labels(self) -> bool:
        return self.centres != "own"

    @property
    def takes_many_classes(self) -> bool:
        return self.weighting.takes_many_classes

    @property
    def errors(self) -> ErrorKind:
        return ErrorKind.KNOWN

    @property
    def can_be_reduced(self) -> bool:
        return super().can_be_reduced and self.weighting.radial and self.hard and self.weighting.bounded

    @property
    def accepts_padding(self) -> bool:
        return super().accepts_padding and self.weighting.radial

    def search(self, task: Task) -> LeverageRoot:
        # Weights of 0 or 1 do not depend on the last digits of the estimate.
        found = self._with_radii(self.locate(task.sample, precise=not self.hard))
        rule = self.equations(found, found.unknowns, task.earlier).result
        return found.replace(decisions=RowDecisions.of(rule.weights(task.sample.rows)))

    def _with_radii(self, found: ScatterRoot) -> LeverageRoot:
        """Return a copy of `found` with radii that are computed from the weighting's tuning constants."""
        radii2 = tuple(self.weighting.radius2(part.chi_square) for part in found.ellipsoids)
        fields = vars(found) | {"radii2": radii2}
        return LeverageRoot.from_fields(**fields)

    def equations(self, found: ScatterRoot, unknowns: tuple[Update, ...], earlier: Results) -> Equations:
        assert isinstance(found, LeverageRoot)
        equations = super().equations(found, unknowns, earlier)
        rule = LeverageWeights(equations.result.estimates, self.weighting, found.radii2)
        return equations._replace(result=rule, row_weights=None if self.hard else rule.weights)

    def with_derivatives(self, found: ScatterRoot, distribution: Distribution) -> LeverageRoot:
        return self._with_radii(super().with_derivatives(found, distribution))

    def first_fit(self, task: Task, minimiser: LossMinimiser) -> tuple[Array, Array, Array]:
        """Fit maximum likelihood under this rule, or to all rows if that fit or the scatter estimate does not exist.

        Returns:
            The coefficients, their status, and the weight (n,) of each row in that fit.
        """
        found = self.search(task)
        assert found.decisions is not None
        under_rule = jnp.where(found.status == 0, found.decisions.weights, 1)
        candidates = jnp.stack([under_rule, jnp.ones_like(task.rows.y)])

        def attempt(index: Array) -> tuple[Array, Array]:
            return minimiser.run(Deviance(), task.rows.scaled(candidates[index]), task.status)

        coefficients, status, chosen = loops.first_success(attempt, 2, minimiser.null_fit(task.rows))
        return coefficients, status, candidates[chosen]
