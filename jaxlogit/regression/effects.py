"""Average marginal effects of a frame's variables, through whatever terms a formula makes of them.

A *variable* is a column of the frame, and may enter several columns of the design, as `age` does in
`age * sex + I(age**2)`. Its effect is found by changing it in the frame, encoding the frame again, and averaging the
change in the event's probability over the rows that the fit kept. What is changed depends on the variable:

- A factor goes from its reference level to each other level, and a number with two values from one to the other.
- Another number takes a small step, which gives a slope.
- A number that has no slope goes from one quartile to the other. That is so if the formula makes it jump, as
  `I(age > 40)` does, or lags it, or works on it as a date.

Each effect comes with its gradient in the params, from which the delta method gives its standard error. A row's
*position* is its place in the user's frame, counting from 0.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..inference.delta import AverageChange, DesignRows, value_and_gradients
from ..inference.estimates import Estimates
from ..numerics.status import FitError
from ..numerics.ties import differs
from . import syntax
from .by_class import index_of
from .libraries import pd
from .training import TrainingData

# A formula's code runs in NumPy and cannot be differentiated, so a slope is a central difference. A step of this share
# of the variable's spread leaves it ten digits.
_RELATIVE_STEP = 1e-5
# A step is at least this many times the spacing of floats at the value, so that rounding does not swallow it.
_LEAST_STEP_IN_SPACINGS = 1e3
# If a step four times as long changes the slope by more than this many standard errors, the variable has a jump.
_SMOOTH_TOLERANCE = 1e-2
# Where a cumulative share of the weights meets a quantile's level exactly, rounding must not decide which value is
# taken. So the level is raised by this much.
_SHARE_ROUNDING = 1e-10


class Effect(NamedTuple):
    """An average effect on the probability of the event, or of each of more than two classes."""

    values: np.ndarray  # (1,) or (K,)
    gradients: np.ndarray  # Those of the values in the params, (1, k) or (K, k).


def marginal_effects(
    training: TrainingData, estimates: Estimates, variables: tuple[str, ...], level: float
) -> pd.DataFrame:
    """Return the table of the effects of the named `variables`, or if none is named of all, in the formula's order."""
    types = training.encoder.reader.types
    if unknown := [name for name in variables if name not in types]:
        raise FitError(f"The formula's variables are {', '.join(types)}; not {', '.join(map(str, unknown))}.")
    if not variables:
        names = (name for term in training.encoder.spec.terms for name in sorted(syntax.usage([term]).names))
        variables = tuple(dict.fromkeys(name for name in names if name in types))

    calculator = _EffectCalculator(training, estimates)
    effects = {label: effect for name in variables for label, effect in calculator.effects_of(name)}
    has_one_event = estimates.sample.class_count == 2
    index = pd.Index(list(effects)) if has_one_event else index_of(estimates.fit.labels, list(effects), "effect")
    values = np.ravel([effect.values for effect in effects.values()], "F")  # One class after another.
    gradients = np.reshape([effect.gradients for effect in effects.values()], (len(index), len(estimates.params)), "F")
    return pd.DataFrame(estimates.wald_columns(values, gradients, level), index)


