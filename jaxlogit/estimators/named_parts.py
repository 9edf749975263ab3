"""The public functions that make the parts of an estimator that judge where a row's x lies.

A *scatter estimator*, such as `mcd()`, estimates a robust location and scatter matrix, which give each row a robust
distance and standardised coordinates. A *region*, such as `box()`, is a weight as a function of those coordinates. A
*leverage rule*, from `leverage()`, joins a scatter estimator to a cut-off or a region, and weights the rows of a fit.

These functions only check and store settings. Nothing is computed until the part meets data.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from ..host.user_functions import wrap_function
from ..numerics.pytree import repr_as_call
from ..numerics.status import FitError
from .leverage import Leverage
from .scatter.fixed import FixedScatter
from .scatter.methods import BiweightS, Scatter
from .scatter.stage import Centres
from .scatter.subsets import RawMCD, ReweightedMCD, Rocke
from .weightings import Box, Cutoff, Region, Taper, Weighting

type Number = float | Array
type Function = Callable[[Array], Array]


def _refuse_ignored(name: str, value: Any, default: Any, reason: str) -> None:
    """Raise for an argument that has no effect, unless it has its default value."""
    is_default = value is default or (isinstance(value, float) and value == default)  # An array may be traced.
    if not is_default:
        raise FitError(f"{name} has no effect {reason}. Leave it out.")


def chosen_scatter(scatter: Scatter | None, breakdown: Number) -> Scatter:
    """Return the given scatter estimator, or else the default one with that breakdown point."""
    if scatter is None:
        return biweight_s(breakdown)
    _refuse_ignored("breakdown", breakdown, 0.25, "together with scatter, which has its own")
    return scatter


@repr_as_call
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


@repr_as_call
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
    if reweight:
        return ReweightedMCD(RawMCD(alpha), nominal)
    _refuse_ignored("nominal", nominal, True, "without reweighting")
    return RawMCD(alpha)


@repr_as_call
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


@repr_as_call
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
    centre = location if isinstance(location, jax.Array) else np.array(location, float)
    matrix = scatter if isinstance(scatter, jax.Array) else np.array(scatter, float)
    if centre.ndim != 1 or matrix.shape != (len(centre), len(centre)):
        raise FitError(f"location and scatter must have shapes (q,) and (q, q), not {centre.shape} and {matrix.shape}.")
    return FixedScatter(centre, matrix, None if columns is None else tuple(columns))  # type: ignore[arg-type]


@repr_as_call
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


@repr_as_call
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


@repr_as_call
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
    weighting: Weighting
    if region is None:
        weighting = Cutoff(cutoff)
    else:
        _refuse_ignored("cutoff", cutoff, 0.975, "together with a region")
        weighting = region if isinstance(region, Weighting) else Region(wrap_function(region))
    return Leverage(chosen_scatter(scatter, breakdown), centres, weighting)


def checked_rule(rule: Any) -> Leverage | None:
    """Return a user's argument if it is a leverage rule or None, and raise `FitError` otherwise."""
    if not isinstance(rule, Leverage | None):
        raise FitError(f"Expected a rule from jaxlogit.leverage(), or None, not {rule!r}.")
    return rule
