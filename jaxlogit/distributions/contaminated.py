"""A model with point masses."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from ..numerics.pytree import Record, static
from ..numerics.status import Status, first_failure, require, valid_or, zero_if_invalid
from .base import Breakpoints, Distribution, under
from .design import Design
from .reduction import Reduction
from .rows import Rows, finite_rows
from .sample import Sample


class Contaminated(Record, Distribution):
    """The result of `contaminate`: `points` with the probabilities in their weights, and `model` with the rest."""

    model: Distribution
    points: Rows
    more_points: bool = static(default=False)

    @property
    def width(self) -> int:
        return self.model.width

    def _mixed(self, nodes: Rows, points: Rows) -> Rows:
        return nodes.scaled(1 - self.points.weights.sum()).join(points)

    def nodes(self, breakpoints: Breakpoints) -> Rows:
        return self._mixed(self.model.nodes(breakpoints), under(breakpoints.rule, self.points))

    def as_sample(self) -> Sample:
        sample = self.model.as_sample()
        return sample.with_rows(self._mixed(sample.rows, self.points.scaled(sample.size)))

    def design(self) -> Design:
        return self.model.design()

    def checked(self) -> tuple[Self, Array]:
        model, status = self.model.checked()
        X, y, weights = self.points.X, self.points.y, self.points.weights
        possible = (weights >= 0).all() & (weights.sum() < 1)
        status = first_failure(
            status,
            require(finite_rows(X).all(), Status.NON_FINITE),
            require(((y == 0) | (y == 1)).all(), Status.BAD_LABELS),
            require(possible, Status.OUT_OF_RANGE),
        )
        points = Rows(zero_if_invalid(X), jnp.asarray(y == 1, X.dtype), valid_or(possible, weights, 0.0))
        return self.replace(model=model, points=points), status

    def labels(self) -> Array:
        return self.model.labels()

    def contaminated(self, point: Rows, share: Array) -> Self:
        return self.replace(points=self.points.scaled(1 - share).join(point.scaled(share)))

    def reduced(self) -> tuple[Self, Reduction | None]:
        """The reduced coordinates have room for one point."""
        model, reduction = self.model.reduced()
        if reduction is None or self.more_points or len(self.points.y) > 1:
            return self, None
        point, reduction = reduction.towards(self.points.X[0])
        return self.replace(model=model, points=self.points.replace(X=point[None])), reduction

    def compiled(self, *, more_points: bool = False, pad: bool = True) -> Self:
        return self.replace(more_points=more_points)
