"""Tools over the influence engine: efficiency, tuning, worst cases and deleted rows."""

import warnings
from collections.abc import Callable
from typing import Any, Literal

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ..analysis import deletion
from ..analysis import efficiency as classification
from ..analysis import worst_case as ascent
from ..analysis.deletion import Fragility
from ..analysis.efficiency import Efficiency
from ..analysis.worst_case import WorstCase
from ..estimators import named
from ..estimators.base import Estimator
from ..host.boundary import run, tracing
from ..host.cells import listing
from ..host.inputs import numbers
from ..numerics.pytree import as_pytree
from ..numerics.status import FitError
from .calls import expect, expect_estimator, expect_model, optional_function, raise_failure, search
from .distributions import Distribution, NormalModel, Sample, check_share

_ML = named.ml()


def efficiency(
    estimator: Estimator, model: NormalModel, *, against: Estimator = _ML, draws: int | None = None
) -> Efficiency:
    """Classification efficiency at the normal model: E[IF2 of `against`] / E[IF2 of `estimator`].

    The result holds that as `.relative`, with `.mean_if2`, the asymptotic `.covariance` of the
    params, and `.excess_error(n)`. It is exact. For an estimator with no exact integral, `draws`
    estimates it from a sample of that size.

    Example:
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> print(jaxlogit.efficiency(jaxlogit.ml(), model, against=jaxlogit.lda()).relative.round(3))
        0.899
    """
    return run(classification.relative, _mean_if2(estimator, model, draws), _mean_if2(against, model, draws))


def _expect_count(value: Any, name: str) -> None:
    if value is not None and not (isinstance(value, int | np.integer) and value > 0):
        raise FitError(f"{name} must be a positive integer, not {value!r}.")


def _mean_if2(estimator: Estimator, model: NormalModel, draws: int | None = None) -> Efficiency:
    expect_estimator(estimator)
    expect_model(model)
    _expect_count(draws, "draws")
    result = run(classification.mean_if2, estimator, model.normal, draws=draws)
    raise_failure(result.status)
    return result


def tune(
    family: Callable[[Array], Estimator],
    model: NormalModel,
    target: ArrayLike,
    *,
    start: ArrayLike,
    against: Estimator = _ML,
) -> Array:
    """The constant at which `family(constant)` has the `target` efficiency; NaN or an error if none.

    `family` is `jaxlogit.by`, say, or `lambda level: jaxlogit.wml(cutoff=level)`. Newton's method
    runs from `start` on the gradient of `efficiency`, and the result is differentiable too.
    """
    constant, status = run(
        classification.tune, as_pytree(family), _mean_if2(against, model), model.normal, target, start
    )
    raise_failure(status)
    return constant


def worst_case(
    estimator: Estimator,
    distribution: Distribution,
    low: Any,
    high: Any,
    *,
    eps: ArrayLike | None = None,
    of: Callable[[Array], Array] | None = None,
    starts: int | None = None,
) -> WorstCase:
    """The point in the box from `low` to `high`, with either label, that raises `of` the most.

    Without `eps` it maximises IF2; with it, the exact value under that much contamination. `of`
    defaults to the model's error rate. The search is gradient ascent from `starts` points (512, or
    16 with `eps`), so `.value` is a lower bound. `.value` has first derivatives; `.x` has none.
    """
    compiled, fitted = search(estimator, distribution, differentiable=False)
    if of is None:
        expect(distribution, NormalModel, "a NormalModel, or a scalar function of the params as of=")
        of = distribution.error_rate  # type: ignore[union-attr]
    bounds = [numbers(bound, "low and high") for bound in (low, high)]
    if any(bound.shape not in ((), (compiled.width,)) for bound in bounds):
        raise FitError(f"low and high must be scalars or have shape ({compiled.width},).")
    low, high = (bound + np.zeros(compiled.width, bound.dtype) for bound in bounds)
    if not tracing() and not (np.isfinite(high - low) & (low <= high)).all():
        raise FitError("The box must be finite, with low at most high.")
    _expect_count(starts, "starts")
    share, starts = None if eps is None else check_share(eps), starts or (512 if eps is None else 16)
    result = run(ascent.worst_case, estimator, compiled, fitted.state, low, high, share, as_pytree(of), starts=starts)
    raise_failure(result.status)
    return result._replace(y=distribution.coding.decode(result.y)) if isinstance(distribution, Sample) else result


def leave_one_out(
    estimator: Estimator, sample: Sample, *, of: Callable[[Array], Array] | None = None, exact: bool = False
) -> Array:
    """The params after deleting each row, shape (n, p + 1), or `of(params)`, shape (n, ...).

    By default they come from one fit, to second order in the row's weight. Hard leverage weights
    then stay as they are, and smooth ones follow the scatter estimate. With `exact`, every row gets
    a full refit, scatter and cut-off included, and a row without which there is no fit gives NaN.
    """
    expect(sample, Sample, "a jaxlogit.Sample")
    compiled, fitted = search(estimator, sample, differentiable=False)
    if exact:
        values = run(deletion.refit_without_each, estimator, compiled, fitted.state, optional_function(of))
    else:
        values = run(
            deletion.leave_one_out, estimator, compiled, fitted.state, optional_function(of), differentiable=tracing()
        )
    values = jax.tree.map(lambda leaf: leaf[: len(sample.X)], values)
    first = jax.tree.leaves(values)[0]
    if exact and not tracing() and (rows := np.flatnonzero(np.isnan(first).reshape(len(first), -1).any(1))).size:
        warnings.warn(f"No fit exists without one of the rows {listing(rows)}; their results are NaN.", stacklevel=2)
    return values


def _fragility(estimator: Estimator, sample: Any, level: Array, most: Array, **options: Any) -> Fragility:
    return deletion.fragility(estimator, sample, 2**0.5 * jax.lax.erf_inv(1 - level), most, **options)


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
        level: The level of the two-sided Wald test.
        max_share: The largest share of the rows to remove.
    """
    expect(sample, Sample, "a jaxlogit.Sample")
    positions: dict[Any, int] = {j: j for j in range(1 - sample.intercept, sample.X.shape[1] + 1)}
    positions |= {name: j for j, name in enumerate(sample.names or (), 1)}
    if index not in positions:
        raise FitError(f"index must be one of {listing(positions)}, not {index!r}.")
    if flip not in ("sign", "significance"):
        raise FitError(f"flip must be 'sign' or 'significance', not {flip!r}.")
    compiled = search(estimator, sample, differentiable=False)[0]
    result = run(_fragility, estimator, compiled, level, max_share, index=positions[index], sign=flip == "sign")
    raise_failure(result.status)
    return result.replace(removed=result.removed[: len(sample.X)])
