"""The public functions `mix` and `contaminate`, and the checks of a contamination that a user gives.

To contaminate a distribution H with another, G, is to form the mixture (1 − ε)H + εG. G is often a point mass, which
puts all its probability on one labelled point. `read_added_points` checks such points, and `as_contamination` checks a
whole G. The influence functions use both too.

A user's labels may be any values. Compiled code gets them as numbers, called codes. A model's codes are 0 to K − 1 for
K classes, while a sample may have any. A kernel is a function that `host.boundary.run` compiles and calls.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ...distributions.base import Distribution
from ...distributions.empirical import Empirical, PointMasses
from ...distributions.model import Model, UserDistribution
from ...distributions.rows import Rows
from ...distributions.sample import Sample
from ...host.boundary import is_tracing, run
from ...host.cells import listing
from ...host.inputs import as_numbers, copy_like, read_points, require_same_index
from ...numerics.status import FitError
from ..arguments import require_distribution


def mix(distribution: UserDistribution, other: UserDistribution, eps: ArrayLike) -> UserDistribution:
    """The mixture (1 − eps)·distribution + eps·other, which is differentiable in all three.

    Args:
        distribution: A `Sample`, a `NormalModel`, a `Population`, or a mixture of them.
        other: Any distribution. A `Sample` stands for its rows as point masses, and may lack classes if its labels
            are those of `distribution`.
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
    return _mixture(distribution, as_contamination(distribution, other), eps)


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
    x, code, offset = read_added_points(distribution, x, y, offset)
    if x.ndim != 1:
        raise FitError(f"contaminate takes one point and one label, not shape {x.shape[:-1]}. Use jax.vmap for more.")
    return _mixture(distribution, run(_point_mass_kernel, x, code, offset, class_count=distribution.class_count), eps)


def _point_mass_kernel(x: Array, y: Array, offset: Array | None, *, class_count: int) -> PointMasses:
    return PointMasses(Rows.single(x, y, offset, class_count))


def _mixture(distribution: UserDistribution, other: Distribution, eps: ArrayLike) -> UserDistribution:
    """Mix a share `eps` of `other` into the distribution. A `Sample` stays a `Sample`, with more rows."""
    if not isinstance(distribution, Sample):
        return distribution.mixed(other, check_share(eps))
    rows = run(_mixture_kernel, distribution.compiled(pad=False), other, check_share(eps)).rows
    # The added rows belong to no cluster and have no sampling weight, so the sample's `units` are dropped.
    return distribution.replace(
        X=rows.X, y=rows.y, weights=rows.weights, offset=rows.offset, groups=rows.groups, units=None
    )


def _mixture_kernel(sample: Empirical, other: Distribution, eps: Array) -> Empirical:
    return sample.mixed(other, eps)


def check_share(eps: Any) -> Any:
    """Return `eps` as a scalar, and raise unless it is one number in [0, 1). Tracing skips the range check."""
    if np.ndim(eps) or not (is_tracing() or 0 <= eps < 1):
        raise FitError(f"eps must be one number in [0, 1), not {eps!r}.")
    return eps if isinstance(eps, Array) else float(eps)


def as_contamination(distribution: UserDistribution, other: UserDistribution) -> Distribution:
    """Check that `other` can be mixed into the distribution, and return it in the form for that.

    A model is returned as it is. A `Sample` becomes point masses, with its labels in the distribution's codes.
    """
    require_distribution(distribution)
    require_distribution(other)
    if other.width != distribution.width:
        raise FitError(
            f"The two distributions must have one number of columns, not {distribution.width} and {other.width}."
        )
    if other.class_count != distribution.class_count and (isinstance(other, Model) or other.soft):
        counts = f"{distribution.class_count} and {other.class_count}"
        raise FitError(f"The two distributions must have one number of classes, not {counts}.")
    if (other.offset is None) != (distribution.offset is None):
        raise FitError("Either both distributions have an offset, or neither has.")
    if not isinstance(other, Sample):
        if isinstance(distribution, Sample):
            raise FitError("A sample takes only another sample. Mix the sample into the population instead.")
        return other
    class_codes = _codes_of_soft_classes(distribution, other) if other.soft else None
    if isinstance(distribution, Sample) and not other.soft:
        labels = other.data_labels.coding.decode(other.y)
        codes = distribution.data_labels.coding.encode(labels)
        other = other.replace(y=copy_like(other.X, codes))
    other = other.replace(class_count=distribution.class_count)
    keep_codes = isinstance(distribution, Sample)
    return run(_point_masses_kernel, other.compiled(pad=False), class_codes, keep_codes=keep_codes)


