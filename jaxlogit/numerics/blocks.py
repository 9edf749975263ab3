"""Maps and sums over many rows, one bounded block at a time.

A block takes an equal slice from each device's share of the rows, so sharded rows stay put.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from . import loops

# Numbers in a block. They should fit a CPU's cache, but keep an accelerator busy for far longer than a launch takes.
_CPU_BLOCK, _ACCELERATOR_BLOCK = 2**18, 2**26
# A tall block holds a multiple of so many rows. That makes "ML, 1000000 x 4" 1.6 times faster.
_ROUND_ROWS = 1024


def platform() -> str:
    """That of the default device, which `host.boundary` sets to where the data are."""
    device = jax.config.jax_default_device
    return jax.default_backend() if device is None else getattr(device, "platform", device)


def block_size() -> int:
    return _CPU_BLOCK if platform() == "cpu" else _ACCELERATOR_BLOCK


def device_shares(n: int) -> int:
    """Into how many equal parts n rows may be sharded. A trace cannot see whether they are."""
    return math.gcd(n, jax.device_count()) if n else 1


class _Layout(NamedTuple):
    shares: int
    length: int  # Rows in a share.
    size: int  # Rows that a block takes from a share.

    @property
    def blocks(self) -> int:
        return -(-self.length // self.size)

    def start(self, index: Array) -> Array:
        # The last block overlaps the one before it, which saves a padded copy of the data.
        return jnp.minimum(index * self.size, self.length - self.size)

    def take(self, rows: Any, index: Array) -> Any:
        def block(leaf: Array) -> Array:
            shared = leaf.reshape(self.shares, self.length, *leaf.shape[1:])
            part = lax.dynamic_slice_in_dim(shared, self.start(index), self.size, 1, allow_negative_indices=False)
            return part.reshape(self.shares * self.size, *leaf.shape[1:])

        return jax.tree.map(block, rows)


def _layout(rows: Any, width: int) -> _Layout:
    n = len(jax.tree.leaves(rows)[0])
    shares = device_shares(n)
    length, most = max(n // shares, 1), max(block_size() // max(width, 1), 1)
    size = math.ceil(length / math.ceil(length / most))
    if size > 8 * _ROUND_ROWS:
        size = min(math.ceil(size / _ROUND_ROWS) * _ROUND_ROWS, length)
    return _Layout(shares, length, size)


def map_blocks(function: Callable[[Any], Any], rows: Any, width: int) -> Any:
    """`function(rows)` for a row-wise function that works on about `width` numbers per row."""
    layout = _layout(rows, width)
    if layout.blocks == 1:
        return function(rows)
    function = jax.jit(function)  # Traced once, for its shapes and for the loop.

    def store(result: Array, block: Array, index: Array) -> Array:
        block = block.reshape(layout.shares, layout.size, *block.shape[1:])
        return lax.dynamic_update_slice_in_dim(result, block, layout.start(index), 1, allow_negative_indices=False)

    def blank(_: Any) -> Any:
        return jax.tree.map(jnp.zeros_like, shapes)

    def body(index: Array, results: Any) -> Any:
        # The branch keeps XLA from fusing the work into the store, which runs as a serial scalar loop.
        # It makes "WBY surface" 1.9 times faster.
        blocks = lax.cond(index >= 0, function, blank, layout.take(rows, index))
        return jax.tree.map(lambda result, block: store(result, block, index), results, blocks)

    shapes = jax.eval_shape(function, layout.take(rows, jnp.array(0)))
    empty = jax.tree.map(lambda s: jnp.zeros((*layout[:2], *s.shape[1:]), s.dtype), shapes)
    results = loops.repeat(layout.blocks, body, empty, like=rows)
    return jax.tree.map(lambda r: r.reshape(layout.shares * layout.length, *r.shape[2:]), results)


def map_rows(function: Callable[[Any], Any], rows: Any, width: int) -> Any:
    """`function` of each row, which works on about `width` numbers."""
    if width >= block_size() and jax.device_count() == 1:  # Each block would hold one row, and `vmap` compiles slowly.
        return lax.map(function, rows)
    return map_blocks(jax.vmap(function), rows, width)


def batched_in_blocks(function: Callable[..., Any], copies: int) -> Callable[..., Any]:
    """`function`, which `vmap` then maps a block of members at a time. It must close over no tracer.

    A large batch stays in cache and in bounded memory, and a slow member delays only its block. The function
    works on about so many `copies` of its largest argument.
    """
    mapped = jax.custom_batching.custom_vmap(function)

    @mapped.def_vmap
    def rule(size: int, batched: Any, *args: Any) -> Any:
        flags = jax.tree.leaves(batched)

        def whole_batch(*args: Any) -> Any:
            leaves, structure = jax.tree.flatten(args)

            def one(own: list[Any]) -> Any:
                return function(
                    *jax.tree.unflatten(structure, [a if b is None else b for a, b in zip(leaves, own, strict=True)])
                )

            members = [leaf if flag else None for leaf, flag in zip(leaves, flags, strict=True)]
            work = max(math.prod(leaf.shape[flag:]) for leaf, flag in zip(leaves, flags, strict=True))
            return map_blocks(jax.vmap(one), members, copies * work)

        results = batched_in_blocks(whole_batch, copies)(*args)  # For a `vmap` around this one.
        return results, jax.tree.map(lambda _: True, results)

    return mapped


type BlockSum = Callable[..., Any]


def _add(first: Any, second: Any) -> Any:
    return jax.tree.map(jnp.add, first, second)


def sum_in_blocks(prepare: Callable[[Any], Any], rows: Any, weights: Array, width: int) -> BlockSum:
    """Return `over`, where `over(f)` is `f(prepare(rows), weights)` for a sum `f` over rows.

    `f` must ignore rows of weight zero. Rows that fit one block are prepared only once.
    `over(f, merge)` combines the blocks by `merge` instead of adding them.
    """
    # Matrix products on wide rows need some height to run at full speed.
    layout = _layout(weights, min(width, 128))
    if layout.blocks == 1:
        prepared = prepare(rows)
        return lambda function, merge=None: function(prepared, weights)

    def over(function: Callable[[Any, Array], Any], merge: Callable[[Any, Any], Any] = _add) -> Any:
        @jax.jit
        def term(index: Array) -> Any:
            block, block_weights = layout.take((rows, weights), index)
            unseen = layout.start(index) + jnp.arange(layout.size) >= index * layout.size
            return function(prepare(block), block_weights * jnp.tile(unseen, layout.shares))

        def body(index: Array, total: Any) -> Any:
            new = jax.checkpoint(term)(index)
            return jax.tree.map(lambda a, b: jnp.where(index == 0, a, b), new, merge(total, new))

        zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, jnp.array(0)))
        return loops.repeat(layout.blocks, body, zero, like=weights)

    return over
