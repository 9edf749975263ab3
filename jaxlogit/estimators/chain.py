"""An estimator is a chain of stages."""

from typing import Any, Self

import jax
import numpy as np

from ..distributions.reduction import Reduction
from ..host.boundary import is_tracing
from ..host.cells import listing
from ..host.inputs import as_floats, as_numbers
from ..numerics.pytree import SettingRecord, static
from ..numerics.status import FitError
from .interfaces import Penalised, Reducible, WeightsRows, accepts_padding
from .penalty import NO_PENALTY, Penalty
from .scatter.stage import ScatterStage
from .stage import AnyStage, Errors


class Estimator(SettingRecord, public=("names", "starting_at")):
    """A functional of a distribution: named stages, each of which is solved given the results of those before it."""

    stages: tuple[AnyStage, ...]
    names: tuple[str, ...] = static()
    outputs_theta: bool = static(default=False)  # The output is the last stage's `theta`, in place of its params.

    @classmethod
    def of(cls, **stages: AnyStage | None) -> Self:
        present = {name: stage for name, stage in stages.items() if stage is not None}
        return cls(tuple(present.values()), tuple(present))

    def described(self) -> str:
        return f"chain({', '.join(f'{name}={stage}' for name, stage in zip(self.names, self.stages, strict=True))})"

    @property
    def last(self) -> AnyStage:
        return self.stages[-1]

    def params(self, theta: Any) -> Any:
        """The map from the last stage's result to what `of` is a function of."""
        return theta if self.outputs_theta else self.last.params(theta)

    def up_to_stage(self, name: str | None) -> Self:
        """The estimator whose output is the `theta` of the last stage of that name. With None, this one."""
        if name is None:
            return self
        if name not in self.names:
            raise FitError(f"stage must be one of {listing(self.names)}, not {name!r}.")
        count = len(self.names) - self.names[::-1].index(name)
        return self.replace(stages=self.stages[:count], names=self.names[:count], outputs_theta=True)

    @property
    def estimates_scatter(self) -> bool:
        return any(isinstance(stage, ScatterStage) for stage in self.stages)

    @property
    def limit(self) -> Self:
        pairs = [
            pair for name, stage in zip(self.names, self.stages, strict=True) for pair in stage.limit(name).items()
        ]
        return self.replace(stages=tuple(stage for _, stage in pairs), names=tuple(name for name, _ in pairs))

    @property
    def can_be_reduced(self) -> bool:
        return all(isinstance(stage, Reducible) and stage.can_be_reduced for stage in self.stages)

    def lift(self, theta: Any, reduction: Reduction) -> Any:
        """Take the last stage's `theta` from reduced coordinates to the original ones."""
        assert isinstance(self.last, Reducible)
        return self.last.lift(theta, reduction)

    @property
    def accepts_padding(self) -> bool:
        return all(map(accepts_padding, self.stages))

    @property
    def covariance_kind(self) -> str:
        """The default kind of covariance: "model" for expectations under the fit, or else "sandwich"."""

        def keeps_likelihood(stage: AnyStage) -> bool:
            if isinstance(stage, WeightsRows):
                return stage.hard and stage.ignores_labels
            return stage.errors is Errors.INFORMATION

        is_likelihood = self.last.conditional and all(map(keeps_likelihood, self.stages))
        return "model" if is_likelihood or self.last.errors is Errors.EXPECTED_SANDWICH else "sandwich"

    def starting_at(self, init: Any) -> Self:
        """The estimator whose last stage starts from `init`: a `Fit`, the params, or a pytree like its `theta`.

        This saves steps, and for a loss with several minima it chooses the one that is reached.
        """
        if hasattr(init, "theta") and hasattr(init, "estimator"):
            params, theta = init.params, init.theta if type(init.estimator.last) is type(self.last) else None
        elif hasattr(init, "shape") or (type(init) in (list, tuple) and all(map(np.isscalar, init))):
            params, theta = as_numbers(init, "init").copy(), None
        else:
            params, theta = None, as_floats(init)
        if not is_tracing() and not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((params, theta))):
            raise FitError("init is not finite. A fit that failed is no start.")
        return self.replace(stages=(*self.stages[:-1], self.last.starting_at(params, theta)))

    @property
    def penalty(self) -> Penalty:
        """The penalty on the slopes of the last stage."""
        return self.last.penalty if isinstance(self.last, Penalised) else NO_PENALTY

    def with_penalty(self, penalty: Penalty) -> Self:
        """Return the estimator with this penalty in every stage that takes one."""
        if not isinstance(self.last, Penalised):
            raise FitError("This method takes no ridge penalty: pass alpha=0.")
        stages = (stage.replace(penalty=penalty) if isinstance(stage, Penalised) else stage for stage in self.stages)
        return self.replace(stages=tuple(stages))
