"""Compilation dominates the suite, so it is made cheap and shared between workers and subprocesses."""

import gc
import os
import tempfile

import jax
import matplotlib

os.environ["XLA_FLAGS"] = " ".join(
    [os.environ.get("XLA_FLAGS", ""), "--xla_backend_optimization_level=0"]
    + ["--xla_cpu_use_fusion_emitters=false"] * (jax.__version_info__ < (0, 11))
)
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _cache.name
jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(100_000)  # Tracing makes millions of small objects, and the default scans them over and over.
matplotlib.use("agg")


def pytest_unconfigure():
    if "_cache" in globals():
        _cache.cleanup()
