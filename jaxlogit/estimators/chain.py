"""An estimator is a chain of stages."""

from typing import Any, Self

import jax
import numpy as np
from jax import Array

from ..host.boundary import tracing
from ..host.cells import listing
from ..host.inputs import as_floats, numbers
from ..numerics.pytree import Setting, static
from ..numerics.status import FitError
from .stage import Stage


class Estimator(Setting):
    """A functional of a distribution: named stages, each of which is solved given the results of those before it."""

    stages: tuple[Stage, ...]
    names: tuple[str, ...] = static()
    whole: bool = static(default=False)  # The output is the last stage's `theta`, in place of its params.

    @classmethod
    def of(cls, **stages: Stage | None) -> Self:
        present = {name: stage for name, stage in stages.items() if stage is not None}
        return cls(tuple(present.values()), tuple(present))

    def described(self) -> str:
        return f"chain({', '.join(f'{name}={stage}' for name, stage in zip(self.names, self.stages, strict=True))})"

    @property
    def last(self) -> Stage:
        return self.stages[-1]

    def params(self, theta: Any) -> Any:
        """The map from the last stage's result to what `of` is a function of."""
        return theta if self.whole else self.last.params(theta)

    def up_to(self, name: str | None) -> Self:
        """The estimator whose output is the `theta` of the last stage of that name. With None, this one."""
        if name is None:
            return self
        if name not in self.names:
            raise FitError(f"stage must be one of {listing(self.names)}, not {name!r}.")
        count = len(self.names) - self.names[::-1].index(name)
        return self.replace(stages=self.stages[:count], names=self.names[:count], whole=True)

    @property
    def has_ellipsoids(self) -> bool:
        return any(stage.has_ellipsoids for stage in self.stages)

    @property
    def limit(self) -> Self:
        pairs = [
            pair for name, stage in zip(self.names, self.stages, strict=True) for pair in stage.limit(name).items()
        ]
        return self.replace(stages=tuple(stage for _, stage in pairs), names=tuple(name for name, _ in pairs))

    @property
    def symmetric(self) -> bool:
        return all(stage.symmetric for stage in self.stages)

    @property
    def takes_absent_columns(self) -> bool:
        return all(stage.takes_absent_columns for stage in self.stages)

    @property
    def covariance_kind(self) -> str:
        likelihood = self.last.conditional and all(stage.likelihood for stage in self.stages)
        return "model" if likelihood or self.last.expected_errors else "sandwich"

    def starting_at(self, init: Any) -> Self:
        """The estimator whose last stage starts from `init`: a `Fit`, the params, or a pytree like its `theta`.

        This saves steps, and for a loss with several minima it chooses the one that is reached.
        """
        if hasattr(init, "theta") and hasattr(init, "estimator"):
            params, theta = init.params, init.theta if type(init.estimator.last) is type(self.last) else None
        elif hasattr(init, "shape") or (type(init) in (list, tuple) and all(map(np.isscalar, init))):
            params, theta = numbers(init, "init").copy(), None
        else:
            params, theta = None, as_floats(init)
        if not tracing() and not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((params, theta))):
            raise FitError("init is not finite. A fit that failed is no start.")
        return self.replace(stages=(*self.stages[:-1], self.last.starting_at(params, theta)))

    @property
    def ridge(self) -> Array | float | None:
        """The penalty on the slopes."""
        return vars(self.last).get("ridge")

    def with_ridge(self, ridge: Array | float) -> Self:
        if "ridge" not in vars(self.last):
            raise FitError("This method takes no ridge penalty: pass alpha=0.")
        return self.replace(stages=tuple(s.replace(ridge=ridge) if "ridge" in vars(s) else s for s in self.stages))
