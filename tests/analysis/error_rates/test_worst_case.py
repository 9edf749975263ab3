"""Tests of the search for the point that harms the error rate most, and of the derivatives of that harm."""

import jax
import numpy as np
import pytest
from support import MODEL, close

import jaxlogit as jl

pytestmark = pytest.mark.xdist_group("research")


def test_by_is_unbounded_along_the_boundary():
    near, far = (jl.worst_case(jl.by(), MODEL, -size, size) for size in (10, 40))
    assert far.value > 14 * near.value and abs(far.x[0]) < 2 and abs(far.x[1]) > 39.9


def test_the_worst_case_of_wml_lies_on_its_cutoff_and_moves_with_it():
    def worst(cutoff, size):
        return jl.worst_case(jl.wml(cutoff=cutoff), MODEL, -size, size).value

    def on_the_ellipse(cutoff):  # The pooled S-functional at this model is diag(2.0948, 0.98212).
        angles = np.linspace(0, np.pi, 256)
        radius = np.sqrt(-2 * np.log(1 - cutoff)) * (1 - 1e-4)
        x = radius * np.column_stack([np.sqrt(2.0948) * np.cos(angles), np.sqrt(0.98212) * np.sin(angles)])
        return jl.closed_form.error_rate_if2(jl.wml(cutoff=cutoff), MODEL, x, 1).max()

    with jax.enable_x64(True):
        both = jax.jit(lambda size: jax.jvp(lambda cutoff: worst(cutoff, size), (0.975,), (1.0,)))
        for size in (4.0, 1e4):
            close(both(size)[0], on_the_ellipse(0.975), 2e-3)
            close(both(size)[1], (on_the_ellipse(0.976) - on_the_ellipse(0.974)) / 0.002, 2e-2)


def test_the_worst_case_has_a_derivative_in_the_contamination():
    def worst(eps):
        return jl.worst_case(jl.ml(), MODEL, [-5, 0], [0, 4], eps=eps, starts=4).value

    with jax.enable_x64(True):
        slope = jax.jit(jax.grad(worst))(0.05)
    close(slope, (worst(0.0501) - worst(0.0499)) / 2e-4, 1e-4)


def test_the_worst_case_at_finite_contamination():
    worst = jl.worst_case(jl.ml(), MODEL, [-5, 0], [0, 4], eps=0.05, starts=4)
    corner = jl.functional(jl.ml(), jl.contaminate(MODEL, [-5, 4], 1, 0.05)).params
    assert worst.value >= MODEL.error_rate(corner) - 1e-12
    close(
        worst.value,
        MODEL.error_rate(jl.functional(jl.ml(), jl.contaminate(MODEL, worst.x, worst.y, 0.05)).params),
        1e-10,
    )
