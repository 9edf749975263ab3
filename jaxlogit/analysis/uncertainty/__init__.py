"""Covariances, the bootstrap, and degrees of freedom with clusters."""
