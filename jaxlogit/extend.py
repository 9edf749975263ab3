"""The base classes and records from which to build your own parts of an estimator.

- Subclass `Loss` for `m_estimator`, `Weighting` for `leverage`, and `Scatter` for any `scatter=` argument.
- Subclass `Stage` for a whole step of a `chain`. Its search takes a `Task` and returns a `Found`. Its `Equations` sum
  over `Rows`, and say in `Breakpoints` and an `Edge` where they are not smooth. A stage that minimises a function can
  state it as an `Objective`, which returns a `Local` at each point. `ScatterStage` makes a stage of a `Scatter`.
- In a subclass, `tuning` declares a constant with a range, and `static` a field whose change compiles again.

The built-in estimators are made of these same parts. The manual's page on the architecture has a recipe for each.
"""

from .distributions.base import Breakpoints, Edge
from .distributions.rows import Rows
from .estimators.losses import Loss
from .estimators.scatter.methods import Scatter
from .estimators.scatter.stage import ScatterStage
from .estimators.stage import Equations, Found, Stage, Task
from .estimators.weightings import Weighting
from .numerics.newton import Local, Objective
from .numerics.pytree import static, tuning

__all__ = [
    "Breakpoints",
    "Edge",
    "Equations",
    "Found",
    "Local",
    "Loss",
    "Objective",
    "Rows",
    "Scatter",
    "ScatterStage",
    "Stage",
    "Task",
    "Weighting",
    "static",
    "tuning",
]
