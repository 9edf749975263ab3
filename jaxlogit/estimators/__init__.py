"""Losses, scatter estimators, leverage rules, and the estimators that they compose."""
