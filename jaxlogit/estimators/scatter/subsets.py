"""The scatter estimators that go by the order of the distances: the MCD, and Rocke's M."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ...numerics.implicit import bisect
from ...numerics.linalg import epsilon
from ...numerics.pytree import static, tuning
from ...numerics.quadrature import panels
from ...numerics.special import ChiSquare
from ...numerics.weighted import order_statistic, share_of
from .methods import Cut, Distances, Scatter


def _half(chi: ChiSquare, size: Array) -> tuple[Array, Array]:
    """The number of rows n, and ⌊(n + p + 1)/2⌋."""
    n = jnp.maximum(jnp.round(size), chi.df + 2)
    return n, jnp.floor((n + chi.df + 1) / 2)


def _consistency(chi: ChiSquare, share: Array) -> tuple[Array, Array]:
    """The χ² quantile, and the factor that makes the covariance within it consistent."""
    quantile = chi.quantile(share)
    return quantile, share / chi.cdf(quantile, 2)


def _tied(values: Array, pivot: Array) -> Array:
    """Equal to within the error of an iteration that stops at half the digits."""
    return jnp.abs(values - pivot) <= epsilon(values) ** 0.6 * pivot


class SubsetConstants(NamedTuple):
    h: Array
    share: Array
    target: Array


class RawMCD(Scatter[SubsetConstants, Cut]):
    """The mean and covariance of the h rows whose covariance has the least determinant."""

    alpha: Array | float = tuning(0.5, 1, ends="[]")
    counts_rows = has_share = True

    @property
    def limit(self) -> Scatter:
        return LimitMCD(self.alpha)

    def constants(self, chi: ChiSquare, size: Array) -> SubsetConstants:
        n, half = _half(chi, size)
        h = jnp.floor(2 * half - n + 2 * (n - half) * self.alpha + 1e-4)  # A whole number must not round down.
        return SubsetConstants(h, h / size, chi.df * (h - (chi.df > 1)) / h / _consistency(chi, h / n)[1])

    def cut(self, distances: Distances, weights: Array, constants: SubsetConstants) -> Cut:
        """The h-th distance, and the share of the rows at that distance that completes the subset."""
        d2 = distances()
        edge = order_statistic(d2, weights, share_of(constants.h, 1))
        tied = _tied(d2, edge)
        missing = constants.h - weights @ ((d2 < edge) & ~tied)
        return Cut(edge, jnp.clip(missing / jnp.maximum(weights @ tied, epsilon(d2)), 0, 1))

    def terms(self, d2: Array, fixed: Array, cut: Cut, constants: SubsetConstants) -> tuple[Array, Array]:
        inside = jnp.where(_tied(fixed, cut.edge), cut.share, fixed < cut.edge)
        return inside, inside * constants.target

    def mean_weight(self, cut: Cut, constants: SubsetConstants) -> Array:
        return constants.share


class ReweightingConstants(NamedTuple):
    cutoff: Array
    factor: Array  # For the nominal share.
    chi: ChiSquare
    size: Array


class ReweightedMCD(Scatter[ReweightingConstants, Cut]):
    """The mean and covariance of the rows within χ²(0.975) of the raw MCD."""

    raw: RawMCD
    nominal: bool = static()  # The consistency factor is for a share of 0.975, not for the share kept.
    counts_rows = reweights = has_share = True

    @property
    def limit(self) -> Scatter:
        return LimitReweighted(self.raw, self.nominal)

    @property
    def initial(self) -> Scatter:
        return self.raw

    def constants(self, chi: ChiSquare, size: Array) -> ReweightingConstants:
        return ReweightingConstants(*_consistency(chi, jnp.full_like(chi.df, 0.975)), chi, size)

    def cut(self, distances: Distances, weights: Array, constants: ReweightingConstants) -> Cut:
        """The cut-off, and the share of the rows within it."""
        return Cut(constants.cutoff, 1 - weights @ (distances() > constants.cutoff) / constants.size)

    def terms(self, d2: Array, fixed: Array, cut: Cut, constants: ReweightingConstants) -> tuple[Array, Array]:
        _, factor, chi, size = constants
        if not self.nominal:  # The quantiles of 0 and 1 are not finite.
            factor = _consistency(chi, jnp.clip(cut.share, 0.01, 1 - 10 * epsilon(d2)))[1]
        inside = (fixed <= cut.edge).astype(d2.dtype)
        return inside, (inside - 1 / size) * chi.df / jnp.where(cut.share < 1, factor, 1)

    def mean_weight(self, cut: Cut, constants: ReweightingConstants) -> Array:
        return cut.share


class RockeConstants(NamedTuple):
    half: Array  # The rank of the median distance,
    median: Array  # and its square at the normal distribution.
    flat: Array  # The weight is 1 up to this distance,
    end: Array  # and 0 from this one.


class Rocke(Scatter[RockeConstants, Cut]):
    """Rocke's constrained M: a translated biweight, scaled by the median distance."""

    breakdown: Array | float = tuning(0, 0.5, ends="(]")
    rejection: Array | float = tuning(0, 0.5)
    counts_rows = True

    @property
    def limit(self) -> Scatter:
        return LimitRocke(self.breakdown, self.rejection)

    @property
    def initial(self) -> Scatter:
        return RawMCD(0.5)

    @staticmethod
    def _weight(d: Array, flat: Array, end: Array) -> Array:
        return (1 - jnp.clip((d - flat) / (end - flat), 0, 1) ** 2) ** 2

    def constants(self, chi: ChiSquare, size: Array) -> RockeConstants:
        n, half = _half(chi, size)
        return self._translated(chi, half, half / (n + 1), jnp.minimum(self.breakdown, (n - chi.df) / (2 * n)))

    def _translated(self, chi: ChiSquare, half: Array, level: Array, breakdown: Array | float) -> RockeConstants:
        median, end = chi.quantile(level), jnp.sqrt(chi.quantile(1 - self.rejection))

        def shortfall(flat: Array) -> Array:  # breakdown − E ρ / max ρ
            d, weights = panels(jnp.stack([0 * flat, flat, end]), 24)
            psi = weights * d * self._weight(d, flat, end)
            return breakdown - psi @ (1 - chi.cdf(d**2)) / psi.sum()

        low, high = end * 1e-4, end * (1 - 1e-6)  # From nearly a plain biweight to nearly a step.
        met = (shortfall(low) < 0) & (shortfall(high) > 0)
        return RockeConstants(half, median, jnp.where(met, bisect(shortfall, low, high), high), end)

    def patience(self, constants: RockeConstants) -> Array | None:
        """Where the weights are a step, a row on its edge can go in and out for ever."""
        return jnp.where(constants.flat > 0.999 * constants.end, 60, 400)

    def cut(self, distances: Distances, weights: Array, constants: RockeConstants) -> Cut:
        edge = order_statistic(distances(), weights, constants.half - 0.5)
        return Cut(jnp.maximum(edge, epsilon(edge)), jnp.full_like(edge, 0.5))

    def terms(self, d2: Array, fixed: Array, cut: Cut, constants: RockeConstants) -> tuple[Array, Array]:
        _, median, flat, end = constants
        scaled = d2 * (median / cut.edge)
        weight = self._weight(jnp.sqrt(jnp.maximum(scaled, flat**2 / 4)), flat, end)  # The root has no slope at 0.
        # The last term is zero at every step. In derivatives, it pins the median row's distance.
        return weight, weight * scaled + _tied(fixed, cut.edge) * (median - scaled)


