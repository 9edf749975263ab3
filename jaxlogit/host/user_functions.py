"""A user's functions inside compiled programs.

`jax.jit` would compile a function once, with the values that its variables had then. Here it is traced again at every
call, which takes about a millisecond. Its `TracedForm` selects the program, and its constants are passed to it.

Only the kernel knows at which types it calls a function. So its first call starts with a rehearsal, which traces the
kernel without compiling it and notes those types.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
from jax.tree_util import Partial

from ..numerics.pytree import Record, static
from ..numerics.status import FitError
from .traced_form import TracedForm, contents, trace


class UserFunction(Record):
    """A user's function as a pytree without leaves. `boundary.run` hands its kernel a `_TracedFunction`."""

    function: Callable[..., Any] = static()

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", repr(self.function))

    def __call__(self, *args: Any, **named: Any) -> Any:
        return self.function(*args, **named)


def wrap_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a callable so that it can be a field of a record, or an argument of `boundary.run`.

    The arguments of a `Partial` and the owner of a record's method stay leaves, for JAX to batch and differentiate.
    """
    if not callable(function):
        raise FitError(f"Expected a function, not {function!r}.")
    if isinstance(function, Record):
        return function
    if isinstance(function, Partial):
        return Partial(_apply, wrap_function(function.func), *function.args, **function.keywords)
    if isinstance(owner := getattr(function, "__self__", None), Record):
        return Partial(_apply, wrap_function(function.__func__), owner)  # type: ignore[attr-defined]
    return Partial(function) if _is_ours(function) else UserFunction(function)


def _is_ours(function: Callable[..., Any]) -> bool:
    """Whether the package defines the function. Those read no variables, so they need not be traced again."""
    return (getattr(function, "__module__", None) or "").startswith("jaxlogit.")


def _apply(function: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
    return function(*args, **named)


def wrap_family[T](family: Callable[[Any], T], example: Any) -> Callable[[Any], T]:
    """Wrap a function whose result is a pytree that may hold functions, like that at the argument `example`.

    A trace cannot return a function that closes over its argument. So each such function becomes one of that argument
    as well as of its own.
    """

    def parts(argument: Any) -> list[Any]:
        return jax.tree.leaves(family(argument), is_leaf=is_function)

    def arrays(argument: Any) -> list[Any]:
        return [None if is_function(part) else part for part in parts(argument)]

    def inner(position: int) -> UserFunction:
        return UserFunction(lambda argument, *args, **named: parts(argument)[position](*args, **named))

    if not callable(family) or _is_ours(family):
        return wrap_function(family)
    leaves, structure = jax.tree.flatten(family(example), is_leaf=is_function)
    functions = [inner(position) if is_function(leaf) else None for position, leaf in enumerate(leaves)]
    return _Family(structure, UserFunction(functools.wraps(family)(arrays)), functions)


class _Family(Record):
    structure: Any = static()
    arrays: Callable[[Any], list[Any]]  # It gives the leaves, with None for each function.
    functions: list[Any]  # The other way round.

    def __call__(self, argument: Any) -> Any:
        pairs = zip(self.arrays(argument), self.functions, strict=True)
        leaves = [array if function is None else Partial(_apply, function, argument) for array, function in pairs]
        return self.structure.unflatten(leaves)


class _Place(Record):
    """Stands for one of a call's functions, by its position among them."""

    index: int = static()


def _is_place(node: Any) -> bool:
    return isinstance(node, _Place)


def is_function(node: Any) -> bool:
    """Whether a node of a pytree is a user's function, or what a kernel has in its place."""
    return isinstance(node, UserFunction | _Place)


