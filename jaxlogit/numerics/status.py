"""How a computation fails: with a status code, with NaN values and derivatives, or with an exception.

Compiled code cannot raise, and one bad member must not end a batch. So a failure passes through three steps:

1. Bad input is replaced by harmless values (`valid_or`, `zero_if_invalid`), so that all that follows stays finite.
   A `Status` code, held in an int32 array, records the first thing that went wrong (`require`, `first_failure`).
2. At the end, `nan_unless` makes a failed result and its derivatives NaN.
3. Outside JAX's transformations, the public function then raises `FitError`.
"""

import enum
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike


class FitError(ValueError):
    """The error that is raised when the input is invalid, or when no answer exists for it.

    Its message names the cause and the remedy. Under a JAX transformation such as `jit` or `vmap`, a failure that
    depends on the values of the data cannot be raised. The result is NaN instead, and its `Status` gives the cause.

    Example:
        >>> try:
        ...     jaxlogit.ml(ridge=-1.0)
        ... except jaxlogit.FitError as error:
        ...     print(error)
        ridge must be a number in [0, inf), not -1.0.
    """


class Status(enum.IntEnum):
    """The code that says whether a computation succeeded, and if not, why its result is NaN.

    Under a JAX transformation a failure cannot raise `FitError`, so a result holds its code as an integer array.
    `Status(int(fit.status)).message` gives the cause and the remedy in words.

    Attributes:
        OK: The computation succeeded.
        NON_FINITE: A value in the input is not finite, or is too large.
        NEGATIVE_WEIGHT: A row has a negative weight.
        BAD_LABELS: A label is none of the classes.
        ONE_CLASS: The data hold only one class.
        OUT_OF_RANGE: A tuning constant or a contamination share is out of range.
        BAD_MODEL: The parameters of a model or a population are invalid.
        SINGULAR: The columns are collinear or constant, or there are too few rows.
        NO_FINITE_FIT: The classes are separated, or nearly so.
        NO_SCATTER: The scatter estimate is singular or does not converge.
        UNIDENTIFIED: The estimating equations do not identify the coefficients.
        NOT_CONTINUOUS: The normal model was asked to describe discrete or collinear columns.
        INCONSISTENT: The estimator does not reach the optimal error rate at this model.
        OTHER_DATA: The data are not those that the fit was computed from.
        UNREACHABLE: No value of the tuning constant reaches the target.
        SMALL_CLASS: A class has too few rows to estimate its scatter.
        FLAT_LOSS: The loss of Bianco and Yohai is flat, and has no regular minimum.
        NO_MINIMUM: Descent reaches no regular minimum of the expected loss at this population.
        BAD_LOSS: The loss or one of its derivatives is not finite at some rows.
        NOT_COUNTS: The weights sum to too little to be row counts.
        OVERFLOW: The result is not finite.
        UNDERFLOW: The effect on the error rate underflows to zero.
        NO_ROOT: Newton's method reached no regular solution from its start.
        DIVERGENT: An integral does not exist at this population, or converges too slowly.
        BAD_DENSITY: A `Density` could not be integrated or drawn from.
        TRIMMED: `robust()` trims this population, so its influence cannot be computed.
        ONE_CLUSTER: All the rows that inform a coefficient lie in one cluster.
        JUMP: Your estimating function, or the gradient of your loss, is not continuous.
        NOT_THE_SCORE: The params are not the intercept and the slopes of your function's score.
        SECOND_MODE: A `Density` has more than one mode.
        MISSING_CLASS: One of more than two classes has no rows.

    Example:
        >>> X = jnp.array([[0.0], [1.0], [2.0], [3.0]])
        >>> fit = jax.jit(lambda y: jaxlogit.fit(X, y, jaxlogit.ml()))(jnp.ones(4))
        >>> status = jaxlogit.Status(int(fit.status))
        >>> print(status.name, fit.params)
        ONE_CLASS [nan nan]
        >>> status.message
        'The data hold only one class. Both are needed.'
    """

    OK = 0
    NON_FINITE = 1
    NEGATIVE_WEIGHT = 2
    BAD_LABELS = 3
    ONE_CLASS = 4
    OUT_OF_RANGE = 5
    BAD_MODEL = 6
    SINGULAR = 7
    NO_FINITE_FIT = 8
    NO_SCATTER = 9
    UNIDENTIFIED = 10
    NOT_CONTINUOUS = 11
    INCONSISTENT = 12
    OTHER_DATA = 13
    UNREACHABLE = 14
    SMALL_CLASS = 15
    FLAT_LOSS = 16
    NO_MINIMUM = 17
    BAD_LOSS = 18
    NOT_COUNTS = 19
    OVERFLOW = 20
    UNDERFLOW = 21
    NO_ROOT = 22
    DIVERGENT = 23
    BAD_DENSITY = 24
    TRIMMED = 25
    ONE_CLUSTER = 26
    JUMP = 27
    NOT_THE_SCORE = 28
    SECOND_MODE = 29
    MISSING_CLASS = 30

    @property
    def message(self) -> str:
        """The cause in words, with a remedy where there is one."""
        return _MESSAGES[self]


