"""What an estimator is a functional of: weighted rows, the normal model, and their mixtures."""
