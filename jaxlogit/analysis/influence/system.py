"""The equations of some stages of a solution as one system, and what an expansion of that system provides."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array
from jax.flatten_util import ravel_pytree

from ...distributions.base import Distribution
from ...distributions.empirical import PointMasses
from ...distributions.rows import Rows
from ...estimators.solve import Solution, Unknowns
from ...estimators.stage import Found
from ...numerics.pytree import Record, static

type Function = Callable[[Any], Any]
type PointFunction = Callable[..., Any]  # Of x (p,), y and the offset; or, unless reduced, of a distribution.


def flattened(tree: Any) -> Array:
    """Return all the numbers of a pytree as one vector."""
    return ravel_pytree(tree)[0]


class PointTerms(NamedTuple):
    first: Any
    second: Any = None
    feedback: Any = None  # λ·(∂ψ/∂θ) v


class System(NamedTuple):
    """θ is a list with the unknowns of each of the `stages`. Other stages stay at their roots."""

    solution: Solution
    stages: tuple[int, ...]

    @property
    def root(self) -> list[Any]:
        return [self.solution.unknowns[index] for index in self.stages]

    def placed(self, theta: list[Any]) -> Unknowns:
        """The unknowns of all stages up to the last that `theta` reaches."""
        moved = dict(zip(self.stages, theta, strict=False))
        return tuple(moved.get(index, own) for index, own in enumerate(self.solution.unknowns[: max(moved) + 1]))

    def as_vector(self) -> tuple[Array, Callable[[Array], Unknowns]]:
        vector, unravel = ravel_pytree(self.root)
        return vector, lambda at: self.placed(unravel(at))

    def psi(self, theta: list[Any], contamination: Distribution) -> list[Any]:
        each = self.solution.psi(self.placed(theta), contamination)
        return [each[index] for index in self.stages]

    def contamination(self, *point: Any) -> Distribution:
        """From the arguments of a `PointFunction`."""
        return (
            point[0]
            if len(point) == 1
            else PointMasses(self.solution.distribution.with_hard_labels(Rows.single(*point)))
        )


class Expansion(Record):
    """The part of the first two ε-derivatives of some outputs that all contaminating points share."""

    found: tuple[Found, ...]
    stages: tuple[int, ...] = static()  # Those whose unknowns make up θ.

    @property
    def status(self) -> Array:
        return self.found[-1].status

    @property
    def adjoints(self) -> Array:
        """The derivatives (outputs, unknowns) by which IF is −adjoints·ψ."""
        raise NotImplementedError

    @property
    def has_cheap_points(self) -> bool:
        """Whether a point costs so little that a grid is worth padding."""
        raise NotImplementedError

    def point_function(self, solution: Solution, of: Function | None) -> PointFunction:
        """Return the function from a point, with label 0 or 1, to the `PointTerms` of `of(params)`."""
        raise NotImplementedError

    def work_per_point(self, solution: Solution) -> int:
        """Return about how many numbers that function holds at once."""
        raise NotImplementedError
