"""Cantoni and Ronchetti's robust quasi-likelihood for successes out of trials: `mqle(grouped=True)`.

A *group* has Y successes in m trials, and the linear score s. With F the logistic function of s, its residual is
r = Y − mF. Its *clipped residual* h is r clipped at c standard deviations, that is, at ±c·√(mF(1 − F)). The estimator
solves Σ (h − E h)·(1, x) = 0 over the groups. The expectation is for a binomial Y, and makes it Fisher consistent.

The rows that a stage sees are single trials with weights, and each knows its group. So the loss here is that of a
group divided by its m trials.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..distributions.base import RowRule
from ..distributions.rows import Rows
from ..numerics.linalg import gram
from ..numerics.newton import Objective
from ..numerics.pytree import tuning
from ..numerics.quadrature import panels
from ..numerics.special import sigmoid, sigmoids, softplus, wilson_interval
from ..numerics.status import Status
from .descent import LossMinimiser
from .logistic_losses import Deviance, QuasiDeviance
from .loss_stage import LinearRoot, LossStage
from .losses import Loss
from .sparse_descent import minimiser_for
from .stage import AnyStage, ErrorKind, Results, Task

# The number of quadrature nodes for the integral of E h, which is small and is taken over a short range of scores.
# They give a test's statistic to about 1e-4.
_NODES = 24
# Scores are clipped here, where a probability is still far from underflow.
_FAR = 60


class ResidualMoments(NamedTuple):
    """The moments of the clipped residual h of a binomial count, whose plain residual is r."""

    mean: Array
    variance: Array
    sensitivity: Array  # E[h·r], which is also the expected derivative of E[h] − h in the score.


class _PartialMoments(NamedTuple):
    """The moments of the residual r over the outcomes up to some count."""

    mass: Array  # P(Y ≤ count)
    first: Array  # E[r; Y ≤ count]
    second: Array  # E[r²; Y ≤ count]


def _partial_moments(count: Array, trials: Array, s: Array) -> _PartialMoments:
    """Return those moments in closed form, for a binomial Y with the log odds s ≤ 0. The count may be any integer."""
    splits_outcomes = (count >= 0) & (count < trials)  # Otherwise the range holds no outcome, or all of them.
    j = jnp.clip(count, 0, trials - 1)
    event_chance, other_chance = sigmoids(s)
    mass = jnp.where(splits_outcomes, 1 - lax.betainc(j + 1, trials - j, event_chance), count >= 0)

    # The first moment is −m!/(j!·(m − j − 1)!) · F^(j + 1) · (1 − F)^(m − j).
    log_factorials = lax.lgamma(trials + 1) - lax.lgamma(j + 1) - lax.lgamma(trials - j)
    first = jnp.where(splits_outcomes, -jnp.exp(log_factorials + (j + 1) * s - (trials + 1) * softplus(s)), 0)
    second = trials * event_chance * other_chance * mass + first * (j + 1 - (trials + 1) * event_chance)
    return _PartialMoments(mass, first, second)


def clipped_moments(s: Array, trials: Array, c: Array | float) -> ResidualMoments:
    """Return the moments of the residual clipped at c standard deviations, elementwise in the scores and trials."""
    flipped = s > 0  # Counting the rarer outcome keeps the digits. It changes only the sign of the mean.
    rarer_score = jnp.maximum(jnp.where(flipped, -s, s), -_FAR)
    expected_count = trials * sigmoid(rarer_score)
    bound = c * jnp.sqrt(expected_count * sigmoid(-rarer_score))

    def up_to(residual: Array) -> _PartialMoments:
        count = lax.stop_gradient(jnp.floor(expected_count + residual))
        return _partial_moments(count, trials, rarer_score)

    # The clipped residual is −bound up to `low`, the residual itself from there to `high`, and +bound above.
    low, high = (up_to(side * bound) for side in (-1, 1))
    mean = bound * (1 - high.mass - low.mass) + high.first - low.first
    mean_square = bound**2 * (1 - high.mass + low.mass) + high.second - low.second
    return ResidualMoments(
        mean=jnp.where(flipped, -mean, mean),
        variance=mean_square - mean**2,
        sensitivity=high.second - low.second - bound * (high.first + low.first),
    )


class GroupTarget(NamedTuple):
    """What the loss needs to know of each row's group. Each field has shape (n,)."""

    share: Array  # The share Y/m of its trials that are successes.
    trials: Array
    near: Array  # A score near the fitted one, from which the loss is integrated. It changes the loss by a constant.


