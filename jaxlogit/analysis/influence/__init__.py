"""Contaminated distributions, and the first two derivatives of a result in the share of contamination.

`functions` and `contamination` hold the public functions. `expansion` gives the formulas, and is the way in to their
two implementations, `dense` and `wide`. `system` holds what those two share.
"""
