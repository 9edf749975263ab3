"""One estimate of location and scatter, and the equations from which its derivatives come.

`search.py` finds an `Estimate` without differentiation. The implicit function theorem then needs unknowns, and
equations that they solve. The unknowns here are not the location and scatter themselves, but an `Update`: a move away
from the estimate, which is zero at the solution. So `estimate.moved(update).total(rows)` is the equations' left side.

With z the whitened residual of a row, u its weight and t its target (see `methods.py`), the equations on p columns are

    Σ u z = 0    and    Σ u z zᵀ − (Σ t) I/p = 0.

Two special cases run through the file. A column may be left out of the estimate, as a dummy is. It keeps its unknowns,
so that shapes are static, but they are held at zero. And at a normal model that was reduced by symmetry, a last
*radial* coordinate stands for several dimensions. It has a scale, but no centre and no correlations.
"""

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
    """A small move of an estimate, in its own whitened coordinates, where the equations are well conditioned.

    The equations have the same layout, with one for each unknown.

    Attributes:
        centres: What is added to each of the whitened centres, of shape (centres, p).
        shape: The p(p + 1)/2 entries of a lower triangular T. The whitener is multiplied by I + T.
        radius: The diagonal entry of T for the radial coordinate, if there is one.
        share: The change of the unknown in the estimator's `Cut`, if it has one.
    """

    centres: Array
    shape: Array
    radius: Array | None
    share: Array | None


class Estimate(Record):
    """A location and scatter, with all that is needed to write its equations.

    Attributes:
        method: The scatter estimator.
        constants: The result of its method `constants`.
        ellipsoids: The estimate itself.
        reference: The ellipsoids whose distances choose a subset of the rows. For a reweighted estimate they are the
            raw estimate. Otherwise they are the `ellipsoids` as the search found them.
        cut: Where the estimator cuts those distances, if it does.
        settled: Whether the search succeeded.
        uses_all_columns: False for a fixed scatter of only some columns. At a population any other estimate uses all.
    """

    method: Scatter
    constants: Any
    ellipsoids: Ellipsoids
    reference: Ellipsoids
    cut: Cut | None
    settled: Array
    uses_all_columns: bool = static(default=True)

    def recompute_constants(self, method: Scatter, rows: Rows) -> Estimate:
        """Return a copy whose constants have derivatives in the tuning of `method` and in the number of `rows`."""
        size = rows.weights.sum()
        constants = method.constants(self.ellipsoids.chi_square, jnp.where(size > 0, size, 1))
        return self.replace(method=method, constants=constants)

    def at_the_limit(self, method: Scatter) -> Self:
        """Switch to the form of `method` for infinitely many rows.

        At a population, the search fits finitely many points that stand for it. This turns that fit into the start
        for the population's own equations.
        """
        if method.limit is method:
            return self
        infinite_size = jnp.inf + self.ellipsoids.df  # The sum is an array of the right dtype.
        constants = method.limit.constants(self.ellipsoids.chi_square, infinite_size)
        return self.replace(method=method.limit, constants=constants)

    def zero_update(self) -> Update:
        """Return the unknowns at the estimate itself."""
        return jax.tree.map(lambda free: jnp.zeros(free.shape, self.ellipsoids.dims.dtype), self._free_unknowns())

    def moved(self, update: Update) -> Self:
        """Return the estimate after the `update`. The `reference` stays where it is."""
        old = self.ellipsoids
        update = self._free_part(update)
        shift = update.centres
        stretch = unpack_lower(update.shape, old.width)
        if update.radius is not None:
            shift = jnp.pad(shift, ((0, 0), (0, 1)))
            stretch = jnp.pad(stretch, (0, 1)) + jnp.pad(update.radius[None, None], (old.width, 0))
        ellipsoids = old.replace(centres=old.centres + shift, whitener=old.whitener + stretch @ old.whitener)

        cut = self.cut
        if cut is not None and update.share is not None:
            cut = self.method.moved(cut, update.share)
        return self.replace(ellipsoids=ellipsoids, cut=cut)

    def terms(self, rows: Rows) -> tuple[Array, Array, Array]:
        """Return the rows' whitened residuals z (p, n), their weights u (n,) and their targets t (n,)."""
        columns = self.ellipsoids.columns(rows.X)
        z = self.ellipsoids.residuals(columns, rows.y)
        reference_d2 = lax.stop_gradient(squared_norms(self.reference.residuals(columns, rows.y)))
        u, target = self.method.terms(squared_norms(z), reference_d2, self.cut, self.constants)
        return z, u, target

    def total(self, rows: Rows) -> Update:
        """Sum the estimating equations over the rows.

        Returns:
            In `centres`, −Σ u z. In `shape`, the lower triangle of Σ u z zᵀ − (Σ t) I/p with its diagonal halved, and
            in `radius` that matrix's radial entry. In `share`, the sum of u less the mean that u must have.
        """
        ellipsoids = self.ellipsoids
        p = ellipsoids.width
        z, u, target = self.terms(rows)
        _, first, second = moments(ellipsoids, z, rows.y, rows.weights * u)
        target_per_dimension = (rows.weights * target).sum() / jnp.maximum(ellipsoids.df, 1)
        second -= jnp.diag(ellipsoids.dims) * target_per_dimension

        excess_weight = None
        if self.method.has_share:
            excess_weight = rows.weights @ (u - self.method.mean_weight(self.cut, self.constants))
        radius = second[p, p] if ellipsoids.radial_dimensions else None

        # The sign and the halving bring the Jacobian near a multiple of I, so an iterative solver needs few steps.
        halve_diagonal = 1 - np.eye(p, dtype=second.dtype) / 2
        shape = pack_lower(second[:p, :p] * halve_diagonal)
        return self._free_part(Update(-first[:, :p], shape, radius, excess_weight))

    def pinned(self, update: Update) -> Update:
        """Return the equations "unknown = 0" for the columns that are left out. They fill the zeros of `total`."""
        return jax.tree.map(lambda free, unknown: jnp.where(free, 0, unknown), self._free_unknowns(), update)

    def _free_unknowns(self) -> Update:
        """Mark the unknowns that may move, which are all but those of the columns that are left out."""
        ellipsoids = self.ellipsoids
        used = ellipsoids.dims[: ellipsoids.width] > 0
        return Update(
            centres=jnp.tile(used, (len(ellipsoids.centres), 1)),
            shape=pack_lower(used & used[:, None]),
            radius=used[0] if ellipsoids.radial_dimensions else None,
            share=used.any() if self.method.has_share else None,
        )

    def _free_part(self, update: Update) -> Update:
        """Set to zero the entries that belong to the columns that are left out."""
        return jax.tree.map(lambda free, value: jnp.where(free, value, 0), self._free_unknowns(), update)
