"""The public functions that make the named estimators, such as `ml` and `robust`.

Each returns an `Estimator`, which is a chain of named stages and holds no data. Most have a stage "fit", which
minimises a loss of the linear score. It may follow a stage "scatter", a leverage rule from `named_parts.py` that
weights each row by where its x lies.

Tuning constants are pytree leaves: they can be traced, differentiated and batched, and a new value
compiles nothing. `ridge` and `lasso` are each one number or one for each slope. They add
Σ (lasso·|slope| + ridge·slope²/2) to the mean loss, in the units of X.
"""

from collections.abc import Callable
from typing import Any, cast

from jax import Array

from ..host.user_functions import wrap_function
from ..numerics.pytree import repr_as_call
from ..numerics.status import FitError
from .chain import Estimator
from .cubif import ClippedDeviance, CubifStage, Huberised
from .descent import Solver
from .discriminant import Discriminant
from .firth import Firth
from .grouped import GroupedStage, GroupQuasiDeviance
from .interfaces import WeightsRows
from .leverage import Leverage
from .logistic_losses import BiancoYohai, Deviance, QuasiDeviance
from .loss_stage import LossStage
from .losses import CustomLoss, Loss
from .modified_score import ModifiedScore
from .named_parts import Function, Number, box, checked_rule, chosen_scatter, leverage, mcd, rocke
from .penalty import NO_PENALTY, Penalty
from .robust import RobustStage
from .scatter.methods import Scatter
from .scatter.stage import ScatterStage
from .screening.rule import Screening
from .weightings import Mallows

# The default of `start`. Unlike a `robust()` that the user passes, it may go together with a leverage rule.
_DEFAULT_START = sentinel("_DEFAULT_START", repr="robust()")


def _start_rule(start: Any, leverage: Leverage | None) -> WeightsRows | None:
    """Return the stage that chooses the rows of the ML fit from which a loss that is not convex descends.

    It is None if the `leverage` rule chooses them, or if all rows are used.
    """
    if leverage is not None:
        if start is not None and start is not _DEFAULT_START:
            raise FitError(
                "start has no effect together with a leverage rule, whose rows give the start. Leave it out."
            )
        return None
    if start is _DEFAULT_START:
        return Screening()
    if isinstance(start, Estimator) and isinstance(start.last, RobustStage):
        screening = cast(Screening, start.stages[0])  # The first stage of `robust()` chooses its rows.
        return screening.replace(penalty=NO_PENALTY)
    return checked_rule(start)


def _loss_estimator(
    loss: Loss, leverage: Leverage | None, penalty: Penalty, start: Any = None, solver: Solver = "newton"
) -> Estimator:
    """Return the estimator that minimises the mean of `loss`, under the weights of the leverage rule if any."""
    rule = checked_rule(leverage)
    stage = LossStage(loss, _start_rule(start, leverage), penalty, solver)
    return Estimator.of(scatter=rule, fit=stage)


@repr_as_call
def ml(
    *,
    leverage: Leverage | None = None,
    ridge: Number | None = None,
    lasso: Number | None = None,
    solver: Solver = "newton",
) -> Estimator:
    """Maximum likelihood (ML), which is ordinary logistic regression. Without a leverage rule it is not robust.

    Args:
        leverage: A rule from `leverage`, which weights each row by where its x lies. By default all rows count alike.
        ridge: One number, or one for each slope. It adds Σ ridge·slope²/2 to the mean loss, in the units of X.
        lasso: Likewise, it adds Σ lasso·|slope|, which sets some slopes to exactly zero.
        solver: "newton", or "lbfgs" for thousands of columns, which forms no Hessian. A lasso has its own solver.

    Returns:
        An estimator, to pass to `fit`, `regress`, `influence` and the other tools.

    Raises:
        FitError: If a penalty is negative, or the solver is unknown.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.fit(X, y, jaxlogit.ml()).params.round(3)
        array([-2.875,  5.179,  4.562])
    """
    return _loss_estimator(Deviance(), leverage, Penalty(ridge, lasso), solver=solver)


