"""Two ways to work with the Hessian H of a function on a face, which is a mask of the unknowns that may move.

A face may hold columns that are combinations of each other, above all where there are more columns than rows. So each
system is *damped*: its diagonal is raised by a few rounding errors. The solution then runs very far along any flat
direction in which the penalty falls, and the caller stops it where an unknown reaches zero.

The solver's loops carry only arrays. So the classes here hold functions, and their methods take and return the arrays.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..implicit import rough_conjugate_gradients
from ..linalg import identity, inflation_limit


class Hessians(Protocol):
    """How to get the Hessian of a function of k unknowns, and what to do with it."""

    def at(self, point: Array, cautious: Array) -> Any:
        """Return what stands for the Hessian at the point, or if `cautious` for a positive definite substitute."""

    def diagonal(self, hessian: Any) -> Array:
        """Return its diagonal (k,)."""

    def times(self, hessian: Any, vectors: Array) -> Array:
        """Multiply each of the `vectors` (m, k) by it."""

    def factor(self, hessian: Any, face: Array) -> Any:
        """Do the work that all solves on this face share."""

    def solve(self, hessian: Any, factor: Any, face: Array, target: Array) -> Array:
        """Solve the damped system of the face for a target that is zero off it. It gives NaN unless H is definite."""


def damping(diagonal: Array) -> Array:
    """Return what is added to this diagonal. Even where it is zero, a step must stay finite."""
    return jnp.abs(diagonal) / inflation_limit(diagonal) + jnp.finfo(diagonal.dtype).tiny ** 0.25


class DenseHessians(NamedTuple):
    """Hessians that are matrices (k, k), and are solved by Cholesky's factor."""

    at: Callable[[Array, Array], Array]

    def diagonal(self, hessian: Array) -> Array:
        return jnp.diagonal(hessian)

    def times(self, hessian: Array, vectors: Array) -> Array:
        return vectors @ hessian

    def factor(self, hessian: Array, face: Array) -> Array:
        added = jnp.where(face, damping(jnp.diagonal(hessian)), 1)
        on_face = jnp.where(face & face[:, None], hessian, 0) + identity(hessian) * added
        return lax.linalg.cholesky(on_face, symmetrize_input=False).T

    def solve(self, hessian: Array, factor: Array, face: Array, target: Array) -> Array:
        return jax.scipy.linalg.cho_solve((factor, False), target)


class HessianFree(NamedTuple):
    """Hessians that are never formed, and are solved by conjugate gradients.

    Attributes:
        product: Takes a point, the flag `cautious` and a vector, and multiplies the vector by the Hessian there.
        diagonal_at: Takes the first two, and returns the Hessian's diagonal.
    """

    product: Callable[[Array, Array, Array], Array]
    diagonal_at: Callable[[Array, Array], Array]

    def at(self, point: Array, cautious: Array) -> tuple[Array, Array, Array]:
        return point, cautious, self.diagonal_at(point, cautious)

    def diagonal(self, hessian: tuple[Array, Array, Array]) -> Array:
        return hessian[2]

    def times(self, hessian: tuple[Array, Array, Array], vectors: Array) -> Array:
        point, cautious, _ = hessian
        return jax.vmap(lambda vector: self.product(point, cautious, vector))(vectors)

    def factor(self, hessian: Any, face: Array) -> tuple[()]:
        return ()

    def solve(self, hessian: tuple[Array, Array, Array], factor: Any, face: Array, target: Array) -> Array:
        point, cautious, diagonal = hessian
        added = damping(diagonal)

        def times_damped(vector: Array) -> Array:
            return jnp.where(face, self.product(point, cautious, vector) + added * vector, 0)

        return rough_conjugate_gradients(times_damped, target, lambda vector: vector / (jnp.abs(diagonal) + added))
