"""What all theoretical distributions offer to users, and the contamination of one by another distribution.

`Model` is the base of `NormalModel`, `Population` and `Contaminated`. It supplies their public methods `error_rate` and
`sample`. Each of those checks its arguments on the host, runs a small compiled function, and raises if that reports a
failure. Under a JAX transformation nothing can be raised, so a failed result is NaN instead.
"""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from ..host.boundary import is_tracing, run
from ..host.cells import listing
from ..host.inputs import as_numbers, require_count
from ..host.labels import DataLabels
from ..numerics.pytree import Record, static
from ..numerics.status import FitError, Status, first_failure, nan_unless, require, valid_or
from .accuracy import integration_error
from .base import Breakpoints, Distribution, RowRule
from .design import Design
from .empirical import PointMasses
from .linear_rule import params_shape
from .reduction import Reduction
from .rows import Rows
from .sample import Sample

# Each classification rule can need many nodes, so only this many error rates are computed together.
_RULES_AT_ONCE = 16


class Model(Distribution):
    """A distribution that has a density, perhaps mixed with some point masses.

    Its `compiled` form is the same object, with a number that selects its quadrature nodes. `with_other_nodes` changes
    that number, so that a result can be computed twice by one program, to estimate its error.
    """

    # A `Sample` has these attributes too, so code that takes either can read them.
    data_labels = DataLabels()
    offset = None
    soft = False

    @property
    def class_codes(self) -> np.ndarray:
        """The numbers that stand for the classes, as those of a `Sample` do."""
        return np.arange(self.class_count, dtype=float)

    def error_rate(self, params: ArrayLike) -> Array:
        """Return the probability that a linear rule misclassifies a new row from this distribution.

        The rule predicts the event where its score, intercept + slopes·x, is above zero. With more than two classes, it
        predicts the one with the highest score, where that of the first is zero. The rate is integrated, not simulated,
        and is differentiable. If the integral is not accurate, there is an `AccuracyWarning`.

        Args:
            params: The intercept and then the slopes, shape (p + 1,), or (K − 1, p + 1) with K > 2 classes. Leading
                axes hold several rules.

        Returns:
            The error rate of each rule, with the shape of those leading axes.

        Raises:
            FitError: If `params` has the wrong shape, or the distribution is not valid.

        Example:
            >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
            >>> print(model.error_rate([[0.0, 2.0, 0.0], [0.0, 1.0, 1.0]]).round(4))
            [0.1587 0.2398]
        """
        values = as_numbers(params, "params")
        shape = params_shape(self.class_count, self.width)
        if values.shape[-len(shape) :] != shape:
            raise FitError(f"params must have shape (..., {listing(shape)}), intercept first, not {values.shape}.")
        needs_accuracy_check = not (is_tracing() or self.has_exact_error_rate)
        rates, status = run(_error_rates, self.compiled() if needs_accuracy_check else self, values)
        _raise_if_failed(status)
        if needs_accuracy_check:

            def rates_at(other: Distribution) -> np.ndarray:
                other_rates, _ = run(_error_rates, other, values)
                return np.nan_to_num(other_rates)

            integration_error(np.nan_to_num(rates), self, rates_at)  # Only its warning is wanted.
        return rates

    @property
    def has_exact_error_rate(self) -> bool:
        """Whether `misclassified` is accurate enough that its error need not be estimated."""
        raise NotImplementedError

    def sample(self, n: int, key: Array | int = 0) -> tuple[Array, Array]:
        """Draw independent labelled rows from this distribution.

        Args:
            n: The number of rows.
            key: A JAX random key, or an integer seed. The same key gives the same rows.

        Returns:
            X (n, p), and the labels y (n,) as the integers 0 and 1, or with K classes 0 to K − 1.

        Raises:
            FitError: If `n` is not a count, the distribution is not valid, or the sampler of a `Density` hardly moves.

        Example:
            >>> X, y = jaxlogit.NormalModel.canonical(p=2, delta=2.0).sample(100, key=1)
            >>> X.shape, y.shape
            ((100, 2), (100,))
        """
        require_count(n, "n", " The order is sample(n, key).")
        X, y, status = run(_draw, self, key if isinstance(key, Array) else np.uint32(key), n=int(n))
        _raise_if_failed(status)
        return X, y

    def mixed(self, other: Distribution, share: Array) -> Contaminated:
        return Contaminated(self, other, share)


type UserDistribution = Sample | Model  # What the public functions take as a distribution.


def _raise_if_failed(status: Array) -> None:
    if not is_tracing() and status != Status.OK:
        raise FitError(Status(int(status)).message)


def _error_rates(model: Model, params: Array) -> tuple[Array, Array]:
    """Return the error rate (...) of each rule in `params`, and the model's status."""
    model, status = model.checked()
    shape = params_shape(model.class_count, model.width)
    if params.shape == shape:
        return nan_unless(status == 0, model.misclassified(params)), status
    rates = lax.map(model.misclassified, params.reshape(-1, *shape), batch_size=_RULES_AT_ONCE)
    return nan_unless(status == 0, rates.reshape(params.shape[: -len(shape)])), status


