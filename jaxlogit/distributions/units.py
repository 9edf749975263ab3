"""How a sample's rows were drawn: in clusters, or with unequal chances."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..host.padding import padded
from ..numerics.linalg import gram
from ..numerics.pytree import Record
from .rows import Groups


class Units(Record):
    """The units that are independent of each other: clusters, or else the rows that the weights count."""

    cluster: Array | None = None  # (n,), codes below n
    factors: Array | None = None  # (n,), the sampling weights at mean one. The sample's weights include them.

    def padded(self, length: int) -> Self:
        return jax.tree.map(lambda column: padded(column, length), self)

    def clusters(self, weights: Array) -> Array:
        """How many have any weight."""
        assert self.cluster is not None
        return (jax.ops.segment_sum(weights, self.cluster, len(weights)) > 0).sum(dtype=weights.dtype)

    def sum_of_squares(self, values: Array, weights: Array, sizes: Array) -> tuple[Array, Array]:
        """G/(G − 1) times the Gram matrix of the G units' totals of `values` (n, m), and G.

        Without clusters, a row stands for `weights`/`sizes` units.
        """
        if self.cluster is None:
            squares, count = gram(values.T, weights * sizes), (weights / jnp.where(sizes > 0, sizes, 1)).sum()
        else:
            totals = jax.ops.segment_sum(values * weights[:, None], self.cluster, len(weights))
            squares, count = totals.T @ totals, self.clusters(weights)
        return squares * count / jnp.where(count > 1, count - 1, 1), count


def unit_sizes(units: Units | None, groups: Groups | None) -> Any:
    """Return the weight that one independent draw of each row adds: its sampling weight times its trials."""
    factors = 1 if units is None or units.factors is None else units.factors
    return factors * (1 if groups is None else groups.trials)


def at_mean_one(sampling_weights: Any, counts: Any) -> tuple[Any, Any]:
    """The weights scaled to keep the number of rows, and Kish's factor by which they inflate a variance.

    Bad weights are passed on, for the checks of the sample to name their rows.
    """
    arrays: Any = jnp if isinstance(sampling_weights, Array) or isinstance(counts, Array) else np
    good = (sampling_weights > 0) & (sampling_weights < np.inf) & (counts > 0) & (counts < np.inf)
    counts, values = arrays.where(good, counts, 0), arrays.where(good, sampling_weights, 0)
    total = arrays.where(good.any(), counts.sum(), 1)
    mean = arrays.where(good.any(), (counts * values).sum() / total, 1)
    return sampling_weights / mean, arrays.maximum((counts * (values / mean) ** 2).sum() / total, 1)
