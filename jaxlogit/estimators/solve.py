"""Evaluate an estimator at a distribution, and give the result its derivatives.

An estimator is a chain of stages. The unknowns of each stage are the root of E ψ = 0, where its estimating function ψ
may use the results of the earlier stages. `solve` goes through the chain twice:

1. Outside differentiation, each stage searches for its root. At a population the search sees only a set of points that
   stands for it, so Newton's method then refines the root on the exact integrals.
2. The implicit function theorem attaches derivatives to each root in turn.

A *row rule* is a stage's result that weights the rows of the next stage. Nothing here raises for bad data: the first
failure is passed along as a *status*, an integer code that is 0 for success.
"""

from typing import NamedTuple

from jax import Array

from ..distributions.base import Distribution, RowRule
from ..distributions.empirical import Empirical
from ..numerics import objectives
from ..numerics.implicit import implicit, search_without_derivatives
from ..numerics.lasso import proximal
from ..numerics.pytree import checked_constants
from ..numerics.status import Status, first_failure, require
from .chain import Estimator
from .decisions import RowDecisions
from .scatter.search import STARTS
from .solution import Solution
from .stage import Found, Task, renamed_failure

# A search holds about this many copies of the data at once, except that a scatter's holds one for each start.
# The count decides how many members of a batch are searched together.
_DATA_COPIES = 4


class Head(NamedTuple):
    """The result of a search for the first stages of an estimator, from which the search for the others can go on."""

    found: tuple[Found, ...]
    decisions: RowDecisions | None


def search_head(first_stages: Estimator, distribution: Distribution) -> Head:
    """Search for the roots of an estimator that is the beginning of another."""
    solution = solve(first_stages, distribution, differentiable=False)
    return Head(solution.found, solution.decisions)


def solve(
    estimator: Estimator,
    distribution: Distribution,
    found: tuple[Found, ...] | None = None,
    *,
    head: Head | None = None,
    warm_start: Array | None = None,
    differentiable: bool = True,
) -> Solution:
    """Solve every stage of an estimator at a distribution.

    Args:
        estimator: The estimator. Tuning constants that are out of range give a failed status.
        distribution: A sample in its compiled form, or a population. Bad values in it give a failed status too.
        found: The `found` of an earlier solution of the same problem, which saves the search.
        head: The result of `search_head` for the estimator's first stages, which saves their search.
        warm_start: The unknowns of the last stage at a nearby lasso, or NaN, which may save steps.
        differentiable: Whether to attach derivatives to the roots.
    """
    if not isinstance(distribution, Empirical):
        estimator = estimator.limit
    estimator = estimator.for_classes(distribution.class_count)
    estimator, constants_valid = checked_constants(estimator)
    distribution, status = distribution.checked()
    status = first_failure(status, require(constants_valid, Status.OUT_OF_RANGE))
    status = first_failure(status, *(stage.input_status(distribution) for stage in estimator.stages))

    reduction = None
    if estimator.can_be_reduced and estimator.estimates_scatter:
        full_design = distribution.design()
        distribution, reduction = distribution.reduced()
        if reduction is not None and estimator.last.init is not None:
            init = full_design.checked(estimator.last.init)
            estimator = estimator.starting_at(reduction.reduced_params(init))

    decisions = None
    if found is None:
        copies = STARTS if estimator.estimates_scatter else _DATA_COPIES
        found, decisions = search_without_derivatives(
            _search, estimator, distribution, status, head or Head((), None), warm_start, copies=copies
        )
    status = first_failure(status, found[-1].status)
    solution = Solution(estimator, distribution, found, status, reduction, decisions)
    return _with_derivatives(solution) if differentiable else solution


def _search(
    estimator: Estimator, distribution: Distribution, status: Array, head: Head, warm_start: Array | None
) -> tuple[tuple[Found, ...], RowDecisions | None]:
    """Find the root of each stage in turn, after those that the `head` has found.

    Returns:
        What each stage found, and at a sample the row weights that the last stage chose or was given, if any.
    """
    status = first_failure(status, *(found.status for found in head.found))
    solution = Solution(estimator, distribution, head.found, status)
    design = distribution.design()
    decisions = head.decisions  # Those of the latest stage.
    for index, stage in list(enumerate(estimator.stages))[len(head.found) :]:
        earlier = solution.results_before(index)
        previous_result = earlier[estimator.names[index - 1]] if index else None
        task = Task(distribution, design, earlier, solution.status)
        if estimator.shares_last_penalty(index):
            task.warm_start = warm_start
        if isinstance(previous_result, RowRule):
            task.rule = previous_result
            task.decisions = decisions

        found = stage.search(task)
        decisions = found.decisions
        status = first_failure(solution.status, found.status)
        solution = solution.with_found(index, found.replace(decisions=None)).with_status(status)

        is_at_root = found.exact or (solution.at_sample and stage.converges)
        if not is_at_root:
            solution = _refined(solution, index)
        if distribution.heavy_tailed:  # A divergent integral explains a failure of this stage, so it comes first.
            status = first_failure(task.status, solution.tail_statuses(distribution)[-1], solution.status)
            solution = solution.with_status(status)

    if not solution.at_sample:
        return solution.found, None
    return solution.found, decisions or task.decisions


def _refined(solution: Solution, index: int) -> Solution:
    """Move one stage from a rough root, such as that on the points that stand for a population, to the exact one."""
    mean, rough_root, unravel = solution._replace(without_lasso=index).problem(index)
    if not len(rough_root):  # The stage has no unknowns.
        return solution.with_status(renamed_failure(solution.status, Status.NO_ROOT))
    stage = solution.estimator.stages[index]
    lasso = stage.lasso(solution.found[index])
    if lasso is None:
        root, status = stage.refine(mean, rough_root, solution.status, solution.low_memory)
    else:  # The active set may change too.
        gradient = objectives.equations(mean, low_memory=solution.low_memory)
        root, status = proximal.minimise(gradient, lasso, rough_root, solution.status)
        status = first_failure(solution.status, renamed_failure(status, Status.NO_MINIMUM))
    found = solution.found[index].replace(unknowns=unravel(root))
    return solution.with_found(index, found).with_status(status)


def _with_derivatives(solution: Solution) -> Solution:
    """Give each root its derivatives by the implicit function theorem, in order, so that they pass down the chain."""
    for index, stage in enumerate(solution.estimator.stages):
        found = stage.with_derivatives(solution.found[index], solution.distribution)
        solution = solution.with_found(index, found)
        if index in solution.moving_stages() and not found.is_true_model:
            mean, root, unravel = solution.problem(index)
            differentiable_root = implicit(mean, root, solution.linear_solver(index))
            solution = solution.with_found(index, found.replace(unknowns=unravel(differentiable_root)))
    return solution
