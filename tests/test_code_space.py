"""Compiled code is released before the process runs out of memory mappings."""

import subprocess
import sys
from pathlib import Path

import pytest

CODE = """
import jaxlogit as jl
from jaxlogit.host import boundary
def mappings():
    return open("/proc/self/maps").read().count("\\n")
model = jl.NormalModel.canonical()
model.params
jl.fit(*jl.datasets.vaso(), jl.ml())
before, roomy, boundary.crowded = mappings(), not boundary.crowded(), lambda: True
model.params
print(roomy and mappings() < before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="The limit is Linux's.")
def test_a_crowded_process_releases_its_compilations():
    done = subprocess.run([sys.executable, "-c", CODE], capture_output=True, text=True, cwd=Path(__file__).parents[1])
    assert done.stdout.strip() == "True"
