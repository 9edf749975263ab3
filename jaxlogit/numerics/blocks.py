"""Maps and sums over many rows, one block of rows at a time, so that temporary memory stays bounded.

Here `rows` is any pytree whose leaves have the same leading axis, of length n. A function's `width` is about how many
numbers it works on for each row, which decides how many rows fit into a block.

The rows may be sharded over several devices, each of which then holds one consecutive share of them. A block takes an
equal slice from every share, so no row moves between devices, and all of them have work.
"""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from . import loops

_CPU_BLOCK = 2**18  # This many numbers fit into a CPU's cache.
_ACCELERATOR_BLOCK = 2**26  # This many numbers keep an accelerator busy for far longer than a launch takes.
# A tall block holds a multiple of this many rows. That makes the benchmark "ML, 1000000 x 4" 1.6 times faster.
_ROUND_ROWS = 1024
# Sums count a row as at most this many numbers, since matrix products on wide rows need some height to run at full
# speed.
_WIDEST_FOR_SUMS = 128
# But a block for sums holds at most this many times the usual numbers.
_MOST_OVERFLOW = 8
# Rows that fill at most this many blocks are summed as one. They are then prepared once, and not on every pass, which
# makes the benchmark "gradient through from_objective, 40000 x 15" about 1.5 times faster.
_FEW_BLOCKS = 4
# An accelerator gains nothing from blocks but bounded memory, and each is copied in and out. So it maps over all rows
# at once if the work is at most this many times the size of its input and output,
_MOST_GROWTH = 6
# and at most this many numbers, which is 16 GB.
_MOST_AT_ONCE = 2**31

_directions = contextvars.ContextVar("directions", default=1)

# A function that sums over a fixed set of weighted rows, as `sum_in_blocks` returns.
type BlockSum = Callable[..., Any]


def platform() -> str:
    """Return the platform of the default device, such as "cpu". `host.boundary` sets it to where the data are."""
    device = jax.config.jax_default_device
    if device is None:
        return jax.default_backend()
    return getattr(device, "platform", device)  # The setting is a device or a platform's name.


def block_size() -> int:
    """Return about how many numbers a block should hold on each device of the current platform."""
    return _CPU_BLOCK if platform() == "cpu" else _ACCELERATOR_BLOCK // _directions.get()


@contextlib.contextmanager
def differentiated_along(directions: int) -> Iterator[None]:
    """Shrink an accelerator's blocks for code whose derivatives will be taken in so many directions at once.

    Each direction holds its own copy of a block's intermediate arrays. A CPU's blocks are small enough for that.
    """
    with _directions.set(_directions.get() * max(directions, 1)):
        yield


def device_shares(n: int) -> int:
    """Return into how many equal shares n rows may be sharded. A trace cannot see whether they really are."""
    return math.gcd(n, jax.device_count()) if n else 1


class _Layout(NamedTuple):
    """How n = shares × share_length rows are cut into blocks of shares × slice_length rows."""

    shares: int
    share_length: int
    slice_length: int  # The rows that one block takes from each share.

    @property
    def block_count(self) -> int:
        return math.ceil(self.share_length / self.slice_length)

    def slice_start(self, index: Array) -> Array:
        """Return where the block with this index starts within each share.

        The last block overlaps the one before it, which saves a padded copy of the data.
        """
        return jnp.minimum(index * self.slice_length, self.share_length - self.slice_length)

    def take(self, rows: Any, index: Array) -> Any:
        """Return the block of `rows` with this index."""

        def take_from(leaf: Array) -> Array:
            by_share = leaf.reshape(self.shares, self.share_length, *leaf.shape[1:])
            start = self.slice_start(index)
            slices = lax.dynamic_slice_in_dim(by_share, start, self.slice_length, 1, allow_negative_indices=False)
            return slices.reshape(self.shares * self.slice_length, *leaf.shape[1:])

        return jax.tree.map(take_from, rows)

    def store(self, results: Array, block: Array, index: Array) -> Array:
        """Write one block's results into those of all rows, which have the shape (shares, share_length, ...)."""
        slices = block.reshape(self.shares, self.slice_length, *block.shape[1:])
        start = self.slice_start(index)
        return lax.dynamic_update_slice_in_dim(results, slices, start, 1, allow_negative_indices=False)