# Even a ridge that looks small can halve an odds ratio, so no message names a size for it.
RIDGE_ADVICE = "A ridge penalty gives a fit to predict with, but it shrinks every coefficient."

_MESSAGES = {
    Status.OK: "The computation succeeded.",
    Status.NON_FINITE: "A value is non-finite or too large. Remove or correct it.",
    Status.NEGATIVE_WEIGHT: "A weight is negative. Weights are row counts.",
    Status.BAD_LABELS: "A label is none of the classes, or is a probability. For more than two classes, pass classes=.",
    Status.ONE_CLASS: "The data hold only one class. Both are needed.",
    Status.MISSING_CLASS: "One of the classes has no rows. Leave it out of classes=.",
    Status.OUT_OF_RANGE: "A tuning constant or a contamination share is out of range.",
    Status.BAD_MODEL: (
        "A model needs finite means, positive definite scatters, valid shares and degrees of freedom, and a prior "
        "strictly between 0 and 1. The normal model's means must differ."
    ),
    Status.SINGULAR: (
        f"The columns are collinear or constant, or there are too few rows. Drop columns. {RIDGE_ADVICE}"
    ),
    Status.NO_FINITE_FIT: (
        "No finite fit was found: the classes are separated, or overlap in so few rows that the loss keeps "
        "falling as the coefficients grow. For two classes, use firth(). In float32, the fit may only be too steep. "
        f"{RIDGE_ADVICE}"
    ),
    Status.NO_SCATTER: (
        "The scatter estimate is singular or does not settle: there are too few rows, or most "
        "rows lie on a hyperplane. Drop tied or collinear columns, or lower the breakdown point."
    ),
    Status.UNIDENTIFIED: (
        "The estimating equations have no root with a regular Jacobian, so they identify no "
        "coefficients. An even h does this; choose an odd one."
    ),
    Status.NOT_CONTINUOUS: (
        "The normal model needs columns that are continuous and not collinear within each class. "
        "Pass only such columns."
    ),
    Status.INCONSISTENT: (
        "The estimator does not reach the optimal error rate at this model, so the normal-model formula does not "
        "apply. Give the model as a Population of two normal laws, for the estimator's bias and variance."
    ),
    Status.SMALL_CLASS: "A class has too few rows to estimate its scatter. Use a logistic estimator.",
    Status.FLAT_LOSS: (
        "The loss of Bianco and Yohai has no regular minimum here: the classes overlap in so few rows that it gives "
        "them up, and is flat as the coefficients grow. Use robust(), which then gives ML on its rows."
    ),
    Status.NO_MINIMUM: (
        "The expected loss has no regular minimum that descent reaches at this population. Check that the loss "
        "rises with the wrong score, or lower the contamination."
    ),
    Status.BAD_LOSS: (
        "The loss or one of its derivatives is not finite at some rows. Write it in a form that is safe in the "
        "tails, such as with jax.nn.log_sigmoid, and that has a slope everywhere. So must any penalty=."
    ),
    Status.NOT_COUNTS: (
        "The weights sum to less than the rows that a fit needs, so they cannot be row counts, and this result "
        "depends on the number of rows. Scale the weights to sum to that number."
    ),
    Status.OVERFLOW: (
        "The result is not finite: a point is too far out, or your loss or function has a derivative that is not "
        "finite there."
    ),
    Status.UNDERFLOW: (
        "The effect on the error rate is too small and underflows to zero: the optimal rule puts nearly every "
        "point in one class, or makes nearly no errors."
    ),
    Status.NO_ROOT: (
        "Newton's method reached no regular solution from init. The unknowns may run off to infinity, or not be "
        "identified; or init is too far from a solution."
    ),
    Status.DIVERGENT: (
        "An integral that this needs does not exist at this population, or converges too slowly: the tails are too "
        "heavy. Use an estimator with a leverage rule, such as wby()."
    ),
    Status.BAD_DENSITY: (
        "A Density could not be integrated or drawn from. It must be continuous, with no jump to zero, and be "
        "positive at its centre; its centre and scatter must be roughly right."
    ),
    Status.SECOND_MODE: (
        "A Density has a second mode, which its integrals and its sampler would miss. Give it as a Mixture of laws "
        "with one mode each."
    ),
    Status.TRIMMED: (
        "robust() trims the tails of this population, and the motion of its cut-off cannot be differentiated. Its "
        "functional exists, but for influence use a fixed rule, such as by(leverage=leverage(centres='either'))."
    ),
    Status.JUMP: (
        "The gradient of your loss, or your psi, jumps as the unknowns move, as that of a truncated or hinge loss "
        "does. Standard errors and derivatives would be wrong. Make it continuous by smoothing the corner. "
        "For a penalty on absolute values, pass lasso=."
    ),
    Status.NOT_THE_SCORE: (
        "The params are not the intercept and the slopes of your function's score: its probability of the event does "
        "not rise with their score, or differs between points that have the same one. Pass params=, from theta to "
        "the intercept and then the slopes. If those are right, pass link= too."
    ),
    Status.ONE_CLUSTER: (
        "All rows, or all that inform the coefficient, lie in one cluster, so nothing shows how clusters vary. Several "
        "dozen are needed."
    ),
    Status.OTHER_DATA: "X and y are not the data that this fit was computed from.",
    Status.UNREACHABLE: "No value of the tuning constant reaches the target from this start.",
}


