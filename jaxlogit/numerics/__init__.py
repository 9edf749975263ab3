"""Solvers, derivative rules, quadrature and status codes. Nothing here knows any statistics."""
