"""The default estimator: BY on the rows that the screening keeps, or ML on them where BY's loss is flat."""

import jax.numpy as jnp
from jax import Array

from ..distributions.cloud import as_sample, cloud
from ..distributions.integrals import normal_part
from ..distributions.normal import Population
from ..distributions.rows import Empirical, Rows
from ..numerics.pytree import tuning
from .base import Distribution, Equations, Estimator, Seams, State
from .descent import Descent, descend_population, loss_gradient
from .design import Design
from .flatness import is_flat
from .losses import BiancoYohai, Deviance, Either, Loss
from .m_estimator import MEstimator
from .screening.rule import Screening
from .screening.selection import Selection, Verdict, nearest_distances


class Robust(Estimator):
    loss: BiancoYohai
    screening: Screening
    ridge: Array | float | None = tuning(0, ends="[)", default=None)

    def _keeps_everything(self, distribution: Distribution) -> bool:
        """The normal model has no gap, and the fit to all of it is also the fit to its core."""
        return isinstance(distribution, Population) and distribution.atoms is None and self.ridge is None

    @property
    def counts_rows(self) -> bool:
        return self.screening.scatter is not None and self.screening.scatter.method.counts_rows

    def search(self, distribution: Distribution, status: Array) -> tuple[State, Array | None]:
        if self._keeps_everything(distribution):
            return MEstimator(self.loss).search(distribution, status)
        if isinstance(distribution, Population):
            return self._search_population(distribution, status), None
        return self._search_sample(distribution, Design.of(distribution), status)

    def _search_sample(self, sample: Empirical, design: Design, status: Array) -> tuple[State, Array]:
        descent, rows = Descent(design, self.ridge, "newton"), sample.probabilities()
        screened = self.screening.search(sample, descent, status)
        kept = screened.verdict.kept.astype(rows.weights.dtype)
        rows = rows.replace(weights=rows.weights * kept)
        theta, found = descent.run(self.loss, rows, screened.status, screened.theta)
        flat = (found != 0) | is_flat(descent, rows, sample.evidence, screened.theta, theta)
        verdict = screened.verdict.replace(flat=flat)
        return State(jnp.where(flat, screened.theta, theta), screened.status, design, verdict=verdict), kept

    def _search_population(self, population: Population, status: Array) -> State:
        """Choose the rows as on a very large sample, then solve with exact integrals."""
        design, sample = Design.of(population), as_sample(population)
        rough = self._search_sample(sample, design, status)[0]
        assert rough.verdict is not None
        verdict = rough.verdict.replace(selection=_open_ended(rough.verdict.selection, sample.rows))
        loss = self._loss(verdict)

        def rule(theta: Array) -> Rows:
            return _kept_nodes(population, verdict.selection, design.params(theta), loss)

        theta, status = descend_population(loss, design, population, rule, self.ridge, rough.root, rough.status)
        return State(theta, status, design, verdict=verdict)

    def _loss(self, verdict: Verdict) -> Loss:
        return Either(verdict.flat, Deviance(), self.loss)

    def equations(self, state: State, distribution: Distribution) -> Equations:
        if state.verdict is None:
            return MEstimator(self.loss).equations(state, distribution)
        design, selection, loss = state.frame, state.verdict.selection, self._loss(state.verdict)
        penalty = design.penalty(self.ridge)

        def total(theta: Array, rows: Rows) -> Array:
            kept = rows.replace(weights=rows.weights * selection.keeps(rows.X))
            return loss_gradient(loss, design, kept, theta) + rows.weights.sum() * penalty * theta

        def mean(theta: Array) -> Array:
            if isinstance(distribution, Empirical):
                return total(theta, distribution.probabilities())
            nodes = _kept_nodes(distribution, selection, design.params(theta), loss)
            return loss_gradient(loss, design, nodes, theta) + penalty * theta

        return Equations(total, mean, design.params, lambda theta: Seams(loss.kinks(theta.dtype)))


def _open_ended(selection: Selection, nodes: Rows) -> Selection:
    """Lift each bound that has no weight beyond it: it marks the end of the nodes, and a normal tail has none."""
    present = nodes.weights > 0
    below, above = selection.low > nodes.X, selection.high < nodes.X
    beyond = nearest_distances(selection.ellipsoids, nodes.X) > selection.cutoff2
    return selection.widened(~(present @ below), ~(present @ above), ~(present @ beyond))


def _kept_nodes(population: Population, selection: Selection, params: Array, loss: Loss) -> Rows:
    """A rule for the loss on the kept part: the whole normal model, less the cloud's nodes that are set aside."""
    exact, nodes = normal_part(population, params, loss.kinks(params.dtype)), cloud(population.model)
    normal = exact.join(nodes.replace(weights=jnp.where(selection.keeps(nodes.X), 0, -nodes.weights)))
    normal = normal.replace(weights=normal.weights * population.share)
    if (atoms := population.atoms) is None:
        return normal
    return normal.join(atoms.replace(weights=atoms.weights * selection.keeps(atoms.X)))
