"""The public function `bootstrap` and its result.

A resample is never copied out. It is the same table with other weights, which count how often each row was drawn. So
all the refits have one shape, and run in batches of one compiled program.
"""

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
from .covariance import NO_ERRORS_AFTER_LASSO


class Bootstrap(NamedTuple):
    """The result of `bootstrap`: the fits to the resamples, with their standard errors and intervals.

    Attributes:
        params: The intercept and slopes of each draw, shape (draws, p + 1), or (draws, K − 1, p + 1) with K > 2
            classes. They are NaN where a draw has no fit.

    Example:
        >>> sample = jaxlogit.Sample(*jaxlogit.NormalModel.canonical().sample(200))
        >>> result = jaxlogit.bootstrap(jaxlogit.ml(), sample, 100)
        >>> result.params.shape, result.failed
        ((100, 3), 0)
    """

    params: np.ndarray

    @property
    def failed(self) -> int:
        """The number of draws that had no fit, usually because of separation. The summaries leave them out."""
        return int(np.isnan(self.params).reshape(len(self.params), -1).any(1).sum())

    @property
    def std_errors(self) -> np.ndarray:
        """The standard deviation of each param over the draws, in the shape of the params."""
        return np.nanstd(self.params, axis=0, ddof=1)

    def interval(self, level: float = 0.95) -> np.ndarray:
        """Return a percentile interval for each param.

        Args:
            level: The share of the draws that each interval covers. Equal shares lie below and above it.

        Returns:
            The lower and the upper end of each interval, along a last axis after those of the params.

        Example:
            >>> sample = jaxlogit.Sample(*jaxlogit.NormalModel.canonical().sample(200))
            >>> jaxlogit.bootstrap(jaxlogit.ml(), sample, 100).interval(0.9)[1].round(2)
            array([1.58, 2.3 ])
        """
        ends = np.nanquantile(self.params, [(1 - level) / 2, (1 + level) / 2], axis=0)
        return np.moveaxis(ends, 0, -1)


class _LassoBootstrap(Bootstrap):
    """Draws that show how often a lasso chooses each slope. They pile up at zero, so their spread is no error."""

    @property
    def std_errors(self) -> np.ndarray:
        raise FitError(NO_ERRORS_AFTER_LASSO)

    def interval(self, level: float = 0.95) -> np.ndarray:
        raise FitError(NO_ERRORS_AFTER_LASSO)


def bootstrap(
    estimator: Estimator, sample: Sample, draws: int = 1000, *, seed: int = 0, progress: bool = False
) -> Bootstrap:
    """Refit an estimator, its leverage rule included, on samples that are drawn from the rows with replacement.

    A row of weight 3 is three rows to draw from. Clusters are drawn whole, and a row keeps its sampling weight.
    With a lasso the draws show how often each slope is chosen, and give no standard errors or intervals.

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
    compiled, _ = run_fit(estimator, sample)  # This raises if the sample itself has no fit.
    resampled_weights = _resampler(sample, np.random.default_rng(seed))
    params = np.asarray(refits(estimator, compiled, resampled_weights, draws, progress=progress))
    return _LassoBootstrap(params) if estimator.has_lasso else Bootstrap(params)


class _Urn(NamedTuple):
    """The independent units from which a resample is drawn. A unit is a cluster, or else a row."""

    counts: np.ndarray  # (units,), how many copies of each unit there are to draw from
    unit_of_row: np.ndarray  # (n,)
    weight_per_draw: np.ndarray  # (n,), the weight that a row gains each time that its unit is drawn


def _urn(sample: Sample) -> _Urn:
    """Describe the sample's units, and raise if they cannot be resampled."""
    weights = np.ones(len(sample.X)) if sample.weights is None else np.asarray(sample.weights, float)
    if sample.units is not None and sample.units.cluster is not None:
        cluster = np.asarray(sample.units.cluster)
        counts = 1.0 * (np.bincount(cluster, weights) > 0)
        if counts.sum() < 2:
            raise FitError(Status.ONE_CLUSTER.message)
        return _Urn(counts, cluster, weights)

    # A row's weight is its count times its sampling weight and its trials. Only the count is resampled.
    weight_per_draw = np.where(weights > 0, unit_sizes(sample.units, sample.groups), 1)
    counts = weights / weight_per_draw
    if not np.allclose(counts, counts.round()):
        raise FitError(
            "The bootstrap resamples rows by their counts, so the weights must be whole numbers. "
            "For a survey, use sampling_weights."
        )
    return _Urn(counts, np.arange(len(weights)), weight_per_draw)


def _resampler(sample: Sample, rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function that takes the indices of m refits, and draws the row weights (m, n) of m new resamples."""
    urn = _urn(sample)
    total = urn.counts.sum()

    def resampled_weights(indices: np.ndarray) -> np.ndarray:
        times_drawn = rng.multinomial(round(total), urn.counts / total, len(indices))
        return urn.weight_per_draw * times_drawn[:, urn.unit_of_row]

    return resampled_weights
