"""Two tests of a user's estimating function ψ(θ, x, y), about which nothing else is known.

- `change_in_psi` tells a search that has converged from one whose unknowns are running off to infinity.
- `psi_jumps` finds a ψ that is not continuous, whose derivative would give wrong standard errors.

In this file θ is flattened to a vector of k numbers. The solver works on *unknowns*, for which θ = origin + basis @
unknowns. A row of no weight, such as padding, is *absent*.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..distributions.rows import Rows
from ..numerics import loops
from ..numerics.blocks import BlockSum, sum_in_blocks
from ..numerics.jumps import JUMP_ROWS, has_jump, root_mean_square
from ..numerics.linalg import epsilon
from ..numerics.newton import Minimum
from ..numerics.status import zero_if_invalid
from .row_terms import NEGLIGIBLE

type Psi = Callable[[Array, Array, Array], Array]  # From θ (k,) and one row's x and y to ψ (k,).

# A component of ψ that has shrunk to less than this share of its size at the start may hold only rounding errors.
_VANISHED = 1e-4
# With more rows than this, a test on a few of them first saves more time than it costs.
_MANY_ROWS = 4 * JUMP_ROWS
_ARRAYS_OF_PSI = 8  # `change_in_psi` holds about this many arrays of the rows' ψ at once.


def is_absent(rows: Rows) -> Array:
    """Mark the rows (n,) that have no weight."""
    return rows.weights <= NEGLIGIBLE


def sums_with_stand_in(
    rows: Rows, stand_in: Rows, should_swap: Callable[[Rows], Array] = is_absent, *, copies: int = 1
) -> BlockSum:
    """Return a function that takes `sums(block, weights)`, calls it on each block of rows, and adds the results.

    A user's function may overflow at an absent row. So the rows that `should_swap` marks get the x and y of the one row
    `stand_in`, and keep their own weights. The sums may hold about `copies` arrays of the size of a block.
    """

    def prepare(block: Rows) -> Rows:
        swapped = should_swap(block)
        X = jnp.where(swapped[:, None], stand_in.X, zero_if_invalid(block.X))
        y = jnp.where(swapped, stand_in.y, block.y)
        return block.replace(X=X, y=y)

    return sum_in_blocks(prepare, rows, rows.weights, copies * rows.X.shape[1])


def change_in_psi(psi: Psi, rows: Rows, stand_in: Rows, theta: Array, step: Array) -> Array:
    """Say how far the least settled component of the rows' ψ is from having settled, between 0 and 1.

    A component has settled if the `step` that led to θ hardly changed it, or changed it as its derivative predicts. One
    that vanishes in every row at a regular root passes only the second test. One that vanishes because θ runs off to
    infinity passes neither. A few rows show that as well as all do, unless the component is constant among those few,
    as that of a rare dummy is.
    """

    def on_all_rows(theta: Array) -> Array:
        return _unsettled(psi, sums_with_stand_in(rows, stand_in, copies=_ARRAYS_OF_PSI), theta, step)[0]

    if len(rows.y) <= _MANY_ROWS:
        return on_all_rows(theta)
    change, all_vary = _unsettled(psi, sums_with_stand_in(rows.thinned(JUMP_ROWS), stand_in), theta, step)
    return loops.if_needed(~all_vary, on_all_rows, theta, change)


def _unsettled(psi: Psi, sum_blocks: BlockSum, theta: Array, step: Array) -> tuple[Array, Array]:
    """Return the measure of `change_in_psi` on some rows, and whether every component varies among them."""

    def moments(block: Rows, weights: Array) -> list[Array]:
        def by_row(at: Array) -> Array:
            return jax.vmap(psi, (None, 0, 0))(at, block.X, block.y)

        values, predicted_change = jax.jvp(by_row, (theta,), (step,))
        prediction_error = values - predicted_change - by_row(theta - step)
        terms = (values, values**2, predicted_change**2, prediction_error**2)
        return [weights.sum(), *(weights @ term for term in terms)]

    mass, psi_sum, squared_psi, squared_change, squared_error = sum_blocks(moments)
    # A component that is the same in every row is all rounding at the root, so it cannot judge a step.
    varies = mass * squared_psi - psi_sum**2 > epsilon(mass) ** 0.5 * mass * squared_psi
    unsettled = jnp.fmin(squared_change / squared_psi, squared_error / squared_change)
    return jnp.minimum(jnp.sqrt(jnp.where(varies, unsettled, 0).max()), 1), varies.all()


def psi_jumps(psi: Psi, rows: Rows, origin: Array, basis: Array, minimum: Minimum) -> Array:
    """Return whether some row's ψ jumps near where the search stopped, along a line that sampling could move θ."""
    rows = rows.thinned(JUMP_ROWS)
    X = zero_if_invalid(rows.X)
    weights = jnp.where(is_absent(rows), 0, rows.weights)

    @jax.jit  # Traced once for all its uses.
    def by_row(thetas: Array) -> Array:
        """Return each row's ψ (n, k), where each row has its own θ in `thetas` (n, k)."""
        return jax.vmap(psi)(thetas, X, rows.y)

    def for_each_row(vector: Array) -> Array:
        return jnp.broadcast_to(vector, (len(X), len(vector)))

    def typical_size(at_end: Array, at_start: Array) -> Array:
        size = jnp.maximum(root_mean_square(at_end, weights), _VANISHED * root_mean_square(at_start, weights))
        return jnp.where(size > 0, size, 1)

    end = for_each_row(origin + basis @ minimum.reached)
    at_end = by_row(end)
    at_start = by_row(for_each_row(origin))

    # In the solver's coordinates, take the Newton step for a mean of ψ of typical size, with signs of no pattern.
    size = typical_size(at_end @ basis, at_start @ basis)
    irregular = np.sin(np.arange(1, len(size) + 1)).astype(size.dtype)
    direction = minimum.inverse @ (size * irregular)

    # Scale it so that ψ changes by about its own size, unless the unknowns would then change by a lot.
    _, derivatives = jax.jvp(by_row, (end,), (for_each_row(basis @ direction),))
    relative_change = (root_mean_square(derivatives @ basis, weights) / size).max()
    longest = 1 + jnp.linalg.norm(minimum.reached) / 10
    direction /= jnp.fmax(relative_change, jnp.linalg.norm(direction) / longest)

    move = basis @ direction
    own_size = typical_size(at_end, at_start)
    return has_jump(lambda shares: by_row(end + shares[:, None] * move) / own_size, weights)
