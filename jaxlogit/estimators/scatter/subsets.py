"""The scatter estimators that rank the rows' distances: the minimum covariance determinant (MCD), and Rocke's M.

Like every `Scatter`, each gives a row a weight u and a target t, and the estimate solves Σ u z = 0 and
Σ u z zᵀ = (Σ t) I/p. Here z is the row's whitened residual on p columns, and d² = ‖z‖² is its squared distance. In
these estimators u and t also depend on a `Cut`, which is found from the distances of all n rows.

A population has no order statistics, so each estimator has a second class, named `Limit...`, for infinitely many rows.
There a rank becomes an ellipsoid of given probability. That is one more equation, and the nodes of the integrals follow
the ellipsoid as it moves, which carries its derivative.

The MCD's subset size and consistency factors are those of `covMcd` in R's robustbase, and Rocke's M is that of R's
`CovMest`.
"""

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

# The reweighted MCD keeps the rows within this quantile of χ².
_REWEIGHTING_LEVEL = 0.975
# This is added before rounding down, so that a whole number that is computed a little too low stays whole.
_WHOLE_NUMBER_MARGIN = 1e-4
# Rocke's weight counts as a step if it stays at 1 for this share of the way to its end.
_NEARLY_A_STEP = 0.999
# Rocke's iteration may cycle, so it stops after this many steps: the first if its weight is a step, or else the second.
_PATIENCE_WITH_A_STEP = 60
_PATIENCE_OTHERWISE = 400


def _rows_and_half(chi: ChiSquare, size: Array) -> tuple[Array, Array]:
    """Return the number of rows n, as a whole number of at least p + 2, and the rank ⌊(n + p + 1)/2⌋ of their half."""
    n = jnp.maximum(jnp.round(size), chi.df + 2)
    return n, jnp.floor((n + chi.df + 1) / 2)


class _Truncation(NamedTuple):
    """What follows from keeping only the nearest share of a normal distribution."""

    cutoff: Array  # The squared distance q within which that share lies.
    factor: Array  # κ = share/P(χ²(p + 2) ≤ q). The covariance of the kept part, times κ, is that of the whole.


def _truncation(chi: ChiSquare, share: Array) -> _Truncation:
    cutoff = chi.quantile(share)
    return _Truncation(cutoff, share / chi.cdf(cutoff, 2))


def _tied(values: Array, pivot: Array) -> Array:
    """Mark the values that equal `pivot`, to within the error of an iteration that stops at half the digits."""
    return jnp.abs(values - pivot) <= epsilon(values) ** 0.6 * pivot


class SubsetConstants(NamedTuple):
    """The constants of the raw MCD."""

    h: Array  # The number of rows in the subset.
    share: Array  # Their share of all rows.
    target: Array  # The t of a row in the subset.


class RawMCD(Scatter[SubsetConstants, Cut]):
    """The mean and covariance of the h rows whose covariance has the least determinant.

    With m = ⌊(n + p + 1)/2⌋, the subset has h = ⌊2m − n + 2(n − m)·alpha⌋ rows, which is about alpha·n. They are the
    nearest ones, and have u = 1. The cut's `share` is the u of the rows that tie for the last place.
    """

    alpha: Array | float = tuning(0.5, 1, ends="[]")

    counts_rows = True
    has_share = True

    @property
    def limit(self) -> Scatter:
        return LimitMCD(self.alpha)

    def constants(self, chi: ChiSquare, size: Array) -> SubsetConstants:
        n, half = _rows_and_half(chi, size)
        h = jnp.floor(2 * half - n + 2 * (n - half) * self.alpha + _WHOLE_NUMBER_MARGIN)
        # This target makes the scatter κ times the subset's covariance, whose divisor is h − 1, or h for one column.
        divisor = h - (chi.df > 1)
        target = chi.df * divisor / h / _truncation(chi, h / n).factor
        return SubsetConstants(h, h / size, target)

    def cut(self, distances: Distances, weights: Array, constants: SubsetConstants) -> Cut:
        """Find the h-th squared distance, and the share of the weight at that distance that completes the subset."""
        d2 = distances()
        edge = order_statistic(d2, weights, share_of(constants.h, 1))
        on_edge = _tied(d2, edge)
        missing_weight = constants.h - weights @ ((d2 < edge) & ~on_edge)
        edge_weight = jnp.maximum(weights @ on_edge, epsilon(d2))
        return Cut(edge, jnp.clip(missing_weight / edge_weight, 0, 1))

    def terms(self, d2: Array, reference_d2: Array, cut: Cut, constants: SubsetConstants) -> tuple[Array, Array]:
        inside = jnp.where(_tied(reference_d2, cut.edge), cut.share, reference_d2 < cut.edge)
        return inside, inside * constants.target

    def mean_weight(self, cut: Cut, constants: SubsetConstants) -> Array:
        return constants.share


