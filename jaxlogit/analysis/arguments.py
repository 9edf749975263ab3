"""Checks of the kinds of the public functions' arguments."""

from collections.abc import Callable
from types import UnionType
from typing import Any

from ..distributions.model import Model
from ..distributions.normal import NormalModel
from ..distributions.sample import Sample
from ..estimators.chain import Estimator
from ..host.user_functions import as_pytree
from ..numerics.status import FitError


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
