"""The general `Population`: a law of x for each class, or one law whose labels follow a logistic model."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from ..host.boundary import is_tracing
from ..host.cells import listing
from ..host.inputs import as_numbers
from ..numerics.pytree import Record
from ..numerics.status import FitError, Status, first_failure, require, valid_or
from .base import Breakpoints
from .continuous import Component, ContinuousModel
from .integrals import grid, regions
from .integrals.rules import ComponentRule
from .laws import Density, Law, Unimodal, are_shares, require_laws
from .linear_rule import score_shape
from .modes import has_second_mode
from .rows import finite_rows

_STEIN_TOLERANCE = 0.1  # A density that jumps misses Stein's identity by more than this, and quadrature by less.

_PUBLIC = "laws", "prior1", "priors", "of", "logistic", "error_rate", "sample"


class Population(Record, ContinuousModel, public=_PUBLIC):
    """Two classes, each with its own law of x. For more classes, use `Population.of`.

    The logistic model need not hold for them. For one law of x whose labels follow that model, use
    `Population.logistic`. A population is a pytree, so results can be differentiated and batched in its parameters.

    Args:
        law0: The law of x in class 0, from `jaxlogit.laws`.
        law1: The law of x in class 1, the event.
        prior1: The probability of class 1, strictly between 0 and 1.

    Raises:
        FitError: If the laws are not from `jaxlogit.laws` or differ in their number of columns, or `prior1` is out of
            its range.

    Example:
        >>> population = jaxlogit.Population(jaxlogit.laws.Normal(-1.0, 1.0), jaxlogit.laws.Normal(1.0, 4.0))
        >>> print(population.error_rate([0.0, 1.0]).round(4))
        0.2336
    """

    laws: tuple[Law, ...]  # One for each class, or only one if `logistic_params` give the labels.
    prior1: Array | None = None  # Exactly one of this and the next two is given.
    priors: Array | None = None  # (K,), for K > 2 classes.
    logistic_params: Array | None = None
    jitter: Array | None = None

    def __init__(self, law0: Law, law1: Law, prior1: ArrayLike = 0.5) -> None:
        require_laws(law0, law1)
        if np.ndim(prior1) or not (is_tracing() or 0 < as_numbers(prior1, "prior1") < 1):
            raise FitError(f"prior1 must be one number strictly between 0 and 1, not {prior1!r}.")
        self.set_fields(laws=(law0, law1), prior1=prior1 if isinstance(prior1, Array) else float(prior1))  # type: ignore[arg-type]

    @classmethod
    def of(cls, laws: Sequence[Law], priors: Any = None) -> Self:
        """Return the population of any number of classes, each with its own law of x. Their labels are 0 to K − 1.

        Args:
            laws: The law of x in each class, from `jaxlogit.laws`. With more than two classes, each must be normal,
                t, or a mixture of those.
            priors: The probability of each class. They are positive and sum to one. By default they are equal.

        Returns:
            A `Population`. With more than two classes it has `priors` in place of `prior1`.

        Raises:
            FitError: If there are fewer than two laws, they differ in their number of columns, one is a `Density`
                among more than two, or the priors are not one probability for each.

        Example:
            >>> laws = [jaxlogit.laws.Normal(mean, 1.0) for mean in (-2.0, 0.0, 2.0)]
            >>> population = jaxlogit.Population.of(laws, [0.25, 0.5, 0.25])
            >>> print(population.error_rate([[2.0, 2.0], [0.0, 4.0]]).round(4))
            0.238
        """
        laws = tuple(laws) if isinstance(laws, Iterable) else (laws,)
        require_laws(*laws)
        if len(laws) < 2:
            raise FitError("A population needs a law for each of at least two classes.")
        priors = np.full(len(laws), 1 / len(laws)) if priors is None else as_numbers(priors, "priors").copy()
        if priors.shape != (len(laws),):
            raise FitError(f"priors must hold one share for each of the {len(laws)} laws, not shape {priors.shape}.")
        if not is_tracing() and not _are_priors(np.asarray(priors)):
            raise FitError(f"priors must be positive, and sum to one, not {listing(priors)}.")
        if len(laws) == 2:
            return cls(*laws, priors[1] / priors.sum())
        if not all(part.elliptical for law in laws for _, part in law.parts):
            raise FitError("A Density needs two classes. With more, approximate it by a Mixture of normal or t laws.")
        return cls.from_fields(laws=laws, priors=priors)

    @classmethod
    def logistic(cls, law: Law, params: Any) -> Self:
        """Return the population in which x has one law, and its label follows a logistic model.

        Args:
            law: The law of x over both classes, from `jaxlogit.laws`.
            params: The intercept and then the slopes of the log odds of the event, shape (p + 1,).

        Returns:
            A `Population` with one entry in `laws`, whose `prior1` is None.

        Raises:
            FitError: If `law` is not from `jaxlogit.laws`, or `params` are not p + 1 finite numbers.

        Example:
            >>> population = jaxlogit.Population.logistic(jaxlogit.laws.Normal(0.0, 1.0), [0.0, 2.0])
            >>> print(population.error_rate([0.0, 2.0]).round(4))
            0.222
        """
        require_laws(law)
        params = as_numbers(params, "params").copy()
        if params.shape != (law.width + 1,) or not (is_tracing() or np.isfinite(params).all()):
            raise FitError(f"params must be {law.width + 1} finite numbers, intercept first, not {params}.")
        return cls.from_fields(laws=(law,), logistic_params=params)

    @property
    def width(self) -> int:
        return self.laws[0].width

    @property
    def class_count(self) -> int:
        return max(len(self.laws), 2)

    @property
    def true_params(self) -> Array | None:
        return self.logistic_params

    @property
    def has_exact_error_rate(self) -> bool:
        is_elliptical = all(part.elliptical for law in self.laws for _, part in law.parts)
        return is_elliptical and regions.is_exact(self.class_count, self.width)

    @property
    def has_no_gaps(self) -> bool:
        return len(self.laws) == 1 and isinstance(self.laws[0], Unimodal) and self.laws[0].elliptical

    @property
    def _law_shares(self) -> Any:
        """The probability of each of the `laws`."""
        if self.priors is not None:
            return self.priors
        return [1.0] if self.prior1 is None else [1 - self.prior1, self.prior1]

    @property
    def components(self) -> list[Component]:
        labels = [None] if self.logistic_params is not None else range(self.class_count)
        return [
            Component(part, jnp.asarray(prior * share, part.centre.dtype), label)
            for law, prior, label in zip(self.laws, self._law_shares, labels, strict=True)
            for share, part in law.parts
        ]

    def log_odds(self, X: Array) -> Array:
        if self.logistic_params is not None:
            return super().log_odds(X)
        log_densities = jnp.stack([law.log_density(X) for law in self.laws], 1)
        log_ratios = jnp.nan_to_num(log_densities[:, 1:] - log_densities[:, :1])  # NaN where both densities are 0.
        priors = jnp.asarray(self._law_shares)
        return (jnp.log(priors[1:] / priors[0]) + log_ratios).reshape(len(X), *score_shape(self.class_count))

    def checked(self) -> tuple[Self, Array]:
        """Check the laws and the labels' parameters, and scale each of the user's densities to a mass of one."""
        laws, laws_are_valid = zip(*(law.checked() for law in self.laws), strict=True)
        if self.priors is not None:
            valid = _are_priors(self.priors)
            priors = valid_or(valid, self.priors, 1.0)
            population = self.replace(priors=priors / priors.sum())
        elif self.prior1 is None:
            valid = finite_rows(self.logistic_params)  # type: ignore[arg-type]
            population = self.replace(logistic_params=valid_or(valid, self.logistic_params, 1.0))
        else:
            valid = (self.prior1 > 0) & (self.prior1 < 1)
            population = self.replace(prior1=valid_or(valid, self.prior1, 0.5))
        statuses = [require(valid & jnp.stack(laws_are_valid).all(), Status.BAD_MODEL)]

        def normalised(node: Any) -> Any:
            """Normalise a `Density` and record its status. Other laws and a mixture's weights pass through."""
            if isinstance(node, Density):
                node, status = _normalised(node, self._jitter)
                statuses.append(status)
            return node

        laws = jax.tree.map(normalised, laws, is_leaf=lambda node: isinstance(node, Unimodal))
        return population.replace(laws=laws), first_failure(*statuses)

    def draw(self, key: Array, n: int) -> tuple[Array, Array]:
        label_key, *law_keys = jax.random.split(key, self.class_count + 1)
        draws = [law.draw(law_key, n) for law, law_key in zip(self.laws, law_keys, strict=False)]
        if self.priors is not None:
            y = jax.random.choice(label_key, self.class_count, (n,), p=self.priors)
            return jnp.stack(draws)[y, jnp.arange(n)], y
        chance = self._label_chances(draws[0])[1] if self.prior1 is None else self.prior1
        y = jax.random.uniform(label_key, (n,), draws[0].dtype) < chance
        return jnp.where(y[:, None], draws[-1], draws[0]), y


