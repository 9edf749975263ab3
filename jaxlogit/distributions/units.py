"""How a sample's rows were drawn: in clusters, or with unequal chances.

Standard errors and the bootstrap need to know which parts of a sample are independent of each other. Those parts are
called units. A unit is a cluster if the sample has clusters, and otherwise one draw of a row. A row's weight is its
count times the weight that each draw adds, which is 1 unless there are sampling weights or grouped trials.
"""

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
    """The clusters and the sampling weights of a sample.

    Attributes:
        cluster: Each row's cluster (n,), as an integer below n. It is None if there are no clusters.
        factors: The sampling weights (n,), scaled to a mean of one, or None. The sample's weights include them.
    """

    cluster: Array | None = None
    factors: Array | None = None

    def padded(self, length: int) -> Self:
        """Return the units of the same sample with absent rows added, to make `length` in all."""
        return jax.tree.map(lambda column: padded(column, length), self)

    def cluster_count(self, weights: Array) -> Array:
        """Count the clusters that have any weight, given the rows' weights (n,)."""
        assert self.cluster is not None
        cluster_weights = jax.ops.segment_sum(weights, self.cluster, len(weights))
        return (cluster_weights > 0).sum(dtype=weights.dtype)

    def sum_of_squares(self, values: Array, weights: Array, sizes: Array) -> tuple[Array, Array]:
        """Estimate the covariance of the weighted sum of `values`, whose expectation is zero.

        Args:
            values: A vector for each row, shape (n, m).
            weights: The rows' weights (n,).
            sizes: The weight that one draw of each row adds. Without clusters, a row is weights/sizes units.

        Returns:
            G/(G − 1)·Σ t tᵀ (m, m), where t is a unit's weighted total of `values`, and the number G of units.
        """
        if self.cluster is None:
            squares = gram(values.T, weights * sizes)
            count = (weights / jnp.where(sizes > 0, sizes, 1)).sum()
        else:
            totals = jax.ops.segment_sum(values * weights[:, None], self.cluster, len(weights))
            squares = totals.T @ totals
            count = self.cluster_count(weights)
        return squares * count / jnp.where(count > 1, count - 1, 1), count


def unit_sizes(units: Units | None, groups: Groups | None) -> Any:
    """Return the weight that one independent draw of each row adds: its sampling weight times its trials."""
    factors = 1 if units is None or units.factors is None else units.factors
    trials = 1 if groups is None else groups.trials
    return factors * trials


def at_mean_one(sampling_weights: Any, counts: Any) -> tuple[Any, Any]:
    """Scale sampling weights to a mean of one, so that they do not change the number of rows.

    Bad weights do not enter the mean. They are passed on, so that the checks of the sample can name their rows.

    Args:
        sampling_weights: A JAX or NumPy array (n,).
        counts: How many times each row occurs, as an array (n,) or the number 1.

    Returns:
        The scaled weights (n,), and Kish's design effect. That is their mean square, and the factor by which they
        inflate a variance.
    """
    arrays: Any = jnp if isinstance(sampling_weights, Array) or isinstance(counts, Array) else np
    good = (sampling_weights > 0) & (sampling_weights < np.inf) & (counts > 0) & (counts < np.inf)
    good_counts = arrays.where(good, counts, 0)
    good_weights = arrays.where(good, sampling_weights, 0)
    total = arrays.where(good.any(), good_counts.sum(), 1)
    mean = arrays.where(good.any(), (good_counts * good_weights).sum() / total, 1)
    scaled = sampling_weights / mean
    mean_square = (good_counts * (good_weights / mean) ** 2).sum() / total
    return scaled, arrays.maximum(mean_square, 1)