def _choose_layout(rows: Any, width: int) -> _Layout:
    """Cut the rows into as few equal blocks as `block_size` allows."""
    n = len(jax.tree.leaves(rows)[0])
    shares = device_shares(n)
    share_length = max(n // shares, 1)
    longest_slice = max(block_size() // max(width, 1), 1)
    block_count = math.ceil(share_length / longest_slice)
    slice_length = math.ceil(share_length / block_count)
    if slice_length > 8 * _ROUND_ROWS:  # Then rounding up adds at most an eighth.
        rounded = math.ceil(slice_length / _ROUND_ROWS) * _ROUND_ROWS
        slice_length = min(rounded, share_length)
    return _Layout(shares, share_length, slice_length)


def _needs_no_blocks(rows: Any, results: Any, width: int) -> bool:
    """Return whether an accelerator has room to map over all rows at once, given the shapes of some `results`."""
    numbers_in_a_row = sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves((rows, results)))
    work = len(jax.tree.leaves(rows)[0]) * width * _directions.get()
    return platform() != "cpu" and width <= _MOST_GROWTH * numbers_in_a_row and work <= _MOST_AT_ONCE


def map_blocks(function: Callable[[Any], Any], rows: Any, width: int) -> Any:
    """Compute `function(rows)` a block at a time. Each row of the result must depend only on the same row of `rows`."""
    layout = _choose_layout(rows, width)
    if layout.block_count == 1:
        return function(rows)
    function = jax.jit(function)  # It is then traced once, for both its shapes and the loop.
    block_shapes = jax.eval_shape(function, layout.take(rows, jnp.array(0)))
    if _needs_no_blocks(rows, block_shapes, width):
        return function(rows)

    def never_taken(_: Any) -> Any:
        return jax.tree.map(jnp.zeros_like, block_shapes)

    def fill_block(index: Array, results: Any) -> Any:
        # The condition always holds. It keeps XLA from fusing the work into the store, which runs as a serial scalar
        # loop. That makes the benchmark "WBY surface" 1.9 times faster.
        block_results = lax.cond(index >= 0, function, never_taken, layout.take(rows, index))
        return jax.tree.map(lambda whole, block: layout.store(whole, block, index), results, block_results)

    def allocate(block: jax.ShapeDtypeStruct) -> Array:
        return jnp.zeros((layout.shares, layout.share_length, *block.shape[1:]), block.dtype)

    def join_shares(by_share: Array) -> Array:
        return by_share.reshape(layout.shares * layout.share_length, *by_share.shape[2:])

    results = loops.repeat(layout.block_count, fill_block, jax.tree.map(allocate, block_shapes), like=rows)
    return jax.tree.map(join_shares, results)


def map_rows(function: Callable[[Any], Any], rows: Any, width: int) -> Any:
    """Apply a function of one row to every row, as `jax.vmap` does, but a block at a time."""
    if width >= block_size() and jax.device_count() == 1:  # Each block would hold one row, and `vmap` compiles slowly.
        return lax.map(function, rows)
    return map_blocks(jax.vmap(function), rows, width)


def batched_in_blocks(function: Callable[..., Any], copies: int) -> Callable[..., Any]:
    """Return the same function, except that `jax.vmap` maps it over one block of the batch's members at a time.

    A large batch then stays in cache and in bounded memory, and a slow member delays only its own block.

    Args:
        function: A function of pytrees. It must close over no tracer.
        copies: About how many copies of its largest argument the function works on.
    """
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    def batching_rule(batch_size: int, batched: Any, *args: Any) -> Any:
        is_batched = jax.tree.leaves(batched)

        def whole_batch(*args: Any) -> Any:
            leaves, structure = jax.tree.flatten(args)
            batched_leaves = [leaf if flag else None for leaf, flag in zip(leaves, is_batched, strict=True)]
            member_shapes = [
                leaf.shape[1:] if flag else leaf.shape for leaf, flag in zip(leaves, is_batched, strict=True)
            ]
            largest_size = max(map(math.prod, member_shapes))

            def one_member(own_leaves: list[Any]) -> Any:
                merged = [common if own is None else own for common, own in zip(leaves, own_leaves, strict=True)]
                return function(*jax.tree.unflatten(structure, merged))

            return map_blocks(jax.vmap(one_member), batched_leaves, copies * largest_size)

        # Wrapping it again gives blocks to any further `vmap` around this one.
        results = batched_in_blocks(whole_batch, copies)(*args)
        return results, jax.tree.map(lambda _: True, results)

    return wrapped


def _add(first: Any, second: Any) -> Any:
    return jax.tree.map(jnp.add, first, second)


def sum_in_blocks(
    prepare: Callable[[Any], Any], rows: Any, weights: Array, width: int, *, few_passes: bool = False
) -> BlockSum:
    """Return a function `over` that evaluates weighted sums over these rows, a block at a time.

    `over(f)` equals `f(prepare(rows), weights)`, where `f` returns a pytree of sums over the rows that it is given.
    `over(f, merge)` combines the results of two blocks by `merge` instead of adding them, as a maximum needs.
    Either way, `f` must ignore rows of weight zero.

    Args:
        prepare: Turns a block of rows into the form that `f` takes. If the rows are few, it runs only once.
        rows: A pytree of arrays with n rows each.
        weights: The weights of the rows, (n,).
        width: About how many numbers a row holds.
        few_passes: Whether the sums are few, and multiply only by vectors. A prepared copy of all rows is then not
            worth its memory. That makes the benchmark "lasso, 5000 x 500" twice as fast.
    """
    counted_width = width if few_passes else min(width, max(_WIDEST_FOR_SUMS, width // _MOST_OVERFLOW))
    layout = _choose_layout(weights, counted_width)
    if layout.block_count <= (1 if few_passes else _FEW_BLOCKS):
        prepared = prepare(rows)
        return lambda function, merge=None: function(prepared, weights)

    def over(function: Callable[[Any, Array], Any], merge: Callable[[Any, Any], Any] = _add) -> Any:
        @jax.jit
        def block_sum(index: Array) -> Any:
            block, block_weights = layout.take((rows, weights), index)
            # The last block overlaps the one before it. Rows that have been counted already get the weight zero.
            positions = layout.slice_start(index) + jnp.arange(layout.slice_length)
            is_new = positions >= index * layout.slice_length
            return function(prepare(block), block_weights * jnp.tile(is_new, layout.shares))

        def add_block(index: Array, total: Any) -> Any:
            term = jax.checkpoint(block_sum)(index)
            merged = merge(total, term)
            # The first block replaces the initial zeros, which need not be neutral for `merge`.
            return jax.tree.map(lambda alone, combined: jnp.where(index == 0, alone, combined), term, merged)

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(block_sum, jnp.array(0)))
        return loops.repeat(layout.block_count, add_block, zeros, like=weights)

    return over
