"""Checks that the arguments of a public function are of the right type, with errors that say what was expected."""

from collections.abc import Callable
from types import UnionType
from typing import Any

from ..distributions.model import Model
from ..distributions.normal import NormalModel
from ..distributions.sample import Sample
from ..estimators.chain import Estimator
from ..host.user_functions import wrap_function
from ..numerics.status import FitError


def require_type(value: object, kind: type | UnionType, example: str) -> None:
    """Raise `FitError` unless the value is an instance of `kind`. The words in `example` follow "Expected"."""
    if not isinstance(value, kind):
        raise FitError(f"Expected {example}, not {value!r:.80}.")


def require_estimator(estimator: object) -> None:
    require_type(estimator, Estimator, "an estimator such as jaxlogit.robust()")


def require_distribution(distribution: object) -> None:
    require_type(distribution, Sample | Model, "a Sample, a NormalModel, a Population or a mixture of them")


def require_normal_model(model: object) -> None:
    require_type(model, NormalModel, "a jaxlogit.NormalModel")


def require_sample(sample: object) -> None:
    require_type(sample, Sample, "a jaxlogit.Sample")


def optional_function(function: Callable[..., Any] | None) -> Any:
    """Wrap a user's function so that it can be an argument of compiled code. None stays None."""
    return None if function is None else wrap_function(function)


def is_own_error_rate(function: object, distribution: object) -> bool:
    """Return whether the function is the `error_rate` method of this very model.

    The best rule minimises that function, which lets its influence functions take a short cut.
    """
    return isinstance(distribution, Model) and function == distribution.error_rate
