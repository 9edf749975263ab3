"""The functions that give a row its leverage weight, from where it lies relative to a robust location and scatter.

A row's *whitened* residual is its residual from that location, in coordinates where the scatter is the identity. Its
length is the robust distance D. Most weightings depend on D alone. A `Region` depends on the *standardised* x, which is
the whitened residual turned by `rotation`, so that each coordinate belongs to one column.

A weighting also states its `Edge`, the surface on which it jumps or bends. Integrals at a population are split there.
"""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from ..distributions.base import Edge
from ..distributions.ellipsoids import Ellipsoids
from ..numerics.implicit import inverse_square_root
from ..numerics.linalg import squared_norms
from ..numerics.pytree import Fact, Record, tuning
from ..numerics.quadrature import roughest
from ..numerics.special import ChiSquare
from ..numerics.status import FitError

# A user's region may jump or bend at this many values of a coordinate, as a `Taper` does.
_PLANES = 4
# While one coordinate is searched for those values, the others have this one, which is just off the axis.
_OFF_AXIS = 0.01

type Weigher = Callable[[Array], Array]  # A function from whitened residuals (p, n) to weights (n,).


class Weighting(Record, public=("weight", "radius2", "bounded", "hard")):
    """The base class of a function from a row's robust distance to its weight, to pass to `leverage`.

    A subclass is a frozen dataclass and a pytree. It defines `weight`, and usually `radius2`. It may also set the
    attributes below in its class body, both of which are False by default.

    Attributes:
        bounded: Whether the weight is 0 beyond the radius.
        hard: Whether the weight is always 0 or 1, so that at a sample it has no derivative.

    Example:
        >>> class Epanechnikov(jaxlogit.extend.Weighting):
        ...     level: float = jaxlogit.extend.tuning(0, 1)
        ...     bounded = True
        ...     def radius2(self, chi):
        ...         return chi.quantile(self.level)
        ...     def weight(self, ratio):
        ...         return jnp.maximum(1 - ratio, 0)
        >>> X, y = jaxlogit.datasets.vaso()
        >>> fit = jaxlogit.fit(X, y, jaxlogit.ml(leverage=jaxlogit.leverage(Epanechnikov(0.999))))
        >>> fit.leverage_weights[:4].round(2)
        array([0.69, 0.73, 0.94, 0.95])
    """

    bounded: ClassVar[bool] = False
    hard: ClassVar[Fact] = False
    radial: ClassVar[bool] = True  # Whether the weight depends on the distance alone. If not, override `at` and `edge`.
    takes_many_classes: ClassVar[bool] = True  # False for the weights of a named estimator of two classes.

    def weight(self, ratio: Array) -> Array:
        """Compute the weights of rows, elementwise. They may jump or bend only where `ratio` is 1.

        Args:
            ratio: Each row's squared robust distance, divided by `radius2`.

        Returns:
            The weights, in the shape of `ratio`.

        Example:
            >>> class Reciprocal(jaxlogit.extend.Weighting):
            ...     def weight(self, ratio):
            ...         return 1 / (1 + ratio)
            >>> X, y = jaxlogit.datasets.vaso()
            >>> jaxlogit.fit(X, y, jaxlogit.ml(leverage=jaxlogit.leverage(Reciprocal()))).leverage_weights[:4].round(2)
            array([0.32, 0.35, 0.7 , 0.73])
        """
        raise NotImplementedError

    def radius2(self, chi: ChiSquare) -> Array:
        """Choose the squared radius, which is the unit in which `weight` sees squared distances.

        Args:
            chi: The χ² law that the squared distances of normal data have. `chi.df` is the number of continuous
                columns, and `chi.quantile(level)` gives a quantile.

        Returns:
            A scalar, by default `chi.df`.

        Example:
            >>> class WithinThree(jaxlogit.extend.Weighting):
            ...     bounded = hard = True
            ...     def radius2(self, chi):
            ...         return jnp.full_like(chi.df, 3**2)
            ...     def weight(self, ratio):
            ...         return ratio <= 1
            >>> X, y = jaxlogit.datasets.vaso()
            >>> print(jaxlogit.fit(X, y, jaxlogit.ml(leverage=jaxlogit.leverage(WithinThree()))).kept.sum())
            38
        """
        return chi.df

    def edge(self, parts: tuple[Ellipsoids, ...], radius2: Array) -> Edge:
        """Return the surface on which the weight jumps or bends, about one estimate or about one for each class."""
        return Edge(parts, radius2[None], self.bounded)

    def at(self, ellipsoids: Ellipsoids, radius2: Array) -> Weigher:
        """Return the function that weights whitened residuals from this estimate of location and scatter."""

        def weigh(whitened: Array) -> Array:
            return self.weight(squared_norms(whitened) / radius2).astype(whitened.dtype)

        return weigh


