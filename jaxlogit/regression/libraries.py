"""The optional libraries that formulas need.

The other files of this package import them from here, so that a missing one gives a single message, which names the
extra to install.
"""

from ..extras import requiring_extra

with requiring_extra("formula", "formulaic narwhals pandas"):
    import formulaic
    import narwhals
    import pandas as pd

__all__ = ["formulaic", "narwhals", "pd"]
