"""Tests of the small dense matrix routines against NumPy, on both sides of each size where they change method."""

import jax.numpy as jnp
import numpy as np
import pytest
from support import close, inside_a_kernel

from jaxlogit.numerics import linalg


@pytest.fixture(autouse=True)
def in_float64():
    with inside_a_kernel():
        yield


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


def test_the_gram_matrix():
    table = normal(6, 30)
    weights = normal(30)
    close(linalg.gram(jnp.asarray(table), jnp.asarray(weights)), table * weights @ table.T, 1e-13)


@pytest.mark.parametrize("size", [1, 8, 9])
def test_a_factor_inverts_whatever_the_units(size):
    units = np.outer(*2 * [10.0 ** np.linspace(-30, 30, size)])
    matrix = normal(size, 20) @ normal(size, 20).T
    factor = linalg.factor(jnp.asarray(matrix * units))
    assert factor.definite and factor.regular
    close(factor.inverse * units, np.linalg.inv(matrix), 1e-12)


@pytest.mark.parametrize("size", [3, 9])
def test_singular_and_indefinite_matrices_are_told_apart(size):
    columns = normal(size, 20)
    columns[-1] = columns[0] + columns[1]
    singular = linalg.factor(jnp.asarray(columns @ columns.T))
    assert singular.definite and not singular.regular
    indefinite = linalg.factor(jnp.diag(jnp.ones(size).at[1].set(-1)))
    assert not indefinite.definite and jnp.isfinite(indefinite.inverse).all()


def test_matrices_that_are_not_symmetric():
    inverse, exists, regular = linalg.factor_unsymmetric(jnp.asarray(normal(4, 4)))
    assert exists and regular
    close(inverse @ normal(4, 4), np.eye(4), 1e-12)
    inverse, exists, _ = linalg.factor_unsymmetric(jnp.ones((4, 4)))
    assert not exists and jnp.isfinite(inverse).all()


def test_the_positive_stand_in_for_a_hessian():
    close(linalg.definite_substitute(jnp.diag(jnp.array([4.0, -9]))), np.diag([4, 9]), 1e-14)
    close(linalg.definite_substitute(jnp.array([[1.0, 2], [2, 1]])), [[2, 1], [1, 2]], 1e-14)


def test_a_triangle_is_packed_row_by_row():
    matrix = jnp.arange(9.0).reshape(3, 3)
    assert linalg.pack_lower(matrix).tolist() == [0, 3, 4, 6, 7, 8]
    close(linalg.unpack_lower(linalg.pack_lower(matrix), 3), np.tril(matrix), 0)
