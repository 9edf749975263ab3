"""An estimator at a distribution: search outside differentiation, then the implicit rule, a stage at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from ..distributions.base import Breakpoints, Distribution, RowRule
from ..distributions.empirical import Empirical
from ..distributions.integrals.tails import tails_status
from ..distributions.reduction import Reduction
from ..distributions.rows import Rows
from ..numerics.implicit import guarded, implicit, search_without_derivatives
from ..numerics.pytree import checked_constants
from ..numerics.status import Status, first_failure, require
from .chain import Estimator
from .interfaces import is_hard_rule
from .scatter.search import STARTS
from .stage import Equations, Found, RowDecisions, Task, renamed_failure

# A search works on about so many copies of the data at once, or a scatter's on one for each start. That sizes the
# blocks of a batch.
_COPIES = 4

type Unknowns = tuple[Any, ...]  # Those of the first few stages. A method that takes them is about the last of these.


class Solution(NamedTuple):
    """The roots of an estimator's stages, and their equations."""

    estimator: Estimator
    distribution: Distribution
    found: tuple[Found, ...]
    status: Array
    reduction: Reduction | None = None  # If given, `distribution` is the reduced one.
    decisions: RowDecisions | None = None  # On the rows of the last stage, if a search has just been run.

    @property
    def ok(self) -> Array:
        return self.status == 0

    @property
    def at_sample(self) -> bool:
        """Whether the distribution is that of rows, so that a small move of a cut-off changes no sum."""
        return isinstance(self.distribution, Empirical)

    @property
    def unknowns(self) -> Unknowns:
        return tuple(found.unknowns for found in self.found)

    def equations(self, unknowns: Unknowns) -> list[Equations]:
        """Those of each stage, with the row rule before it among its breakpoints."""
        chain, earlier, rule = [], dict[str, Any](), None
        for name, stage, found, own in zip(self.estimator.names, self.estimator.stages, self.found, unknowns):  # noqa: B905
            equations = stage.equations(found, own, earlier)
            chain.append(equations._replace(breakpoints=equations.breakpoints._replace(rule=rule)))
            earlier = earlier | {name: equations.result}
            rule = equations.result if isinstance(equations.result, RowRule) else None
        return chain

    def mean(self, unknowns: Unknowns) -> Array:
        """E ψ as a vector. After a failure it is the stage's own unknowns, whose Jacobian is safe to invert."""
        equations = self.equations(unknowns)[-1]
        total = _plus(self.distribution.expectation(equations.total, equations.breakpoints), equations.constant)
        return guarded(self.ok, ravel_pytree(total)[0], ravel_pytree(unknowns[-1])[0])

    def psi(self, unknowns: Unknowns, contamination: Distribution) -> list[Any]:
        """Each stage's E ψ under another distribution, such as one point, as a pytree like its unknowns."""
        chain = self.equations(unknowns)
        return [_plus(own.total(contamination.nodes(own.breakpoints)), own.constant) for own in chain]

    @property
    def low_memory(self) -> bool:
        """Whether derivatives should take one direction at a time, since each holds a copy of all the moving nodes."""
        return not self.at_sample and self.distribution.width > 2

    @property
    def follows_all_edges(self) -> Array:
        """Whether the nodes follow every edge that cuts a density."""
        if self.at_sample:
            return jnp.array(True)
        return ~jnp.array([self.distribution.is_cut_by(rule) for rule in self._rules_without_edges()], bool).any()

    def _rules_without_edges(self) -> list[RowRule]:
        """The row rules whose edges no nodes follow."""
        rules = [equations.breakpoints.rule for equations in self.equations(self.unknowns)]
        return [rule for rule in rules if rule and rule.edge is None]

    @property
    def exact(self) -> bool:
        """Whether every integral is right to 1e-6 or better."""

        def is_exact(breakpoints: Breakpoints, found: Found) -> bool:
            return self.distribution.is_exact(breakpoints._replace(is_true_model=found.is_true_model))

        chain = zip(self.equations(self.unknowns), self.found, strict=True)
        return all(is_exact(own.breakpoints, found) for own, found in chain if jax.tree.leaves(found.unknowns))

    @property
    def may_trim(self) -> bool:
        """Whether a rule whose edge no nodes follow could cut a density. `follows_all_edges` says whether one does."""
        return not self.at_sample and bool(self._rules_without_edges())

    def leverage_weights(self, rows: Rows) -> Array:
        """The weight that the last stage's row rule gives each row, or 1 if it has none."""
        rule = self.equations(self.unknowns)[-1].breakpoints.rule
        return jnp.ones_like(rows.y) if rule is None else rule.weights(rows)

    def score_status(self) -> Array:
        """A failure if the params are known not to be the rule that the last stage fits."""
        link = self.equations(self.unknowns)[-1].link
        return jnp.int32(Status.OK) if link is None else link.score_status()

    def rule_status(self) -> Array:
        """A failure unless the last stage predicts the event where the score is high, as an error rate assumes."""
        link = self.equations(self.unknowns)[-1].link
        if link is None:
            return jnp.int32(Status.OK)
        low, high = link.log_odds(jnp.array([-1, 1], self.distribution.design().scale.dtype))
        return first_failure(link.score_status(), require(~(high < low), Status.NOT_THE_SCORE))

    def tail_statuses(self, distribution: Distribution) -> list[Array]:
        """For each stage, a failure if its E ψ does not exist under that distribution."""

        def status(own: Equations, unknowns: Any) -> Array:
            if not (distribution.heavy_tailed and jax.tree.leaves(unknowns)):
                return jnp.int32(Status.OK)
            nodes = distribution.nodes(own.breakpoints)
            return tails_status(lambda rows: ravel_pytree(own.total(rows))[0], nodes, distribution.design())

        return list(map(status, self.equations(self.unknowns), self.unknowns, strict=True))

    def theta(self, unknowns: Unknowns = ()) -> Any:
        """The last stage's result as users see it, by default at the root."""
        last = self.estimator.last
        theta = last.theta(self.equations((*unknowns, *self.unknowns[len(unknowns) :]))[-1].result)
        return theta if self.reduction is None else self.estimator.lift(theta, self.reduction)

    def params(self, unknowns: Unknowns = ()) -> Any:
        return self.estimator.params(self.theta(unknowns))

    def moving_stages(self) -> tuple[int, ...]:
        """The stages whose unknowns a small change of the distribution passes on to the last result."""
        constant = [is_hard_rule(stage) and self.at_sample for stage in self.estimator.stages[:-1]] + [False]
        return tuple(i for i, own in enumerate(self.unknowns) if jax.tree.leaves(own) and not constant[i])

    def problem(self, index: int) -> tuple[Callable[[Array], Array], Array, Callable[[Array], Any]]:
        """One stage's mean as a function of a vector of its unknowns, that vector, and the way back to a pytree."""
        root, unravel = ravel_pytree(self.found[index].unknowns)
        return lambda vector: self.mean((*self.unknowns[:index], unravel(vector))), root, unravel

    def with_found(self, index: int, found: Found) -> Solution:
        return self._replace(found=(*self.found[:index], found, *self.found[index + 1 :]))

    def for_standard_errors(self) -> Solution:
        """With the last stage in its `for_standard_errors` form."""
        *earlier, last = self.estimator.stages
        stage, found = last.for_standard_errors(self.found[-1])
        return self._replace(estimator=self.estimator.replace(stages=(*earlier, stage))).with_found(len(earlier), found)

    def with_status(self, status: Array) -> Solution:
        """The last root carries it too, for the kernels that start from the roots."""
        return self._replace(status=status, found=(*self.found[:-1], self.found[-1].replace(status=status)))