class ReweightingConstants(NamedTuple):
    """The constants of the reweighted MCD."""

    cutoff: Array  # The squared distance from the raw MCD within which rows are kept.
    factor: Array  # The consistency factor κ for the nominal share of the rows.
    chi: ChiSquare  # The distribution of d² for normal data.
    size: Array  # The number of rows n.


class ReweightedMCD(Scatter[ReweightingConstants, Cut]):
    """The mean and covariance of the rows whose squared distance from the raw MCD is within the 97.5% quantile of χ².

    Attributes:
        raw: The raw MCD.
        nominal: Whether the consistency factor is for a share of 0.975, and not for the share that was really kept.
    """

    raw: RawMCD
    nominal: bool = static()

    counts_rows = True
    reweights = True
    has_share = True

    @property
    def limit(self) -> Scatter:
        return LimitReweighted(self.raw, self.nominal)

    @property
    def initial(self) -> Scatter:
        return self.raw

    def constants(self, chi: ChiSquare, size: Array) -> ReweightingConstants:
        cutoff, factor = _truncation(chi, jnp.full_like(chi.df, _REWEIGHTING_LEVEL))
        return ReweightingConstants(cutoff, factor, chi, size)

    def cut(self, distances: Distances, weights: Array, constants: ReweightingConstants) -> Cut:
        """Return the cut-off, and the share of the rows within it."""
        weight_beyond = weights @ (distances() > constants.cutoff)
        return Cut(constants.cutoff, 1 - weight_beyond / constants.size)

    def terms(self, d2: Array, reference_d2: Array, cut: Cut, constants: ReweightingConstants) -> tuple[Array, Array]:
        factor = constants.factor
        if not self.nominal:
            kept_share = jnp.clip(cut.share, 0.01, 1 - 10 * epsilon(d2))  # The factor cannot be computed at 0 or 1.
            factor = _truncation(constants.chi, kept_share).factor
        factor = jnp.where(cut.share < 1, factor, 1)  # If every row is kept, there is nothing to correct.
        inside = (reference_d2 <= cut.edge).astype(d2.dtype)
        # Over all rows the terms 1/n sum to 1, so the covariance of the k rows inside has the divisor k − 1.
        return inside, (inside - 1 / constants.size) * constants.chi.df / factor

    def mean_weight(self, cut: Cut, constants: ReweightingConstants) -> Array:
        return cut.share


class RockeConstants(NamedTuple):
    """The constants of Rocke's M. Only `median2` is a squared distance."""

    median_rank: Array  # The rank of the distance that counts as the median.
    median2: Array  # The square of that distance for normal data.
    flat: Array  # The weight is 1 up to this distance.
    end: Array  # The weight is 0 from this distance on.


def _translated_biweight(d: Array, flat: Array, end: Array) -> Array:
    """Return the weight at the distance d: 1 up to `flat`, then (1 − ((d − flat)/(end − flat))²)², and 0 from `end`."""
    return (1 - jnp.clip((d - flat) / (end - flat), 0, 1) ** 2) ** 2


def _rocke_weight(d2: Array, constants: RockeConstants) -> Array:
    """Return the translated biweight at the squared distances `d2`."""
    # The square root has no derivative at 0. Below `flat` the weight is 1 anyway, so a floor there changes nothing.
    d = jnp.sqrt(jnp.maximum(d2, constants.flat**2 / 4))
    return _translated_biweight(d, constants.flat, constants.end)


