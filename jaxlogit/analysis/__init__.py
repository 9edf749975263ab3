"""What follows from an estimator: fits, standard errors, influence, and the tools built on them."""
