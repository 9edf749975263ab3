"""Wrapping a user's function, such as a loss, so that it can travel in a pytree into a compiled program.

`jax.jit` would compile a function once, with the values that its global and enclosed variables had then, and go on
using those values after they have changed. To avoid that, a user's function passes through these forms:

1. `wrap_function` makes it a `UserFunction`, which can be a field of an estimator.
2. At every call, `boundary.run` finds the `UserFunction`s among its arguments, and has them traced again (see
   `function_traces.py`). The kernel, which is the function being compiled, gets callable `Placeholder`s in their place.
3. A program cannot return a function. So `with_placeholders` leaves only the function's number in the kernel's result,
   and `with_functions` puts a `UserFunction` back outside the program.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.tree_util import Partial

from ..numerics.pytree import Record, static
from ..numerics.status import FitError


class UserFunction(Record):
    """A user's function as a pytree without leaves, which `boundary.run` recognises and traces again at every call."""

    function: Callable[..., Any] = static()

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", repr(self.function))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def wrap_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turn a callable into a callable pytree, which can be a field of a record or an argument of `boundary.run`.

    Arrays that the callable carries openly stay leaves, for JAX to batch and differentiate. Those are the fields of a
    callable record, the arguments of a `jax.tree_util.Partial`, and the record that a bound method belongs to.
    """
    if not callable(function):
        raise FitError(f"Expected a function, not {function!r}.")
    if isinstance(function, Record):
        return function
    if isinstance(function, Partial):
        return Partial(_apply, wrap_function(function.func), *function.args, **function.keywords)
    owner = getattr(function, "__self__", None)
    if isinstance(owner, Record):
        return Partial(_apply, wrap_function(function.__func__), owner)  # type: ignore[attr-defined]
    if _is_from_this_package(function):
        return Partial(function)  # It reads no variables that change, so it need not be traced again.
    return UserFunction(function)


def _is_from_this_package(function: Callable[..., Any]) -> bool:
    return (getattr(function, "__module__", None) or "").startswith("jaxlogit.")


def _apply(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function. `Partial(_apply, f)` makes f a child in the pytree, where `Partial(f)` would hide it."""
    return function(*args, **kwargs)


def wrap_family[T](family: Callable[[Any], T], example: Any) -> Callable[[Any], T]:
    """Wrap a user's function from a tuning constant to an estimator, as `tune` takes.

    `wrap_function` is not enough, since the estimator may itself hold new functions that close over the constant:

        def family(c):
            return m_estimator(lambda s, y: loss(s, y, c), ridge=c / 10)

    A trace of `family` can return the array `c / 10`, but not the lambda. So the family is split into functions that
    return only arrays, and each is wrapped by itself. One maps c to the estimator's arrays. Each of the others maps
    `(c, *args)` to what one of the estimator's functions returns for `args`: here, `(c, s, y)` to the loss.

    Args:
        family: Takes the constant, and returns a pytree. Its structure must be the same for every constant.
        example: Any valid constant. The family is called with it once, to learn that structure.

    Returns:
        A callable pytree that acts like `family`. It assembles the estimator from those parts.
    """
    if not callable(family) or _is_from_this_package(family):
        return wrap_function(family)  # This also raises the error for something that is not callable.

    def leaves_at(constant: Any) -> list[Any]:
        return jax.tree.leaves(family(constant), is_leaf=is_function)

    @functools.wraps(family)  # Error messages then name the user's function.
    def arrays_at(constant: Any) -> list[Any]:
        return [None if is_function(leaf) else leaf for leaf in leaves_at(constant)]

    def with_constant_as_argument(position: int) -> UserFunction:
        return UserFunction(lambda constant, *args, **kwargs: leaves_at(constant)[position](*args, **kwargs))

    leaves, structure = jax.tree.flatten(family(example), is_leaf=is_function)
    functions = [
        with_constant_as_argument(position) if is_function(leaf) else None for position, leaf in enumerate(leaves)
    ]
    return _Family(structure, UserFunction(arrays_at), functions)


class _Family(Record):
    """A family of estimators, in the parts into which `wrap_family` splits it.

    Attributes:
        structure: The tree structure of an estimator, in which each of its functions counts as one leaf.
        arrays_at: Takes the constant, and returns those leaves, with None in place of each function.
        functions: For each leaf that is a function, the same function with the constant as an added first argument.
            For each leaf that is an array, None.
    """

    structure: Any = static()
    arrays_at: Callable[[Any], list[Any]]
    functions: list[Any]

    def __call__(self, constant: Any) -> Any:
        leaves = [
            array if function is None else Partial(_apply, function, constant)
            for array, function in zip(self.arrays_at(constant), self.functions, strict=True)
        ]
        return self.structure.unflatten(leaves)


class Placeholder(Record):
    """What stands in a pytree for one of the user's functions while a kernel runs.

    Its subclasses in `function_traces.py` can be called like the function.

    Attributes:
        index: The position of the function among all the user's functions in the kernel's arguments.
    """

    index: int = static()


def _is_placeholder(node: Any) -> bool:
    return isinstance(node, Placeholder)


def is_function(node: Any) -> bool:
    """Return whether a node of a pytree is a user's function, or a placeholder for one."""
    return isinstance(node, UserFunction | Placeholder)


def with_placeholders[T](tree: T) -> T:
    """Reduce each callable placeholder in a pytree to a bare one, which holds nothing but the index."""

    def make_bare(node: Any) -> Any:
        return Placeholder(node.index) if _is_placeholder(node) else node

    return jax.tree.map(make_bare, tree, is_leaf=_is_placeholder)


def with_functions[T](tree: T, functions: Sequence[UserFunction]) -> T:
    """Replace each placeholder in a pytree by the function that has its index."""

    def look_up(node: Any) -> Any:
        return functions[node.index] if _is_placeholder(node) else node

    return jax.tree.map(look_up, tree, is_leaf=_is_placeholder)


def functions_in(tree: Any) -> tuple[Any, ...]:
    """Return the user's functions that a pytree holds, or their placeholders, in the order of its leaves."""
    return tuple(filter(is_function, jax.tree.leaves(tree, is_leaf=is_function)))


def with_other_functions[T](tree: T, functions: Sequence[Any]) -> T:
    """Replace the functions that `functions_in` finds in a pytree by these, in the same order."""
    replacements = iter(functions)
    return jax.tree.map(lambda node: next(replacements) if is_function(node) else node, tree, is_leaf=is_function)
