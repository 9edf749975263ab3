"""Tests of hypotheses that are written as text, such as `x = z` or the name of a term."""

import pytest
from support import close
from survey import ml

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("regress")


def test_linear_hypotheses():
    result = ml()
    same = ml("y ~ I(x + z) + g")
    close(result.wald_test("x = z")[:3], result.compare(same)[:3], 1e-9)
    close(result.objective_test("x == z").statistic, same.deviance - result.deviance, 1e-8)
    close(
        result.wald_test("(2 * x - 1) / 2 = -1e-1").statistic,
        ((result.params.x - 0.4) / result.std_errors.x) ** 2,
        1e-10,
    )
    close(result.wald_test("g[T.b] = `g[T.c]` = 0", "g[T.b]")[:3], result.wald_test("g")[:3], 1e-10)
    for text, message in {"x * z = 1": "linear equation", "q = 0": "Name one", "x = 1, x = 2": "contradict"}.items():
        with pytest.raises(jl.FitError, match=message):
            result.wald_test(text)


def test_a_term_is_tested_as_the_formula_spells_it():
    result = ml('y ~ x*z + I(x**2) + I(g=="a")')
    for typed, name in {"I(x**2)": "I(x ** 2)", "z : x": "x:z", 'I(g=="a")': "I(g == 'a')"}.items():
        close(result.wald_test(typed).statistic, result.tidy().z[name] ** 2, 1e-9)
    assert result.wald_test("I(x**2) = x") == result.wald_test("I(x ** 2) = x")
