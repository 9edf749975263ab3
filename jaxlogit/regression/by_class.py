"""The names and the tables of a regression with more than two classes.

Such a fit has a coefficient for each column of the design in each class but the first. Tables index those by class and
then by term. In text, such as a hypothesis, the coefficient of `age` in the class `b` is called `age | b`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..inference.class_outcomes import ClassOutcomes, against_the_rest
from ..inference.estimates import Estimates
from .libraries import pd


def index_of(labels: Sequence[Any], names: Sequence[Any], kind: str = "term") -> pd.MultiIndex:
    """Return the index of a table that has a row for each of the `names` within each of these classes."""
    # With the levels in their given order, pandas counts the index as sorted, and selects a class without a warning.
    codes = np.indices((len(labels), len(names))).reshape(2, -1)
    return pd.MultiIndex([pd.Index(labels), pd.Index(names)], codes, names=["class", kind])


def name_of(name: str, label: Any) -> str:
    """Return the name in text of a coefficient or a term within one class."""
    return f"{name} | {label}"


def groups_of(labels: Sequence[Any], names: list[str], terms: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Return the coefficients that a hypothesis may name at once: a term's or a column's, in all classes or in one.

    Args:
        labels: The classes but the first.
        names: The names of the design's columns.
        terms: The names of each term's columns, by the term's name.
    """
    groups = {}
    for group, columns in ({name: [name] for name in names} | dict(terms)).items():
        groups[group] = [name_of(column, label) for label in labels for column in columns]
    for term, columns in terms.items():
        if term != "1":
            groups |= {name_of(term, label): [name_of(column, label) for column in columns] for label in labels}
    return groups


def prediction_table(estimates: Estimates, X: np.ndarray, positions: np.ndarray, level: float) -> pd.DataFrame:
    """Return the table of `Regression.predict` for the design's rows X (n, k), indexed by their `positions`."""
    labels = estimates.fit.labels
    columns = estimates.class_predictions(X, level)
    table = pd.concat({name: pd.DataFrame(values, positions, labels) for name, values in columns.items()}, axis=1)
    table.insert(list(columns).index("log_odds") * len(labels), ("label", ""), labels[columns["probability"].argmax(1)])
    # In this order of the codes, pandas selects a quantity without a warning.
    codes, levels = zip(*(pd.factorize(table.columns.get_level_values(depth)) for depth in (0, 1)), strict=True)
    return table.set_axis(pd.MultiIndex(levels, codes), axis=1)


def calibration_table(
    outcomes: ClassOutcomes, log_odds: np.ndarray, bins: int, z: float, labels: Sequence[Any]
) -> pd.DataFrame:
    """Return the table of `Regression.calibration` for each class against the others, indexed by class and bin."""
    by_class = zip(outcomes.of_each_class(), against_the_rest(log_odds).T, strict=True)
    tables = [pd.DataFrame(own.calibration(own_log_odds, bins, z)) for own, own_log_odds in by_class]
    return pd.concat(tables, keys=list(labels), names=["class", "bin"])
