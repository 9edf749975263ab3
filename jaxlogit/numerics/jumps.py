"""Finding out whether a function jumps, in order to refuse a user's estimating function ψ that does.

Standard errors and influence functions rest on the derivative of ψ. If ψ jumps, rows that cross the jump change its
mean, and that derivative knows nothing of them. The callers follow the ψ of each of a few rows along a short path in
the unknowns, which gives one curve for each row.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from . import loops

JUMP_ROWS = 256  # The callers look at this many rows. If one row in fifty lies near a jump, several of these do.
# Five rounds of eight cells leave a cell 3e-5 of the interval long. Over that, a kink or a steep curve changes far less
# than a jump that matters, and float32 still tells its ends apart.
_ROUNDS = 5
_CELLS = 8
_LEAST_JUMP = 0.02  # In units of the function's typical size. A smaller one hardly moves a standard error.


class _Interval(NamedTuple):
    """The part of each of m curves that is searched next."""

    left: Array  # (m,)
    length: Array  # It is the same for all curves.
    found_jump: Array  # Whether any cell of the last round seemed to hold a jump, (m,).
    is_rough: Array  # Whether any cell of any curve left enough unexplained to hide a jump.


def has_jump(function: Callable[[Array], Array], weights: Array) -> Array:
    """Return whether any of m curves jumps between −1 and 1.

    Each round splits a curve's interval into cells, and zooms in on the cell whose change is predicted worst by the
    slopes at its ends. Only a jump is still unexplained in the tiny cells of the last round. The search ends
    sooner if no cell leaves that much unexplained.

    Args:
        function: Takes one point for each curve, (m,), and gives their values (m, k) in units of their typical size.
            A value that is not finite is ignored.
        weights: The weights of the curves, (m,). A curve of weight zero is ignored.
    """
    cell_ends = jnp.arange(_CELLS + 1, dtype=weights.dtype)[:, None]

    def values_and_slopes(points: Array) -> tuple[Array, Array]:
        return jax.jvp(function, (points,), (jnp.ones_like(points),))

    def zoom(interval: _Interval) -> _Interval:
        cell_length = interval.length / _CELLS
        values, slopes = jax.vmap(values_and_slopes)(interval.left + cell_length * cell_ends)
        changes = jnp.diff(values, axis=0)  # (cells, m, k)
        predicted = cell_length * (slopes[1:] + slopes[:-1]) / 2
        unexplained = jnp.abs(changes - predicted)
        unexplained = jnp.where(jnp.isfinite(unexplained), unexplained, 0)
        is_jump = (unexplained > _LEAST_JUMP) & (unexplained > jnp.abs(changes) / 2)
        by_cell = unexplained.max(-1)
        is_rough = ((by_cell > _LEAST_JUMP) & (weights > 0)).any()
        return _Interval(interval.left + cell_length * by_cell.argmax(0), cell_length, is_jump.any((0, -1)), is_rough)

    whole = _Interval(
        left=-jnp.ones_like(weights),
        length=jnp.array(2, weights.dtype),
        found_jump=jnp.zeros_like(weights, bool),
        is_rough=jnp.array(True),
    )
    shortest = 2 / _CELLS**_ROUNDS
    last = loops.while_loop(
        lambda interval: interval.is_rough & (interval.length > shortest), zoom, whole, like=weights
    )
    return (last.found_jump & (weights > 0)).any()


def root_mean_square(values: Array, weights: Array) -> Array:
    """Return the weighted root mean square (k,) of each column of `values` (m, k): a typical size for `has_jump`.

    Rows of weight zero are ignored, even if they hold NaN.
    """
    present_values = jnp.where(weights[:, None] > 0, values, 0)
    return jnp.sqrt(weights @ present_values**2 / weights.sum())
