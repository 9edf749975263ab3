"""Cantoni and Ronchetti's quasi-likelihood for successes out of trials, which clips the residual of a whole group."""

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
from .loss_stage import LinearRoot, LossStage
from .losses import Deviance, Loss, QuasiDeviance
from .stage import AnyStage, Errors, Results, Task

_NODES = 24  # For the integral of a small correction over a short way. They give a test's statistic to about 1e-4.
_FAR = 60  # Scores stop here, where a probability is still far from underflow.


class ResidualMoments(NamedTuple):
    """Of the clipped residual h of a binomial count, whose plain residual is r."""

    mean: Array
    variance: Array
    sensitivity: Array  # E[h·r], which is also the expected slope of E[h] − h in the score.


def _at_most(count: Array, trials: Array, s: Array) -> tuple[Array, Array, Array]:
    """E[rᵏ; Y ≤ count] for k = 0, 1 and 2, where Y is binomial with the log odds s ≤ 0, and r = Y − E[Y]."""
    inside, j = (count >= 0) & (count < trials), jnp.clip(count, 0, trials - 1)
    chance, other = sigmoids(s)
    choices = lax.lgamma(trials + 1) - lax.lgamma(j + 1) - lax.lgamma(trials - j)
    first = jnp.where(inside, -jnp.exp(choices + (j + 1) * s - (trials + 1) * softplus(s)), 0)
    mass = jnp.where(inside, 1 - lax.betainc(j + 1, trials - j, chance), count >= 0)
    return mass, first, trials * chance * other * mass + first * (j + 1 - (trials + 1) * chance)


def clipped_moments(s: Array, trials: Array, c: Array | float) -> ResidualMoments:
    flipped = s > 0  # Counting the rarer outcome keeps the digits.
    s = jnp.maximum(jnp.where(flipped, -s, s), -_FAR)
    mean = trials * sigmoid(s)
    bound = c * jnp.sqrt(mean * sigmoid(-s))
    low, high = (_at_most(lax.stop_gradient(jnp.floor(mean + side * bound)), trials, s) for side in (-1, 1))
    first = bound * (1 - high[0] - low[0]) + high[1] - low[1]
    second = bound**2 * (1 - high[0] + low[0]) + high[2] - low[2]
    return ResidualMoments(
        jnp.where(flipped, -first, first), second - first**2, high[2] - low[2] - bound * (high[1] + low[1])
    )


class GroupTarget(NamedTuple):
    """What the loss needs of each row's group."""

    share: Array  # Of its trials that are successes.
    trials: Array
    near: Array  # A score near the fit's, from which the loss is integrated.


class GroupQuasiDeviance(Loss[GroupTarget]):
    """The loss for each trial of a group."""

    c: Array | float = tuning(0)
    logistic = True

    def slope(self, s: Array, y: GroupTarget) -> Array:
        (share, trials, _), (up, down) = y, sigmoids(jnp.clip(s, -_FAR, _FAR))
        bound = self.c * jnp.sqrt(up * down / trials)
        return jnp.clip(up - share, -bound, bound) + clipped_moments(s, trials, self.c).mean / trials

    def value(self, s: Array, y: GroupTarget) -> Array:
        (share, trials, near), reach = y, self.c**2 / y.trials
        # The residual is not clipped within Wilson's interval for the share.
        low, high = map(jax.scipy.special.logit, wilson_interval(share, reach))
        free = jnp.clip(s, low, high)
        beyond = 2 * jnp.sqrt(reach) * jnp.abs(jnp.arctan(jnp.exp(s / 2)) - jnp.arctan(jnp.exp(free / 2)))
        # The correction for consistency has no closed form, so it is integrated from the score that is near.
        scores, lengths = panels(jnp.stack([near, s], 1), _NODES)
        correction = (lengths * clipped_moments(scores, trials[:, None], self.c).mean).sum(1) / trials
        return softplus(free) - share * free + beyond + correction


def _described(rows: Rows, near: Array | float = 0.0) -> Rows:
    """The rows with the targets that the loss takes."""
    groups = rows.grouped().groups
    assert groups is not None
    return rows.replace(targets=GroupTarget(groups.share, jnp.maximum(groups.trials, 1), near + 0 * rows.weights))


def _scores(found: LinearRoot, rows: Rows) -> Array:
    scores = found.unknowns @ found.design.columns(rows.X) + (0 if rows.offset is None else rows.offset)
    return jnp.clip(scores, -_FAR, _FAR)


class GroupedStage(LossStage):
    """It descends from maximum likelihood. Rows without `groups` are single trials."""

    loss: GroupQuasiDeviance

    @property
    def errors(self) -> Errors:
        return Errors.EXPECTED_SANDWICH  # Groups are too few for the observed sandwich.

    def search(self, task: Task) -> LinearRoot:
        minimiser = LossMinimiser(task.design, self.penalty)
        start, first = minimiser.run(Deviance(), task.rows, task.status)
        found = LinearRoot(start if self.init is None else task.design.coefficients(self.init), first, task.design)
        point, status = minimiser.run(
            self.loss, _described(task.rows, _scores(found, task.rows)), first, found.unknowns
        )
        failed = (first == 0) & (status != 0)  # If ML exists, the design is not to blame.
        return found.replace(unknowns=point, status=jnp.where(failed, jnp.int32(Status.NO_FINITE_FIT), status))

    def _with_targets(self, rows: Rows, earlier: Results) -> Rows:
        return _described(rows)

    def objective(self, found: LinearRoot, earlier: Results, rows: Rows) -> Objective:
        return LossMinimiser(found.design, self.penalty).objective(self.loss, _described(rows, _scores(found, rows)))

    def expected_sums(self, found: LinearRoot, rows: Rows, rule: RowRule | None) -> tuple[Array, Array]:
        """The Jacobian of the equations and the variance of their terms, for binomial successes at the fit."""
        trials, columns = _described(rows).targets.trials, found.design.columns(rows.X)
        moments = clipped_moments(_scores(found, rows), trials, self.loss.c)
        weights, leverage = rows.weights / trials, 1 if rule is None else rule.weights(rows.replace(y=rows.y.round()))
        slope = gram(columns, weights * leverage * moments.sensitivity) + jnp.diag(
            self.penalty.curvatures(found.design)
        )
        return slope, gram(columns, weights * leverage**2 * moments.variance)

    def limit(self, name: str) -> dict[str, AnyStage]:
        return {name: LossStage(QuasiDeviance(self.loss.c), penalty=self.penalty, init=self.init)}
