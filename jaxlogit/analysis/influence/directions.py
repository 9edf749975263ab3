"""The contaminations along which influence can be asked for: single points, pairs of points, or a distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ...distributions.base import Distribution
from ...distributions.empirical import PointMasses
from ...distributions.rows import Rows, finite_rows
from ...estimators.solve import Solution
from ...numerics.pytree import Record
from ...numerics.status import all_finite, first_failure, nan_unless, zero_if_invalid
from .expansion import over_grid
from .system import PointFunction

# A pair is evaluated as three mixtures of two points each.
_POINTS_PER_PAIR = 6


class Directions(Record):
    """One or many contaminating distributions, as they go into compiled code."""

    def derivatives(self, solution: Solution, terms: PointFunction, work: int) -> tuple[Any, Any, Array]:
        """Return IF and IF2 in each direction, and a status. They are NaN at a bad point, and after a failure.

        Args:
            solution: The fit at the distribution that is contaminated.
            terms: Gives the `PointTerms` of one point or distribution.
            work: About how many numbers `terms` holds at once.
        """
        raise NotImplementedError


class SinglePoints(Directions):
    """A grid of point masses. The labels are in the distribution's own coding."""

    x: Array  # (..., p)
    y: Array  # (...), or a scalar for all points
    offset: Array | None

    def derivatives(self, solution: Solution, terms: PointFunction, work: int) -> tuple[Any, Any, Array]:
        def at_point(x: Array, y: Array, offset: Array | None) -> Any:
            event, valid = solution.distribution.events(y)
            valid &= finite_rows(x)
            if offset is not None:
                valid &= finite_rows(offset[None])
                offset = zero_if_invalid(offset)
            return nan_unless(solution.ok & valid, terms(x, event, offset)[:2])

        first, second = over_grid(at_point, self.x, self.y, self.offset, work)
        return first, second, first_failure(solution.status, all_finite(second))  # IF2 includes IF.


class PointPairs(Directions):
    """A grid of pairs of points. For a pair, IF is the sum of the two points', and IF2 is their mixed derivative."""

    x: Array  # (..., 2p), the two points side by side
    y1: Array
    y2: Array

    def derivatives(self, solution: Solution, terms: PointFunction, work: int) -> tuple[Any, Any, Array]:
        distribution = solution.distribution

        def at_pair(x: Array, y1: Array, y2: Array) -> Any:
            X = x.reshape(2, -1)
            events, valid = distribution.events(jnp.stack([y1, y2]))

            def at_mixture(shares: Array) -> Any:
                return terms(PointMasses(distribution.with_hard_labels(Rows(zero_if_invalid(X), events, shares))))[:2]

            # IF2 is a quadratic form in the contamination. An even mixture, less each point alone, is the cross term.
            first, second = jax.vmap(at_mixture)(jnp.array([[0.5, 0.5], [1, 0], [0, 1]], X.dtype))
            total = jax.tree.map(lambda each: 2 * each[0], first)
            cross_term = jax.tree.map(lambda each: 2 * each[0] - (each[1] + each[2]) / 2, second)
            return nan_unless(solution.ok & (valid & finite_rows(X)).all(), (total, cross_term))

        first, second = over_grid(at_pair, self.x, self.y1, self.y2, _POINTS_PER_PAIR * work)
        return first, second, first_failure(solution.status, all_finite(second))


class WholeDistribution(Directions):
    """One distribution to contaminate with."""

    other: Distribution

    def derivatives(self, solution: Solution, terms: PointFunction, work: int) -> tuple[Any, Any, Array]:
        other = self.other
        if isinstance(other, PointMasses) and solution.at_sample:  # Its labels are in the sample's coding.
            other = PointMasses(other.rows.replace(y=solution.distribution.events(other.rows.y)[0]))
        other, status = other.checked()
        first, second, _ = terms(other)
        status = first_failure(solution.status, status, *solution.tail_statuses(other), all_finite(second))
        return *nan_unless(status == 0, (first, second)), status
