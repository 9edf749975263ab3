"""Settings for the whole suite, whose folders mirror those of the package.

Compilation takes most of the suite's time. So XLA's optimisations are turned off here, and workers and subprocesses
share temporary caches. test_optimised.py checks the main paths with the optimisations on, as users run them.
Tests that need the same compiled programs carry the same `xdist_group` mark, which keeps them on one worker.
"""

import gc
import os
import tempfile

import jax
import matplotlib

# The time goes into each kernel's fixed cost, so the later flags make fewer or cheaper kernels.
_FLAGS = [
    "--xla_backend_optimization_level=0",
    "--xla_disable_hlo_passes=tree_reduction_rewriter",
    "--xla_backend_extra_options=xla_cpu_use_multi_output_fusion,xla_cpu_disable_tiled_emitter",
]
os.environ["XLA_FLAGS"] = " ".join([os.environ.get("XLA_FLAGS", ""), *_FLAGS])
if "PYTEST_XDIST_WORKER" not in os.environ:  # The workers inherit these folders.
    _cache = tempfile.TemporaryDirectory()
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{_cache.name}/jax")
    if os.environ.get("JAXLOGIT_CACHE") != "off":
        os.environ["JAXLOGIT_CACHE"] = f"{_cache.name}/jaxlogit"
jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(100_000, 1000)  # Tracing makes millions of small objects, and the default scans them over and over.
matplotlib.use("agg")


def pytest_unconfigure():
    if "_cache" in globals():
        _cache.cleanup()
