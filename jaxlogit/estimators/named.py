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
    """The S-estimator of scatter with Tukey's biweight and a breakdown point of at most 0.5."""
    return BiweightS(breakdown)


@shown_as_called
def mcd(alpha: Number = 0.5, *, reweight: bool = True, nominal: bool = True) -> Scatter:
    """The minimum covariance determinant on about a share `alpha` of the rows.

    It has robustbase's consistency factors, but not its two simulated small-sample factors. The
    factor after reweighting is for the `nominal` share 0.975, as in robustbase 0.99, or else for
    the share of rows kept, as in 0.95.
    """
    if not reweight:
        _refuse_ignored("nominal", nominal, True, "without reweighting")
    return ReweightedMCD(RawMCD(alpha), nominal) if reweight else RawMCD(alpha)


@shown_as_called
def rocke(breakdown: Number = 0.45, rejection: Number = 0.05) -> Scatter:
    """Rocke's constrained M-estimator, from the raw MCD. It ignores a normal tail of `rejection`."""
    return Rocke(breakdown, rejection)


@shown_as_called
def fixed_scatter(location: Any, scatter: Any, *, columns: Sequence[int] | None = None) -> Scatter:
    """A known location (q,) and scatter (q, q), of all columns of X or of the q listed."""
    centre, matrix = (a if isinstance(a, jax.Array) else np.array(a, float) for a in (location, scatter))
    if centre.ndim != 1 or matrix.shape != 2 * centre.shape:
        raise FitError(f"location and scatter must have shapes (q,) and (q, q), not {centre.shape} and {matrix.shape}.")
    return FixedScatter(centre, matrix, None if columns is None else tuple(columns))  # type: ignore[arg-type]


@shown_as_called
def box(half_width: Number = 3.0) -> Box:
    """The region in which every standardised coordinate is within ±`half_width`."""
    return Box(half_width)


@shown_as_called
def taper(start: Number = 2.5, end: Number = 3.5) -> Taper:
    """A smooth box, whose weight falls from 1 at ±`start` to 0 at ±`end` in each coordinate."""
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
    """A leverage rule: it weights each row by where its continuous columns lie.

    Args:
        region: A weight or indicator as a function of the standardised x, shape (p,), or an
            `extend.Weighting` of the distance. By default, rows are kept whose squared distance is within the
            χ² quantile at `cutoff`.
        cutoff: The level of that quantile.
        breakdown: The breakdown point of the default scatter estimator, `biweight_s`.
        scatter: Another scatter estimator.
        centres: "pooled" ignores the labels. "either" fits two centres and one scatter, and gives a
            row the larger of its two weights. "own" fits each class alone and weights a row within
            its class, which is not Fisher consistent.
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
    """Maximum likelihood. Use `solver="lbfgs"` for thousands of columns."""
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
    """Bianco and Yohai's estimator with the loss of Croux and Haesbroeck; a larger `c` is nearer ML.

    The loss is not convex. This is the minimum reached from ML on the rows that the rule `start`
    keeps, which is `robust()` or a `leverage` rule, or from plain ML where that fit does not exist. If the
    loss is flat there, so that the minimum is no estimate, the fit fails with `Status.FLAT_LOSS`.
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
    """The minimum of the mean of `loss(score, y)`, a JAX function of two scalars, with y 0 or 1.

    It starts as `by` does. The loss needs a continuous slope; up to six jumps in its curvature are
    located and integrated exactly at the normal model.
    """
    return _minimum(loss if isinstance(loss, Loss) else CustomLoss(as_pytree(loss)), leverage, ridge, start, solver)


