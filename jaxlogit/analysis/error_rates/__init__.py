"""What an estimator does to the error rate of its rule: efficiency, worst cases and the diagnostic of influential rows.

`efficiency`, `worst_case` and `diagnostics` hold the public functions. `excess_error` computes what `efficiency`
compares, with the help of `axial` and `best_rule`.
"""
