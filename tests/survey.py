"""A synthetic clustered survey of 240 rows, with what R computes from it.

The response is y, or s successes out of n trials. The covariates are the numbers x and z and the factor g. The column
site names the clusters, and w holds sampling weights.
"""

import pandas as pd
from support import DATA, reference

import jaxlogit as jl

FRAME = pd.read_csv(DATA / "report.csv")
R = reference("report")
FULL = "y ~ x + z + g"


def ml(formula=FULL, frame=FRAME, **options):
    """Fit a formula by maximum likelihood."""
    return jl.regress(formula, frame, jl.ml(), **options)


def in_rs_order(table):
    """Put the coefficients of the full formula in the order in which R lists them."""
    return table.loc[["Intercept", "x", "z", "g[T.b]", "g[T.c]"]]


def measures(result):
    """List a regression's measures of fit in the order of `R["measures"]`."""
    return [result.log_likelihood, result.deviance, result.null_deviance, result.aic, result.bic]
