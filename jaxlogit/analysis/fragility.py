"""The few rows whose removal overturns a conclusion."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from ..distributions.sample import Sample
from ..distributions.units import Units
from ..estimators.chain import Estimator
from ..estimators.solve import solve
from ..host.boundary import run
from ..host.cells import listing
from ..numerics import loops
from ..numerics.pytree import Record
from ..numerics.special import student_critical
from ..numerics.status import FitError, Status, first_failure, nan_unless, require
from .calls import expect_sample, raise_failure
from .covariance import sandwich
from .fitting import fit_at, run_fit

_LEAST_ROUNDS = 8  # To remove the most rows allowed, so that the ranking is renewed on the way.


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


def _critical(level: Array, units: Units | None, weights: Array) -> Array:
    """That of the Wald test: normal, or with clusters Student's, as in a regression's table."""
    if units is None or units.cluster is None:
        return -jax.scipy.special.ndtri(level / 2)
    return student_critical(level, units.clusters(weights) - 1)


def _remove(
    estimator: Estimator, sample: Sample, units: Units | None, level: Array, limit: Array, index: int, sign: bool
) -> _Round:
    """Remove the most influential rows, refit and rank again, until the conclusion changes."""

    def statistic(kept: Array) -> tuple[Array, Array]:
        solution = solve(estimator, sample.with_rows(sample.rows.scaled(kept)))
        value = solution.params()[index]
        return (
            value if sign else value * lax.rsqrt(sandwich(solution, units=units).covariance[index, index])
        ), solution.status

    def advance(old: _Round) -> _Round:
        (value, status), slope = jax.value_and_grad(statistic, has_aux=True)(old.kept)
        if not sign:
            critical = _critical(level, units, sample.rows.weights * old.kept)
            value, slope = value / critical, slope / critical
        original = jnp.where(old.number == 0, value, old.original)
        # A significant coefficient is pushed towards zero, and one that is not, away from it.
        outward = (not sign) & (jnp.abs(original) < 1)
        direction = jnp.sign(original) * jnp.where(outward, -1, 1)
        margin = direction * value + (0 if sign else jnp.where(outward, 1, -1))
        gains = jnp.where(sample.rows.weights * old.kept > 0, direction * slope, -jnp.inf)

        flipped, spare = (status == 0) & (margin < 0), limit - (old.kept == 0).sum()
        done = flipped | (status != 0) | (spare <= 0) | ~(gains.max() > 0)
        going = _most_useful(gains, margin, jnp.minimum(1 + limit // _LEAST_ROUNDS, spare))
        return _Round(jnp.where(going & ~done, 0, old.kept), original, old.number + 1, flipped, status, done)

    no = jnp.array(False)
    first = _Round(jnp.ones_like(sample.y), 0 * level, jnp.int32(0), no, jnp.int32(Status.OK), no)
    return loops.while_loop(lambda state: ~state.done, advance, first)


def _fragility(
    estimator: Estimator, sample: Sample, units: Units | None, level: Array, most: Array, *, index: int, sign: bool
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
    """A small set of rows whose removal flips the sign or the significance of a coefficient.

    Rows are ranked by their influence and removed a few at a time, with a refit and a new ranking
    after each step. So `.count` is confirmed, and is an upper bound on the true minimum. If
    `.flipped` is false, the search reached `max_share` of the rows, or data with no fit, first.

    Args:
        estimator: Any estimator.
        sample: The data.
        index: A position in the params, where 0 is the intercept, or a column's name.
        flip: Which conclusion to overturn.
        level: The level of the two-sided Wald test. With clusters it uses Student's t.
        max_share: The largest share of the rows to remove.
    """
    expect_sample(sample)
    positions: dict[Any, int] = {j: j for j in range(1 - sample.intercept, sample.X.shape[1] + 1)}
    positions |= {name: j for j, name in enumerate(sample.legend.names or (), 1)}
    if index not in positions:
        raise FitError(f"index must be one of {listing(positions)}, not {index!r}.")
    if flip not in ("sign", "significance"):
        raise FitError(f"flip must be 'sign' or 'significance', not {flip!r}.")
    compiled = run_fit(estimator, sample)[0]
    units = sample.compiled_units(len(compiled.y))
    result = run(_fragility, estimator, compiled, units, level, max_share, index=positions[index], sign=flip == "sign")
    raise_failure(result.status)
    return result.replace(removed=result.removed[: len(sample.X)])