def _codes_of_soft_classes(distribution: UserDistribution, other: Sample) -> Any:
    """Return the distribution's code (K,) for each class of a sample with soft targets.

    Classes are matched by their labels. If one side has only the numbers 0 to K − 1 and the other has names, they are
    matched in order.
    """
    positions = np.arange(other.class_count)
    coding = other.data_labels.coding
    labels = coding.decode(positions)
    if not isinstance(distribution, Sample):
        codes = labels if set(labels) == set(positions) else positions
    else:
        codes = distribution.data_labels.coding.encode(labels)
        if coding.categories is None and np.isnan(codes).any():
            codes = positions
    return copy_like(other.X, np.asarray(codes, float))


def _point_masses_kernel(sample: Empirical, class_codes: Array | None, *, keep_codes: bool) -> PointMasses:
    """Return a sample's rows as point masses, whose weights sum to one.

    The labels stay as they are with `keep_codes`, or if all of them are among 0 to K − 1 already, which lets such a
    sample lack classes. Otherwise its codes become those numbers. The classes of soft targets get the `class_codes`.
    """
    sample = Empirical.standing_for(sample)  # This splits a row with a soft target into one row of each class.
    rows = sample.rows
    if class_codes is not None:
        return PointMasses(sample.probabilities().replace(y=class_codes[rows.y.astype(int)]))
    _, is_class_number = PointMasses(rows).events(rows.y)
    are_class_numbers = ((rows.weights == 0) | is_class_number).all()
    recoded, _ = sample.checked()
    labels = jnp.where(keep_codes | are_class_numbers, rows.y, recoded.rows.y)
    return PointMasses(sample.probabilities().replace(y=labels))


def read_added_points(distribution: UserDistribution, x: Any, y: Any, offset: Any) -> tuple[Any, Any, Any]:
    """Read and check the points with which a user wants to contaminate a distribution.

    The points, their labels and their offsets are broadcast against each other to a grid of shape (...).

    Returns:
        The points (..., p), the codes of their labels, and their offsets, which are None if the distribution has none.
        The codes and the offsets each have the grid's shape, or stay scalars if they were given so.
    """
    require_distribution(distribution)
    require_same_index(x=x, y=y, offset=offset)
    x = read_points(x, distribution.width, distribution.data_labels.names)
    coding = distribution.data_labels.coding
    codes = as_numbers(y, "y") if distribution.soft and distribution.class_count == 2 else coding.encode(y)
    if (offset is None) != (distribution.offset is None):
        raise FitError("Give the points an offset if, and only if, the distribution is a sample with one.")
    codes = copy_like(x, codes)
    if offset is not None:
        offset = copy_like(x, as_numbers(offset, "offset"))

    try:
        grid_shape = np.broadcast_shapes(x.shape[:-1], codes.shape, () if offset is None else offset.shape)
    except ValueError:
        raise FitError(f"The labels and offsets must broadcast against the grid's shape {x.shape[:-1]}.") from None
    x = _broadcast(x, (*grid_shape, x.shape[-1]))
    if codes.ndim:
        codes = _broadcast(codes, grid_shape)
    if offset is not None and offset.ndim:
        offset = _broadcast(offset, grid_shape)

    if not is_tracing():
        _check_points(distribution, x, codes, offset)
    return x, _python_scalar(codes), _python_scalar(offset)


def _check_points(distribution: UserDistribution, x: Any, codes: Any, offset: Any) -> None:
    """Raise unless the points and their offsets are finite, and their labels are ones that the distribution has."""
    if not all(_array_module(values).isfinite(values).all() for values in (x, offset) if values is not None):
        raise FitError("The points and their offsets must be finite.")
    if distribution.soft and distribution.class_count == 2:
        if not ((codes >= 0) & (codes <= 1)).all():
            raise FitError("The soft target of each point must lie between 0 and 1.")
        return
    known = distribution.class_codes
    has_its_classes = len(known) == distribution.class_count  # If not, its fit fails with a better message.
    if has_its_classes and not np.isin(codes, known).all():
        *others, last = distribution.data_labels.coding.decode(known)
        raise FitError(f"The label of each point must be {listing(others)} or {last}.")


def _array_module(array: Any) -> Any:
    """Return `jax.numpy` for a JAX array, and NumPy for any other."""
    return jnp if isinstance(array, Array) else np


def _broadcast(array: Any, shape: tuple[int, ...]) -> Any:
    return array if array.shape == shape else _array_module(array).broadcast_to(array, shape)


def _python_scalar(value: Any) -> Any:
    """Turn a NumPy scalar into a Python one, which does not widen the precision of JAX arrays. Pass others through."""
    is_numpy_scalar = isinstance(value, np.ndarray | np.generic) and value.ndim == 0
    return float(value) if is_numpy_scalar else value
