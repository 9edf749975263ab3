"""Minimise the sum of `descent.py` plus a lasso, on a few columns at a time.

Most slopes of such a fit are zero, and their columns matter only to confirm that. So each *round* fits a *working set*
of the columns: those that are in use, and those whose gradient is largest beside their lasso. One pass over all columns
then shows whether any other should enter. Compiled code has fixed shapes, so the working sets come in a few sizes, and
a fit moves on to the next when its own is nearly full.

If even the largest is too small, as it can be for an elastic net on wide data, all columns are fitted with no matrix.
"""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..distributions.design import Design
from ..distributions.rows import Rows
from ..numerics import loops, newton
from ..numerics.implicit import LinearSolver, conjugate_gradients
from ..numerics.lasso import proximal
from ..numerics.lasso.hessians import HessianFree
from ..numerics.lasso.quadratic import exceeds_lasso
from ..numerics.linalg import factor
from .active_set import hessian_on, is_active
from .descent import LossMinimiser, Solver
from .losses import Loss
from .penalty import Penalty
from .row_terms import row_terms
from .scores import Block, ClassBlock, sums_over

# The numbers of columns in the working sets before the largest. Each takes about a second to compile.
_SMALLER_SETS = 16, 64, 256
# A working set whose Hessian takes fewer products than this is too quick to need a smaller one before it.
_CHEAP_HESSIAN = 2**22
# A working set is nearly full if this share of its columns is in use.
_FULL_SHARE = 0.8
# A few rounds at one size usually do. After this many, the next size takes over.
_MOST_ROUNDS = 30
# A Hessian is formed for up to this many coefficients, and no more than make it as large as the data.
_MOST_DENSE = 2048
# But for this many it is formed in any case.
_ALWAYS_DENSE = 256
_MOST_URGENT = 1e30  # For a column that is not in use. It is finite in float32, which ranks much faster on a CPU.


def minimiser_for(
    design: Design, penalty: Penalty, warm_start: Array | None, solver: Solver = "newton"
) -> LossMinimiser:
    """Return the minimiser that suits the penalty. Its `design` may have other coefficients than the given one."""
    if not penalty.has_lasso:
        return LossMinimiser(design, penalty, solver)
    return SparseMinimiser(design.replace(vector_per_class=design.class_count > 2), penalty, warm_start=warm_start)


