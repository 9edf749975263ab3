"""Leverage rules: the weight of a row, from where its x lies relative to a scatter estimate."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array

from ..distributions.base import Distribution, Edge, RowRule
from ..distributions.ellipsoids import Ellipsoids, own_class
from ..distributions.rows import Rows
from ..numerics import loops
from ..numerics.blocks import map_blocks
from .descent import LossMinimiser
from .interfaces import WeightsRows
from .losses import Deviance
from .scatter.estimate import Update
from .scatter.stage import ScatterResult, ScatterRoot, ScatterStage
from .stage import Equations, Errors, Results, RowDecisions, Task
from .weightings import Weighting


class LeverageWeights(ScatterResult, RowRule):
    """A scatter estimate with a weighting of its distances. Of two centres, the one with the larger weight counts."""

    weighting: Weighting
    radii2: tuple[Array, ...]  # The weighting's, for each part.

    @property
    def hard(self) -> bool:
        return self.weighting.hard

    @property
    def ignores_labels(self) -> bool:
        return len(self.parts) == 1

    @property
    def edge(self) -> Edge:
        edge, union = self.weighting.edge(self.parts, self.radii2[0]), len(self.parts[0].centres) == 2
        if union and not self.weighting.radial:  # The nodes can follow only one of two boxes.
            return edge._replace(bounded=False, complete=False)
        return edge._replace(union=union, complete=edge.complete and self.estimates[0].uses_all_columns)

    def weights(self, rows: Rows) -> Array:
        functions = [self.weighting.at(*pair) for pair in zip(self.parts, self.radii2, strict=True)]

        def under_part(part: Ellipsoids, function: Any, block: Rows) -> Array:
            columns = part.columns(block.X)
            return functools.reduce(
                jnp.maximum, (function(part.residuals(columns, g)) for g in range(len(part.centres)))
            )

        def weigh(block: Rows) -> Array:
            return own_class([under_part(*pair, block) for pair in zip(self.parts, functions, strict=True)], block.y)

        return map_blocks(weigh, rows, rows.X.shape[1])


class LeverageRoot(ScatterRoot):
    radii2: tuple[Array, ...]


class Leverage(ScatterStage, WeightsRows):
    """A scatter stage whose result weights the rows of the next stage."""

    weighting: Weighting

    @property
    def errors(self) -> Errors:
        return Errors.KNOWN

    def search(self, task: Task) -> LeverageRoot:
        found = self._with_radii(self.locate(task.sample, precise=not self.hard))
        weights = self.equations(found, found.unknowns, task.earlier).result.weights(task.sample.rows)
        return found.replace(decisions=RowDecisions.of(weights))

    def _with_radii(self, found: ScatterRoot) -> LeverageRoot:
        radii2 = tuple(self.weighting.radius2(part.chi_square) for part in found.ellipsoids)
        return LeverageRoot.from_fields(**vars(found) | {"radii2": radii2})

    def equations(self, found: ScatterRoot, unknowns: tuple[Update, ...], earlier: Results) -> Equations:
        assert isinstance(found, LeverageRoot)
        equations = super().equations(found, unknowns, earlier)
        rule = LeverageWeights(equations.result.estimates, self.weighting, found.radii2)
        return equations._replace(result=rule, row_weights=None if self.hard else rule.weights)

    def with_derivatives(self, found: ScatterRoot, distribution: Distribution) -> LeverageRoot:
        return self._with_radii(super().with_derivatives(found, distribution))

    def first_fit(self, task: Task, minimiser: LossMinimiser) -> tuple[Array, Array, Array]:
        """ML under this rule, or on all rows if that fit or the scatter estimate does not exist."""
        found, ones = self.search(task), jnp.ones_like(task.rows.y)
        assert found.decisions is not None
        weights = jnp.stack([jnp.where(found.status == 0, found.decisions.weights, 1), ones])

        def attempt(index: Array) -> tuple[Array, Array]:
            return minimiser.run(Deviance(), task.rows.scaled(weights[index]), task.status)

        coefficients, status, index = loops.first_success(attempt, 2, minimiser.null_fit(task.rows))
        return coefficients, status, weights[index]

    @property
    def can_be_reduced(self) -> bool:
        return super().can_be_reduced and self.weighting.radial and self.hard and self.weighting.bounded

    @property
    def hard(self) -> bool:
        return self.weighting.hard

    @property
    def ignores_labels(self) -> bool:
        return self.centres != "own"

    @property
    def accepts_padding(self) -> bool:
        return super().accepts_padding and self.weighting.radial
