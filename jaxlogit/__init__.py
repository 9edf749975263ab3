"""Robust logistic discrimination in JAX: differentiable fits and influence functions."""

from . import closed_form, datasets
from .analysis.deletion import Fragility
from .analysis.efficiency import Efficiency
from .analysis.influence import Influence
from .analysis.worst_case import WorstCase
from .api.distributions import NormalModel, Sample, contaminate
from .api.fitting import Fit, RejectionWarning, covariance, fit, functional, s_estimate, scatter_estimate
from .api.influence import Diagnosis, diagnose, influence
from .api.resampling import Bootstrap, bootstrap
from .api.research import efficiency, fragility, leave_one_out, tune, worst_case
from .estimators.base import Estimator
from .estimators.named import (
    bednarski,
    bednarski_score,
    biweight_s,
    box,
    by,
    cubif,
    firth,
    fixed_scatter,
    lda,
    leverage,
    m_estimator,
    mallows,
    mcd,
    ml,
    mqle,
    robust,
    robust_lda,
    rocke,
    taper,
    wby,
    wml,
)
from .estimators.screening.selection import Reason
from .numerics.status import FitError, Status
from .regression import regress

__all__ = [
    "Bootstrap",
    "Diagnosis",
    "Efficiency",
    "Estimator",
    "Fit",
    "FitError",
    "Fragility",
    "Influence",
    "NormalModel",
    "Reason",
    "RejectionWarning",
    "Sample",
    "Status",
    "WorstCase",
    "bednarski",
    "bednarski_score",
    "biweight_s",
    "bootstrap",
    "box",
    "by",
    "closed_form",
    "contaminate",
    "covariance",
    "cubif",
    "datasets",
    "diagnose",
    "efficiency",
    "firth",
    "fit",
    "fixed_scatter",
    "fragility",
    "functional",
    "influence",
    "lda",
    "leave_one_out",
    "leverage",
    "m_estimator",
    "mallows",
    "mcd",
    "ml",
    "mqle",
    "regress",
    "robust",
    "robust_lda",
    "rocke",
    "s_estimate",
    "scatter_estimate",
    "taper",
    "tune",
    "wby",
    "wml",
    "worst_case",
]