@repr_as_call
def by(
    c: Number = 0.5,
    *,
    leverage: Leverage | None = None,
    start: Leverage | Estimator | _DEFAULT_START | None = _DEFAULT_START,
    ridge: Number | None = None,
    lasso: Number | None = None,
    solver: Solver = "newton",
) -> Estimator:
    """Bianco and Yohai's estimator (BY), with the bounded loss of Croux and Haesbroeck.

    It gives less weight than ML does to a row whose label is very unlikely. The loss is not convex, so the estimator is
    the minimum that is reached from an ML fit. If the loss is flat there, the fit fails with `Status.FLAT_LOSS`.

    Args:
        c: The constant of Bianco and Yohai's loss, which is positive. A larger one is nearer ML.
        leverage: A rule from `leverage`, which weights each row by where its x lies. By default all rows count alike.
        start: What chooses the rows of the ML fit that the descent starts from: `robust()`, a `leverage` rule, or None
            for all rows. If those rows have no ML fit, all are used. A `leverage` rule gives its own rows instead.
        ridge: One number, or one for each slope. It adds Σ ridge·slope²/2 to the mean loss, in the units of X.
        lasso: Likewise, it adds Σ lasso·|slope|, which sets some slopes to exactly zero.
        solver: "newton", or "lbfgs" for thousands of columns, which forms no Hessian. A lasso has its own solver.

    Returns:
        An estimator, to pass to `fit`, `regress`, `influence` and the other tools.

    Raises:
        FitError: If a constant is out of its range, or an argument would have no effect.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.fit(X, y, jaxlogit.by(c=5.0)).params.round(3)
        array([-2.871,  5.174,  4.556])
    """
    return _loss_estimator(BiancoYohai(c), leverage, Penalty(ridge, lasso), start, solver)


@repr_as_call
def m_estimator(
    loss: Callable[[Array, Array], Array] | Loss,
    *,
    leverage: Leverage | None = None,
    start: Leverage | Estimator | _DEFAULT_START | None = _DEFAULT_START,
    ridge: Number | None = None,
    lasso: Number | None = None,
    solver: Solver = "newton",
) -> Estimator:
    """The minimum of the mean of your own loss of the score, reached from an ML fit as that of `by` is.

    Args:
        loss: A JAX function `loss(score, y)` of two scalars, with y 0 or 1, or an `extend.Loss`. It needs a continuous
            slope. Up to six jumps in its curvature are located, and integrated exactly at a population.
        leverage: A rule from `leverage`, which weights each row by where its x lies. By default all rows count alike.
        start: What chooses the rows of the ML fit that the descent starts from: `robust()`, a `leverage` rule, or None
            for all rows. If those rows have no ML fit, all are used.
        ridge: One number, or one for each slope. It adds Σ ridge·slope²/2 to the mean loss, in the units of X.
        lasso: Likewise, it adds Σ lasso·|slope|, which sets some slopes to exactly zero.
        solver: "newton", or "lbfgs" for thousands of columns, which forms no Hessian. A lasso has its own solver.

    Returns:
        An estimator, to pass to `fit`, `regress`, `influence` and the other tools.

    Raises:
        FitError: If `loss` is no function, or an argument would have no effect.

    Example:
        >>> def probit(score, y):
        ...     return -jax.scipy.stats.norm.logcdf((2 * y - 1) * score)
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.fit(X, y, jaxlogit.m_estimator(probit, start=None)).params.round(3)
        array([-1.504,  2.862,  2.512])
    """
    if not isinstance(loss, Loss):
        loss = CustomLoss(wrap_function(loss))
    return _loss_estimator(loss, leverage, Penalty(ridge, lasso), start, solver)


