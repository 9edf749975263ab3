"""Tests of average marginal effects through transforms, interactions, factors and jumps."""

import numpy as np
import pandas as pd
import pytest
from support import close
from survey import FRAME, ml

pytestmark = pytest.mark.xdist_group("regress")


def test_marginal_effects_go_through_transforms_and_interactions():
    result = ml("y ~ x * g + log(z)", weights="n")
    effects = result.marginal_effects()
    b = result.params
    mu = result.predict().probability
    assert effects.index.tolist() == ["x", "g[T.b]", "g[T.c]", "z"]

    def mean(values):
        return np.average(values, weights=FRAME.n)

    slope = b.x + (FRAME.g == "b") * b["x:g[T.b]"] + (FRAME.g == "c") * b["x:g[T.c]"]
    levels = [mean(result.predict(FRAME.assign(g=level)).probability) for level in "abc"]
    want = [mean(mu * (1 - mu) * slope), levels[1] - levels[0], levels[2] - levels[0]]
    close(effects.estimate, [*want, mean(mu * (1 - mu) * b["log(z)"] / FRAME.z)], 1e-7)

    Z = np.column_stack([np.ones(len(mu)), result.sample.X])
    gradient = (FRAME.n * mu * (1 - mu) * (1 - 2 * mu) * b["log(z)"] / FRAME.z) @ Z / FRAME.n.sum()
    gradient[b.index.get_loc("log(z)")] += mean(mu * (1 - mu) / FRAME.z)
    close(effects.std_error.z / np.sqrt(gradient @ result.covariance() @ gradient), 1, 1e-6)


def test_equivalent_formulas_have_the_same_effects_and_a_jump_has_a_difference():
    formulas = "z + I(z**2) + I(z**3)", "bs(z, df=3)", "poly(z, 3)"
    first, *others = (ml(f"y ~ x + {terms}").marginal_effects("z") for terms in formulas)
    for other in others:
        close(other, first, 1e-6)
    frame = FRAME.assign(flag=FRAME.x > 0)
    result = ml("y ~ I(n > 20) + flag", frame)
    low, high = np.sort(FRAME.n)[[60, 180]]
    chances = [
        result.predict(frame.assign(**change)).probability.mean()
        for change in ({"n": low}, {"n": high}, {"flag": False}, {"flag": True})
    ]
    assert result.marginal_effects().index.tolist() == [f"n[{low} to {high}]", "flag"]
    close(result.marginal_effects().estimate, np.diff(chances)[::2], 1e-10)


def test_effects_cross_a_far_cut_and_follow_the_formulas_reference():
    frame = FRAME.assign(k=FRAME.n % 3)
    result = ml("y ~ I(n > 35) + I(k == 1) + C(g, contr.treatment('b'))", frame)
    effects = result.marginal_effects()
    assert effects.index.str[:2].tolist() == ["n[", "k[", "g[", "g["] and effects.index[2:].tolist() == [
        "g[T.a]",
        "g[T.c]",
    ]
    changes = [
        result.predict(frame.assign(**high)).probability - result.predict(frame.assign(**low)).probability
        for low, high in [({"n": 1}, {"n": 39}), ({"g": "b"}, {"g": "a"})]
    ]
    close(effects.estimate.iloc[[0, 2]], np.mean(changes, 1), 1e-10)
    assert (effects.std_error > 0).all()


def test_weights_are_copies_in_the_effect_of_a_jump():
    frame = FRAME.assign(w=np.where(FRAME.x > 0.3, 3, 1))[:120]
    formula = "y ~ x + I(x > 0.7)"
    counted = ml(formula, frame, weights="w")
    copied = ml(formula, frame.loc[frame.index.repeat(frame.w)])
    pd.testing.assert_frame_equal(counted.marginal_effects(), copied.marginal_effects())
