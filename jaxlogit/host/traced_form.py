"""Splitting a function into what it computes and the values that it reads, so that functions can be compared.

`trace` turns a function into a `TracedForm`, which is its list of operations, and its constants, which are the arrays
and floats that it took from variables or from its own text. `lambda x: 2.0 * x` and `lambda x: 3.0 * x` have equal
forms and different constants. Functions with equal forms can share one compiled program, which takes the constants as
arguments.

A jaxpr is JAX's record of a trace: a list of equations, each of which applies a primitive to atoms. An atom is a
variable (`Var`) or a number (`Literal`). Jaxprs compare by identity, so `_describe` makes a value that can be compared.
"""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, JaxprTypeError, Literal, Var, check_jaxpr, primitives, subjaxprs

# The parameters of a custom derivative that are Python closures. Each trace makes new ones, so they cannot be compared.
_DERIVATIVE_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}
# A custom derivative rule may call a function with a rule of its own. The gradient of IF2 takes four derivatives of a
# loss, so it can reach rules that are nested this deep.
_HIGHEST_DERIVATIVE = 4

_already_copied: weakref.WeakSet[Jaxpr] = weakref.WeakSet()  # The jaxprs that `_copy_inner_constants` has handled.


@dataclasses.dataclass(frozen=True)
class TracedForm:
    """The operations of a function on arguments of given types. Equal forms compute the same from equal constants.

    Attributes:
        jaxpr: The trace, whose inputs are the constants and then the arguments. It is left out of comparisons.
        operations: The description of the jaxpr that is compared in its place.
        result_type: The tree structure of the result, followed by the types of its leaves.
        result_structure: That tree structure alone.
        is_tracer: For each constant, whether it belongs to a transformation that is under way. Only those that do
            have derivatives.
    """

    jaxpr: Jaxpr = dataclasses.field(compare=False)
    operations: Hashable
    result_type: Hashable
    result_structure: Any
    is_tracer: tuple[bool, ...]

    def evaluate(self, constants: Sequence[Any], arguments: Sequence[Any]) -> Any:
        """Return the function's result, given its constants and the leaves of its arguments."""
        # As an input of the program, a constant would get a tangent of zero. That turns into NaN where the derivative
        # in the constant is infinite, as that in the base of `0.0 ** c` is.
        constants = [
            constant if is_tracer else lax.stop_gradient(constant)
            for constant, is_tracer in zip(constants, self.is_tracer, strict=True)
        ]
        leaves = jax.core.eval_jaxpr(self.jaxpr, [], *constants, *arguments)
        return self.result_structure.unflatten(leaves)

    def written_out(self) -> Hashable:
        """Describe the operations without relying on the identity of any object, as another process needs."""
        return _describe(self.jaxpr, derivatives=_HIGHEST_DERIVATIVE, enter_jits=True)


def trace(function: Callable[..., Any], types: Sequence[Any]) -> tuple[TracedForm, list[Any]]:
    """Trace a function of arrays of the given types, and return its form and the current values of its constants."""
    # JAX remembers the trace of each function object, so it is given a new one.
    original, result = jax.make_jaxpr(lambda *arguments: function(*arguments), return_shape=True)(*types)
    jaxpr, constants = _with_constants_as_inputs(original)
    _copy_inner_constants(jaxpr)
    structure = jax.tree.structure(result)
    form = TracedForm(
        jaxpr=jaxpr,
        operations=_describe(jaxpr),
        result_type=(structure, *jaxpr.out_avals),
        result_structure=structure,
        is_tracer=tuple(isinstance(constant, jax.core.Tracer) for constant in constants),
    )
    return form, constants


def _with_constants_as_inputs(jaxpr: Jaxpr) -> tuple[Jaxpr, list[Any]]:
    """Turn the arrays and the float literals of a jaxpr into its first inputs, and return it with their values.

    Other literals, and the constants of nested jaxprs, stay part of the form.
    """
    new_inputs = list(jaxpr.constvars)
    values = list(jaxpr.consts)

    def replace_if_float_literal(atom: Any) -> Var | Literal:
        if isinstance(atom, Var) or not jnp.issubdtype(atom.aval.dtype, jnp.floating):
            return atom
        variable = Var(atom.aval)
        new_inputs.append(variable)
        values.append(np.asarray(atom.val, atom.aval.dtype))
        return variable

    equations = [
        equation.replace(invars=[replace_if_float_literal(atom) for atom in equation.invars]) for equation in jaxpr.eqns
    ]
    outputs = [replace_if_float_literal(atom) for atom in jaxpr.outvars]
    inputs = [*new_inputs, *jaxpr.invars]
    without_constants = jaxpr.replace(constvars=[], consts=[], invars=inputs, eqns=equations, outvars=outputs)
    return without_constants, [_copy_if_numpy(value) for value in _in_expected_precision(jaxpr, values)]


# JAX remembers the dtype that it gave a NumPy array for as long as any trace holds the array, and ignores that
# `jax.enable_x64` has changed since. A user's own float32 code and this package's float64 programs may read the same
# array, so the next three functions keep each from getting the other's dtype.


