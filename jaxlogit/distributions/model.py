"""Distributions that are not samples: they have an error rate, can be drawn from, and can be contaminated."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from ..host.boundary import is_tracing, run
from ..host.inputs import as_numbers, require_count
from ..host.labels import DataLabels
from ..numerics.pytree import Record, static
from ..numerics.status import FitError, Status, first_failure, nan_unless, require, valid_or
from .accuracy import integration_error
from .base import Breakpoints, Distribution, RowRule
from .design import Design
from .empirical import PointMasses
from .reduction import Reduction
from .rows import Rows
from .sample import Sample


class Model(Distribution):
    """A distribution with a density. Unlike a `Sample`, it goes into compiled code as it is."""

    # What a `Sample` says of its data, for the code that takes either.
    data_labels = DataLabels()
    offset = None
    soft = False

    def error_rate(self, params: ArrayLike) -> Array:
        """The probability that the rule "score above zero" with `params` (..., p + 1) misclassifies."""
        values, p = as_numbers(params, "params"), self.width
        if values.shape[-1:] != (p + 1,):
            raise FitError(f"params must have shape (..., {p + 1}), intercept first, not {values.shape}.")
        needs_second_opinion = not (is_tracing() or self.has_exact_error_rate)
        rates, status = run(_error_rates, self.compiled() if needs_second_opinion else self, values)
        _raise_if_failed(status)
        if needs_second_opinion:
            integration_error(
                np.nan_to_num(rates), self, lambda other: np.nan_to_num(run(_error_rates, other, values)[0])
            )
        return rates

    @property
    def has_exact_error_rate(self) -> bool:
        raise NotImplementedError

    def sample(self, n: int, key: Array | int = 0) -> tuple[Array, Array]:
        """Draw X (n, p) and labels y (n,), from a JAX key or an integer seed."""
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
    model, status = model.checked()
    if params.ndim == 1:
        return nan_unless(status == 0, model.misclassified(params)), status
    # A rule's nodes can be many, so only a few rules go at once.
    rates = lax.map(model.misclassified, params.reshape(-1, params.shape[-1]), batch_size=16)
    return nan_unless(status == 0, rates.reshape(params.shape[:-1])), status


def _draw(model: Model, key: Array, *, n: int) -> tuple[Array, Array, Array]:
    model, status = model.checked()
    seed = key.ndim == 0 and not jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    X, y = model.draw(jax.random.key(key) if seed else key, n)
    status = first_failure(status, require(~jnp.isnan(X).any(), Status.BAD_DENSITY))
    return nan_unless(status == 0, X), y.astype(jnp.int32), status


class Contaminated(Record, Model, public=("model", "other", "share", "error_rate", "sample")):
    """The result of `mix` and `contaminate`: (1 − share)·model + share·other."""

    model: Distribution
    other: Distribution
    share: Array
    more_points: bool = static(default=False)

    @property
    def width(self) -> int:
        return self.model.width

    @property
    def radial_dimensions(self) -> int:  # type: ignore[override]
        return self.model.radial_dimensions

    @property
    def heavy_tailed(self) -> bool:
        return self.model.heavy_tailed or self.other.heavy_tailed

    def _joined(self, own: Rows, other: Rows) -> Rows:
        return own.scaled(1 - self.share).join(other.scaled(self.share))

    def nodes(self, breakpoints: Breakpoints) -> Rows:
        return self._joined(self.model.nodes(breakpoints), self.other.nodes(breakpoints))

    @property
    def atoms(self) -> Rows | None:
        own, other = self.model.atoms, self.other.atoms
        if own is None:
            return None if other is None else other.scaled(self.share)
        return own.scaled(1 - self.share) if other is None else self._joined(own, other)

    def misclassified(self, params: Array) -> Array:
        return (1 - self.share) * self.model.misclassified(params) + self.share * self.other.misclassified(params)

    @property
    def has_exact_error_rate(self) -> bool:
        return all(part.has_exact_error_rate for part in (self.model, self.other) if isinstance(part, Model))

    def is_exact(self, breakpoints: Breakpoints) -> bool:
        return self.model.is_exact(breakpoints) and self.other.is_exact(breakpoints)

    def is_cut_by(self, rule: RowRule) -> Array | bool:
        return self.model.is_cut_by(rule) | self.other.is_cut_by(rule)

    def representative_rows(self) -> Rows:
        own = self.model.representative_rows()
        return self._joined(own, self.other.representative_rows().probabilities().scaled(own.size))

    def design(self) -> Design:
        return self.model.design()

    def checked(self) -> tuple[Self, Array]:
        (model, own), (other, theirs) = self.model.checked(), self.other.checked()
        possible = (self.share >= 0) & (self.share < 1)
        status = first_failure(own, theirs, require(possible, Status.OUT_OF_RANGE))
        return self.replace(model=model, other=other, share=valid_or(possible, self.share, 0.0)), status

    def labels(self) -> Array:
        return self.model.labels()

    def draw(self, key: Array, n: int) -> tuple[Array, Array]:
        choice, first, second = jax.random.split(key, 3)
        (X, y), (other_X, other_y) = self.model.draw(first, n), self.other.draw(second, n)
        others = jax.random.uniform(choice, (n,), X.dtype) < self.share
        return jnp.where(others[:, None], other_X, X), jnp.where(others, other_y, y)

    def reduced(self) -> tuple[Self, Reduction | None]:
        """The reduced coordinates have room for one point."""
        if self.more_points or isinstance(self.model, Contaminated) or not isinstance(self.other, PointMasses):
            return self, None
        model, reduction = self.model.reduced()
        if reduction is None or len(self.other.rows.y) > 1:
            return self, None
        point, reduction = reduction.towards(self.other.rows.X[0])
        return self.replace(model=model, other=PointMasses(self.other.rows.replace(X=point[None]))), reduction

    def compiled(self, *, more_points: bool = False) -> Self:
        return self.replace(model=self.model.compiled(), other=self.other.compiled(), more_points=more_points)

    def with_other_nodes(self, opinion: int = 1) -> Self:
        return self.replace(model=self.model.with_other_nodes(opinion), other=self.other.with_other_nodes(opinion))