class _Signature(NamedTuple):
    """How a kernel calls one of the functions."""

    function: int  # Its position.
    structure: Any  # That of the positional and the named arguments.
    types: tuple[Any, ...]
    mesh: Any

    @classmethod
    def of(cls, function: int, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[_Signature, list[Any]]:
        """Return the signature of a call, and the leaves of its arguments."""
        leaves, structure = jax.tree.flatten(with_places((args, named)))
        types = tuple(map(jax.typeof, leaves))
        return cls(function, structure, types, jax.sharding.get_abstract_mesh()), leaves


class _TracedFunction(_Place):
    """A function as a kernel gets it: a form and constants for each signature at which it is called."""

    signatures: tuple[_Signature, ...] = static()
    forms: tuple[TracedForm, ...] = static()
    constants: list[list[Any]]

    def __call__(self, *args: Any, **named: Any) -> Any:
        signature, leaves = _Signature.of(self.index, args, named)
        position = self.signatures.index(signature)
        return self.forms[position].evaluate(self.constants[position], leaves)


class _RehearsedFunction(_Place):
    """A function as a kernel gets it in a rehearsal. Each call at a new signature adds a trace to the `reading`."""

    reading: FunctionTraces = static()

    def __call__(self, *args: Any, **named: Any) -> Any:
        signature, leaves = _Signature.of(self.index, args, named)
        form, constants = self.reading.at(signature)
        return form.evaluate(constants, leaves)


def with_places[T](tree: T) -> T:
    """Replace each traced function in a kernel's values by its position, which `with_functions` undoes."""
    return jax.tree.map(lambda node: _Place(node.index) if _is_place(node) else node, tree, is_leaf=_is_place)


def with_functions[T](tree: T, functions: Sequence[UserFunction]) -> T:
    """Put functions in the places that `with_places` left."""
    return jax.tree.map(lambda node: functions[node.index] if _is_place(node) else node, tree, is_leaf=_is_place)


def functions_in(tree: Any) -> tuple[Any, ...]:
    """Return the user's functions that a pytree holds."""
    return tuple(filter(is_function, jax.tree.leaves(tree, is_leaf=is_function)))


def with_other_functions[T](tree: T, functions: Sequence[Any]) -> T:
    """Replace the `functions_in` a pytree by others."""
    others = iter(functions)
    return jax.tree.map(lambda node: next(others) if is_function(node) else node, tree, is_leaf=is_function)


@functools.lru_cache(maxsize=512)  # More than the programs that are kept.
def _known_signatures(call: Hashable) -> dict[tuple[Hashable, ...], _Signature | None]:
    """Return what the rehearsals of a call have found, to be added to.

    What a kernel asks of a function may depend on the shapes that came back before. So this maps the outputs of the
    traces so far to the next signature, or to None after the last.
    """
    return {}


class FunctionTraces:
    """The forms and the constants of the user's functions in one call."""

    def __init__(self, functions: Sequence[UserFunction]) -> None:
        self._functions = functions
        self._traces: dict[_Signature, tuple[TracedForm, list[Any]]] = {}

    def complete(self, call: Hashable, rehearse: Callable[[list[Any]], Any]) -> None:
        """Trace the functions at every signature that the kernel uses.

        Args:
            call: Identifies the kernel and the types of all its arguments but the functions.
            rehearse: Traces the kernel with the given stand-ins for the functions.
        """
        following = _known_signatures(call)
        while (outputs := self._outputs()) in following:
            if (signature := following[outputs]) is None:
                return
            self.at(signature)
        rehearse([_RehearsedFunction(index, self) for index in range(len(self._functions))])
        outputs = self._outputs()
        following.update({outputs[:count]: signature for count, signature in enumerate([*self._traces, None])})

    def _outputs(self) -> tuple[Hashable, ...]:
        return tuple(form.output for form in self.forms())

    def at(self, signature: _Signature) -> tuple[TracedForm, list[Any]]:
        """Return the form and the constants of a function at one signature."""
        if signature not in self._traces:
            self._traces[signature] = self._trace(signature)
        return self._traces[signature]

    def _trace(self, signature: _Signature) -> tuple[TracedForm, list[Any]]:
        function = self._functions[signature.function]

        def of_leaves(*leaves: Any) -> Any:
            args, named = with_functions(signature.structure.unflatten(leaves), self._functions)
            return function(*args, **named)

        try:
            with jax.sharding.use_abstract_mesh(signature.mesh):
                return trace(of_leaves, signature.types)
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise FitError(
                f"Your function {function} is differentiated by JAX. Write it with jax.numpy, not NumPy or math, and "
                "with jax.numpy.where in place of an `if` on its arguments."
            ) from error
        except (TypeError, IndexError, KeyError, AttributeError) as error:
            args, _ = signature.structure.unflatten([own.shape for own in signature.types])
            shapes = ", ".join(map(str, args))
            raise FitError(f"Your function {function} fails on arguments of shapes {shapes}: {error}") from error

    def forms(self) -> tuple[TracedForm, ...]:
        return tuple(form for form, _ in self._traces.values())

    def traced_functions(self) -> list[Any]:
        """Return the functions as pytrees whose structure holds their forms, and whose leaves are their constants."""

        def traced(index: int) -> _TracedFunction:
            signatures = tuple(signature for signature in self._traces if signature.function == index)
            forms = tuple(self._traces[signature][0] for signature in signatures)
            return _TracedFunction(index, signatures, forms, [self._traces[signature][1] for signature in signatures])

        return [traced(index) for index in range(len(self._functions))]

    def snapshots(self) -> list[UserFunction]:
        """Return the functions as they are now, for a result to keep. One that closes over a tracer cannot be kept."""

        def snapshot(index: int, function: UserFunction) -> UserFunction:
            traces = {key._replace(function=0): own for key, own in self._traces.items() if key.function == index}
            if isinstance(function.function, _Snapshot) or any(any(form.differentiable) for form, _ in traces.values()):
                return function
            return UserFunction(_Snapshot(function.function, traces))

        return [snapshot(index, function) for index, function in enumerate(self._functions)]


class _Snapshot:
    """A function with the values that its variables had in one call, so that a fit's predictions stay its own.

    At a signature that the call did not use, such as another precision, it is the function itself. That is refused if
    the values have changed since.
    """

    def __init__(self, function: Callable[..., Any], traces: dict[_Signature, tuple[TracedForm, list[Any]]]) -> None:
        self.__name__ = getattr(function, "__name__", repr(function))
        self._function = function
        self._traces = traces
        self._has_float64 = jax.config.jax_enable_x64
        self._matmul_precision = jax.config.jax_default_matmul_precision

    def __call__(self, *args: Any, **named: Any) -> Any:
        signature, leaves = _Signature.of(0, args, named)
        if signature not in self._traces:
            self._require_unchanged()
            return self._function(*args, **named)
        form, constants = self._traces[signature]
        return form.evaluate(constants, leaves)

    def _require_unchanged(self) -> None:
        if not self._traces:
            return
        signature, (form, constants) = next(iter(self._traces.items()))
        if any(map(is_function, jax.tree.leaves(signature.structure.unflatten(signature.types), is_leaf=is_function))):
            return  # Its arguments held other functions of that call, which are gone.
        with (
            jax.core.eval_context(),
            jax.enable_x64(self._has_float64),
            jax.default_matmul_precision(self._matmul_precision),
        ):
            form_now, constants_now = FunctionTraces([UserFunction(self._function)]).at(signature)
        same_constants = list(map(contents, constants_now)) == list(map(contents, constants))
        if not same_constants or str(form_now.jaxpr) != str(form.jaxpr):
            raise FitError(
                f"The values that your function {self.__name__} reads have changed since the fit, which kept the old "
                "ones only in its own precision. Use the fit with the kind of arrays that it was made from, or refit."
            )

    def _description(self) -> list[Hashable]:
        return [(form, *map(contents, constants)) for form, constants in self._traces.values()]

    def __eq__(self, other: object) -> bool:
        """Fits of one function and the same values have one tree structure, so JAX can stack them."""
        return isinstance(other, _Snapshot) and self._description() == other._description()

    def __hash__(self) -> int:
        return hash(tuple(self._traces))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Snapshot, (self._function, {})  # A trace cannot be pickled.
