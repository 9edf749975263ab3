"""Robust logistic discrimination in JAX: differentiable fits and influence functions."""

from . import closed_form, datasets, extend, laws
from .analysis.deletion.fragility import Fragility, fragility
from .analysis.deletion.leave_one_out import leave_one_out
from .analysis.error_rates.diagnostics import Diagnosis, diagnose
from .analysis.error_rates.efficiency import Efficiency, efficiency, tune
from .analysis.error_rates.worst_case import WorstCase, worst_case, worst_case_curve
from .analysis.fits.fitting import RejectionWarning, fit, functional
from .analysis.fits.path import Path, path
from .analysis.fits.result import Fit
from .analysis.fits.scatter import s_estimate, scatter_estimate
from .analysis.influence.contamination import contaminate, mix
from .analysis.influence.functions import Influence, influence, interaction
from .analysis.uncertainty.bootstrap import Bootstrap, bootstrap
from .analysis.uncertainty.covariance import covariance
from .distributions.accuracy import AccuracyWarning
from .distributions.model import Contaminated
from .distributions.normal import NormalModel
from .distributions.population import Population
from .distributions.sample import Sample
from .estimators.chain import Estimator
from .estimators.compose import chain, from_equations, from_objective
from .estimators.decisions import Reason
from .estimators.named import (
    bednarski,
    bednarski_score,
    by,
    cubif,
    firth,
    lda,
    m_estimator,
    mallows,
    ml,
    mqle,
    robust,
    robust_lda,
    wby,
    wml,
)
from .estimators.named_parts import biweight_s, box, fixed_scatter, leverage, mcd, rocke, taper
from .numerics.status import FitError, Status
from .regression import regress

__all__ = [
    "AccuracyWarning",
    "Bootstrap",
    "Contaminated",
    "Diagnosis",
    "Efficiency",
    "Estimator",
    "Fit",
    "FitError",
    "Fragility",
    "Influence",
    "NormalModel",
    "Path",
    "Population",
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
    "chain",
    "closed_form",
    "contaminate",
    "covariance",
    "cubif",
    "datasets",
    "diagnose",
    "efficiency",
    "extend",
    "firth",
    "fit",
    "fixed_scatter",
    "fragility",
    "from_equations",
    "from_objective",
    "functional",
    "influence",
    "interaction",
    "laws",
    "lda",
    "leave_one_out",
    "leverage",
    "m_estimator",
    "mallows",
    "mcd",
    "mix",
    "ml",
    "mqle",
    "path",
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
    "worst_case_curve",
]
