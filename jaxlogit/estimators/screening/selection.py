"""The result of the screening: the region of x whose rows the default estimator keeps.

The screening decides on a sample, but it states its decision as a region and not as a list of rows. The decision then
applies to any other point too, such as one whose influence is wanted, or a node of an integral at a population.
"""

from typing import Self

import jax.numpy as jnp
from jax import Array

from ...distributions.base import RowRule
from ...distributions.ellipsoids import Ellipsoids
from ...distributions.rows import Rows
from ...numerics.blocks import map_blocks
from ...numerics.pytree import Record
from .gaps import no_bound
from .pilot import Pilot


class KeptRegion(Record, RowRule):
    """A region of x: the points that lie within a box, and are also near the centre of some class.

    A row's label plays no part in whether it is kept, so a fit to the kept rows stays Fisher consistent.

    Attributes:
        low: The lower end (p,) of the box in each column.
        high: Its upper end (p,).
        ellipsoids: The centres of the classes and the scatter matrix that define the robust distance.
        cutoff2: The largest squared distance from the nearest centre that is kept.
        ml_fit: The maximum likelihood fit to the kept rows, in the design's standardised coefficients. The next stage
            starts from it.
        pilot: With a lasso, the pilot fit. A point's distance is then at least that along its scores.
    """

    low: Array
    high: Array
    ellipsoids: Ellipsoids
    cutoff2: Array
    ml_fit: Array
    pilot: Pilot | None = None

    hard = True

    def weights(self, rows: Rows) -> Array:
        """Return 1 for each row in the region, and 0 for any other."""

        def is_kept(X: Array) -> Array:
            # With a formula, the box bounds the variables behind the columns, as the distance does.
            values = self.ellipsoids.measured(X)
            in_box = ((self.low <= values) & (values <= self.high)).all(-1)
            return in_box & (self._distances2(X) <= self.cutoff2)

        return map_blocks(is_kept, rows.X, rows.X.shape[1]).astype(rows.weights.dtype)

    def _distances2(self, X: Array) -> Array:
        from_centres = self.ellipsoids.distances2(X)
        return from_centres if self.pilot is None else jnp.maximum(from_centres, self.pilot.distances2(X))

    def without_bounds(self, *, low: Array, high: Array, distance: Array) -> Self:
        """Remove the bounds that these masks mark. `low` and `high` hold one flag, or one for each column."""
        return self.replace(
            low=jnp.where(low, -no_bound(self.low), self.low),
            high=jnp.where(high, no_bound(self.high), self.high),
            cutoff2=jnp.where(distance, no_bound(self.cutoff2), self.cutoff2),
        )

    def open_ended(self, nodes: Rows) -> Self:
        """Remove each bound that excludes none of the `nodes`, the points that stood for a continuous population.

        Such a bound only marks where those points end. The population goes on, and must not be cut off there.
        """
        present = nodes.weights > 0
        any_below = present @ (self.low > nodes.X)
        any_above = present @ (self.high < nodes.X)
        any_too_far = present @ (self._distances2(nodes.X) > self.cutoff2)
        return self.without_bounds(low=~any_below, high=~any_above, distance=~any_too_far)
