"""Distributions in which x has a density: how they are integrated, and the general `Population`.

Such a distribution is a mixture of components, each with a law of one mode. The labels arise in one of two ways:

- Each component belongs to one class. The components are then called labelled.
- The label of each x is drawn from a logistic model, whose intercept and slopes are the `true_params`. Each quadrature
  node then appears with both labels, and its weight is split by their chances.

`ContinuousModel` builds the nodes of either kind from the rules in `integrals/`. It is the base of `Population` and of
`NormalModel`.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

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
from .base import Breakpoints, RowRule, apply_row_weights
from .design import Design
from .integrals import grid, regions
from .integrals.lattice import lattice_rule
from .integrals.rays import kink_blur
from .integrals.rules import ComponentRule
from .integrals.score_line import logistic_error_rate
from .laws import Density, Law, Unimodal, are_shares, require_laws
from .linear_rule import class_chances, score_shape
from .model import Model
from .modes import has_second_mode
from .rows import Rows, finite_rows

_LATTICE_COUNT = 1e6  # A lattice counts as so many rows that chance explains nothing that matters.
_NEGLIGIBLE_SHARE = 1e-7  # The motion of so little probability is within the error of the integrals.
_STEIN_TOLERANCE = 0.1  # A density that jumps misses Stein's identity by more than this, and quadrature by less.

_PUBLIC = "laws", "prior1", "priors", "of", "logistic", "error_rate", "sample"


class Component(NamedTuple):
    """One term of a mixture."""

    law: Unimodal
    weight: Array  # Its probability.
    label: int | None  # Its class, or None if the model's `true_params` give the labels.


class ContinuousModel(Model):
    """A mixture of components. Each gets its own nodes, so that none is lost between those of another.

    Attributes:
        jitter: Chooses a set of quadrature nodes. None and 0 give the usual ones, and 1, 2, … give others of the same
            quality. It is a number only in the compiled form, so that every set shares one program.
    """

    jitter: Array | None

    @property
    def components(self) -> list[Component]:
        """The terms of the mixture. Either all are labelled, or none is."""
        raise NotImplementedError

    @property
    def heavy_tailed(self) -> bool:
        return any(component.law.heavy_tailed for component in self.components)

    def log_odds(self, X: Array) -> Array:
        """Return the log odds at the rows X (n, p): (n,) of the event, or (n, K − 1) of later classes to the first."""
        params = self.true_params
        assert params is not None
        return params[0] + X[:, : self.width] @ params[1:]

    def _label_chances(self, X: Array) -> Array:
        """Return the probabilities (K, n) of the labels at the rows X (n, p)."""
        return class_chances(self.log_odds(X), self.class_count)

    @property
    def _jitter(self) -> Array | float:
        return 0.0 if self.jitter is None else self.jitter

    def nodes(self, breakpoints: Breakpoints) -> Rows:
        rows = self._unweighted_nodes(breakpoints)
        rule = breakpoints.rule
        if rule is None or rule.edge is not None:
            return apply_row_weights(rule, rows)
        # The nodes do not follow this rule, whose weight w is 1 nearly everywhere. So write E[w·f] as
        # E[f] + E[(w − 1)·f], and use the rough lattice only for the second term, which is small.
        lattice = self.representative_rows().probabilities()
        return rows.join(lattice.scaled(rule.weights(lattice) - 1))

    def _unweighted_nodes(self, breakpoints: Breakpoints) -> Rows:
        """Return labelled nodes that follow the breakpoints. Their weights do not yet include the row rule's."""
        components = self.components
        labelled = components[0].label is not None
        jitter = self._jitter
        kinks = breakpoints.located_kinks(components[0].law.centre.dtype)
        label_params = None if labelled else self.true_params

        def quadrature(law: Unimodal, label: Array) -> tuple[Array, Array]:
            return ComponentRule(breakpoints, law, labelled, self.class_count).nodes(label, kinks, jitter, label_params)

        if labelled:
            rows = _join_components(quadrature, components, self.class_count)
            if self.class_count == 2 or breakpoints.params is None:
                return rows
            dimensions = ComponentRule(breakpoints, components[0].law, labelled, self.class_count).ray_dimensions
            blurs = jnp.stack([kink_blur(law, breakpoints.params, dimensions, jitter) for law, _, _ in components])
            return rows.replace(blur=jnp.full_like(rows.weights, blurs.max()))
        if any(len(edge.parts) == 2 for edge in breakpoints.edges):
            # Each class has its own ellipsoid, so each label needs its own nodes.
            for_each_label = [component._replace(label=label) for component in components for label in (0, 1)]
            rows = _join_components(quadrature, for_each_label)
            return rows.scaled((self._label_chances(rows.X) * rows.classes).sum(0))
        rows = _join_components(quadrature, components)
        return rows.with_each_label(self._label_chances(rows.X))

    def representative_rows(self) -> Rows:
        """Return a lattice. Each node has all labels in their true shares, so chance cannot separate the classes."""

        def quadrature(law: Unimodal, _: Array) -> tuple[Array, Array]:
            return lattice_rule(law, self.radial_dimensions, self.jitter)

        rows = _join_components(quadrature, self.components, self.class_count)
        return rows.with_each_label(self._label_chances(rows.X)).scaled(_LATTICE_COUNT)

    def misclassified(self, params: Array) -> Array:
        components = self.components
        if self.class_count > 2:

            def chance_of_error(law: Unimodal, label: Array) -> Array:
                return 1 - regions.region_probability(law, label, params, self._jitter)

            groups = _stacked_by_kind(components)
            return sum(weights @ jax.vmap(chance_of_error)(laws, labels) for laws, weights, labels in groups)  # type: ignore[return-value]
        truth = self.true_params
        if truth is not None and self.has_exact_error_rate:
            return sum(weight * logistic_error_rate(law, truth, params) for law, weight, _ in components)  # type: ignore[return-value]
        # Any positive multiple of the params is the same rule. Take the one whose score has a spread of about one,
        # and declare a kink at the score zero, so that the nodes follow the rule's boundary.
        spread = lax.stop_gradient(jnp.linalg.norm(params[1:] * self.design().scale))
        scaled = params * jnp.where(spread > 0, 1 / spread, 1)
        return self.nodes(Breakpoints(scaled, kinks=lambda: 0 * params[:1], degree=1)).misclassified(scaled)

    def is_exact(self, breakpoints: Breakpoints) -> bool:
        rules = (
            ComponentRule(breakpoints, law, label is not None, self.class_count) for law, _, label in self.components
        )
        return all(rule.is_exact for rule in rules)

    def is_cut_by(self, rule: RowRule) -> Array:
        lattice = self.representative_rows().probabilities()
        return lattice.weights @ (1 - rule.weights(lattice)) > _NEGLIGIBLE_SHARE

    def design(self) -> Design:
        components = self.components
        centre = sum(weight * law.centre for law, weight, _ in components)
        scale = sum(weight * jnp.sqrt(jnp.diagonal(law.scatter)) for law, weight, _ in components)
        return Design(centre[: self.width], scale[: self.width], intercept=True, class_count=self.class_count)  # type: ignore[index]

    def labels(self) -> Array:
        return jnp.arange(self.class_count, dtype=self.components[0].law.centre.dtype)

    def compiled(self, *, more_points: bool = False) -> Self:
        return self.replace(jitter=0.0)  # type: ignore[attr-defined]

    def with_other_nodes(self, opinion: int = 1) -> Self:
        return self.replace(jitter=float(opinion))  # type: ignore[attr-defined]


