"""The least error rate that any linear rule has at a population.

The error rate has many local minima: a cluster of outliers can turn a rule round, and a far one makes a nearly constant
rule a minimum. So many rules descend on the population's rough sample, and the best few are finished exactly.
Rules are in the coordinates of the model's `Design` throughout.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from ...distributions.model import Model
from ...distributions.rows import Rows
from ...numerics import loops, newton
from ...numerics.implicit import search_without_derivatives
from ...numerics.linalg import absolute, epsilon
from ...numerics.special import sigmoid

_STARTS, _STEPS = 128, 40  # Of the rough descents, which need only come near a minimum.
_LONGEST_STEP, _SHORTEST_STEP = 0.5, 0.02  # In standard deviations of x. A step's blur is as wide as it is long.
_FINISHED = 4  # So many rough minima are finished, since the rough sample may misjudge which is the least.
_ALIKE = 0.05  # Rules that differ on a smaller share of the probability are at one minimum.
_BLURS = 7  # A point mass's step is blurred over 0.1, then over a tenth of that, and so on.


def best_error_rate(model: Model, params: Array) -> Array:
    """Return the least error rate of a linear rule, a constant one included. `params` is one of the starts."""
    if model.true_params is not None:
        return model.misclassified(model.true_params)
    design = model.design()
    return model.misclassified(search_without_derivatives(_best_params, model, design.coefficients(params)))


def _best_params(model: Model, own: Array) -> Array:
    design = model.design()
    rows = model.representative_rows().probabilities()
    starts = jnp.vstack([own, _distinct_minima(rows, design.columns(rows.X))])
    finished = lax.map(lambda start: _finished(model, start / jnp.linalg.norm(start)), starts)
    constant = jnp.zeros_like(own).at[0].set(1)
    candidates = jax.vmap(design.params)(jnp.vstack([own, constant, -constant, finished]))
    return candidates[jnp.nanargmin(lax.map(model.misclassified, candidates))]


def _blurred_error_rate(scores: Array, rows: Rows, blur: Array) -> Array:
    return sigmoid((1 - 2 * rows.y) * scores / blur) @ rows.weights


def _distinct_minima(rows: Rows, columns: Array) -> Array:
    """Return a few rules (m, p + 1) that are the best of their kinds on the rows, whose design is `columns`."""
    direction_key, place_key = jax.random.split(jax.random.key(0))
    slopes = jax.random.normal(direction_key, (_STARTS, len(columns) - 1), columns.dtype)
    places = columns[1:, jax.random.choice(place_key, len(rows.y), (_STARTS,), p=rows.weights)]
    starts = jnp.column_stack([-(slopes * places.T).sum(1), slopes])

    def with_unit_slopes(rules: Array) -> Array:
        return rules / jnp.linalg.norm(rules[:, 1:], axis=1, keepdims=True)

    def descend(index: Array, rules: Array) -> Array:
        length = _LONGEST_STEP * (_SHORTEST_STEP / _LONGEST_STEP) ** (index.astype(rules.dtype) / _STEPS)
        pulls = jax.grad(lambda at: _blurred_error_rate(with_unit_slopes(at) @ columns, rows, length).sum())(rules)
        sizes = jnp.linalg.norm(pulls, axis=1, keepdims=True)
        return with_unit_slopes(rules - length * pulls / jnp.where(sizes > 0, sizes, 1))

    rules = loops.repeat(_STEPS, descend, with_unit_slopes(starts))
    predictions = rules @ columns > 0

    def take_best(rates: Array, _: None) -> tuple[Array, Array]:
        best = rates.argmin()
        alike = (predictions != predictions[best]) @ rows.weights < _ALIKE
        return rates + alike, rules[best]  # Adding 1 puts those behind all others.

    return lax.scan(take_best, (predictions != (rows.y == 1)) @ rows.weights, length=_FINISHED)[1]


def _finished(model: Model, start: Array) -> Array:
    """Descend on the exact error rate. The best rule may pass just beside a point mass, so its step is blurred."""
    design, atoms = model.design(), model.atoms

    def descend(index: Array, start: Array) -> Array:
        blur = jnp.maximum(0.1 ** (index.astype(start.dtype) + 1), epsilon(start) ** 0.5)
        resolution = 1 if atoms is None else blur  # Newton's steps are small only when they are small beside this.

        def value(rule: Array) -> Array:
            params = design.params(rule)
            rate = model.misclassified(params)
            if atoms is not None:
                scores = params[0] + atoms.X @ params[1:]
                rate -= atoms.misclassified(params)
                rate += _blurred_error_rate(scores / jnp.linalg.norm(rule[1:]), atoms, blur)
            return rate + (rule @ rule - 1) ** 2  # The second term picks one among the multiples of a rule.

        def evaluate(rule: Array, step: Array) -> newton.Local:
            return newton.Local(*jax.value_and_grad(value)(rule), newton.relative_change(step, rule) / resolution)

        def curvature(rule: Array, cautious: Array) -> Array:
            hessian = jax.hessian(value)(rule)
            return jnp.where(cautious, absolute(hessian), hessian)

        return newton.minimise(newton.Objective(evaluate, curvature), start).reached

    return loops.repeat(1 if atoms is None else _BLURS, descend, start)
