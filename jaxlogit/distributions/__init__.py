"""What an estimator is a functional of. Only this package knows how to integrate."""
