"""The distributions of labelled rows at which an estimator is evaluated, and how expectations under them are taken.

`base.py` defines the interface. A user's `Sample` enters compiled code as an `Empirical`. A `NormalModel`, a
`Population` and a `Contaminated` model have densities, which they integrate with the rules in `integrals/`.
"""
