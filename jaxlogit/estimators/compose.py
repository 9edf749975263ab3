"""The public functions that build an estimator from a user's own objective or equations, or from other estimators.

An estimator is a chain of named stages, each of which is solved given the results of those before it. These functions
only check their arguments and assemble the stages. Those that call a user's function are in `custom.py`.
"""

import inspect
import itertools
from collections.abc import Callable
from typing import Any

import jax

from ..host.inputs import as_floats
from ..host.user_functions import wrap_function
from ..numerics.pytree import repr_as_call
from ..numerics.status import FitError
from .chain import Estimator
from .custom import CustomStage
from .custom_objective import ObjectiveStage
from .interfaces import WeightsRows
from .leverage import Leverage
from .named_parts import checked_rule
from .penalty import Penalty
from .scatter.methods import Scatter
from .scatter.stage import ScatterStage
from .stage import AnyStage, Stage


def _further_arguments(function: Callable[..., Any]) -> tuple[tuple[str, bool], ...]:
    """Return the name of each parameter of a user's function after (theta, x, y), and whether it is required."""
    arguments = []
    for parameter in list(inspect.signature(function).parameters.values())[3:]:
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        is_required = parameter.default is parameter.empty and not is_variadic
        arguments.append((parameter.name, is_required))
    return tuple(arguments)


def _custom_stage[S: CustomStage](stage_type: type[S], function: Any, init: Any, params: Any, link: Any) -> S:
    """Return the stage that solves for the user's `function`."""
    guess = as_floats(init)
    if not sum(leaf.size for leaf in jax.tree.leaves(guess)):
        raise FitError(f"init must hold the unknowns to start from, not {init!r}.")
    return stage_type(
        function=wrap_function(function),
        guess=guess,
        to_params=params and wrap_function(params),
        link=link and wrap_function(link),
        arguments=_further_arguments(function),
    )


@repr_as_call
def from_objective(
    loss: Callable[..., Any],
    init: Any,
    params: Callable[[Any], Any] | None = None,
    *,
    leverage: Leverage | None = None,
    link: Callable[[Any], Any] | None = None,
    penalty: Callable[[Any], Any] | None = None,
    lasso: Any = None,
) -> Estimator:
    """The minimum of the mean of your own `loss(theta, x, y)` that Newton's method reaches from `init`.

    Args:
        loss: A JAX function of the unknowns `theta`, one row x (p,) and its class's code y, from 0.0 to K − 1. It needs
            a continuous gradient. In a `chain`, a further argument gets the result of the earlier stage of its name.
        init: The `theta` to start from, which may be any pytree of numbers.
        params: Maps `theta` to the intercept and the slopes. By default it is flattened, a dict in the order of its
            sorted keys. Only predictions and error rates need these to be p + 1 numbers. With K > 2 classes they need a
            matrix (K − 1, p + 1), and a `theta` of that shape is kept as it is.
        leverage: A rule from `leverage`, which weights each row by where its x lies. By default all rows count alike.
        link: A function from a score to the log odds of the event. By default it is the one that your function implies.
            With K > 2 classes, it maps a point's K − 1 scores to its log odds against the first class.
        penalty: A smooth JAX function of `theta`, which is added once to the mean loss. Unlike a term inside `loss`, it
            is not scaled by the weights of a leverage rule.
        lasso: A pytree like `theta`, which adds Σ lasso·|theta| and so sets some entries to exactly zero. Give 0 for
            the intercept. If there are several leaves, each may be one number for all its entries.

    Returns:
        An estimator, to pass to `fit`, `regress`, `influence` and the other tools.

    Raises:
        FitError: If `loss` is no function, `init` holds no unknowns, or `lasso` is negative or unlike `init`.

    Example:
        >>> def deviance(theta, x, y):
        ...     return jax.nn.softplus((1 - 2 * y) * (theta["b"] + x @ theta["w"]))
        >>> estimator = jaxlogit.from_objective(deviance, {"b": 0.0, "w": [0.0, 0.0]})
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.fit(X, y, estimator).params.round(3)
        array([-2.875,  5.179,  4.562])
    """
    stage = _custom_stage(ObjectiveStage, loss, init, params, link)
    if penalty is not None:
        stage = stage.replace(smooth_penalty=wrap_function(penalty))
    if lasso is not None:
        stage = stage.with_lasso(as_floats(lasso, "lasso"))
        Penalty(lasso=stage.strengths)  # This raises if one is negative.
    return Estimator.of(scatter=checked_rule(leverage), fit=stage)


