"""Average marginal effects of a frame's variables, through whatever terms a formula makes of them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..inference.delta import AverageChange, DesignRows, linearised
from ..inference.estimates import Estimates
from ..numerics.status import FitError
from ..numerics.ties import differs
from . import syntax
from .libraries import pd
from .training import TrainingData

# A formula's code is NumPy's, so a slope is a central difference. This share of the spread leaves it ten digits.
_STEP = 1e-5
_SMOOTH = 1e-2  # A slope that changes by more, in standard errors, when the step is four times as long, is a jump.
_ROUNDING = 1e-10  # Of a sum of weights. Where a share is met exactly, it must not decide which value comes next.

type Effect = tuple[float, np.ndarray]  # With its gradient in the params.


class Effects:
    """Averages over the rows that the fit kept, under their weights."""

    def __init__(self, training: TrainingData, estimates: Estimates) -> None:
        training.require_own_rows()
        self._training, self._estimates, self._typed = training, estimates, training.encoder.training
        weights = (np.asarray(estimates.sample.weights) * estimates.fit.kept).reshape(-1, len(training.index)).sum(0)
        self._used = weights > 0
        self._positions, self._weights = training.positions[self._used], weights[self._used] / weights.sum()
        self._offset = training.given.get("offset", 0 * weights)[self._used]
        self._lagged = syntax.usage(training.encoder.spec.terms).lagged

    def _points(self, name: str, values: Any) -> DesignRows:
        """The rows of the design if the variable had these values."""
        frame = self._typed.frame.copy()
        frame[name] = values
        rows = self._training.encoder.encode(self._typed._replace(frame=frame))
        if not np.isin(self._positions, rows.positions).all():
            raise FitError(f"The formula has no value at some rows when {name} changes. Name the other variables.")
        found = np.searchsorted(rows.positions, self._positions)
        offset = self._offset + (0 if rows.offset is None else rows.offset[found])
        return DesignRows(rows.X.to_numpy()[found], offset)

    def _change(self, low: DesignRows, high: DesignRows, steps: Any = 1) -> Effect:
        change = AverageChange(self._estimates.fit.link, low, high, self._weights / steps)
        value, (gradient,) = linearised(change, self._estimates.params)
        return float(value), gradient

    def _everywhere(self, name: str, position: int) -> DesignRows:
        """With the value of one row in all rows."""
        column = self._typed.frame[name]
        return self._points(name, column.iloc[np.full(len(column), position)].array)

    def _slope(self, name: str, step: float) -> tuple[Effect, np.ndarray]:
        """Also which columns it moves."""
        values = self._typed.frame[name].to_numpy()
        used = values[self._positions]
        given = ~np.isnan(used)  # The formula may fill in missing values. The slope is that of the other rows.
        used = used[given]
        middle = np.median(used)
        spread = np.median(np.abs(used - middle)[differs(used, middle)])
        # A logarithm or a ratio bends on the scale of the value itself, if that has one sign.
        scale = np.clip(np.abs(values), step * spread, spread) if used.min() > 0 or used.max() < 0 else spread
        scale = np.maximum(step * scale, 1e3 * np.spacing(np.abs(values)))
        # A spline has no value beyond the data.
        ends = [np.clip(values + side * scale, np.nanmin(values), np.nanmax(values)) for side in (-1, 1)]
        low, high = (self._points(name, end) for end in ends)
        steps = np.nan_to_num(ends[1] - ends[0], nan=1)[self._positions] * self._weights[given].sum()
        return self._change(low, high, steps), (low.X != high.X).any(0)

    def _columns(self, name: str, *, alone: bool = False) -> np.ndarray:
        """Which columns the variable enters, or is `alone` in."""
        encoder = self._training.encoder
        uses = {str(term): syntax.usage([term]).names.intersection(encoder.reader.kinds) for term in encoder.spec.terms}
        terms = [term for term in encoder.terms if (uses[term] == {name} if alone else name in uses[term])]
        return np.isin(self._training.names, [column for term in terms for column in encoder.terms[term]])

    def of(self, name: str) -> Iterator[tuple[str, Effect]]:
        """The labelled effects of one variable. It has none if it is constant, or only in an offset."""
        kind, depends = self._training.encoder.reader.kinds[name], self._columns(name)
        values = self._typed.frame[name].iloc[self._positions].dropna().sort_values()  # Indexed by the rows' positions.
        distinct = values.drop_duplicates() if kind.levels else _distinct(values)
        if len(distinct) < 2 or not depends.any():
            return
        if kind.levels:
            yield from self._of_levels(name, distinct)
        elif len(distinct) == 2:
            yield name, self._change(*(self._everywhere(name, position) for position in distinct.index))
        elif kind.name == "time" or name in self._lagged:
            yield self._across(name, values, depends)
        else:
            slope, jumps = self._smooth_slope(name, depends)
            yield (name, slope) if slope else self._across(name, values, jumps)

    def _of_levels(self, name: str, levels: pd.Series) -> Iterator[tuple[str, Effect]]:
        """Against the formula's reference, which is the level that has no column of its own."""
        rows = self._training.rows.X.to_numpy()[np.searchsorted(self._training.positions, levels.index)]
        base = levels.index[rows[:, self._columns(name, alone=True)].any(1).argmin()]
        reference = self._everywhere(name, base)
        for position, level in levels.drop(base).items():
            yield f"{name}[T.{_shown(level)}]", self._change(reference, self._everywhere(name, position))

    def _smooth_slope(self, name: str, depends: np.ndarray) -> tuple[Effect | None, np.ndarray]:
        """The slope, or None and the columns that may jump."""
        try:
            ((slope, gradient), moved), ((coarse, _), _) = (self._slope(name, step) for step in (_STEP, 4 * _STEP))
        except FitError:  # A value between those of the data is a level that the fit never saw.
            return None, depends
        # A column can be zero in all the rows kept.
        given = self._typed.frame[name].notna().to_numpy()[self._training.positions]
        flat = depends & ~moved & self._training.rows.X.to_numpy()[self._used & given].any(0)
        if flat.any():
            return None, flat
        steady = abs(coarse - slope) <= _SMOOTH * self._estimates.errors_of(gradient[None])[0]
        return ((slope, gradient) if steady else None), depends

    def _quantiles(self, values: pd.Series, shares: list[float]) -> pd.Series:
        """The first of the sorted `values` beyond each share of their weight."""
        cumulative = self._weights[np.searchsorted(self._positions, values.index)].cumsum()
        return values.iloc[np.searchsorted(cumulative / cumulative[-1], np.add(shares, _ROUNDING))]

    def _across(self, name: str, values: pd.Series, jumps: np.ndarray) -> tuple[str, Effect]:
        """From one quartile to the other; or if no jump lies between, from the middle of one side to the other's."""
        ends = self._quantiles(values, [0.25, 0.75])
        low, high = (self._everywhere(name, position) for position in ends.index)
        beyond = self._positions[(self._training.rows.X.to_numpy()[self._used] != low.X)[:, jumps].any(1)]
        if (low.X == high.X)[:, jumps].all() and values.index.isin(beyond).any():
            sides = [side for _, side in values.groupby(values.index.isin(beyond))]
            ends = pd.concat([self._quantiles(side, [0.5]) for side in sides]).sort_values()
            low, high = (self._everywhere(name, position) for position in ends.index)
        return f"{name}[{' to '.join(map(_shown, ends))}]", self._change(low, high)


def _distinct(values: pd.Series) -> pd.Series:
    """One of each run of sorted values that are equal up to rounding."""
    if values.dtype != float:
        return values.drop_duplicates()
    cells = values.to_numpy()
    return values[np.append(True, differs(cells[1:], cells[:-1]))]


def _shown(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")


def marginal_effects(
    training: TrainingData, estimates: Estimates, variables: tuple[str, ...], level: float
) -> pd.DataFrame:
    """The table of the effects of the named `variables`, or else of all."""
    kinds = training.encoder.reader.kinds
    if unknown := [name for name in variables if name not in kinds]:
        raise FitError(f"The formula's variables are {', '.join(kinds)}; not {', '.join(map(str, unknown))}.")
    in_order = [
        name for term in training.encoder.spec.terms for name in sorted(syntax.usage([term]).names) if name in kinds
    ]
    effects = Effects(training, estimates)
    rows = dict(pair for name in variables or dict.fromkeys(in_order) for pair in effects.of(name))
    values = np.array([value for value, _ in rows.values()])
    gradients = np.reshape([gradient for _, gradient in rows.values()], (len(rows), len(estimates.params)))
    return pd.DataFrame(estimates.wald_columns(values, gradients, level), list(rows))
