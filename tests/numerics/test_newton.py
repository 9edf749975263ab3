"""Tests of the Newton solver on small problems whose answers are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import close, inside_a_kernel

from jaxlogit import Status
from jaxlogit.numerics import newton, objectives

pytestmark = pytest.mark.xdist_group("numerics")


def minimum_of(function, start, status=Status.OK, **options):
    def evaluate(point, step):
        return newton.Local(*jax.value_and_grad(function)(point), newton.relative_change(step, point))

    def curvature(point, cautious):
        return jnp.where(cautious, jnp.eye(len(point)), jax.hessian(function)(point))

    with inside_a_kernel():
        objective = newton.Objective(evaluate, curvature)
        return jax.device_get(newton.minimise(objective, jnp.array(start), status, **options))


def rosenbrock(point):
    return 100 * (point[1] - point[0] ** 2) ** 2 + (1 - point[0]) ** 2


def test_a_curved_valley_is_followed_to_rounding_level():
    found = minimum_of(rosenbrock, [-1.2, 1.0])
    assert found.status == Status.OK
    close(found.point, [1, 1], 1e-10)


def test_a_step_that_overshoots_is_shortened():
    """Plain Newton steps on √(1 + x²) diverge from |x| > 1."""
    close(minimum_of(lambda x: jnp.sqrt(1 + (x[0] - 3) ** 2), [50.0]).point, [3], 1e-12)


def test_each_start_of_a_batch_descends():
    def evaluate(point, step):
        return newton.Local(jnp.logaddexp(point[0], -point[0]), jnp.tanh(point), jnp.abs(step[0]))

    objective = newton.Objective(evaluate, lambda x, _: jnp.diag(jnp.cosh(x) ** -2))
    with inside_a_kernel():
        descend = jax.jit(lambda start: newton.minimise(objective, start[None]))
        found = jax.device_get(jax.vmap(descend)(jnp.linspace(0.5, 6, 23)))
    assert not found.status.any() and np.abs(found.point).max() < 1e-12


def test_a_start_near_a_maximum_descends_into_its_own_basin():
    for side in (-1, 1):
        close(minimum_of(lambda x: (x[0] ** 2 - 1) ** 2, [0.1 * side]).point, [side], 1e-12)


def test_secant_updates_reach_the_same_minimum():
    def bowl(x):
        return jnp.exp(x).sum() - x @ jnp.array([2.0, 3.0])

    close(minimum_of(bowl, [0.5, 1.0], reuse=(np.diag([0.4, 0.4]), np.True_)).point, np.log([2, 3]), 1e-9)


@pytest.mark.parametrize(
    ("function", "given", "want"),
    [
        (lambda x: jnp.exp(-x).sum(), Status.OK, Status.NO_FINITE_FIT),  # Its gradient vanishes all the same.
        (lambda x: (x.sum() - 1) ** 2, Status.OK, Status.SINGULAR),
        (rosenbrock, Status.NON_FINITE, Status.NON_FINITE),
    ],
)
def test_a_failure_has_its_status_and_a_finite_point(function, given, want):
    found = minimum_of(function, [0.0, 0.0], given)
    assert found.status == want
    assert np.isfinite(found.point).all()


def test_equations_get_their_root_or_fail():
    def root_of(residual):
        with inside_a_kernel():
            return jax.device_get(newton.minimise(objectives.equations(residual), jnp.array([2.0, 0.5])))

    close(root_of(lambda x: jnp.stack([x @ x - 25, x[0] - x[1] - 1])).point, [4, 3], 1e-12)
    assert root_of(lambda x: jnp.stack([x @ x + 1, x[0] - x[1]])).status != Status.OK
