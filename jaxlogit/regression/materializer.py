"""formulaic's evaluation of a formula, with two of its steps made safe."""

import re
from collections.abc import Sequence
from typing import Any, override

import numpy as np

from ..host.cells import listing, quoted
from ..numerics.status import FitError
from .libraries import formulaic, pd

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
