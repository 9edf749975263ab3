"""The named estimators and their parts. Each is a short composition.

Tuning constants are pytree leaves: they can be traced, differentiated and batched, and a new value
compiles nothing. `ridge` is one number or one for each slope, and adds Σ ridge·slope²/2 to the mean loss, in the
units of X.
"""

from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import numpy as np
from jax import Array

from ..host.user_functions import as_pytree
from ..numerics.pytree import shown_as_called
from ..numerics.status import FitError
from .chain import Estimator
from .cubif import ClippedDeviance, CubifStage, Huberised
from .descent import Solver
from .discriminant import Discriminant
from .firth import Firth
from .grouped import GroupedStage, GroupQuasiDeviance
from .leverage import Leverage
from .loss_stage import LossStage, Start
from .losses import BiancoYohai, CustomLoss, Deviance, Loss, QuasiDeviance
from .modified_score import ModifiedScore, Standardising
from .robust import RobustStage
from .scatter.fixed import FixedScatter
from .scatter.methods import BiweightS, Scatter
from .scatter.stage import Centres, ScatterStage
from .scatter.subsets import RawMCD, ReweightedMCD, Rocke
from .screening.rule import Screening
from .weightings import Box, Cutoff, Mallows, Region, Taper, Weighting

type Number = float | Array
type Function = Callable[[Array], Array]


def _refuse_ignored(name: str, value: Any, default: Any, reason: str) -> None:
    """Raise for an argument that has no effect, unless it has its default value."""
    if value is not default and not (isinstance(value, float) and value == default):
        raise FitError(f"{name} has no effect {reason}. Leave it out.")


def _scatter(scatter: Scatter | None, breakdown: Number) -> Scatter:
    if scatter is None:
        return biweight_s(breakdown)
    _refuse_ignored("breakdown", breakdown, 0.25, "together with scatter, which has its own")
    return scatter


@shown_as_called
def biweight_s(breakdown: Number = 0.25) -> Scatter:
    """The S-estimator of location and scatter with Tukey's biweight.

    It is the scatter matrix of least determinant at which the mean biweight of the rows' distances equals `breakdown`.

    Args:
        breakdown: The largest share of outliers that it can withstand, at most 0.5. A larger one is less efficient.

    Returns:
        A scatter estimator, to pass as `scatter=` or to `scatter_estimate`.

    Raises:
        FitError: If a constant is out of its range.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.scatter_estimate(X, jaxlogit.biweight_s()).location.round(3)
        array([0.136, 0.483])
    """
    return BiweightS(breakdown)


@shown_as_called
def mcd(alpha: Number = 0.5, *, reweight: bool = True, nominal: bool = True) -> Scatter:
    """The minimum covariance determinant estimator of location and scatter.

    It is the mean and covariance of the subset of rows whose covariance has the least determinant. It has the
    consistency factors of R's robustbase, but not its two simulated small-sample factors.

    Args:
        alpha: About this share of the rows is in the subset.
        reweight: Whether to estimate again from all rows within the 97.5% χ² quantile of that first estimate.
        nominal: Whether the factor after reweighting is for the nominal share 0.975, as in robustbase 0.99. If not, it
            is for the share of rows that were kept, as in 0.95.

    Returns:
        A scatter estimator, to pass as `scatter=` or to `scatter_estimate`.

    Raises:
        FitError: If `alpha` is out of its range, or `nominal` is changed without reweighting.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.scatter_estimate(X, jaxlogit.mcd()).location.round(3)
        array([0.115, 0.54 ])
    """
    if not reweight:
        _refuse_ignored("nominal", nominal, True, "without reweighting")
    return ReweightedMCD(RawMCD(alpha), nominal) if reweight else RawMCD(alpha)