@repr_as_call
def wml(
    *,
    cutoff: Number = 0.975,
    breakdown: Number = 0.25,
    scatter: Scatter | None = None,
    ridge: Number | None = None,
    lasso: Number | None = None,
) -> Estimator:
    """Weighted maximum likelihood (WML), which is ML on the rows near a robust centre of all rows.

    This is the definition of Croux, Haesbroeck and Joossens. The fixed cut-off also rejects the clean tail of a skewed
    column.

    Args:
        cutoff: Rows are kept whose squared robust distance is within the χ² quantile at this level.
        breakdown: The breakdown point of the default scatter estimator, `biweight_s`.
        scatter: Another estimator of location and scatter, such as `mcd()`.
        ridge: One number, or one for each slope. It adds Σ ridge·slope²/2 to the mean loss, in the units of X.
        lasso: Likewise, it adds Σ lasso·|slope|, which sets some slopes to exactly zero.

    Returns:
        An estimator, to pass to `fit`, `regress`, `influence` and the other tools.

    Raises:
        FitError: If a constant is out of its range, or an argument would have no effect.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.fit(X, y, jaxlogit.wml()).params.round(3)
        array([-2.875,  5.179,  4.562])
    """
    return ml(leverage=leverage(cutoff=cutoff, breakdown=breakdown, scatter=scatter), ridge=ridge, lasso=lasso)


@repr_as_call
def wby(
    c: Number = 0.5,
    *,
    cutoff: Number = 0.975,
    breakdown: Number = 0.25,
    scatter: Scatter | None = None,
    ridge: Number | None = None,
    lasso: Number | None = None,
) -> Estimator:
    """The weighted Bianco-Yohai estimator (WBY), which is `by` on the rows near a robust centre of all rows.

    This is the definition of Croux, Haesbroeck and Joossens. A tight cluster of outliers can hide from the default
    scatter estimator: 10% of the rows at 10 columns, or 3% at 32.

    Args:
        c: The constant of Bianco and Yohai's loss, which is positive. A larger one is nearer ML.
        cutoff: Rows are kept whose squared robust distance is within the χ² quantile at this level.
        breakdown: The breakdown point of the default scatter estimator, `biweight_s`.
        scatter: Another estimator of location and scatter, such as `mcd()`.
        ridge: One number, or one for each slope. It adds Σ ridge·slope²/2 to the mean loss, in the units of X.
        lasso: Likewise, it adds Σ lasso·|slope|, which sets some slopes to exactly zero.

    Returns:
        An estimator, to pass to `fit`, `regress`, `influence` and the other tools.

    Raises:
        FitError: If a constant is out of its range, or an argument would have no effect.

    Example:
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> X, y = model.sample(200)
        >>> jaxlogit.fit(X, y, jaxlogit.wby()).params.round(3)
        array([ 0.053,  1.793, -0.356])
    """
    return by(c, leverage=leverage(cutoff=cutoff, breakdown=breakdown, scatter=scatter), ridge=ridge, lasso=lasso)


@repr_as_call
def robust(
    c: Number = 0.5,
    *,
    cutoff: Number = 0.975,
    breakdown: Number = 0.25,
    scatter: Scatter | None = None,
    ridge: Number | None = None,
    lasso: Number | None = None,
) -> Estimator:
    """The default estimator: `by` on all rows but those that lie far from the rest, or that contradict them.

    It needs no transformed columns, and on clean data it keeps nearly every row. Where BY's loss has no clear minimum,
    the result is ML on the same rows.

    Args:
        c: The constant of Bianco and Yohai's loss, which is positive. A larger one is nearer ML.
        cutoff: The central rows, by which a fit is judged, are those within the χ² quantile at this level of either
            class centre.
        breakdown: The share of the rows that the estimate of those centres and their scatter ignores.
        scatter: Another estimator for the centres and the scatter.
        ridge: One number, or one for each slope. It adds Σ ridge·slope²/2 to the mean loss, in the units of X.
        lasso: Likewise, it adds Σ lasso·|slope|, which sets some slopes to exactly zero.

    Returns:
        An estimator, to pass to `fit`, `regress`, `influence` and the other tools.

    Raises:
        FitError: If a constant is out of its range, or an argument would have no effect.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> X[0, 0] = 999
        >>> jaxlogit.fit(X, y, jaxlogit.robust()).set_aside()[0]
        'X[:, 0] is detached from its other values'
    """
    penalty = Penalty(ridge, lasso)
    core = None if scatter is None else ScatterStage(chosen_scatter(scatter, breakdown), "either")
    screening = Screening(cutoff, breakdown, core, penalty)
    return Estimator.of(screening=screening, fit=RobustStage(BiancoYohai(c), penalty=penalty))


