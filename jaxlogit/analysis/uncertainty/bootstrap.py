"""The bootstrap, as batches of refits with resampled row counts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...distributions.sample import Sample
from ...distributions.units import unit_sizes
from ...estimators.chain import Estimator
from ...host.boundary import is_tracing
from ...numerics.status import FitError, Status
from ..arguments import require_sample
from ..fits.fitting import run_fit
from ..fits.refits import refits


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


def _resampler(sample: Sample, rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
    """The function that gives the rows' weights in one resample for each of some indices."""
    weights = np.ones(len(sample.X)) if sample.weights is None else np.asarray(sample.weights, float)
    if sample.units is not None and sample.units.cluster is not None:
        unit, sizes = np.asarray(sample.units.cluster), weights
        counts = 1.0 * (np.bincount(unit, weights) > 0)
        if counts.sum() < 2:
            raise FitError(Status.ONE_CLUSTER.message)
    else:
        unit, sizes = np.arange(len(weights)), np.where(weights > 0, unit_sizes(sample.units, sample.groups), 1)
        counts = weights / sizes
        if not np.allclose(counts, counts.round()):
            raise FitError(
                "The bootstrap resamples rows by their counts, so the weights must be whole numbers. "
                "For a survey, use sampling_weights."
            )
    return lambda indices: sizes * rng.multinomial(round(counts.sum()), counts / counts.sum(), len(indices))[:, unit]


def bootstrap(
    estimator: Estimator, sample: Sample, draws: int = 1000, *, seed: int = 0, progress: bool = False
) -> Bootstrap:
    """Refit an estimator, its leverage rule included, on samples that are drawn from the rows with replacement.

    A row of weight 3 is three rows to draw from. Clusters are drawn whole, and a row keeps its sampling weight.

    Args:
        estimator: Any estimator, such as `robust()` or `ml()`.
        sample: The data, as a `Sample`.
        draws: The number of refits.
        seed: The seed of the draws.
        progress: Whether to show a bar for the refits, which needs tqdm.

    Returns:
        A `Bootstrap`, with the params of each draw, their standard errors and percentile intervals.

    Raises:
        FitError: If the sample has no fit, its weights are not whole numbers, or a JAX transformation is under way.

    Example:
        >>> sample = jaxlogit.Sample(*jaxlogit.NormalModel.canonical().sample(200))
        >>> jaxlogit.bootstrap(jaxlogit.ml(), sample, 100).std_errors.round(2)
        array([0.23, 0.23, 0.21])
    """
    require_sample(sample)
    if is_tracing():
        raise FitError("bootstrap draws on the host. Under a transformation, vmap jaxlogit.fit over its weights.")
    if not isinstance(draws, int | np.integer) or draws < 2:
        raise FitError(f"draws must be an integer of at least 2, not {draws!r}.")
    compiled = run_fit(estimator, sample)[0]
    resampled = _resampler(sample, np.random.default_rng(seed))
    return Bootstrap(np.asarray(refits(estimator, compiled, resampled, draws, progress=progress)))
