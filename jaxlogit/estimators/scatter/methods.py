"""The base class of the scatter estimators, and the S-estimator with Tukey's biweight.

Take a location μ and a scatter matrix S = L Lᵀ on p columns. A row's whitened residual is z = L⁻¹(x − μ), and its
squared distance is d² = ‖z‖². Every estimator solves the same two equations, with sums over the rows:

    Σ u z = 0    and    Σ u z zᵀ = (Σ t) I/p.

The estimators differ only in two functions of the distance. The *weight* u says how much a row counts. The *target* t
sets the size of S, since the trace of the second equation is Σ u d² = Σ t.

For an M-estimator, u and t depend on the row's own distance alone. The estimators in `subsets.py` also compare it with
the other rows' distances, and hold the outcome in a `Cut`.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, cast

import jax.numpy as jnp
from jax import Array

from ...numerics.implicit import bisect
from ...numerics.pytree import SettingRecord, tuning
from ...numerics.special import ChiSquare

# Returns the squared distances (n,) of all rows. It is a function so that an M-estimator never pays for them.
type Distances = Callable[[], Array]


class Cut(NamedTuple):
    """The place at which an estimator divides the rows into nearer and farther ones. Both fields are scalars.

    Attributes:
        edge: The squared distance of that place.
        share: A fraction that the estimator defines, such as how much of a row on the edge counts as inside.
    """

    edge: Array
    share: Array


class Scatter[C = Any, K = Any](SettingRecord, public=("bounded", "constants", "polynomial", "radii2", "weights")):
    """The base class of estimators of location and scatter, which are passed as `scatter=`.

    Let z be a row's residual from the location, whitened by the scatter matrix, and let d² = ‖z‖². On p columns, the
    estimate solves Σ u z = 0 and Σ u z zᵀ = (Σ t) I/p, with sums over the rows. To write your own M-estimator, make a
    subclass whose method `weights` gives the weight u and the target t as functions of d². The rest is optional.

    A subclass is a frozen dataclass and a pytree. The type parameter `C` is the type of its `constants`. `K` is that
    of the cut, which only the built-in estimators that rank the distances have.

    Attributes:
        bounded: Set this to True if u is zero and t is constant beyond the last of the `radii2`.
        polynomial: Set this to True if there is one radius, within which u·d² and t are at most cubic in d².
            Both flags let integrals at a model use simpler rules.

    Example:
        >>> class StudentScatter(jaxlogit.extend.Scatter):
        ...     df: float = jaxlogit.extend.tuning(0)
        ...
        ...     def weights(self, d2, p):
        ...         return (self.df + p) / (self.df + d2), p * jnp.ones_like(d2)
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.scatter_estimate(X, StudentScatter(4.0)).location.round(3)
        array([0.132, 0.491])
    """

    bounded: ClassVar[bool] = False
    polynomial: ClassVar[bool] = False
    # The estimate depends on the number of rows, so the rows' weights must be counts.
    counts_rows: ClassVar[bool] = False
    # The estimator does not iterate. It takes one step, with the rows chosen by the `initial` estimate.
    reweights: ClassVar[bool] = False
    # One number in the cut is an extra unknown. Its equation says that the mean of u is `mean_weight`.
    has_share: ClassVar[bool] = False

    def constants(self, chi: ChiSquare, size: Array) -> C:
        """Compute whatever the other methods need that does not depend on the row, such as a consistency factor.

        Args:
            chi: The χ² distribution that d² has for normal data. It has `df`, which is the number p of columns in
                use, and the methods `cdf(x)` and `quantile(level)`.
            size: The number of rows, which is the sum of their weights.

        Returns:
            Any pytree, which the other methods get as `constants`. By default it is p.

        Example:
            >>> class Cauchy(jaxlogit.extend.Scatter):
            ...     def constants(self, chi, size):
            ...         return {"numerator": 1 + chi.df, "target": chi.df}
            ...     def weights(self, d2, constants):
            ...         return constants["numerator"] / (1 + d2), jnp.full_like(d2, constants["target"])
            >>> X, y = jaxlogit.datasets.vaso()
            >>> jaxlogit.scatter_estimate(X, Cauchy()).location.round(3)
            array([0.135, 0.551])
        """
        return cast(C, chi.df)

    def weights(self, d2: Array, constants: C) -> tuple[Array, Array]:
        """Compute the weight u and the target t of each row. The classical estimate has u = 1 and t = p.

        Args:
            d2: The rows' squared distances, of shape (n,).
            constants: The result of the method `constants`, which by default is the number p of columns.

        Returns:
            The arrays u and t, each of shape (n,).

        Example:
            >>> class Classical(jaxlogit.extend.Scatter):
            ...     def weights(self, d2, p):
            ...         return jnp.ones_like(d2), p * jnp.ones_like(d2)
            >>> X, y = jaxlogit.datasets.vaso()
            >>> print(np.allclose(jaxlogit.scatter_estimate(X, Classical()).location, X.mean(0)))
            True
        """
        raise NotImplementedError

    def radii2(self, constants: C, cut: K) -> Array:
        """List the squared distances at which u or t jumps or bends, so that integrals at a model can follow them.

        Args:
            constants: The result of the method `constants`.
            cut: None for an M-estimator. The estimators that rank the distances get the place where they cut them.

        Returns:
            A vector in rising order. By default it is empty, which says that u and t are smooth.

        Example:
            >>> class Huber(jaxlogit.extend.Scatter):
            ...     def weights(self, d2, p):
            ...         return 6 / jnp.maximum(d2, 6), p * jnp.ones_like(d2)
            ...     def radii2(self, constants, cut):
            ...         return jnp.array([6.0])  # The weight bends there.
            >>> X, y = jaxlogit.datasets.vaso()
            >>> jaxlogit.scatter_estimate(X, Huber()).location.round(3)
            array([0.144, 0.405])
        """
        return jnp.zeros(0)

    @property
    def limit(self) -> Scatter:
        """The estimator for infinitely many rows, in which an equation for a quantile replaces each order statistic."""
        return self

    @property
    def uses_ranks(self) -> bool:
        """Whether the estimate depends on order statistics, so that it jumps when a row is added or deleted."""
        return self.limit is not self

    @property
    def initial(self) -> Scatter | None:
        """The estimator whose estimate is this one's start, or None to search over many starts."""
        return None

    @property
    def accepts_padding(self) -> bool:
        """Whether the estimator suits any number of columns, so that columns of zeros may be added."""
        return True

    def require_centres(self, centres: str) -> None:
        """Raise `FitError` if the estimator cannot treat the two classes as a `ScatterStage` with `centres` does."""

    def patience(self, constants: C) -> Array | None:
        """Return the number of steps after which an iteration that may cycle is accepted as it stands.

        None means that the iteration must converge, or else the estimate fails.
        """
        return None

    def cut(self, distances: Distances, weights: Array, constants: C) -> Cut | None:
        """Find the cut from the distances and the `weights` (n,) of all rows. An M-estimator has none."""
        return None

    def terms(self, d2: Array, reference_d2: Array, cut: K, constants: C) -> tuple[Array, Array]:
        """Return u and t, each of shape (n,). An estimator with a cut defines this in place of `weights`.

        Args:
            d2: The rows' squared distances under the estimate. They carry its derivatives.
            reference_d2: The squared distances that decide on which side of the cut a row lies. They have no
                derivatives, so a small change of the estimate leaves each row on its side.
            cut: The result of the method `cut`.
            constants: The result of the method `constants`.
        """
        return self.weights(d2, constants)

    def moved(self, cut: Cut, change: Array) -> Cut:
        """Return the cut with `change` added to its unknown. This is called only if the estimator `has_share`."""
        return cut._replace(share=cut.share + change)

    def mean_weight(self, cut: K, constants: C) -> Array:
        """Return the value that the mean of u must have. This is called only if the estimator `has_share`."""
        raise NotImplementedError