@repr_as_call
def lda() -> Estimator:
    """Fisher's linear discriminant rule, with the class shares as priors and n − 2 as the covariance's divisor.

    Returns:
        An estimator, to pass to `fit`, `regress`, `influence` and the other tools.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.fit(X, y, jaxlogit.lda()).params.round(3)
        array([-1.229,  3.812,  2.229])
    """
    return Estimator.of(fit=Discriminant())


@repr_as_call
def robust_lda(*, breakdown: Number = 0.25, scatter: Scatter | None = None) -> Estimator:
    """Fisher's linear rule from a robust location and scatter of each class, with the scatters pooled by size.

    Args:
        breakdown: The breakdown point of the default scatter estimator, `biweight_s`.
        scatter: Another estimator of location and scatter, such as `mcd()`.

    Returns:
        An estimator, to pass to `fit`, `regress`, `influence` and the other tools.

    Raises:
        FitError: If a constant is out of its range, or an argument would have no effect.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.fit(X, y, jaxlogit.robust_lda()).params.round(3)
        array([-1.647,  3.61 ,  2.764])
    """
    each_class = ScatterStage(chosen_scatter(scatter, breakdown), "own")
    return Estimator.of(scatter=each_class, fit=Discriminant(robust=True))


@repr_as_call
def firth() -> Estimator:
    """Firth's penalised likelihood, which has a finite fit on separated data too. It is not robust.

    Returns:
        An estimator, to pass to `fit`, `regress`, `influence` and the other tools.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.fit(X, y, jaxlogit.firth()).params.round(3)
        array([-2.245,  4.145,  3.631])
    """
    return Estimator.of(fit=Firth())


@repr_as_call
def bednarski(
    region: Function | None = None,
    *,
    scatter: Scatter | None = None,
    ridge: Number | None = None,
    lasso: Number | None = None,
) -> Estimator:
    """Bednarski's first method, which is ML on the rows whose standardised x lies in a region.

    Args:
        region: A function from a standardised x (p,) to its weight, by default `box(3)`. With `taper()`, this is the
            consistent smooth form of his second method.
        scatter: The estimator that standardises x, by default `rocke()`.
        ridge: One number, or one for each slope. It adds Σ ridge·slope²/2 to the mean loss, in the units of X.
        lasso: Likewise, it adds Σ lasso·|slope|, which sets some slopes to exactly zero.

    Returns:
        An estimator, to pass to `fit`, `regress`, `influence` and the other tools.

    Raises:
        FitError: If `region` is no function, or a penalty is negative.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.fit(X, y, jaxlogit.bednarski()).params.round(3)
        array([-2.837,  5.139,  4.508])
    """
    return ml(leverage=leverage(region or box(), scatter=scatter or rocke()), ridge=ridge, lasso=lasso)


def _identity(z: Array) -> Array:
    return z


@repr_as_call
def bednarski_score(
    h: Function = _identity, w: Function = _identity, *, scatter: Scatter | None = None, shift: bool = True
) -> Estimator:
    """Bednarski's second method: the root of Σ h(w(z)) (y − F(w(z)·β)), for the standardised x z and the logistic F.

    Args:
        h: A function from (p,) to (p,), by default the identity. An even one identifies no coefficients.
        w: A function from (p,) to (p,), by default the identity. One that bends z gives a biased estimator.
        scatter: The estimator that standardises x, by default `rocke()`.
        shift: Whether the standardised model has an intercept. In the paper it has none.

    Returns:
        An estimator, to pass to `fit`, `regress`, `influence` and the other tools.

    Raises:
        FitError: If `h` or `w` is no function.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.fit(X, y, jaxlogit.bednarski_score()).params.round(3)
        array([-2.875,  5.179,  4.562])
    """
    standardise = ScatterStage(scatter or rocke(), "pooled", known=True)
    return Estimator.of(scatter=standardise, fit=ModifiedScore(wrap_function(h), wrap_function(w), shift))