def _copy_if_numpy(constant: Any) -> Any:
    """Copy a NumPy constant, so that nothing holds the user's array, and JAX forgets the dtype that it gave it."""
    return np.array(constant) if isinstance(constant, np.ndarray) else constant


def _copy_inner_constants(jaxpr: Jaxpr) -> None:
    """Replace the constants of all nested jaxprs by copies, in place.

    JAX keeps the trace of a jitted function that the user's function calls, and that would keep the user's arrays.
    """
    for inner in subjaxprs(jaxpr):
        if inner not in _already_copied:
            _already_copied.add(inner)
            inner.consts[:] = map(_copy_if_numpy, inner.consts)
            _copy_inner_constants(inner)


def _in_expected_precision(jaxpr: Jaxpr, constants: list[Any]) -> list[Any]:
    """Widen the constants to which a user's earlier trace has given float32, if this jaxpr expects float64.

    The sign of that is a jaxpr whose types do not check.
    """
    is_float32 = [isinstance(constant, np.ndarray) and constant.dtype == np.float32 for constant in constants]
    if not (jax.config.jax_enable_x64 and any(is_float32)):
        return constants
    try:
        check_jaxpr(jaxpr)
    except JaxprTypeError, TypeError:
        return [np.float64(value) if narrow else value for value, narrow in zip(constants, is_float32, strict=True)]
    return constants


def _describe(jaxpr: Jaxpr, *, derivatives: int = 1, enter_jits: bool = False) -> Hashable:
    """Describe a jaxpr by a value that is equal for all jaxprs with the same operations on the same numbers.

    Variables are numbered in the order of their appearance.

    Args:
        jaxpr: The trace.
        derivatives: The order up to which custom derivative rules must agree too.
        enter_jits: Whether to describe the jitted functions that it calls, which is slow. If not, they are known by
            their identity.
    """
    variable_numbers = {variable: number for number, variable in enumerate([*jaxpr.constvars, *jaxpr.invars])}

    def describe_atom(atom: Var | Literal) -> Hashable:
        return variable_numbers[atom] if isinstance(atom, Var) else (atom.aval, contents(atom.val))

    def describe_parameter(value: Any) -> Hashable:
        if isinstance(value, Jaxpr):
            return _describe(value, derivatives=derivatives, enter_jits=enter_jits)
        if isinstance(value, tuple | list):
            return tuple(map(describe_parameter, value))
        return value if isinstance(value, Hashable) else contents(value)

    def describe_parameters(equation: JaxprEqn) -> Hashable:
        if equation.primitive is primitives.jit_p and not enter_jits:
            return tuple(equation.params.items())  # JAX gives a jitted function the same jaxpr every time.
        rules = _DERIVATIVE_RULES & equation.params.keys()
        others = tuple(
            (name, describe_parameter(value)) for name, value in equation.params.items() if name not in rules
        )
        if rules and derivatives:
            return others, _describe(_pullback(equation), derivatives=derivatives - 1, enter_jits=enter_jits)
        return others

    input_types = tuple(variable.aval for variable in variable_numbers)
    description: list[Hashable] = [input_types, tuple(map(contents, jaxpr.consts))]
    for equation in jaxpr.eqns:
        parameters = describe_parameters(equation)
        operands = tuple(map(describe_atom, equation.invars))
        description.append((equation.primitive, parameters, operands))
        for variable in equation.outvars:
            variable_numbers[variable] = len(variable_numbers)
    description.append(tuple(map(describe_atom, jaxpr.outvars)))
    return tuple(description)


def _pullback(equation: JaxprEqn) -> Jaxpr:
    """Trace the derivative of a `custom_jvp` or `custom_vjp` equation in reverse mode.

    Its rule may read variables that the operation itself does not, so the operation's description would miss a change.
    """
    constant_count = equation.params["num_consts"]  # The rule gives no derivative in this many first inputs.
    inputs = [Var(atom.aval) for atom in equation.invars]
    only_this_equation = equation.params["call_jaxpr"].replace(
        invars=inputs, eqns=[equation.replace(invars=[*inputs])], outvars=equation.outvars
    )

    def pullback_of_results(*values: Any) -> Any:
        constants = values[:constant_count]
        operation = functools.partial(jax.core.eval_jaxpr, only_this_equation, only_this_equation.consts, *constants)
        results, pull_back = jax.vjp(operation, *values[constant_count:])
        return pull_back(results)  # The results serve as cotangents of the right types.

    return jax.make_jaxpr(pullback_of_results)(*only_this_equation.in_avals)


class Contents(NamedTuple):
    """An array or a number, in a form that can be hashed and compared."""

    dtype: np.dtype
    shape: tuple[int, ...]
    data: bytes


def contents(value: Any) -> Hashable:
    """Describe an array or a number by its `Contents`.

    A tracer or any other object gets a description that equals no other, so it always counts as changed.
    """
    if isinstance(value, jax.core.Tracer) or not isinstance(value, np.ndarray | np.generic | int | float | jax.Array):
        return object()
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    return Contents(array.dtype, array.shape, array.tobytes())
