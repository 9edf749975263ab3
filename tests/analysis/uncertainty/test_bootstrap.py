"""Tests of the bootstrap: its standard errors, its count of failed fits, and its progress bar."""

import numpy as np
import pytest
from support import close, logistic_data
from survey import FRAME, ml

import jaxlogit as jl


@pytest.mark.xdist_group("research")
def test_the_bootstrap_counts_its_failures():
    X, y = logistic_data()
    draws = jl.bootstrap(jl.ml(), jl.Sample(X, y), 400)
    assert draws.failed == 0
    close(draws.std_errors / np.sqrt(np.diag(jl.covariance(jl.fit(X, y, jl.ml()), X, y))), np.ones(3), 0.25)
    barely = np.where(np.arange(120) < 2, X[:, 0] < 0, X[:, 0] > 0)
    assert 5 < jl.bootstrap(jl.ml(), jl.Sample(X, barely), 100).failed < 70


@pytest.mark.xdist_group("research")
def test_refits_show_progress_on_request(capsys):
    sample = jl.Sample(*logistic_data())
    quiet = jl.bootstrap(jl.ml(), sample, 100)
    assert not capsys.readouterr().err
    close(jl.bootstrap(jl.ml(), sample, 100, progress=True).params, quiet.params, 0)
    assert "100/100" in capsys.readouterr().err


@pytest.mark.xdist_group("regress")
def test_the_bootstrap_draws_whole_clusters_and_keeps_sampling_weights():
    copies = FRAME.loc[FRAME.index[:80].repeat(3)].assign(site=np.arange(240) // 3)
    for result in (ml("y ~ x + z", copies, cluster="site"), ml("y ~ x + z", sampling_weights="w")):
        close(result.bootstrap(500).table.std_error / result.std_errors, np.ones(3), 0.2)