class Cutoff(Weighting):
    """The weight 1 if D² is at most the χ² quantile at the level `cutoff`, and 0 otherwise."""

    cutoff: Array | float = tuning(0, 1)
    bounded = True
    hard = True

    def weight(self, ratio: Array) -> Array:
        return ratio <= 1

    def radius2(self, chi: ChiSquare) -> Array:
        return chi.quantile(self.cutoff)


class Mallows(Weighting):
    """The weight max(1 − D²/(c²p), 0)³, where p is the number of continuous columns."""

    c: Array | float = tuning(0)
    bounded = True
    takes_many_classes = False

    def weight(self, ratio: Array) -> Array:
        return jnp.maximum(1 - ratio, 0) ** 3

    def radius2(self, chi: ChiSquare) -> Array:
        return self.c**2 * chi.df


def rotation(ellipsoids: Ellipsoids) -> Array:
    """Return the orthogonal matrix (p, p) that turns whitened residuals into standardised ones.

    To standardise is to scale each column, and then to apply the symmetric inverse root of the correlation matrix.
    Unlike a Cholesky root or the symmetric root of the scatter, this depends on neither the order of the columns nor
    their units.
    """
    root = ellipsoids.root()
    root /= jnp.linalg.norm(root, axis=1, keepdims=True)  # This makes it the Cholesky factor of the correlations.
    correlations = root @ root.T
    return inverse_square_root(correlations) @ root


class Box(Record):
    """The indicator of the cube [−half_width, half_width]ᵖ, as a function of points z (..., p)."""

    half_width: Array | float = tuning(0)

    def __call__(self, z: Array) -> Array:
        return (jnp.abs(z) <= self.half_width).all(-1)

    @property
    def planes(self) -> Array:
        """The values of a coordinate at which the indicator jumps, in rising order."""
        return jnp.array([-self.half_width, self.half_width])


class Taper(Record):
    """A box with smooth sides, as a function of points z (..., p).

    The weight is the product over the coordinates of t²(3 − 2t), where t falls linearly from 1 to 0 as |zⱼ| goes from
    `start` to `start + width`.
    """

    start: Array | float = tuning(0, ends="[)")
    width: Array | float = tuning(0)

    def __call__(self, z: Array) -> Array:
        t = jnp.clip(1 - (jnp.abs(z) - self.start) / self.width, 0, 1)
        return (t**2 * (3 - 2 * t)).prod(-1)

    @property
    def planes(self) -> Array:
        """The values of a coordinate at which the weight's curvature jumps, in rising order."""
        return jnp.array([-self.start - self.width, -self.start, self.start, self.start + self.width])


def region_edge(function: Callable[[Array], Array], parts: tuple[Ellipsoids, ...]) -> Edge:
    """Return the planes on which a function of the standardised x jumps or bends.

    A `Box` or a `Taper` knows its planes. Those of any other function are sought numerically along the axes, and may
    not be all.

    Args:
        function: It takes one standardised point (p,).
        parts: The estimate of location and scatter that standardises x, or one for each class.
    """
    rotations = tuple(map(rotation, parts))
    p = len(parts[0].dims)
    dtype = parts[0].dims.dtype
    if isinstance(function, Box | Taper):
        return Edge(parts, bounded=True, planes=function.planes.astype(dtype), turns=rotations)

    def along_the_axes(position: Array) -> Array:
        """Sum the function over p points, each at this position along one of the axes."""
        axes = jnp.eye(p, dtype=dtype)
        points = position * axes + _OFF_AXIS * (1 - axes)
        return jax.vmap(function)(points).astype(dtype).sum()

    planes = jnp.sort(roughest(jnp.vectorize(along_the_axes), dtype, _PLANES))
    return Edge(parts, planes=planes, turns=rotations, complete=False)


class Region(Weighting):
    """The weight `function(z)`, for any function of the standardised x.

    The coordinates of z (p,) that belong to columns that are not continuous are 0. The radius is not used.
    """

    function: Callable[[Array], Array]
    radial = False
    takes_many_classes = False

    @property
    def hard(self) -> bool:
        return isinstance(self.function, Box)

    def edge(self, parts: tuple[Ellipsoids, ...], radius2: Array) -> Edge:
        return region_edge(self.function, parts)

    def at(self, ellipsoids: Ellipsoids, radius2: Array) -> Weigher:
        to_standardised = rotation(ellipsoids)

        def weigh(whitened: Array) -> Array:
            weights = jax.vmap(self.function, 1)(to_standardised @ whitened)
            if weights.shape != whitened.shape[1:]:
                raise FitError(f"A region must give one weight for each point, not shape {weights.shape[1:]}.")
            return weights.astype(whitened.dtype)

        return weigh
