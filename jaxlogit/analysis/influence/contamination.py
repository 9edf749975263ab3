"""Contamination: by points, or by another distribution."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ...distributions.base import Distribution
from ...distributions.empirical import Empirical, PointMasses
from ...distributions.model import UserDistribution
from ...distributions.rows import Rows
from ...distributions.sample import Sample
from ...host.boundary import is_tracing, run
from ...host.inputs import as_numbers, copy_like, read_points, require_same_index
from ...numerics.status import FitError
from ..arguments import require_distribution


def query(distribution: UserDistribution, x: Any, y: Any, offset: Any) -> tuple[Any, Any, Any]:
    """Checked points (..., p), with label codes and offsets that are scalars or have the grid's shape."""
    require_distribution(distribution)
    require_same_index(x=x, y=y, offset=offset)
    x = read_points(x, distribution.width, distribution.data_labels.names)
    codes = distribution.data_labels.coding.encode(y)
    if (offset is None) != (distribution.offset is None):
        raise FitError("Give the points an offset if, and only if, the distribution is a sample with one.")
    extras = [copy_like(x, codes), None if offset is None else copy_like(x, as_numbers(offset, "offset"))]
    try:
        shape = np.broadcast_shapes(x.shape[:-1], *(a.shape for a in extras if a is not None))
    except ValueError:
        raise FitError(f"The labels and offsets must broadcast against the grid's shape {x.shape[:-1]}.") from None
    x = _broadcast(x, (*shape, x.shape[-1]))
    codes, offset = (a if a is None or a.ndim == 0 else _broadcast(a, shape) for a in extras)
    if not is_tracing():
        _check_points(distribution, x, codes, offset)
    return x, _scalar(codes), _scalar(offset)


def _arrays(array: Any) -> Any:
    return jnp if isinstance(array, Array) else np


def _broadcast(array: Any, shape: tuple[int, ...]) -> Any:
    return array if array.shape == shape else _arrays(array).broadcast_to(array, shape)


def _check_points(sample: UserDistribution, x: Any, codes: Any, offset: Any) -> None:
    if not all(_arrays(a).isfinite(a).all() for a in (x, offset) if a is not None):
        raise FitError("The points and their offsets must be finite.")
    if sample.soft:
        if not ((codes >= 0) & (codes <= 1)).all():
            raise FitError("The soft target of each point must lie between 0 and 1.")
        return
    known = [0.0, 1.0]
    if isinstance(sample, Sample):
        present = (
            sample.y if sample.weights is None else _arrays(sample.y).where(sample.weights > 0, sample.y, math.nan)
        )
        known = [float(end(present)) for end in (_arrays(present).nanmin, _arrays(present).nanmax)]
    if known[0] < known[1] and not ((codes == known[0]) | (codes == known[1])).all():
        labels = sample.data_labels.coding.decode(np.array(known))
        raise FitError(f"The label of each point must be {labels[0]} or {labels[1]}.")


def check_share(eps: Any) -> Any:
    if np.ndim(eps) or not (is_tracing() or 0 <= eps < 1):
        raise FitError(f"eps must be one number in [0, 1), not {eps!r}.")
    return eps if isinstance(eps, Array) else float(eps)


def _mixed(base: Distribution, other: Distribution, eps: Array) -> Distribution:
    return base.mixed(other, eps)


def _point(x: Array, y: Array, offset: Array | None) -> PointMasses:
    return PointMasses(Rows.single(x, y, offset))


def _masses(sample: Empirical, *, coded: bool) -> PointMasses:
    """A sample's rows with probabilities. Unless they are `coded` already, labels other than 0 and 1 become those."""
    sample = Empirical.standing_for(sample)
    plain = coded | ((sample.rows.weights == 0) | (sample.rows.y == 0) | (sample.rows.y == 1)).all()
    return PointMasses(sample.probabilities().replace(y=jnp.where(plain, sample.rows.y, sample.checked()[0].rows.y)))


def contamination(distribution: UserDistribution, other: UserDistribution) -> Distribution:
    """`other` in the form that can be mixed into `distribution`."""
    require_distribution(distribution)
    require_distribution(other)
    if other.width != distribution.width:
        raise FitError(
            f"The two distributions must have one number of columns, not {distribution.width} and {other.width}."
        )
    if (other.offset is None) != (distribution.offset is None):
        raise FitError("Either both distributions have an offset, or neither has.")
    if not isinstance(other, Sample):
        if isinstance(distribution, Sample):
            raise FitError("A sample takes only another sample. Mix the sample into the population instead.")
        return other
    if isinstance(distribution, Sample) and not other.soft:
        codes = distribution.data_labels.coding.encode(other.data_labels.coding.decode(other.y))
        other = other.replace(y=copy_like(other.X, codes))
    return run(_masses, other.compiled(pad=False), coded=isinstance(distribution, Sample))


def _mixture(distribution: UserDistribution, other: Distribution, eps: ArrayLike) -> UserDistribution:
    if not isinstance(distribution, Sample):
        return distribution.mixed(other, check_share(eps))
    mixed: Any = run(_mixed, distribution.compiled(pad=False), other, check_share(eps))
    rows = mixed.rows
    return distribution.replace(
        X=rows.X, y=rows.y, weights=rows.weights, offset=rows.offset, groups=rows.groups, units=None
    )


def mix(distribution: UserDistribution, other: UserDistribution, eps: ArrayLike) -> UserDistribution:
    """The mixture (1 − eps)·distribution + eps·other, which is differentiable in all three.

    Args:
        distribution: A `Sample`, a `NormalModel`, a `Population`, or a mixture of them.
        other: Any distribution. A `Sample` stands for its rows as point masses, and may be of one class if its labels
            are 0 or 1.
        eps: The share of `other`, at least 0 and below 1.

    Returns:
        A distribution, for `functional`, `influence` and the other tools.

    Raises:
        FitError: If the columns differ, `eps` is out of its range, or anything but a sample is mixed into a sample.

    Example:
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> wider = jaxlogit.NormalModel(model.mu0, model.mu1, 9 * np.eye(2))
        >>> print(jaxlogit.mix(model, wider, 0.1).error_rate(model.params).round(4))
        0.1797
    """
    return _mixture(distribution, contamination(distribution, other), eps)


def contaminate(
    distribution: UserDistribution, x: Any, y: Any, eps: ArrayLike, *, offset: Any = None
) -> UserDistribution:
    """The mixture of a distribution with one labelled point. It is differentiable in the point and its share.

    Args:
        distribution: A `Sample`, a `NormalModel`, a `Population`, or a mixture of them.
        x: The point (p,).
        y: Its label.
        eps: Its share of the mixture, at least 0 and below 1.
        offset: Its offset, if the distribution is a sample with offsets.

    Returns:
        A distribution, for `functional`, `influence` and the other tools.

    Raises:
        FitError: If x is not one point, the label is unknown, or `eps` is out of its range.

    Example:
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> print(jaxlogit.contaminate(model, [-5.0, 0.0], 1, 0.05).error_rate(model.params).round(4))
        0.2007
    """
    x, code, offset = query(distribution, x, y, offset)
    if x.ndim != 1:
        raise FitError(f"contaminate takes one point and one label, not shape {x.shape[:-1]}. Use jax.vmap for more.")
    return _mixture(distribution, run(_point, x, code, offset), eps)


def _scalar(array: Any) -> Any:
    """A NumPy scalar as a Python one, which does not widen the precision of JAX arrays."""
    return float(array) if isinstance(array, np.ndarray | np.generic) and array.ndim == 0 else array
