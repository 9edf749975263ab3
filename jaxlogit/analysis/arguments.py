"""What every entry point does around its kernel: check the arguments' kinds, and raise on failure."""

from collections.abc import Callable, Sequence
from types import UnionType
from typing import Any

import numpy as np

from ..distributions.model import Model
from ..distributions.normal import NormalModel
from ..distributions.sample import Sample
from ..estimators.chain import Estimator
from ..estimators.penalty import NO_PENALTY, Penalty
from ..estimators.stage import Found
from ..host.boundary import tracing
from ..host.user_functions import as_pytree
from ..numerics.status import FitError, Status
from .failures import explain


def expect(value: Any, kind: type | UnionType, example: str) -> None:
    if not isinstance(value, kind):
        raise FitError(f"Expected {example}, not {value!r:.80}.")


def expect_estimator(estimator: Any) -> None:
    expect(estimator, Estimator, "an estimator such as jaxlogit.robust()")


def expect_distribution(distribution: Any) -> None:
    expect(distribution, Sample | Model, "a Sample, a NormalModel, a Population or a mixture of them")


def expect_model(model: Any) -> None:
    expect(model, NormalModel, "a jaxlogit.NormalModel")


def expect_sample(sample: Any) -> None:
    expect(sample, Sample, "a jaxlogit.Sample")


def optional_function(function: Callable[..., Any] | None) -> Any:
    return None if function is None else as_pytree(function)


def is_own_error_rate(function: Any, distribution: Any) -> bool:
    return isinstance(distribution, Model) and function == distribution.error_rate


def raise_failure(
    status: Any, distribution: Any = None, kept: Any = None, penalty: Penalty = NO_PENALTY, found: Sequence[Found] = ()
) -> None:
    """Outside transformations, raise for a failed `status`.

    The cause is sought in the `distribution` if it is a `Sample`, of which a leverage rule has `kept` some rows. What
    the searches have `found` says how far they got.
    """
    if tracing() or status == 0:
        return
    if isinstance(distribution, Sample):
        kept = None if kept is None else np.asarray(kept)[: len(distribution.X)]
        error = explain(Status(int(status)), distribution, kept, penalty)
    else:
        error = FitError(Status(int(status)).message)
    raise type(error)(" ".join(filter(None, [str(error), *(own.progress() for own in found)])))
