"""The screening, by which the default estimator `robust()` chooses the rows that it fits. See docs/default.md.

It drops a few rows with wild values without any test. It drops many only on strong evidence that they contradict the
rest. Start with `rule`, which defines the terms and runs the steps.

- `gaps` finds where a tail of values breaks off, and `columns` applies that to each column.
- `core` estimates the location and scatter of the central rows.
- `pilot` finds, for a lasso, the directions in which a row can do harm.
- `trimming` fits nested sets of rows and chooses one by its `harm`.
- `selection` holds that choice as a region of x.
"""
