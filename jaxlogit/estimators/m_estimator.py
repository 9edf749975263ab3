"""The minimum of a loss under a leverage rule. Most named estimators are one of these."""

from typing import Any, Literal

import jax.numpy as jnp
from jax import Array

from ..distributions.cloud import as_sample
from ..distributions.ellipsoids import Ellipsoids, by_class
from ..distributions.integrals import normal_part, trimmed_score_rule
from ..distributions.normal import Population
from ..distributions.reduction import no_exact_integral
from ..distributions.rows import Empirical, Rows
from ..numerics import loops
from ..numerics.implicit import dense
from ..numerics.lbfgs import conjugate_gradients
from ..numerics.pytree import static, tuning
from ..numerics.status import FitError, Status, first_failure
from .base import Distribution, Equations, Estimator, Seams, State
from .descent import Descent, descend_population, loss_gradient, null_fit
from .design import Design
from .flatness import is_flat
from .leverage import Cutoff, Leverage, within
from .losses import BiancoYohai, ClippedDeviance, CustomLoss, Deviance, Either, Loss
from .scatter.grouped import ScatterEquations
from .scatter.iteration import Estimate
from .scatter.methods import FixedScatter
from .screening.rule import Screening

Solver = Literal["newton", "lbfgs"]


class MEstimator(Estimator):
    """Minimise E[w(x) φ(s, y)] + ridge·‖slopes‖²/2.

    A loss that is not convex descends from maximum likelihood under the same weights. Without a
    leverage rule, that first fit uses the rows that `start` keeps, if it exists there.
    """

    loss: Loss
    leverage: Leverage | None = None
    start: Leverage | Screening | None = None
    ridge: Array | float | None = tuning(0, ends="[)", default=None)
    solver: Solver = static(default="newton")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.solver not in ("newton", "lbfgs"):
            raise FitError(f"solver must be 'newton' or 'lbfgs', not {self.solver!r}.")
        for rule in (self.leverage, None if isinstance(self.start, Screening) else self.start):
            if not isinstance(rule, Leverage | None):
                raise FitError(f"Expected a rule from jaxlogit.leverage(), or None, not {rule!r}.")

    @property
    def reduces(self) -> bool:
        return self.leverage is not None

    @property
    def covariance_kind(self) -> str:
        rule = self.leverage
        likelihood = rule is None or (rule.weighting.hard and rule.scatter.centres != "own")
        return "model" if isinstance(self.loss, Deviance) and likelihood else "sandwich"

    @property
    def counts_rows(self) -> bool:
        return self.leverage is not None and self.leverage.scatter.method.counts_rows

    @property
    def logistic(self) -> bool:
        return not isinstance(self.loss, CustomLoss)

    def log_odds(self, scores: Array) -> Array:
        return self.loss.log_odds(scores)

    def _blame_loss(self, status: Array, dtype: Any) -> Array:
        """A failed descent is put down to a user's loss that is not finite."""
        if not isinstance(self.loss, CustomLoss):
            return status
        descent_failed = (status == Status.NO_FINITE_FIT) | (status == Status.NO_MINIMUM)
        return jnp.where(descent_failed & ~self.loss.is_finite(dtype), jnp.int32(Status.BAD_LOSS), status)

    def search(self, distribution: Distribution, status: Array) -> tuple[State, Array | None]:
        if isinstance(distribution, Population):
            return self._search_population(distribution, status), None
        design, rows, rule = Design.of(distribution), distribution.probabilities(), self.leverage
        if self.solver == "lbfgs":
            design = design.balanced(rows, self.ridge)
        descent, estimates = Descent(design, self.ridge, self.solver), tuple[Estimate, ...]()
        weights, distance2 = jnp.ones_like(rows.y), None
        if rule is not None:
            estimates, found = rule.scatter.search(distribution, precise=not rule.weighting.hard)
            weights, distance2 = rule.weigh(tuple(e.ellipsoids for e in estimates))(rows)
            rows, status = rows.replace(weights=rows.weights * weights), first_failure(status, found)
        if self.loss.convex:
            distance2 = distance2 if isinstance(self.loss, ClippedDeviance) else None
            theta, status = descent.run(self.loss, rows, status, None, distance2)
        else:
            theta, status = self._descend_from_ml(descent, distribution, rows, status)
        state = State(theta, self._blame_loss(status, theta.dtype), design, estimates)
        return state.replace(root=jnp.pad(theta, (_System(self, state, distribution).nuisance, 0))), weights

    def _descend_from_ml(self, descent: Descent, sample: Empirical, rows: Rows, status: Array) -> tuple[Array, Array]:
        start, found, kept = self._first_fit(descent, sample, rows, status)
        start = jnp.where(found == 0, start, null_fit(descent.design, rows))
        theta, status = descent.run(self.loss, rows, found if self.loss.monotone else status, start)
        failed, failure = status != 0, Status.NO_FINITE_FIT
        if isinstance(self.loss, BiancoYohai):
            failed |= is_flat(descent, rows.replace(weights=rows.weights * kept), sample.evidence, start, theta)
            failure = Status.FLAT_LOSS
        # If the first fit exists, the design is not to blame.
        return theta, jnp.where(failed & (found == 0), jnp.int32(failure), status)

    def _first_fit(self, descent: Descent, sample: Empirical, rows: Rows, status: Array) -> tuple[Array, Array, Array]:
        """The ML fit to start from, its status, and the weight that it gave each row."""
        ones = jnp.ones_like(rows.y)
        if self.leverage is not None or self.start is None:
            return *descent.run(Deviance(), rows, status), ones
        if isinstance(self.start, Screening):
            screened = self.start.search(sample, descent, status)
            return screened.theta, screened.found, jnp.where(screened.status == 0, screened.verdict.kept, ones)
        estimates, found = self.start.scatter.search(sample, precise=False)
        kept = jnp.where(found == 0, self.start.weigh(tuple(e.ellipsoids for e in estimates))(rows)[0], 1)

        def attempt(carry: tuple[Array, Array, Array, int]) -> tuple[Array, Array, Array, int]:
            weights = jnp.where(carry[3] == 0, kept, ones)
            return *descent.run(Deviance(), rows.replace(weights=rows.weights * weights), status), weights, carry[3] + 1

        first = null_fit(descent.design, rows), jnp.int32(-1), ones, 0
        return loops.while_loop(lambda carry: (carry[1] != 0) & (carry[3] < 2), attempt, first)[:3]

    def _search_population(self, population: Population, status: Array) -> State:
        design, estimates = Design.of(population), tuple[Estimate, ...]()
        if self.leverage is not None:
            if not isinstance(self.leverage.weighting, Cutoff):
                raise no_exact_integral("a leverage rule other than the χ² cut-off")
            if self.ridge is not None:
                raise no_exact_integral("a leverage rule together with a ridge penalty")
            estimates, found = self.leverage.scatter.search(population)
            status = first_failure(status, found)
        start = design.theta(population.model.optimal_params())
        if population.atoms is not None and self.leverage is None:
            # Far from the model, a sample's own first fit is the start, and chooses the basin that samples reach.
            sample, descent = as_sample(population), Descent(design, self.ridge, "newton")
            first, found, _ = self._first_fit(descent, sample, sample.probabilities(), status)
            start = jnp.where(found == 0, first, start)
        system = _System(self, State(start, status, design, estimates), population)
        nuisance = jnp.zeros(system.nuisance, start.dtype)

        def rule(gamma: Array) -> Rows:
            return system.nodes(jnp.concatenate([nuisance, gamma]))

        def descend(loss: Loss, start: Array, status: Array) -> tuple[Array, Array]:
            return descend_population(loss, design, population, rule, self.ridge, start, status)

        def ml_then_loss(stage: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            return descend(Either(stage == 0, Deviance(), self.loss), *carry)

        if population.atoms is None or self.leverage is None or self.loss.convex:
            gamma, status = descend(self.loss, start, status)
        else:
            gamma, status = loops.repeat(2, ml_then_loss, (start, status))
        return State(jnp.concatenate([nuisance, gamma]), self._blame_loss(status, gamma.dtype), design, estimates)

    def equations(self, state: State, distribution: Distribution) -> Equations:
        system = _System(self, state, distribution)
        solve = conjugate_gradients if self.solver == "lbfgs" and not system.nuisance else dense
        return Equations(system.total, system.mean, system.params, system.seams, system.nuisance, system.score, solve)

    def leverage_weights(self, state: State, theta: Array, sample: Empirical, found: Array) -> Array:
        if self.leverage is None or self.leverage.weighting.hard:
            return found
        return _System(self, state, sample).weigh(theta, sample.rows)[0]


class _System:
    """The equations of an `MEstimator`: the scatter's, where it can move the weights, then the loss's."""

    def __init__(self, estimator: MEstimator, state: State, distribution: Distribution) -> None:
        self.loss, self.rule, self.distribution = estimator.loss, estimator.leverage, distribution
        self.design: Design = state.frame
        self.penalty = self.design.penalty(estimator.ridge)
        self.parts = tuple(estimate.ellipsoids for estimate in state.scatter)
        self.scatter = self.radius2 = None
        self.nuisance = 0
        if self.rule is None:
            return
        weighting, population = self.rule.weighting, isinstance(distribution, Population)
        if population or not weighting.hard or isinstance(self.rule.scatter.method, FixedScatter):
            self.scatter = ScatterEquations(self.rule.scatter, state.scatter, distribution)
            self.nuisance = self.scatter.size
        if isinstance(weighting, Cutoff):
            most = distribution.width + getattr(distribution, "radial", 0)
            self.radius2 = [weighting.radius2(part.df, most) for part in self.parts]

    def params(self, theta: Array) -> Array:
        return self.design.params(theta[self.nuisance :])

    def ellipsoids(self, theta: Array) -> tuple[Ellipsoids, ...]:
        return self.parts if self.scatter is None else self.scatter.ellipsoids(theta)

    def seams(self, theta: Array) -> Seams:
        kinks = self.loss.kinks(theta.dtype)
        return Seams(kinks) if self.radius2 is None else Seams(kinks, self.ellipsoids(theta), self.radius2[0])

    def weigh(self, theta: Array, rows: Rows) -> tuple[Array, Array | None]:
        if self.rule is None:
            return jnp.ones_like(rows.y), None
        weighers = [within(radius2) for radius2 in self.radius2 or ()]
        return self.rule.weigh(self.ellipsoids(theta), weighers)(rows)

    def _gradient(self, theta: Array, rows: Rows, distance2: Array | None, count: Array | float) -> Array:
        gamma = theta[self.nuisance :]
        return loss_gradient(self.loss, self.design, rows, gamma, distance2) + count * self.penalty * gamma

    def score(self, theta: Array, rows: Rows) -> Array:
        weights, distance2 = self.weigh(theta, rows)
        return self._gradient(theta, rows.replace(weights=rows.weights * weights), distance2, rows.weights.sum())

    def total(self, theta: Array, rows: Rows) -> Array:
        if self.scatter is None:
            return self.score(theta, rows)
        return jnp.concatenate([self.scatter.total(theta, rows), self.score(theta, rows)])

    def nodes(self, theta: Array) -> Rows:
        """A rule for the loss at a population, with the leverage weights in its weights."""
        population, params, (kinks, parts, radius2) = self.distribution, self.params(theta), self.seams(theta)
        assert isinstance(population, Population)
        if radius2 is None:
            return population.mixed(normal_part(population, params, kinks))
        nodes = trimmed_score_rule(population, params, kinks, *by_class(parts), radius2, len(parts[0].centres) == 2)
        if (atoms := population.atoms) is None:
            return nodes
        kept = Rows(atoms.X[:, : population.width], atoms.y, atoms.weights * self.weigh(theta, atoms)[0])
        return nodes.replace(weights=nodes.weights * population.share).join(kept)

    def gradient(self, theta: Array) -> Array:
        return self._gradient(theta, self.nodes(theta), None, 1.0)

    def mean(self, theta: Array) -> Array:
        if isinstance(self.distribution, Empirical):
            return self.total(theta, self.distribution.probabilities())
        if self.scatter is None:
            return self.gradient(theta)
        return jnp.concatenate([self.scatter.total(theta, self.scatter.nodes(theta)), self.gradient(theta)])