def largest_working_set(design: Design, n: int) -> int:
    """Return the most columns of n rows for which a Hessian is formed."""
    p = len(design.centre)
    coefficients = max(min(math.isqrt(n * p), n * design.vector_count, _MOST_DENSE), _ALWAYS_DENSE)
    return min(max(coefficients // design.vector_count, 1), p)


def _working_set_sizes(design: Design, n: int) -> list[int]:
    """Return the numbers of columns in the working sets, in rising order."""
    largest = largest_working_set(design, n)
    if n * (design.vector_count * largest) ** 2 <= _CHEAP_HESSIAN:
        return [largest]
    return [*(size for size in _SMALLER_SETS if 2 * size <= largest), largest]


class _Progress(NamedTuple):
    """The state between two rounds."""

    coefficients: Array
    urgency: Array  # (p,), a column's largest gradient over its lasso. It is infinite for a column in use.
    is_optimal: Array
    status: Array
    rounds: Array  # At the current size.


class SparseMinimiser(LossMinimiser):
    """A minimiser for a penalty with a lasso. Its `objective` is still the smooth part alone."""

    def run(self, loss: Loss, rows: Rows, status: Array, start: Array | None = None) -> tuple[Array, Array]:
        start = self.penalty.anchored(self.design, self._first_guess(rows) if start is None else start)
        p = len(self.design.centre)
        sizes = _working_set_sizes(self.design, len(rows.y))
        on_all_columns = self._with_matrix if sizes[-1] == p else self._without_matrix
        if sizes == [p]:
            coefficients, status = on_all_columns(loss, rows, status, start)
        else:
            last = self._in_rounds(loss, rows, status, start, [size for size in sizes if size < p])
            coefficients, status = loops.if_needed(
                ~last.is_optimal & (last.status == 0),
                functools.partial(on_all_columns, loss, rows, last.status),
                last.coefficients,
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

    def _with_matrix(self, loss: Loss, rows: Rows, status: Array, start: Array) -> tuple[Array, Array]:
        """Fit all the design's columns at once, with Hessians."""
        lasso = self.penalty.holding_lassos(self.design, start)
        reuse = not newton.is_small(len(rows.y), self.design.size)
        return proximal.minimise(self.objective(loss, rows), lasso, start, status, reuse=reuse)

    def _without_matrix(self, loss: Loss, rows: Rows, status: Array, start: Array) -> tuple[Array, Array]:
        """Fit all the design's columns at once, with no Hessian."""
        lasso = self.penalty.holding_lassos(self.design, start)
        hessians = self._hessian_free(loss, rows)
        return proximal.minimise_without_matrix(self.objective(loss, rows), hessians, lasso, start, status)

    def _narrowed(self, rows: Rows, columns: Array) -> tuple[SparseMinimiser, Rows]:
        """Return the minimiser and the rows for only the columns at these positions."""
        minimiser = SparseMinimiser(self.design.of_columns(columns), self.penalty.of_columns(columns))
        return minimiser, rows.replace(X=rows.X[:, columns])

    def _in_rounds(self, loss: Loss, rows: Rows, status: Array, start: Array, sizes: list[int]) -> _Progress:
        """Fit working sets of these sizes, until the fit is optimal or the last one is nearly full."""
        design = self.design
        sum_blocks = sums_over(design, rows, in_search=True)
        lasso = design.slopes_by_column(self.penalty.lassos(design))

        def survey(coefficients: Array) -> tuple[Array, Array]:
            """Return each column's urgency, and whether its gradient exceeds its lasso."""

            def sums(block: Block | ClassBlock, weights: Array) -> Array:
                return block.total(row_terms(loss, block, weights, coefficients).slopes())

            gradient = design.slopes_by_column(sum_blocks(sums))
            in_use = is_active(design.slopes_by_column(coefficients), lasso)
            urgency = jnp.where(in_use, jnp.inf, jnp.minimum(jnp.abs(gradient) / lasso, _MOST_URGENT))
            return urgency.max(0).astype(jnp.float32), exceeds_lasso(gradient, lasso).any(0)

        def fit_working_set(size: int, old: _Progress) -> _Progress:
            columns = _top(old.urgency, size)
            positions = design.positions_of(columns)
            narrow, narrow_rows = self._narrowed(rows, columns)
            found, new_status = narrow._with_matrix(loss, narrow_rows, old.status, old.coefficients[positions])
            coefficients = jnp.zeros_like(start).at[positions].set(found)
            urgency, exceeds = survey(coefficients)
            is_optimal = ~exceeds.at[columns].set(False).any()
            return _Progress(coefficients, urgency, is_optimal, new_status, old.rounds + 1)

        def needs_a_round(size: int, state: _Progress) -> Array:
            has_room = jnp.isinf(state.urgency).sum() <= _FULL_SHARE * size
            return ~state.is_optimal & (state.status == 0) & has_room & (state.rounds < _MOST_ROUNDS)

        no_rounds = jnp.int32(0)
        progress = _Progress(start, survey(start)[0], jnp.array(False), jnp.int32(status), no_rounds)
        for size in sizes:
            proceed = functools.partial(needs_a_round, size)
            one_round = functools.partial(fit_working_set, size)
            progress = loops.while_loop(proceed, one_round, progress._replace(rounds=no_rounds))
        return progress

    def solver_at(self, loss: Loss, rows: Rows, minimum: Array) -> LinearSolver:
        """Return a solver for systems in the Jacobian of the equations on the active set of a minimum.

        It uses conjugate gradients. The Hessian of one working set guides them, and is exact unless that overflows.
        """
        design = self.design
        active = is_active(minimum, self.penalty.holding_lassos(design, minimum))
        in_use = design.slopes_by_column(active).any(0)
        columns = _top(in_use.astype(jnp.float32), largest_working_set(design, len(rows.y)))
        positions = design.positions_of(columns)
        narrow, narrow_rows = self._narrowed(rows, columns)
        exactly = jnp.array(False)
        hessian = narrow.objective(loss, narrow_rows).curvature(minimum[positions], exactly)
        inverse = factor(hessian_on(active[positions], hessian)).inverse
        diagonal = jnp.abs(self._hessian_free(loss, rows).diagonal_at(minimum, exactly))
        diagonal = jnp.where(active & (diagonal > 0), diagonal, 1)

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


def _top(urgency: Array, count: int) -> Array:
    """Return the positions of so many of the most urgent columns, in rising order."""
    return jnp.sort(lax.top_k(urgency, count)[1])
