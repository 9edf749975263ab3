"""Estimators from your own objective or equations, and chains of stages."""

import inspect
from collections.abc import Callable
from typing import Any

import jax

from ..host.inputs import as_floats
from ..numerics.pytree import as_pytree
from ..numerics.status import FitError
from .chain import Estimator
from .custom import CustomStage, ObjectiveStage
from .leverage import Leverage
from .named import checked_rule
from .scatter.methods import Scatter
from .scatter.stage import ScatterStage
from .screening.rule import Screening
from .stage import Stage


def _custom(kind: type[CustomStage], function: Any, init: Any, params: Any, leverage: Any) -> Estimator:
    guess = as_floats(init)
    if not sum(leaf.size for leaf in jax.tree.leaves(guess)):
        raise FitError(f"init must hold the unknowns to start from, not {init!r}.")
    wrapped, to_params = as_pytree(function), None if params is None else as_pytree(params)
    arguments = tuple(inspect.signature(function).parameters)[3:]
    return Estimator.of(scatter=checked_rule(leverage), fit=kind(wrapped, guess, to_params, arguments))


def from_objective(
    loss: Callable[..., Any], init: Any, params: Callable[[Any], Any] | None = None, *, leverage: Leverage | None = None
) -> Estimator:
    """The minimum of the mean of `loss(theta, x, y)` that Newton's method reaches from `init`.

    Args:
        loss: A JAX function of any pytree `theta`, one row x (p,) and its label y, 0 or 1. In a `chain`, a further
            argument gets the result of the earlier stage of its name. It needs a continuous gradient.
        init: The `theta` to start from.
        params: Maps `theta` to the intercept and the slopes. By default it is flattened, a dict in the order of its
            sorted keys. Only predictions and error rates need these to be p + 1 numbers.
        leverage: A rule from `leverage`, which weights the rows.

    Example:
        >>> def squares(theta, x, y):
        ...     return (theta["b"] + x @ theta["w"] - y) ** 2
        >>> estimator = jaxlogit.from_objective(squares, {"b": 0.0, "w": [0.0, 0.0]})
        >>> jaxlogit.fit(*jaxlogit.datasets.vaso(), estimator).params.round(3)
        array([0.314, 0.576, 0.337])
    """
    return _custom(ObjectiveStage, loss, init, params, leverage)


def from_equations(
    psi: Callable[..., Any], init: Any, params: Callable[[Any], Any] | None = None, *, leverage: Leverage | None = None
) -> Estimator:
    """The root of the mean of `psi(theta, x, y)`, a pytree like `theta`. The rest is as in `from_objective`."""
    return _custom(CustomStage, psi, init, params, leverage)


def chain(**stages: Estimator | Stage | Scatter) -> Estimator:
    """An estimator whose stages are solved in the order given. The last one gives the params.

    A stage is an estimator, a scatter estimator of all rows, a `leverage` rule, which weights the next stage, or
    your own `extend.Stage`. Derivatives and influence pass through all of them.
    """
    named: list[tuple[str, Stage]] = []
    for name, part in stages.items():
        if isinstance(part, Estimator):
            named += zip((*part.names[:-1], name), part.stages, strict=True)
        elif isinstance(part, Stage | Scatter):
            named.append((name, ScatterStage(part, "pooled") if isinstance(part, Scatter) else part))
        else:
            raise FitError(f"{name} must be an estimator, a scatter estimator or a leverage rule, not {part!r}.")
    if not named:
        raise FitError("A chain needs at least one stage.")
    for (name, rule), (following, stage) in zip(named, named[1:], strict=False):
        if isinstance(rule, Leverage | Screening) and not stage.conditional:
            raise FitError(f"The leverage rule {name} cannot weight {following}, which describes x too.")
    names, parts = zip(*named, strict=True)
    return Estimator(parts, names)
