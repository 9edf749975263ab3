"""The least error rate that any linear rule has at a population. An estimator's bias is measured against it.

A linear rule predicts the event where its score, an intercept plus slopes times x, is above zero. The error rate has
many local minima: a cluster of outliers can turn a rule round, and a far one makes a nearly constant rule a minimum. So
the search has two steps:

1. Many random rules descend on a rough sample of the population.
2. The best few of those that differ are finished by Newton's method on the exact error rate.

On rows, the error rate is a step function. To give it a gradient, each step is blurred into a logistic curve.

A `rule` here is a vector (p + 1,) in the centred and scaled coordinates of the model's `Design`. The `params` are the
same rule in the units of the data.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from ...distributions.model import Model
from ...distributions.rows import Rows
from ...numerics import loops, newton
from ...numerics.implicit import search_without_derivatives
from ...numerics.linalg import definite_substitute, epsilon
from ...numerics.special import sigmoid

# The number of rough descents.
_STARTS = 128
# The steps in each of them. A rough descent need only come near a minimum.
_STEPS = 40
# Its steps shrink geometrically from this length, in standard deviations of x. A step's blur is as wide as it is long.
_LONGEST_STEP = 0.5
# They shrink towards this length.
_SHORTEST_STEP = 0.02
# This many rough minima are finished, since the rough sample may misjudge which is the least.
_FINISHED = 4
# Rules whose predictions differ on a smaller share of the probability are at one minimum.
_LEAST_DISAGREEMENT = 0.05
# A point mass's step is blurred over 0.1, then over a tenth of that, and so on, this many times.
_BLURS = 7


def best_rule(model: Model, params: Array) -> Array:
    """Return the params of the linear rule with the least error rate, which may be constant. `params` is one start.

    The result has no derivatives. The least error rate has the right ones anyway, since at a minimum a small move of
    the rule does not change the rate.
    """
    model, _ = model.checked()
    given_rule = model.design().coefficients(params)
    return search_without_derivatives(_best_params, model, given_rule)


def _best_params(model: Model, given_rule: Array) -> Array:
    """Return the params of the best among the given rule, the two constant rules, and the minima that are found."""
    design = model.design()
    rows = model.representative_rows().probabilities()
    columns = design.columns(rows.X)
    rough_minima = _rough_descents(rows, columns)
    starts = jnp.vstack([given_rule, _best_distinct_rules(rough_minima, rows, columns)])
    finished = lax.map(lambda start: _exact_descent(model, start / jnp.linalg.norm(start)), starts)

    always_event = jnp.zeros_like(given_rule).at[0].set(1)
    candidates = jax.vmap(design.params)(jnp.vstack([given_rule, always_event, -always_event, finished]))
    error_rates = lax.map(model.misclassified, candidates)
    return candidates[jnp.nanargmin(error_rates)]


def _blurred_error_rate(scores: Array, rows: Rows, blur: Array) -> Array:
    """Return the error rate on the rows, given their scores (..., n), with each step blurred over the width `blur`."""
    return sigmoid((1 - 2 * rows.y) * scores / blur) @ rows.weights


def _with_unit_slopes(rules: Array) -> Array:
    """Scale rules (m, p + 1) so that a score is a signed distance from the boundary."""
    return rules / jnp.linalg.norm(rules[:, 1:], axis=1, keepdims=True)


def _rough_descents(rows: Rows, columns: Array) -> Array:
    """Return the rules (starts, p + 1) that gradient descent reaches on the rows, whose design is `columns` (p + 1, n).

    The boundary of each start has a random direction, and passes through a random row.
    """
    direction_key, row_key = jax.random.split(jax.random.key(0))
    slopes = jax.random.normal(direction_key, (_STARTS, len(columns) - 1), columns.dtype)
    chosen_rows = jax.random.choice(row_key, len(rows.y), (_STARTS,), p=rows.weights)
    intercepts = -(slopes * columns[1:, chosen_rows].T).sum(1)
    starts = jnp.column_stack([intercepts, slopes])

    def step(index: Array, rules: Array) -> Array:
        length = _LONGEST_STEP * (_SHORTEST_STEP / _LONGEST_STEP) ** (index.astype(rules.dtype) / _STEPS)

        def total_error_rate(rules: Array) -> Array:
            return _blurred_error_rate(_with_unit_slopes(rules) @ columns, rows, length).sum()

        gradients = jax.grad(total_error_rate)(rules)
        sizes = jnp.linalg.norm(gradients, axis=1, keepdims=True)
        return _with_unit_slopes(rules - length * gradients / jnp.where(sizes > 0, sizes, 1))

    return loops.repeat(_STEPS, step, _with_unit_slopes(starts))


def _best_distinct_rules(rules: Array, rows: Rows, columns: Array) -> Array:
    """Return the few of the rules that have the least error rates on the rows, skipping those like a better one."""
    predictions = rules @ columns > 0
    error_rates = (predictions != (rows.y == 1)) @ rows.weights

    def take_best(error_rates: Array, _: None) -> tuple[Array, Array]:
        best = error_rates.argmin()
        is_alike = (predictions != predictions[best]) @ rows.weights < _LEAST_DISAGREEMENT
        return error_rates + is_alike, rules[best]  # Adding 1 puts those behind all others.

    _, chosen = lax.scan(take_best, error_rates, length=_FINISHED)
    return chosen


def _exact_descent(model: Model, start: Array) -> Array:
    """Return the rule that Newton's method reaches on the model's exact error rate, from a start of length one.

    If the model has point masses, the best rule may pass just beside one. So their steps are blurred, and the descent
    is repeated with ever less blur.
    """
    design = model.design()
    point_masses = model.atoms

    def descend(index: Array, start: Array) -> Array:
        blur = jnp.maximum(0.1 ** (index.astype(start.dtype) + 1), epsilon(start) ** 0.5)
        resolution = 1 if point_masses is None else blur  # A Newton step is small only if it is small beside this.

        def objective(rule: Array) -> Array:
            params = design.params(rule)
            rate = model.misclassified(params)
            if point_masses is not None:  # Exchange their exact share of the rate for its blurred form.
                scores = params[0] + point_masses.X @ params[1:]
                rate -= point_masses.misclassified(params)
                rate += _blurred_error_rate(scores / jnp.linalg.norm(rule[1:]), point_masses, blur)
            return rate + (rule @ rule - 1) ** 2  # The second term picks one among the multiples of a rule.

        def evaluate(rule: Array, step: Array) -> newton.Local:
            value, gradient = jax.value_and_grad(objective)(rule)
            return newton.Local(value, gradient, newton.relative_change(step, rule) / resolution)

        def curvature(rule: Array, cautious: Array) -> Array:
            """Return the Hessian, or a positive definite stand-in for it if the solver is being cautious."""
            hessian = jax.hessian(objective)(rule)
            return jnp.where(cautious, definite_substitute(hessian), hessian)

        return newton.minimise(newton.Objective(evaluate, curvature), start).reached

    return loops.repeat(1 if point_masses is None else _BLURS, descend, start)
