"""Minimisation of f(x) + Σ lassoⱼ·|xⱼ| for a smooth f, with exact zeros.

A *face* is a set of unknowns that may move, each on one side of zero, while all others stay at zero. On a face the
penalty is linear, so the problem is smooth there. An unknown whose lasso is 0 is *free*, and belongs to every face.

- `proximal` is the solver. Each of its steps goes towards the minimum of a quadratic model of f, plus the penalty.
- `quadratic` finds that minimum, by going from face to face.
- `hessians` solves the linear system of one face, with a matrix or without one.
"""
