"""Robust estimators of location and scatter, which give the distances by which other estimators weight their rows.

- `methods`, `subsets` and `fixed` define the estimators.
- `search` finds an estimate. It uses `subsample` to compare starts, and `iteration` and `moments` to improve them.
- `estimate` writes the equations that an estimate solves, from which its derivatives come.
- `stage` makes all that one step of an estimator.
"""