def _draw(model: Model, key: Array, *, n: int) -> tuple[Array, Array, Array]:
    """Return X (n, p), y (n,) and a status. `key` may be an integer seed."""
    model, status = model.checked()
    is_seed = key.ndim == 0 and not jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    X, y = model.draw(jax.random.key(key) if is_seed else key, n)
    status = first_failure(status, require(~jnp.isnan(X).any(), Status.BAD_DENSITY))  # A stuck sampler gives NaN.
    return nan_unless(status == 0, X), y.astype(jnp.int32), status


class Contaminated(Record, Model, public=("model", "other", "share", "error_rate", "sample")):
    """The mixture (1 − share)·model + share·other, which `mix` and `contaminate` make from a model.

    Attributes:
        model: The distribution that is contaminated.
        other: The contamination, which is another model or some point masses.
        share: The probability of the contamination, at least 0 and below 1.

    Example:
        >>> model = jaxlogit.NormalModel.canonical(p=2, delta=2.0)
        >>> mixture = jaxlogit.contaminate(model, [-5.0, 0.0], 1, 0.05)
        >>> print(mixture.share, mixture.error_rate(model.params).round(4))
        0.05 0.2007
    """

    model: Distribution
    other: Distribution
    share: Array
    more_points: bool = static(default=False)  # Whether the influence of further points will be asked for.

    @property
    def width(self) -> int:
        return self.model.width

    @property
    def class_count(self) -> int:
        return self.model.class_count

    @property
    def radial_dimensions(self) -> int:  # type: ignore[override]
        return self.model.radial_dimensions

    @property
    def heavy_tailed(self) -> bool:
        return self.model.heavy_tailed or self.other.heavy_tailed

    @property
    def has_exact_error_rate(self) -> bool:
        return all(part.has_exact_error_rate for part in (self.model, self.other) if isinstance(part, Model))

    @property
    def atoms(self) -> Rows | None:
        own = self.model.atoms
        other = self.other.atoms
        if own is None:
            return None if other is None else other.scaled(self.share)
        return own.scaled(1 - self.share) if other is None else self._joined(own, other)

    def design(self) -> Design:
        """Return the clean model's centre and scale, which outliers should not move."""
        return self.model.design()

    def labels(self) -> Array:
        return self.model.labels()

    def _joined(self, own: Rows, other: Rows) -> Rows:
        """Join rows of the model and rows of the contamination, each weighted by its share of the mixture."""
        return own.scaled(1 - self.share).join(other.scaled(self.share))

    def nodes(self, breakpoints: Breakpoints) -> Rows:
        return self._joined(self.model.nodes(breakpoints), self.other.nodes(breakpoints))

    def representative_rows(self) -> Rows:
        own = self.model.representative_rows()
        other = self.other.representative_rows().probabilities().scaled(own.size)  # The two get the same total weight.
        return self._joined(own, other)

    def misclassified(self, params: Array) -> Array:
        return (1 - self.share) * self.model.misclassified(params) + self.share * self.other.misclassified(params)

    def is_exact(self, breakpoints: Breakpoints) -> bool:
        return self.model.is_exact(breakpoints) and self.other.is_exact(breakpoints)

    def is_cut_by(self, rule: RowRule) -> Array | bool:
        return self.model.is_cut_by(rule) | self.other.is_cut_by(rule)

    def checked(self) -> tuple[Self, Array]:
        model, model_status = self.model.checked()
        other, other_status = self.other.checked()
        share_is_valid = (self.share >= 0) & (self.share < 1)
        status = first_failure(model_status, other_status, require(share_is_valid, Status.OUT_OF_RANGE))
        return self.replace(model=model, other=other, share=valid_or(share_is_valid, self.share, 0.0)), status

    def draw(self, key: Array, n: int) -> tuple[Array, Array]:
        choice_key, model_key, other_key = jax.random.split(key, 3)
        X, y = self.model.draw(model_key, n)
        other_X, other_y = self.other.draw(other_key, n)
        from_other = jax.random.uniform(choice_key, (n,), X.dtype) < self.share
        labels = jnp.where(from_other, other_y.astype(jnp.int32), y.astype(jnp.int32))
        return jnp.where(from_other[:, None], other_X, X), labels

    def reduced(self) -> tuple[Self, Reduction | None]:
        """Reduce a normal model with one contaminating point. The reduced coordinates have no room for a second."""
        if self.more_points or isinstance(self.model, Contaminated) or not isinstance(self.other, PointMasses):
            return self, None
        model, reduction = self.model.reduced()  # Only a normal model of over two columns gives a reduction.
        if reduction is None or len(self.other.rows.y) > 1:
            return self, None
        point, reduction = reduction.towards(self.other.rows.X[0])
        return self.replace(model=model, other=PointMasses(self.other.rows.replace(X=point[None]))), reduction

    def compiled(self, *, more_points: bool = False) -> Self:
        return self.replace(model=self.model.compiled(), other=self.other.compiled(), more_points=more_points)

    def with_other_nodes(self, opinion: int = 1) -> Self:
        return self.replace(model=self.model.with_other_nodes(opinion), other=self.other.with_other_nodes(opinion))
