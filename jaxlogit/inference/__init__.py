"""Tests, intervals and measures of fit for one fit to data.

This code runs on the host in NumPy, and calls compiled kernels only for covariances, refits and gradients. It knows
nothing of data frames: `jaxlogit.regression` attaches the names and makes the tables. Start at `estimates.py`.
"""