@shown_as_called
def wml(
    *, cutoff: Number = 0.975, breakdown: Number = 0.25, scatter: Scatter | None = None, ridge: Number | None = None
) -> Estimator:
    """ML on the rows within the χ² cut-off of the pooled scatter estimate. See `leverage` and `wby`."""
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
    """BY on the rows within the χ² cut-off of the pooled scatter estimate. See `leverage`.

    A tight cluster can mask itself from the S-estimate: 10% of the rows at 5 columns, or 3% at 32.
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
    """The default: BY on all rows but those that are detached from the rest, or that pull the fit off the core.

    It needs no transformed columns, and on clean data it keeps nearly every row. Where BY's loss has no
    regular minimum, ML on the same rows stands in.

    Args:
        c: BY's constant.
        cutoff: The core is the rows within this χ² quantile of either class centre.
        breakdown: The share of the rows that the core's scatter estimate ignores.
        scatter: Another scatter estimator for the core.
        ridge: The penalty.
    """
    core = None if scatter is None else ScatterStage(_scatter(scatter, breakdown), "either")
    return Estimator.of(
        screening=Screening(cutoff, breakdown, core, ridge), fit=RobustStage(BiancoYohai(c), ridge=ridge)
    )


@shown_as_called
def lda() -> Estimator:
    """Fisher's linear rule, with the class shares as priors and divisor n − 2."""
    return Estimator.of(fit=Discriminant())


@shown_as_called
def robust_lda(*, breakdown: Number = 0.25, scatter: Scatter | None = None) -> Estimator:
    """Fisher's rule from a robust estimate of each class, the scatters pooled by size."""
    return Estimator.of(scatter=ScatterStage(_scatter(scatter, breakdown), "own"), fit=Discriminant(robust=True))


@shown_as_called
def firth() -> Estimator:
    """Firth's penalised likelihood, which has a finite fit on separated data. It is not robust."""
    return Estimator.of(fit=Firth())


@shown_as_called
def bednarski(
    region: Function | None = None, *, scatter: Scatter | None = None, ridge: Number | None = None
) -> Estimator:
    """Bednarski's method 1: ML on the rows whose standardised x lies in `region`.

    The defaults are `box(3)` and `rocke()`. `bednarski(taper())` is the consistent smooth form of
    his method 2.
    """
    return ml(leverage=leverage(region or box(), scatter=scatter or rocke()), ridge=ridge)


def _identity(z: Array) -> Array:
    return z


@shown_as_called
def bednarski_score(
    h: Function = _identity, w: Function = _identity, *, scatter: Scatter | None = None, shift: bool = True
) -> Estimator:
    """Bednarski's method 2: the root of Σ h(w(z)) (y − F(w(z)·β)) on the standardised z.

    `h` and `w` map (p,) to (p,). With `shift=False` the standardised model has no intercept, as in
    the paper. A `w` that bends z inside the link is biased, and an even `h` identifies nothing.
    """
    standardise = Standardising(scatter or rocke(), "pooled")
    return Estimator.of(scatter=standardise, fit=ModifiedScore(as_pytree(h), as_pytree(w), shift))


@shown_as_called
def mallows(c: Number = 8.0, *, scatter: Scatter | None = None, ridge: Number | None = None) -> Estimator:
    """ML with weights (1 − D²/(c²p))₊³, where D comes by default from `mcd(nominal=False)`."""
    return ml(leverage=Leverage(scatter or mcd(nominal=False), "pooled", Mallows(c)), ridge=ridge)


@shown_as_called
def cubif(bound: Number = 2.0, *, scatter: Scatter | None = None, ridge: Number | None = None) -> Estimator:
    """The conditionally unbiased bounded-influence estimator of Künsch, Stefanski and Carroll.

    It solves Σ k (y − F) (1, x) = 0 with k = min(1, bound/(D·max(F, 1 − F))), where D comes by
    default from the raw MCD on 85% of the rows.
    """
    rule = Leverage(scatter or mcd(0.85, reweight=False), "pooled", Huberised(bound))
    return Estimator.of(scatter=rule, fit=CubifStage(ClippedDeviance(), ridge=ridge))


@shown_as_called
def mqle(
    c: Number = 1.345, *, leverage: Leverage | None = None, ridge: Number | None = None, grouped: bool = False
) -> Estimator:
    """Cantoni and Ronchetti's robust quasi-likelihood, R's default, reached from the ML fit.

    For successes out of trials in `regress`, `grouped` clips the residual of each group, as R does, and not that of
    each trial. A whole group that is off then counts for less.
    """
    if grouped:
        return Estimator.of(scatter=checked_rule(leverage), fit=GroupedStage(GroupQuasiDeviance(c), ridge=ridge))
    return _minimum(QuasiDeviance(c), leverage, ridge)