def _stacked_by_kind(components: list[Component]) -> Iterator[tuple[Unimodal, Array, Array]]:
    """Yield the laws, probabilities and labels of each kind of component, stacked so that `vmap` can share one program.

    A component without a label gets the label 0.
    """
    by_kind: dict[Any, list[Component]] = {}
    for component in components:
        by_kind.setdefault(jax.tree.structure(component.law), []).append(component)
    for group in by_kind.values():
        laws = jax.tree.map(lambda *leaves: jnp.stack(leaves), *(component.law for component in group))
        weights = jnp.stack([component.weight for component in group])
        yield laws, weights, jnp.array([component.label or 0 for component in group])


def _join_components(
    quadrature: Callable[[Unimodal, Array], tuple[Array, Array]], components: list[Component], class_count: int = 2
) -> Rows:
    """Return the nodes of all the components together, each weighted by its component's probability.

    Args:
        quadrature: Gives nodes (m, p) and probabilities (m,) for a law and a label.
        components: The terms of the mixture.
        class_count: The number of classes.
    """
    rows_of_each_kind = []
    for laws, shares, labels in _stacked_by_kind(components):
        X, weights = jax.vmap(quadrature)(laws, labels)
        weights *= shares[:, None]
        y = jnp.repeat(labels, X.shape[1]).astype(X.dtype)
        rows_of_each_kind.append(Rows(X.reshape(weights.size, -1), y, weights.ravel(), class_count=class_count))
    return functools.reduce(Rows.join, rows_of_each_kind)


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
