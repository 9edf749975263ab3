"""Populations that the tests of several folders share."""

import numpy as np

import jaxlogit as jl
from jaxlogit.laws import Normal, StudentT

UNEQUAL = jl.Population(Normal(-1, 0.25), Normal(1, 1), 0.5)  # Normal classes with unequal variances.


def t_classes(df):
    """Return two equally likely classes in one column, with Student's t laws around −1 and 1."""
    return jl.Population(StudentT(df, -1, 1), StudentT(df, 1, 1))


def standard(p):
    """Return the standard normal law in p columns."""
    return Normal(np.zeros(p), np.eye(p))


def random_model(p, seed):
    """Return a normal model with correlated columns of unequal scales, and unequal priors."""
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(p, p)) * rng.uniform(0.1, 10, (p, 1))
    mu0 = rng.normal(size=p)
    mu1 = mu0 + A @ rng.normal(size=p) * 2 / p
    sigma = (A @ A.T + np.diag((A**2).sum(1)) / 4) / p
    return jl.NormalModel(mu0, mu1, sigma, rng.uniform(0.2, 0.8))
