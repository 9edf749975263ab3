"""What every entry point does around its kernel: check the arguments' kinds, and raise on failure."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..analysis import fitting
from ..estimators.base import Estimator
from ..host.boundary import run, tracing
from ..numerics.pytree import as_pytree
from ..numerics.status import FitError, Status
from .distributions import NormalModel, Sample, compiled_form
from .explain import explain


def expect(value: Any, kind: type, example: str) -> None:
    if not isinstance(value, kind):
        raise FitError(f"Expected {example}, not {value!r:.80}.")


def expect_estimator(estimator: Any) -> None:
    expect(estimator, Estimator, "an estimator such as jaxlogit.robust()")


def expect_model(model: Any) -> None:
    expect(model, NormalModel, "a jaxlogit.NormalModel")


def optional_function(function: Callable[..., Any] | None) -> Any:
    return None if function is None else as_pytree(function)


def raise_failure(status: Any, distribution: Any = None, kept: Any = None, *, penalised: bool = False) -> None:
    """Outside transformations, raise for a failed `status`. The cause is sought in a `Sample`."""
    if tracing() or status == 0:
        return
    if not isinstance(distribution, Sample):
        raise FitError(Status(int(status)).message)
    kept = None if kept is None else np.asarray(kept)[: len(distribution.X)]
    raise explain(Status(int(status)), distribution, kept, penalised=penalised)


def search(estimator: Estimator, distribution: Any, *, differentiable: bool) -> tuple[Any, fitting.Fitted]:
    """The distribution's compiled form and the fit there, raising outside transformations."""
    expect_estimator(estimator)
    compiled = compiled_form(distribution)
    fitted = run(fitting.functional, estimator, compiled, differentiable=differentiable)
    raise_failure(
        fitted.status, distribution, fitted.kept, penalised=not tracing() and bool(getattr(estimator, "ridge", 0))
    )
    return compiled, fitted
