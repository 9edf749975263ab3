"""Warnings that point to the user's line, however deep in the package they arise."""

import inspect
import warnings
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame is not None and Path(frame.f_code.co_filename).is_relative_to(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
