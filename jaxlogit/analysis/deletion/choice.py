"""How deleting one row changes which of the other rows an estimator keeps.

A robust estimator may have a hard rule: a stage that keeps or rejects each row. The module `steps` predicts the params
without a row by a step from the fit, which assumes that the same other rows are kept. Each step has a `doubt`, and one
above 1 calls for a refit. This module corrects the steps where the choice of rows changes, or raises their doubt. There
are two ways to find out:

- A cut-off on the distances from a smooth scatter estimate moves a little with each deletion. The influence function of
  that estimate predicts which rows then cross it.
- Any other choice, such as that of `robust()`, is tested by refits without whole groups of rows.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ...distributions.ellipsoids import distances2
from ...distributions.empirical import Empirical
from ...distributions.response import Probabilities
from ...distributions.rows import Rows
from ...estimators.chain import Estimator
from ...estimators.interfaces import is_hard_rule
from ...estimators.leverage import Leverage, LeverageWeights
from ...estimators.solution import Solution, Unknowns
from ...estimators.solve import solve
from ...estimators.stage import Equations, Found, Results, Stage
from ...numerics import loops
from ...numerics.blocks import map_rows
from ...numerics.derivatives import jacobian
from ..influence.expansion import expand, point_mass
from ..influence.system import flattened
from .steps import DeletionSteps

# This many rows nearest to the cut-off are watched. In a sample of any size, only a few lie within a deletion's reach.
_WATCHED = 64
# Unknowns of a scatter estimate. With more, their Jacobian costs more than the refits that it would save.
_MOST_UNKNOWNS = 1024
# The error of a predicted shift in distance, over the shift, is at most this multiple of (p + 2)/n.
_PREDICTION_ERROR = 2
# In squared standard errors. This bounds the crossing row's leverage, and so the relative error of its effect.
_MOST_EFFECT = 0.05
# A deletion and a crossing interact, and adding their effects leaves that out. So where a row crosses, the limits on
# the deleted row's own step are this many times stricter.
_STRICTER = 6
# Each level of the test by groups splits a suspect group into this many.
_SPLIT = 8
# Smaller groups save too few refits to be worth a test.
_SMALLEST_GROUP = 4
# In a smaller sample, the rows of a group often undo each other's effect on the choice. There refits are cheap.
_FEWEST_ROWS = 256
# If no more rows than this are rejected, the case against them may rest on any one. Each gets a refit.
_FEW_REJECTED = 24


def with_changes_of_choice(steps: DeletionSteps, solution: Solution, sample: Empirical) -> DeletionSteps:
    """Correct the `steps` for the other rows that each deletion would reject or bring back."""
    if not any(is_hard_rule(stage) for stage in solution.estimator.stages[:-1]):
        return steps
    if _has_smooth_cutoff(solution, sample):
        return _with_crossings(steps, solution, sample)
    lengths = jnp.linalg.norm((steps.values - flattened(solution.params())) / steps.errors, axis=1)
    suspects = _suspects(*lax.stop_gradient((solution.estimator, sample, solution.found, lengths)))
    return steps._replace(doubt=jnp.where(suspects, jnp.inf, steps.doubt))


def _has_smooth_cutoff(solution: Solution, sample: Empirical) -> bool:
    """Return whether the only choice of rows is a cut-off on distances from an estimate with an influence function."""
    rule, *later = solution.estimator.stages
    if len(later) > 1 or not isinstance(rule, Leverage) or not rule.weighting.radial or rule.method.uses_ranks:
        return False
    # A row with a soft target is partly in each class, and so has a distance from each class's own centre.
    has_two_distances = isinstance(sample.response, Probabilities) and rule.centres == "own"
    return not has_two_distances and 0 < len(flattened(solution.unknowns[0])) <= _MOST_UNKNOWNS


def _margins(rule: LeverageWeights, rows: Rows) -> Array:
    """Return how far beyond the cut-off each row lies, as a share of the squared radius."""
    return distances2(rule.parts, rows) / rule.edge.radius2 - 1


class _Margins(Stage):
    """A stage without unknowns, whose result is the `_margins` of some rows under the stage before it."""

    rows: Rows

    def equations(self, found: Found, unknowns: Any, earlier: Results) -> Equations:
        return Equations(_margins(earlier["rule"], self.rows), total=lambda rows: ())


def _with_crossings(steps: DeletionSteps, solution: Solution, sample: Empirical) -> DeletionSteps:
    """Add to each step the effects of the rows that the deletion moves across the cut-off."""
    rows = sample.checked()[0].probabilities()
    all_margins = lax.stop_gradient(_margins(solution.equations(solution.unknowns)[0].result, rows))
    closeness = jnp.where(rows.weights > 0, -jnp.abs(all_margins), -jnp.inf)
    closeness, watched = lax.top_k(closeness, min(_WATCHED, len(closeness)))
    watched_rows = jax.tree.map(lambda leaf: leaf[watched], rows)
    margins = all_margins[watched]

    # A row beyond the cut-off would join the kept rows, and one within it would leave them.
    effects = _effects_of_crossing(solution, sample, watched_rows.scaled(jnp.where(margins > 0, 1, -1)))
    effect_doubts = ((effects / steps.errors) ** 2).sum(1) / _MOST_EFFECT

    # The influence of a row on the margins is that on the result of a chain of the rule and `_Margins`.
    scatter = solution._replace(
        estimator=Estimator.of(rule=solution.estimator.stages[0], margins=_Margins(watched_rows)),
        found=(solution.found[0], Found((), solution.status)),
    )
    expansion = expand(scatter, None, order=1, stages=(0,))
    influence = expansion.point_function(scatter, None)

    def after_deleting(position: Array, row: Rows, own_doubt: Array) -> tuple[Array, Array]:
        """Return the total effect (k,) of the rows that cross when this one is deleted, and the doubt about that."""
        shifts = lax.stop_gradient(-row.weights * influence(point_mass(sample, row)).first)
        others = (watched_rows.weights > 0) & (watched != position)
        crosses = others & ((margins + shifts > 0) != (margins > 0))

        reach = jnp.where(others, jnp.abs(shifts), 0).max()
        error = _PREDICTION_ERROR * (sample.width + 2) * row.weights * reach
        doubts = [
            jnp.where(others, error / jnp.abs(margins + shifts), 0).max(),  # A crossing is too close to call.
            2 * reach / -closeness[-1],  # A row that is not watched may cross.
            jnp.where(crosses, jnp.maximum(effect_doubts, _STRICTER * own_doubt), 0).max(),
        ]
        return jnp.where(crosses[:, None], effects, 0).sum(0), jnp.stack(doubts).max()

    positions = jnp.arange(len(rows.y))
    work_per_row = expansion.work_per_point(scatter) + effects.size
    changes, doubt = map_rows(lambda per_row: after_deleting(*per_row), (positions, rows, steps.doubt), work_per_row)
    doubt = jnp.where(rows.weights > 0, jnp.nan_to_num(lax.stop_gradient(doubt), nan=jnp.inf), 0)
    return steps._replace(values=steps.values + changes, doubt=jnp.maximum(steps.doubt, doubt))


def _effects_of_crossing(solution: Solution, sample: Empirical, rows: Rows) -> Array:
    """Return the change (m, k) of the params if each row's weight, which may be negative, joins the kept rows.

    It takes two of Newton's steps with the fit's own Jacobian. The first alone can be off by several percent.
    """
    mean, root, unravel = solution.problem(len(solution.found) - 1)
    inverse = jnp.linalg.inv(jacobian(mean, root))

    def all_unknowns(vector: Array) -> Unknowns:
        return *solution.unknowns[:-1], unravel(vector)

    def effect(row: Rows) -> Array:
        def added_term(vector: Array) -> Array:
            total = solution.equations(all_unknowns(vector))[-1].total
            return row.weights * flattened(total(point_mass(sample, row).rows))

        first = root - inverse @ added_term(root)
        second = first - inverse @ (mean(first) + added_term(first))
        return flattened(solution.params(all_unknowns(second))) - flattened(solution.params())

    return map_rows(effect, rows, len(sample.rows.y))


def _choice(solution: Solution) -> tuple[Array, Array]:
    """Return which rows each hard rule keeps, as (rules, n), and two choices that concern all rows alike.

    Those are whether there is a fit, and whether maximum likelihood stood in for the robust loss.
    """
    rows = solution.distribution.representative_rows()
    chain = zip(solution.estimator.stages[:-1], solution.equations(solution.unknowns), strict=False)
    kept = jnp.stack([equations.result.weights(rows) > 0 for stage, equations in chain if is_hard_rule(stage)])
    return kept, jnp.stack([solution.ok, jnp.asarray(solution.found[-1].ml_stood_in)])


class _Level(NamedTuple):
    """The state of the test by groups, before one round of splitting."""

    groups: Array  # Into how many groups the rows are dealt.
    suspects: Array  # (n,), the rows whose deletion may change the choice


def _suspects(estimator: Estimator, sample: Empirical, found: tuple[Found, ...], lengths: Array) -> Array:
    """Find the rows whose deletion may change the choice among the others.

    The rows are dealt into groups, in the order of the `lengths` of their steps. If the choice stays the same without a
    whole group, its rows are cleared. Otherwise the group is split and tested again. If over a quarter of the groups
    change it, the choice is a close one, and a group may have passed by chance. Then every row is a suspect again.
    """
    solution = solve(estimator, sample, found, differentiable=False)
    kept, overall = _choice(solution)
    present = (sample.rows.weights > 0) & solution.ok
    positions = jnp.arange(len(present), dtype=jnp.int32)
    ranks = jnp.zeros_like(positions).at[jnp.argsort(jnp.where(present, -lengths, jnp.inf))].set(positions)

    def changes_the_choice(deleted: Array) -> Array:
        refit = solve(estimator, sample.with_rows(sample.rows.scaled(~deleted)), differentiable=False)
        kept_now, overall_now = _choice(refit)
        remaining = refit.distribution.representative_rows().weights > 0
        return ((kept_now != kept) & remaining).any() | (overall_now != overall).any()

    def test_level(level: _Level) -> _Level:
        group = ranks % level.groups
        untested = jnp.zeros_like(present).at[group].max(level.suspects)
        most_changed = untested.sum() // 4

        def is_unfinished(state: tuple[Array, Array]) -> Array:
            untested, changed = state
            return untested.any() & (changed.sum() <= most_changed)

        def test_next(state: tuple[Array, Array]) -> tuple[Array, Array]:
            untested, changed = state
            chosen = untested.argmax()
            return untested.at[chosen].set(False), changed.at[chosen].set(changes_the_choice(group == chosen))

        _, changed = loops.while_loop(is_unfinished, test_next, (untested, jnp.zeros_like(present)))
        is_close = changed.sum() > most_changed
        return _Level(level.groups * _SPLIT, present & (is_close | changed[group]))

    def is_worth_testing(level: _Level) -> Array:
        count = present.sum()
        return level.suspects.any() & (count >= _FEWEST_ROWS) & (level.groups <= count // _SMALLEST_GROUP)

    suspects = loops.while_loop(is_worth_testing, test_level, _Level(jnp.int32(_SPLIT), present)).suspects
    rejected = present & (solution.leverage_weights(sample.checked()[0].rows) == 0)
    return suspects | (rejected & (rejected.sum() <= _FEW_REJECTED))