@shown_as_called
def rocke(breakdown: Number = 0.45, rejection: Number = 0.05) -> Scatter:
    """Rocke's constrained M-estimator of location and scatter, which starts from the raw `mcd`.

    Args:
        breakdown: The largest share of outliers that it can withstand.
        rejection: The share of a normal law's outer tail that gets no weight.

    Returns:
        A scatter estimator, to pass as `scatter=` or to `scatter_estimate`.

    Raises:
        FitError: If a constant is out of its range.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.scatter_estimate(X, jaxlogit.rocke()).location.round(3)
        array([0.157, 0.595])
    """
    return Rocke(breakdown, rejection)


@shown_as_called
def fixed_scatter(location: Any, scatter: Any, *, columns: Sequence[int] | None = None) -> Scatter:
    """A location and a scatter matrix that are known, in place of an estimate.

    Args:
        location: Shape (q,).
        scatter: A positive definite matrix (q, q).
        columns: The indices of the q columns of X that they describe. By default these are all.

    Returns:
        A scatter estimator, to pass as `scatter=`.

    Raises:
        FitError: If the shapes do not agree.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> known = jaxlogit.fixed_scatter([0, 0], [[1, 0], [0, 1]])
        >>> jaxlogit.fit(X, y, jaxlogit.wml(scatter=known)).set_aside()
        {31: 'beyond the cut-off'}
    """
    centre, matrix = (a if isinstance(a, jax.Array) else np.array(a, float) for a in (location, scatter))
    if centre.ndim != 1 or matrix.shape != 2 * centre.shape:
        raise FitError(f"location and scatter must have shapes (q,) and (q, q), not {centre.shape} and {matrix.shape}.")
    return FixedScatter(centre, matrix, None if columns is None else tuple(columns))  # type: ignore[arg-type]


@shown_as_called
def box(half_width: Number = 3.0) -> Box:
    """The region in which every standardised coordinate is at most `half_width` in size.

    Args:
        half_width: In robust standard deviations.

    Returns:
        A function from a standardised point (p,) to whether it is inside, for `leverage` or `bednarski`.

    Raises:
        FitError: If a constant is out of its range.

    Example:
        >>> print(jaxlogit.box(3.0)(np.array([[1.0, 2.0], [1.0, 4.0]])))
        [ True False]
    """
    return Box(half_width)


@shown_as_called
def taper(start: Number = 2.5, end: Number = 3.5) -> Taper:
    """A smooth box, whose weight falls from 1 to 0 in each standardised coordinate.

    Args:
        start: The size of a coordinate up to which the weight is 1.
        end: The size from which it is 0.

    Returns:
        A function from a standardised point (p,) to its weight, for `leverage` or `bednarski`.

    Raises:
        FitError: If `start` is negative, or `end` is not above it.

    Example:
        >>> print(jaxlogit.taper(2.5, 3.5)(np.array([0.0, 3.0])))
        0.5
    """
    return Taper(start, end - start)


@shown_as_called
def leverage(
    region: Function | Weighting | None = None,
    *,
    cutoff: Number = 0.975,
    breakdown: Number = 0.25,
    scatter: Scatter | None = None,
    centres: Centres = "pooled",
) -> Leverage:
    """A leverage rule, which weights each row by how far out its continuous columns lie.

    Args:
        region: A weight or an indicator as a function of the standardised x (p,), such as `box()`, or an
            `extend.Weighting` of the distance. By default a row has weight 1 within the `cutoff`, and 0 beyond.
        cutoff: Rows are kept whose squared robust distance is within the χ² quantile at this level.
        breakdown: The breakdown point of the default scatter estimator, `biweight_s`.
        scatter: Another estimator of location and scatter, such as `mcd()`.
        centres: "pooled" ignores the labels. "either" fits two centres and one scatter, and gives a row the larger of
            its two weights. "own" fits each class alone and weights a row within its class, which is not Fisher
            consistent.

    Returns:
        A rule, to pass as `leverage=` to an estimator.

    Raises:
        FitError: If a constant is out of its range, or an argument would have no effect.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> rule = jaxlogit.leverage(cutoff=0.99)
        >>> jaxlogit.fit(X, y, jaxlogit.ml(leverage=rule)).set_aside()
        {31: 'beyond the cut-off'}
    """
    if region is not None:
        _refuse_ignored("cutoff", cutoff, 0.975, "together with a region")
    weighting = Cutoff(cutoff) if region is None else region
    if not isinstance(weighting, Weighting):
        weighting = Region(as_pytree(weighting))
    return Leverage(_scatter(scatter, breakdown), centres, weighting)


