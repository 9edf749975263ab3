"""The `Estimator`, which is a chain of named stages.

Each stage solves its own estimating equations, given the results of the stages before it. For example, `wml()` has a
stage "scatter", which weights the rows, and then a stage "fit". The result of a stage as users see it is its `theta`.
The *params*, which are the intercept and the slopes, come from the `theta` of the last stage.

An estimator holds only settings. `solve.py` evaluates it at a distribution.
"""

from typing import Any, Self

import jax
import numpy as np
from jax import Array

from ..distributions.reduction import Reduction
from ..host.boundary import is_tracing
from ..host.cells import listing
from ..host.inputs import as_floats, as_numbers
from ..numerics.pytree import SettingRecord, static
from ..numerics.status import FitError
from .interfaces import Penalised, Reducible, WeightsRows, accepts_padding
from .penalty import NO_PENALTY, Penalty
from .scatter.stage import ScatterStage
from .stage import AnyStage, ErrorKind


class Estimator(SettingRecord, public=("names", "starting_at")):
    """A method of estimation with its tuning constants, to pass to `fit`, `regress`, `influence` and the other tools.

    Functions such as `ml`, `robust`, `from_objective` and `chain` make one. It consists of named stages, each of which
    is solved given the results of those before it. It holds no data, and is an immutable pytree whose leaves are its
    tuning constants, so those can be differentiated and batched.

    Attributes:
        names: The names of the stages, in the order in which they are solved.

    Example:
        >>> estimator = jaxlogit.wml(cutoff=0.99)
        >>> estimator
        wml(cutoff=0.99)
        >>> estimator.names
        ('scatter', 'fit')
    """

    stages: tuple[AnyStage, ...]
    names: tuple[str, ...] = static()
    outputs_theta: bool = static(default=False)  # The output is the last stage's `theta`, in place of its params.

    @classmethod
    def of(cls, **stages: AnyStage | None) -> Self:
        """Return the chain of the given stages, in order, without those that are None."""
        present = {name: stage for name, stage in stages.items() if stage is not None}
        return cls(tuple(present.values()), tuple(present))

    def described(self) -> str:
        arguments = [f"{name}={stage}" for name, stage in zip(self.names, self.stages, strict=True)]
        return f"chain({', '.join(arguments)})"

    @property
    def last(self) -> AnyStage:
        """The last stage, which gives the estimator's output."""
        return self.stages[-1]

    def params(self, theta: Any) -> Any:
        """Return the estimator's output, given the last stage's `theta`. It is the params unless `outputs_theta`."""
        return theta if self.outputs_theta else self.last.params(theta)

    def up_to_stage(self, name: str | None) -> Self:
        """Return the estimator whose output is the `theta` of the last stage of that name, or for None this one."""
        if name is None:
            return self
        if name not in self.names:
            raise FitError(f"stage must be one of {listing(self.names)}, not {name!r}.")
        count = len(self.names) - self.names[::-1].index(name)
        return self.replace(stages=self.stages[:count], names=self.names[:count], outputs_theta=True)

    def for_classes(self, class_count: int) -> Self:
        """Return the estimator for so many classes, or raise `FitError` if it has no such form."""
        if class_count > 2 and not all(stage.takes_many_classes for stage in self.stages):
            raise FitError(
                f"This estimator is defined for two classes only, and there are {class_count}. Use robust(), ml(), "
                "by(), wml(), wby(), lda() or robust_lda(), or write your own with from_objective."
            )
        return self.replace(stages=tuple(stage.replace(class_count=class_count) for stage in self.stages))

    @property
    def estimates_scatter(self) -> bool:
        """Whether any stage is an estimator of location and scatter, as a leverage rule is."""
        return any(isinstance(stage, ScatterStage) for stage in self.stages)

    @property
    def limit(self) -> Self:
        """The estimator that this one becomes on infinitely many rows. A stage may turn into several."""
        names: list[str] = []
        stages: list[AnyStage] = []
        for name, stage in zip(self.names, self.stages, strict=True):
            replacements = stage.limit(name)
            names.extend(replacements.keys())
            stages.extend(replacements.values())
        return self.replace(stages=tuple(stages), names=tuple(names))

    @property
    def can_be_reduced(self) -> bool:
        """Whether every stage can be solved at a normal model in the three coordinates that its symmetry leaves."""
        return all(isinstance(stage, Reducible) and stage.can_be_reduced for stage in self.stages)

    def lift(self, theta: Any, reduction: Reduction) -> Any:
        """Take the last stage's `theta` from those reduced coordinates to the original ones."""
        assert isinstance(self.last, Reducible)
        return self.last.lift(theta, reduction)

    @property
    def accepts_padding(self) -> bool:
        """Whether columns of zeros can be added to X, to share a compiled program, without changing the result."""
        return all(map(accepts_padding, self.stages))

    @property
    def covariance_kind(self) -> str:
        """The default kind of covariance: "model" for expectations under the fit, or else "sandwich"."""

        def keeps_likelihood(stage: AnyStage) -> bool:
            if isinstance(stage, WeightsRows):  # Choosing rows by x alone leaves a likelihood of y given x.
                return stage.hard and stage.ignores_labels
            return stage.errors is ErrorKind.INFORMATION

        is_likelihood = self.last.conditional and all(map(keeps_likelihood, self.stages))
        return "model" if is_likelihood or self.last.errors is ErrorKind.EXPECTED_SANDWICH else "sandwich"

    def starting_at(self, init: Any) -> Self:
        """Return a copy of the estimator whose last stage starts its search from `init`.

        This saves steps, and for a loss with several minima it chooses the one that is reached.

        Args:
            init: A `Fit`, or params in the shape of a fit's, with the intercept first. For an estimator from
                `from_objective` or `from_equations`, it may also be a pytree like its `theta`.

        Returns:
            A new estimator.

        Raises:
            FitError: If `init` is not finite, or is of none of those kinds.

        Example:
            >>> X, y = jaxlogit.datasets.vaso()
            >>> estimator = jaxlogit.ml().starting_at([-3.0, 5.0, 4.5])
            >>> jaxlogit.fit(X, y, estimator).params.round(3)
            array([-2.875,  5.179,  4.562])
        """
        params, theta = self._read_start(init)
        if not is_tracing() and not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((params, theta))):
            raise FitError("init is not finite. A fit that failed is no start.")
        return self.replace(stages=(*self.stages[:-1], self.last.starting_at(params, theta)))

    def _read_start(self, init: Any) -> tuple[Array | None, Any]:
        """Return the params and the `theta` that `init` gives. One of the two may be None."""
        is_fit = hasattr(init, "theta") and hasattr(init, "estimator")
        if is_fit:
            same_kind_of_stage = type(init.estimator.last) is type(self.last)
            return init.params, (init.theta if same_kind_of_stage else None)
        is_array = hasattr(init, "shape") or _is_list_of_numbers(init)
        if is_array:
            return as_numbers(init, "init").copy(), None
        return None, as_floats(init)

    @property
    def penalty(self) -> Penalty:
        """The penalty on the slopes of the last stage."""
        return self.last.penalty if isinstance(self.last, Penalised) else NO_PENALTY

    @property
    def has_lasso(self) -> bool:
        """Whether any stage has a lasso."""
        return any(stage.has_lasso for stage in self.stages)

    @property
    def has_penalty(self) -> bool:
        """Whether any stage has a penalty. Unlike `penalty`, this includes that of a user's objective."""
        return any(stage.has_penalty for stage in self.stages)

    def shares_last_penalty(self, index: int) -> bool:
        """Return whether this stage is the last one, or the screening before it, which fits with the same penalty."""
        stage = self.stages[index]
        is_screening = index == len(self.stages) - 2 and isinstance(stage, Penalised) and isinstance(stage, WeightsRows)
        return is_screening or index == len(self.stages) - 1

    def with_lasso(self, lasso: Any) -> Self:
        """Return the estimator whose last stage has this lasso."""
        stages = (
            stage.with_lasso(lasso) if self.shares_last_penalty(index) else stage
            for index, stage in enumerate(self.stages)
        )
        return self.replace(stages=tuple(stages))

    def with_penalty(self, penalty: Penalty) -> Self:
        """Return the estimator with this penalty in every stage that takes one."""
        if not isinstance(self.last, Penalised):
            raise FitError("This method takes no penalty from the classifier: pass alpha=0.")
        stages = (stage.replace(penalty=penalty) if isinstance(stage, Penalised) else stage for stage in self.stages)
        return self.replace(stages=tuple(stages))


def _is_list_of_numbers(value: Any) -> bool:
    """Return whether a value is a vector written as a list or a tuple, or a matrix written as equally long lists."""
    if type(value) not in (list, tuple):
        return False
    are_rows = all(type(row) is list and all(map(np.isscalar, row)) for row in value)
    return all(map(np.isscalar, value)) or (are_rows and len({len(row) for row in value}) == 1)
