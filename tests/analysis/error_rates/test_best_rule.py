"""Tests of the least error rate of any linear rule, at populations where a local search would miss it."""

import numpy as np
from scipy import optimize
from scipy.special import ndtr
from support import MODEL, close

import jaxlogit as jl
from jaxlogit.analysis.error_rates.best_rule import best_rule
from jaxlogit.host.boundary import run
from jaxlogit.laws import Mixture, Normal


def test_the_best_rule_where_outliers_turn_the_fit_round():
    population = jl.Population(Mixture([Normal(-1, 1), Normal(30, 1)], [0.9, 0.1]), Normal(1, 1))
    cut = np.linspace(-5, 5, 200_001)
    least = ((0.9 * ndtr(-1 - cut) + 0.1 * ndtr(30 - cut) + ndtr(cut - 1)) / 2).min()
    result = jl.efficiency(jl.ml(), population)
    close(result.bias, population.error_rate(result.params) - least, 1e-8)


def test_the_best_rule_may_pass_just_beside_a_point():
    point = np.array([-0.6, 1.0])

    def through_the_point(angle):
        slopes = np.array([np.cos(angle), np.sin(angle)])
        return 0.9 * (ndtr(slopes @ point - slopes[0]) + ndtr(-slopes @ point - slopes[0])) / 2

    least = optimize.minimize_scalar(through_the_point, bounds=(-1, 1)).fun
    mixture = jl.contaminate(MODEL, point, 1, 0.1)
    close(mixture.error_rate(run(best_rule, mixture, np.array([0.0, -1, 1]))), least, 1e-6)
