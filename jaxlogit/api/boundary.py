"""The one way into compiled code: it chooses the precision and the kind of array that comes back."""

import functools
import gc
import itertools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from ..estimators.base import Estimator
from ..estimators.scatter.methods import Scatter
from ..numerics.loops import varying_like
from .code_space import crowded

T = TypeVar("T")

_fresh: set[Callable[..., Any]] = set()  # The kernels compiled since the last look at the code space.

with jax.core.eval_context():
    _UNTRACED = jax.extend.core.get_opaque_trace_state()


def tracing() -> bool:
    """Whether a JAX transformation is under way. Then nothing raises, and derivatives are attached."""
    return jax.extend.core.get_opaque_trace_state() != _UNTRACED


# On jax 0.10, XLA's older CPU emitters compile a third faster and run as fast. Later versions lack them.
_FAST_COMPILATION = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else None


def _automatically_sharded(function: Callable[..., T], *leaves: jax.Array) -> T:
    """Let the compiler place the work when a mesh has explicit axes. Per-row results follow the rows."""
    meshes = [mesh for leaf in leaves if (mesh := jax.typeof(leaf).sharding.mesh).explicit_axes]
    if not meshes:
        return function(*leaves)
    largest = max(leaves, key=lambda leaf: (any(jax.typeof(leaf).sharding.spec), leaf.size))
    spec = jax.typeof(largest).sharding.spec

    def placed(result: Any) -> NamedSharding:
        shared = itertools.takewhile(
            lambda axis: axis[0] == axis[1], zip(result.shape, largest.shape, spec, strict=False)
        )
        return NamedSharding(meshes[0], PartitionSpec(*(axis[2] for axis in shared)))

    with jax.sharding.use_abstract_mesh(meshes[0]):
        replicated = jax.sharding.auto_axes(function, out_sharding=NamedSharding(meshes[0], PartitionSpec()))
        return jax.sharding.auto_axes(function, out_sharding=jax.tree.map(placed, jax.eval_shape(replicated, *leaves)))(
            *leaves
        )


@functools.cache
def _compiled(kernel: Callable[..., Any], dtype: Any, traced: bool, *options: tuple[str, Any]) -> Callable[..., Any]:
    def cast(leaf: jax.Array) -> jax.Array:
        return jnp.asarray(leaf, dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    def function(structure: Any, *leaves: jax.Array) -> Any:
        _fresh.add(kernel)

        def call(*leaves: jax.Array) -> Any:
            return kernel(*structure.unflatten(varying_like([cast(leaf) for leaf in leaves])), **dict(options))

        with (
            jax.default_matmul_precision("highest"),  # Keeps TF32 out of float32 products.
            # A caller's strict modes are for the caller's code. Here, one dtype is chosen for everything.
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            return _automatically_sharded(call, *leaves)

    function.__name__ = kernel.__name__
    return jax.jit(function, static_argnums=0, compiler_options=None if traced else _FAST_COMPILATION)


def _holds_jax_data(args: tuple[Any, ...]) -> bool:
    """Estimators and scalars are constants, which must not lower the precision of the data. A random key counts."""
    leaves = jax.tree.leaves([arg for arg in args if not isinstance(arg, Estimator | Scatter)])
    arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
    return any(leaf.ndim > 0 or jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) for leaf in arrays)


def run(kernel: Callable[..., T], *args: Any, **options: Any) -> T:
    """Call a compiled `kernel` on pytrees; `options` are static.

    Without data in JAX arrays and outside transformations, it computes in float64 and returns NumPy.
    """
    (given, structure), traced = jax.tree.flatten(args), tracing()
    if _fresh and not traced:
        _fresh.clear()
        if crowded():
            _compiled.cache_clear()
            gc.collect()
    leaves = [leaf if hasattr(leaf, "dtype") else np.float64(leaf) for leaf in given]
    if traced or _holds_jax_data(args):
        floats = [leaf for leaf in given if hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating)]
        with jax.numpy_dtype_promotion("standard"):
            dtype = jnp.promote_types(jnp.result_type(*floats or [float]), jnp.float32)
        return _compiled(kernel, dtype, traced, *options.items())(structure, *leaves)
    with jax.enable_x64(True):
        result = _compiled(kernel, np.float64, False, *options.items())(structure, *leaves)
    return jax.tree.map(lambda leaf: np.asarray(leaf)[()], result)


def bucket(n: int) -> int:
    """The padded length for n rows. Lengths that share it share a compilation."""
    steps = 1 if n <= 2048 else 4 if n <= 2**16 else 16
    unit = max(2 ** (n - 1).bit_length() // (2 * steps), 1)
    return max(math.ceil(n / unit) * unit, 256)


def padded(array: Any, length: int, fill: Any = 0) -> Any:
    """`array` with rows of `fill` appended. A NumPy result is aligned, so JAX does not copy it again."""
    if isinstance(array, jax.Array):
        return jnp.pad(array, [(0, length - len(array))] + [(0, 0)] * (array.ndim - 1), constant_values=fill)
    shape = (length, *array.shape[1:])
    buffer = np.empty(math.prod(shape) + 8, array.dtype)
    skip = -buffer.ctypes.data % 64 // array.itemsize if buffer.size > 2**14 else 0
    result = buffer[skip : skip + math.prod(shape)].reshape(shape)
    result[: len(array)], result[len(array) :] = array, fill
    return result


def padded_length(array: Any) -> int:
    """Traced, sharded and large device arrays keep their length: there a copy costs too much."""
    if tracing() or (isinstance(array, jax.Array) and (array.size > 2**20 or len(array.sharding.device_set) > 1)):
        return len(array)
    return bucket(len(array))
