"""The public functions `fit` and `functional`, and the fit on which the other tools build.

An estimator is a functional: it gives params, an intercept and slopes, at any distribution. `functional` evaluates it
at a sample or at a model, and `fit` makes the sample from a user's arrays first. Both go through `run_fit` to the
kernel `fit_at`. A kernel is a function that `host.boundary.run` compiles and calls. It gets a distribution in its
compiled form, in which a sample may be padded with rows of weight zero.

A robust estimator may have a leverage rule, which gives each row a weight by its distance in x. A row whose leverage
weight is zero is rejected. The `Fit` records those rows, and `functional` warns if there are many. `robust()` also
records which rows are *detached*, which means that a gap parts them from the rest.

An estimator is a chain of *stages*, such as a scatter estimate and then a loss. `found` holds the root of each, and
`theta` is the last one's result, from which the params follow. At a model, the quadrature nodes usually follow the
*edge* of a rule, where its weight jumps. They cannot follow that of `robust()`, so a fit for which that rule cuts off
part of a density is marked as `trimmed`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array

from ...distributions.accuracy import integration_error
from ...distributions.base import Distribution
from ...distributions.empirical import Empirical
from ...distributions.model import UserDistribution
from ...distributions.sample import Sample
from ...estimators import named
from ...estimators.chain import Estimator
from ...estimators.loss_stage import LossStage
from ...estimators.scatter.stage import ScatterStage
from ...estimators.solve import search_head
from ...host.boundary import is_tracing, run
from ...host.cells import listing
from ...host.padding import shared_width
from ...host.warning import warn
from ...numerics.status import Status
from ..arguments import require_distribution, require_estimator
from ..failures import raise_failure
from .kernel import fit_at
from .result import Fit

# A larger share of rejected rows gives a warning. A χ² cut-off rejects up to a tenth of clean, skewed data.
_WARN_ABOVE = 0.15
# What `robust()` trims from a density is chosen and integrated on a lattice. One other lattice can agree by chance, so
# the error is estimated from this many other lattices.
_REPEATS_IF_TRIMMED = 4
# With more cells than this, reading the data twice would cost more over a few fits than a shared program saves.
_MOST_CELLS_TO_SHARE = 2**22
DEFAULT = named.robust()


class RejectionWarning(UserWarning):
    """The warning that an estimator rejected more than 15% of the rows for lying far out in x.

    The fit is still returned. Its method `set_aside` says which rows went, and why.

    Example:
        >>> import warnings
        >>> X, y = jaxlogit.NormalModel.canonical(p=2, delta=2.0).sample(200)
        >>> X = X + 50 * (np.arange(200) < 40)[:, None]
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     fit = jaxlogit.fit(X, y, jaxlogit.wml())
        >>> caught[0].category.__name__
        'RejectionWarning'
    """


def fit(
    X: Any,
    y: Any,
    estimator: Estimator = DEFAULT,
    *,
    classes: Any = None,
    weights: Any = None,
    offset: Any = None,
    intercept: bool = True,
    distance_columns: Sequence[int | str] | None = None,
    soft: bool = False,
    cluster: Any = None,
    sampling_weights: Any = None,
    init: Any = None,
) -> Fit:
    """Fit a logistic rule to data.

    The result is differentiable in X, the weights, the offset and the estimator's constants.

    Args:
        X: The covariates (n, p): an array, a list, or a pandas, Polars or Arrow frame. A vector is one column.
        y: Any two labels (n,), or as many as `classes` says. They are in the order of a categorical, or else in sorted
            order. Of two, the later one is the event. Of more, the first is the reference.
        estimator: By default `robust()`.
        classes: For more than two classes, their number. It may instead list the labels, in the order to use.
        weights: Row counts (n,). A row of weight zero is absent.
        offset: Added to each row's score, shape (n,). It needs two classes.
        intercept: Whether the score has an intercept.
        distance_columns: The indices or names of the columns that robust distances may use. Columns that are not
            continuous are left out in any case.
        soft: Whether y holds probabilities, and not labels: of the event (n,), or of each of K > 2 classes (n, K).
        cluster: A label for each row. Standard errors then take the clusters as independent, and not the rows.
        sampling_weights: Inverse chances of being sampled, at any scale. Unlike `weights`, they add no rows.
        init: A warm start: an earlier `Fit`, or params. Where the loss has several minima, as BY's does, it chooses the
            one that is reached. The result's `estimator` keeps it, for `influence` and the other tools.

    Returns:
        A `Fit`, whose `params` (p + 1,) are the intercept and then the slopes. With K > 2 classes they have the shape
        (K − 1, p + 1), and compare each later class with the reference.

    Raises:
        FitError: If no fit exists, naming the cause. Under `jit`, `vmap` or differentiation, the result has a `status`,
            and NaN values and derivatives, instead.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.fit(X, y, jaxlogit.ml()).params.round(3)
        array([-2.875,  5.179,  4.562])
    """
    sample = Sample(
        X,
        y,
        classes=classes,
        weights=weights,
        offset=offset,
        intercept=intercept,
        distance_columns=distance_columns,
        soft=soft,
        cluster=cluster,
        sampling_weights=sampling_weights,
    )
    result = functional(estimator, sample, init=init)
    if sample.distance_columns is not None and not is_tracing():
        _warn_if_other_columns(result, sample)
    return result


def functional(estimator: Estimator, distribution: UserDistribution, *, init: Any = None) -> Fit:
    """The value of an estimator at a distribution. At a population, that is the limit of its fits to large samples.

    Args:
        estimator: Any estimator, such as `robust()` or `ml()`.
        distribution: A `Sample`, a `NormalModel`, a `Population`, or a mixture of them.
        init: A warm start: an earlier `Fit`, or params. Where the loss has several minima, as BY's does, it chooses the
            one that is reached. The result's `estimator` keeps it, for `influence` and the other tools.

    Returns:
        A `Fit`. Where the integrals are not exact, its `error` estimates the error of each param.

    Raises:
        FitError: If no fit exists, naming the cause. Under `jit`, `vmap` or differentiation, the result has a `status`,
            and NaN values and derivatives, instead.

    Example:
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> mixture = jaxlogit.contaminate(model, [-5.0, 0.0], 1, 0.05)
        >>> print(jaxlogit.functional(jaxlogit.ml(), mixture).params[1].round(3))
        0.578
    """
    require_estimator(estimator)
    if init is not None:
        estimator = estimator.starting_at(init)
    traced = is_tracing()
    compiled, result = run_fit(estimator, distribution, differentiable=traced)

    # Under a transformation, the value of `trimmed` is not known, so any fit that could be trimmed counts as such.
    may_be_trimmed = result.trimmed is not None and (traced or result.trimmed)
    if may_be_trimmed or not result.exact:

        def params_on_other_nodes(other: Distribution) -> Array:
            return run_fit_kernel(estimator, other, differentiable=traced).params

        repeats = _REPEATS_IF_TRIMMED if may_be_trimmed and not traced else 1
        result = result.replace(error=integration_error(result.params, compiled, params_on_other_nodes, repeats))

    # Outside transformations, a failure has raised by this point.
    result = result.replace(estimator=estimator, status=result.status if traced else Status.OK)
    if not isinstance(distribution, Sample):
        return result
    result = result.of_sample(distribution)
    if not traced:
        warn_if_many_rejected(result)
    return result


def fit_in_shared_shape(estimator: Estimator, sample: Sample) -> Fit:
    """Call `functional`, with columns of zeros added up to a standard width where that is cheap.

    Callers that try many sets of columns then share one compiled program. The result does not show the padding.
    """
    can_pad = estimator.accepts_padding and sample.class_count == 2
    padded_width = shared_width(*sample.X.shape) if can_pad else 0
    return functional(estimator, sample.replace(padded_width=padded_width))


def run_fit(
    estimator: Estimator, distribution: UserDistribution, *, differentiable: bool = False, more_points: bool = False
) -> tuple[Any, Fit]:
    """Check the arguments and run `fit_at`. Outside JAX transformations, raise an error that explains any failure.

    Args:
        estimator: Any estimator.
        distribution: A sample or a model, as a user gives it.
        differentiable: Whether to attach derivatives to the params.
        more_points: Whether the influence of further points will be asked for, on which the compiled form depends.

    Returns:
        The distribution's compiled form, and the fit there. The fit still has the padding of that form.
    """
    require_estimator(estimator)
    require_distribution(distribution)
    estimator.penalty.require_columns(distribution.data_labels.names)
    compiled = distribution.compiled(more_points=more_points)
    result = run_fit_kernel(estimator, compiled, differentiable=differentiable)
    raise_failure(result.status, distribution, result.kept, estimator.penalty, result.found)
    return compiled, result


def run_fit_kernel(estimator: Estimator, compiled: Distribution, *, differentiable: bool = False) -> Fit:
    """Run the kernel `fit_at`. A failure does not raise.

    Most of a weighted estimator's program is its scatter estimate. So that is a program of its own where it can be,
    which all estimators with the same leverage rule share.
    """
    head = None
    if _shares_first_stage(estimator, compiled):
        first_stage = Estimator.of(first=estimator.stages[0])
        head = run(search_head, first_stage, compiled)
    return run(fit_at, estimator, compiled, head, differentiable=differentiable)


def _shares_first_stage(estimator: Estimator, compiled: Distribution) -> bool:
    """Return whether the estimator begins with a scatter estimate that is worth a program of its own."""
    first, *later = estimator.stages
    if is_tracing() or not later or not isinstance(first, ScatterStage):
        return False
    if isinstance(compiled, Empirical):
        return compiled.rows.X.size <= _MOST_CELLS_TO_SHARE
    return first.can_be_reduced == estimator.can_be_reduced  # Both programs then work in the same coordinates.


def warn_if_many_rejected(result: Fit) -> None:
    """Give a `RejectionWarning` if too large a share of the rows, counted by their weights, was rejected."""
    rejected = np.asarray(result.rejected)
    if not rejected.any():
        return
    total = len(np.asarray(result.kept)) if result.weights is None else result.weights.sum()
    share = rejected.sum() / total
    if share > _WARN_ABOVE:
        shares_by_label = zip(rejected / total, result.labels, strict=True)
        by_label = " and ".join(f"{own:.0%} with label {label}" for own, label in shares_by_label)
        if result.detachment is None:  # Only `robust()` records detachment.
            advice = "A fixed cut-off also rejects the clean tail of a skewed column; robust() keeps it."
        else:
            advice = "fit.set_aside() says why. If they are a group of their own, fit them apart."
        warn(f"The leverage rule rejected {share:.0%} of the rows: {by_label}. {advice}", RejectionWarning)


def _warn_if_other_columns(result: Fit, sample: Sample) -> None:
    """Warn if the robust distances do not use exactly the columns that the caller named."""
    last = result.estimator.last
    if isinstance(last, LossStage) and last.start is not None:  # As in `by()`, the columns served only to find a start.
        return
    names = np.array(sample.data_labels.columns(sample.width))
    differing = names[np.asarray(result.distance_columns) != sample.distance_columns]
    if differing.size:
        warn(
            f"The distances do not follow distance_columns in {listing(differing)}. They leave out a column that is "
            "two-valued, mostly one value or collinear; a fixed scatter has its own columns; and some estimators "
            "have no distances."
        )
