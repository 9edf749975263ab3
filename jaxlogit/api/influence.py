"""Influence functions, and the diagnostic that the paper builds on them."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ..analysis import diagnostics
from ..analysis import influence as engine
from ..analysis.influence import Influence
from ..distributions.normal import Population
from ..estimators import named
from ..estimators.base import Estimator
from ..estimators.scatter.methods import Scatter
from ..host.boundary import run, tracing
from ..host.cells import listing
from ..host.padding import on_grid
from ..numerics.pytree import Record
from ..numerics.status import FitError, Status
from .calls import expect_estimator, optional_function, raise_failure, search
from .distributions import Distribution, NormalModel, Sample, query

_ML, _S50 = named.ml(), named.biweight_s(0.5)


def influence(
    estimator: Estimator,
    distribution: Distribution,
    x: Any,
    y: Any,
    *,
    of: Callable[[Array], Array] | None = None,
    offset: Any = None,
) -> Influence:
    """The first two ε-derivatives of the functional at (1 − ε)·distribution + ε·Δ(x, y), at ε = 0.

    Args:
        estimator: Any estimator.
        distribution: A `Sample` or a `NormalModel`.
        x: Points of shape (..., p).
        y: Their labels, broadcast against the points.
        of: A JAX function of the params, such as `model.error_rate`; by default the params
            themselves. Each new function object compiles once.
        offset: The points' offsets, if the sample has them.

    Returns:
        `.first` (IF) and `.second` (IF2), of the grid's shape followed by that of `of`'s value.

    Example:
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> surface = jaxlogit.influence(jaxlogit.ml(), model, [-1, 0.5], 1, of=model.error_rate)
        >>> print(surface.second.round(4))
        4.6434
    """
    points, function = query(distribution, x, y, offset), optional_function(of)
    compiled, fitted = search(estimator, distribution, differentiable=False)
    # Compiled in stages, a new grid or function does not compile the search again.
    shared = None if isinstance(compiled, Population) and estimator.reduces else function
    expansion = run(engine.expansion_at, estimator, compiled, fitted.state, shared, differentiable=tracing())
    surface = functools.partial(run, engine.surface, estimator, compiled, fitted.state, expansion, function)
    result = on_grid(surface, *points)
    raise_failure(result.status)
    return result


class Diagnosis(Record):
    """The result of `diagnose`.

    Attributes:
        d: Each row's IF2 over the critical value of its class, shape (n,).
        if2: Each row's IF2 of the error rate.
        critical: The two critical values, the event's second.
        model: The robustly fitted normal model of the columns used.
        columns: Which columns of X those are, shape (p,).
    """

    d: Array
    if2: Array
    critical: Array
    model: NormalModel
    columns: Array
    status: Array

    @property
    def flagged(self) -> Array:
        """Whether each row is significantly influential: D > 1."""
        return self.d > 1


def diagnose(
    X: Any,
    y: Any,
    estimator: Estimator = _ML,
    *,
    weights: Any = None,
    scatter: Scatter = _S50,
    level: ArrayLike = 0.95,
    columns: Sequence[int | str] | None = None,
) -> Diagnosis:
    """Equation (14): how strongly each row influences the error rate of `estimator`.

    The normal model is fitted with `scatter` in each class. D is a row's IF2 there, divided by the
    `level` quantile of IF2 within its class.

    That model cannot describe a column that, within a class, is two-valued, mostly one value or
    collinear with others. Such columns are left out with a warning, so that D describes the rule
    on the remaining ones; `columns` chooses them yourself. Under a transformation, where shapes
    are fixed, such a column gives the status `NOT_CONTINUOUS` instead.
    """
    expect_estimator(estimator)
    sample = Sample(X, y, weights=weights, distance_columns=columns)
    chosen = np.ones(sample.X.shape[1], bool) if sample.candidates is None else np.asarray(sample.candidates)
    used = chosen.copy()
    if not tracing():
        raise_failure(run(_input_status, sample.empirical()), sample)
        used &= np.asarray(run(diagnostics.describable, sample.empirical()))
    while True:
        if not used.any():
            raise FitError(f"No column is continuous within both classes. {Status.NOT_CONTINUOUS.message}")
        names = tuple(np.array(sample.column_names())[used].tolist())
        part = sample.replace(X=sample.X[:, used], candidates=None, names=names)
        result = run(diagnostics.diagnose, estimator, scatter, part.empirical(), level)
        if tracing() or result.status != Status.NOT_CONTINUOUS:
            break
        used[used] = result.columns
    raise_failure(result.status, part)
    if (left_out := np.array(sample.column_names())[chosen & ~used]).size:
        warnings.warn(
            f"The normal model cannot describe the columns {listing(left_out)}, so D is for the rule without them. "
            "Pass columns= to choose them yourself.",
            stacklevel=2,
        )
    n, model = len(sample.X), NormalModel(*(getattr(result.model, f) for f in ("mu0", "mu1", "sigma", "prior1")))
    return Diagnosis(result.d[:n], result.if2[:n], result.critical, model, used, result.status)  # type: ignore[arg-type]


def _input_status(sample: Any) -> Array:
    return sample.checked()[1]
