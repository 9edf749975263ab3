"""What an estimator does to the error rate: efficiency, worst cases and the diagnostic of influential rows."""
