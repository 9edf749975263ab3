"""Control flow that also works under `shard_map`.

There, each value's type says whether it differs between devices, and a loop's carry may not change
its type. So a carry that starts as a constant must be marked as varying like the data that will enter it.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

# Branches at each level of the tree in `replace_where`. Fewer make it deeper, and each level repeats the work once.
_BRANCHES = 32


def _axes(tree: Any) -> set[Any]:
    return {axis for leaf in jax.tree.leaves(tree) for axis in jax.typeof(leaf).manual_axis_type.varying}


def varying_like[T](tree: T, like: Any = None) -> T:
    """`tree`, with every leaf varying over all the mesh axes that any leaf of it or of `like` varies over."""
    axes = _axes((tree, like))
    if not axes:
        return tree
    return jax.tree.map(lambda leaf: lax.pcast(leaf, tuple(axes - _axes(leaf)), to="varying"), tree)


def while_loop[T](proceed: Callable[[T], Any], body: Callable[[T], T], first: T, like: Any = None) -> T:
    """`lax.while_loop`. If nothing in `first` comes from the data, `like` must."""
    return lax.while_loop(proceed, lambda old: varying_like(body(old), old), varying_like(first, like))


def repeat[T](count: Array | int, body: Callable[[Any, T], T], first: T, like: Any = None) -> T:
    """`lax.fori_loop` from zero. If nothing in `first` comes from the data, `like` must."""
    return lax.fori_loop(0, count, lambda index, old: varying_like(body(index, old), old), varying_like(first, like))


def if_needed[T](needed: Array, function: Callable[[Array], T], argument: Array, otherwise: T) -> T:
    """A branch that `vmap` skips when no member needs it. With `lax.cond`, every member would take both ways."""

    def once(index: Array, _: T) -> T:
        return function(argument + index)  # The index is 0. Without it, XLA would move the work out of the loop.

    return repeat(needed.astype(jnp.int32), once, otherwise)


def first_success(attempt: Callable[[Any], tuple[Array, Array]], count: int, blank: Array) -> tuple[Array, ...]:
    """The result, status and index of the first `attempt(index)` with status 0, or else of the last."""

    def advance(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        return *attempt(carry[2] + 1), carry[2] + 1

    untried = blank, jnp.int32(-1), jnp.int32(-1)
    return while_loop(lambda carry: (carry[1] != 0) & (carry[2] + 1 < count), advance, untried)


@jax.custom_batching.custom_vmap
def _for_any_member(flag: Array) -> Array:
    """Return the flag, or under `vmap` whether any member has it. A branch on that is skipped when none does."""
    return flag


@_for_any_member.def_vmap
def _for_any_member_rule(size: int, batched: Any, flags: Array) -> tuple[Array, bool]:
    return _for_any_member(flags.any()), False


def replace_where(needed: Array, function: Callable[[Array], Array], values: Array) -> Array:
    """Replace `values[i]` by `function(i)` where `needed[i]`, differentiably, and without work on the other rows.

    Reverse mode allows no loop of unknown length, and even a skipped turn costs it a pass over what the function closes
    over. So the rows that are needed come first in a tree of branches, whose empty parts are skipped whole.
    """
    shape = [len(needed)]
    while shape[0] > _BRANCHES:
        shape = [math.ceil(shape[0] / _BRANCHES), _BRANCHES, *shape[1:]]
    order = jnp.argsort(~needed)
    spare = math.prod(shape) - len(needed)

    @jax.checkpoint  # Otherwise a gradient would keep a copy of what the function closes over for each branch.
    def branch(part: tuple[Array, Array]) -> Array:
        flags, rows = part
        blank = varying_like(jnp.zeros((*rows.shape, *values.shape[1:]), values.dtype), values)
        return lax.cond(
            _for_any_member(flags.any()), lambda: lax.map(branch, part) if rows.ndim else function(rows), lambda: blank
        )

    tree = tuple(jnp.pad(column, (0, spare)).reshape(shape) for column in (needed[order], order))
    results = lax.map(branch, tree).reshape(-1, *values.shape[1:])[: len(needed)]
    return jnp.where(needed[:, None], jnp.zeros_like(values).at[order].set(results), values)
