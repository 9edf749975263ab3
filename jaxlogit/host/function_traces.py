"""Tracing a user's functions at every call, so that a compiled program uses the current values of their variables.

`boundary.run` compiles a kernel, whose arguments may hold a user's functions. Tracing one of those takes about a
millisecond, and splits it into a form, which is its list of operations, and constants, which are the numbers that it
read (see `traced_form.py`). The forms select the compiled program, and the constants are passed to it as arguments. So
a changed variable changes the result, but usually compiles nothing.

A function can only be traced for given types of its arguments, here called a signature, and only the kernel knows with
which signatures it calls the function. So the first call of a kernel starts with a dry run, which traces the kernel
without compiling it, and notes those signatures. Later calls look them up.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax

from ..numerics.pytree import static
from ..numerics.status import FitError
from .traced_form import TracedForm, contents, trace
from .user_functions import Placeholder, UserFunction, functions_in, with_functions, with_placeholders


class _Signature(NamedTuple):
    """One way in which a kernel calls one of the user's functions."""

    function_index: int
    structure: Any  # The tree structure of `(args, kwargs)`.
    types: tuple[Any, ...]  # The JAX type of each leaf of the arguments.
    mesh: Any  # The device mesh that is in force at the call.

    @classmethod
    def of(cls, function_index: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[_Signature, list[Any]]:
        """Return the signature of a call, and the leaves of its arguments."""
        leaves, structure = jax.tree.flatten(with_placeholders((args, kwargs)))
        types = tuple(map(jax.typeof, leaves))
        return cls(function_index, structure, types, jax.sharding.get_abstract_mesh()), leaves


class _Trace(NamedTuple):
    """One function, traced with one signature."""

    form: TracedForm
    constants: list[Any]


class _TracedFunction(Placeholder):
    """What a compiled kernel gets in place of a function: a form and its constants for each of its signatures.

    The forms are part of this pytree's structure, and the constants are its leaves.
    """

    signatures: tuple[_Signature, ...] = static()
    forms: tuple[TracedForm, ...] = static()
    constants: list[list[Any]]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        signature, leaves = _Signature.of(self.index, args, kwargs)
        position = self.signatures.index(signature)
        return self.forms[position].evaluate(self.constants[position], leaves)


class _RecordingFunction(Placeholder):
    """What a kernel gets in place of a function in a dry run. Each call with a new signature adds to `traces`."""

    traces: FunctionTraces = static()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        signature, leaves = _Signature.of(self.index, args, kwargs)
        form, constants = self.traces.trace_once(signature)
        return form.evaluate(constants, leaves)


@functools.lru_cache(maxsize=512)  # More than the programs that are kept.
def _next_signature_table(call: Hashable) -> dict[tuple[Hashable, ...], _Signature | None]:
    """Return the table of what the dry runs of this call have found. It starts empty, and the caller adds to it.

    A plain list of signatures would not do. A kernel may pass one function's result to another, so if a changed
    variable changes the shape of that result, the later signatures change too. The table therefore maps the result
    types of all the traces so far to the signature that the kernel uses next, or to None if it uses no more.
    """
    return {}


class FunctionTraces:
    """The traces of the user's functions for one call of a kernel.

    Call `trace_all` first. Then `forms` gives the key of the program, `traced_functions` its arguments, and `snapshots`
    the functions to put into its result.
    """

    def __init__(self, functions: Sequence[UserFunction]) -> None:
        self._functions = functions
        self._traces: dict[_Signature, _Trace] = {}  # In the order in which the kernel first uses them.

    def trace_all(self, call: Hashable, dry_run: Callable[[list[Any]], Any]) -> None:
        """Trace each function with every signature with which the kernel calls it.

        Tracing the kernel is slow, so the signatures are taken from earlier dry runs if possible. A new dry run is
        needed only the first time, or if a function returns other shapes or dtypes than it has before.

        Args:
            call: Identifies the kernel, and the types of all its arguments other than the functions.
            dry_run: Takes one stand-in for each function, and traces the kernel with them.
        """
        next_signatures = _next_signature_table(call)
        if self._trace_known_signatures(next_signatures):
            return

        dry_run([_RecordingFunction(index, self) for index in range(len(self._functions))])

        # For later calls, note which signature followed the first 0, 1, 2, ... results, and that none followed them
        # all.
        result_types = self._result_types()
        for count, signature in enumerate([*self._traces, None]):
            next_signatures[result_types[:count]] = signature

    def _trace_known_signatures(self, next_signatures: dict[tuple[Hashable, ...], _Signature | None]) -> bool:
        """Trace one signature after another as the table gives them, and return whether it led to the end."""
        while (result_types := self._result_types()) in next_signatures:
            signature = next_signatures[result_types]
            if signature is None:
                return True
            self.trace_once(signature)
        return False

    def _result_types(self) -> tuple[Hashable, ...]:
        return tuple(form.result_type for form in self.forms())

    def trace_once(self, signature: _Signature) -> _Trace:
        """Return the trace of a function with this signature, and make it first if there is none yet."""
        if signature not in self._traces:
            self._traces[signature] = self._trace(signature)
        return self._traces[signature]

    def _trace(self, signature: _Signature) -> _Trace:
        """Trace a function, and turn the usual mistakes in a user's code into a `FitError` that explains them."""
        function = self._functions[signature.function_index]

        def function_of_leaves(*leaves: Any) -> Any:
            # The arguments may themselves hold some of the user's functions.
            args, kwargs = with_functions(signature.structure.unflatten(leaves), self._functions)
            return function(*args, **kwargs)

        try:
            with jax.sharding.use_abstract_mesh(signature.mesh):
                return _Trace(*trace(function_of_leaves, signature.types))
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise FitError(
                f"Your function {function} is differentiated by JAX. Write it with jax.numpy, not NumPy or math, and "
                "with jax.numpy.where in place of an `if` on its arguments."
            ) from error
        except (TypeError, IndexError, KeyError, AttributeError) as error:
            argument_shapes, _ = signature.structure.unflatten([leaf_type.shape for leaf_type in signature.types])
            shapes = ", ".join(map(str, argument_shapes))
            raise FitError(f"Your function {function} fails on arguments of shapes {shapes}: {error}") from error

    def _traces_of(self, index: int) -> dict[_Signature, _Trace]:
        """Return the traces of the function with this index."""
        return {signature: traced for signature, traced in self._traces.items() if signature.function_index == index}

    def forms(self) -> tuple[TracedForm, ...]:
        """Return the forms of all the traces so far."""
        return tuple(traced.form for traced in self._traces.values())

    def traced_functions(self) -> list[_TracedFunction]:
        """Return what the compiled kernel gets in place of each function."""
        functions = []
        for index in range(len(self._functions)):
            traces = self._traces_of(index)
            forms = tuple(traced.form for traced in traces.values())
            constants = [traced.constants for traced in traces.values()]
            functions.append(_TracedFunction(index, tuple(traces), forms, constants))
        return functions

    def snapshots(self) -> list[UserFunction]:
        """Return a copy of each function that keeps the current values of its variables, for a result to hold."""
        return [self._snapshot(index) for index in range(len(self._functions))]

    def _snapshot(self, index: int) -> UserFunction:
        wrapped = self._functions[index]
        if isinstance(wrapped.function, _Snapshot):
            return wrapped
        traces = self._traces_of(index)
        if any(any(traced.form.is_tracer) for traced in traces.values()):
            return wrapped  # It closes over a tracer, which must not outlive its transformation.
        renumbered = {signature._replace(function_index=0): traced for signature, traced in traces.items()}
        return UserFunction(_Snapshot(wrapped.function, renumbered))


class _Snapshot:
    """A function with the values that its variables had in one call, so that a fit's predictions never change later.

    It holds the traces from that call, whose signatures all have the function index 0. For any other signature, such as
    another precision, it has to call the function itself. It refuses to if the variables have changed since.
    """

    def __init__(self, function: Callable[..., Any], traces: dict[_Signature, _Trace]) -> None:
        self.__name__ = getattr(function, "__name__", repr(function))
        self._function = function
        self._traces = traces
        # The settings under which the traces were made, so that they can be made again for comparison.
        self._has_float64 = jax.config.jax_enable_x64
        self._matmul_precision = jax.config.jax_default_matmul_precision

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        signature, leaves = _Signature.of(0, args, kwargs)
        if signature not in self._traces:
            self._require_unchanged()
            return self._function(*args, **kwargs)
        form, constants = self._traces[signature]
        return form.evaluate(constants, leaves)

    def _require_unchanged(self) -> None:
        """Make the first of the stored traces again, and raise `FitError` if it comes out differently."""
        if not self._traces:
            return
        signature, old = next(iter(self._traces.items()))
        if functions_in(signature.structure.unflatten(signature.types)):
            return  # Its arguments held other functions of that call, which are gone, so it cannot be made again.
        with (
            jax.core.eval_context(),
            jax.enable_x64(self._has_float64),
            jax.default_matmul_precision(self._matmul_precision),
        ):
            new = FunctionTraces([UserFunction(self._function)]).trace_once(signature)
        same_constants = list(map(contents, new.constants)) == list(map(contents, old.constants))
        if not same_constants or str(new.form.jaxpr) != str(old.form.jaxpr):
            raise FitError(
                f"The values that your function {self.__name__} reads have changed since the fit, which kept the old "
                "ones only in its own precision. Use the fit with the kind of arrays that it was made from, or refit."
            )

    def _forms_and_values(self) -> list[Hashable]:
        return [(form, *map(contents, constants)) for form, constants in self._traces.values()]

    def __eq__(self, other: object) -> bool:
        """Compare by value, so that fits with equal functions have one tree structure, and JAX can stack them."""
        return isinstance(other, _Snapshot) and self._forms_and_values() == other._forms_and_values()

    def __hash__(self) -> int:
        return hash(tuple(self._traces))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Snapshot, (self._function, {})  # A trace cannot be pickled, so only the function is.
