"""Fits and functionals, and their results."""
