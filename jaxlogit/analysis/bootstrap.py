"""The bootstrap, as batches of refits with resampled row counts."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from ..distributions.sample import Sample
from ..estimators.chain import Estimator
from ..host.boundary import run, tracing
from ..host.padding import padded
from ..numerics.status import FitError
from .calls import expect_sample
from .fitting import fit_at, run_fit

_CELLS, _MOST = 2**17, 50  # In one batch of refits: what fits the cache, and few enough to waste little at the end.


class Bootstrap(NamedTuple):
    """The params of each draw, shape (draws, p + 1), with NaN where a draw has no fit."""

    params: np.ndarray

    @property
    def failed(self) -> int:
        """How many draws had no fit, usually by separation. The summaries leave them out."""
        return int(np.isnan(self.params[:, 0]).sum())

    @property
    def std_errors(self) -> np.ndarray:
        return np.nanstd(self.params, axis=0, ddof=1)

    def interval(self, level: float = 0.95) -> np.ndarray:
        """Percentile intervals, shape (p + 1, 2)."""
        return np.nanquantile(self.params, [(1 - level) / 2, (1 + level) / 2], axis=0).T


def _refits(estimator: Estimator, sample: Sample, weights: Array) -> Array:
    """The params under each row of `weights`."""
    return jax.vmap(lambda row: fit_at(estimator, sample.replace(weights=row), differentiable=False).params)(weights)


def bootstrap(estimator: Estimator, sample: Sample, draws: int = 1000, *, seed: int = 0) -> Bootstrap:
    """Refit, leverage rule included, on `draws` resamples. A row of weight 3 is three rows to draw from."""
    expect_sample(sample)
    if tracing():
        raise FitError("bootstrap draws on the host. Under a transformation, vmap jaxlogit.fit over its weights.")
    if not isinstance(draws, int | np.integer) or draws < 2:
        raise FitError(f"draws must be an integer of at least 2, not {draws!r}.")
    compiled = run_fit(estimator, sample)[0]
    weights = np.ones(len(sample.X)) if sample.weights is None else np.asarray(sample.weights, float)
    if not np.allclose(weights, weights.round()):
        raise FitError("The bootstrap resamples rows by their counts, so the weights must be whole numbers.")
    rng, batch, results = np.random.default_rng(seed), int(np.clip(_CELLS // compiled.X.size, 1, _MOST)), []
    for _ in range(0, draws, batch):
        counts = rng.multinomial(round(weights.sum()), weights / weights.sum(), batch).astype(compiled.X.dtype)
        results.append(run(_refits, estimator, compiled, padded(counts.T, len(compiled.y)).T))
    return Bootstrap(np.concatenate(results)[:draws])
