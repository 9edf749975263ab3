"""`StoredJit`, which acts as `jax.jit` does outside transformations, and compiles only once for each machine.

JAX's own persistent cache is a global setting, and it has to trace and lower a function before it can look for it. Here
a program is found by its key alone (see `program_keys.py`), and is loaded from a folder (see `program_store.py`).
"""

import functools
import pickle
import secrets
import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.extend.backend
import numpy as np
from jax.experimental import serialize_executable

from .notice import notice_if_slow
from .program_keys import program_name
from .program_store import ProgramStore, open_store


class StoredJit:
    """A function of pytrees of arrays, compiled for each set of types and settings with which it is called.

    Args:
        function: A pure function.
        key: All that the function depends on, apart from its arguments and JAX's settings.
    """

    def __init__(self, function: Callable[..., Any], key: Hashable) -> None:
        self._function = function
        self._key = key
        self._programs: dict[Hashable, Callable[..., Any]] = {}
        self._lock = threading.Lock()

    def __call__(self, *args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        variant = (structure, tuple(map(_type_of, leaves)), _settings())
        program = self._programs.get(variant)
        if program is None:
            with notice_if_slow(), self._lock:  # Of several threads, the first compiles and the others wait.
                if variant not in self._programs:
                    self._programs[variant] = self._make_program(variant, structure, leaves)
            program = self._programs[variant]
        return program(*leaves)

    def _make_program(self, variant: Hashable, structure: Any, leaves: list[Any]) -> Callable[..., Any]:
        """Load or compile the function of the leaves of the arguments."""
        function = self._function

        def jit_named(name: str) -> Any:
            def of_leaves(*leaves: Any) -> Any:
                return function(*structure.unflatten(leaves))

            of_leaves.__name__ = name  # JAX's logs and profiles show it.
            return jax.jit(of_leaves)

        if jax.config.jax_disable_jit or jax.config.jax_debug_nans or jax.config.jax_debug_infs:
            return jit_named(function.__name__)  # Debugging needs the Python function.
        place = _place_on_disk((self._key, variant), leaves)
        if place is None:
            return jit_named(function.__name__).lower(*leaves).compile()

        store, name, device = place
        with store.lock(name):
            program = _loaded(store.read(name), device)
            if program is None:
                # A program that came from JAX's own cache loses its machine code when it is serialised again, and fails
                # only when it runs. That cache knows programs by their names too, so a random one keeps it out.
                program = jit_named(f"{function.__name__}_{secrets.token_hex(8)}").lower(*leaves).compile()
                if contents := _serialised(program):
                    store.write(name, contents)
        return program


def _place_on_disk(key: Hashable, leaves: list[Any]) -> tuple[ProgramStore, str, jax.Device] | None:
    """Return the store, the name and the device of a program of these arguments, or None if it is not to be stored."""
    device = _only_device(leaves)
    store = open_store()
    if device is None or store is None:
        return None
    name = program_name(key, device)
    return None if name is None else (store, name, device)


def _type_of(leaf: Any) -> Hashable:
    """Return what a compiled program fixes about one of its arguments."""
    if isinstance(leaf, jax.Array):
        return jax.typeof(leaf), leaf.sharding, leaf.committed
    return leaf.dtype, np.shape(leaf)


def _settings() -> Hashable:
    """Return all of JAX's settings as they are in this thread, since any of them may change a program."""
    return *jax.config.values.values(), jax.sharding.get_abstract_mesh()


def _only_device(leaves: list[Any]) -> jax.Device | None:
    """Return the device on which a program of these arguments runs, or None if there may be several."""
    if jax.process_count() > 1 or not jax.sharding.get_abstract_mesh().empty:
        return None
    committed = [leaf for leaf in leaves if isinstance(leaf, jax.Array) and leaf.committed]
    devices = {device for leaf in committed for device in leaf.devices()}
    if len(devices) > 1:
        return None
    return devices.pop() if devices else jax.extend.backend.get_default_device()


def _serialised(program: jax.stages.Compiled) -> bytes | None:
    """Return a program as bytes, or None if it cannot leave this process, as one that calls back into Python cannot."""
    try:
        return pickle.dumps(serialize_executable.serialize(program))
    except Exception:  # Each part that cannot be pickled has an error of its own.
        return None


def _loaded(contents: bytes | None, device: jax.Device) -> jax.stages.Compiled | None:
    """Turn the result of `_serialised` back into a program, or return None if there is none or it does not load."""
    if contents is None:
        return None
    _link_linear_algebra(device)
    try:
        code, arguments, results = pickle.loads(contents)  # The last two are tree structures.
        return serialize_executable.deserialize_and_load(code, arguments, results, device.client, [device])
    except Exception:  # Whatever the cause, compiling afresh is the remedy.
        return None


@functools.cache
def _link_linear_algebra(device: jax.Device) -> None:
    """Make JAX link LAPACK, which a loaded program needs. JAX does so only when it lowers a factorisation."""
    with jax.default_device(device):
        jax.jit(jax.lax.linalg.cholesky).lower(np.eye(1, dtype=np.float32))
