"""The one way into compiled code: it chooses the precision and the kind of array that comes back."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np

from ..numerics.blocks import platform
from ..numerics.loops import varying_like
from ..numerics.pytree import SettingRecord
from .programs import Programs
from .sharding import automatically_sharded
from .user_classes import is_users_class, versions_of
from .user_functions import FunctionTraces, UserFunction, is_function, with_functions, with_places

_programs = Programs()

with jax.core.eval_context():
    _UNTRACED = jax.extend.core.get_opaque_trace_state()


def is_tracing() -> bool:
    """Whether a JAX transformation is under way. Then nothing raises, and derivatives are attached."""
    return jax.extend.core.get_opaque_trace_state() != _UNTRACED


@contextlib.contextmanager
def _kernel_settings(dtype: Any) -> Iterator[None]:
    with (
        # This keeps TF32 out. "highest" would too, but it makes a CPU's matrix-vector products three times slower.
        jax.default_matmul_precision("F32_F32_F32" if dtype == np.float32 else None),
        # A caller's strict modes are for the caller's code. Here, one dtype is chosen for everything.
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


class _Call(NamedTuple):
    """What a compiled program depends on, apart from the forms of a user's functions."""

    kernel: Callable[..., Any]
    options: tuple[tuple[str, Any], ...]
    structure: Any  # That of the arguments, in which each of a user's functions is a leaf.
    positions: tuple[int, ...]  # Those of the functions among the leaves. The other leaves are arrays.
    dtype: Any
    traced: bool
    shapes: tuple[Any, ...]  # Those of the arrays.
    versions: tuple[int, ...]  # Those of the values that the methods of a user's classes read.

    def evaluate(self, functions: list[Any], *arrays: jax.Array) -> Any:
        """Run the kernel in one dtype. In its result, a user's function is only marked by its place."""

        def cast(array: jax.Array) -> jax.Array:
            return jnp.asarray(array, self.dtype) if jnp.issubdtype(array.dtype, jnp.floating) else array

        def call(functions: list[Any], *arrays: jax.Array) -> Any:
            leaves = varying_like([cast(array) for array in arrays])
            for position, function in zip(self.positions, functions, strict=True):
                leaves.insert(position, function)
            return with_places(self.kernel(*self.structure.unflatten(leaves), **dict(self.options)))

        with _kernel_settings(self.dtype):
            return automatically_sharded(call, functions, *arrays)

    def program(self) -> Callable[..., Any]:
        def function(*args: Any) -> Any:
            return self.evaluate(*args)

        function.__name__ = self.kernel.__name__
        return jax.jit(function)

    def run(self, functions: list[UserFunction], arrays: list[Any]) -> Any:
        """Find or compile the program, and call it with the constants that the functions have now."""
        if not functions:
            return _programs.get(self, self.program, may_grow=self.traced)([], *arrays)

        def rehearse(stand_ins: list[Any]) -> None:
            jax.eval_shape(lambda *arrays: self.evaluate(stand_ins, *arrays), *arrays)

        reading = FunctionTraces(functions)
        types = *map(jax.typeof, arrays), jax.sharding.get_abstract_mesh(), jax.config.jax_enable_x64
        with _kernel_settings(self.dtype):
            reading.complete((self, types), rehearse)
            snapshots = reading.snapshots()
        traced_functions = reading.traced_functions()
        program = _programs.get((self, reading.forms()), self.program, may_grow=self.traced)
        return with_functions(program(traced_functions, *arrays), snapshots)


def _holds_jax_data(args: tuple[Any, ...]) -> bool:
    """Settings and scalars must not lower the precision of the data. A random key counts."""
    leaves = jax.tree.leaves([arg for arg in args if not isinstance(arg, SettingRecord)])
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
    classes: dict[type, None] = {}

    def note_and_test(node: Any) -> bool:
        classes[type(node)] = None
        return is_function(node)

    leaves, structure = jax.tree.flatten(args, is_leaf=note_and_test)
    positions = tuple(position for position, leaf in enumerate(leaves) if is_function(leaf))
    functions = [leaves[position] for position in positions]
    if not all(isinstance(function, UserFunction) for function in functions):
        return kernel(*args, **options)  # Another kernel is calling, whose functions have been read already.
    given = [leaf for leaf in leaves if not is_function(leaf)] if functions else leaves
    arrays = [_as_array(leaf) for leaf in given]
    traced = is_tracing()
    shapes = tuple(array.shape for array in arrays)

    def in_precision(dtype: Any) -> Any:
        with versions_of(filter(is_users_class, classes)) as versions:
            call = _Call(kernel, tuple(options.items()), structure, positions, dtype, traced, shapes, versions)
            return call.run(functions, arrays)

    if traced or _holds_jax_data(args):
        floats = [leaf for leaf in given if hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating)]
        with jax.numpy_dtype_promotion("standard"):
            dtype = jnp.promote_types(jnp.result_type(*floats or [float]), jnp.float32)
        with _beside(arrays):
            return in_precision(dtype)
    with jax.enable_x64(True):
        result = in_precision(np.float64)
    return jax.tree.map(lambda leaf: np.asarray(leaf)[()], result)


def _as_array(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return leaf.view()  # If a float32 trace of the caller's holds the array itself, JAX passes it as float32.
    return leaf if hasattr(leaf, "dtype") else np.float64(leaf)
