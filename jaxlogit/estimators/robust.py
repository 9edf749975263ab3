"""The last stage of the default estimator, `robust()`.

The stage before it, named "screening", chooses the rows to keep and fits maximum likelihood (ML) to them. This stage
descends from that fit to a minimum of the bounded loss of Bianco and Yohai (BY) on the same rows. If it finds no
minimum, or only one at which the loss is flat, the result is the ML fit.
"""

import jax.numpy as jnp
from jax import Array

from .logistic_losses import Deviance, EitherLoss, MultinomialLoss
from .loss_stage import LinearRoot, LossStage, has_flat_minimum
from .losses import Loss
from .sparse_descent import minimiser_for
from .stage import ErrorKind, Task


class RobustRoot(LinearRoot):
    """The coefficients of BY's minimum, or those of the ML fit if `flat`."""

    flat: Array  # BY's loss had no clear minimum.

    @property
    def ml_stood_in(self) -> Array:
        return self.flat


class RobustStage(LossStage):
    """BY on the rows that the screening keeps, or ML on them if BY's loss has no clear minimum."""

    loss: MultinomialLoss

    @property
    def errors(self) -> ErrorKind:
        # BY's observed sandwich is too small where few rows inform a coefficient, as with rare events.
        return ErrorKind.EXPECTED_SANDWICH

    def search(self, task: Task) -> LinearRoot:
        if task.rule is None:  # Nothing needed screening.
            return super().search(task)
        minimiser = minimiser_for(task.design, self.penalty, task.warm_start)
        ml_fit = task.earlier["screening"].ml_fit
        if self.init is None:
            by_fit, status = minimiser.run(self.loss, task.rows, task.status, ml_fit)
        else:
            start = minimiser.design.coefficients(self.init)
            by_fit, status = minimiser.run_warm(self.loss, task.rows, task.status, start, ml_fit)
        flat = (status != 0) | has_flat_minimum(minimiser, task.rows, task.sample.effective_size, ml_fit, by_fit)
        return RobustRoot(jnp.where(flat, ml_fit, by_fit), task.status, minimiser.design, flat)

    def _fitted_loss(self, found: LinearRoot) -> Loss:
        # Where ML stood in, the derivatives are ML's too.
        return EitherLoss(found.flat, Deviance(), self.loss) if isinstance(found, RobustRoot) else self.loss
