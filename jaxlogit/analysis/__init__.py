"""The public functions. Each checks its arguments on the host, and runs a compiled kernel from the same file."""
