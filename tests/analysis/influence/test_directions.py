"""Points, pairs and whole samples as directions of influence, when the labels are not 0 and 1."""

import numpy as np
import pytest
from support import close, logistic_data

import jaxlogit as jl


@pytest.mark.xdist_group("ml")
@pytest.mark.parametrize("codes", [(1, 2), (-1, 1)])
def test_the_codes_of_the_labels_change_nothing(codes):
    X, y = logistic_data()

    def second_derivatives(labels):
        sample = jl.Sample(X, labels)
        return [
            jl.influence(jl.ml(), sample, X, labels).second,
            jl.interaction(jl.ml(), sample, X, labels, X[::-1], labels[::-1]).second,
            jl.influence(jl.ml(), sample, jl.Sample(X[:9], labels[:9])).second,
        ]

    recoded = second_derivatives(np.where(y == 1, codes[1], codes[0]))
    for got, want in zip(recoded, second_derivatives(y), strict=True):
        close(got, want, 1e-12)
