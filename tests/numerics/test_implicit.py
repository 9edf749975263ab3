"""Tests that implicit differentiation gives a root the derivatives of its closed form."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import solve_sylvester, sqrtm
from support import close, inside_a_kernel

from jaxlogit import FitError
from jaxlogit.numerics import implicit


@pytest.fixture(autouse=True)
def in_float64():
    with inside_a_kernel():
        yield


def cube_root(value):
    return implicit.implicit(lambda root: root**3 - value, jnp.cbrt(value))


@pytest.mark.parametrize("derivative", [jax.jacfwd, jax.jacrev])
def test_three_derivatives_in_either_mode(derivative):
    first = derivative(cube_root)
    second = derivative(first)
    third = derivative(second)
    close([first(8.0), second(8.0), third(8.0)], [1 / 12, -1 / 144, 5 / 3456], 1e-14)


@pytest.mark.parametrize("solver", [implicit.dense, implicit.matrix_free])
def test_a_linear_system_that_is_not_symmetric(solver):
    matrix = np.eye(5) + np.random.default_rng(0).normal(size=(5, 5)) / 5

    def solution(target):
        return implicit.implicit(lambda x: matrix @ x - target, jnp.linalg.solve(matrix, target), solver)

    close(jax.jacrev(solution)(np.ones(5)), np.linalg.inv(matrix), 1e-9)


@pytest.mark.parametrize("size", [0, 1e-200, 1, 1e200])
def test_a_symmetric_system_with_a_known_or_a_rough_inverse(size):
    root = np.random.default_rng(0).normal(size=(6, 9)) * np.logspace(-3, 3, 6)[:, None]
    matrix = root @ root.T
    solution = np.arange(1, 7) / np.logspace(-3, 3, 6)
    rough = np.diag(1 / np.diag(matrix))
    guided = functools.partial(implicit.conjugate_gradients, guide=lambda vector: rough @ vector)
    for solver in (guided, implicit.by_inverse(np.linalg.inv(matrix))):
        found = solver(lambda x: matrix @ x, jnp.asarray(size * matrix @ solution))
        close(found / solution / (size or 1), np.full(6, size > 0), 1e-9)
        assert jnp.isnan(solver(lambda x: matrix @ x, jnp.ones(6).at[2].set(jnp.nan))).all()


def test_a_system_that_iteration_cannot_solve_gives_nan():
    for solver in (implicit.matrix_free, implicit.conjugate_gradients):
        assert jnp.isnan(solver(lambda x: x.at[0].set(0), jnp.ones(3))).all()


def test_too_many_unknowns_for_a_dense_jacobian():
    with pytest.raises(FitError, match="dense Jacobian"):
        implicit.dense(lambda x: x, jnp.ones(implicit.MOST_DENSE + 1))


def test_bisection_and_its_derivative():
    def logarithm(value):
        return implicit.bisect(lambda x: jnp.exp(x) - value, jnp.array(-5.0), jnp.array(5.0))

    close(jax.value_and_grad(logarithm)(3.0), [np.log(3), 1 / 3], 1e-14)


@pytest.mark.parametrize("matrix", [np.eye(3), np.diag([1.0, 2, 4]) + 0.5], ids=["repeated", "distinct"])
def test_the_inverse_square_root(matrix):
    direction = np.array([[1.0, 2, 0], [2, -1, 3], [0, 3, 0.5]])
    value, rate = jax.jvp(implicit.inverse_square_root, (matrix,), (direction,))
    root = sqrtm(matrix)
    inverse = np.linalg.inv(root)
    close(value, inverse, 1e-13)
    close(rate, -inverse @ solve_sylvester(root, root, direction) @ inverse, 1e-13)


def test_a_search_has_no_derivative_and_stays_finite():
    value, rate = jax.jvp(
        lambda x: implicit.search_without_derivatives(jnp.log, x), (np.array([np.e, -1]),), (np.ones(2),)
    )
    close([value, rate], [[1, 1], [0, 0]], 1e-15)


def test_a_search_runs_in_a_branch_that_vmap_takes():
    def either(x):
        return jax.lax.cond(
            x[0] > 0, lambda: implicit.search_without_derivatives(lambda x: x * np.arange(2), x), lambda: x
        )

    close(jax.vmap(either)(np.array([[1.0, 5], [-1, 5]])), [[0, 5], [-1, 5]], 0)
