"""What deleting rows does to a fit.

`leave_one_out` and `fragility` hold the public functions. `steps` predicts the effect of one deletion without a refit,
and `choice` corrects that prediction where the deletion changes which of the other rows are kept.
"""
