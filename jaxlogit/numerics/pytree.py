"""`Record`, the base of the package's estimators, distributions and results: a frozen dataclass that is a pytree.

A record has three kinds of field:

- A plain field is a child in the pytree, so JAX traces, batches and differentiates the arrays in it.
- A `tuning` field is such a child too. It holds a tuning constant, and knows the range in which that must lie.
- A `static` field is part of the tree's structure, so a new value compiles a new program.

A concrete tuning constant is checked when its record is made, and a bad one raises `FitError`. A traced one cannot
raise, so compiled code calls `checked_constants`, and turns its answer into a status.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .status import FitError, valid_or

# The type of a bool that a class states about itself. It is `Any`, so that a subclass may compute it in a property.
type Fact = Any

# The attribute in which `repr_as_call` keeps its text. It is not a field, so that another spelling of the same call
# compiles nothing.
_CALL_TEXT = "_call"
_INTERNAL_METHODS = ("described", "from_fields", "set_fields")  # Those of `Record` that users never need.


def static(**options: Any) -> Any:
    """Declare a field that JAX does not trace, in a subclass of one of the classes in `jaxlogit.extend`.

    Use it for a string, or for a number that sets a shape or steers Python's control flow. The value must be hashable.
    It is part of the pytree's structure, so each new value compiles the program again.

    Args:
        **options: Passed on to `dataclasses.field`, such as `default`.

    Returns:
        A field of a dataclass.

    Example:
        >>> class Polynomial(jaxlogit.extend.Weighting):
        ...     level: float = jaxlogit.extend.tuning(0, 1)
        ...     degree: int = jaxlogit.extend.static(default=2)
        >>> jax.tree.leaves(Polynomial(0.99, degree=3))
        [0.99]
    """
    return dataclasses.field(metadata={"static": True}, **options)


def tuning(low: float, high: float = math.inf, *, ends: str = "()", vector: bool = False, **options: Any) -> Any:
    """Declare a tuning constant and its range, in a subclass of one of the classes in `jaxlogit.extend`.

    The constant is traced, so it can be differentiated and batched, and a new value compiles nothing. A value outside
    the range raises `FitError` when the object is made. If it is traced, the fit fails with `Status.OUT_OF_RANGE`.

    Args:
        low: The lower end of the range.
        high: The upper end of the range.
        ends: The brackets of the interval: "()", "[)", "(]" or "[]". A square one includes its end.
        vector: Whether the field may hold a vector of such numbers as well as a single one.
        **options: Passed on to `dataclasses.field`, such as `default`. With `default=None`, None is valid too.

    Returns:
        A field of a dataclass.

    Example:
        >>> class Triangle(jaxlogit.extend.Weighting):
        ...     level: float = jaxlogit.extend.tuning(0, 1, default=0.975)
        >>> Triangle()
        Triangle(level=0.975)
        >>> try:
        ...     Triangle(1.5)
        ... except jaxlogit.FitError as error:
        ...     print(error)
        level must be a number in (0, 1), not 1.5.
    """
    return dataclasses.field(metadata={"range": _Range(low, high, ends), "vector": vector}, **options)


class _Range(NamedTuple):
    """The interval in which a tuning constant must lie."""

    low: float
    high: float
    brackets: str

    def contains(self, value: Any) -> Any:
        """Test each number of a NumPy or JAX array."""
        above_low = value >= self.low if self.brackets[0] == "[" else value > self.low
        below_high = value <= self.high if self.brackets[1] == "]" else value < self.high
        return above_low & below_high

    @property
    def valid_value(self) -> float:
        """A number inside the interval: its middle, or `low + 1` if that is less."""
        return (self.low + min(self.high, self.low + 2)) / 2

    def __str__(self) -> str:
        return f"{self.brackets[0]}{self.low:g}, {self.high:g}{self.brackets[1]}"


def _names_for_users(names: Iterable[str], public: tuple[str, ...] | None) -> list[str]:
    """Filter the attribute names of a record for `dir`. If its class lists `public` ones, the others are hidden."""
    if public is None:
        return [name for name in names if name not in _INTERNAL_METHODS]
    return [name for name in names if name in public or name.startswith("__")]


class _RecordType(type):
    """The metaclass of records. It keeps their inner workings out of `help` and of tab completion."""

    _public_names: tuple[str, ...] | None = None

    def __dir__(cls) -> list[str]:
        return _names_for_users(super().__dir__(), cls._public_names)


@dataclass_transform(frozen_default=True, field_specifiers=(static, tuning, dataclasses.field))
class Record(metaclass=_RecordType):
    """The base of frozen dataclasses that are pytrees. A subclass needs no decorator.

    A subclass may define its own `__init__`, which then calls `set_fields`. JAX rebuilds a record without calling
    `__init__`, so nothing is validated then.

    A class that users see lists what `help` should show, as in `class Fit(Record, public=("params", "predict"))`.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _tuning_fields: ClassVar[list[dataclasses.Field[Any]]]
    _defaults: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, public: tuple[str, ...] | None = None) -> None:
        super().__init_subclass__()
        if public is not None:
            cls._public_names = public
        # Only `__init__` is generated. The methods that print and freeze a record are written once, below, since
        # generating them for each class would take a third of the time to import the package.
        has_own_init = "__init__" in vars(cls)
        dataclasses.dataclass(eq=False, repr=False, init=not has_own_init)(cls)
        # The `__replace__` of a dataclass passes the fields to `__init__`, which may take other arguments.
        cls.__replace__ = cls.replace  # type: ignore[attr-defined]

        is_users_subclass = not cls.__module__.startswith("jaxlogit.")
        if cls._public_names is not None and is_users_subclass:  # All that a user adds is shown too.
            cls._public_names = (*cls._public_names, *vars(cls), *cls.__annotations__)

        fields = dataclasses.fields(cls)
        cls._tuning_fields = [field for field in fields if "range" in field.metadata]
        cls._defaults = {field.name: field.default for field in fields if field.default is not dataclasses.MISSING}
        _register_as_pytree(cls)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):  # Each attribute may be set once, which lets `__init__` work.
            raise dataclasses.FrozenInstanceError(f"{name} cannot be changed. Make a copy with replace().")
        vars(self)[name] = value

    def __dir__(self) -> list[str]:
        return _names_for_users(super().__dir__(), type(self)._public_names)

    def __repr__(self) -> str:
        return vars(self).get(_CALL_TEXT) or self.described()

    def described(self) -> str:
        """Return the class's name and its fields. This is the `repr`, unless `repr_as_call` has given it another."""
        shown = (f"{field.name}={getattr(self, field.name)!r}" for field in dataclasses.fields(self) if field.repr)
        return f"{type(self).__name__}({', '.join(shown)})"

    def __post_init__(self) -> None:
        """Raise `FitError` if a tuning constant that is not traced lies outside its range."""
        for field in self._tuning_fields:
            value = getattr(self, field.name)
            is_omitted = value is None and field.default is None
            if is_omitted or isinstance(value, jax.core.Tracer):
                continue
            allowed = field.metadata["range"]
            numbers = np.asarray(value)
            if numbers.dtype.kind not in "iuf" or not allowed.contains(numbers).all():
                raise FitError(f"{field.name} must be a number in {allowed}, not {value!r}.")
            if isinstance(value, np.ndarray) or (numbers.ndim and not isinstance(value, Array)):
                vars(self)[field.name] = np.array(value, float)  # A copy, since the caller may reuse the array.

    def set_fields(self, **values: Any) -> None:
        """Set these fields, and give the others their defaults. A subclass's own `__init__` calls this."""
        vars(self).update(self._defaults, **values)

    @classmethod
    def from_fields(cls, **values: Any) -> Self:
        """Make a record from the values of its fields, without calling `__init__` or checking them."""
        record = object.__new__(cls)
        record.set_fields(**values)
        return record

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed, as `copy.replace` does.

        Args:
            **changes: The new values, by the names of their fields. They are stored as they are given.

        Returns:
            A new object of the same class.

        Raises:
            TypeError: If a name is not that of a field.

        Example:
            >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
            >>> print(model.replace(prior1=0.3).prior1)
            0.3
        """
        if unknown := changes.keys() - self.__dataclass_fields__.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)!r}.")
        record = object.__new__(type(self))
        vars(record).update(vars(self), **changes)
        vars(record).pop(_CALL_TEXT, None)
        return record


def _register_as_pytree(cls: type[Record]) -> None:
    """Tell JAX how to take a record apart and rebuild it.

    Unlike `jax.tree_util.register_dataclass`, this rebuilds it without `__init__`, which validates a user's input.
    """
    fields = dataclasses.fields(cls)
    static_names = [field.name for field in fields if "static" in field.metadata]
    child_names = [field.name for field in fields if "static" not in field.metadata]

    def flatten(record: Record) -> tuple[list[Any], tuple[Any, ...]]:
        values = vars(record)
        return [values[name] for name in child_names], tuple(values[name] for name in static_names)

    def flatten_with_keys(record: Record) -> tuple[list[Any], tuple[Any, ...]]:
        children, static_values = flatten(record)
        keys = map(jax.tree_util.GetAttrKey, child_names)
        return list(zip(keys, children, strict=True)), static_values

    def unflatten(static_values: tuple[Any, ...], children: Iterable[Any]) -> Record:
        record = object.__new__(cls)
        vars(record).update(zip(child_names + static_names, (*children, *static_values), strict=True))
        return record

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)


def repr_as_call[**P, R: Record](factory: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function that makes a record, so that the record prints as the call that made it, such as `by(c=1)`.

    A copy from `replace`, or one that JAX has rebuilt, prints its fields again.
    """

    def as_text(value: Any) -> str:
        """Return a function's name, or any other value's `repr` on one line."""
        return getattr(value, "__name__", None) or " ".join(repr(value).split())

    @functools.wraps(factory)
    def call(*args: P.args, **options: P.kwargs) -> R:
        record = factory(*args, **options)
        arguments = [as_text(value) for value in args]
        arguments += [f"{name}={as_text(value)}" for name, value in options.items()]
        vars(record)[_CALL_TEXT] = f"{factory.__name__}({', '.join(arguments)})"
        return record

    return call


