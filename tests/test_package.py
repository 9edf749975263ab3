"""Tests that the optional packages are loaded only on demand, and that a missing one is named."""

import subprocess
import sys

import pytest

from jaxlogit.extras import requiring_extra

pytestmark = pytest.mark.xdist_group("ml")


def test_a_missing_extra_gives_the_command():
    with pytest.raises(ModuleNotFoundError, match="pip install matplotlib"), requiring_extra("plot", "matplotlib"):
        import not_a_module  # noqa: F401


def test_importing_loads_no_optional_package():
    code = (
        "import sys, jaxlogit; print({'optax', 'pandas', 'matplotlib', 'sklearn', 'scipy.optimize'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "set()"
