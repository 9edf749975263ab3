"""Leverage rules: the weight of a row, from where its x lies relative to a scatter estimate."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from ..distributions.ellipsoids import Ellipsoids, squared_norms
from ..distributions.rows import Rows
from ..numerics.blocks import map_blocks
from ..numerics.implicit import inverse_square_root
from ..numerics.linalg import matmul
from ..numerics.pytree import Record, static, tuning
from ..numerics.special import ChiSquare
from ..numerics.status import FitError
from .losses import clip_bound
from .scatter.grouped import Grouped

Weigher = Callable[[Array], Array]  # From whitened residuals (p, n) to weights (n,).


class Weighting(Record):
    """How the weight falls away from the centre."""

    @property
    def hard(self) -> bool:
        """Whether it is 0 or 1, so that at a sample it has no derivative."""
        return False

    def at(self, ellipsoids: Ellipsoids) -> Weigher:
        raise NotImplementedError


class Cutoff(Weighting):
    """1 within the χ² quantile at `level`, and 0 beyond."""

    cutoff: Array | float = tuning(0, 1)

    @property
    def hard(self) -> bool:
        return True

    def radius2(self, df: Array, most: int) -> Array:
        return ChiSquare(jnp.maximum(df, 1), most).quantile(jnp.asarray(self.cutoff))

    def at(self, ellipsoids: Ellipsoids) -> Weigher:
        return within(self.radius2(ellipsoids.df, len(ellipsoids.dims)))


def within(radius2: Array) -> Weigher:
    return lambda z: (squared_norms(z) <= radius2).astype(z.dtype)


class Mallows(Weighting):
    """(1 − D²/(c²p))₊³."""

    c: Array | float = tuning(0)

    def at(self, ellipsoids: Ellipsoids) -> Weigher:
        return lambda z: jnp.maximum(1 - squared_norms(z) / (self.c**2 * jnp.maximum(ellipsoids.df, 1)), 0) ** 3


class Huberised(Weighting):
    """min(1, 2b/D): the part of `cubif`'s weight that does not depend on the score."""

    bound: Array | float = tuning(0)

    def at(self, ellipsoids: Ellipsoids) -> Weigher:
        return lambda z: jnp.minimum(1, 2 * clip_bound(self.bound, squared_norms(z)))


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


class Taper(Record):
    """∏ t²(3 − 2t), where t falls from 1 to 0 as |zⱼ| goes from `start` to `start + width`."""

    start: Array | float = tuning(0, ends="[)")
    width: Array | float = tuning(0)

    def __call__(self, z: Array) -> Array:
        t = jnp.clip(1 - (jnp.abs(z) - self.start) / self.width, 0, 1)
        return (t**2 * (3 - 2 * t)).prod(-1)


class Region(Weighting):
    """Any function of the standardised x, which is 0 in the columns that are not continuous."""

    function: Callable[[Array], Array]
    indicator: bool = static()

    @property
    def hard(self) -> bool:
        return self.indicator

    def at(self, ellipsoids: Ellipsoids) -> Weigher:
        turn = rotation(ellipsoids)

        def weigh(z: Array) -> Array:
            weights = jax.vmap(self.function, 1)(matmul(turn, z))
            if weights.shape != z.shape[1:]:
                raise FitError(f"A region must give one weight for each point, not shape {weights.shape[1:]}.")
            return weights.astype(z.dtype)

        return weigh


class Leverage(Record):
    """A weighting of the distances from a grouped scatter estimate."""

    weighting: Weighting
    scatter: Grouped

    def weigh(
        self, parts: tuple[Ellipsoids, ...], weighers: list[Weigher] | None = None
    ) -> Callable[[Rows], tuple[Array, Array]]:
        """The function that gives rows their weights and squared distances."""
        weighers = weighers or [self.weighting.at(part) for part in parts]

        def block(rows: Rows) -> tuple[Array, Array]:
            results = []
            for part, weigher in zip(parts, weighers, strict=True):
                for group in range(len(part.centres)):
                    z = part.residuals(part.columns(rows.X), group)
                    results.append((weigher(z), squared_norms(z)))
            (weight0, distance0), (weight1, distance1) = results[0], results[-1]
            if len(results) == 1:
                return results[0]
            if self.scatter.centres == "own":
                return jnp.where(rows.y == 1, weight1, weight0), jnp.where(rows.y == 1, distance1, distance0)
            return jnp.maximum(weight0, weight1), jnp.minimum(distance0, distance1)

        return lambda rows: map_blocks(block, rows, rows.X.shape[1])
