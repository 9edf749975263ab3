"""Tests that ordinary arrays, frames and labels are accepted, and that an error names what is wrong with others."""

import copy

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import MODEL, close, logistic_data, newton_in_numpy

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("ml")

X, Y = logistic_data()


@pytest.mark.parametrize("labels", [(0, 1), (-1, 1), (False, True), ("no", "yes"), (2.5, 7.0)])
@pytest.mark.parametrize("container", [list, np.array, pd.Series, pl.Series])
def test_any_two_labels(labels, container):
    fit = jl.fit(X.tolist(), container([labels[int(y)] for y in Y]), jl.ml())
    close(fit.params, newton_in_numpy(X, Y), 1e-10)
    assert fit.event == labels[1]
    assert fit.predict([[9, -9], [-9, 9]]).tolist() == [labels[1], labels[0]]


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_are_matched_by_name(library):
    counts = (10 * X[:, 0]).astype(int)
    flags = X[:, 1] > 0
    frame = library.DataFrame({"count": counts, "flag": flags})
    fit = jl.fit(frame, Y, jl.ml())
    close(fit.params, newton_in_numpy(np.column_stack([counts, flags]), Y), 1e-10)
    close(fit.predict_proba(frame[["flag", "count"]]), 1 / (1 + np.exp(-fit.decision_function(frame))), 1e-12)
    with pytest.raises(jl.FitError, match="lacks the columns flag"):
        fit.predict(frame[["count"]])


def test_dates_and_a_single_column():
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta((1e5 * X[:, 0]).round(), unit="s")
    close(
        jl.fit(pd.DataFrame({"when": dates, "b": X[:, 1]}), Y, jl.ml()).coef * [1e5, 1], newton_in_numpy(X, Y)[1:], 1e-4
    )
    fit = jl.fit(X[:, 0], Y, jl.ml())
    close(fit.params, newton_in_numpy(X[:, 0], Y), 1e-10)
    assert fit.predict_proba(X[:, 0]).shape == Y.shape


def test_padding_trips_no_nan_check():
    with jax.debug_nans(True):
        assert np.isfinite(jl.influence(jl.ml(), jl.Sample(X, Y + 1), X[:2], [1, 2]).second).all()


def test_text_labels_in_influence():
    sample = jl.Sample(X, np.where(Y, "b", "a"))
    close(
        jl.influence(jl.ml(), sample, X[:2], ["b", "a"]).first,
        jl.influence(jl.ml(), jl.Sample(X, Y), X[:2], [1, 0]).first,
        1e-12,
    )
    with pytest.raises(jl.FitError, match="must be a or b"):
        jl.influence(jl.ml(), sample, X[0], "c")


BAD = {
    "one value for each of the 120 rows": lambda: jl.fit(X, Y[1:]),
    r"weights must have one value": lambda: jl.fit(X, Y, weights=[1, 2]),
    r"shape \(rows, columns\)": lambda: jl.fit(X[None], Y),
    "Column t must .* row 0 holds 'text'": lambda: jl.fit(pd.DataFrame({"a": X[:, 0], "t": "text"}), Y),
    "real numbers": lambda: jl.fit(X + 1j, Y),
    "another type in rows 3": lambda: jl.fit(X, [None if i == 3 else "ab"[int(y)] for i, y in enumerate(Y)]),
    "labels are missing or non-finite in rows 0": lambda: jl.fit(X, np.append(np.nan, Y[1:]), jl.ml()),
    "non-finite.* at rows 0": lambda: jl.fit(np.ma.masked_values(X, X[0, 0]), Y, jl.ml()),
    "Every weight is zero": lambda: jl.fit(X, Y, jl.ml(), weights=0 * Y),
    "Expected an estimator": lambda: jl.fit(X, Y, jl.ml),
    "distance_columns": lambda: jl.fit(X, Y, distance_columns=["nope"]),
    "no offset": lambda: jl.fit(X, Y, jl.lda(), offset=Y),
    "limited to 1000 columns": lambda: jl.fit(np.ones((4, 1001)), [0, 1, 0, 1]),
    "limited to 10000 columns": lambda: jl.fit(np.ones((4, 10001)), [0, 1, 0, 1], jl.ml()),
    "not the data": lambda: jl.covariance(jl.fit(X, Y, jl.ml()), X, 1 - Y, kind="sandwich"),
    "positive definite": lambda: jl.NormalModel([0, 0], [1, 0], [[1, 2], [2, 1]]),
    "means are equal": lambda: jl.NormalModel.canonical(delta=0),
    "prior1": lambda: jl.NormalModel([0], [1], [[1]], 1.0),
    "must have shapes": lambda: jl.NormalModel([0, 0], [1], np.eye(2)),
    "eps": lambda: jl.contaminate(MODEL, [0, 0], 1, 1.5),
    r"shape \(\.\.\., 2\)": lambda: jl.influence(jl.ml(), MODEL, np.zeros((4, 3)), 1),
    "broadcast": lambda: jl.influence(jl.ml(), MODEL, np.zeros((4, 2)), [0, 1, 1]),
    "must be 0 or 1": lambda: jl.influence(jl.ml(), MODEL, [0, 0], 2),
    "must be finite": lambda: jl.influence(jl.ml(), MODEL, [np.nan, 0], 1),
    "intercept first": lambda: MODEL.error_rate([1, 2]),
    r"c must be a number in \(0, inf\)": lambda: jl.by(0),
    "breakdown": lambda: jl.wml(breakdown=0.6),
    "cutoff": lambda: jl.robust(cutoff=97.5),
    "ridge": lambda: jl.ml(ridge=-1),
    "alpha": lambda: jl.mcd(0.2),
    "width": lambda: jl.taper(3, 2),
    "centres": lambda: jl.leverage(centres="both"),
    "breakdown has no effect": lambda: jl.wby(breakdown=0.4, scatter=jl.mcd()),
    "cutoff has no effect": lambda: jl.leverage(jl.box(), cutoff=0.9),
    "start has no effect": lambda: jl.by(leverage=jl.leverage(), start=jl.leverage()),
    "nominal has no effect": lambda: jl.mcd(reweight=False, nominal=False),
    "cannot be row counts": lambda: jl.fit(X, Y, jl.lda(), weights=np.full(120, 1 / 120)),
    "Scale the weights": lambda: jl.covariance(jl.fit(X, Y, jl.ml(), weights=np.full(120, 1 / 120)), X, Y),
    "no closed form": lambda: jl.closed_form.params_if(jl.mallows(), MODEL, [0, 0], 1),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_named(message):
    with pytest.raises(jl.FitError, match=message):
        BAD[message]()


def test_the_standard_library_replaces_fields():
    model = jl.NormalModel.canonical()
    weights = 1.0 + np.arange(120) % 3
    assert copy.replace(model, prior1=0.3).prior1 == 0.3 and model.prior1 == 0.5
    weighted = copy.replace(jl.Sample(X, Y), weights=weights)
    close(jl.functional(jl.ml(), weighted).params, newton_in_numpy(X, Y, weights), 1e-9)
    with pytest.raises(TypeError, match="NormalModel has no field 'prior'"):
        copy.replace(model, prior=0.3)