def _are_priors(priors: Any) -> Any:
    """Say whether a JAX or NumPy vector is positive, and sums to about one."""
    return are_shares(priors) & (priors > 0).all()


def _normalised(law: Density, jitter: Array | float) -> tuple[Density, Array]:
    """Prepare a user's density for integration.

    Returns:
        The law with a mass of one, and with its landmarks if it has few columns. Also a status, which is a failure if
        the density has a second mode, or is not continuous.
    """
    if law.width <= grid.MOST_COLUMNS:
        law = law.replace(landmarks=grid.landmarks(law, jitter))
    # Scale the density to 1 at its centre first, so that the weights neither overflow nor vanish.
    scaled = law.replace(log_mass=lax.stop_gradient(law.log_density(law.centre[None])[0] + law.log_mass))
    rule = ComponentRule(Breakpoints(), scaled, labelled=True)
    X, weights = rule.nodes(label=jnp.int32(0), kinks=law.centre[:0], jitter=jitter, label_params=None)
    is_continuous = _meets_steins_identity(scaled, X, weights)
    log_mass = valid_or(is_continuous, scaled.log_mass + jnp.log(weights.sum()), 0.0)
    status = first_failure(
        require(~has_second_mode(law), Status.SECOND_MODE), require(is_continuous, Status.BAD_DENSITY)
    )
    return law.replace(log_mass=log_mass), status


def _meets_steins_identity(law: Density, X: Array, weights: Array) -> Array:
    """Say whether E[(x − centre)·∇log f(x)] is about −p on the nodes X, as it is for any continuous density f.

    Autodiff does not see a jump, so a density that jumps fails this test. Derivatives through moving nodes would be
    wrong for it in the same way.
    """
    law, X = lax.stop_gradient((law, X))
    _, outward_slopes = jax.jvp(law.log_density, (X,), (X - law.centre,))
    # Some rules have negative weights, so only a weight of exactly zero marks a node to leave out.
    mean = jnp.where(weights != 0, weights * outward_slopes, 0).sum() / weights.sum()
    return jnp.abs(mean / law.width + 1) < _STEIN_TOLERANCE
