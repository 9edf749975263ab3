"""Noticing when the variables that the methods of a user's subclass read have changed.

A compiled program keeps the values that a method's global and enclosed variables had when it was traced. A user's plain
function is simply traced again at every call (see `function_traces.py`). A method of a `Stage` or of another record
cannot be, since it is only traced as part of a whole kernel, which is slow.

So this module inspects the methods instead. It follows the names in their code to all the values that they can reach,
and compares those with the values at the last call. A change gives the class a new version number. That number is part
of the key under which `boundary.run` keeps a program, so the program is then compiled anew.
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

# Code in these folders reads none of the user's variables, so the search does not follow its names.
_LIBRARY_FOLDERS = (
    sysconfig.get_path("stdlib"),
    sysconfig.get_path("purelib"),  # Installed packages.
    f"{Path(__file__).parents[1]}{os.sep}",  # This package.
)


class _LastCall(NamedTuple):
    """The version of a class at the last call that used it, and the values that its methods could read after it."""

    version: int
    values: list[Hashable]


_last_calls: weakref.WeakKeyDictionary[type, _LastCall] = weakref.WeakKeyDictionary()
_new_versions = itertools.count()


@functools.lru_cache(maxsize=256)  # More than the classes of the package.
def is_users_class(kind: type) -> bool:
    """Return whether a class is a record that was defined outside the package."""
    return issubclass(kind, Record) and not kind.__module__.startswith("jaxlogit.")


@contextlib.contextmanager
def versions_of(classes: Iterable[type]) -> Iterator[tuple[int, ...]]:
    """Yield a version number for each class, which is new if the values that its methods read have changed.

    The kernel should run inside the `with` block. The values are recorded when the block ends, so what the methods
    themselves change, such as a count of their calls, does not make a new version.
    """
    versions = {}
    for kind in classes:
        last = _last_calls.get(kind)
        if last is not None and last.values == _reachable_values(kind):
            versions[kind] = last.version
        else:
            versions[kind] = next(_new_versions)
    try:
        yield tuple(versions.values())
    finally:
        _last_calls.update({kind: _LastCall(version, _reachable_values(kind)) for kind, version in versions.items()})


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


def _reachable_values(kind: type) -> list[Hashable]:
    """Describe all that the methods and attributes of a user's class can reach, as a list that can be compared.

    Numbers, arrays and text are described by their contents, functions by their code, and other objects by their type
    and their parts.
    """
    found: list[Hashable] = []
    visited: dict[tuple[int, frozenset[str]], Any] = {}  # It holds the objects, so that no other takes their ids.

    def visit(value: Any, names: frozenset[str], *, is_method: bool = False) -> None:
        """Add a value and what it leads to.

        Args:
            value: The object to describe.
            names: The names in the code of the function that reached it. Only attributes of these names can be read.
            is_method: Whether it is a member of the class. Its code is then followed even in an installed package.
        """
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
            if is_method or not value.__code__.co_filename.startswith(_LIBRARY_FOLDERS):
                own_names = _names_in(value.__code__)
                for variable in _variables_of(value, own_names):
                    visit(variable, frozenset(own_names))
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
    wanted = names | {"__wrapped__"}  # A decorator such as `jax.jit` keeps the original function there.
    return [attributes[name] for name in sorted(attributes.keys() & wanted)]
