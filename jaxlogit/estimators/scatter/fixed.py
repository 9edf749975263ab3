"""A location and scatter that are given, not estimated."""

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
    """It has no unknowns, and so no equations."""

    def recompute_constants(self, method: Any, rows: Rows) -> Estimate:
        return method.estimate(rows.X.shape[1])

    def moved(self, update: Any) -> Self:
        return self

    def total(self, rows: Any) -> Any:
        return None

    def pinned(self, update: Any) -> Any:
        return None


class FixedScatter(Scatter[None, None]):
    """For all columns, or for those listed."""

    location: Array
    scatter: Array
    columns: tuple[int, ...] | None = static()

    @property
    def accepts_padding(self) -> bool:
        return False

    def require_centres(self, centres: str) -> None:
        if centres != "pooled":
            raise FitError("A fixed scatter has one centre: use centres='pooled'.")

    def estimate(self, p: int) -> Estimate:
        columns = list(range(p) if self.columns is None else self.columns)
        if len(columns) != len(self.location) or max(columns) >= p:
            raise FitError(f"The fixed scatter has {len(self.location)} columns, which do not match the {p} of X.")
        eye = jnp.eye(p, dtype=self.scatter.dtype)
        embed = eye[jnp.array(columns)]
        dims = embed.sum(0)
        scatter = embed.T @ (self.scatter + self.scatter.T) @ embed / 2 + eye * (1 - dims)
        ok = factor(lax.stop_gradient(scatter), jitter=False).regular & jnp.isfinite(self.location).all()
        whitener = factor(valid_or(ok, scatter, eye), jitter=False).whitener * dims
        ellipsoids = Ellipsoids(valid_or(ok, self.location, 0.0) @ embed, 0 * dims[None], whitener, dims)
        return FixedEstimate(self, None, ellipsoids, ellipsoids, None, ok, uses_all_columns=len(columns) == p)
