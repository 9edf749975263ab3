"""Tests that a failed result is NaN in its value and its derivatives, and spoils nothing else."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlogit.numerics.status import (
    Status,
    first_failure,
    nan_unless,
    require,
    require_finite,
    valid_or,
    zero_if_invalid,
)

OK = np.array([True, False])


def squares(shared):
    return nan_unless(OK, shared**2 * jnp.ones(2))


def test_every_status_has_a_message_of_its_own():
    assert len({status.message for status in Status}) == len(Status)


def test_the_first_failure_counts():
    statuses = require(True, Status.SINGULAR), require(False, Status.NO_ROOT), Status.OVERFLOW
    assert first_failure(*statuses) == Status.NO_ROOT
    assert first_failure(Status.OK, Status.OK) == Status.OK


@pytest.mark.parametrize(("value", "status"), [(1, Status.OK), (np.inf, Status.OVERFLOW), (np.nan, Status.OVERFLOW)])
def test_all_finite(value, status):
    assert require_finite({"a": jnp.ones(3), "b": jnp.array([0.0, value])}) == status


def test_a_failed_member_is_nan_to_second_order():
    np.testing.assert_array_equal(squares(3.0), [9, np.nan])
    for derivative in (jax.jacfwd, jax.jacrev):
        np.testing.assert_array_equal(derivative(squares)(3.0), [6, np.nan])
    np.testing.assert_array_equal(jax.jacfwd(jax.jacfwd(squares))(3.0), [2, np.nan])


def test_a_failed_member_spoils_a_shared_gradient_unless_it_is_masked():
    assert jax.grad(lambda shared: jnp.where(OK, squares(shared), 0).sum())(3.0) == 6
    assert np.isnan(jax.grad(lambda shared: squares(shared).sum())(3.0))


def test_values_can_be_kept_without_their_derivatives():
    value, rate = jax.value_and_grad(lambda x: nan_unless(False, x, keep_values=True))(3.0)
    assert value == 3 and np.isnan(rate)


def test_replaced_input_still_hears_of_a_failure():
    assert valid_or(False, np.nan, 1.0) == 1
    assert np.isnan(jax.grad(lambda x: nan_unless(False, valid_or(False, x, 1.0)))(3.0))


def test_invalid_cells_become_zero():
    assert zero_if_invalid(jnp.array([2.0, np.nan, -np.inf, 1e30])).tolist() == [2, 0, 0, 0]
