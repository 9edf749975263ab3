"""The public distributions: a sample, the normal model, and their contamination."""

import math
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ..distributions.normal import Normal, Population
from ..distributions.reduction import Reduction
from ..distributions.rows import Empirical, Rows
from ..host.boundary import run, tracing
from ..host.cells import listing
from ..host.inputs import Names, beside, column_names, grid, matrix, numbers, per_row, require_same_index, time_columns
from ..host.labels import Coding, RowLabels
from ..host.padding import padded, padded_length
from ..numerics.pytree import Record, static
from ..numerics.status import FitError, nan_unless


class Sample(Record):
    """The empirical distribution of labelled rows.

    Args:
        X: Shape (n, p): an array, a list, or a pandas or Polars frame. A vector is one column.
            A float64 array is not copied, so do not change it while the sample is in use.
        y: Any two labels. The one that sorts later, or is later in a categorical, is the event.
        weights: Row counts. A row of weight zero is absent, whatever it holds.
        offset: Added to each row's linear predictor.
        intercept: Whether the linear predictor has one.
        distance_columns: The indices or names of the columns that robust distances may use.
            Columns that are not continuous are left out in any case.
    """

    X: Array
    y: Array
    weights: Array | None
    offset: Array | None
    candidates: Array | None
    variables: Array | None  # See `Empirical`. Only `regress` has them.
    intercept: bool = static()
    names: Names = static()
    variable_names: Names = static()
    times: tuple[str, ...] = static()
    coding: Coding = static()
    row_labels: RowLabels = static()

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        weights: Any = None,
        offset: Any = None,
        intercept: bool = True,
        distance_columns: Sequence[int | str] | None = None,
    ) -> None:
        require_same_index(X=X, y=y, weights=weights, offset=offset)
        (X, names), (coding, y), times = matrix(X), Coding.of(y), time_columns(X)
        y = beside(X, y)
        weights, offset = (
            None if value is None else per_row(beside(X, numbers(value, name)), len(X), name)
            for name, value in (("weights", weights), ("offset", offset))
        )
        candidates = None if distance_columns is None else _mask(distance_columns, X.shape[1], names)
        vars(self).update(X=X, y=per_row(y, len(X), "y"), weights=weights, offset=offset, candidates=candidates)
        vars(self).update(intercept=bool(intercept), names=names, coding=coding, row_labels=RowLabels())
        vars(self).update(variables=None, variable_names=None, times=times)

    def empirical(self, *, pad: bool = True) -> Empirical:
        """The form that compiled code takes, padded with absent rows."""
        n, arrays = len(self.X), jnp if isinstance(self.X, Array) else np
        y = arrays.asarray(self.y, self.X.dtype) if arrays is jnp else self.y
        weights = arrays.ones(n, self.X.dtype) if self.weights is None else self.weights
        columns: list[Any] = [self.X, y, weights, self.offset]
        length = padded_length(self.X) if pad else n
        if length > n:
            columns = [None if column is None else padded(column, length) for column in columns]
        return Empirical(Rows(*columns), self.candidates, self.variables, self.intercept)

    def column_names(self) -> list[str]:
        return column_names(self.names, self.X.shape[1])


def _mask(columns: Sequence[int | str], p: int, names: Names) -> np.ndarray:
    index: dict[Any, int] = {j: j for j in range(-p, p)} | {name: j for j, name in enumerate(names or ())}
    if unknown := [c for c in columns if c not in index or isinstance(c, bool | np.bool_)]:
        raise FitError(f"distance_columns takes indices or names of columns of X, not {listing(unknown)}.")
    mask = np.zeros(p, bool)
    mask[[index[column] for column in columns]] = True
    return mask


def _error_rates(model: Normal, params: Array) -> Array:
    model, status = model.checked()
    return nan_unless(status == 0, jnp.vectorize(model.error_rate, signature="(k)->()")(params))


def _summary(model: Normal) -> tuple[Array, Array]:
    model, status = model.checked()
    return nan_unless(status == 0, (model.optimal_params(), Reduction.of(model).delta))


def _draw(model: Normal, key: Array, *, n: int) -> tuple[Array, Array]:
    model, status = model.checked()
    X, y = model.draw(key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) or key.ndim else jax.random.key(key), n)
    return nan_unless(status == 0, X), y


