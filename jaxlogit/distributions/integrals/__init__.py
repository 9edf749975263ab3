"""Quadrature rules.

Each is a smooth function of its breakpoints, so autodiff sees the kinks of a loss and the edge of an ellipsoid move.
"""
