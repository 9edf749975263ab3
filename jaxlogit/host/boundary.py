"""The one way into compiled code: it chooses the precision and the kind of array that comes back."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np

from ..numerics.blocks import platform
from ..numerics.loops import varying_like
from ..numerics.pytree import Setting
from .code_space import Programs
from .sharding import automatically_sharded

_programs = Programs()

with jax.core.eval_context():
    _UNTRACED = jax.extend.core.get_opaque_trace_state()


def tracing() -> bool:
    """Whether a JAX transformation is under way. Then nothing raises, and derivatives are attached."""
    return jax.extend.core.get_opaque_trace_state() != _UNTRACED


def _batch_sizes() -> list[int]:
    """Those of the `vmap`s under way. A tracer's shape hides them, yet each new one compiles."""
    with jax.extend.core.take_current_trace() as trace:
        sizes = []
        while hasattr(trace, "parent_trace"):
            sizes += [trace.axis_data.size] if hasattr(trace, "axis_data") else []
            trace = trace.parent_trace
        return sizes


def _program(kernel: Callable[..., Any], structure: Any, dtype: Any, options: Any) -> Callable[..., Any]:
    def cast(leaf: jax.Array) -> jax.Array:
        return jnp.asarray(leaf, dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    def function(*leaves: jax.Array) -> Any:
        def call(*leaves: jax.Array) -> Any:
            return kernel(*structure.unflatten(varying_like([cast(leaf) for leaf in leaves])), **options)

        with (
            # This keeps TF32 out. "highest" would too, but it makes a CPU's matrix-vector products three times slower.
            jax.default_matmul_precision("F32_F32_F32" if dtype == np.float32 else None),
            # A caller's strict modes are for the caller's code. Here, one dtype is chosen for everything.
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            return automatically_sharded(call, *leaves)

    function.__name__ = kernel.__name__
    return jax.jit(function)


def _holds_jax_data(args: tuple[Any, ...]) -> bool:
    """Settings and scalars must not lower the precision of the data. A random key counts."""
    leaves = jax.tree.leaves([arg for arg in args if not isinstance(arg, Setting)])
    arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
    return any(leaf.ndim > 0 or jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) for leaf in arrays)


def _beside(leaves: list[Any]) -> contextlib.AbstractContextManager[Any]:
    """Make the data's platform the default one, so that blocks are sized for it. A tracer does not tell its own."""
    placed = [leaf for leaf in leaves if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)]
    own = next(iter(max(placed, key=np.size).devices())).platform if placed else platform()
    return contextlib.nullcontext() if own == platform() else jax.default_device(own)


def run[T](kernel: Callable[..., T], *args: Any, **options: Any) -> T:
    """Call a compiled `kernel` on pytrees; `options` are static.

    Without data in JAX arrays and outside transformations, it computes in float64 and returns NumPy.
    """
    (given, structure), traced = jax.tree.flatten(args), tracing()
    leaves = [leaf if hasattr(leaf, "dtype") else np.float64(leaf) for leaf in given]

    batches = _batch_sizes() if traced else ()

    def call(dtype: Any) -> Any:
        key = kernel, structure, dtype, traced, *options.items(), *(leaf.shape for leaf in leaves), *batches
        return _programs.get(key, lambda: _program(kernel, structure, dtype, options))(*leaves)

    if traced or _holds_jax_data(args):
        floats = [leaf for leaf in given if hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating)]
        with jax.numpy_dtype_promotion("standard"):
            dtype = jnp.promote_types(jnp.result_type(*floats or [float]), jnp.float32)
        with _beside(leaves):
            return call(dtype)
    with jax.enable_x64(True):
        result = call(np.float64)
    return jax.tree.map(lambda leaf: np.asarray(leaf)[()], result)
