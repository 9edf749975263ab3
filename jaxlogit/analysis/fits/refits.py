"""Many refits of one sample, in batches from a loop on the host, which can show progress and be interrupted."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from ...distributions.empirical import Empirical
from ...estimators.chain import Estimator
from ...extras import requiring_extra
from ...host.boundary import run
from ...host.padding import bucket, padded
from ...numerics.blocks import block_size
from .fitting import fit_at

# A refit counts as at least so many cells. On a CPU that makes batches of 50, which waste little at the end.
_LEAST_CELLS = 2600


def refit(estimator: Estimator, sample: Empirical, weights: Array, *, differentiable: bool) -> Array:
    return fit_at(
        estimator, sample.with_rows(sample.rows.replace(weights=weights)), differentiable=differentiable
    ).params


def _refits(estimator: Estimator, sample: Empirical, weights: Array) -> Array:
    return jax.vmap(lambda row: refit(estimator, sample, row, differentiable=False))(weights)


def refits(
    estimator: Estimator,
    compiled: Empirical,
    weights: Callable[[np.ndarray], np.ndarray],
    count: int,
    *,
    progress: bool,
) -> Any:
    """The params of `count` refits, NaN where one fails. `weights` gives a row for each of an array of indices."""
    batch = min(max(block_size() // 2 // max(compiled.rows.X.size, _LEAST_CELLS), 1), bucket(count))
    starts: Any = range(0, count, batch)
    if progress:
        with requiring_extra("progress", "tqdm"):
            from tqdm.auto import tqdm
        starts = tqdm(starts, unit="fit", unit_scale=batch)
    results = []
    for start in starts:
        rows = padded(weights(start + np.arange(batch)).T.astype(compiled.rows.X.dtype), len(compiled.rows.y)).T
        results.append(jax.block_until_ready(run(_refits, estimator, compiled, rows)))
    arrays: Any = jax.numpy if isinstance(compiled.rows.X, Array) else np
    return arrays.concatenate(results)[:count]
