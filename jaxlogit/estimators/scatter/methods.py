"""The scatter estimators. Each is a choice of weight u and target t in the same equations.

With z the whitened residual of a row and d² = ‖z‖², they solve Σ u z = 0 and Σ u z zᵀ = Σ t I/p.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, cast

import jax.numpy as jnp
from jax import Array

from ...numerics.implicit import bisect
from ...numerics.pytree import SettingRecord, tuning
from ...numerics.special import ChiSquare

type Distances = Callable[[], Array]  # The squared distances of all rows, computed on demand.


class Cut(NamedTuple):
    """Where a method that chooses a subset cuts the squared distances."""

    edge: Array
    share: Array


class Scatter[C = Any, K = Any](SettingRecord):
    """A scatter estimator, for the `scatter` argument of an estimator or a leverage rule.

    A subclass is a frozen dataclass and a pytree. An M-estimator needs only `weights`. `C` is the type of its
    `constants`, and `K` that of its `cut`.
    """

    bounded: ClassVar[bool] = False  # u is zero and t is constant beyond the last of `radii2`.
    polynomial: ClassVar[bool] = False  # Within one radius, u·d² and t are at most cubic in d².
    counts_rows: ClassVar[bool] = False  # It depends on the total weight.
    reweights: ClassVar[bool] = False  # It makes one step, with weights from the `initial` estimate.
    has_share: ClassVar[bool] = False  # The cut holds an unknown, which `mean_weight` sets.

    def constants(self, chi: ChiSquare, size: Array) -> C:
        """A pytree for the other methods, from the law of d² at the normal and the row count. By default, p."""
        return cast(C, chi.df)

    def weights(self, d2: Array, constants: C) -> tuple[Array, Array]:
        """u and t for each squared distance. The classical estimate has u = 1 and t = p."""
        raise NotImplementedError

    def radii2(self, constants: C, cut: K) -> Array:
        """The squared distances at which u or t jumps or bends, in rising order."""
        return jnp.zeros(0)

    @property
    def limit(self) -> Scatter:
        """The estimator at a population, where order statistics have become equations."""
        return self

    @property
    def uses_ranks(self) -> bool:
        """Whether it goes by order statistics, so that it jumps when a row is added or deleted."""
        return self.limit is not self

    @property
    def initial(self) -> Scatter | None:
        """The estimator to start from, in place of a search over many starts."""
        return None

    @property
    def accepts_padding(self) -> bool:
        """Whether it suits any number of columns, so that columns of zeros may be added."""
        return True

    def require_centres(self, centres: str) -> None:
        """Raise if it cannot be applied to the two classes in the way that `centres` names."""

    def patience(self, constants: C) -> Array | None:
        """For an iteration that may cycle, the number of steps after which the last one stands."""
        return None

    def cut(self, distances: Distances, weights: Array, constants: C) -> Cut | None:
        return None

    def terms(self, d2: Array, fixed: Array, cut: K, constants: C) -> tuple[Array, Array]:
        """`weights`, for a method with a cut. `fixed` holds the distances that choose its subset and never move."""
        return self.weights(d2, constants)

    def moved(self, cut: Cut, change: Array) -> Cut:
        """The cut after a change of its unknown, if the estimator `has_share`."""
        return cut._replace(share=cut.share + change)

    def mean_weight(self, cut: K, constants: C) -> Array:
        """What the mean of u must be, if the estimator `has_share`."""
        raise NotImplementedError


class BiweightS(Scatter[Array, None]):
    """Minimise det S subject to mean[1 − (1 − d²/c²)₊³] = breakdown."""

    breakdown: Array | float = tuning(0, 0.5, ends="(]")
    bounded = True
    polynomial = True

    def constants(self, chi: ChiSquare, size: Array) -> Array:
        """c², which makes the constraint hold at the normal distribution."""
        p = chi.df

        def excess(log_c2: Array) -> Array:
            c2 = jnp.exp(log_c2)
            moments = jnp.stack([p**0, -3 * p / c2, 3 * p * (p + 2) / c2**2, -p * (p + 2) * (p + 4) / c2**3])
            return self.breakdown - 1 + moments @ chi.cdf(c2, jnp.arange(0, 8, 2))

        return jnp.exp(bisect(excess, jnp.log(p), jnp.log(4 * p / self.breakdown)))

    def weights(self, d2: Array, constants: Array) -> tuple[Array, Array]:
        slack = jnp.maximum(1 - d2 * (1 / constants), 0)
        # This target linearises the constraint, which makes each step one of majorise-minimise.
        return slack**2, slack**2 * d2 + (self.breakdown - 1 + slack**3) * constants / 3

    def radii2(self, constants: Array, cut: None) -> Array:
        return constants[None]
