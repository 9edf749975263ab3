"""The estimators at a population of one column, written apart from the library in NumPy and SciPy."""

import numpy as np
from scipy.optimize import brentq, fsolve
from scipy.special import expit
from scipy.stats import chi2, t

NODES, WEIGHTS = np.polynomial.legendre.leggauss(60)
DENSITIES = (lambda x: 0.55 * t.pdf(x + 0.8, 4), lambda x: 0.45 * t.pdf(x, 12, 1.0, 1.3))


def mean(function, breaks, point, eps):
    """E function(x, y) at (1 − eps)·population + eps·point, for a function that is smooth between the breaks."""
    ends = np.unique(np.append(breaks, np.outer([-1, 1], 3.0 ** np.arange(20))))
    half = np.diff(ends)[:, None] / 2
    x = (ends[:-1, None] + half * (1 + NODES)).ravel()
    weights = (half * WEIGHTS).ravel()
    whole = sum(np.array(function(x, y + 0 * x)) @ (weights * DENSITIES[y](x)) for y in (0, 1))
    return (1 - eps) * whole + eps * np.array(function(np.array([point[0]]), np.array([point[1]])))[:, 0]


def root(equations, start):
    found = fsolve(equations, start, xtol=1e-13, full_output=True)[0]
    assert np.abs(equations(found)).max() < 1e-12
    return found


def truncated(centre, half, at):
    """The probability, mean and variance of an interval."""
    mass, first, second = mean(
        lambda x, y: [(abs(x - centre) <= half) * x**k for k in range(3)], [centre - half, centre + half], *at
    )
    return mass, first / mass, second / mass - (first / mass) ** 2


def consistency(share):
    return share / chi2.cdf(chi2.ppf(share, 1), 3)


def raw_mcd(alpha, at):
    interval = root(lambda v: np.subtract(truncated(*v, at)[:2], [alpha, v[0]]), [0, 1.5])
    return interval[0], np.sqrt(truncated(*interval, at)[2] * consistency(alpha))


def mcd(at, nominal):
    centre, spread = raw_mcd(0.5, at)
    share, centre, variance = truncated(centre, spread * np.sqrt(chi2.ppf(0.975, 1)), at)
    return centre, np.sqrt(variance * consistency(0.975 if nominal else share))


def rocke(at):
    """In one column its weights are a step at χ²(0.95), and the median distance sets the scale."""
    end, median = np.sqrt(chi2.ppf([0.95, 0.5], 1))
    flat = end * (1 - 1e-6)

    def equations(v):
        def terms(x, y):
            d = abs(x - v[0]) / v[1]
            return [(1 - np.clip((d - flat) / (end - flat), 0, 1) ** 2) ** 2 * (x - v[0]), (d <= median) - 0.5]

        return mean(terms, v[0] + v[1] * np.outer([-1, 1], [median, flat, end]), *at)

    return root(equations, [0, 1.5])


def logistic(weight, cuts, scatter, at, instrument=None, ridge=0.0):
    """The root of E weight(z, F)·(F − y)·(1, x), with z standardised by the scatter and smooth between `cuts`."""
    centre, spread = scatter

    def equations(params):
        def terms(x, y):
            z = (x - centre) / spread
            F = expit(params[0] + params[1] * x)
            return weight(z, F) * (F - y) * [x**0, x if instrument is None else instrument(z)]

        return mean(terms, centre + spread * np.array(cuts(params)), *at) + [0, ridge * params[1]]

    return root(equations, [0, 1])


def both(*cuts):
    return lambda params: np.outer([-1, 1], cuts).ravel()


def taper(z, F):
    slack = np.clip(3.5 - abs(z), 0, 1)
    return slack**2 * (3 - 2 * slack)


def cubif(at):
    centre, spread = scatter = raw_mcd(0.85, at)

    def cuts(params):
        def excess(z):
            return abs(z) * expit(abs(params[0] + params[1] * (centre + spread * z))) - 2

        return [brentq(excess, 0, -5, xtol=1e-14), brentq(excess, 0, 5, xtol=1e-14)]

    return logistic(lambda z, F: 1 / np.maximum(1, abs(z) * np.maximum(F, 1 - F) / 2), cuts, scatter, at)


CUT = np.sqrt(chi2.ppf(0.975, 1))
FUNCTIONALS = {
    "mcd with a ridge": lambda at: logistic(lambda z, F: abs(z) <= CUT, both(CUT), mcd(at, True), at, ridge=0.05),
    "mallows": lambda at: logistic(lambda z, F: np.maximum(1 - z**2 / 4, 0) ** 3, both(2), mcd(at, False), at),
    "box": lambda at: logistic(lambda z, F: abs(z) <= 3, both(3), rocke(at), at),
    "taper": lambda at: logistic(taper, both(2.5, 3.5), rocke(at), at),
    "score": lambda at: logistic(lambda z, F: 1, both(), rocke(at), at, instrument=np.tanh),
    "cubif": cubif,
}
