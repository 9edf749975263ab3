"""Tests that compiled code is released before the process runs out of memory mappings."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from support import ROOT

from jaxlogit.host import boundary, programs

CODE = """
import jax, numpy as np, jaxlogit as jl
from jaxlogit.host import programs
programs._MOST_PROGRAMS, mappings = 1, []  # Each program takes about 60 mappings.
for p in range(1, 8):
    model = jl.NormalModel.canonical(p)
    jax.grad(model.error_rate)(np.ones(p + 1))
    mappings.append(open("/proc/self/maps").read().count("\\n"))
print(mappings[-1] - mappings[1] < 100 and not programs.is_crowded(0))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="The limit is Linux's.")
def test_a_crowded_process_releases_its_compilations_under_grad_too():
    done = subprocess.run([sys.executable, "-c", CODE], capture_output=True, text=True, cwd=ROOT)
    assert done.stdout.strip() == "True"


def test_a_program_that_grows_under_vmap_is_released_too(monkeypatch):
    monkeypatch.setattr(boundary, "_programs", programs.Programs())
    monkeypatch.setattr(programs, "_CHECK_INTERVAL", 0)

    def program_for(size):
        jax.vmap(lambda x: boundary.run(jax.numpy.sum, x))(np.ones((size, 4)))
        (program,) = boundary._programs._by_key.values()
        return program

    first = program_for(2)
    assert program_for(3) is first
    monkeypatch.setattr(programs, "is_crowded", lambda count: True)
    assert program_for(4) is not first


def test_a_program_in_steady_use_is_kept(monkeypatch):
    monkeypatch.setattr(programs, "is_crowded", lambda count: count > 4)
    cache = programs.Programs()
    made = []
    for key in [key for once in range(10) for key in ("steady", once)] + [0]:
        cache.get(key, lambda key=key: made.append(key) or print)
    assert made == ["steady", *range(10), 0]
