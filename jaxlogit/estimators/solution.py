"""An estimator solved at a distribution: the root of each stage, and the equations around those roots.

An estimator is a chain of stages. The unknowns of each stage are the root of E ψ = 0, where its estimating function ψ
may use the results of the earlier stages. `solve.py` finds those roots, and returns a `Solution`.

A *row rule* is a stage's result that weights the rows of the next stage. The *nodes* of a distribution are weighted
rows on which a sum equals an expectation: the data, or a quadrature rule. Nodes *follow an edge* if that quadrature is
split along a surface where a weight jumps, so that derivatives see the surface move. A *status* is an integer code
that is 0 for success.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from ..distributions.base import Breakpoints, Distribution, RowRule
from ..distributions.empirical import Empirical
from ..distributions.integrals.tails import tails_status
from ..distributions.reduction import Reduction
from ..distributions.rows import Rows
from ..numerics.implicit import LinearSolver, guarded
from ..numerics.status import Status, first_failure, require
from .active_set import equations_with_lasso
from .chain import Estimator
from .decisions import RowDecisions
from .interfaces import is_hard_rule
from .stage import Equations, Found

# The unknowns of the first few stages, or of all, with one pytree for each stage.
type Unknowns = tuple[Any, ...]


class Solution(NamedTuple):
    """An estimator solved at a distribution: the root of each stage, and the equations around those roots.

    Attributes:
        estimator: The estimator. At a population it is the limit for infinitely many rows.
        distribution: The checked distribution, in the reduced coordinates if there is a `reduction`.
        found: What each stage's search found. During the search it covers only the stages solved so far.
        status: The first failure, or 0.
        reduction: The map to the three coordinates in which a normal model of many columns was solved, if it was.
        decisions: The weights of a sample's rows in the last stage, if a search has just been run and gave any.
        without_lasso: The index of a stage whose equations should leave out its lasso. They are then the gradient of
            the rest of its objective, in all its unknowns.
    """

    estimator: Estimator
    distribution: Distribution
    found: tuple[Found, ...]
    status: Array
    reduction: Reduction | None = None
    decisions: RowDecisions | None = None
    without_lasso: int | None = None

    @property
    def ok(self) -> Array:
        """Whether nothing has failed."""
        return self.status == 0

    @property
    def at_sample(self) -> bool:
        """Whether the distribution is a finite set of rows, so that a small move of a cut-off changes no sum."""
        return isinstance(self.distribution, Empirical)

    @property
    def unknowns(self) -> Unknowns:
        """The root of each stage."""
        return tuple(found.unknowns for found in self.found)

    def equations(self, unknowns: Unknowns) -> list[Equations]:
        """Return the equations of each stage for which `unknowns` has values.

        Where the stage before gave a row rule, that rule is put into the breakpoints, from which the nodes take it.
        """
        chain: list[Equations] = []
        earlier: dict[str, Any] = {}
        rule = None
        stages = zip(self.estimator.names, self.estimator.stages, self.found, unknowns, strict=False)
        for index, (name, stage, found, stage_unknowns) in enumerate(stages):
            if index == self.without_lasso:
                equations = stage.equations(found, stage_unknowns, earlier)
            else:
                equations = equations_with_lasso(stage, found, stage_unknowns, earlier)
            breakpoints = equations.breakpoints._replace(rule=rule)
            chain.append(equations._replace(breakpoints=breakpoints))
            earlier = earlier | {name: equations.result}  # A new dict, since the stage may keep the old one.
            rule = equations.result if isinstance(equations.result, RowRule) else None
        return chain

    def results_before(self, index: int) -> dict[str, Any]:
        """Return the results of the stages before the one at `index`, at their roots, by the stages' names."""
        results = (equations.result for equations in self.equations(self.unknowns[:index]))
        return dict(zip(self.estimator.names, results, strict=False))

    def mean(self, unknowns: Unknowns) -> Array:
        """Return E ψ, flattened, of the last stage for which `unknowns` has values.

        After a failure it returns that stage's unknowns instead, whose Jacobian is safe to invert.
        """
        equations = self.equations(unknowns)[-1]
        expectation = self.distribution.expectation(equations.total, equations.breakpoints)
        total = _add_constant(expectation, equations.constant)
        return guarded(self.ok, ravel_pytree(total)[0], ravel_pytree(unknowns[-1])[0])

    def psi(self, unknowns: Unknowns, contamination: Distribution) -> list[Any]:
        """Return each stage's E ψ under another distribution, such as one point, as a pytree like its unknowns."""
        means = []
        for equations in self.equations(unknowns):
            nodes = contamination.nodes(equations.breakpoints)
            means.append(_add_constant(equations.total(nodes), equations.constant))
        return means

    @property
    def low_memory(self) -> bool:
        """Whether derivatives should take one direction at a time.

        At a population the nodes move with the unknowns, so each direction holds a copy of them all.
        """
        return not self.at_sample and self.distribution.width > 2

    @property
    def may_trim(self) -> bool:
        """Whether a rule whose edge no nodes follow could cut a density. `follows_all_edges` says whether one does."""
        return not self.at_sample and bool(self._rules_without_edges())

    @property
    def follows_all_edges(self) -> Array:
        """Whether the nodes follow every edge that cuts a density. If not, derivatives miss the move of that edge."""
        if self.at_sample:
            return jnp.array(True)
        cuts = [self.distribution.is_cut_by(rule) for rule in self._rules_without_edges()]
        return ~jnp.array(cuts, bool).any()

    def _rules_without_edges(self) -> list[RowRule]:
        """Return the row rules that state no edge for the nodes to follow."""
        rules = [equations.breakpoints.rule for equations in self.equations(self.unknowns)]
        return [rule for rule in rules if rule and rule.edge is None]

    @property
    def exact(self) -> bool:
        """Whether every integral is right to 1e-6 or better."""

        def is_exact(breakpoints: Breakpoints, found: Found) -> bool:
            return self.distribution.is_exact(breakpoints._replace(is_true_model=found.is_true_model))

        return all(
            is_exact(equations.breakpoints, found)
            for equations, found in zip(self.equations(self.unknowns), self.found, strict=True)
            if jax.tree.leaves(found.unknowns)  # A stage without unknowns has no integrals.
        )

    def leverage_weights(self, rows: Rows) -> Array:
        """Return the weight (n,) that the last stage's row rule gives each row, or ones if it has no rule."""
        rule = self.equations(self.unknowns)[-1].breakpoints.rule
        return jnp.ones_like(rows.y) if rule is None else rule.weights(rows)

    def score_status(self) -> Array:
        """Return a failure if the fitted probability is known to depend on more than the score that the params give."""
        link = self.equations(self.unknowns)[-1].link
        return jnp.int32(Status.OK) if link is None else link.score_status()

    def classifier_status(self) -> Array:
        """Return a failure unless the last stage predicts the event where the score is high, as error rates assume."""
        link = self.equations(self.unknowns)[-1].link
        if link is None:
            return jnp.int32(Status.OK)
        dtype = self.distribution.design().scale.dtype
        if self.distribution.class_count > 2:  # Without a known link, the user's word for the params has to do.
            return link.score_status()
        at_low_score, at_high_score = link.log_odds(jnp.array([-1, 1], dtype))
        is_reversed = at_high_score < at_low_score  # False if the link is unknown, and so NaN.
        return first_failure(link.score_status(), require(~is_reversed, Status.NOT_THE_SCORE))

    def tail_statuses(self, distribution: Distribution) -> list[Array]:
        """Return a status for each stage, which is a failure if heavy tails make its E ψ diverge at `distribution`."""

        def status(equations: Equations, unknowns: Any) -> Array:
            if not (distribution.heavy_tailed and jax.tree.leaves(unknowns)):
                return jnp.int32(Status.OK)
            nodes = distribution.nodes(equations.breakpoints)
            return tails_status(lambda rows: ravel_pytree(equations.total(rows))[0], nodes, distribution.design())

        return list(map(status, self.equations(self.unknowns), self.unknowns, strict=True))

    def theta(self, unknowns: Unknowns = ()) -> Any:
        """Return the last stage's result as users see it. The stages that `unknowns` leaves out are at their roots."""
        all_unknowns = (*unknowns, *self.unknowns[len(unknowns) :])
        result = self.equations(all_unknowns)[-1].result
        theta = self.estimator.last.theta(result)
        return theta if self.reduction is None else self.estimator.lift(theta, self.reduction)

    def params(self, unknowns: Unknowns = ()) -> Any:
        """Return the estimator's output, normally the intercept and the slopes, at `unknowns` as in `theta`."""
        return self.estimator.params(self.theta(unknowns))

    def moving_stages(self) -> tuple[int, ...]:
        """Return the indices of the stages through whose unknowns a small change of the distribution moves the output.

        At a sample that leaves out an earlier stage that only chooses rows, since the choice stays the same.
        """
        is_constant = [is_hard_rule(stage) and self.at_sample for stage in self.estimator.stages[:-1]]
        is_constant.append(False)  # The last stage's result is the output itself.
        return tuple(
            index
            for index, unknowns in enumerate(self.unknowns)
            if jax.tree.leaves(unknowns) and not is_constant[index]
        )

    def problem(self, index: int) -> tuple[Callable[[Array], Array], Array, Callable[[Array], Any]]:
        """Return the equations of one stage in terms of vectors, with the earlier stages at their roots.

        Returns:
            E ψ as a function of the flattened unknowns, their current value, and the function that unflattens them.
        """
        root, unravel = ravel_pytree(self.found[index].unknowns)

        def mean(vector: Array) -> Array:
            return self.mean((*self.unknowns[:index], unravel(vector)))

        return mean, root, unravel

    def linear_solver(self, index: int) -> LinearSolver | None:
        """Return a stage's own solver for systems in its Jacobian, or None if that matrix has to come from autodiff."""
        solver = self._solver_at_sample(index) if self.at_sample else None
        return solver or self.estimator.stages[index].linear_solver(self.found[index])

    def _solver_at_sample(self, index: int) -> LinearSolver | None:
        estimator, sample, found = lax.stop_gradient((self.estimator, self.distribution, self.found))
        fixed = Solution(estimator, sample, found, self.status)
        rows = sample.nodes(fixed.equations(fixed.unknowns[: index + 1])[-1].breakpoints)
        own_found = found[index].replace(status=self.status)
        return estimator.stages[index].solver_at_sample(own_found, fixed.results_before(index), rows)

    def with_found(self, index: int, found: Found) -> Solution:
        """Return the solution with `found` for the stage at `index`, which may be the next one to be added."""
        return self._replace(found=(*self.found[:index], found, *self.found[index + 1 :]))

    def for_standard_errors(self) -> Solution:
        """Return the solution with the last stage replaced by the one whose equations give its standard errors."""
        *earlier, last = self.estimator.stages
        stage, found = last.plain(self.found[-1])
        estimator = self.estimator.replace(stages=(*earlier, stage))
        return self._replace(estimator=estimator).with_found(len(earlier), found)

    def with_status(self, status: Array) -> Solution:
        """Return the solution with this status. The last `Found` gets it too, for callers that keep only `found`."""
        last = self.found[-1].replace(status=status)
        return self._replace(status=status, found=(*self.found[:-1], last))


def _add_constant(total: Any, constant: Any) -> Any:
    """Add two pytrees of the same structure. A `constant` of None stands for zero."""
    return total if constant is None else jax.tree.map(jnp.add, total, constant)
