"""Fitting an estimator to data or to a model, and the result.

`fitting` holds `fit` and `functional`, `kernel` their compiled part, and `result` the `Fit` that they return. `path`
fits at each of several lassos. `refits` runs many fits to one sample with different weights. `scatter` holds the public
scatter estimates, which need no labels. `boundaries` gives a fit's decision boundaries in the plane.
"""
