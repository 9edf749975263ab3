"""Padding rows and columns up to a few standard sizes, so that data of similar shapes share one compiled program.

JAX compiles again for each new shape, which takes far longer than a small fit. The standard sizes are called buckets.
The functions here choose them, append the padding and cut it off again. It is for their callers to make the padding
harmless, for instance by giving the added rows a weight of zero.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .boundary import is_tracing

_FEWEST_ROWS = 256  # Below this, the fixed cost of a call hides that of the rows.
_SHORT = 2048  # Up to this many rows, doubling them costs little.
_TALL = 2**16  # Beyond this many rows, the buckets are closest together.
_LARGEST_DEVICE_COPY = 2**20  # A JAX array with more numbers costs too much to copy.

_FEWEST_COLUMNS = 16  # So all formulas of up to 16 columns share one program.
# Beyond this many columns, or this many cells, padding the columns costs more than it saves.
_MOST_COLUMNS = 128
_MOST_CELLS = 2**20

# In bytes. JAX copies a buffer that is not aligned, which makes the benchmark "ML, 1000000 x 50" 1.7 times slower.
_ALIGNMENT = 64
_SMALL_BUFFER = 2**14  # Up to this many numbers, reading the buffer's address costs more than that copy.


def _next_power_of_two(n: int) -> int:
    return 2 ** (n - 1).bit_length()


def _round_up(n: int, unit: int) -> int:
    return math.ceil(n / unit) * unit


def column_bucket(p: int) -> int:
    """Return the padded number of columns: 16, 24, ..., 64, then 80, 96, 112 or 128, and beyond that p itself."""
    if p > _MOST_COLUMNS:
        return p
    unit = max(_next_power_of_two(p) // 8, _FEWEST_COLUMNS // 2)
    return max(_round_up(p, unit), _FEWEST_COLUMNS)


def shared_width(n: int, p: int) -> int:
    """Return the number of columns to which a table (n, p) should be padded, or 0 if it is too large to pad."""
    width = column_bucket(p)
    return width if p <= _MOST_COLUMNS and n * width <= _MOST_CELLS else 0


def without_padded_columns(tree: Any, width: int, p: int) -> Any:
    """Cut the padding off results, such as coefficients or their covariance, for p columns padded to `width`.

    Every axis of at least that length is taken to end with the padded columns, and loses its last `width - p` entries.
    So an intercept before the columns is kept.
    """

    def cut(array: Any) -> Any:
        kept_lengths = (length - (width - p) if length >= width else length for length in array.shape)
        return array[tuple(map(slice, kept_lengths))]

    return jax.tree.map(cut, tree)


def bucket(n: int) -> int:
    """Return the padded length for n rows. The more the rows cost, the closer together the buckets are."""
    if n <= _SHORT:
        buckets_per_doubling = 1
    elif n <= _TALL:
        buckets_per_doubling = 4
    else:
        buckets_per_doubling = 16
    unit = max(_next_power_of_two(n) // (2 * buckets_per_doubling), 1)
    return max(_round_up(n, unit), _FEWEST_ROWS)


def padded_length(array: Any) -> int:
    """Return the number of rows to which an array should be padded.

    Under a transformation it keeps its length, as does a JAX array that is large or sharded. There a copy costs too
    much.
    """
    if is_tracing():
        return len(array)
    if isinstance(array, jax.Array) and (array.size > _LARGEST_DEVICE_COPY or len(array.sharding.device_set) > 1):
        return len(array)
    return bucket(len(array))


def padded(array: Any, length: int, fill: Any = 0) -> Any:
    """Return a copy of a NumPy or JAX array with rows of `fill` appended, so that it has `length` rows."""
    if isinstance(array, jax.Array):
        other_axes = [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, [(0, length - len(array)), *other_axes], constant_values=fill)
    result = _empty_aligned((length, *array.shape[1:]), array.dtype)
    result[: len(array)] = array
    result[len(array) :] = fill
    return result


def _empty_aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Allocate an array. If it is large, its address is a multiple of `_ALIGNMENT`, so that JAX need not copy it."""
    size = math.prod(shape)
    buffer = np.empty(size + _ALIGNMENT, dtype)
    start = 0
    if buffer.size > _SMALL_BUFFER:
        bytes_to_skip = -buffer.ctypes.data % _ALIGNMENT
        start = bytes_to_skip // dtype.itemsize
    return buffer[start : start + size].reshape(shape)


def on_grid(call: Callable[..., Any], x: Any, *per_point: Any) -> Any:
    """Return `call(x, *per_point)` for a grid of points, such that grids of similar sizes share a program.

    A NumPy grid is flattened to a list of points and padded, and the results are cut and shaped back. A JAX array, or
    any grid under a transformation, is passed on as it is.

    Args:
        call: Returns a pytree whose leaves are scalars, or have leading axes that run over the points.
        x: The points, (..., p).
        *per_point: Further values for each point, such as labels or offsets. Each is None, or broadcasts to (...).
    """
    if isinstance(x, jax.Array) or is_tracing():
        return call(x, *per_point)
    grid_shape = x.shape[:-1]
    points = x.reshape(-1, x.shape[-1])
    length = padded_length(points)

    def pad_with_first(rows: np.ndarray) -> np.ndarray:
        """Pad with a real point or label, so that the padding gives no NaN."""
        return padded(rows, length, rows[0] if len(rows) else 0)

    def flatten_and_pad(values: Any) -> Any:
        # On a short grid even a scalar is broadcast, so that it needs no program of its own.
        if values is None or (np.ndim(values) == 0 and length > _SHORT):
            return values
        return pad_with_first(np.broadcast_to(values, grid_shape).ravel())

    def restore_grid(result: Any) -> Any:
        if result.ndim == 0:
            return result
        unpadded = result[: len(points)]
        return unpadded.reshape((*grid_shape, *result.shape[1:]))[()]  # `[()]` makes a scalar for a single point.

    results = call(pad_with_first(points), *map(flatten_and_pad, per_point))
    return jax.tree.map(restore_grid, results)
