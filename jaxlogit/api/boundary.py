"""The one way into compiled code: it chooses the precision and the kind of array that comes back."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")

with jax.core.eval_context():
    _UNTRACED = jax.extend.core.get_opaque_trace_state()


def tracing() -> bool:
    """Whether a JAX transformation is under way. Then nothing raises, and derivatives are attached."""
    return jax.extend.core.get_opaque_trace_state() != _UNTRACED


@functools.cache
def _compiled(kernel: Callable[..., Any], dtype: Any, options: tuple[tuple[str, Any], ...]) -> Callable[..., Any]:
    def cast(leaf: jax.Array) -> jax.Array:
        return jnp.asarray(leaf, dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    @functools.wraps(kernel)
    def function(structure: Any, *leaves: Any) -> Any:
        with jax.default_matmul_precision("highest"):  # Keeps TF32 out of float32 products.
            return kernel(*structure.unflatten(map(cast, leaves)), **dict(options))

    del function.__wrapped__
    return jax.jit(function, static_argnums=0)


def run(kernel: Callable[..., T], *args: Any, **options: Any) -> T:
    """Call a compiled `kernel` on pytrees; `options` are static.

    Without JAX arrays and outside transformations, it computes in float64 and returns NumPy.
    """
    leaves, structure = jax.tree.flatten(args)
    arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
    leaves = [leaf if isinstance(leaf, jax.Array | np.ndarray | np.generic) else np.float64(leaf) for leaf in leaves]
    if arrays or tracing():
        floats = [a for a in jax.tree.leaves(args) if hasattr(a, "dtype") and jnp.issubdtype(a.dtype, jnp.floating)]
        dtype = jnp.promote_types(jnp.result_type(float, *floats), jnp.float32)
        return _compiled(kernel, dtype, tuple(options.items()))(structure, *leaves)
    with jax.enable_x64(True):
        result = _compiled(kernel, np.dtype(float), tuple(options.items()))(structure, *leaves)
    return jax.tree.map(lambda leaf: np.asarray(leaf)[()], result)


def bucket(n: int) -> int:
    """The padded length for n rows. Lengths that share it share a compilation."""
    steps = 1 if n <= 2048 else 4 if n <= 2**16 else 16
    unit = max(2 ** (n - 1).bit_length() // (2 * steps), 1)
    return max(math.ceil(n / unit) * unit, 256)


def padded(array: Any, length: int) -> Any:
    """`array` with zero rows appended. A NumPy result is aligned, so JAX does not copy it again."""
    if isinstance(array, jax.Array):
        return jnp.pad(array, [(0, length - len(array))] + [(0, 0)] * (array.ndim - 1))
    shape = (length, *array.shape[1:])
    buffer = np.empty(math.prod(shape) + 8, array.dtype)
    skip = -buffer.ctypes.data % 64 // array.itemsize if buffer.size > 2**14 else 0
    result = buffer[skip : skip + math.prod(shape)].reshape(shape)
    result[: len(array)], result[len(array) :] = array, 0
    return result


def padded_length(array: Any) -> int:
    """Traced, sharded and large device arrays keep their length: there a copy costs too much."""
    if tracing() or (isinstance(array, jax.Array) and (array.size > 2**20 or len(array.sharding.device_set) > 1)):
        return len(array)
    return bucket(len(array))
