"""Running a formula's code: the functions that it may call, and the materializer that calls them.

The formulaic library does the work, and this file adapts it in two places. `formula_functions` adds a few of R's
functions, and makes formulaic's own cope with missing values and with columns that were converted to floats.
`Materializer`, which evaluates the factors and builds the model matrix, is mended where formulaic would silently give
new data another meaning than the training data had.
"""

import re
from collections.abc import Callable, Container, Sequence
from typing import Any, override

import numpy as np

from ..host.cells import floats, listing, quoted
from ..numerics.status import FitError
from .libraries import formulaic, pd

# formulaic's own functions, by name.
BUILT_IN = formulaic.transforms.TRANSFORMS
# Those among them that learn a centre, a scale or knots from the training data, and keep them for new data.
STATEFUL = {"scale", "center", "standardize", "poly", "bs", "cr", "cs", "cc"}

# Matches a string literal, or else a name in backticks. So backticks inside a string are passed over.
_STRING_OR_BACKTICKED = re.compile(r"""("[^"]*"|'[^']*')|`(?P<name>[^`]*)`""")


def _ignoring_missing(transform: Callable[..., Any]) -> Callable[..., Any]:
    """Adapt a stateful transform, so that it learns only from the values that are not missing."""

    @formulaic.transforms.stateful_transform
    def adapted(data: Any, *args: Any, _state: Any = None, **options: Any) -> Any:
        values = floats(data, str(getattr(data, "name", "A transformed column")))
        # formulaic passes a dict as `_state`. It is empty in training, and afterwards holds what was learned.
        if not _state and np.isnan(values).any():
            transform(values[~np.isnan(values)], *args, _state=_state, **options)  # This call only fills `_state`.
        return transform(values, *args, _state=_state, **options)

    return adapted


def _identity(values: Any) -> Any:
    """Serve as `I()`. It returns its argument, but durations become seconds, and dates seconds since 1970."""
    if isinstance(values, pd.Series) and values.dtype.kind in "Mm":
        return pd.Series(floats(values, "I()"), values.index)
    return values


_FUNCTIONS = {
    "offset": lambda values: floats(values, "An offset"),  # `encoding.py` takes these columns out of the design.
    "cbind": lambda *columns: np.column_stack(columns),
    "sqrt": np.sqrt,
    "log1p": np.log1p,
    "I": _identity,
    **{name: _ignoring_missing(BUILT_IN[name]) for name in STATEFUL},
}


def formula_functions(integer_columns: Container[Any]) -> dict[str, Any]:
    """Return, by name, the functions that add to formulaic's own or replace them.

    Args:
        integer_columns: The names of the columns that were given as integers, and have been converted to floats.
    """

    def categorical(data: Any, *args: Any, **options: Any) -> Any:
        was_integer = getattr(data, "name", None) in integer_columns and data.dtype == float
        if was_integer and not (data % 1).any():  # New data may hold fractions. Missing values do not count.
            data = data.astype("Int64").astype(object).where(data.notna(), None)  # Levels print as 2, not 2.0.
        values = BUILT_IN["C"](data, *args, **options)
        values.__formulaic_metadata__.encoder.levels = options.get("levels")  # For `Materializer` to check them.
        return values

    return _FUNCTIONS | {"C": categorical}


class Materializer(formulaic.materializers.PandasMaterializer):
    """Turns a formula and a frame into a model matrix. Use a new one for each evaluation."""

    @override
    def _evaluate(self, expr: str, metadata: Any, spec: Any) -> Any:
        """Evaluate a factor's code, after giving each name in backticks a fixed identifier of its own.

        formulaic's identifiers are random for a name that appears twice, and equal for names that differ only in
        punctuation. It keeps what a transform has learned under them, so new data would get another centre or scale.
        """

        def identifier(match: re.Match[str]) -> str:
            name = match["name"]
            if name is None or name not in self.layered_context:
                return match[0]
            alias = f"_column_{name.encode().hex()}"
            self.layered_context[alias] = self.layered_context[name]
            return f" {alias} "

        return super()._evaluate(_STRING_OR_BACKTICKED.sub(identifier, expr).strip(), metadata, spec)

    @override
    def _encode_evaled_factor(
        self, factor: Any, spec: Any, drop_rows: Sequence[int], reduced_rank: bool = False
    ) -> Any:
        """Encode a factor, but refuse an unknown level. formulaic only warns, and takes it for the reference level."""
        listed = getattr(factor.metadata.encoder, "levels", None)  # From `C(x, levels=...)`; see `formula_functions`.
        _, state = spec.encoder_state.get(factor.expr, (None, {}))
        learned = state.get("categories")  # From the training data, if these are new data.
        known = listed if learned is None else learned
        if known is not None:
            values = np.delete(np.asarray(factor.values.__wrapped__, object), drop_rows)
            if unseen := [level for level in pd.unique(values) if level not in set(known)]:
                remedy = (
                    "List them in levels= too."
                    if learned is None
                    else f"In its data, {factor.expr} has {listing(known)}."
                )
                raise FitError(f"The fit never saw the levels {quoted(unseen)}. {remedy}")
        return super()._encode_evaled_factor(factor, spec, drop_rows, reduced_rank)