class Rocke(Scatter[RockeConstants, Cut]):
    """Rocke's constrained M-estimator, which starts from the raw MCD.

    Its weight u is a translated biweight of the distance. The scatter is scaled so that the median distance is that of
    normal data. The cut's `edge` is the rows' median squared distance, and its `share` is not used.

    Attributes:
        breakdown: The breakdown point, which sets how far the weight stays at 1.
        rejection: The share of a normal distribution that gets no weight, which sets where the weight ends.
    """

    breakdown: Array | float = tuning(0, 0.5, ends="(]")
    rejection: Array | float = tuning(0, 0.5)

    counts_rows = True

    @property
    def limit(self) -> Scatter:
        return LimitRocke(self.breakdown, self.rejection)

    @property
    def initial(self) -> Scatter:
        return RawMCD(0.5)

    def constants(self, chi: ChiSquare, size: Array) -> RockeConstants:
        n, half = _rows_and_half(chi, size)
        breakdown = jnp.minimum(self.breakdown, (n - chi.df) / (2 * n))  # No more is possible with n rows.
        return self._constants_for(chi, median_rank=half, median_level=half / (n + 1), breakdown=breakdown)

    def _constants_for(
        self, chi: ChiSquare, median_rank: Array, median_level: Array, breakdown: Array | float
    ) -> RockeConstants:
        """Find where the weight starts to fall, so that E ρ = breakdown·max ρ for normal data.

        Here ρ(d) is the integral from 0 to d of ψ(r) = r·u(r). If no biweight meets that condition, the weight is
        nearly a step. `median_level` is the probability whose χ² quantile the median squared distance should equal.
        """
        median2 = chi.quantile(median_level)
        end = jnp.sqrt(chi.quantile(1 - self.rejection))

        def shortfall(flat: Array) -> Array:
            """Return breakdown − E ρ/max ρ, from E ρ = ∫ ψ(r)·P(d > r) dr and max ρ = ∫ ψ(r) dr."""
            r, quadrature_weights = panels(jnp.stack([0 * flat, flat, end]), 24)
            psi = quadrature_weights * r * _translated_biweight(r, flat, end)
            return breakdown - psi @ (1 - chi.cdf(r**2)) / psi.sum()

        nearly_plain_biweight = end * 1e-4
        nearly_a_step = end * (1 - 1e-6)
        has_root = (shortfall(nearly_plain_biweight) < 0) & (shortfall(nearly_a_step) > 0)
        flat = jnp.where(has_root, bisect(shortfall, nearly_plain_biweight, nearly_a_step), nearly_a_step)
        return RockeConstants(median_rank, median2, flat, end)

    def patience(self, constants: RockeConstants) -> Array | None:
        # Where the weight is a step, a row on its edge can go in and out for ever.
        is_step = constants.flat > _NEARLY_A_STEP * constants.end
        return jnp.where(is_step, _PATIENCE_WITH_A_STEP, _PATIENCE_OTHERWISE)

    def cut(self, distances: Distances, weights: Array, constants: RockeConstants) -> Cut:
        median2 = order_statistic(distances(), weights, constants.median_rank - 0.5)
        return Cut(jnp.maximum(median2, epsilon(median2)), jnp.full_like(median2, 0.5))

    def terms(self, d2: Array, reference_d2: Array, cut: Cut, constants: RockeConstants) -> tuple[Array, Array]:
        rescaled_d2 = d2 * (constants.median2 / cut.edge)
        u = _rocke_weight(rescaled_d2, constants)
        # This term is zero at every step of the iteration. In derivatives, it holds the median row at its distance.
        median_constraint = _tied(reference_d2, cut.edge) * (constants.median2 - rescaled_d2)
        return u, u * rescaled_d2 + median_constraint


class LimitSubsetConstants(NamedTuple):
    """The constants of the raw MCD for infinitely many rows."""

    share: Array  # The probability of the subset.
    target: Array  # The t of a point in the subset.


class LimitMCD(Scatter[LimitSubsetConstants, Cut]):
    """The raw MCD for infinitely many rows, whose subset is an ellipsoid of probability `alpha`.

    The unknown in its cut is the `edge`, which is that ellipsoid's squared radius.
    """

    alpha: Array | float

    bounded = True
    polynomial = True
    has_share = True

    def constants(self, chi: ChiSquare, size: Array) -> LimitSubsetConstants:
        share = jnp.minimum(self.alpha, 1 - epsilon(chi.df) ** 0.75)  # No ellipsoid holds all of a normal distribution.
        return LimitSubsetConstants(share, chi.df / _truncation(chi, share).factor)

    def terms(self, d2: Array, reference_d2: Array, cut: Cut, constants: LimitSubsetConstants) -> tuple[Array, Array]:
        inside = (d2 <= cut.edge).astype(d2.dtype)
        return inside, inside * constants.target

    def mean_weight(self, cut: Cut, constants: LimitSubsetConstants) -> Array:
        return constants.share

    def moved(self, cut: Cut, change: Array) -> Cut:
        return cut._replace(edge=cut.edge + change)

    def radii2(self, constants: LimitSubsetConstants, cut: Cut) -> Array:
        return cut.edge[None]


class LimitReweighted(ReweightedMCD):
    """The reweighted MCD for infinitely many rows."""

    bounded = True
    polynomial = True

    def constants(self, chi: ChiSquare, size: Array) -> ReweightingConstants:
        # This stands for infinity: 1/n is negligible, and yet the powers of n in derivatives are finite.
        huge_size = jnp.full_like(size, jnp.finfo(size.dtype).max ** 0.25)
        return super().constants(chi, size)._replace(size=huge_size)

    def radii2(self, constants: ReweightingConstants, cut: Cut) -> Array:
        return constants.cutoff[None]


class LimitRocke(Rocke):
    """Rocke's M for infinitely many rows, where half the probability lies within the normal median distance."""

    bounded = True

    def constants(self, chi: ChiSquare, size: Array) -> RockeConstants:
        # The rank is not used. The products with zero make arrays like `chi.df`.
        return self._constants_for(chi, median_rank=0 * chi.df, median_level=0.5 + 0 * chi.df, breakdown=self.breakdown)

    def terms(self, d2: Array, reference_d2: Array, cut: Cut, constants: RockeConstants) -> tuple[Array, Array]:
        u = _rocke_weight(d2, constants)
        # With this target, the equation E[u d²] = E[t] says that P(d² ≤ median2) = 1/2.
        return u, u * d2 + (d2 <= constants.median2) - 0.5

    def radii2(self, constants: RockeConstants, cut: Cut) -> Array:
        return jnp.sort(jnp.stack([constants.median2, constants.flat**2, constants.end**2]))
