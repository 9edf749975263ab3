"""One scatter estimate, and its equations in unknowns that are zero there."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...distributions.ellipsoids import Ellipsoids
from ...distributions.rows import Rows
from ...numerics.linalg import pack_lower, squared_norms, unpack_lower
from ...numerics.pytree import Record, static
from .methods import Cut, Scatter
from .moments import moments


class Update(NamedTuple):
    """A small move of an estimate, in its own whitened coordinates. There the equations are well conditioned."""

    centres: Array  # (centres, p)
    shape: Array  # The whitener is multiplied by I + T, where this packs the lower triangular T.
    radius: Array | None  # T's entry for a radial coordinate.
    share: Array | None  # The cut's unknown.


class Estimate(Record):
    method: Scatter
    constants: Any
    ellipsoids: Ellipsoids
    reference: Ellipsoids  # Gives the distances that choose subsets.
    cut: Cut | None
    settled: Array
    uses_all_columns: bool = static(default=True)  # At a population it uses every column.

    def recompute_constants(self, method: Any, rows: Rows) -> Estimate:
        """With the constants of `method` computed anew, so that they have derivatives."""
        size = rows.weights.sum()
        constants = method.constants(self.ellipsoids.chi_square, jnp.where(size > 0, size, 1))
        return self.replace(method=method, constants=constants)

    def at_the_limit(self, method: Scatter) -> Self:
        """From a fit to nodes that stand for a population, the start for the population's own equations."""
        if method.limit is method:
            return self
        constants = method.limit.constants(self.ellipsoids.chi_square, jnp.inf + self.ellipsoids.df)
        return self.replace(method=method.limit, constants=constants)

    def _free(self) -> Update:
        """Which unknowns take part. Those of a column that is left out do not."""
        ellipsoids = self.ellipsoids
        used = ellipsoids.dims[: ellipsoids.width] > 0
        return Update(
            jnp.tile(used, (len(ellipsoids.centres), 1)),
            pack_lower(used & used[:, None]),
            used[0] if ellipsoids.radial_dimensions else None,
            used.any() if self.method.has_share else None,
        )

    def zero_update(self) -> Update:
        return jax.tree.map(lambda free: jnp.zeros(free.shape, self.ellipsoids.dims.dtype), self._free())

    def pinned(self, update: Update) -> Update:
        """The equation "stay at zero" for the unknowns that take no part."""
        return jax.tree.map(lambda free, unknown: jnp.where(free, 0, unknown), self._free(), update)

    def _masked(self, update: Update) -> Update:
        return jax.tree.map(lambda free, value: jnp.where(free, value, 0), self._free(), update)

    def moved(self, update: Update) -> Self:
        old, (shift, shape, radius, share) = self.ellipsoids, self._masked(update)
        change = unpack_lower(shape, old.width)
        if radius is not None:
            shift = jnp.pad(shift, ((0, 0), (0, 1)))
            change = jnp.pad(change, (0, 1)) + jnp.pad(radius[None, None], (old.width, 0))
        ellipsoids = old.replace(centres=old.centres + shift, whitener=old.whitener + change @ old.whitener)
        cut = self.cut if self.cut is None or share is None else self.method.moved(self.cut, share)
        return self.replace(ellipsoids=ellipsoids, cut=cut)

    def terms(self, rows: Rows) -> tuple[Array, Array, Array]:
        """The whitened residuals of the rows, their weights u and their targets t."""
        columns = self.ellipsoids.columns(rows.X)
        z = self.ellipsoids.residuals(columns, rows.y)
        fixed = lax.stop_gradient(squared_norms(self.reference.residuals(columns, rows.y)))
        return z, *self.method.terms(squared_norms(z), fixed, self.cut, self.constants)

    def total(self, rows: Rows) -> Update:
        """Σ u z and Σ u z zᵀ − t I/p, and for a subset the excess of its share."""
        ellipsoids, p = self.ellipsoids, self.ellipsoids.width
        z, u, target = self.terms(rows)
        _, first, second = moments(ellipsoids, z, rows.y, rows.weights * u)
        second -= jnp.diag(ellipsoids.dims) * ((rows.weights * target).sum() / jnp.maximum(ellipsoids.df, 1))
        excess = (
            rows.weights @ (u - self.method.mean_weight(self.cut, self.constants)) if self.method.has_share else None
        )
        radius = second[p, p] if ellipsoids.radial_dimensions else None
        # With these factors the Jacobian is near a multiple of I, so an iterative solver needs few steps.
        shape = pack_lower(second[:p, :p] * (1 - np.eye(p, dtype=second.dtype) / 2))
        return self._masked(Update(-first[:, :p], shape, radius, excess))
