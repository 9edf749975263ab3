"""The scatter estimators. Each is a choice of weight u and target t in the same equations.

With z the whitened residual of a row and d² = ‖z‖², they solve Σ u z = 0 and Σ u z zᵀ = Σ t I/p.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ...distributions.ellipsoids import Ellipsoids
from ...numerics.implicit import bisect
from ...numerics.linalg import epsilon, factor
from ...numerics.pytree import Setting, static, tuning
from ...numerics.quadrature import panels
from ...numerics.special import ChiSquare
from ...numerics.status import FitError, valid_or
from ...numerics.weighted import order_statistic

Distances = Callable[[], tuple[Array, Array]]  # The squared distances and the weights of all rows.


class Scatter(Setting):
    """A scatter estimator, for the `scatter` argument of an estimator or a leverage rule."""

    reweights: ClassVar[bool] = False  # It makes one step, with weights from the initial estimate.
    has_share: ClassVar[bool] = False  # The anchor's last entry is an unknown, set by `mean_weight`.
    counts_rows: ClassVar[bool] = True  # It depends on the total weight.

    @property
    def initial(self) -> "Scatter | None":
        """The estimator to start from, in place of a search over many starts."""
        return None

    def constants(self, chi: ChiSquare, size: Array) -> Any:
        raise NotImplementedError

    def patience(self, constants: Any) -> Array | None:
        """For an iteration that may cycle, the number of steps after which the last one stands."""
        return None

    def anchor(self, distances: Distances, constants: Any) -> tuple[Array, ...]:
        """Statistics of all the distances that `terms` needs."""
        return ()

    def terms(self, d2: Array, fixed: Array, anchor: tuple[Array, ...], constants: Any) -> tuple[Array, Array]:
        """u and t for each row. `fixed` holds the distances that choose subsets and never move."""
        raise NotImplementedError

    def mean_weight(self, anchor: tuple[Array, ...], constants: Any) -> Array:
        """What the mean of u must be, if the estimator `has_share`."""
        raise NotImplementedError


class BiweightS(Scatter):
    """Minimise det S subject to mean[1 − (1 − d²/c²)₊³] = breakdown."""

    breakdown: Array | float = tuning(0, 0.5, ends="(]")
    counts_rows: ClassVar[bool] = False

    def constants(self, chi: ChiSquare, size: Array) -> Array:
        """c², which makes the constraint hold at the normal distribution."""
        p = chi.df

        def excess(log_c2: Array) -> Array:
            c2 = jnp.exp(log_c2)
            moments = jnp.stack([p**0, -3 * p / c2, 3 * p * (p + 2) / c2**2, -p * (p + 2) * (p + 4) / c2**3])
            return self.breakdown - 1 + moments @ chi.cdf(c2, jnp.arange(0, 8, 2))

        return jnp.exp(bisect(excess, jnp.log(p), jnp.log(4 * p / self.breakdown)))

    def terms(self, d2: Array, fixed: Array, anchor: tuple[Array, ...], constants: Any) -> tuple[Array, Array]:
        slack = jnp.maximum(1 - d2 / constants, 0)
        # This target linearises the constraint, which makes each step one of majorise-minimise.
        return slack**2, slack**2 * d2 + (self.breakdown - 1 + slack**3) * constants / 3


def _half(chi: ChiSquare, size: Array) -> tuple[Array, Array]:
    """The number of rows n, and ⌊(n + p + 1)/2⌋."""
    n = jnp.maximum(jnp.round(size), chi.df + 2)
    return n, jnp.floor((n + chi.df + 1) / 2)


def _consistency(chi: ChiSquare, share: Array) -> tuple[Array, Array]:
    """The χ² quantile, and the factor that makes the covariance within it consistent."""
    quantile = chi.quantile(share)
    return quantile, share / chi.cdf(quantile, 2)


def _tied(values: Array, pivot: Array) -> Array:
    return jnp.abs(values - pivot) <= epsilon(values) ** 0.6 * pivot


class Subset(NamedTuple):
    h: Array
    share: Array
    target: Array


class RawMCD(Scatter):
    """The mean and covariance of the h rows whose covariance has the least determinant."""

    alpha: Array | float = tuning(0.5, 1, ends="[]")
    has_share: ClassVar[bool] = True

    def constants(self, chi: ChiSquare, size: Array) -> Subset:
        n, half = _half(chi, size)
        h = jnp.floor(2 * half - n + 2 * (n - half) * self.alpha + 1e-4)
        return Subset(h, h / size, chi.df * (h - (chi.df > 1)) / h / _consistency(chi, h / n)[1])

    def anchor(self, distances: Distances, constants: Any) -> tuple[Array, ...]:
        """The h-th distance, and the share of the rows at that distance that completes the subset."""
        d2, weights = distances()
        edge = order_statistic(d2, weights, constants.h * (1 - 8 * epsilon(d2)))
        tied = _tied(d2, edge)
        missing = constants.h - weights @ ((d2 < edge) & ~tied)
        return edge, jnp.clip(missing / jnp.maximum(weights @ tied, epsilon(d2)), 0, 1)

    def terms(self, d2: Array, fixed: Array, anchor: tuple[Array, ...], constants: Any) -> tuple[Array, Array]:
        inside = jnp.where(_tied(fixed, anchor[0]), anchor[1], fixed < anchor[0])
        return inside, inside * constants.target

    def mean_weight(self, anchor: tuple[Array, ...], constants: Any) -> Array:
        return constants.share


class ReweightedMCD(Scatter):
    """The mean and covariance of the rows within χ²(0.975) of the raw MCD."""

    raw: RawMCD
    nominal: bool = static()  # The consistency factor is for a share of 0.975, not for the share kept.
    reweights: ClassVar[bool] = True
    has_share: ClassVar[bool] = True

    @property
    def initial(self) -> Scatter:
        return self.raw

    def constants(self, chi: ChiSquare, size: Array) -> tuple[Any, ...]:
        return *_consistency(chi, jnp.full_like(chi.df, 0.975)), chi, size

    def anchor(self, distances: Distances, constants: Any) -> tuple[Array, ...]:
        """Whether any row is rejected, and the share of the rows that is kept."""
        d2, weights = distances()
        rejected = weights @ (d2 > constants[0])
        return rejected > 0, 1 - rejected / constants[3]

    def terms(self, d2: Array, fixed: Array, anchor: tuple[Array, ...], constants: Any) -> tuple[Array, Array]:
        cutoff, factor, chi, size = constants
        if not self.nominal:
            factor = _consistency(chi, jnp.clip(anchor[1], 0.01, 1 - 10 * epsilon(d2)))[1]
        inside = (fixed <= cutoff).astype(d2.dtype)
        return inside, (inside - 1 / size) * chi.df / jnp.where(anchor[0], factor, 1)

    def mean_weight(self, anchor: tuple[Array, ...], constants: Any) -> Array:
        return anchor[1]


class Rocke(Scatter):
    """Rocke's constrained M: a translated biweight, scaled by the median distance."""

    breakdown: Array | float = tuning(0, 0.5, ends="(]")
    rejection: Array | float = tuning(0, 0.5)

    @property
    def initial(self) -> Scatter:
        return RawMCD(0.5)

    @staticmethod
    def _weight(d: Array, flat: Array, end: Array) -> Array:
        return (1 - jnp.clip((d - flat) / (end - flat), 0, 1) ** 2) ** 2

    def constants(self, chi: ChiSquare, size: Array) -> tuple[Array, ...]:
        n, half = _half(chi, size)
        median, end = chi.quantile(half / (n + 1)), jnp.sqrt(chi.quantile(jnp.asarray(1 - self.rejection)))
        breakdown = jnp.minimum(self.breakdown, (n - chi.df) / (2 * n))

        def shortfall(flat: Array) -> Array:  # breakdown − E ρ / max ρ
            d, weights = panels(jnp.stack([0 * flat, flat, end]), 24)
            psi = weights * d * self._weight(d, flat, end)
            return breakdown - psi @ (1 - chi.cdf(d**2)) / psi.sum()

        low, high = end * 1e-4, end * (1 - 1e-6)
        met = (shortfall(low) < 0) & (shortfall(high) > 0)
        return half, median, jnp.where(met, bisect(shortfall, low, high), high), end

    def patience(self, constants: Any) -> Array | None:
        # Where the weights are a step, a row on its edge can go in and out for ever.
        return jnp.where(constants[2] > 0.999 * constants[3], 60, 400)

    def anchor(self, distances: Distances, constants: Any) -> tuple[Array, ...]:
        d2, weights = distances()
        return (jnp.maximum(order_statistic(d2, weights, constants[0] - 0.5), epsilon(d2)),)

    def terms(self, d2: Array, fixed: Array, anchor: tuple[Array, ...], constants: Any) -> tuple[Array, Array]:
        _, median, flat, end = constants
        scaled = d2 * (median / anchor[0])
        weight = self._weight(jnp.sqrt(jnp.maximum(scaled, flat**2 / 4)), flat, end)
        # The last term is zero at every step. In derivatives, it pins the median row's distance.
        return weight, weight * scaled + _tied(fixed, anchor[0]) * (median - scaled)


class FixedScatter(Scatter):
    """A given location and scatter, for all columns or for those listed."""

    location: Array
    scatter: Array
    columns: tuple[int, ...] | None = static()
    counts_rows: ClassVar[bool] = False

    def ellipsoids(self, p: int) -> tuple[Ellipsoids, Array]:
        """The ellipsoid in p columns, and whether the scatter is positive definite."""
        columns = list(range(p) if self.columns is None else self.columns)
        if len(columns) != len(self.location) or max(columns) >= p:
            raise FitError(f"The fixed scatter has {len(self.location)} columns, which do not match the {p} of X.")
        embed = jnp.eye(p, dtype=self.scatter.dtype)[jnp.array(columns)]
        dims, eye = embed.sum(0), jnp.eye(p, dtype=self.scatter.dtype)
        scatter = embed.T @ (self.scatter + self.scatter.T) @ embed / 2 + eye * (1 - dims)
        ok = factor(lax.stop_gradient(scatter), jitter=False).regular & jnp.isfinite(self.location).all()
        whitener = factor(valid_or(ok, scatter, eye), jitter=False).whitener * dims
        return Ellipsoids(valid_or(ok, self.location, 0.0) @ embed, 0 * dims[None], whitener, dims), ok
