"""Loops that also work under `shard_map`, and branches that still save work under `vmap`.

Under `shard_map`, each value's type says along which mesh axes it varies between devices, and a loop's carry may not
change its type. So a carry that starts as a constant must be marked as varying like the data that will enter it.
`while_loop` and `repeat` do that, and the package uses them in place of JAX's own loops.

Under `vmap`, `lax.cond` runs both of its branches. `if_needed`, `only_if` and `replace_where` skip work that no member
of the batch needs.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

# Branches at each level of the tree in `replace_where`. Fewer make it deeper, and each level repeats the work once.
_BRANCHES = 32


def _varying_axes(tree: Any) -> set[Hashable]:
    """Return the mesh axes along which any leaf varies. Outside `shard_map` there are none."""
    return {axis for leaf in jax.tree.leaves(tree) for axis in jax.typeof(leaf).manual_axis_type.varying}


def varying_like[T](tree: T, like: Any = None) -> T:
    """Mark every leaf of `tree` as varying along all the mesh axes that any leaf of it or of `like` varies along."""
    axes = _varying_axes((tree, like))
    if not axes:
        return tree
    return jax.tree.map(lambda leaf: lax.pcast(leaf, tuple(axes - _varying_axes(leaf)), to="varying"), tree)


def while_loop[T](proceed: Callable[[T], Any], body: Callable[[T], T], first: T, like: Any = None) -> T:
    """Run `lax.while_loop(proceed, body, first)`, with a carry that varies between devices as the data do.

    If nothing in `first` is computed from the data, pass something that is as `like`.
    """
    return lax.while_loop(proceed, lambda old: varying_like(body(old), old), varying_like(first, like))


def repeat[T](count: Array | int, body: Callable[[Any, T], T], first: T, like: Any = None) -> T:
    """Run `lax.fori_loop(0, count, body, first)`, with a carry that varies between devices as the data do.

    If nothing in `first` is computed from the data, pass something that is as `like`.
    """
    return lax.fori_loop(0, count, lambda index, old: varying_like(body(index, old), old), varying_like(first, like))


def if_needed[T](needed: Array, function: Callable[[Array], T], argument: Array, otherwise: T) -> T:
    """Return `function(argument)` if `needed`, and `otherwise` if not.

    The branch is a loop of one turn or none, so `vmap` skips it when no member needs it.
    """

    def once(index: Array, _: T) -> T:
        return function(argument + index)  # The index is 0. Without it, XLA would move the work out of the loop.

    return repeat(needed.astype(jnp.int32), once, otherwise)


class _Attempt(NamedTuple):
    result: Array
    status: Array
    number: Array


def first_success(attempt: Callable[[Any], tuple[Array, Array]], count: int, blank: Array) -> tuple[Array, ...]:
    """Call `attempt(0)`, `attempt(1)` and so on until one succeeds. The program holds `attempt` only once.

    Args:
        attempt: Takes a traced index, and returns a result and a status, which is 0 for a success.
        count: The largest number of attempts.
        blank: Any array with the shape and the dtype of a result.

    Returns:
        The result, the status and the index of the first attempt that succeeded, or else of the last one.
    """

    def should_try_again(last: _Attempt) -> Array:
        return (last.status != 0) & (last.number + 1 < count)

    def try_next(last: _Attempt) -> _Attempt:
        number = last.number + 1
        result, status = attempt(number)
        return _Attempt(result, status, number)

    untried = _Attempt(blank, status=jnp.int32(-1), number=jnp.int32(-1))
    return while_loop(should_try_again, try_next, untried)


@jax.custom_batching.custom_vmap
def _for_any_member(flag: Array) -> Array:
    """Return the flag, or under `vmap` whether any member has it. A branch on that is skipped when none does."""
    return flag


@_for_any_member.def_vmap
def _for_any_member_rule(batch_size: int, batched: Any, flags: Array) -> tuple[Array, bool]:
    return _for_any_member(flags.any()), False  # The result has no batch axis.


def only_if[T](needed: Array, function: Callable[[], T], otherwise: T) -> T:
    """Do as `if_needed` does, for work that is costly to prepare. XLA would move that part out of a loop, and do it."""

    def compute() -> T:
        return jax.tree.map(lambda new, old: jnp.where(needed, new, old), function(), otherwise)

    return lax.cond(_for_any_member(needed), compute, lambda: otherwise)


def replace_where(needed: Array, function: Callable[[Array], Array], values: Array) -> Array:
    """Replace `values[i]` by `function(i)` where `needed[i]`, differentiably, and without work on the other rows.

    Reverse mode allows no loop of unknown length, and even a skipped turn costs it a pass over what the function closes
    over. So the rows are sorted with the needed ones first, and made the leaves of a tree of nested branches. A subtree
    without a needed row is skipped whole.

    Args:
        needed: Which rows to replace, (n,).
        function: Takes a traced row index, and returns the new row (k,).
        values: The rows, (n, k).
    """
    n = len(needed)
    tree_shape = [n]  # It gets one axis for each level of the tree.
    while tree_shape[0] > _BRANCHES:
        tree_shape = [math.ceil(tree_shape[0] / _BRANCHES), _BRANCHES, *tree_shape[1:]]

    def as_tree(column: Array) -> Array:
        return jnp.pad(column, (0, math.prod(tree_shape) - n)).reshape(tree_shape)

    @jax.checkpoint  # Otherwise a gradient would keep a copy of what the function closes over for each branch.
    def visit(subtree: tuple[Array, Array]) -> Array:
        flags, indices = subtree
        zeros = varying_like(jnp.zeros((*indices.shape, *values.shape[1:]), values.dtype), values)

        def compute() -> Array:
            is_leaf = indices.ndim == 0
            return function(indices) if is_leaf else lax.map(visit, subtree)

        return lax.cond(_for_any_member(flags.any()), compute, lambda: zeros)

    order = jnp.argsort(~needed)
    results = lax.map(visit, (as_tree(needed[order]), as_tree(order)))
    sorted_rows = results.reshape(-1, *values.shape[1:])[:n]
    new_rows = jnp.zeros_like(values).at[order].set(sorted_rows)
    return jnp.where(needed[:, None], new_rows, values)
