"""How a row's weight falls with its distance from a scatter estimate."""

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

_PLANES = 4  # As many as a taper has.

type Weigher = Callable[[Array], Array]  # From whitened residuals (p, n) to weights (n,).


class Weighting(Record):
    """A weight function for `leverage`. A subclass is a frozen dataclass and a pytree, and defines `weight`."""

    bounded: ClassVar[bool] = False  # The weight is 0 beyond the radius.
    hard: ClassVar[Fact] = False  # The weight is 0 or 1, so at a sample it has no derivative.
    radial: ClassVar[bool] = True  # It depends on the distance alone.

    def weight(self, ratio: Array) -> Array:
        """Elementwise, from the squared distance over `radius2`. It may jump or bend only where that is 1."""
        raise NotImplementedError

    def radius2(self, chi: ChiSquare) -> Array:
        """From the law of the squared distances at the normal, which has `df` and `quantile`. By default, p."""
        return chi.df

    def edge(self, parts: tuple[Ellipsoids, ...], radius2: Array) -> Edge:
        return Edge(parts, radius2[None], self.bounded)

    def at(self, ellipsoids: Ellipsoids, radius2: Array) -> Weigher:
        return lambda z: self.weight(squared_norms(z) / radius2).astype(z.dtype)


class Cutoff(Weighting):
    """1 within the χ² quantile at `cutoff`, and 0 beyond."""

    cutoff: Array | float = tuning(0, 1)
    bounded = hard = True

    def weight(self, ratio: Array) -> Array:
        return ratio <= 1

    def radius2(self, chi: ChiSquare) -> Array:
        return chi.quantile(self.cutoff)


class Mallows(Weighting):
    """(1 − D²/(c²p))₊³."""

    c: Array | float = tuning(0)
    bounded = True

    def weight(self, ratio: Array) -> Array:
        return jnp.maximum(1 - ratio, 0) ** 3

    def radius2(self, chi: ChiSquare) -> Array:
        return self.c**2 * chi.df


def rotation(ellipsoids: Ellipsoids) -> Array:
    """From whitened to standardised coordinates: scale each column, then take the symmetric root.

    Unlike a Cholesky root or the symmetric root of the scatter, this depends on neither the order
    of the columns nor their units.
    """
    root = ellipsoids.root()
    root /= jnp.linalg.norm(root, axis=1, keepdims=True)
    return inverse_square_root(root @ root.T) @ root


class Box(Record):
    """The indicator of [−half_width, half_width]ᵖ."""

    half_width: Array | float = tuning(0)

    def __call__(self, z: Array) -> Array:
        return (jnp.abs(z) <= self.half_width).all(-1)

    @property
    def planes(self) -> Array:
        return jnp.array([-self.half_width, self.half_width])


class Taper(Record):
    """∏ t²(3 − 2t), where t falls from 1 to 0 as |zⱼ| goes from `start` to `start + width`."""

    start: Array | float = tuning(0, ends="[)")
    width: Array | float = tuning(0)

    def __call__(self, z: Array) -> Array:
        t = jnp.clip(1 - (jnp.abs(z) - self.start) / self.width, 0, 1)
        return (t**2 * (3 - 2 * t)).prod(-1)

    @property
    def planes(self) -> Array:
        return jnp.array([-self.start - self.width, -self.start, self.start, self.start + self.width])


def region_edge(function: Callable[[Array], Array], parts: tuple[Ellipsoids, ...]) -> Edge:
    """The planes on which a function of the standardised x jumps or bends. A user's is searched along each axis."""
    turns, dims = tuple(map(rotation, parts)), parts[0].dims
    if isinstance(function, Box | Taper):
        return Edge(parts, bounded=True, planes=function.planes.astype(dims.dtype), turns=turns)

    def along_the_axes(s: Array) -> Array:
        points = s * jnp.eye(len(dims), dtype=dims.dtype) + 0.01 * (1 - jnp.eye(len(dims), dtype=dims.dtype))
        return jax.vmap(function)(points).astype(dims.dtype).sum()

    planes = jnp.sort(roughest(jnp.vectorize(along_the_axes), dims.dtype, _PLANES))
    return Edge(parts, planes=planes, turns=turns, complete=False)


class Region(Weighting):
    """Any function of the standardised x, which is 0 in the columns that are not continuous."""

    function: Callable[[Array], Array]
    radial = False

    @property
    def hard(self) -> bool:
        return isinstance(self.function, Box)

    def edge(self, parts: tuple[Ellipsoids, ...], radius2: Array) -> Edge:
        return region_edge(self.function, parts)

    def at(self, ellipsoids: Ellipsoids, radius2: Array) -> Weigher:
        turn = rotation(ellipsoids)

        def weigh(z: Array) -> Array:
            weights = jax.vmap(self.function, 1)(turn @ z)
            if weights.shape != z.shape[1:]:
                raise FitError(f"A region must give one weight for each point, not shape {weights.shape[1:]}.")
            return weights.astype(z.dtype)

        return weigh
