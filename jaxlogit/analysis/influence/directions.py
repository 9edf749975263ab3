"""The three kinds of contamination whose influence can be asked for: single points, pairs of points, or a distribution.

Each is a direction in which the distribution of the data can move. The influence functions IF and IF2 are the first two
derivatives of a result in the size of that move. `influence` and `interaction` pass one of the classes below into
compiled code, where it checks its points and evaluates the derivatives at each.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ...distributions.base import Distribution
from ...distributions.empirical import PointMasses
from ...distributions.response import LABELS
from ...distributions.rows import Rows, finite_rows
from ...estimators.solution import Solution
from ...numerics.pytree import Record
from ...numerics.status import first_failure, nan_unless, require_finite, zero_if_invalid
from .expansion import over_grid
from .system import PointFunction

# A pair is evaluated as three mixtures of two points each.
_POINTS_PER_PAIR = 6


class Directions(Record):
    """One or many contaminating distributions, as a pytree that can go into compiled code."""

    def derivatives(
        self, given: Distribution, solution: Solution, terms_at: PointFunction, work_per_point: int
    ) -> tuple[Any, Any, Array]:
        """Return IF and IF2 in each direction, and a status code. They are NaN at a bad point, and after a failure.

        Args:
            given: The distribution that is contaminated, with its own codes for the labels.
            solution: The fit at that distribution. In its copy of it, the labels are 0 to K − 1.
            terms_at: Gives the `PointTerms`, which begin with IF and IF2, of one point or distribution.
            work_per_point: About how many numbers `terms_at` holds at once, which sizes the blocks of points.
        """
        raise NotImplementedError


class SinglePoints(Directions):
    """A grid of points, each of which contaminates the distribution on its own.

    Attributes:
        x: The points (..., p).
        y: Their labels (...), or a scalar for all of them. They are in the contaminated distribution's own codes.
        offset: Their offsets, shaped likewise, or None.
    """

    x: Array
    y: Array
    offset: Array | None

    def derivatives(
        self, given: Distribution, solution: Solution, terms_at: PointFunction, work_per_point: int
    ) -> tuple[Any, Any, Array]:
        def at_point(x: Array, y: Array, offset: Array | None) -> tuple[Any, Any]:
            event, valid = given.events(y)  # The label from 0 to K − 1, and whether it is a known one.
            valid &= finite_rows(x)
            if offset is not None:
                valid &= finite_rows(offset[None])
                offset = zero_if_invalid(offset)
            terms = terms_at(x, event, offset)
            return nan_unless(solution.ok & valid, (terms.first, terms.second))

        first, second = over_grid(at_point, self.x, self.y, self.offset, work_per_point)
        # IF is a term of IF2, so one check covers both.
        return first, second, first_failure(solution.status, require_finite(second))


class PointPairs(Directions):
    """A grid of pairs of points. For a pair, IF is the sum of the two points', and IF2 is their mixed derivative.

    IF is linear in the contamination, and IF2 is a quadratic form in it. So with the even mixture m of points a and b,

        IF(a) + IF(b) = 2 IF(m),    mixed derivative = 2 IF2(m) − (IF2(a) + IF2(b))/2.

    Attributes:
        x: The two points of each pair side by side, shape (..., 2p).
        y1: The labels (...) of the first points, in the contaminated distribution's own codes.
        y2: Those of the second points.
    """

    x: Array
    y1: Array
    y2: Array

    def derivatives(
        self, given: Distribution, solution: Solution, terms_at: PointFunction, work_per_point: int
    ) -> tuple[Any, Any, Array]:
        def at_pair(x: Array, y1: Array, y2: Array) -> tuple[Any, Any]:
            X = x.reshape(2, -1)
            events, known_labels = given.events(jnp.stack([y1, y2]))

            def at_mixture(shares: Array) -> tuple[Any, Any]:
                rows = Rows(zero_if_invalid(X), events, shares, class_count=given.class_count)
                terms = terms_at(PointMasses(given.with_hard_labels(rows)))
                return terms.first, terms.second

            mixtures = jnp.array([[0.5, 0.5], [1, 0], [0, 1]], X.dtype)  # m, a and b
            first, second = jax.vmap(at_mixture)(mixtures)
            total = jax.tree.map(lambda each: 2 * each[0], first)
            mixed_derivative = jax.tree.map(lambda each: 2 * each[0] - (each[1] + each[2]) / 2, second)
            valid = (known_labels & finite_rows(X)).all()
            return nan_unless(solution.ok & valid, (total, mixed_derivative))

        # The second label takes the place that `over_grid` has for an offset.
        first, second = over_grid(at_pair, self.x, self.y1, self.y2, _POINTS_PER_PAIR * work_per_point)
        return first, second, first_failure(solution.status, require_finite(second))


class WholeDistribution(Directions):
    """One distribution to contaminate with, so that the results have no axes for a grid."""

    other: Distribution

    def derivatives(
        self, given: Distribution, solution: Solution, terms_at: PointFunction, work_per_point: int
    ) -> tuple[Any, Any, Array]:
        other = self.other
        if isinstance(other, PointMasses) and solution.at_sample:  # Its labels are in the sample's codes.
            events, known = LABELS.events(other.rows.y, given.labels())
            other = PointMasses(other.rows.replace(y=jnp.where(known, events, -1)))
        other, input_status = other.checked()
        first, second, _ = terms_at(other)
        tail_statuses = solution.tail_statuses(other)  # Under heavy tails, the estimating equations may have no mean.
        status = first_failure(solution.status, input_status, *tail_statuses, require_finite(second))
        first, second = nan_unless(status == 0, (first, second))
        return first, second, status
