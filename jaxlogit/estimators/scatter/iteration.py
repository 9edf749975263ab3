"""The reweighting iteration that all the scatter estimators share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ...distributions.ellipsoids import Ellipsoids, squared_norms
from ...numerics import loops
from ...numerics.blocks import BlockSum
from ...numerics.linalg import bordered_gram, epsilon, identity, whiten
from ...numerics.pytree import Record
from .methods import Scatter

MAX_STEPS = 2000


class Cloud(NamedTuple):
    """Points to iterate on. A block of them is `(columns, y)`; see `Ellipsoids.columns`."""

    over: Callable[[Ellipsoids], BlockSum]  # A quadrature rule depends on the ellipsoid.
    distances: Callable[[Ellipsoids], tuple[Array, Array]] | None
    spread: Array  # A robust scale of each column.


class Estimate(Record):
    ellipsoids: Ellipsoids
    reference: Ellipsoids  # Gives the distances that choose subsets.
    anchor: tuple[Array, ...]
    settled: Array


def indicators(ellipsoids: Ellipsoids, y: Array) -> Array:
    """Which centre each row belongs to, shape (centres, n)."""
    return jnp.ones_like(y)[None] if len(ellipsoids.centres) == 1 else jnp.stack([1 - y, y])


def moments(ellipsoids: Ellipsoids, z: Array, y: Array, weights: Array) -> Array:
    """The weighted moments of whitened residuals up to order two, as one Gram matrix."""
    return bordered_gram(indicators(ellipsoids, y), z, weights)


def refit(old: Ellipsoids, sums: Array, target: Array | None = None) -> tuple[Ellipsoids, Array]:
    """The ellipsoids of the given `moments`, and how far they moved.

    Updating in whitened coordinates keeps every step well conditioned.
    """
    groups, tiny = len(old.centres), jnp.finfo(sums.dtype).tiny ** 0.5
    mass, first = jnp.diagonal(sums)[:groups, None], sums[:groups, groups:]
    shift = first / jnp.maximum(mass, tiny)
    second = sums[groups:, groups:] - (shift[:, :, None] * first[:, None]).sum(0)
    eye = identity(second)
    total = mass.sum() if target is None else jnp.maximum(target, (second * eye).sum() / 4) / jnp.maximum(old.df, 1)
    # The floor lets a column that has collapsed shrink by a finite factor, to be noticed.
    scatter = second / jnp.maximum(total, tiny) / jnp.maximum(old.dims, 1)
    update = whiten(scatter := scatter + eye * jnp.where(old.dims == 0, 1, 32 * epsilon(sums) * (1 + scatter)))
    new = old.replace(centres=(old.centres + shift) @ update.T, whitener=update @ old.whitener)
    return new, jnp.maximum(jnp.abs(shift).max(), jnp.abs(scatter - eye).max())


def anchor_at(method: Scatter, constants: Any, cloud: Cloud, ellipsoids: Ellipsoids) -> tuple[Array, ...]:
    return method.anchor(lambda: cloud.distances(ellipsoids), constants)  # type: ignore[misc]


def step(method: Scatter, constants: Any, cloud: Cloud, old: Ellipsoids) -> tuple[Ellipsoids, Array]:
    anchor = anchor_at(method, constants, cloud, old)

    def sums(block: tuple[Array, Array], weights: Array) -> tuple[Array, Array]:
        z = old.residuals(*block)
        d2 = squared_norms(z)
        u, target = method.terms(d2, d2, anchor, constants)
        return moments(old, z, block[1], weights * u), (weights * target).sum()

    return refit(old, *cloud.over(old)(sums))


def collapsed(ellipsoids: Ellipsoids, spread: Array) -> Array:
    """The columns that the earlier ones determine, to working precision, on the rows with weight."""
    return ~(jnp.diagonal(ellipsoids.whitener) * spread < (200 * epsilon(spread)) ** -0.5)


def log_volume(ellipsoids: Ellipsoids) -> Array:
    return -ellipsoids.dims @ jnp.log(jnp.where(ellipsoids.dims > 0, jnp.diagonal(ellipsoids.whitener), 1))


def converge(
    method: Scatter, constants: Any, cloud: Cloud, start: Ellipsoids, tolerance: float
) -> tuple[Ellipsoids, Array]:
    """Step until the ellipsoids settle or collapse; also return whether they did either."""

    def advance(carry: tuple[Ellipsoids, Array, int]) -> tuple[Ellipsoids, Array, int]:
        new, change = step(method, constants, cloud, carry[0])
        noise = 40 * epsilon(change) * (jnp.abs(new.whitener) * cloud.spread).max()
        return new, (change <= tolerance + noise) | collapsed(new, cloud.spread).any(), carry[2] + 1

    patience = method.patience(constants)
    steps = MAX_STEPS if patience is None else patience
    last, settled, _ = loops.while_loop(
        lambda carry: ~carry[1] & (carry[2] < steps), advance, (start, start.df == 0, 0)
    )
    return last, settled | (patience is not None)


def best_of(method: Scatter, constants: Any, cloud: Cloud, starts: Ellipsoids, steps: int) -> Ellipsoids:
    """Give every start a few steps, and keep the one that then has the least volume."""

    def few(start: Ellipsoids) -> Ellipsoids:
        return loops.repeat(steps, lambda _, old: step(method, constants, cloud, old)[0], start)

    candidates = jax.vmap(few)(starts)
    best = jnp.nan_to_num(jax.vmap(log_volume)(candidates), nan=jnp.inf).argmin()
    return jax.tree.map(lambda leaf: leaf[best], candidates)
