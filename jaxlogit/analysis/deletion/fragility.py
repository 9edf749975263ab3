"""The public function `fragility`, which finds a few rows whose removal overturns a conclusion.

The conclusion is the sign of one coefficient, or whether its Wald test is significant. So its `statistic` is the
coefficient, or the coefficient over its standard error. The `margin` says how far that statistic is from overturning
the conclusion of the full data, and is negative once it has. A row's `gain` is how much its removal lowers the margin.

The search goes in rounds. Each refits on the rows that are left, predicts every row's gain from the derivative of the
statistic in that row's weight, and removes the few rows that gain most. It all runs in one kernel, which is a function
that `host.boundary.run` compiles and calls.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from ...distributions.empirical import Empirical
from ...distributions.sample import Sample
from ...distributions.units import Units
from ...estimators.chain import Estimator
from ...estimators.solution import Solution
from ...estimators.solve import solve
from ...estimators.stage import Found
from ...host.boundary import run
from ...host.cells import listing
from ...numerics import loops
from ...numerics.pytree import Record
from ...numerics.special import student_critical
from ...numerics.status import FitError, Status, first_failure, nan_unless, require
from ..arguments import require_estimator, require_sample
from ..failures import raise_failure
from ..fits.fitting import run_fit
from ..fits.kernel import fit_at
from ..uncertainty.covariance import sandwich
from ..uncertainty.effective_clusters import EffectiveClusters
from .steps import deletion_steps

# Removing the most rows allowed takes at least about so many rounds, so that the ranking is renewed on the way.
_LEAST_ROUNDS = 8
# In each round, up to this many rows whose gain no derivative can predict are tried by a refit.
_MOST_TRIALS = 8


class Fragility(Record, public=("count", "removed", "flipped", "params", "status")):
    """The result of `fragility`: the rows whose removal overturns a conclusion.

    Attributes:
        count: The number of rows that were removed.
        removed: Whether each row was removed, shape (n,).
        flipped: Whether a refit confirmed that their removal overturns the conclusion. If not, they are only the rows
            that the search had removed when it gave up.
        params: The intercept and slopes of the refit without those rows, shape (p + 1,). NaN if there is no such fit.
        status: The code of a `Status`, which is 0 unless something failed under a JAX transformation.

    Example:
        >>> sample = jaxlogit.Sample(*jaxlogit.datasets.vaso())
        >>> result = jaxlogit.fragility(jaxlogit.ml(), sample, 2, flip="significance")
        >>> print(result.flipped, np.flatnonzero(result.removed))
        True [ 4  5 14 35]
    """

    count: Array
    removed: Array
    flipped: Array
    params: Array
    status: Array


def fragility(
    estimator: Estimator,
    sample: Sample,
    index: int | str,
    *,
    flip: Literal["sign", "significance"] = "sign",
    level: ArrayLike = 0.05,
    max_share: ArrayLike = 0.25,
) -> Fragility:
    """Find a small set of rows whose removal flips the sign or the significance of a coefficient.

    Rows are ranked by their influence and removed a few at a time, with a refit and a new ranking after each step. So
    the count is confirmed, and is an upper bound on the true minimum.

    Args:
        estimator: Any estimator, such as `robust()` or `ml()`.
        sample: The data, as a `Sample`.
        index: The coefficient: a position in the params, where 0 is the intercept, or a column's name.
        flip: Which conclusion to overturn: "sign" or "significance".
        level: The level of the two-sided Wald test. With clusters it uses Student's t, as a regression's table does.
        max_share: The largest share of the rows to remove.

    Returns:
        A `Fragility`, with the `count` and the rows `removed`. If its `flipped` is false, the search reached
        `max_share`, or data with no fit, first.

    Raises:
        FitError: If the sample has no fit, or the coefficient is unknown or has no test.

    Example:
        >>> sample = jaxlogit.Sample(*jaxlogit.datasets.vaso())
        >>> print(jaxlogit.fragility(jaxlogit.ml(), sample, 2, flip="significance").count)
        4
    """
    require_estimator(estimator)
    require_sample(sample)
    if sample.class_count > 2:
        raise FitError("fragility needs two classes. With more, leave_one_out shows which rows matter most.")
    if estimator.has_lasso:
        raise FitError("A slope that a lasso has chosen has no test, and can lose its sign to zero. Use leave_one_out.")
    position = _position_in_params(index, sample)
    if flip not in ("sign", "significance"):
        raise FitError(f"flip must be 'sign' or 'significance', not {flip!r}.")
    compiled, _ = run_fit(estimator, sample)  # This raises if the sample itself has no fit.
    units = sample.compiled_units(len(compiled.rows.y))
    result = run(
        _fragility_kernel, estimator, compiled, units, level, max_share, index=position, flip_sign=flip == "sign"
    )
    raise_failure(result.status)
    return result.replace(removed=result.removed[: len(sample.X)])  # Any further rows are padding.


def _position_in_params(index: int | str, sample: Sample) -> int:
    """Return the position of the coefficient that a user gave by position or by name, and raise if there is none."""
    first = 0 if sample.intercept else 1
    positions: dict[Any, int] = {position: position for position in range(first, sample.X.shape[1] + 1)}
    positions |= {name: position for position, name in enumerate(sample.data_labels.names or (), 1)}
    if index not in positions:
        raise FitError(f"index must be one of {listing(positions)}, not {index!r}.")
    return positions[index]


def _fragility_kernel(
    estimator: Estimator,
    sample: Empirical,
    units: Units | None,
    level: Array,
    max_share: Array,
    *,
    index: int,
    flip_sign: bool,
) -> Fragility:
    """Search for the rows outside differentiation, and then make a differentiable refit without them."""
    most_removed = jnp.floor(max_share * (sample.rows.weights > 0).sum()).astype(jnp.int32)
    conclusion = _Conclusion(*lax.stop_gradient((estimator, sample, units, level)), index, flip_sign)
    end = lax.stop_gradient(_search(conclusion, most_removed))

    # Only the first round, on the full data, must have a fit. A later failure merely ends the search.
    full_data_status = jnp.where(end.rounds == 1, end.status, 0)
    are_in_range = (max_share > 0) & (max_share <= 1) & (level > 0) & (level < 1)
    status = first_failure(full_data_status, require(are_in_range, Status.OUT_OF_RANGE))
    params = fit_at(estimator, sample.with_rows(sample.rows.scaled(end.kept))).params
    removed = end.kept == 0
    return Fragility(removed.sum(), removed, end.flipped, nan_unless(status == 0, params), status)


class _Conclusion(NamedTuple):
    """The conclusion to overturn. Its methods take `kept` (n,), which is 1 for a row that is left and 0 for another."""

    estimator: Estimator
    sample: Empirical  # With all its rows.
    units: Units | None  # Its clusters and sampling weights.
    level: Array  # That of the two-sided Wald test.
    position: int  # That of the coefficient in the params.
    flip_sign: bool  # If false, the conclusion is about significance.

    def remaining(self, kept: Array) -> Empirical:
        """Return the sample in which the removed rows have weight zero."""
        return self.sample.with_rows(self.sample.rows.scaled(kept))

    def statistic(self, kept: Array, *, differentiable: bool) -> tuple[Array, tuple[Array, tuple[Found, ...]]]:
        """Refit, and return the statistic. The status and the roots of the refit come with it, as auxiliary data."""
        solution = solve(self.estimator, self.remaining(kept), differentiable=differentiable)
        value = solution.params()[self.position]
        if not self.flip_sign:
            variance = sandwich(solution, units=self.units).covariance[self.position, self.position]
            value *= lax.rsqrt(variance)
        return value, (solution.status, solution.found)

    def margin(self, value: Array, original: Array) -> Array:
        """Return how far a statistic is from overturning the conclusion of the `original` one.

        For a test, both are in units of their critical values. A test that was not significant must become so, with
        either sign. One that was significant must fall below 1 on its own side.
        """
        on_original_side = jnp.sign(original) * value
        if self.flip_sign:
            return on_original_side
        return jnp.where(jnp.abs(original) < 1, 1 - jnp.abs(value), on_original_side - 1)

    def critical_value(self, solution: Solution, remaining: Empirical) -> Array:
        """Return the critical value of the Wald test, as in a regression's table, for the fit to the remaining rows.

        With clusters it comes from Student's t, and it is NaN if the coefficient rests on a single cluster.
        """
        if self.units is None or self.units.cluster is None:
            return -jax.scipy.special.ndtri(self.level / 2)
        degrees = _degrees_of_freedom(solution, remaining, self.units, self.position)
        return jnp.where(jnp.isnan(degrees), jnp.nan, student_critical(self.level, degrees.astype(self.level.dtype)))


def _degrees_of_freedom(solution: Solution, sample: Empirical, units: Units, position: int) -> Array:
    """Return one coefficient's degrees of freedom with clusters. They are computed in NumPy, through a callback."""

    def in_numpy(sample: Empirical, *other_arguments: Any) -> np.ndarray:
        first_coefficient = 0 if sample.intercept else 1
        contrast = np.eye(sample.width + 1)[position, first_coefficient:]
        degrees = EffectiveClusters(sample, *other_arguments).degrees_of_freedom(contrast[None, None])
        return degrees[0].astype(np.float32)

    leverage_weights = solution.leverage_weights(sample.checked()[0].rows)
    # After a failure, the rows may hold values on which NumPy would raise.
    harmless_rows = sample.rows.replace(X=jnp.zeros_like(sample.rows.X), weights=jnp.ones_like(sample.rows.y))
    safe_sample = jax.tree.map(
        lambda own, harmless: jnp.where(solution.ok, own, harmless), sample, sample.with_rows(harmless_rows)
    )
    arguments = safe_sample, units, solution.params(), leverage_weights, solution.estimator.penalty
    return jax.pure_callback(in_numpy, jax.ShapeDtypeStruct((), np.float32), *arguments, vmap_method="sequential")


