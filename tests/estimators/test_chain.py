"""Tests of estimators that are chains of stages, including a stage that the user writes."""

import jax
import pytest
from support import close, logistic_data

import jaxlogit as jl
from jaxlogit import extend

X, Y = logistic_data()


@pytest.mark.xdist_group("custom")
def test_a_chain_carries_the_first_stage_into_the_errors_of_the_second():
    """The mean of the fitted probabilities is the share of events, whatever the fit."""

    def psi(share, x, y, first):
        return share - jax.nn.sigmoid(first[0] + x @ first[1:])

    estimator = jl.chain(first=jl.ml(), second=jl.from_equations(psi, 0.5))
    fit = jl.fit(X, Y, estimator)
    close([fit.theta, jl.covariance(fit, X, Y)[0, 0]], [Y.mean(), Y.var() / 120], 1e-10)
    found = jl.influence(estimator, jl.Sample(X, Y), X, Y)
    close([found.first[:, 0], found.second[:, 0]], [Y - Y.mean(), 0 * Y], 1e-9)


class CarelessMeans(extend.Stage):
    def search(self, task):
        return extend.Found(task.rows.X.mean(0), task.status)  # This forgets the weights, and so the padding.

    def equations(self, found, unknowns, earlier):
        return extend.Equations(unknowns, lambda rows: rows.weights @ (rows.X - unknowns))


@pytest.mark.xdist_group("stages")
def test_a_search_that_misses_the_root_is_taken_on_to_it():
    close(jl.fit(X + 5, Y, jl.chain(means=CarelessMeans())).theta, X.mean(0) + 5, 1e-12)


@pytest.mark.xdist_group("stages")
def test_a_fit_reports_only_the_rows_that_its_last_stage_lost():
    assert jl.fit(X, Y, jl.chain(first=jl.wml(cutoff=0.8), fit=jl.ml())).kept.all()
