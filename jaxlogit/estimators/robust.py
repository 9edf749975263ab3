"""The default's last stage: BY on the rows that the screening keeps, or ML on them where BY's loss is flat."""

import jax.numpy as jnp
from jax import Array

from ..distributions.rows import Rows
from ..numerics.newton import Objective
from .descent import LossMinimiser
from .loss_stage import LinearRoot, LossStage, has_flat_minimum
from .losses import Deviance, EitherLoss
from .stage import Equations, Errors, Results, Task


class RobustRoot(LinearRoot):
    flat: Array  # ML stands in.

    @property
    def ml_stood_in(self) -> Array:
        return self.flat


class RobustStage(LossStage):
    """BY on the rows that the screening keeps, from the ML fit to them. That fit stands in if BY's loss is flat."""

    @property
    def errors(self) -> Errors:
        # BY's observed sandwich is too small where few rows inform a coefficient, as with rare events.
        return Errors.EXPECTED_SANDWICH

    def search(self, task: Task) -> LinearRoot:
        if task.rule is None:  # Nothing needed screening.
            return super().search(task)
        minimiser, ml = LossMinimiser(task.design, self.penalty), task.earlier["screening"].ml_fit
        if self.init is None:
            coefficients, status = minimiser.run(self.loss, task.rows, task.status, ml)
        else:
            start = task.design.coefficients(self.init)
            coefficients, status = minimiser.run_warm(self.loss, task.rows, task.status, start, ml)
        flat = (status != 0) | has_flat_minimum(minimiser, task.rows, task.sample.effective_size, ml, coefficients)
        return RobustRoot(jnp.where(flat, ml, coefficients), task.status, task.design, flat)

    def _as_fitted(self, found: LinearRoot) -> LossStage:
        loss = EitherLoss(found.flat, Deviance(), self.loss) if isinstance(found, RobustRoot) else self.loss
        return self.replace(loss=loss)

    def equations(self, found: LinearRoot, unknowns: Array, earlier: Results) -> Equations:
        return LossStage.equations(self._as_fitted(found), found, unknowns, earlier)

    def objective(self, found: LinearRoot, earlier: Results, rows: Rows) -> Objective:
        return LossStage.objective(self._as_fitted(found), found, earlier, rows)