@repr_as_call
def from_equations(
    psi: Callable[..., Any],
    init: Any,
    params: Callable[[Any], Any] | None = None,
    *,
    leverage: Leverage | None = None,
    link: Callable[[Any], Any] | None = None,
) -> Estimator:
    """The root of the mean of your own `psi(theta, x, y)` that Newton's method reaches from `init`.

    Args:
        psi: A JAX function of the unknowns `theta`, one row x (p,) and its class's code y, from 0.0 to K − 1. It
            returns a pytree like `theta`, and must be continuous in it. In a `chain`, a further argument gets the
            result of the earlier stage of its name.
        init: The `theta` to start from, which may be any pytree of numbers.
        params: Maps `theta` to the intercept and the slopes. By default it is flattened, a dict in the order of its
            sorted keys. Only predictions and error rates need these to be p + 1 numbers. With K > 2 classes they need a
            matrix (K − 1, p + 1), and a `theta` of that shape is kept as it is.
        leverage: A rule from `leverage`, which weights each row by where its x lies. By default all rows count alike.
        link: A function from a score to the log odds of the event. By default it is the one that your function implies.
            With K > 2 classes, it maps a point's K − 1 scores to its log odds against the first class.

    Returns:
        An estimator, to pass to `fit`, `regress`, `influence` and the other tools.

    Raises:
        FitError: If `psi` is no function, or `init` holds no unknowns.

    Example:
        >>> def score(theta, x, y):
        ...     return (jax.nn.sigmoid(theta[0] + x @ theta[1:]) - y) * jax.numpy.append(1, x)
        >>> X, y = jaxlogit.datasets.vaso()
        >>> jaxlogit.fit(X, y, jaxlogit.from_equations(score, np.zeros(3))).params.round(3)
        array([-2.875,  5.179,  4.562])
    """
    return Estimator.of(scatter=checked_rule(leverage), fit=_custom_stage(CustomStage, psi, init, params, link))


@repr_as_call
def chain(**stages: Estimator | AnyStage | Scatter) -> Estimator:
    """An estimator whose stages are solved in the order given. Derivatives and influence pass through all of them.

    Args:
        **stages: Each is an estimator, a scatter estimator of all rows, a `leverage` rule, which weights the next
            stage, or your own `extend.Stage`. The last one gives the params.

    Returns:
        An estimator, to pass to `fit`, `regress`, `influence` and the other tools.

    Raises:
        FitError: If there is no stage, one is of another kind, or a leverage rule cannot weight the stage after it.

    Example:
        >>> X, y = jaxlogit.datasets.vaso()
        >>> estimator = jaxlogit.chain(scatter=jaxlogit.leverage(), fit=jaxlogit.ml())
        >>> jaxlogit.fit(X, y, estimator).params.round(3)
        array([-2.875,  5.179,  4.562])
    """
    named: list[tuple[str, AnyStage]] = []
    for name, part in stages.items():
        if isinstance(part, Estimator):  # Its last stage takes the new name, and the others keep theirs.
            named += zip((*part.names[:-1], name), part.stages, strict=True)
        elif isinstance(part, Scatter):
            named.append((name, ScatterStage(part, "pooled")))
        elif isinstance(part, Stage):
            named.append((name, part))
        else:
            raise FitError(f"{name} must be an estimator, a scatter estimator or a leverage rule, not {part!r}.")
    if not named:
        raise FitError("A chain needs at least one stage.")
    for (name, stage), (_, following) in itertools.pairwise(named):
        if isinstance(stage, WeightsRows) and not following.conditional:
            raise FitError(
                f"The stage {name} cannot weight what follows it, which has a scatter estimate or means of its own."
            )
    names, all_stages = zip(*named, strict=True)
    return Estimator(all_stages, names)
