"""Padding rows and columns to a few sizes, so that nearby shapes share a compilation."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .boundary import is_tracing

_SHORTEST = 256  # Below this, a call's fixed cost hides the rows'.
_SHORT = 2048  # Up to this, doubling the rows costs little.
_ALIGNMENT = 64  # Bytes. JAX copies a buffer that is not aligned, which makes "ML, 1000000 x 50" 1.7 times slower.
# Formulas of up to 16 columns share one program. Beyond these columns or cells, padding costs more than it saves.
_NARROWEST, _MOST_COLUMNS, _MOST_CELLS = 16, 128, 2**20


def column_bucket(p: int) -> int:
    """The padded number of columns."""
    unit = max(2 ** (p - 1).bit_length() // 8, _NARROWEST // 2)
    return p if p > _MOST_COLUMNS else max(math.ceil(p / unit) * unit, _NARROWEST)


def shared_width(n: int, p: int) -> int:
    """`column_bucket`, or 0 for a table that is too large to pad."""
    return column_bucket(p) if p <= _MOST_COLUMNS and n * column_bucket(p) <= _MOST_CELLS else 0


def without_padded_columns(tree: Any, width: int, p: int) -> Any:
    """Cut each axis that runs over `width` columns, and perhaps an intercept before them, back to p."""
    return jax.tree.map(lambda a: a[tuple(slice(n - (width - p) * (n >= width)) for n in a.shape)], tree)


def bucket(n: int) -> int:
    """The padded length for n rows. The more rows cost, the more lengths there are in each doubling."""
    lengths = 1 if n <= _SHORT else 4 if n <= 2**16 else 16
    unit = max(2 ** (n - 1).bit_length() // (2 * lengths), 1)
    return max(math.ceil(n / unit) * unit, _SHORTEST)


def padded(array: Any, length: int, fill: Any = 0) -> Any:
    """`array` with rows of `fill` appended."""
    if isinstance(array, jax.Array):
        return jnp.pad(array, [(0, length - len(array))] + [(0, 0)] * (array.ndim - 1), constant_values=fill)
    shape = (length, *array.shape[1:])
    buffer = np.empty(math.prod(shape) + _ALIGNMENT, array.dtype)
    large = buffer.size > 2**14  # Reading the address costs more than copying a small array.
    skip = -buffer.ctypes.data % _ALIGNMENT // array.itemsize if large else 0
    result = buffer[skip : skip + math.prod(shape)].reshape(shape)
    result[: len(array)] = array
    result[len(array) :] = fill
    return result


def padded_length(array: Any) -> int:
    """Traced, sharded and large device arrays keep their length: there a copy costs too much."""
    if is_tracing() or (isinstance(array, jax.Array) and (array.size > 2**20 or len(array.sharding.device_set) > 1)):
        return len(array)
    return bucket(len(array))


def on_grid(call: Callable[..., Any], x: Any, *per_point: Any) -> Any:
    """`call(x, *per_point)` on a flattened, padded NumPy grid, with the results shaped back."""
    if isinstance(x, jax.Array) or is_tracing():
        return call(x, *per_point)
    shape, flat = x.shape[:-1], x.reshape(-1, x.shape[-1])
    length = padded_length(flat)

    def column(values: Any) -> Any:
        """On a short grid even a scalar is broadcast, so that it needs no program of its own."""
        if values is None or (np.ndim(values) == 0 and length > _SHORT):
            return values
        each = np.broadcast_to(values, shape).ravel()
        return padded(each, length, each[0] if len(each) else 0)

    # Repeating a real point and label keeps the padding free of NaN.
    results = call(padded(flat, length, flat[0] if len(flat) else 0), *map(column, per_point))
    return jax.tree.map(lambda r: r[: len(flat)].reshape((*shape, *r.shape[1:]))[()] if r.ndim else r, results)
