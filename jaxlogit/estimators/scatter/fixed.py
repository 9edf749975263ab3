"""A location and scatter that the user gives, as `jaxlogit.fixed_scatter` does, in place of an estimate.

They take the form of a scatter estimator and its estimate, so that they serve wherever those do. Nothing is searched
for and nothing is solved, but derivatives in the given location and scatter pass through.
"""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array, lax

from ...distributions.ellipsoids import Ellipsoids
from ...distributions.rows import Rows
from ...numerics.linalg import factor
from ...numerics.pytree import static
from ...numerics.status import FitError, valid_or
from .estimate import Estimate
from .methods import Scatter


class FixedEstimate(Estimate):
    """An estimate that does not depend on the rows. Its unknowns and its equations are both None, the empty pytree.

    So an update of the unknowns leaves it as it is (`moved`), the rows add nothing to its equations (`total`), and no
    unknown has to be held at zero (`pinned`).
    """

    def recompute_constants(self, method: Scatter, rows: Rows) -> Estimate:
        """Build the estimate again from `method`, so that it has derivatives in the given location and scatter."""
        assert isinstance(method, FixedScatter)
        return method.estimate(rows.X.shape[1])

    def moved(self, update: Any) -> Self:
        return self

    def total(self, rows: Rows) -> Any:
        return None

    def pinned(self, update: Any) -> Any:
        return None


class FixedScatter(Scatter[None, None]):
    """A known location and scatter of q of the columns of X.

    Attributes:
        location: Shape (q,).
        scatter: Shape (q, q). Its symmetric part is used.
        columns: The indices of those q columns, or None if they are all the columns.
    """

    location: Array
    scatter: Array
    columns: tuple[int, ...] | None = static()

    @property
    def accepts_padding(self) -> bool:
        return False  # Columns of zeros, which pad X so that formulas share a program, would not match its shape.

    def require_centres(self, centres: str) -> None:
        if centres != "pooled":
            raise FitError("A fixed scatter has one centre: use centres='pooled'.")

    def estimate(self, p: int) -> Estimate:
        """Return the location and scatter as an estimate on p columns, whose distances ignore the unlisted ones.

        If the location is not finite or the scatter is not positive definite to working precision, the estimate is not
        `settled`, and holds harmless stand-ins.
        """
        columns = list(range(p) if self.columns is None else self.columns)
        if max(columns) >= p:
            raise FitError(f"The fixed scatter is for the column {max(columns)}, but X has only {p}, counted from 0.")
        if len(columns) != len(self.location):
            raise FitError(f"The fixed scatter has {len(self.location)} columns, which do not match the {p} of X.")

        eye = jnp.eye(p, dtype=self.scatter.dtype)
        selector = eye[jnp.array(columns)]  # (q, p)
        listed = selector.sum(0)  # (p,): 1 for a listed column, and 0 for any other.
        # The other columns get the variance 1, so that the matrix can be factored.
        scatter = selector.T @ (self.scatter + self.scatter.T) @ selector / 2 + eye * (1 - listed)

        valid = factor(lax.stop_gradient(scatter), jitter=False).regular & jnp.isfinite(self.location).all()
        ellipsoids = Ellipsoids(
            origin=valid_or(valid, self.location, 0.0) @ selector,
            centres=0 * listed[None],  # The only centre is the origin.
            whitener=factor(valid_or(valid, scatter, eye), jitter=False).whitener * listed,
            dims=listed,
        )
        return FixedEstimate(
            method=self,
            constants=None,
            ellipsoids=ellipsoids,
            reference=ellipsoids,  # This and `cut` matter only to estimators that choose a subset of the rows.
            cut=None,
            settled=valid,
            uses_all_columns=len(columns) == p,
        )
