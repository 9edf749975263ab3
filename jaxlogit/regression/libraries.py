"""The optional libraries that formulas need."""

from ..extras import needing

with needing("formula", "formulaic narwhals pandas"):
    import formulaic
    import narwhals
    import pandas as pd

__all__ = ["formulaic", "narwhals", "pd"]
