"""The types that the two implementations of influence functions, `dense` and `wide`, have in common.

An estimator is a chain of stages, such as a scatter estimate and then a weighted fit. Each stage finds unknowns at
which the mean of its estimating function ψ(x, y) is zero, and a `Solution` holds these roots. `System` joins several
stages into one set of equations Ψ(θ) = E ψ = 0, whose Jacobian is J = ∂Ψ/∂θ.

The influence functions IF and IF2 are the first two derivatives in ε of an output T, when a share ε of the
distribution moves to one point. An `Expansion` holds the part of them that is the same for all points. It makes a
function that gives the `PointTerms` of any point. The formulas are in `expansion`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array
from jax.flatten_util import ravel_pytree

from ...distributions.base import Distribution
from ...distributions.empirical import PointMasses
from ...estimators.solution import Solution, Unknowns
from ...estimators.stage import Found
from ...numerics.pytree import Record, static

# A JAX function from a pytree to a pytree.
type Function = Callable[[Any], Any]
# A function of one contamination. That is given as three arguments: a point x (p,), its label y and its offset. Unless
# the solution is in reduced coordinates (see `Reduction`), it may instead be one argument, a whole `Distribution`.
type PointFunction = Callable[..., Any]


def flattened(tree: Any) -> Array:
    """Return all the numbers of a pytree as one vector."""
    return ravel_pytree(tree)[0]


class PointTerms(NamedTuple):
    """The influence of one contaminating point. Each term is a pytree like the output, or None if it was not computed.

    Attributes:
        first: IF.
        second: IF2.
        feedback: The term λ·(∂ψ/∂θ) v of IF2, where v = −J⁻¹ψ is the rate at which the point moves θ, and λ = J⁻ᵀ∇T.
            That move changes the point's own ψ, and this is minus the influence of the change. Deleting a row uses it
            to find the row's leverage.
    """

    first: Any
    second: Any = None
    feedback: Any = None


class System(NamedTuple):
    """The equations of some stages of a solution, taken together. The other stages stay at their roots.

    The unknowns θ of the system, called `theta`, are a list with one pytree for each of its stages.

    Attributes:
        solution: The roots and the equations of all the estimator's stages.
        stages: The indices of the stages that belong to the system, in rising order.
    """

    solution: Solution
    stages: tuple[int, ...]

    @property
    def root(self) -> list[Any]:
        """The θ that solves the equations."""
        return [self.solution.unknowns[index] for index in self.stages]

    def all_unknowns(self, theta: list[Any]) -> Unknowns:
        """Return the unknowns as a `Solution` takes them: `theta`, with the other stages' roots filled in between.

        `theta` may cover only the first few stages of the system. The result ends with the last stage that it covers.
        """
        moved = dict(zip(self.stages, theta, strict=False))
        roots = self.solution.unknowns[: max(moved) + 1]
        return tuple(moved.get(index, root) for index, root in enumerate(roots))

    def as_vector(self) -> tuple[Array, Callable[[Array], Unknowns]]:
        """Return the root as one vector, and the function that turns such a vector into `all_unknowns`."""
        root, unravel = ravel_pytree(self.root)
        return root, lambda vector: self.all_unknowns(unravel(vector))

    def psi(self, theta: list[Any], contamination: Distribution) -> list[Any]:
        """Return the mean of ψ under the contamination, shaped like `theta`. For one point, that is its ψ(x, y)."""
        of_each_stage = self.solution.psi(self.all_unknowns(theta), contamination)
        return [of_each_stage[index] for index in self.stages]

    def contamination(self, *point: Any) -> Distribution:
        """Return the distribution that the arguments of a `PointFunction` describe."""
        if len(point) == 1:
            return point[0]
        row = self.solution.distribution.point(*point)
        return PointMasses(self.solution.distribution.with_hard_labels(row))


class Expansion(Record):
    """The part of IF and IF2 that all contaminating points share, for one or more outputs.

    It is a pytree of arrays, so one compiled program can make it and another can use it.

    Attributes:
        found: What the search of each stage found. The last one carries the status of the whole expansion.
        stages: The indices of the stages whose unknowns make up θ.
    """

    found: tuple[Found, ...]
    stages: tuple[int, ...] = static()

    @property
    def status(self) -> Array:
        """The status code, which is a failure if there is no fit, or if the fit has no influence function."""
        return self.found[-1].status

    @property
    def adjoints(self) -> Array:
        """The adjoint λ = J⁻ᵀ∇T of each output T, shape (outputs, unknowns). A point's IF is −adjoints·ψ."""
        raise NotImplementedError

    @property
    def has_cheap_points(self) -> bool:
        """Whether a point costs so little that a grid is worth padding to a size that is compiled already."""
        raise NotImplementedError

    def point_function(self, solution: Solution, of: Function | None) -> PointFunction:
        """Return the function from a point, with its class number, to the `PointTerms` of the output `of(params)`.

        If `of` is None, the output is the params themselves.
        """
        raise NotImplementedError

    def work_per_point(self, solution: Solution) -> int:
        """Return about how many numbers the point function holds at once, which sizes the blocks of points."""
        raise NotImplementedError