class BiweightS(Scatter[Array, None]):
    """The S-estimator (Davies 1987; Rousseeuw and Leroy 1987) with Tukey's biweight ρ = 1 − (1 − d²/c²)₊³.

    It minimises det S subject to mean ρ = `breakdown`. Its only constant is c².
    """

    breakdown: Array | float = tuning(0, 0.5, ends="(]")

    bounded = True
    polynomial = True

    def constants(self, chi: ChiSquare, size: Array) -> Array:
        """Find the c² at which E ρ = `breakdown` for normal data, so that S estimates their covariance."""
        p = chi.df

        def excess(log_c2: Array) -> Array:
            """Return breakdown − E ρ, which rises with c²."""
            c2 = jnp.exp(log_c2)
            # Expand the cube, and use E[(d²)ᵏ; d² ≤ c²] = p(p + 2)…(p + 2k − 2)·P(χ²(p + 2k) ≤ c²) for k = 0 to 3.
            coefficients = jnp.stack([p**0, -3 * p / c2, 3 * p * (p + 2) / c2**2, -p * (p + 2) * (p + 4) / c2**3])
            return self.breakdown - 1 + coefficients @ chi.cdf(c2, jnp.arange(0, 8, 2))

        # E ρ is over a half at c² = p. It is at most 3p/c², and so below `breakdown` at the upper bound.
        return jnp.exp(bisect(excess, jnp.log(p), jnp.log(4 * p / self.breakdown)))

    def weights(self, d2: Array, constants: Array) -> tuple[Array, Array]:
        """Return u = (1 − d²/c²)₊² and t = u·d² + (breakdown − ρ)·c²/3, so that Σ u d² = Σ t is the constraint."""
        c2 = constants
        slack = jnp.maximum(1 - d2 * (1 / c2), 0)
        # The factor c²/3 makes a step meet the linearised constraint, so that it is a step of majorise-minimise.
        return slack**2, slack**2 * d2 + (self.breakdown - 1 + slack**3) * c2 / 3

    def radii2(self, constants: Array, cut: None) -> Array:
        return constants[None]