_DEFAULT_START = sentinel("_DEFAULT_START", repr="robust()")


def checked_rule(rule: Any) -> Leverage | None:
    if not isinstance(rule, Leverage | None):
        raise FitError(f"Expected a rule from jaxlogit.leverage(), or None, not {rule!r}.")
    return rule


def _start(start: Any, leverage: Leverage | None) -> Start | None:
    """Return the rule that chooses the rows of the first fit, or None if the `leverage` rule or no rule does."""
    if leverage is not None:
        if start is not None and start is not _DEFAULT_START:
            raise FitError(
                "start has no effect together with a leverage rule, whose rows give the start. Leave it out."
            )
        return None
    if start is _DEFAULT_START:
        return Screening()
    if isinstance(start, Estimator) and isinstance(start.last, RobustStage):
        return cast(Screening, start.stages[0]).replace(ridge=None)
    return checked_rule(start)


def _minimum(loss: Loss, leverage: Any, ridge: Any, start: Any = None, solver: Solver = "newton") -> Estimator:
    return Estimator.of(scatter=checked_rule(leverage), fit=LossStage(loss, _start(start, leverage), ridge, solver))


@shown_as_called
def ml(*, leverage: Leverage | None = None, ridge: Number | None = None, solver: Solver = "newton") -> Estimator:
    """Maximum likelihood (ML), which is ordinary logistic regression. Without a leverage rule it is not robust.

    Args:
        leverage: A rule from `leverage`, which weights each row by where its x lies. By default all rows count alike.
        ridge: The penalty, as one number or one for each slope. It adds Σ ridge·slope²/2 to the mean loss, in the units
            of X.
        solver: "newton", or "lbfgs" for thousands of columns, which forms no Hessian.

    Returns:
        An estimator, to pass to `fit`, `regress`, `influence` and the other tools.

    Raises:
        FitError: If the ridge is negative, or the solver is unknown.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.fit(X, y, jaxlogit.ml()).params.round(3)
        array([-2.875,  5.179,  4.562])
    """
    return _minimum(Deviance(), leverage, ridge, solver=solver)