def require(condition: ArrayLike, otherwise: ArrayLike) -> Array:
    """Return `Status.OK` where the condition holds, and the status `otherwise` elsewhere."""
    return jnp.where(condition, jnp.int32(Status.OK), jnp.int32(otherwise))


def first_failure(*statuses: ArrayLike) -> Array:
    """Return the first of the statuses that is not `Status.OK`, or `Status.OK` if all are."""
    codes = [jnp.asarray(status, jnp.int32) for status in statuses]
    return functools.reduce(lambda earlier, later: jnp.where(earlier != 0, earlier, later), codes)


def require_finite(tree: Any) -> Array:
    """Return `Status.OK` if every number in a pytree is finite, and `Status.OVERFLOW` if not."""
    # A sum carries any NaN or infinity along, and is much faster than a test of each number.
    total = sum(leaf.sum() for leaf in jax.tree.leaves(tree))
    return require(jnp.isfinite(total), Status.OVERFLOW)


def nan_unless[T](ok: ArrayLike, tree: T, *, keep_values: bool = False) -> T:
    """Return a pytree unchanged if `ok`, and otherwise with NaN for its values and their derivatives.

    With `keep_values`, only the derivatives become NaN. In reverse mode, a cotangent of zero stays zero. So a caller
    who masks out the failed members of a batch gets the right gradient from the others.
    """
    return jax.tree.map(lambda value: _nan_unless(ok, value, value if keep_values else jnp.nan), tree)


@jax.custom_jvp
def _nan_unless(ok: Array, value: Array, otherwise: Array) -> Array:
    return jnp.where(ok, value, otherwise)


@_nan_unless.defjvp
def _nan_unless_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # A failed member that the caller masks out receives a zero cotangent, which must stay zero, or it spoils the
    # gradient of the parameters that it shares with the sound members. JAX would not derive such a transpose, since it
    # is not linear. Solving a system with the identity matrix by `custom_linear_solve` is the public way to supply one.
    ok, _, _ = primals
    _, value_tangent, _ = tangents
    tangent = lax.custom_linear_solve(
        lambda vector: vector,
        value_tangent,
        solve=lambda _, tangent: jnp.where(ok, tangent, jnp.nan),
        transpose_solve=lambda _, cotangent: jnp.where(ok | (cotangent == 0), cotangent, jnp.nan),
    )
    return _nan_unless(*primals), tangent


@jax.custom_jvp
def valid_or(ok: ArrayLike, value: ArrayLike, fallback: ArrayLike) -> Array:
    """Return `value` where it is `ok`, and the harmless `fallback` elsewhere.

    Unlike `where`, this passes the NaN cotangent of a failed result on to the bad value, whose gradient is then NaN and
    not a plausible zero. The fallback gets no derivative.
    """
    return jnp.where(ok, value, fallback)


@valid_or.defjvp
def _valid_or_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    ok, _, _ = primals
    _, value_tangent, _ = tangents
    result = valid_or(*primals)
    return result, jnp.broadcast_to(value_tangent * jnp.asarray(ok, result.dtype), result.shape)


def largest_value(dtype: DTypeLike) -> float:
    """Return the largest magnitude that is accepted as data: about 1e200 in float64 and 1e25 in float32."""
    return float(jnp.finfo(dtype).max) ** 0.65


def zero_if_invalid(values: Array) -> Array:
    """Replace cells that are not finite or too large by zero, so that a row of weight 0 spreads no NaN."""
    return jnp.where(jnp.abs(values) <= largest_value(values.dtype), values, 0)