def _plus(total: Any, constant: Any) -> Any:
    return total if constant is None else jax.tree.map(jnp.add, total, constant)


def solve(
    estimator: Estimator,
    distribution: Distribution,
    found: tuple[Found, ...] | None = None,
    *,
    differentiable: bool = True,
) -> Solution:
    """Check the input, search unless the roots are `found` already, and attach their derivatives."""
    estimator, valid = checked_constants(estimator if isinstance(distribution, Empirical) else estimator.limit)
    distribution, status = distribution.checked()
    status = first_failure(status, require(valid, Status.OUT_OF_RANGE))
    status = first_failure(status, *(stage.input_status(distribution) for stage in estimator.stages))
    reduction = decisions = None
    if estimator.can_be_reduced and estimator.estimates_scatter:
        design, (distribution, reduction) = distribution.design(), distribution.reduced()
        if reduction is not None and estimator.last.init is not None:
            estimator = estimator.starting_at(reduction.reduced_params(design.checked(estimator.last.init)))
    if found is None:
        copies = STARTS if estimator.estimates_scatter else _COPIES
        found, decisions = search_without_derivatives(_search, estimator, distribution, status, copies=copies)
    solution = Solution(estimator, distribution, found, first_failure(status, found[-1].status), reduction, decisions)
    return _with_derivatives(solution) if differentiable else solution


def _search(
    estimator: Estimator, distribution: Distribution, status: Array
) -> tuple[tuple[Found, ...], RowDecisions | None]:
    solution, design = Solution(estimator, distribution, (), status), distribution.design()
    all_decisions: list[RowDecisions | None] = []
    for index, stage in enumerate(estimator.stages):
        results = [equations.result for equations in solution.equations(solution.unknowns)]
        task = Task(distribution, design, dict(zip(estimator.names, results, strict=False)), solution.status)
        if results and isinstance(results[-1], RowRule):
            task.rule, task.decisions = results[-1], all_decisions[-1]
        found = stage.search(task)
        all_decisions.append(found.decisions)
        status = first_failure(solution.status, found.status)
        solution = solution.with_found(index, found.replace(decisions=None)).with_status(status)
        if not (found.exact or (solution.at_sample and stage.converges)):
            solution = _refined(solution, index)
        if distribution.heavy_tailed:
            status = first_failure(task.status, solution.tail_statuses(distribution)[-1], solution.status)
            solution = solution.with_status(status)
    decisions = all_decisions[-1] or task.decisions  # Only what the last stage made of the rows, or was given.
    return solution.found, decisions if solution.at_sample else None


def _refined(solution: Solution, index: int) -> Solution:
    """From a rough root, such as that on a population's sample, to that of the exact integrals."""
    mean, root, unravel = solution.problem(index)
    if not len(root):
        return solution.with_status(renamed_failure(solution.status, Status.NO_ROOT))
    root, status = solution.estimator.stages[index].refine(mean, root, solution.status, solution.low_memory)
    return solution.with_found(index, solution.found[index].replace(unknowns=unravel(root))).with_status(status)


def _with_derivatives(solution: Solution) -> Solution:
    for index, stage in enumerate(solution.estimator.stages):
        found = stage.with_derivatives(solution.found[index], solution.distribution)
        solution = solution.with_found(index, found)
        if index in solution.moving_stages() and not found.is_true_model:
            mean, root, unravel = solution.problem(index)
            unknowns = unravel(implicit(mean, root, stage.linear_solver(len(root))))
            solution = solution.with_found(index, found.replace(unknowns=unknowns))
    return solution
