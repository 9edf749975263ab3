"""The default choice of rows: set aside what is detached, then trim only as far as it pays."""
