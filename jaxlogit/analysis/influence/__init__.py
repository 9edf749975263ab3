"""Contaminated distributions, and the first two derivatives of a result in the share of contamination."""