class SettingRecord(Record):
    """A record of settings, such as an estimator, as opposed to data.

    JAX arrays among a call's data make it compute in their precision, where it would otherwise use float64. Those in a
    setting do not.
    """


def checked_constants[R: Record](record: R) -> tuple[R, Array]:
    """Check the tuning constants of a record and of the records inside it, in compiled code.

    Returns:
        The record with a harmless value in place of each constant that is out of range, and whether all were in range.

    Raises:
        FitError: If a constant has more axes than its field allows.
    """
    all_valid = jnp.array(True)
    changes: dict[str, Any] = {}
    for field in record.__dataclass_fields__.values():
        value = getattr(record, field.name)
        if isinstance(value, Record):
            changes[field.name], valid = checked_constants(value)
            all_valid &= valid
        elif isinstance(value, tuple) and value and isinstance(value[0], Record):
            changes[field.name], each_valid = zip(*map(checked_constants, value), strict=True)
            all_valid &= jnp.stack(each_valid).all()
        elif "range" in field.metadata and value is not None:
            most_axes = 1 if field.metadata["vector"] else 0
            if jnp.ndim(value) > most_axes:
                raise FitError(f"{field.name} has too many axes. Use jax.vmap for several values.")
            allowed = field.metadata["range"]
            valid = jnp.all(allowed.contains(value))
            changes[field.name] = valid_or(valid, value, allowed.valid_value)
            all_valid &= valid
    return record.replace(**changes), all_valid


def same_shapes(first: Any, second: Any) -> bool:
    """Return whether two pytrees have the same structure, and leaves of the same shapes."""

    def layout(tree: Any) -> Any:
        return jax.tree.structure(tree), [np.shape(leaf) for leaf in jax.tree.leaves(tree)]

    return layout(first) == layout(second)
