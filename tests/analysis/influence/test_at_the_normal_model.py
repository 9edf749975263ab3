"""Tests of IF and IF2 at the normal model, against independent integrals and derivatives of refits."""

import jax
import numpy as np
import pytest
from populations import random_model
from support import MODEL, close, reference, traces

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("population")

REFERENCE = reference("population")


def check_against_reference(key, name):
    case = REFERENCE[key]
    estimator = getattr(jl, name)()
    model = jl.NormalModel(*case["model"])
    want = case[name]
    close(jl.functional(estimator, model).params, model.params, 1e-9)
    of_params = jl.influence(estimator, model, case["x"], case["y"])
    of_rate = jl.influence(estimator, model, case["x"], case["y"], of=model.error_rate)
    close(of_params.first, want["IF"], 1e-8)
    close(of_rate.first, np.zeros(len(case["y"])), 1e-8)
    close(of_rate.second, want["IF2"], 1e-8)
    if name in ("by", "wby"):  # A twin's error rate is not known to have no slope, so it takes the long way.
        twin = jl.NormalModel(*case["model"])
        close(jl.influence(estimator, model, case["x"], case["y"], of=twin.error_rate).second, want["IF2"], 1e-8)
    close(jl.closed_form.params_if(estimator, model, case["x"], case["y"]), want["IF"], 1e-8)
    if "d2gamma" in want:
        close(of_params.second, want["d2gamma"], 1e-7)


@pytest.mark.parametrize(
    ("key", "name"),
    [("p1", "wml"), *((key, name) for key in ("p2", "p3") for name in ("ml", "by", "wml", "wby", "lda"))],
)
def test_influence(key, name):
    check_against_reference(key, name)


@pytest.mark.parametrize("case", REFERENCE["contaminated"])
def test_finite_contamination_and_the_moving_cutoff(case):
    estimator = getattr(jl, case["estimator"])()
    model = jl.NormalModel(*REFERENCE[case["model"]]["model"])
    for eps, want in case["exact"]:
        close(jl.functional(estimator, jl.contaminate(model, case["x"], case["y"], eps)).params, want, 1e-7)
    close(jl.influence(estimator, model, case["x"], case["y"]).second, case["d2gamma"], 1e-6)


def test_the_engine_equals_the_nested_derivative_of_the_refit():
    def risk(eps):
        return MODEL.error_rate(jl.functional(jl.by(), jl.contaminate(MODEL, [-1.0, 0.5], 1, eps)).params)

    with jax.enable_x64(True):
        nested = jax.jit(jax.grad(jax.grad(risk)))(0.0)
    close(nested, jl.influence(jl.by(), MODEL, [-1.0, 0.5], 1, of=MODEL.error_rate).second, 1e-9)


def test_influence_at_a_contaminated_model_is_the_derivative_of_a_second_point():
    at = jl.contaminate(MODEL, [-1.5, 1.0], 1, 0.05)
    x = [0.5, -1.2]
    none, once, twice = (jl.functional(jl.wml(), jl.contaminate(at, x, 0, eps)).params for eps in (0, 1e-5, 2e-5))
    close(jl.influence(jl.wml(), at, x, 0).first, (4 * once - 3 * none - twice) / 2e-5, 1e-6)


def test_new_models_constants_and_labels_trace_nothing():
    def surface(model, c, points, y):
        return jl.influence(jl.wby(c, cutoff=0.9 + c / 100), model, np.ones((points, 2)), y, of=model.error_rate)

    surface(MODEL, 0.5, 12, np.ones(12))
    with traces() as events:
        surface(random_model(2, 0), 2, 100, 1)
    assert not events
