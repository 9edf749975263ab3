"""The optional libraries that formulas need."""

from ..extras import requiring_extra

with requiring_extra("formula", "formulaic narwhals pandas"):
    import formulaic
    import narwhals
    import pandas as pd

__all__ = ["formulaic", "narwhals", "pd"]
