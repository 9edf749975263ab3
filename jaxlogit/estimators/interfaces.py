"""What some stages can do beyond `Stage`.

A stage is one step of an estimator. It inherits from those of these interfaces that it supports, and other code asks
for them with `isinstance`.
"""

from typing import Any

from jax import Array

from ..distributions.reduction import Reduction
from .descent import LossMinimiser
from .penalty import Penalty
from .stage import AnyStage, Task


class Penalised:
    """A stage whose fits have a penalty on the slopes."""

    penalty: Penalty


class WeightsRows:
    """A stage whose result is a `RowRule`, which weights the rows of the next stage."""

    @property
    def hard(self) -> bool:
        """Whether every weight is 0 or 1. A small change of a sample then leaves the weights as they are."""
        raise NotImplementedError

    @property
    def ignores_labels(self) -> bool:
        """Whether a row's weight depends on its x alone."""
        return True

    def first_fit(self, task: Task, minimiser: LossMinimiser) -> tuple[Array, Array, Array]:
        """Fit maximum likelihood to the rows that the rule keeps, as a start that outliers have not moved.

        Returns:
            The coefficients of `minimiser.design`, their status, and the weight (n,) of each row in that fit.
        """
        raise NotImplementedError


class Reducible:
    """A stage that can use the symmetry of a normal model to work in three coordinates, however many columns it has.

    A `Reduction` is the map between those coordinates and the original ones.
    """

    @property
    def can_be_reduced(self) -> bool:
        """Whether its settings allow that. It must be affine equivariant, and have integrals in those coordinates."""
        return True

    def lift(self, theta: Any, reduction: Reduction) -> Any:
        """Take `theta`, the stage's result, from the reduced coordinates to the original ones."""
        return reduction.params(theta)


class Paddable:
    """A stage that can ignore columns of zeros.

    Such columns are added so that formulas with different numbers of terms share one compiled program.
    """

    @property
    def accepts_padding(self) -> bool:
        """Whether its settings allow that. Nothing in them may depend on the number of columns."""
        raise NotImplementedError


def is_hard_rule(stage: AnyStage) -> bool:
    """Return whether the stage only chooses rows for the next one, by weights that are 0 or 1."""
    return isinstance(stage, WeightsRows) and stage.hard


def accepts_padding(stage: object) -> bool:
    """Return whether added columns of zeros leave the stage's result as it is."""
    return isinstance(stage, Paddable) and stage.accepts_padding
