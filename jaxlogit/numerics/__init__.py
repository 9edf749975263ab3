"""Numerical tools for the rest of the package: solvers, derivative rules, quadrature and sums over rows.

The algorithms here do not depend on any estimator or distribution. The status codes in `status.py` are defined here
too, since the solvers return them, and their messages do name estimators as remedies.
"""
