"""Tests of the coefficients and standard errors of the named estimators against R, on the papers' data."""

import numpy as np
import pytest
from support import close, grouped, reference

import jaxlogit as jl

pytestmark = pytest.mark.filterwarnings("ignore::jaxlogit.RejectionWarning")

REFERENCE = reference("papers")
DATA = {"vaso": jl.datasets.vaso(), "leuk": jl.datasets.leukemia()}


@pytest.mark.parametrize("name", grouped("ml", "by", "wml", "wby", "mqle"))
@pytest.mark.parametrize("key", DATA)
def test_coefficients_and_standard_errors(key, name):
    fit = jl.fit(*DATA[key], getattr(jl, name)())
    want = REFERENCE[key][name]
    close(fit.params, want["coef"], 1e-7)
    if name == "mqle":  # R centres the scores by their pooled mean, and we centre each row's.
        close(np.sqrt(np.diag(jl.covariance(fit, *DATA[key], kind="model"))) / want["se"], np.ones(3), 0.1)
    else:
        close(np.sqrt(np.diag(jl.covariance(fit, *DATA[key]))), want["se"], 1e-6)


@pytest.mark.xdist_group("lda")
def test_lda():
    close(jl.fit(*DATA["vaso"], jl.lda()).params, REFERENCE["vaso"]["lda"]["coef"], 1e-9)


def scatter_behind(X, d2):
    """The location and scatter that give these squared distances."""
    a, b = X.T
    rows = d2 < np.inf
    terms = np.column_stack([a * a, 2 * a * b, b * b, -2 * a, -2 * b, a**0])
    q = np.linalg.lstsq(terms[rows], d2[rows], rcond=None)[0]
    scatter = np.linalg.inv([[q[0], q[1]], [q[1], q[2]]])
    return jl.fixed_scatter(scatter @ q[3:5], scatter)


def test_mallows_and_cubif_given_the_distances_of_r():
    X, y = DATA["vaso"]
    want = REFERENCE["vaso"]
    weights = np.array(want["mallows"]["x_weights"])
    mallows = jl.mallows(scatter=scatter_behind(X, np.where(weights > 0, 128 * (1 - np.cbrt(weights)), np.inf)))
    cubif = jl.cubif(scatter=scatter_behind(X, (2 / np.array(want["cubif"]["clip_bounds"])) ** 2))
    for estimator, values, key in ((mallows, want["mallows"], "se"), (cubif, want["cubif"], "se_two_column_response")):
        fit = jl.fit(X, y, estimator)
        close(fit.params, values["coef"], 1e-6)
        close(np.sqrt(np.diag(jl.covariance(fit, X, y, kind="model"))), values[key], 1e-4)