class _State(NamedTuple):
    """The search after some rounds."""

    kept: Array  # (n,), 1 for a row that is left and 0 for another. They are floats, so that they have derivatives.
    original: Array  # The statistic on the full data, in units of its critical value if there is one.
    rounds: Array  # How many have been run.
    flipped: Array  # Whether the last refit overturned the conclusion.
    status: Array  # That of the last refit.
    done: Array


def _search(conclusion: _Conclusion, most_removed: Array) -> _State:
    """Remove the most influential rows, refit and rank again, until the conclusion changes or the search gives up."""
    start = _State(
        kept=jnp.ones_like(conclusion.sample.rows.y),
        original=0 * conclusion.level,  # The first round fills this in.
        rounds=jnp.int32(0),
        flipped=jnp.array(False),
        status=jnp.int32(Status.OK),
        done=jnp.array(False),
    )
    return loops.while_loop(lambda state: ~state.done, lambda state: _round(conclusion, most_removed, state), start)


def _round(conclusion: _Conclusion, most_removed: Array, state: _State) -> _State:
    """Refit on the rows that are left. Unless that ends the search, remove those that gain the most."""
    remaining = conclusion.remaining(state.kept)
    statistic_and_gradient = jax.value_and_grad(conclusion.statistic, has_aux=True)
    (statistic, (status, found)), statistic_gradient = statistic_and_gradient(state.kept, differentiable=True)
    solution = solve(conclusion.estimator, remaining, found, differentiable=False)
    critical = 1 if conclusion.flip_sign else conclusion.critical_value(solution, remaining)
    status = first_failure(status, require(~jnp.isnan(critical), Status.ONE_CLUSTER))
    original = jnp.where(state.rounds == 0, statistic / critical, state.original)

    def margin_of(statistic: Array) -> Array:
        return conclusion.margin(statistic / critical, original)

    margin, margin_slope = jax.value_and_grad(margin_of)(statistic)

    def gain_by_refit(row: Array) -> Array:
        without_row, (refit_status, _) = conclusion.statistic(state.kept.at[row].set(0), differentiable=False)
        return jnp.where(refit_status == 0, margin - margin_of(without_row), -jnp.inf)

    gains = jnp.where(remaining.rows.weights > 0, margin_slope * statistic_gradient, -jnp.inf)
    doubt = deletion_steps(solution, remaining, lambda params: params[conclusion.position][None]).doubt
    gains = _with_doubtful_refitted(gains, doubt, gain_by_refit, status)

    flipped = (status == 0) & (margin < 0)
    allowance = most_removed - (state.kept == 0).sum()
    done = flipped | (status != 0) | (allowance <= 0) | ~(gains.max() > 0)
    most_in_this_round = jnp.minimum(1 + most_removed // _LEAST_ROUNDS, allowance)
    to_remove = _rows_to_remove(gains, margin, most_in_this_round)
    kept = jnp.where(to_remove & ~done, 0, state.kept)
    return _State(kept, original, state.rounds + 1, flipped, status, done)


def _with_doubtful_refitted(
    gains: Array, doubt: Array, gain_by_refit: Callable[[Array], Array], status: Array
) -> Array:
    """Replace the least trustworthy of the predicted gains (n,), whose `doubt` is above 1, by those of refits."""
    highest_doubts, doubtful_rows = lax.top_k(doubt, min(_MOST_TRIALS, len(doubt)))
    trial_count = jnp.where(status == 0, (highest_doubts > 1).sum(), 0)

    def try_one(trial: Array, gains: Array) -> Array:
        row = doubtful_rows[trial]
        return gains.at[row].set(gain_by_refit(row))

    return loops.repeat(trial_count, try_one, gains)


def _rows_to_remove(gains: Array, margin: Array, most: Array) -> Array:
    """Return a mask of the rows with the highest gains: half as many as would close the margin if their gains added up.

    Halving makes the last rounds remove single rows. The count is at least one, and at most `most`.
    """
    order = jnp.argsort(-gains)
    sorted_gains = gains[order]
    needed = ((jnp.cumsum(sorted_gains) < margin) & (sorted_gains > 0)).sum()
    ranks = jnp.zeros_like(order).at[order].set(jnp.arange(len(order)))
    return ranks < jnp.minimum(jnp.maximum(needed // 2, 1), most)