@repr_as_call
def mallows(
    c: Number = 8.0, *, scatter: Scatter | None = None, ridge: Number | None = None, lasso: Number | None = None
) -> Estimator:
    """ML with the weights (1 − D²/(c²p))₊³, where D is a row's robust distance in p columns.

    Args:
        c: A positive constant. A larger one is nearer ML.
        scatter: The estimator that gives the distances, by default `mcd(nominal=False)`.
        ridge: One number, or one for each slope. It adds Σ ridge·slope²/2 to the mean loss, in the units of X.
        lasso: Likewise, it adds Σ lasso·|slope|, which sets some slopes to exactly zero.

    Returns:
        An estimator, to pass to `fit`, `regress`, `influence` and the other tools.

    Raises:
        FitError: If a constant is out of its range.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.fit(X, y, jaxlogit.mallows()).params.round(3)
        array([-2.87 ,  5.132,  4.538])
    """
    return ml(leverage=Leverage(scatter or mcd(nominal=False), "pooled", Mallows(c)), ridge=ridge, lasso=lasso)


@repr_as_call
def cubif(
    bound: Number = 2.0, *, scatter: Scatter | None = None, ridge: Number | None = None, lasso: Number | None = None
) -> Estimator:
    """The conditionally unbiased bounded-influence estimator of Künsch, Stefanski and Carroll.

    It solves Σ k (y − F) (1, x) = 0 with k = min(1, bound/(D·max(F, 1 − F))), where F is a row's fitted probability and
    D its robust distance.

    Args:
        bound: A positive constant. A larger one is nearer ML.
        scatter: The estimator that gives the distances, by default the raw `mcd` on 85% of the rows.
        ridge: One number, or one for each slope. It adds Σ ridge·slope²/2 to the mean loss, in the units of X.
        lasso: Likewise, it adds Σ lasso·|slope|, which sets some slopes to exactly zero.

    Returns:
        An estimator, to pass to `fit`, `regress`, `influence` and the other tools.

    Raises:
        FitError: If a constant is out of its range.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.fit(X, y, jaxlogit.cubif()).params.round(3)
        array([-2.851,  5.152,  4.528])
    """
    rule = Leverage(scatter or mcd(0.85, reweight=False), "pooled", Huberised(bound))
    return Estimator.of(scatter=rule, fit=CubifStage(ClippedDeviance(), penalty=Penalty(ridge, lasso)))


@repr_as_call
def mqle(
    c: Number = 1.345,
    *,
    leverage: Leverage | None = None,
    ridge: Number | None = None,
    lasso: Number | None = None,
    grouped: bool = False,
) -> Estimator:
    """Cantoni and Ronchetti's robust quasi-likelihood estimator, which is the default of R's `glmrob`.

    It is the minimum that is reached from the ML fit.

    Args:
        c: The size at which Pearson residuals are clipped.
        leverage: A rule from `leverage`, which weights each row by where its x lies. By default all rows count alike.
        ridge: One number, or one for each slope. It adds Σ ridge·slope²/2 to the mean loss, in the units of X.
        lasso: Likewise, it adds Σ lasso·|slope|, which sets some slopes to exactly zero.
        grouped: For successes out of trials in `regress`: whether to clip the residual of each group, as R does, and
            not that of each trial. A whole group that is off then counts for less.

    Returns:
        An estimator, to pass to `fit`, `regress`, `influence` and the other tools.

    Raises:
        FitError: If a constant is out of its range.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.fit(X, y, jaxlogit.mqle(c=3.0)).params.round(3)
        array([-2.935,  5.193,  4.593])
    """
    if grouped:
        rule = checked_rule(leverage)
        return Estimator.of(scatter=rule, fit=GroupedStage(GroupQuasiDeviance(c), penalty=Penalty(ridge, lasso)))
    return _loss_estimator(QuasiDeviance(c), leverage, Penalty(ridge, lasso))
