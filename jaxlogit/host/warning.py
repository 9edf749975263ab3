"""Warnings that point to the user's line, however deep in the package they arise."""

import os
import warnings
from pathlib import Path

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"  # The separator keeps a neighbour such as jaxlogit_demo.py out.


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    warnings.warn(message, category, skip_file_prefixes=(_PACKAGE,))