@shown_as_called
def by(
    c: Number = 0.5,
    *,
    leverage: Leverage | None = None,
    start: Leverage | Estimator | _DEFAULT_START | None = _DEFAULT_START,
    ridge: Number | None = None,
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
        ridge: The penalty, as one number or one for each slope. It adds Σ ridge·slope²/2 to the mean loss, in the units
            of X.
        solver: "newton", or "lbfgs" for thousands of columns, which forms no Hessian.

    Returns:
        An estimator, to pass to `fit`, `regress`, `influence` and the other tools.

    Raises:
        FitError: If a constant is out of its range, or an argument would have no effect.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.fit(X, y, jaxlogit.by(c=5.0)).params.round(3)
        array([-2.871,  5.174,  4.556])
    """
    return _minimum(BiancoYohai(c), leverage, ridge, start, solver)


@shown_as_called
def m_estimator(
    loss: Callable[[Array, Array], Array] | Loss,
    *,
    leverage: Leverage | None = None,
    start: Leverage | Estimator | _DEFAULT_START | None = _DEFAULT_START,
    ridge: Number | None = None,
    solver: Solver = "newton",
) -> Estimator:
    """The minimum of the mean of your own loss of the score, reached from an ML fit as that of `by` is.

    Args:
        loss: A JAX function `loss(score, y)` of two scalars, with y 0 or 1, or an `extend.Loss`. It needs a continuous
            slope. Up to six jumps in its curvature are located, and integrated exactly at a population.
        leverage: A rule from `leverage`, which weights each row by where its x lies. By default all rows count alike.
        start: What chooses the rows of the ML fit that the descent starts from: `robust()`, a `leverage` rule, or None
            for all rows. If those rows have no ML fit, all are used.
        ridge: The penalty, as one number or one for each slope. It adds Σ ridge·slope²/2 to the mean loss, in the units
            of X.
        solver: "newton", or "lbfgs" for thousands of columns, which forms no Hessian.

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
    return _minimum(loss if isinstance(loss, Loss) else CustomLoss(as_pytree(loss)), leverage, ridge, start, solver)


@shown_as_called
def wml(
    *, cutoff: Number = 0.975, breakdown: Number = 0.25, scatter: Scatter | None = None, ridge: Number | None = None
) -> Estimator:
    """Weighted maximum likelihood (WML), which is ML on the rows near a robust centre of all rows.

    This is the definition of Croux, Haesbroeck and Joossens. The fixed cut-off also rejects the clean tail of a skewed
    column.

    Args:
        cutoff: Rows are kept whose squared robust distance is within the χ² quantile at this level.
        breakdown: The breakdown point of the default scatter estimator, `biweight_s`.
        scatter: Another estimator of location and scatter, such as `mcd()`.
        ridge: The penalty, as one number or one for each slope. It adds Σ ridge·slope²/2 to the mean loss, in the units
            of X.

    Returns:
        An estimator, to pass to `fit`, `regress`, `influence` and the other tools.

    Raises:
        FitError: If a constant is out of its range, or an argument would have no effect.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.fit(X, y, jaxlogit.wml()).params.round(3)
        array([-2.875,  5.179,  4.562])
    """
    return ml(leverage=leverage(cutoff=cutoff, breakdown=breakdown, scatter=scatter), ridge=ridge)


@shown_as_called
def wby(
    c: Number = 0.5,
    *,
    cutoff: Number = 0.975,
    breakdown: Number = 0.25,
    scatter: Scatter | None = None,
    ridge: Number | None = None,
) -> Estimator:
    """The weighted Bianco-Yohai estimator (WBY), which is `by` on the rows near a robust centre of all rows.

    This is the definition of Croux, Haesbroeck and Joossens. A tight cluster of outliers can hide from the default
    scatter estimator: 10% of the rows at 10 columns, or 3% at 32.

    Args:
        c: The constant of Bianco and Yohai's loss, which is positive. A larger one is nearer ML.
        cutoff: Rows are kept whose squared robust distance is within the χ² quantile at this level.
        breakdown: The breakdown point of the default scatter estimator, `biweight_s`.
        scatter: Another estimator of location and scatter, such as `mcd()`.
        ridge: The penalty, as one number or one for each slope. It adds Σ ridge·slope²/2 to the mean loss, in the units
            of X.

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
    return by(c, leverage=leverage(cutoff=cutoff, breakdown=breakdown, scatter=scatter), ridge=ridge)


@shown_as_called
def robust(
    c: Number = 0.5,
    *,
    cutoff: Number = 0.975,
    breakdown: Number = 0.25,
    scatter: Scatter | None = None,
    ridge: Number | None = None,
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
        ridge: The penalty, as one number or one for each slope. It adds Σ ridge·slope²/2 to the mean loss, in the units
            of X.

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
    core = None if scatter is None else ScatterStage(_scatter(scatter, breakdown), "either")
    return Estimator.of(
        screening=Screening(cutoff, breakdown, core, ridge), fit=RobustStage(BiancoYohai(c), ridge=ridge)
    )


@shown_as_called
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


@shown_as_called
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
    return Estimator.of(scatter=ScatterStage(_scatter(scatter, breakdown), "own"), fit=Discriminant(robust=True))


@shown_as_called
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


@shown_as_called
def bednarski(
    region: Function | None = None, *, scatter: Scatter | None = None, ridge: Number | None = None
) -> Estimator:
    """Bednarski's first method, which is ML on the rows whose standardised x lies in a region.

    Args:
        region: A function from a standardised x (p,) to its weight, by default `box(3)`. With `taper()`, this is the
            consistent smooth form of his second method.
        scatter: The estimator that standardises x, by default `rocke()`.
        ridge: The penalty, as one number or one for each slope. It adds Σ ridge·slope²/2 to the mean loss, in the units
            of X.

    Returns:
        An estimator, to pass to `fit`, `regress`, `influence` and the other tools.

    Raises:
        FitError: If `region` is no function, or the ridge is negative.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.fit(X, y, jaxlogit.bednarski()).params.round(3)
        array([-2.837,  5.139,  4.508])
    """
    return ml(leverage=leverage(region or box(), scatter=scatter or rocke()), ridge=ridge)


def _identity(z: Array) -> Array:
    return z


@shown_as_called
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
    standardise = Standardising(scatter or rocke(), "pooled")
    return Estimator.of(scatter=standardise, fit=ModifiedScore(as_pytree(h), as_pytree(w), shift))


@shown_as_called
def mallows(c: Number = 8.0, *, scatter: Scatter | None = None, ridge: Number | None = None) -> Estimator:
    """ML with the weights (1 − D²/(c²p))₊³, where D is a row's robust distance in p columns.

    Args:
        c: A positive constant. A larger one is nearer ML.
        scatter: The estimator that gives the distances, by default `mcd(nominal=False)`.
        ridge: The penalty, as one number or one for each slope. It adds Σ ridge·slope²/2 to the mean loss, in the units
            of X.

    Returns:
        An estimator, to pass to `fit`, `regress`, `influence` and the other tools.

    Raises:
        FitError: If a constant is out of its range.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.fit(X, y, jaxlogit.mallows()).params.round(3)
        array([-2.87 ,  5.132,  4.538])
    """
    return ml(leverage=Leverage(scatter or mcd(nominal=False), "pooled", Mallows(c)), ridge=ridge)


@shown_as_called
def cubif(bound: Number = 2.0, *, scatter: Scatter | None = None, ridge: Number | None = None) -> Estimator:
    """The conditionally unbiased bounded-influence estimator of Künsch, Stefanski and Carroll.

    It solves Σ k (y − F) (1, x) = 0 with k = min(1, bound/(D·max(F, 1 − F))), where F is a row's fitted probability and
    D its robust distance.

    Args:
        bound: A positive constant. A larger one is nearer ML.
        scatter: The estimator that gives the distances, by default the raw `mcd` on 85% of the rows.
        ridge: The penalty, as one number or one for each slope. It adds Σ ridge·slope²/2 to the mean loss, in the units
            of X.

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
    return Estimator.of(scatter=rule, fit=CubifStage(ClippedDeviance(), ridge=ridge))


@shown_as_called
def mqle(
    c: Number = 1.345, *, leverage: Leverage | None = None, ridge: Number | None = None, grouped: bool = False
) -> Estimator:
    """Cantoni and Ronchetti's robust quasi-likelihood estimator, which is the default of R's `glmrob`.

    It is the minimum that is reached from the ML fit.

    Args:
        c: The size at which Pearson residuals are clipped.
        leverage: A rule from `leverage`, which weights each row by where its x lies. By default all rows count alike.
        ridge: The penalty, as one number or one for each slope. It adds Σ ridge·slope²/2 to the mean loss, in the units
            of X.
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
        return Estimator.of(scatter=checked_rule(leverage), fit=GroupedStage(GroupQuasiDeviance(c), ridge=ridge))
    return _minimum(QuasiDeviance(c), leverage, ridge)
