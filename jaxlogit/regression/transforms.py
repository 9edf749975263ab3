"""The functions that a formula may call: a few of R's, and formulaic's own adapted to typed, incomplete columns."""

import re
from collections.abc import Callable, Container, Sequence
from typing import Any, override

import numpy as np

from ..host.cells import floats, listing, quoted
from ..numerics.status import FitError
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


_TEXT_OR_NAME = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`""")


class Materializer(formulaic.materializers.PandasMaterializer):
    """Turns a formula and a frame into a model matrix. Each evaluation takes a new one."""

    @override
    def _evaluate(self, expr: str, metadata: Any, spec: Any) -> Any:
        """Give each name in backticks an identifier of its own.

        formulaic's are random for a name that appears twice, and equal for names that differ only in punctuation. It
        keeps what a transform has learned under them, so new data would get another centre or scale.
        """

        def identifier(found: re.Match[str]) -> str:
            if (name := found[2]) is None or name not in self.layered_context:
                return found[0]
            alias = f"_column_{name.encode().hex()}"
            self.layered_context[alias] = self.layered_context[name]
            return f" {alias} "

        return super()._evaluate(_TEXT_OR_NAME.sub(identifier, expr).strip(), metadata, spec)

    @override
    def _encode_evaled_factor(
        self, factor: Any, spec: Any, drop_rows: Sequence[int], reduced_rank: bool = False
    ) -> Any:
        """Refuse a level that is not known. formulaic only warns, and takes it for the reference level."""
        listed = getattr(factor.metadata.encoder, "levels", None)  # See `transforms.functions`.
        learned = spec.encoder_state.get(factor.expr, (None, {}))[1].get("categories")
        if (known := listed if learned is None else learned) is not None:
            values = np.delete(np.asarray(factor.values.__wrapped__, object), drop_rows)
            if unseen := [level for level in pd.unique(values) if level not in set(known)]:
                remedy = (
                    "List them in levels= too." if learned is None else f"In it, {factor.expr} has {listing(known)}."
                )
                raise FitError(f"The fit never saw the levels {quoted(unseen)}. {remedy}")
        return super()._encode_evaled_factor(factor, spec, drop_rows, reduced_rank)
