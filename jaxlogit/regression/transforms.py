"""The functions that a formula may call: a few of R's, and formulaic's own adapted to typed, incomplete columns."""

from collections.abc import Callable, Container
from typing import Any

import numpy as np

from ..host.cells import floats
from .libraries import formulaic, pd

BUILT_IN = formulaic.transforms.TRANSFORMS
STATEFUL = {"scale", "center", "standardize", "poly", "bs", "cr", "cs", "cc"}


def _learning_from_present(transform: Callable[..., Any]) -> Callable[..., Any]:
    """A transform that takes its centre, scale or knots from the values that are not missing."""

    @formulaic.transforms.stateful_transform
    def adapted(data: Any, *args: Any, _state: Any = None, **options: Any) -> Any:
        values = floats(data, str(getattr(data, "name", "A transformed column")))
        if not _state and np.isnan(values).any():
            transform(values[~np.isnan(values)], *args, _state=_state, **options)
        return transform(values, *args, _state=_state, **options)

    return adapted


def _identity(values: Any) -> Any:
    times = isinstance(values, pd.Series) and values.dtype.kind in "Mm"
    return pd.Series(floats(values, "I()"), values.index) if times else values


_FUNCTIONS = {
    "offset": lambda values: floats(values, "An offset"),
    "cbind": lambda *columns: np.column_stack(columns),
    "sqrt": np.sqrt,
    "log1p": np.log1p,
    "I": _identity,
} | {name: _learning_from_present(BUILT_IN[name]) for name in STATEFUL}


def functions(integers: Container[Any]) -> dict[str, Any]:
    """All of them, for a frame in which the columns `integers` were widened to floats."""

    def factor(data: Any, *args: Any, **options: Any) -> Any:
        if getattr(data, "name", None) in integers and data.dtype == float and not (data % 1).any():
            data = data.astype("Int64").astype(object).where(data.notna(), None)  # Levels print as 2, not 2.0.
        values = BUILT_IN["C"](data, *args, **options)
        values.__formulaic_metadata__.encoder.levels = options.get("levels")  # For `Materializer` to check them.
        return values

    return _FUNCTIONS | {"C": factor}
