"""The penalty on the slopes of a fit."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..distributions.design import Design
from ..numerics.pytree import SettingRecord, tuning
from ..numerics.status import FitError


class Penalty(SettingRecord):
    """The term Σ ridge·slope²/2 that is added to the mean loss, with the slopes in the units of X.

    With K > 2 classes it is on the slopes of all K, which sum to zero over the classes. So it favours none of them.

    Code outside this class asks it questions, and never reads `ridge` to decide whether there is a penalty.

    Attributes:
        ridge: One number, one for each slope, or None if there is no penalty.
    """

    ridge: Array | float | None = tuning(0, ends="[)", vector=True, default=None)

    @property
    def is_absent(self) -> bool:
        """Whether no penalty was given. One of zero was given, and so has derivatives."""
        return self.ridge is None

    @property
    def is_uniform(self) -> bool:
        """Whether all slopes have the same penalty, so that it suits any number of columns."""
        return np.ndim(self._strength) == 0

    @property
    def _strength(self) -> Any:
        return 0.0 if self.ridge is None else self.ridge

    def strengths(self, p: int) -> np.ndarray:
        """Return the ridge of each of p slopes in NumPy, outside compiled code."""
        return np.broadcast_to(np.asarray(self._strength, float), p)

    def slope_curvatures(self, design: Design) -> Array:
        """Return the diagonal (p,) of the penalty's Hessian in the slopes of the design's standardised columns."""
        if jnp.shape(self._strength) not in ((), design.scale.shape):
            raise FitError(
                f"ridge must be one number, or one for each of the {len(design.scale)} slopes. The intercept has none."
            )
        return self._strength / design.scale / design.scale

    def curvatures(self, design: Design) -> Array:
        """Return that diagonal for all the design's coefficients.

        The intercept has none. A column of padding gets a curvature of 1, which holds its slope at zero.
        """
        slopes = self.slope_curvatures(design) + (0 if design.padding_columns is None else design.padding_columns)
        return jnp.tile(jnp.pad(slopes, (int(design.intercept), 0)), design.class_count - 1)


NO_PENALTY = Penalty()
