"""Noticing when the values that the methods of a user's subclass read have changed.

A plain function is traced again at every call. A method of a `Stage` cannot be, since only a whole kernel calls it. So
the variables that its code names are compared with those of the last call, and a change compiles the program anew.
"""

import contextlib
import functools
import itertools
import os
import sysconfig
import types
import weakref
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from ..numerics.pytree import Record
from .traced_form import contents

# Code in these folders reads none of the user's variables.
_LIBRARIES = sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), f"{Path(__file__).parents[1]}{os.sep}"


class _Seen(NamedTuple):
    version: int
    values: list[Hashable]


_last_seen: weakref.WeakKeyDictionary[type, _Seen] = weakref.WeakKeyDictionary()
_versions = itertools.count()


@functools.lru_cache(maxsize=256)  # More than the classes of the package.
def is_users_class(kind: type) -> bool:
    """Whether a class is a record that was defined outside the package."""
    return issubclass(kind, Record) and not kind.__module__.startswith("jaxlogit.")


@contextlib.contextmanager
def versions_of(classes: Iterable[type]) -> Iterator[tuple[int, ...]]:
    """Give each class a number, which changes whenever the values that its methods read have changed.

    What the methods themselves change within the block, such as a count of their calls, is no such change.
    """
    versions = {}
    for kind in classes:
        seen = _last_seen.get(kind)
        versions[kind] = seen.version if seen and seen.values == _values_read(kind) else next(_versions)
    try:
        yield tuple(versions.values())
    finally:
        _last_seen.update({kind: _Seen(version, _values_read(kind)) for kind, version in versions.items()})


def _names_in(code: types.CodeType) -> set[str]:
    """Return the global names and the attributes that some code uses, with those of the functions inside it."""
    inner = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return set(code.co_names).union(*map(_names_in, inner))


def _variables_of(function: types.FunctionType, names: set[str]) -> list[Any]:
    """Return the values of a function's defaults, of its closure, and of the global variables with these names."""
    values = [function.__defaults__, function.__kwdefaults__]
    values += [function.__globals__.get(name) for name in sorted(names)]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            values.append(cell.cell_contents)
    return values


def _values_read(kind: type) -> list[Hashable]:
    """Describe all that can be reached from the methods of a class, through the names in their code."""
    found: list[Hashable] = []
    visited: dict[tuple[int, frozenset[str]], Any] = {}  # It holds the objects, so that no other takes their ids.

    def visit(value: Any, names: frozenset[str], *, is_method: bool = False) -> None:
        if isinstance(value, np.ndarray | np.generic | jax.Array | int | float):
            found.append(contents(value))
            return
        if isinstance(value, str | bytes | complex | None):
            found.append(value)
            return
        if (id(value), names) in visited:
            return
        visited[id(value), names] = value
        found.append(type(value).__qualname__)
        if isinstance(value, types.FunctionType):
            found.append(value.__code__)
            if is_method or not value.__code__.co_filename.startswith(_LIBRARIES):
                own = _names_in(value.__code__)
                for variable in _variables_of(value, own):
                    visit(variable, frozenset(own))
        for part in _parts_of(value, names):
            visit(part, names, is_method=is_method)

    for base in filter(is_users_class, kind.__mro__):
        for name, member in vars(base).items():
            if name == "__call__" or not name.startswith("__"):
                visit(member, frozenset(), is_method=True)
    return found


def _parts_of(value: Any, names: frozenset[str]) -> Iterable[Any]:
    """Return what a container or a wrapper of a function holds, or else an object's attributes of these names."""
    match value:
        case dict():
            return [*value.keys(), *value.values()]
        case list() | tuple() | set() | frozenset():
            return value
        case property():
            return [value.fget]
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case types.MethodType():
            return [value.__func__, value.__self__]
    if hasattr(type(value), "to_numpy"):  # A frame, or one of its columns.
        return [value.to_numpy()]
    attributes = {**vars(type(value)), **getattr(value, "__dict__", {})}
    return [attributes[name] for name in sorted(attributes.keys() & (names | {"__wrapped__"}))]
