"""Finding out whether a function jumps.

Standard errors and influence functions rest on the derivative of ψ. If ψ jumps, rows that cross the jump change its
mean, and that derivative knows nothing of them.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from . import loops

JUMP_ROWS = 256  # Rows to look at. If one row in fifty lies near a jump, several of these do.
# Five rounds of eight cells leave a cell 3e-5 of the interval long. Over that, a kink or a steep curve changes far less
# than a jump that matters, and float32 still tells its ends apart.
_ROUNDS, _CELLS = 5, 8
_LEAST_JUMP = 0.02  # In units of the function's typical size. A smaller one hardly moves a standard error.


def has_jump(function: Callable[[Array], Array], weights: Array) -> Array:
    """Whether any of several curves jumps between −1 and 1.

    It splits the interval into cells, and zooms in on the one whose change the slopes at its ends predict worst.

    Args:
        function: Takes one point for each of m curves, and gives their values (m, k) in units of their typical size.
        weights: Those of the curves, (m,). One of weight zero is ignored, as is any value that is not finite.
    """
    steps = jnp.arange(_CELLS + 1, dtype=weights.dtype)[:, None]

    def with_slopes(points: Array) -> tuple[Array, Array]:
        return jax.jvp(function, (points,), (jnp.ones_like(points),))

    def zoom(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        left, length, _ = state
        length = length / _CELLS
        values, slopes = jax.vmap(with_slopes)(left + length * steps)
        changes = jnp.diff(values, axis=0)
        surprises = jnp.abs(changes - length * (slopes[1:] + slopes[:-1]) / 2)
        surprises = jnp.where(jnp.isfinite(surprises), surprises, 0)
        jumps = (surprises > _LEAST_JUMP) & (surprises > jnp.abs(changes) / 2)
        return left + length * surprises.max(-1).argmax(0), length, jumps.any((0, -1))

    whole = -jnp.ones_like(weights), jnp.array(2, weights.dtype), jnp.zeros_like(weights, bool)
    jumps = loops.repeat(_ROUNDS, zoom, whole, like=weights)[2]
    return (jumps & (weights > 0)).any()


def root_mean_square(values: Array, weights: Array) -> Array:
    """Return the weighted size of each column of `values` (m, k), over the rows that are present."""
    return jnp.sqrt(weights @ jnp.where(weights[:, None] > 0, values, 0) ** 2 / weights.sum())