class _EffectCalculator:
    """Computes the effects of one fit, as averages over the rows that it kept, under their weights."""

    def __init__(self, training: TrainingData, estimates: Estimates) -> None:
        training.require_rowwise_terms()
        self._training = training
        self._estimates = estimates
        self._typed = training.encoder.training
        self._lagged = syntax.usage(training.encoder.spec.terms).lagged

        # The sample holds each row of a grouped response twice, and the two weights are added.
        sample_weights = np.asarray(estimates.sample.weights) * estimates.fit.kept
        weights = sample_weights.reshape(-1, len(training.index)).sum(0)
        self._kept = weights > 0  # Among the fitted rows. The arrays below have a value for each row that is kept.
        self._positions = training.positions[self._kept]
        self._weights = weights[self._kept] / weights.sum()
        self._given_offset = training.given.get("offset", 0 * weights)[self._kept]

    def effects_of(self, name: str) -> Iterator[tuple[str, Effect]]:
        """Yield each effect of a variable with its label. It has none if it is constant, or is only in an offset."""
        column_type = self._training.encoder.reader.types[name]
        own_columns = self._design_columns(name)
        values = self._typed.frame[name].iloc[self._positions].dropna().sort_values()  # Indexed by position.
        distinct = values.drop_duplicates() if column_type.levels else _distinct(values)
        if len(distinct) < 2 or not own_columns.any():
            return
        if column_type.levels:
            yield from self._level_effects(name, distinct)
        elif len(distinct) == 2:
            yield name, self._average_change(*self._designs_at(name, distinct))
        elif column_type.kind == "time" or name in self._lagged:
            yield self._effect_across_range(name, values, own_columns)
        else:
            slope, jumping_columns = self._slope_if_smooth(name, own_columns)
            if slope is None:
                yield self._effect_across_range(name, values, jumping_columns)
            else:
                yield name, slope

    # The design after a change in one variable.

    def _design_with(self, name: str, values: Any) -> DesignRows:
        """Return the kept rows of the design if the variable had these values, one for each row of the frame."""
        frame = self._typed.frame.copy()
        frame[name] = values
        rows = self._training.encoder.encode(self._typed._replace(frame=frame))
        if not np.isin(self._positions, rows.positions).all():
            raise FitError(f"The formula has no value at some rows when {name} changes. Name the other variables.")
        kept = np.searchsorted(rows.positions, self._positions)
        offset = self._given_offset + (0 if rows.offset is None else rows.offset[kept])
        return DesignRows(rows.X.to_numpy()[kept], offset if self._estimates.sample.class_count == 2 else None)

    def _design_as_in_row(self, name: str, position: int) -> DesignRows:
        """Return the design if, in all rows, the variable had the value that it has at this position."""
        column = self._typed.frame[name]
        return self._design_with(name, column.iloc[np.full(len(column), position)].array)

    def _designs_at(self, name: str, values: pd.Series) -> list[DesignRows]:
        """Return the design for each of some of the variable's `values`, which are indexed by position."""
        return [self._design_as_in_row(name, position) for position in values.index]

    def _design_columns(self, name: str, *, alone: bool = False) -> np.ndarray:
        """Return which columns (k,) of the design the variable enters; with `alone`, those that no other enters."""
        encoder = self._training.encoder
        variables_by_term = {
            str(term): syntax.usage([term]).names.intersection(encoder.reader.types) for term in encoder.spec.terms
        }
        columns = []
        for term, term_columns in encoder.terms.items():
            variables = variables_by_term[term]
            if name in variables and (len(variables) == 1 or not alone):
                columns += term_columns
        return np.isin(self._training.names, columns)

    def _average_change(self, low: DesignRows, high: DesignRows, *, divisors: Any = 1) -> Effect:
        """Return the average change in probability from one design to another, each row's over its divisor."""
        fit = self._estimates.fit
        change = AverageChange(fit.link, low, high, self._weights / divisors, fit.class_count)
        values, gradients = value_and_gradients(change, self._estimates.params)
        return Effect(np.atleast_1d(values), gradients)

    # Factors.

    def _level_effects(self, name: str, levels: pd.Series) -> Iterator[tuple[str, Effect]]:
        """Yield the effect of each level against the formula's reference, which has no column of its own.

        `levels` holds each level once, indexed by the position of a row that has it.
        """
        example_rows = self._training.rows.X.to_numpy()[np.searchsorted(self._training.positions, levels.index)]
        has_own_column = example_rows[:, self._design_columns(name, alone=True)].any(1)
        reference_position = levels.index[has_own_column.argmin()]  # The first level, if each has a column.
        reference = self._design_as_in_row(name, reference_position)
        for position, level in levels.drop(reference_position).items():
            effect = self._average_change(reference, self._design_as_in_row(name, position))
            yield f"{name}[T.{_as_label(level)}]", effect

    # Slopes.

    def _slope_if_smooth(self, name: str, own_columns: np.ndarray) -> tuple[Effect | None, np.ndarray]:
        """Find the average slope in a variable that enters `own_columns` (k,) of the design.

        Returns:
            The slope, or None if the probability is not smooth in the variable; and which columns (k,) may then jump.
        """
        try:
            slope, moved = self._slope(name, _RELATIVE_STEP)
            coarse_slope, _ = self._slope(name, 4 * _RELATIVE_STEP)
        except FitError:  # A value between those of the data is a level that the fit never saw.
            return None, own_columns

        # A column that a small step does not move is a step function, unless it is just zero in all the rows kept.
        has_value = self._typed.frame[name].notna().to_numpy()[self._training.positions]
        not_all_zero = self._training.rows.X.to_numpy()[self._kept & has_value].any(0)
        step_columns = own_columns & ~moved & not_all_zero
        if step_columns.any():
            return None, step_columns

        uncertainty = self._estimates.uncertainty_of(slope.gradients)
        is_smooth = (abs(coarse_slope.values - slope.values) <= _SMOOTH_TOLERANCE * uncertainty).all()
        return (slope if is_smooth else None), own_columns

    def _slope(self, name: str, relative_step: float) -> tuple[Effect, np.ndarray]:
        """Return the average slope by a central difference, and which columns (k,) of the design its step moved."""
        values = self._typed.frame[name].to_numpy()
        kept_values = values[self._positions]
        has_value = ~np.isnan(kept_values)  # The formula may fill in missing values. The slope is the other rows'.
        steps = _step_lengths(values, kept_values[has_value], relative_step)
        # The steps stay within the data's range, since a spline has no value beyond it.
        below = np.clip(values - steps, np.nanmin(values), np.nanmax(values))
        above = np.clip(values + steps, np.nanmin(values), np.nanmax(values))
        low = self._design_with(name, below)
        high = self._design_with(name, above)
        distances = np.nan_to_num(above - below, nan=1)[self._positions]
        slope = self._average_change(low, high, divisors=distances * self._weights[has_value].sum())
        return slope, (low.X != high.X).any(0)

    # Numbers that have no slope.

    def _effect_across_range(self, name: str, values: pd.Series, jumping_columns: np.ndarray) -> tuple[str, Effect]:
        """Return the effect of going from the variable's lower quartile to its upper one, with a label that says so.

        If none of the `jumping_columns` (k,) changes between the quartiles, the jump lies beyond them. The variable
        then goes from the median of one side of the jump to that of the other. `values` are the variable's at the rows
        kept, sorted, and indexed by position.
        """
        ends = self._quantiles(values, [0.25, 0.75])
        low, high = self._designs_at(name, ends)
        same_at_quartiles = (low.X == high.X)[:, jumping_columns].all()
        fitted_design = self._training.rows.X.to_numpy()[self._kept]
        positions_beyond_jump = self._positions[(fitted_design != low.X)[:, jumping_columns].any(1)]
        is_beyond_jump = values.index.isin(positions_beyond_jump)
        if same_at_quartiles and is_beyond_jump.any():
            medians = [self._quantiles(side, [0.5]) for _, side in values.groupby(is_beyond_jump)]
            ends = pd.concat(medians).sort_values()
            low, high = self._designs_at(name, ends)
        return f"{name}[{' to '.join(map(_as_label, ends))}]", self._average_change(low, high)

    def _quantiles(self, values: pd.Series, shares: list[float]) -> pd.Series:
        """Return the first of the sorted `values` beyond each share of their weight. Both are indexed by position."""
        cumulative = self._weights[np.searchsorted(self._positions, values.index)].cumsum()
        return values.iloc[np.searchsorted(cumulative / cumulative[-1], np.add(shares, _SHARE_ROUNDING))]


def _step_lengths(values: np.ndarray, kept_values: np.ndarray, relative_step: float) -> np.ndarray:
    """Return how far to step to either side of each of the `values`, given those of the rows kept."""
    median = np.median(kept_values)
    # Ties with the median are left out, so that a column which is mostly one value still has a spread.
    spread = np.median(np.abs(kept_values - median)[differs(kept_values, median)])
    # A logarithm or a ratio bends on the scale of the value itself, if the variable has one sign.
    has_one_sign = kept_values.min() > 0 or kept_values.max() < 0
    scale = np.clip(np.abs(values), relative_step * spread, spread) if has_one_sign else spread
    return np.maximum(relative_step * scale, _LEAST_STEP_IN_SPACINGS * np.spacing(np.abs(values)))


def _distinct(values: pd.Series) -> pd.Series:
    """Return the first of each run of sorted values that are equal up to rounding."""
    if values.dtype != float:
        return values.drop_duplicates()
    cells = values.to_numpy()
    return values[np.append(True, differs(cells[1:], cells[:-1]))]


def _as_label(value: Any) -> str:
    """Return a value as short text. A date at midnight loses its time."""
    return f"{value:g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
