"""The symmetry that keeps integrals at the normal model three-dimensional at any p."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from ..numerics.linalg import epsilon, matmul
from ..numerics.pytree import Record
from ..numerics.status import FitError, zero_if_invalid
from .normal import Normal, Population


def no_exact_integral(what: str) -> FitError:
    return FitError(
        f"There is no exact integral at the normal model for {what}. "
        "Use a large sample instead: jaxlogit.Sample(*model.sample(n))."
    )


class Reduction(Record):
    """Coordinates in which the model plus one point has at most three dimensions, at any p.

    After whitening, the first runs between the means and the second towards the point. The third is
    the radius of the other p − 2, on which an affine equivariant estimator puts no slope.
    """

    middle: Array
    whitener: Array
    axis: Array
    delta: Array

    @classmethod
    def of(cls, model: Normal) -> Self:
        whitener = model.whitener()
        gap = whitener @ (model.mu1 - model.mu0)
        delta = jnp.linalg.norm(gap)
        return cls((model.mu0 + model.mu1) / 2, whitener, gap / delta, delta)

    def split(self, x: Array) -> tuple[Array, Array]:
        """The reduced coordinates of `x`, and the unit vector of the second one."""
        z = jnp.clip(matmul(self.whitener, zero_if_invalid(x) - self.middle), -1e15, 1e15)
        along = matmul(self.axis, z)
        across = z - along * self.axis
        # The tiny term keeps derivatives right on the axis, where the direction is undefined.
        radius = jnp.sqrt(matmul(across, across) + epsilon(x))
        return jnp.stack([along, radius, 0 * along][: len(x)]), across * (1 / radius)

    def lift(self, params: Array, across: Array) -> Array:
        """Reduced coefficients in the original coordinates."""
        white = params[1] * self.axis + (params[2] * across if len(params) > 2 else 0)
        slopes = matmul(self.whitener.T, white)
        return jnp.append(params[0] - matmul(self.middle, slopes), slopes)

    def reduce(self, population: Population) -> tuple[Population, Array]:
        """The reduced population, and the direction of its point mass."""
        p, atoms, across = len(self.axis), population.atoms, 0 * self.axis
        if atoms is not None:
            if len(atoms.y) > 1:
                raise no_exact_integral("a scatter estimate with more than one contaminating point")
            point, across = self.split(atoms.X[0])
            atoms = atoms.replace(X=point[None])
        model = Normal.standard(min(p, 3), self.delta, population.model.prior1)
        return Population(model, atoms, max(p - 2, 0)), across