class NormalModel(Record):
    """Two normal classes with means `mu0` and `mu1` (p,), covariance `sigma` (p, p), and P(Y = 1)."""

    mu0: Array
    mu1: Array
    sigma: Array
    prior1: Array

    def __init__(self, mu0: Any, mu1: Any, sigma: Any, prior1: ArrayLike = 0.5) -> None:
        mu0, mu1, sigma = numbers(mu0, "mu0").copy(), numbers(mu1, "mu1").copy(), numbers(sigma, "sigma").copy()
        if mu0.ndim == mu1.ndim == 0 or (mu0.shape == (1,) and sigma.size == 1):
            mu0, mu1, sigma = mu0.reshape(-1), mu1.reshape(-1), sigma.reshape(-1, 1)
        if mu0.ndim != 1 or not mu0.size or mu1.shape != mu0.shape or sigma.shape != 2 * mu0.shape or np.ndim(prior1):
            shapes = listing([mu0.shape, mu1.shape, sigma.shape, np.shape(prior1)])
            raise FitError(f"mu0, mu1, sigma and prior1 must have shapes (p,), (p,), (p, p) and (), not {shapes}.")
        vars(self).update(
            mu0=mu0,
            mu1=mu1,
            sigma=sigma,
            prior1=prior1 if isinstance(prior1, Array) else float(numbers(prior1, "prior1")),
        )
        if not tracing():
            _check_model(*(np.asarray(leaf, float) for leaf in jax.tree.leaves(self)))

    @classmethod
    def canonical(cls, p: int = 2, delta: ArrayLike = 2.0, theta: ArrayLike = 0.0) -> Self:
        """The model with means ±(delta/2, 0, …, 0), Σ = I and prior log odds `theta`."""
        if not isinstance(p, int | np.integer) or p < 1:
            raise FitError(f"p must be a positive integer, not {p!r}.")
        arrays: Any = jnp if isinstance(delta, Array) or isinstance(theta, Array) else np
        eye = arrays.eye(p, dtype=arrays.result_type(delta, theta, 1.0))
        return cls(
            -eye[0] * delta / 2, eye[0] * delta / 2, eye, 1 / (1 + arrays.exp(-arrays.asarray(theta, eye.dtype)))
        )

    @property
    def normal(self) -> Normal:
        """The form that compiled code takes."""
        return Normal(self.mu0, self.mu1, self.sigma, self.prior1)

    @property
    def params(self) -> Array:
        """The optimal rule, intercept first: equation (5)."""
        return run(_summary, self.normal)[0]

    @property
    def delta(self) -> Array:
        """The Mahalanobis distance between the means."""
        return run(_summary, self.normal)[1]

    def error_rate(self, params: ArrayLike) -> Array:
        """Equation (10): the probability that the rule with `params` (..., p + 1) misclassifies."""
        values, p = numbers(params, "params"), self.sigma.shape[-1]
        if values.shape[-1:] != (p + 1,):
            raise FitError(f"params must have shape (..., {p + 1}), intercept first, not {values.shape}.")
        return run(_error_rates, self.normal, values)

    def sample(self, n: int, key: Array | int = 0) -> tuple[Array, Array]:
        """Draw X (n, p) and labels y (n,), from a JAX key or an integer seed."""
        if not isinstance(n, int | np.integer) or n < 1:
            raise FitError(f"n must be a positive integer, not {n!r}. The order is sample(n, key).")
        return run(_draw, self.normal, key if isinstance(key, Array) else np.uint32(key), n=int(n))


def _check_model(mu0: np.ndarray, mu1: np.ndarray, sigma: np.ndarray, prior1: np.ndarray) -> None:
    if not all(np.isfinite(part).all() for part in (mu0, mu1, sigma)):
        raise FitError("The means and the covariance must be finite.")
    if not 0 < prior1 < 1:
        raise FitError(f"prior1 must lie strictly between 0 and 1, not {prior1}.")
    if (mu0 == mu1).all():
        raise FitError("The class means are equal, so no rule separates the classes. They must differ.")
    scale = np.sqrt(np.where(np.diag(sigma) > 0, np.diag(sigma), 1))
    unit = sigma / scale / scale[:, None]
    if np.abs(unit - unit.T).max() > 1e-2 or np.linalg.eigvalsh(unit + unit.T)[0] <= 1e-13:
        raise FitError("The covariance sigma must be symmetric and positive definite.")