class GroupQuasiDeviance(Loss[GroupTarget]):
    """The loss of a group for each of its trials. Its slope in the score is (E h − h)/m."""

    c: Array | float = tuning(0)
    logistic = True

    def slope(self, s: Array, y: GroupTarget) -> Array:
        event_chance, other_chance = sigmoids(jnp.clip(s, -_FAR, _FAR))
        bound = self.c * jnp.sqrt(event_chance * other_chance / y.trials)
        correction = clipped_moments(s, y.trials, self.c).mean / y.trials
        return jnp.clip(event_chance - y.share, -bound, bound) + correction

    def value(self, s: Array, y: GroupTarget) -> Array:
        # The residual is not clipped while F is within Wilson's interval for the share. There the loss is the deviance.
        c2_per_trial = self.c**2 / y.trials
        low, high = map(jax.scipy.special.logit, wilson_interval(y.share, c2_per_trial))
        inside = jnp.clip(s, low, high)
        deviance = softplus(inside) - y.share * inside

        # Outside it, the slope has the size c·√(F(1 − F)/m), whose integral is an arctangent.
        angle = jnp.abs(jnp.arctan(jnp.exp(s / 2)) - jnp.arctan(jnp.exp(inside / 2)))
        clipped = 2 * jnp.sqrt(c2_per_trial) * angle

        # The integral of E h has no closed form, so it is taken numerically, from the score `near`.
        nodes, node_weights = panels(jnp.stack([y.near, s], 1), _NODES)
        correction = (node_weights * clipped_moments(nodes, y.trials[:, None], self.c).mean).sum(1) / y.trials
        return deviance + clipped + correction


def _with_group_targets(rows: Rows, near: Array | float = 0.0) -> Rows:
    """Return the rows with a `GroupTarget` each. Only the value of the loss uses `near`, and its slope does not."""
    groups = rows.grouped().groups
    assert groups is not None
    return rows.replace(targets=GroupTarget(groups.share, jnp.maximum(groups.trials, 1), near + 0 * rows.weights))


def _scores(found: LinearRoot, rows: Rows) -> Array:
    """Return the clipped scores (n,) of the rows at the coefficients that were found."""
    offset = 0 if rows.offset is None else rows.offset
    return jnp.clip(found.unknowns @ found.design.columns(rows.X) + offset, -_FAR, _FAR)


class GroupedStage(LossStage):
    """The minimum of `GroupQuasiDeviance` that is reached from `init`, or else from the maximum likelihood (ML) fit.

    If the rows have no `groups`, each is a group of one trial.
    """

    loss: GroupQuasiDeviance

    @property
    def errors(self) -> ErrorKind:
        return ErrorKind.EXPECTED_SANDWICH  # Groups are too few for the observed sandwich.

    def search(self, task: Task) -> LinearRoot:
        minimiser = minimiser_for(task.design, self.penalty, task.warm_start)
        ml_fit, ml_status = minimiser.run(Deviance(), task.rows, task.status)
        start = ml_fit if self.init is None else task.design.coefficients(self.init)
        at_start = LinearRoot(start, ml_status, task.design)

        rows = _with_group_targets(task.rows, near=_scores(at_start, task.rows))
        coefficients, status = minimiser.run(self.loss, rows, ml_status, start)
        only_descent_failed = (ml_status == 0) & (status != 0)  # If ML exists, the design is not to blame.
        status = jnp.where(only_descent_failed, jnp.int32(Status.NO_FINITE_FIT), status)
        return at_start.replace(unknowns=coefficients, status=status)

    def _with_targets(self, rows: Rows, earlier: Results) -> Rows:
        return _with_group_targets(rows)

    def objective(self, found: LinearRoot, earlier: Results, rows: Rows) -> Objective:
        rows = _with_group_targets(rows, near=_scores(found, rows))
        return LossMinimiser(found.design, self.penalty).objective(self.loss, rows)

    def expected_sums(self, found: LinearRoot, rows: Rows, rule: RowRule | None) -> tuple[Array, Array]:
        """Compute the two matrices of the sandwich covariance, as expectations for binomial successes at the fit.

        Args:
            found: The fit, with k coefficients.
            rows: The rows, without leverage weights.
            rule: The leverage rule, if there is one.

        Returns:
            The Jacobian (k, k) of the equations, and the variance (k, k) of their terms.
        """
        trials = _with_group_targets(rows).targets.trials
        columns = found.design.columns(rows.X)
        moments = clipped_moments(_scores(found, rows), trials, self.loss.c)
        group_weights = rows.weights / trials
        leverage_weights = 1 if rule is None else rule.weights(rows.replace(y=rows.y.round()))

        from_penalty = jnp.diag(self.penalty.curvatures(found.design))
        jacobian = gram(columns, group_weights * leverage_weights * moments.sensitivity) + from_penalty
        variance = gram(columns, group_weights * leverage_weights**2 * moments.variance)
        return jacobian, variance

    def limit(self, name: str) -> dict[str, AnyStage]:
        # A population has no groups, so this is the estimator for single trials.
        return {name: LossStage(QuasiDeviance(self.loss.c), penalty=self.penalty, init=self.init)}
