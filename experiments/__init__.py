"""The figures, tables and benchmarks, through the public API of jaxlogit."""
