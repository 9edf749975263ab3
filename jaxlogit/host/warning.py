"""Warnings that point to the user's line, however deep in the package they arise."""

import os
import warnings
from pathlib import Path

# The final separator keeps a neighbouring file such as jaxlogit_demo.py from counting as part of the package.
_PACKAGE_FOLDER = f"{Path(__file__).parents[1]}{os.sep}"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning at the innermost caller that is outside the package."""
    warnings.warn(message, category, skip_file_prefixes=(_PACKAGE_FOLDER,))
