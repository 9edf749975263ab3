"""The few rows whose removal overturns a conclusion."""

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
from ...estimators.solve import Solution, solve
from ...estimators.stage import Found
from ...host.boundary import run
from ...host.cells import listing
from ...numerics import loops
from ...numerics.pytree import Record
from ...numerics.special import student_critical
from ...numerics.status import FitError, Status, first_failure, nan_unless, require
from ..arguments import require_sample
from ..failures import raise_failure
from ..fits.fitting import fit_at, run_fit
from ..uncertainty.covariance import sandwich
from ..uncertainty.effective_clusters import EffectiveClusters
from .steps import deletion_steps

_LEAST_ROUNDS = 8  # To remove the most rows allowed, so that the ranking is renewed on the way.
_MOST_TRIALS = 8  # In each round, so many rows whose effect no step can predict are tried by a refit.


class Fragility(Record):
    """The rows whose removal overturns a conclusion, if `flipped`; else those that were tried."""

    count: Array
    removed: Array  # (n,), boolean
    flipped: Array  # A refit confirmed the change.
    params: Array  # Of that refit.
    status: Array


class _Round(NamedTuple):
    kept: Array
    original: Array  # The statistic with every row, in units of its critical value if there is one.
    number: Array
    flipped: Array
    status: Array
    done: Array


