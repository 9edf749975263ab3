"""The parts that the built-in estimators are made of. The page on the architecture has a recipe for each."""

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
