"""The least error rate that any linear rule has at a population. An estimator's bias is measured against it.

A linear rule predicts the event where its score, an intercept plus slopes times x, is above zero. With more classes it
predicts the one with the highest score. The error rate has many local minima: a cluster of outliers can turn a rule
round, and a far one makes a nearly constant rule a minimum. So the search has two steps:

1. Many random rules descend on a rough sample of the population.
2. The best few of those that differ are finished by Newton's method on the exact error rate.

On rows, the error rate is a step function. To give it a gradient, each step is blurred into a logistic curve.

A `rule` here is a vector of the coefficients of the model's `Design`. The `params` are the same rule in the units of
the data.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from ...distributions.design import Design
from ...distributions.linear_rule import class_chances, linear_scores, predicted_class
from ...distributions.model import Model
from ...distributions.rows import Rows
from ...numerics import loops, newton
from ...numerics.implicit import search_without_derivatives
from ...numerics.linalg import definite_substitute, epsilon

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
    """Return the params of the best among the given rule, the constant rules, and the minima that are found."""
    design = model.design()
    rows = model.representative_rows().probabilities()
    rough_minima = _rough_descents(rows, design)
    starts = jnp.vstack([given_rule, _best_distinct_rules(rough_minima, rows, design)])
    finished = lax.map(lambda start: _exact_descent(model, start / jnp.linalg.norm(start)), starts)

    found = jax.vmap(design.params)(jnp.vstack([given_rule, finished]))
    candidates = jnp.concatenate([found, _constant_rules(design)])
    error_rates = lax.map(model.misclassified, candidates)
    return candidates[jnp.nanargmin(error_rates)]


def _constant_rules(design: Design) -> Array:
    """Return for each class the params that always predict it. Its intercept is 1, and any other is −1."""
    count = design.class_count
    intercepts = 2 * jnp.eye(count, dtype=design.centre.dtype)[:, 1:] - 1
    without_slopes = jnp.pad(intercepts[..., None], ((0, 0), (0, 0), (0, len(design.centre))))
    return without_slopes.reshape(count, *design.params_shape)


def _scores(rule: Array, rows: Rows, design: Design) -> Array:
    """Return the rows' scores under a rule."""
    return linear_scores(design.params(rule), rows.X)


def _slope_size(rule: Array, design: Design) -> Array:
    """Return the length of a rule's slopes. Divided by it, a score is about a signed distance from a boundary."""
    return jnp.linalg.norm(rule.reshape(-1, design.length)[:, 1:])


def _blurred_error_rate(rule: Array, rows: Rows, design: Design, blur: Array) -> Array:
    """Return a rule's error rate on the rows, with each step blurred over the width `blur`."""
    chances = class_chances(_scores(rule, rows, design) / (_slope_size(rule, design) * blur), design.class_count)
    return (chances * (1 - rows.classes)).sum(0) @ rows.weights


def _random_rules(rows: Rows, design: Design) -> Array:
    """Return rules (starts, size) whose boundaries have random directions, and all pass through one random row."""
    direction_key, row_key = jax.random.split(jax.random.key(0))
    shape = _STARTS, design.class_count - 1, len(design.centre)
    slopes = jax.random.normal(direction_key, shape, rows.X.dtype)
    chosen_rows = jax.random.choice(row_key, len(rows.y), (_STARTS,), p=rows.weights)
    intercepts = -(slopes * design.standardised(rows.X[chosen_rows])[:, None]).sum(-1, keepdims=True)
    return jnp.concatenate([intercepts, slopes], -1).reshape(_STARTS, -1)


def _rough_descents(rows: Rows, design: Design) -> Array:
    """Return the rules (starts, size) that gradient descent reaches on the rows."""

    def with_unit_slopes(rule: Array) -> Array:
        return rule / _slope_size(rule, design)

    def step(index: Array, rule: Array) -> Array:
        length = _LONGEST_STEP * (_SHORTEST_STEP / _LONGEST_STEP) ** (index.astype(rule.dtype) / _STEPS)
        gradient = jax.grad(_blurred_error_rate)(rule, rows, design, length)
        size = jnp.linalg.norm(gradient)
        return with_unit_slopes(rule - length * gradient / jnp.where(size > 0, size, 1))

    def descend(start: Array) -> Array:
        return loops.repeat(_STEPS, step, with_unit_slopes(start))

    return jax.vmap(descend)(_random_rules(rows, design))


def _best_distinct_rules(rules: Array, rows: Rows, design: Design) -> Array:
    """Return the few of the rules that have the least error rates on the rows, skipping those like a better one."""
    predictions = jax.vmap(lambda rule: predicted_class(_scores(rule, rows, design), design.class_count))(rules)
    error_rates = (predictions != rows.y) @ rows.weights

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
                rate -= point_masses.misclassified(params)
                rate += _blurred_error_rate(rule, point_masses, design, blur)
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
