"""The picture with which the manual introduces the influence functions IF and IF2."""

import numpy as np

import jaxlogit as jl

from .common import Run, panels


def primer(run: Run) -> None:
    """Draw how ML's slope and error rate change as one wrongly labelled point gets a growing share ε of the data.

    Beside each exact curve is the approximation at ε = 0: a tangent from IF for the slope, and a parabola from IF2 for
    the error rate, whose tangent is flat.
    """
    model = jl.NormalModel.canonical(p=2, delta=2.0)
    point = [-1.0, 0.5]
    label = 1
    shares = np.linspace(0, 0.05, 51)
    params = np.array([jl.functional(jl.ml(), jl.contaminate(model, point, label, eps)).params for eps in shares])
    figure, (left, right) = panels(1, 2, size=(4.6, 3.5))

    slopes = params[:, 1]
    slope_if = jl.influence(jl.ml(), model, point, label).first[1]
    left.plot(shares, slopes, "C0-", label="Exact")
    left.plot(shares, slopes[0] + shares * slope_if, "C1--", label=f"Tangent, with IF = {slope_if:.1f}")
    left.set(title="The coefficient of x₁")

    error_rates = model.error_rate(params)
    error_influence = jl.influence(jl.ml(), model, point, label, of=model.error_rate)
    tangent = error_rates[0] + shares * error_influence.first
    parabola = tangent + shares**2 / 2 * error_influence.second
    right.plot(shares, error_rates, "C0-", label="Exact")
    right.plot(shares, tangent, "C1--", label=f"Tangent, with IF = {abs(error_influence.first):.0f}")
    right.plot(shares, parabola, "C2:", linewidth=2, label=f"Parabola, with IF2 = {error_influence.second:.2f}")
    right.set(title="The error rate on clean data")

    for ax in (left, right):
        ax.set(xlabel="Share ε of the added point")
        ax.legend(frameon=False)
    run.save(figure, "primer")
