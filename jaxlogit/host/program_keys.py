"""The name under which a compiled program is stored on disk: a hash of everything that the program depends on.

In memory, a function or a class is known by its identity. That means nothing to another process, so here every part of
a program's key is written out as text. Whatever cannot be written out faithfully has no text, and a program that
depends on it is not stored. That covers a user's own classes, and any of a user's arrays that would be compiled into
the program.
"""

import enum
import functools
import hashlib
import math
import os
import pickle
import platform
import sys
import types
from pathlib import Path
from typing import Any
lazy from importlib import metadata  # Lazy, since it is slow to import.

import jax
import jaxlib
import numpy as np
from jax.extend.core import Primitive, primitives
from jax.tree_util import PyTreeDef

from .traced_form import Contents, TracedForm

_PROCESSOR_FIELDS = ("model name", "flags", "CPU part", "Features")  # In /proc/cpuinfo, for x86 and for ARM.


class _NoText(Exception):
    """A value cannot be described to another process."""


def _hash_of_source() -> str | None:
    """Return a hash of all the package's source files as they are now, or None if they cannot be read."""
    try:
        paths = [path for path in Path(__file__).parents[1].rglob("*.py") if path.is_file()]
        return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(paths)))).hexdigest() if paths else None
    except OSError:
        return None


_SOURCE_AT_IMPORT = _hash_of_source()


def program_name(key: Any, device: jax.Device) -> str | None:
    """Return the name of the program with this key on this device, or None if it must not be stored."""
    source = _hash_of_source()
    if source is None or source != _SOURCE_AT_IMPORT:
        return None  # After an edit, some modules may have been reloaded and others not.
    client = device.client
    hardware = (client.platform_version, client.device_count(), device.device_kind, device.id, _processor())
    flags = (_first_flags(), os.environ.get("XLA_FLAGS"))
    try:
        text = _text((source, _versions(), hardware, flags, key))
    except _NoText:
        return None
    return hashlib.sha256(text.encode()).hexdigest()


@functools.cache
def _first_flags() -> str | None:
    """Return XLA's flags as they were for the first program. XLA reads them once, and may ignore a later change."""
    return os.environ.get("XLA_FLAGS")


@functools.cache
def _versions() -> tuple[str, ...]:
    """Return the versions of Python and of the libraries whose code or constants enter a program."""
    others = map(metadata.version, ("optax", "scipy"))  # Asking the modules themselves would import them.
    return sys.version, jax.__version__, jaxlib.__version__, np.__version__, *others


@functools.cache
def _processor() -> tuple[str, ...]:
    """Describe the processor, for whose instructions XLA compiles. A cluster's machines may share a home folder."""
    info = Path("/proc/cpuinfo")
    if not info.exists():
        return platform.node(), platform.machine()
    return tuple(sorted({line for line in info.read_text().splitlines() if line.startswith(_PROCESSOR_FIELDS)}))


@functools.cache
def _primitives_of_jax() -> set[Primitive]:
    """Return the operations that JAX itself defines. Any other could be rewritten and keep its name."""
    values = (value for module in (primitives, jax.lax, jax.lax.linalg) for value in vars(module).values())
    return {value for value in values if isinstance(value, Primitive)}


def _text(value: Any) -> str:
    """Write out a part of a key, so that only equal values have equal texts. Raise `_NoText` if that is impossible."""
    match value:
        case None | bool() | int() | float() | str() | enum.Enum() | np.dtype() | np.generic():
            return repr(value)
        case Contents(dtype, shape, data):
            if math.prod(shape) <= 1:  # More than one number may be the user's data.
                return _text((dtype, shape, data.hex()))
        case tuple() | list():
            return f"({','.join(map(_text, value))})"
        case frozenset():
            return _text(sorted(map(_text, value)))
        case PyTreeDef():
            return _text((value.node_data(), value.children()))
        case TracedForm():
            return _text((_written_out(value), value.result_type, value.is_tracer))
        case Primitive():
            if value in _primitives_of_jax():
                return value.name
        case type() | types.FunctionType():
            return _name_of_code(value)
        case _ if _library_of(type(value)) in ("jax", "jaxlib") and " at 0x" not in repr(value):
            return repr(value)  # Such as a type of array, a sharding, or an option of an operation.
    raise _NoText


def _written_out(form: TracedForm) -> Any:
    """Describe a user's function. That takes higher derivatives than a fit needs, which the user's rules may refuse."""
    try:
        return form.written_out()
    except Exception:
        raise _NoText from None


def _library_of(code: type | types.FunctionType) -> str:
    return (code.__module__ or "").partition(".")[0]


def _name_of_code(code: type | types.FunctionType) -> str:
    """Name a class or a function whose behaviour the source and the versions fix, or a user's named tuple."""
    fields = getattr(code, "_fields", None) if isinstance(code, type) and issubclass(code, tuple) else None
    if fields is None and _library_of(code) not in ("jaxlogit", "jax", "numpy", "builtins"):
        raise _NoText
    try:
        # A pickle holds only the name, after checking that the name leads to this very object.
        return f"{pickle.dumps(code).hex()}{fields}"
    except pickle.PicklingError, AttributeError:
        raise _NoText from None
