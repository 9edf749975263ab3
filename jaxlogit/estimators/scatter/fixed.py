"""A location and scatter that are given, not estimated."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from ...distributions.base import Distribution
from ...distributions.ellipsoids import Ellipsoids
from ...distributions.sample import Sample
from ...numerics.linalg import factor
from ...numerics.pytree import static
from ...numerics.status import FitError, Status, require, valid_or
from ..stage import Equations, Results
from .estimate import Estimate
from .methods import Scatter
from .stage import Located, Scattered, ScatterStage


class FixedScatter(Scatter):
    """For all columns, or for those listed."""

    location: Array
    scatter: Array
    columns: tuple[int, ...] | None = static()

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
        return Estimate(self, None, ellipsoids, ellipsoids, None, ok, whole=len(columns) == p)


class FixedStage(ScatterStage):
    """It has no unknowns."""

    method: FixedScatter

    def locate(self, sample: Sample, *, precise: bool) -> Located:
        estimate = self.method.estimate(sample.width)
        return Located((), require(estimate.settled, Status.NO_SCATTER), (estimate,), exact=True)

    def equations(self, found: Located, unknowns: Any, earlier: Results) -> Equations:
        return Equations(Scattered(found.estimates), lambda rows: ())

    def with_derivatives(self, found: Located, distribution: Distribution) -> Located:
        return found.replace(estimates=(self.method.estimate(distribution.width),))
