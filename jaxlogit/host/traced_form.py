"""What a function computes, apart from the values that it reads.

Tracing splits a function into a `TracedForm`, which is its list of operations, and its constants. Two functions with
equal forms can share one compiled program, which takes the constants as arguments.
"""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, JaxprTypeError, Literal, Var, check_jaxpr, primitives, subjaxprs

# The parameters of a custom derivative that are Python closures. Each trace makes new ones, so they cannot be compared.
_DERIVATIVE_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}

_released: weakref.WeakSet[Jaxpr] = weakref.WeakSet()  # Those that `_release_arrays` has seen.


@dataclasses.dataclass(frozen=True)
class TracedForm:
    """The operations of a function at arguments of given types. Equal forms compute the same from equal constants."""

    jaxpr: Jaxpr = dataclasses.field(compare=False)  # Its inputs are the constants, and then the arguments.
    operations: Hashable
    output: Hashable  # The structure of the result, and the types of its leaves.
    structure: Any  # That of the result.
    differentiable: tuple[bool, ...]  # Whether each constant belongs to a transformation that is under way.

    def evaluate(self, constants: Sequence[Any], arguments: Sequence[Any]) -> Any:
        """Return the function's value at the leaves of its arguments."""
        # An argument's tangent of zero would turn into NaN where the derivative in it is infinite, as in `0.0 ** c`.
        constants = [
            constant if differentiable else lax.stop_gradient(constant)
            for constant, differentiable in zip(constants, self.differentiable, strict=True)
        ]
        return self.structure.unflatten(jax.core.eval_jaxpr(self.jaxpr, [], *constants, *arguments))


def trace(function: Callable[..., Any], types: Sequence[Any]) -> tuple[TracedForm, list[Any]]:
    """Call a function of arrays of the given types, and return its form and its constants as they are now."""
    # JAX remembers the trace of each function object, so it gets a new one.
    traced, result = jax.make_jaxpr(lambda *arguments: function(*arguments), return_shape=True)(*types)
    jaxpr, constants = _with_constants_as_inputs(traced)
    _release_arrays(jaxpr)
    structure = jax.tree.structure(result)
    output = structure, *jaxpr.out_avals
    differentiable = tuple(isinstance(constant, jax.core.Tracer) for constant in constants)
    return TracedForm(jaxpr, _operations(jaxpr), output, structure, differentiable), constants


def _with_constants_as_inputs(jaxpr: Jaxpr) -> tuple[Jaxpr, list[Any]]:
    """Turn the arrays and the floats that a trace holds into its first inputs, and return their values too."""
    inputs = list(jaxpr.constvars)
    values = list(jaxpr.consts)

    def as_input(atom: Any) -> Var | Literal:
        if isinstance(atom, Var) or not jnp.issubdtype(atom.aval.dtype, jnp.floating):
            return atom
        inputs.append(Var(atom.aval))
        values.append(np.asarray(atom.val, atom.aval.dtype))
        return inputs[-1]

    equations = [equation.replace(invars=[as_input(atom) for atom in equation.invars]) for equation in jaxpr.eqns]
    outputs = [as_input(atom) for atom in jaxpr.outvars]
    opened = jaxpr.replace(constvars=[], consts=[], invars=[*inputs, *jaxpr.invars], eqns=equations, outvars=outputs)
    return opened, [_plain(value) for value in _in_expected_precision(jaxpr, values)]


# JAX remembers the dtype that it gave a NumPy array for as long as any trace holds the array, and ignores that
# `jax.enable_x64` has changed since. The next three functions keep a caller's float32 traces apart from ours.


def _plain(constant: Any) -> Any:
    """Copy a NumPy constant, so that JAX forgets the dtype that it gave the caller's array."""
    return np.array(constant) if isinstance(constant, np.ndarray) else constant


def _release_arrays(jaxpr: Jaxpr) -> None:
    """Copy the constants of the jitted functions inside a trace. JAX keeps their traces, and would keep the arrays."""
    for inner in subjaxprs(jaxpr):
        if inner not in _released:
            _released.add(inner)
            inner.consts[:] = map(_plain, inner.consts)
            _release_arrays(inner)


def _in_expected_precision(jaxpr: Jaxpr, constants: list[Any]) -> list[Any]:
    """Widen the constants that an earlier float32 trace of the caller's has narrowed, if the operations expect that."""
    narrow = [isinstance(constant, np.ndarray) and constant.dtype == np.float32 for constant in constants]
    if not (jax.config.jax_enable_x64 and any(narrow)):
        return constants
    try:
        check_jaxpr(jaxpr)
    except JaxprTypeError, TypeError:
        return [np.float64(constant) if flag else constant for constant, flag in zip(constants, narrow, strict=True)]
    return constants


def _operations(jaxpr: Jaxpr, *, with_derivatives: bool = True) -> Hashable:
    """Describe a trace by a value that equals that of any other trace of the same operations on the same numbers."""
    numbers = {variable: index for index, variable in enumerate([*jaxpr.constvars, *jaxpr.invars])}

    def operand(atom: Var | Literal) -> Hashable:
        return numbers[atom] if isinstance(atom, Var) else (atom.aval, contents(atom.val))

    def parameter(value: Any) -> Hashable:
        if isinstance(value, Jaxpr):
            return _operations(value, with_derivatives=with_derivatives)
        if isinstance(value, tuple | list):
            return tuple(map(parameter, value))
        return value if isinstance(value, Hashable) else contents(value)

    def parameters(equation: JaxprEqn) -> Hashable:
        if equation.primitive is primitives.jit_p:
            return tuple(equation.params.items())  # JAX gives a jitted function the same trace every time.
        rules = _DERIVATIVE_RULES & equation.params.keys()
        plain = tuple((name, parameter(value)) for name, value in equation.params.items() if name not in rules)
        return (plain, _derivative(equation)) if rules and with_derivatives else plain

    description: list[Hashable] = [tuple(variable.aval for variable in numbers), tuple(map(contents, jaxpr.consts))]
    for equation in jaxpr.eqns:
        description.append((equation.primitive, parameters(equation), tuple(map(operand, equation.invars))))
        for variable in equation.outvars:
            numbers[variable] = len(numbers)
    return *description, tuple(map(operand, jaxpr.outvars))


def _derivative(equation: JaxprEqn) -> Hashable:
    """Describe the custom derivative of an operation, whose rule may read values that the operation does not."""
    held = equation.params["num_consts"]  # The rule gives no derivative in these first inputs.
    inputs = [Var(atom.aval) for atom in equation.invars]
    alone = equation.params["call_jaxpr"].replace(
        invars=inputs, eqns=[equation.replace(invars=[*inputs])], outvars=equation.outvars
    )

    def pulled_back(*values: Any) -> Any:
        operation = functools.partial(jax.core.eval_jaxpr, alone, alone.consts, *values[:held])
        results, pull_back = jax.vjp(operation, *values[held:])
        return pull_back(results)

    return _operations(jax.make_jaxpr(pulled_back)(*alone.in_avals), with_derivatives=False)


def contents(value: Any) -> Hashable:
    """Describe an array by its numbers."""
    if isinstance(value, jax.core.Tracer) or not isinstance(value, np.ndarray | np.generic | int | float | jax.Array):
        return object()  # It equals nothing else, so the program is compiled anew.
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    return array.dtype, array.shape, array.tobytes()
