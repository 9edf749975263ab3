"""`run`, through which every public function enters compiled code.

A kernel is a pure JAX function of pytrees, such as the one that fits an estimator. `run(kernel, *args)` does what
`jax.jit(kernel)(*args)` would, and three things more:

- It chooses one precision for the whole call. NumPy data are computed in float64, whatever JAX's own setting is, and
  give NumPy results. JAX data keep their precision, and give JAX results.
- It lets the arguments hold a user's functions and instances of a user's classes, and notices when the variables that
  those read have changed. See `user_functions.py` and `user_classes.py`.
- It keeps the compiled programs in a cache of bounded size, and those of untraced calls on disk too. See `programs.py`
  and `stored_jit.py`.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from ..numerics.blocks import platform
from ..numerics.loops import varying_like
from ..numerics.pytree import SettingRecord
from .function_traces import FunctionTraces
from .notice import with_notice_at_first
from .programs import Programs
from .sharding import automatically_sharded
from .stored_jit import StoredJit
from .user_classes import is_users_class, versions_of
from .user_functions import UserFunction, is_function, with_functions, with_placeholders

_programs = Programs()

with jax.core.eval_context():  # The package may itself be imported under a transformation.
    _STATE_WITHOUT_TRACING = jax.extend.core.get_opaque_trace_state()


def is_tracing() -> bool:
    """Return whether a JAX transformation, such as `jit`, `vmap` or `grad`, is under way.

    If so, a failed fit gives NaN instead of raising, and results need their derivatives.
    """
    return jax.extend.core.get_opaque_trace_state() != _STATE_WITHOUT_TRACING


def run[T](kernel: Callable[..., T], *args: Any, **options: Any) -> T:
    """Compile `kernel` if that has not been done yet, and return `kernel(*args, **options)`.

    Args:
        kernel: A pure function. Its identity is part of the cache's key, so it should be defined at the top of a
            module.
        *args: Pytrees whose leaves are arrays, numbers, or functions from `wrap_function`.
        **options: Static, hashable arguments. Each new value compiles again.

    Returns:
        The kernel's result. Under a transformation, or if the data are JAX arrays, it holds JAX arrays in the precision
        of the arguments, and at least float32. Otherwise it is computed in float64, and holds NumPy arrays and scalars.
    """
    node_types: dict[type, None] = {}  # A set that keeps its order.

    def note_type_and_stop_at_function(node: Any) -> bool:
        node_types[type(node)] = None
        return is_function(node)

    leaves, structure = jax.tree.flatten(args, is_leaf=note_type_and_stop_at_function)
    function_positions = tuple(position for position, leaf in enumerate(leaves) if is_function(leaf))
    functions = [leaves[position] for position in function_positions]
    if not all(isinstance(function, UserFunction) for function in functions):
        return kernel(*args, **options)  # Another kernel is calling, and its functions have been traced already.

    numeric_leaves = [leaf for leaf in leaves if not is_function(leaf)] if functions else leaves
    arrays = [_as_array(leaf) for leaf in numeric_leaves]
    shapes = tuple(array.shape for array in arrays)
    traced = is_tracing()

    def run_in(dtype: DTypeLike) -> Any:
        with versions_of(filter(is_users_class, node_types)) as versions:
            call = _Call(kernel, tuple(options.items()), structure, function_positions, dtype, traced, shapes, versions)
            return call.run(functions, arrays)

    if traced or _holds_jax_data(args):
        dtype = _common_float_dtype(numeric_leaves)
        with _on_platform_of(arrays):
            return run_in(dtype)
    with jax.enable_x64(True):
        result = run_in(np.float64)
    return jax.tree.map(lambda leaf: np.asarray(leaf)[()], result)  # `[()]` turns an array without axes into a scalar.


def _as_array(leaf: Any) -> Any:
    """Return a leaf as something with a shape and a dtype. A Python number becomes a float64."""
    if isinstance(leaf, np.ndarray):
        # A view is a new object. If a float32 trace of the caller's holds the array itself, JAX passes it as float32.
        return leaf.view()
    return leaf if hasattr(leaf, "dtype") else np.float64(leaf)


def _holds_jax_data(args: tuple[Any, ...]) -> bool:
    """Return whether the user gave data or a random key as JAX arrays.

    JAX scalars, and arrays in settings such as an estimator, do not count. They must not lower the precision in which
    NumPy data are computed.
    """
    leaves = jax.tree.leaves([arg for arg in args if not isinstance(arg, SettingRecord)])
    arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
    return any(array.ndim > 0 or jnp.issubdtype(array.dtype, jax.dtypes.prng_key) for array in arrays)


def _common_float_dtype(leaves: list[Any]) -> DTypeLike:
    """Return the dtype to which JAX promotes the float arrays among the leaves, and at least float32."""
    floats = [leaf for leaf in leaves if hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating)]
    with jax.numpy_dtype_promotion("standard"):
        return jnp.promote_types(jnp.result_type(*(floats or [float])), jnp.float32)


def _on_platform_of(arrays: list[Any]) -> contextlib.AbstractContextManager[Any]:
    """Return a context in which JAX's default platform, such as "cpu" or "gpu", is that of the largest array.

    A kernel cuts its rows into blocks whose size suits the platform. Inside it the data are tracers, which do not say
    where they are, so `numerics.blocks` reads the default platform instead. This makes the two agree.
    """
    on_devices = [array for array in arrays if isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer)]
    if not on_devices:
        return contextlib.nullcontext()
    largest = max(on_devices, key=np.size)
    data_platform = next(iter(largest.devices())).platform
    return contextlib.nullcontext() if data_platform == platform() else jax.default_device(data_platform)


@contextlib.contextmanager
def _kernel_settings(dtype: DTypeLike) -> Iterator[None]:
    """Set the options of JAX under which every kernel is traced, whatever the caller's are."""
    with (
        # This keeps a GPU from multiplying in the coarser TF32 format. "highest" would too, but it makes a CPU's
        # matrix-vector products three times slower.
        jax.default_matmul_precision("F32_F32_F32" if dtype == np.float32 else None),
        # A caller's strict modes are for the caller's code. Here, one dtype is chosen for everything.
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


class _Call(NamedTuple):
    """A call of a kernel, without the values of its arrays and without the user's functions.

    It is the key of the compiled program in the cache, together with the traced forms of those functions if there are
    any.
    """

    kernel: Callable[..., Any]
    options: tuple[tuple[str, Any], ...]
    structure: Any  # The tree structure of the arguments, in which each of a user's functions is a leaf.
    function_positions: tuple[int, ...]  # Where those functions are among the leaves. The other leaves are arrays.
    dtype: Any  # That in which all floats are computed.
    traced: bool  # Whether the call is made under a transformation.
    shapes: tuple[tuple[int, ...], ...]  # The shapes of the arrays.
    class_versions: tuple[int, ...]  # These change with the values that the methods of a user's classes read.

    def run(self, functions: list[UserFunction], arrays: list[Any]) -> Any:
        """Find or compile the program, and call it with the arrays and with the current constants of the functions."""
        if not functions:
            program = _programs.get(self, self.make_program, may_grow=self.traced)
            return program([], *arrays)

        def dry_run(stand_ins: list[Any]) -> None:
            jax.eval_shape(lambda *arrays: self.evaluate(stand_ins, *arrays), *arrays)

        traces = FunctionTraces(functions)
        argument_types = (*map(jax.typeof, arrays), jax.sharding.get_abstract_mesh(), jax.config.jax_enable_x64)
        with _kernel_settings(self.dtype):
            traces.trace_all((self, argument_types), dry_run)
            snapshots = traces.snapshots()
        traced_functions = traces.traced_functions()
        program = _programs.get((self, traces.forms()), self.make_program, may_grow=self.traced)
        return with_functions(program(traced_functions, *arrays), snapshots)

    def make_program(self) -> Callable[..., Any]:
        """Return `evaluate` under a `jit` of its own, so that dropping it releases its compiled code.

        Under a transformation, JAX needs the trace, and a stored program has none.
        """

        def program(*args: Any) -> Any:
            return self.evaluate(*args)

        program.__name__ = self.kernel.__name__  # JAX's logs and profiles show this name.
        return with_notice_at_first(jax.jit(program)) if self.traced else StoredJit(program, key=self)

    def evaluate(self, functions: list[Any], *arrays: jax.Array) -> Any:
        """Rebuild the arguments from their functions and arrays, with all floats in one dtype, and call the kernel.

        A program cannot return a function, so the result has a placeholder wherever it holds one of the user's.
        """

        def cast(array: jax.Array) -> jax.Array:
            return jnp.asarray(array, self.dtype) if jnp.issubdtype(array.dtype, jnp.floating) else array

        def call_kernel(functions: list[Any], *arrays: jax.Array) -> Any:
            leaves = varying_like([cast(array) for array in arrays])
            for position, function in zip(self.function_positions, functions, strict=True):
                leaves.insert(position, function)
            args = self.structure.unflatten(leaves)
            return with_placeholders(self.kernel(*args, **dict(self.options)))

        with _kernel_settings(self.dtype):
            return automatically_sharded(call_kernel, functions, *arrays)
