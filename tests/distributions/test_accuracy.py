"""Tests that an integral which is not exact comes with a truthful estimate of its error."""

import warnings

import jax
import numpy as np
import pytest
from populations import standard
from support import MODEL

import jaxlogit as jl
from jaxlogit.laws import Mixture, Normal


@pytest.mark.xdist_group("any population")
def test_many_columns_come_with_an_estimate_of_their_error():
    """These laws are the normal model, but are not known to be, so they get the general rule."""
    model = jl.NormalModel(np.zeros(4), [1.5, 0, 0.5, 0], np.eye(4) + 0.3, 0.4)
    x = [0.5, -1, 1, 0]
    population = jl.Population(Normal(model.mu0, model.sigma), Normal(model.mu1, model.sigma), 0.4)
    wide = jl.wml(scatter=jl.fixed_scatter([0.5, 0, 0, 0.3], np.diag([9.0, 12, 9, 10])))  # It keeps all but 1e-9.
    found = jl.influence(wide, population, x, 0, of=model.error_rate)
    want = jl.closed_form.error_rate_if2(jl.ml(), model, x, 0)
    assert abs(found.second / want - 1) < 1e-3 and 0 < found.error[1] < 3e-3 * want
    assert jl.influence(jl.ml(), population, x, 0).error is None  # One line is exact at any p.


@pytest.mark.xdist_group("any population")
def test_a_sharp_function_is_noticed():
    def loss(theta, x, y):
        return (x[0] > -1.37) * jax.nn.softplus((1 - 2 * y) * (theta[0] + x @ theta[1:])) * (x[1] < 0.37)

    with pytest.warns(jl.AccuracyWarning):
        assert jl.influence(jl.from_objective(loss, np.zeros(3)), MODEL, [0, 0], 1).error[0].max() > 0.01


def test_a_trimmed_density_has_an_error_that_covers_a_large_sample():
    second = Mixture([Normal([3, 0], np.eye(2)), Normal([-5, 2], 4 * np.eye(2))], [0.8, 0.2])
    population = jl.Population(standard(2), second)
    with warnings.catch_warnings(action="ignore", category=jl.AccuracyWarning):
        limit = jl.functional(jl.robust(), population)
    large = [-4.292, 2.741, 0.021]  # The mean of the fits to four samples of a million rows.
    assert (np.abs(limit.params - large) < 2 * limit.error + 0.003).all() and limit.error.max() < 0.05