# At a population the subset is an ellipsoid whose probability is given. That is one more equation, and the nodes
# carry the motion of the edge.


class LimitSubsetConstants(NamedTuple):
    share: Array
    target: Array


class LimitMCD(Scatter[LimitSubsetConstants, Cut]):
    alpha: Array | float

    bounded = polynomial = has_share = True

    def constants(self, chi: ChiSquare, size: Array) -> LimitSubsetConstants:
        share = jnp.minimum(self.alpha, 1 - epsilon(chi.df) ** 0.75)  # All of a normal law has no edge.
        return LimitSubsetConstants(share, chi.df / _consistency(chi, share)[1])

    def terms(self, d2: Array, fixed: Array, cut: Cut, constants: LimitSubsetConstants) -> tuple[Array, Array]:
        inside = (d2 <= cut.edge).astype(d2.dtype)
        return inside, inside * constants.target

    def mean_weight(self, cut: Cut, constants: LimitSubsetConstants) -> Array:
        return constants.share

    def moved(self, cut: Cut, change: Array) -> Cut:
        return cut._replace(edge=cut.edge + change)

    def radii2(self, constants: LimitSubsetConstants, cut: Cut) -> Array:
        return cut.edge[None]


class LimitReweighted(ReweightedMCD):
    bounded = polynomial = True

    def constants(self, chi: ChiSquare, size: Array) -> ReweightingConstants:
        return super().constants(chi, size)._replace(size=jnp.full_like(size, jnp.finfo(size.dtype).max ** 0.25))

    def radii2(self, constants: ReweightingConstants, cut: Cut) -> Array:
        return constants.cutoff[None]


class LimitRocke(Rocke):
    bounded = True

    def constants(self, chi: ChiSquare, size: Array) -> RockeConstants:
        return self._translated(chi, 0 * chi.df, 0.5 + 0 * chi.df, self.breakdown)

    def terms(self, d2: Array, fixed: Array, cut: Cut, constants: RockeConstants) -> tuple[Array, Array]:
        _, median, flat, end = constants
        weight = self._weight(jnp.sqrt(jnp.maximum(d2, flat**2 / 4)), flat, end)
        return weight, weight * d2 + (d2 <= median) - 0.5

    def radii2(self, constants: RockeConstants, cut: Cut) -> Array:
        return jnp.sort(jnp.stack([constants.median, constants.flat**2, constants.end**2]))
