"""Quadrature rules, which turn a law of x into nodes and probabilities that suit one integrand.

A rule splits each axis into panels at the places where the integrand jumps or bends, and puts Gauss-Legendre nodes in
each panel. The nodes are smooth functions of those places, so autodiff sees the kinks of a loss and the edge of an
ellipsoid move.

`rules.py` chooses among the general rules in `score_line.py`, `cylinder.py`, `box.py` and `grid.py`. Those are built
from the one-dimensional rule in `axis.py` and the coordinates in `frame.py`. `ellipse.py` has smaller rules for the
normal model, `lattice.py` has a rough rule for searches, and `tails.py` detects an integral that does not exist.

More than two classes have their own rule in `rays.py`, and their error rate in `regions.py`.
"""
