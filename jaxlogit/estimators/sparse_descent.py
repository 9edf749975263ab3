"""Minimise the sum of `descent.py` plus a lasso, in a few coefficients at a time.

Most coefficients of such a fit are zero, and their columns matter only to confirm that. So each *round* fits a *working
set* of the coefficients: those that are active, and those whose gradient is largest beside their lasso. One pass over
all columns then shows whether any other should enter. Compiled code has fixed shapes, so the working sets come in a few
sizes, and a fit moves on to the next when its own is nearly full.

If even the largest is too small, as it can be for an elastic net on wide data, all coefficients are fitted with no
matrix.
"""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..distributions.design import Design
from ..distributions.rows import Rows
from ..numerics import loops, newton
from ..numerics.implicit import LinearSolver, conjugate_gradients
from ..numerics.lasso import proximal
from ..numerics.lasso.hessians import HessianFree
from ..numerics.lasso.quadratic import exceeds_lasso
from ..numerics.linalg import factor, identity
from ..numerics.newton import Objective
from .active_set import hessian_on, is_active
from .descent import LossMinimiser, Solver, with_float32_hessian
from .losses import Loss
from .penalty import Penalty
from .row_terms import row_terms
from .scores import Block, ClassBlock, sums_over
from .working_set import chosen_objective

# The sizes of the working sets before the largest. Each takes about a second to compile.
_SMALLER_SETS = 16, 56, 184, 600
# A set is worth compiling only if its size is at most this share of the next.
_MOST_SIZE_RATIO = 0.75
# If a set's Hessian takes no more products than this, it is too quick to need a smaller set before it.
_CHEAP_HESSIAN = 2**22
# A working set is nearly full if this share of it is active. The largest is used until it is quite full.
_FULL_SHARE = 0.8
# A few rounds at one size usually do. After this many, the next size takes over.
_MOST_ROUNDS = 30
# The size of the largest set lies between these, unless there are fewer coefficients.
_LARGEST_SET_RANGE = 256, 2048
# A Hessian in float32 is worth trying with this many rows for each coefficient, and two classes. Otherwise it is likely
# to be singular.
_ROWS_FOR_FLOAT32 = 4
_MOST_URGENT = 1e30  # For a coefficient that is not active. It is finite in float32, which a CPU ranks much faster.


def minimiser_for(
    design: Design, penalty: Penalty, warm_start: Array | None, solver: Solver = "newton"
) -> LossMinimiser:
    """Return the minimiser that suits the penalty. Its `design` may have other coefficients than the given one."""
    if not penalty.has_lasso:
        return LossMinimiser(design, penalty, solver)
    return SparseMinimiser(design.replace(vector_per_class=design.class_count > 2), penalty, warm_start=warm_start)


def _working_set_sizes(design: Design, n: int) -> list[int]:
    """Return the sizes of the working sets for n rows, in rising order."""
    # A lasso alone leaves no more active than the rows have scores. And the Hessian should be no larger than the data.
    needed = min(n * design.vector_count, math.isqrt(n * design.size))
    largest = min(int(np.clip(needed, *_LARGEST_SET_RANGE)), design.size)
    sizes = [largest]
    for size in reversed(_SMALLER_SETS):
        if size <= _MOST_SIZE_RATIO * sizes[0] and n * sizes[0] ** 2 > _CHEAP_HESSIAN:
            sizes.insert(0, size)
    return sizes


class _Progress(NamedTuple):
    """The state between two rounds."""

    coefficients: Array
    urgency: Array  # Each coefficient's gradient over its lasso. It is infinite for an active one.
    is_optimal: Array
    status: Array
    rounds: Array  # At the current size.


