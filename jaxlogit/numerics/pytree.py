"""Immutable pytree records whose tuning constants know their range."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .status import FitError, valid_or

type Fact = Any  # A bool that a class states about itself, and that a subclass may compute in a property.
_CALL = "_call"  # It is no field, so that another spelling compiles nothing.


def static(**options: Any) -> Any:
    """A field that is part of the tree's structure: changing it compiles again."""
    return dataclasses.field(metadata={"static": True}, **options)


def tuning(low: float, high: float = math.inf, *, ends: str = "()", vector: bool = False, **options: Any) -> Any:
    """A scalar leaf, or with `vector` one or many, that must lie between `low` and `high`; `ends` are brackets."""
    return dataclasses.field(metadata={"range": (low, high, ends), "vector": vector}, **options)


def _within(value: Any, low: float, high: float, ends: str) -> Any:
    above = value >= low if ends[0] == "[" else value > low
    return above & (value <= high if ends[1] == "]" else value < high)


def _public(names: Iterable[str], listed: tuple[str, ...] | None) -> list[str]:
    """Return those of a record's attributes that are meant for users: the `listed` ones, if there is a list."""
    if listed is None:
        return [name for name in names if name not in ("described", "from_fields", "set_fields")]
    return [name for name in names if name in listed or name.startswith("__")]


class _RecordType(type):
    """The type of record classes. It keeps their inner workings out of `help` and of tab completion."""

    _listed: tuple[str, ...] | None = None

    def __dir__(cls) -> list[str]:
        return _public(super().__dir__(), cls._listed)


@dataclass_transform(frozen_default=True, field_specifiers=(static, tuning, dataclasses.field))
class Record(metaclass=_RecordType):
    """Base of frozen dataclasses that are pytrees. JAX rebuilds them without validation.

    A class that users see names their attributes, as in `class Fit(Record, public=("params", "predict"))`.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _tuned: ClassVar[list[Any]]
    _defaults: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, public: tuple[str, ...] | None = None) -> None:
        super().__init_subclass__()
        if public is not None:
            cls._listed = public
        # The other methods are written once, below. Generated for each class, they would be a third of the import.
        dataclasses.dataclass(eq=False, repr=False, init="__init__" not in vars(cls))(cls)
        # The `__replace__` of a dataclass passes the fields to `__init__`, which may take other arguments.
        cls.__replace__ = cls.replace  # type: ignore[attr-defined]
        fields = dataclasses.fields(cls)
        if cls._listed is not None and not cls.__module__.startswith("jaxlogit."):  # A user's subclass adds its own.
            cls._listed = *cls._listed, *vars(cls), *cls.__annotations__
        cls._tuned = [f for f in fields if "range" in f.metadata]
        cls._defaults = {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}
        fixed = [f.name for f in fields if "static" in f.metadata]
        leaves = [f.name for f in fields if "static" not in f.metadata]

        def flatten(record: Record) -> tuple[list[Any], tuple[Any, ...]]:
            values = vars(record)
            return [values[name] for name in leaves], tuple(values[name] for name in fixed)

        def flatten_with_keys(record: Record) -> tuple[list[Any], tuple[Any, ...]]:
            children, aux = flatten(record)
            return list(zip(map(jax.tree_util.GetAttrKey, leaves), children, strict=True)), aux

        def unflatten(aux: tuple[Any, ...], children: Any) -> Record:
            record = object.__new__(cls)
            vars(record).update(zip(leaves + fixed, (*children, *aux), strict=True))
            return record

        # Unlike `register_dataclass`, this rebuilds a record without `__init__`, which validates a user's input.
        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise dataclasses.FrozenInstanceError(f"{name} cannot be changed. Make a copy with replace().")
        vars(self)[name] = value

    def __dir__(self) -> list[str]:
        return _public(super().__dir__(), type(self)._listed)

    def __repr__(self) -> str:
        return vars(self).get(_CALL) or self.described()

    def described(self) -> str:
        shown = (f"{field.name}={getattr(self, field.name)!r}" for field in dataclasses.fields(self) if field.repr)
        return f"{type(self).__name__}({', '.join(shown)})"

    def __post_init__(self) -> None:
        for field in self._tuned:
            value = getattr(self, field.name)
            if isinstance(value, jax.core.Tracer) or (value is None and field.default is None):
                continue
            low, high, ends = field.metadata["range"]
            number = np.asarray(value)
            if number.dtype.kind not in "iuf" or not _within(number, low, high, ends).all():
                interval = f"{ends[0]}{low:g}, {high:g}{ends[1]}"
                raise FitError(f"{field.name} must be a number in {interval}, not {value!r}.")
            if isinstance(value, np.ndarray | list | tuple):
                vars(self)[field.name] = np.array(value, float)  # The caller may reuse the array.

    def set_fields(self, **values: Any) -> None:
        """For a subclass's own `__init__`. The other fields get their defaults."""
        vars(self).update(self._defaults, **values)

    @classmethod
    def from_fields(cls, **values: Any) -> Self:
        """A record made without its `__init__`."""
        record = object.__new__(cls)
        record.set_fields(**values)
        return record

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed, as `copy.replace` does. An unknown name raises `TypeError`."""
        if unknown := changes.keys() - self.__dataclass_fields__.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)!r}.")
        record = object.__new__(type(self))
        vars(record).update(vars(self), **changes)
        vars(record).pop(_CALL, None)
        return record


def repr_as_call[**P, R: Record](factory: Callable[P, R]) -> Callable[P, R]:
    """Make a factory's result print as the call that made it, until it is changed or rebuilt by JAX."""

    def shown(value: Any) -> str:
        return getattr(value, "__name__", None) or " ".join(repr(value).split())

    @functools.wraps(factory)
    def call(*args: P.args, **options: P.kwargs) -> R:
        record = factory(*args, **options)
        arguments = [*map(shown, args), *(f"{name}={shown(value)}" for name, value in options.items())]
        vars(record)[_CALL] = f"{factory.__name__}({', '.join(arguments)})"
        return record

    return call


class SettingRecord(Record):
    """A record that holds constants and not data, so its arrays do not choose the precision of a call."""


def checked_constants[R: Record](record: R) -> tuple[R, Array]:
    """Check traced tuning constants: the record with harmless stand-ins, and whether all were valid."""
    ok, changes = jnp.array(True), dict[str, Any]()
    for field in record.__dataclass_fields__.values():
        value = getattr(record, field.name)
        if isinstance(value, Record):
            changes[field.name], valid = checked_constants(value)
            ok &= valid
        elif isinstance(value, tuple) and value and isinstance(value[0], Record):
            changes[field.name], each = zip(*map(checked_constants, value), strict=True)
            ok &= jnp.stack(each).all()
        elif "range" in field.metadata and value is not None:
            if jnp.ndim(value) > field.metadata["vector"]:
                raise FitError(f"{field.name} has too many axes. Use jax.vmap for several values.")
            low, high, ends = field.metadata["range"]
            valid = jnp.all(_within(value, low, high, ends))
            changes[field.name] = valid_or(valid, value, (low + min(high, low + 2)) / 2)
            ok &= valid
    return record.replace(**changes), ok


def same_shapes(first: Any, second: Any) -> bool:
    def layout(tree: Any) -> Any:
        return jax.tree.structure(tree), [np.shape(leaf) for leaf in jax.tree.leaves(tree)]

    return layout(first) == layout(second)
