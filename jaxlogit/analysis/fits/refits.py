"""Many refits of one sample with different row weights, for the bootstrap and for leave-one-out.

A batch of refits is one call of a kernel, which is a function that `host.boundary.run` compiles and calls. The loop
over the batches is in Python, so it can show progress and be interrupted.
"""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...distributions.empirical import Empirical
from ...estimators.chain import Estimator
from ...extras import requiring_extra
from ...host.boundary import run
from ...host.padding import bucket, padded
from ...numerics.blocks import block_size
from .kernel import fit_at

# In sizing a batch, X counts as at least this many cells. On a CPU that makes batches of 50, so that filling up the
# last one wastes little.
_LEAST_CELLS = 2600


def refit(estimator: Estimator, sample: Empirical, weights: Array, *, differentiable: bool) -> Array:
    """Return the params of a fit with these weights (n,) in place of the sample's own, within compiled code."""
    reweighted = sample.with_rows(sample.rows.replace(weights=weights))
    return fit_at(estimator, reweighted, differentiable=differentiable).params


def _batch_kernel(estimator: Estimator, sample: Empirical, weights: Array) -> Array:
    """Return the params (m, ...) of a refit for each row of the weights (m, n)."""
    return jax.vmap(lambda own: refit(estimator, sample, own, differentiable=False))(weights)


def refits(
    estimator: Estimator,
    compiled: Empirical,
    weights_of: Callable[[np.ndarray], np.ndarray],
    count: int,
    *,
    progress: bool,
) -> Any:
    """Run many refits, outside JAX transformations.

    Args:
        estimator: The estimator to refit.
        compiled: The sample in its compiled form, which may end with rows of padding.
        weights_of: Takes the indices (m,) of a batch of refits, and gives their row weights (m, n). Every batch is
            full, so the last indices may be `count` or more. Their results are dropped.
        count: The number of refits.
        progress: Whether to show a bar, which needs tqdm.

    Returns:
        The params (count, ...), with NaN where a refit fails. They are a JAX array if X is one, and else NumPy's.
    """
    X = compiled.rows.X
    refits_in_a_block = block_size() // 2 // max(X.size * (compiled.class_count - 1), _LEAST_CELLS)
    batch_size = min(max(refits_in_a_block, 1), bucket(count))
    starts: Iterable[int] = range(0, count, batch_size)
    if progress:
        with requiring_extra("progress", "tqdm"):
            from tqdm.auto import tqdm
        starts = tqdm(starts, unit="fit", unit_scale=batch_size)

    batches = []
    for start in starts:
        weights = weights_of(start + np.arange(batch_size))
        padded_weights = padded(weights.T.astype(X.dtype), len(compiled.rows.y)).T  # Rows of padding get weight zero.
        # Waiting for each batch keeps the loop in step with the work.
        batches.append(jax.block_until_ready(run(_batch_kernel, estimator, compiled, padded_weights)))
    arrays: Any = jnp if isinstance(X, Array) else np
    return arrays.concatenate(batches)[:count]