def _most_useful(gains: Array, margin: Array, most: Array) -> Array:
    """A mask of half the rows that the linear prediction needs to close the margin, so the last steps are single."""
    order = jnp.argsort(-gains)
    needed = ((jnp.cumsum(gains[order]) < margin) & (gains[order] > 0)).sum()
    rank = jnp.zeros_like(order).at[order].set(jnp.arange(len(order)))
    return rank < jnp.minimum(jnp.maximum(needed // 2, 1), most)


def _margin(value: Array, original: Array, sign: bool) -> Array:
    """How far a statistic is from overturning the `original` one's conclusion. The critical value of a test is 1."""
    towards = jnp.sign(original) * value
    if sign:
        return towards
    return jnp.where(jnp.abs(original) < 1, 1 - jnp.abs(value), towards - 1)


def _critical(solution: Solution, sample: Empirical, units: Units | None, level: Array, index: int) -> Array:
    """That of the Wald test, as in a regression's table. It is NaN if the coefficient rests on a single cluster."""
    if units is None or units.cluster is None:
        return -jax.scipy.special.ndtri(level / 2)

    def on_the_host(sample: Empirical, *others: Any) -> np.ndarray:
        contrast = np.eye(sample.width + 1)[index, 1 - sample.intercept :]
        return EffectiveClusters(sample, *others).degrees_of_freedom(contrast[None, None])[0].astype(np.float32)

    leverage_weights = solution.leverage_weights(sample.checked()[0].rows)
    failed = sample.with_rows(
        sample.rows.replace(X=jnp.zeros_like(sample.rows.X), weights=jnp.ones_like(sample.rows.y))
    )  # Harmless in NumPy.
    sample = jax.tree.map(lambda own, other: jnp.where(solution.ok, own, other), sample, failed)
    arguments = sample, units, solution.params(), leverage_weights, solution.estimator.penalty
    df = jax.pure_callback(on_the_host, jax.ShapeDtypeStruct((), np.float32), *arguments, vmap_method="sequential")
    return jnp.where(jnp.isnan(df), jnp.nan, student_critical(level, df.astype(level.dtype)))


def _remove(
    estimator: Estimator, sample: Empirical, units: Units | None, level: Array, limit: Array, index: int, sign: bool
) -> _Round:
    """Remove the most influential rows, refit and rank again, until the conclusion changes."""

    def statistic(kept: Array, *, differentiable: bool) -> tuple[Array, tuple[Array, tuple[Found, ...]]]:
        """The coefficient, or its ratio to its standard error. Also the status, and the roots."""
        solution = solve(estimator, sample.with_rows(sample.rows.scaled(kept)), differentiable=differentiable)
        value = solution.params()[index]
        if not sign:
            value *= lax.rsqrt(sandwich(solution, units=units).covariance[index, index])
        return value, (solution.status, solution.found)

    def advance(old: _Round) -> _Round:
        present = sample.with_rows(sample.rows.scaled(old.kept))
        (value, (status, found)), slopes = jax.value_and_grad(statistic, has_aux=True)(old.kept, differentiable=True)
        solution = solve(estimator, present, found, differentiable=False)
        unit = 1 if sign else _critical(solution, present, units, level, index)
        status = first_failure(status, require(~jnp.isnan(unit), Status.ONE_CLUSTER))
        original = jnp.where(old.number == 0, value / unit, old.original)

        def margin(value: Array) -> Array:
            return _margin(value / unit, original, sign)

        now, rate = jax.value_and_grad(margin)(value)
        gains = jnp.where(present.rows.weights > 0, rate * slopes, -jnp.inf)
        doubt = deletion_steps(solution, present, lambda params: params[index][None]).doubt
        worst, doubtful = lax.top_k(doubt, min(_MOST_TRIALS, len(doubt)))

        def try_one(trial: Array, gains: Array) -> Array:
            row = doubtful[trial]
            value, (status, _) = statistic(old.kept.at[row].set(0), differentiable=False)
            return gains.at[row].set(jnp.where(status == 0, now - margin(value), -jnp.inf))

        gains = loops.repeat(jnp.where(status == 0, (worst > 1).sum(), 0), try_one, gains)
        flipped, spare = (status == 0) & (now < 0), limit - (old.kept == 0).sum()
        done = flipped | (status != 0) | (spare <= 0) | ~(gains.max() > 0)
        going = _most_useful(gains, now, jnp.minimum(1 + limit // _LEAST_ROUNDS, spare))
        return _Round(jnp.where(going & ~done, 0, old.kept), original, old.number + 1, flipped, status, done)

    no = jnp.array(False)
    first = _Round(jnp.ones_like(sample.rows.y), 0 * level, jnp.int32(0), no, jnp.int32(Status.OK), no)
    return loops.while_loop(lambda state: ~state.done, advance, first)


def _fragility(
    estimator: Estimator, sample: Empirical, units: Units | None, level: Array, most: Array, *, index: int, sign: bool
) -> Fragility:
    limit = jnp.floor(most * (sample.rows.weights > 0).sum()).astype(jnp.int32)
    last = lax.stop_gradient(_remove(*lax.stop_gradient((estimator, sample, units, level)), limit, index, sign))
    valid = require((most > 0) & (most <= 1) & (level > 0) & (level < 1), Status.OUT_OF_RANGE)
    status = first_failure(jnp.where(last.number == 1, last.status, 0), valid)  # Only the full data must have a fit.
    params = fit_at(estimator, sample.with_rows(sample.rows.scaled(last.kept))).params
    return Fragility((last.kept == 0).sum(), last.kept == 0, last.flipped, nan_unless(status == 0, params), status)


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
    require_sample(sample)
    positions: dict[Any, int] = {j: j for j in range(1 - sample.intercept, sample.X.shape[1] + 1)}
    positions |= {name: j for j, name in enumerate(sample.data_labels.names or (), 1)}
    if index not in positions:
        raise FitError(f"index must be one of {listing(positions)}, not {index!r}.")
    if flip not in ("sign", "significance"):
        raise FitError(f"flip must be 'sign' or 'significance', not {flip!r}.")
    compiled = run_fit(estimator, sample)[0]
    units = sample.compiled_units(len(compiled.rows.y))
    result = run(_fragility, estimator, compiled, units, level, max_share, index=positions[index], sign=flip == "sign")
    raise_failure(result.status)
    return result.replace(removed=result.removed[: len(sample.X)])