Distribution = Sample | NormalModel | Population


def compiled_form(distribution: Distribution) -> Empirical | Population:
    if isinstance(distribution, Sample):
        return distribution.empirical()
    if isinstance(distribution, NormalModel):
        return Population(distribution.normal)
    if not isinstance(distribution, Population):
        raise FitError(f"Expected a Sample, a NormalModel or a contaminated one, not {type(distribution).__name__}.")
    return distribution


def query(distribution: Distribution, x: Any, y: Any, offset: Any) -> tuple[Any, Any, Any]:
    """Checked points (..., p), with label codes and offsets that are scalars or have the grid's shape."""
    sample = distribution if isinstance(distribution, Sample) else None
    require_same_index(x=x, y=y, offset=offset)
    x = grid(x, sample.X.shape[1] if sample else compiled_form(distribution).width, sample.names if sample else None)
    codes = (sample.coding if sample else Coding()).encode(y)
    if (offset is None) != (sample is None or sample.offset is None):
        raise FitError("Give the points an offset if, and only if, the distribution is a sample with one.")
    extras = [beside(x, codes), None if offset is None else beside(x, numbers(offset, "offset"))]
    try:
        shape = np.broadcast_shapes(x.shape[:-1], *(a.shape for a in extras if a is not None))
    except ValueError:
        raise FitError(f"The labels and offsets must broadcast against the grid's shape {x.shape[:-1]}.") from None
    x = _broadcast(x, (*shape, x.shape[-1]))
    codes, offset = (a if a is None or a.ndim == 0 else _broadcast(a, shape) for a in extras)
    if not tracing():
        _check_points(sample, x, codes, offset)
    return x, _scalar(codes), _scalar(offset)


def _arrays(array: Any) -> Any:
    return jnp if isinstance(array, Array) else np


def _broadcast(array: Any, shape: tuple[int, ...]) -> Any:
    return array if array.shape == shape else _arrays(array).broadcast_to(array, shape)


def _check_points(sample: Sample | None, x: Any, codes: Any, offset: Any) -> None:
    if not all(_arrays(a).isfinite(a).all() for a in (x, offset) if a is not None):
        raise FitError("The points and their offsets must be finite.")
    known = [0.0, 1.0]
    if sample is not None:
        present = (
            sample.y if sample.weights is None else _arrays(sample.y).where(sample.weights > 0, sample.y, math.nan)
        )
        known = [float(end(present)) for end in (_arrays(present).nanmin, _arrays(present).nanmax)]
    if known[0] < known[1] and not ((codes == known[0]) | (codes == known[1])).all():
        labels = (sample.coding if sample else Coding()).decode(np.array(known))
        raise FitError(f"The label of each point must be {labels[0]} or {labels[1]}.")


def check_share(eps: Any) -> Any:
    if np.ndim(eps) or not (tracing() or 0 <= eps < 1):
        raise FitError(f"eps must be one number in [0, 1), not {eps!r}.")
    return eps if isinstance(eps, Array) else float(eps)


def _contaminated(base: Empirical | Population, x: Array, y: Array, offset: Any, eps: Array) -> Any:
    return base.contaminated(Rows.single(x, y, offset), eps)


def contaminate(distribution: Distribution, x: Any, y: Any, eps: ArrayLike, *, offset: Any = None) -> Distribution:
    """The mixture (1 − eps)·distribution + eps·Δ(x, y), for one point x (p,) with label y.

    It is exact at finite `eps`, and differentiable in `eps` and `x`.
    """
    x, code, offset = query(distribution, x, y, offset)
    if x.ndim != 1:
        raise FitError(f"contaminate takes one point and one label, not shape {x.shape[:-1]}. Use jax.vmap for more.")
    base = distribution.empirical(pad=False) if isinstance(distribution, Sample) else compiled_form(distribution)
    mixed = run(_contaminated, base, x, code, offset, check_share(eps))
    if not isinstance(distribution, Sample):
        return mixed
    return distribution.replace(X=mixed.rows.X, y=mixed.rows.y, weights=mixed.rows.weights, offset=mixed.rows.offset)


def _scalar(array: Any) -> Any:
    """A NumPy scalar as a Python one, which does not widen the precision of JAX arrays."""
    return float(array) if isinstance(array, np.ndarray | np.generic) and array.ndim == 0 else array
