"""Compiled code is released before the process runs out of memory mappings."""

import subprocess
import sys
from pathlib import Path

import pytest

CODE = """
import jax, numpy as np, jaxlogit as jl
from jaxlogit.host import code_space
code_space._MOST_PROGRAMS, mappings = 1, []
for p in range(1, 8):
    model = jl.NormalModel.canonical(p)
    jax.grad(model.error_rate)(np.ones(p + 1))
    mappings.append(open("/proc/self/maps").read().count("\\n"))
print(min(np.diff(mappings)) < 0 and not code_space.crowded(0))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="The limit is Linux's.")
def test_a_crowded_process_releases_its_compilations_under_grad_too():
    done = subprocess.run([sys.executable, "-c", CODE], capture_output=True, text=True, cwd=Path(__file__).parents[1])
    assert done.stdout.strip() == "True"
