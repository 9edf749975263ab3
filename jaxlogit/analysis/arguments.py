"""Checks of the kinds of the public functions' arguments."""

from collections.abc import Callable
from types import UnionType
from typing import Any

from ..distributions.model import Model
from ..distributions.normal import NormalModel
from ..distributions.sample import Sample
from ..estimators.chain import Estimator
from ..host.user_functions import wrap_function
from ..numerics.status import FitError


def require_type(value: Any, kind: type | UnionType, example: str) -> None:
    if not isinstance(value, kind):
        raise FitError(f"Expected {example}, not {value!r:.80}.")


def require_estimator(estimator: Any) -> None:
    require_type(estimator, Estimator, "an estimator such as jaxlogit.robust()")


def require_distribution(distribution: Any) -> None:
    require_type(distribution, Sample | Model, "a Sample, a NormalModel, a Population or a mixture of them")


def require_normal_model(model: Any) -> None:
    require_type(model, NormalModel, "a jaxlogit.NormalModel")


def require_sample(sample: Any) -> None:
    require_type(sample, Sample, "a jaxlogit.Sample")


def optional_function(function: Callable[..., Any] | None) -> Any:
    return None if function is None else wrap_function(function)


def is_own_error_rate(function: Any, distribution: Any) -> bool:
    return isinstance(distribution, Model) and function == distribution.error_rate
