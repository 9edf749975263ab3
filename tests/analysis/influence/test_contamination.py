"""Tests of contamination by a whole distribution or by two points, against differences of refits."""

import numpy as np
import pytest
from populations import UNEQUAL, t_classes
from support import close, logistic_data

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("any population")


def test_contamination_by_a_distribution_and_by_two_points():
    """From the definitions, with differences of the functional."""
    step = 1e-4
    a = ([-1.0], 1)
    b = ([2.0], 0)

    def at(distribution):
        return jl.functional(jl.ml(), distribution).params

    refits = [at(jl.mix(UNEQUAL, t_classes(3), k * step)) for k in range(4)]
    found = jl.influence(jl.ml(), UNEQUAL, t_classes(3))
    close(found.first, np.tensordot([-11, 18, -9, 2], refits, 1) / 6 / step, 1e-7)
    close(found.second, np.tensordot([2, -5, 4, -1], refits, 1) / step**2, 1e-4)

    def pair(first, second):
        return at(jl.mix(UNEQUAL, jl.Sample([a[0], b[0]], [1, 0], weights=[first, second]), first + second))

    h = 2e-6
    mixed = (pair(2 * h, 2 * h) - pair(2 * h, h) - pair(h, 2 * h) + pair(h, h)) / h**2
    close(jl.interaction(jl.ml(), UNEQUAL, *a, *b).second, mixed, 1e-3)
    close(jl.interaction(jl.ml(), UNEQUAL, *a, *a).second, jl.influence(jl.ml(), UNEQUAL, *a).second, 1e-10)


def test_one_sample_mixed_into_another():
    X, y = logistic_data()
    x, z = logistic_data(1, n=5)
    sample = jl.Sample(X, np.where(y, "b", "a"))
    other = jl.Sample(x, ["b"] * 5)
    want = jl.fit(np.vstack([X, x]), np.append(y, z**0), jl.ml(), weights=np.repeat([0.9, 2.4], [120, 5]))
    close(jl.functional(jl.ml(), jl.mix(sample, other, 0.1)).params, want.params, 1e-10)
    close(jl.influence(jl.ml(), sample, other).first, jl.influence(jl.ml(), sample, x, "b").first.mean(0), 1e-10)
