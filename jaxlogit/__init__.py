"""Robust logistic discrimination in JAX: differentiable fits and influence functions."""

from . import closed_form, datasets
from .analysis.deletion import Fragility
from .analysis.efficiency import Efficiency
from .analysis.influence import Influence
from .analysis.worst_case import WorstCase
from .api.distributions import NormalModel, Sample, contaminate
from .api.fitting import Fit, RejectionWarning, covariance, fit, functional, s_estimate, scatter_estimate
from .api.influence import Diagnosis, diagnose, influence
from .api.research import efficiency, fragility, leave_one_out, tune, worst_case
from .api.resampling import Bootstrap, bootstrap
from .regression import regress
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
from .numerics.status import FitError, Status