class SparseMinimiser(LossMinimiser):
    """A minimiser for a penalty with a lasso. Its `objective` is still the smooth part alone."""

    def run(self, loss: Loss, rows: Rows, status: Array, start: Array | None = None) -> tuple[Array, Array]:
        start = self.penalty.anchored(self.design, self._first_guess(rows) if start is None else start)
        lasso = self.penalty.holding_lassos(self.design, start)
        sizes = _working_set_sizes(self.design, len(rows.y))

        def in_all_coefficients(status: Array, start: Array) -> tuple[Array, Array]:
            objective = self.objective(loss, rows)
            if sizes[-1] == len(start):
                return _by_hessians(objective, rows, lasso, start, status)
            return proximal.minimise_without_matrix(objective, self._hessian_free(loss, rows), lasso, start, status)

        if sizes == [len(start)]:
            coefficients, status = in_all_coefficients(status, start)
        else:
            last = self._in_rounds(loss, rows, status, lasso, start, sizes)
            coefficients, status = loops.only_if(
                ~last.is_optimal & (last.status == 0),
                functools.partial(in_all_coefficients, last.status, last.coefficients),
                otherwise=(last.coefficients, last.status),
            )
        return self.penalty.anchored(self.design, coefficients), status

    def _first_guess(self, rows: Rows) -> Array:
        """Return the start for a convex loss."""
        if self.warm_start is None:
            return self.null_fit(rows)
        return jnp.where(jnp.isnan(self.warm_start), self.null_fit(rows), self.warm_start)

    def fitted_count(self, *fits: Array) -> Array:
        return jnp.maximum((jnp.stack(fits) != 0).any(0).sum(dtype=fits[0].dtype), 1)

    def _in_rounds(
        self, loss: Loss, rows: Rows, status: Array, lasso: Array, start: Array, sizes: list[int]
    ) -> _Progress:
        """Fit working sets of those sizes that leave out any coefficient, until the fit is optimal or they are full."""
        sum_blocks = sums_over(self.design, rows, in_search=True, few_passes=True)

        def survey(coefficients: Array) -> tuple[Array, Array]:
            """Return each coefficient's urgency, and whether its gradient exceeds its lasso."""

            def sums(block: Block | ClassBlock, weights: Array) -> Array:
                return block.total(row_terms(loss, block, weights, coefficients).slopes())

            gradient = sum_blocks(sums)  # It matters only for coefficients at zero, where a ridge adds nothing.
            urgency = jnp.minimum(jnp.abs(gradient) / lasso, _MOST_URGENT).astype(jnp.float32)
            return jnp.where(is_active(coefficients, lasso), jnp.inf, urgency), exceeds_lasso(gradient, lasso)

        def fit_working_set(size: int, old: _Progress) -> _Progress:
            positions = jnp.sort(lax.top_k(old.urgency, size)[1])
            objective = chosen_objective(loss, self.design, self.penalty, rows, positions)
            found, new_status = _by_hessians(objective, rows, lasso[positions], old.coefficients[positions], old.status)
            coefficients = jnp.zeros_like(start).at[positions].set(found)
            urgency, exceeds = survey(coefficients)
            is_optimal = ~exceeds.at[positions].set(False).any()
            return _Progress(coefficients, urgency, is_optimal, new_status, old.rounds + 1)

        def needs_a_round(size: int, state: _Progress) -> Array:
            has_room = jnp.isinf(state.urgency).sum() < (size if size == sizes[-1] else math.ceil(_FULL_SHARE * size))
            return ~state.is_optimal & (state.status == 0) & has_room & (state.rounds < _MOST_ROUNDS)

        no_rounds = jnp.int32(0)
        progress = _Progress(start, survey(start)[0], jnp.array(False), jnp.int32(status), no_rounds)
        for size in sizes:
            if size < len(start):
                proceed = functools.partial(needs_a_round, size)
                one_round = functools.partial(fit_working_set, size)
                progress = loops.while_loop(proceed, one_round, progress._replace(rounds=no_rounds))
        return progress

    def solver_at(self, loss: Loss, rows: Rows, minimum: Array) -> LinearSolver:
        """Return a solver for systems in the Jacobian of the equations on the active set of a minimum.

        It uses conjugate gradients. The Hessian of one working set guides them, and is exact unless that overflows.
        """
        active = is_active(minimum, self.penalty.holding_lassos(self.design, minimum))
        sizes = _working_set_sizes(self.design, len(rows.y))
        _, positions = lax.top_k(active.astype(jnp.float32), sizes[-1])  # The active ones come first.
        exactly = jnp.array(False)

        def inverse_of_first(size: int) -> Array:
            first = positions[:size]
            hessian = chosen_objective(loss, self.design, self.penalty, rows, first).curvature(minimum[first], exactly)
            return identity(minimum[positions]).at[:size, :size].set(factor(hessian_on(active[first], hessian)).inverse)

        def whole_diagonal() -> Array:
            diagonal = jnp.abs(self._hessian_free(loss, rows).diagonal_at(minimum, exactly))
            return jnp.where(active & (diagonal > 0), diagonal, 1)

        sets_too_small = (active.sum() > np.array(sizes, np.int32)).sum()
        inverse = lax.switch(sets_too_small, [functools.partial(inverse_of_first, size) for size in sizes])
        diagonal = loops.only_if(sets_too_small == len(sizes), whole_diagonal, jnp.ones_like(minimum))

        def guide(vector: Array) -> Array:
            return (vector / diagonal).at[positions].set(inverse @ vector[positions])

        return functools.partial(conjugate_gradients, guide=guide)

    def _hessian_free(self, loss: Loss, rows: Rows) -> HessianFree:
        """Return the Hessians of the `objective` as products, each of which passes over the rows."""
        sum_blocks = sums_over(self.design, rows, in_search=True)
        ridge = self.penalty.curvatures(self.design)

        def product(point: Array, cautious: Array, vector: Array) -> Array:
            def sums(block: Block | ClassBlock, weights: Array) -> Array:
                return block.total(row_terms(loss, block, weights, point).slope_changes(cautious, block.linear(vector)))

            return sum_blocks(sums) + ridge * vector

        def diagonal(point: Array, cautious: Array) -> Array:
            def sums(block: Block | ClassBlock, weights: Array) -> Array:
                own_curvatures = row_terms(loss, block, weights, point).own_curvatures(cautious)
                return block._replace(table=block.table**2).total(own_curvatures)

            return sum_blocks(sums) + ridge

        return HessianFree(product, diagonal)


def _by_hessians(objective: Objective, rows: Rows, lasso: Array, start: Array, status: Array) -> tuple[Array, Array]:
    """Minimise an objective of these rows, plus the lasso."""
    n = len(rows.y)
    if rows.class_count == 2 and n >= _ROWS_FOR_FLOAT32 * len(start):
        objective = with_float32_hessian(objective, len(start), rows)
    return proximal.minimise(objective, lasso, start, status, reuse=not newton.is_small(n, len(start)))
