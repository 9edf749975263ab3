"""What needs a fresh process: first calls, and peak memory."""

import subprocess
import sys

_PRELUDE = """
import ctypes, functools, gc, resource, time
import jax, jax.extend, numpy as np
start = time.perf_counter()
import jaxlogit as jl
imported = time.perf_counter() - start
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_enable_compilation_cache", False)
rng, model = np.random.default_rng(0), jl.NormalModel.canonical()

def data(n, p):
    X = rng.normal(size=(n, p))
    return X, (X[:, 0] + rng.logistic(size=n) > 0) * 1.0

def clock(function):
    start = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start

jit = functools.cache(jax.jit)  # This keeps the programs, so that their kernels can be counted.

def kernels():
    programs = jax.extend.backend.get_backend().live_executables()
    return sum(program.hlo_modules()[0].to_string().count(" fusion(") for program in programs)

def formulas(X, y):
    import pandas
    frame = pandas.DataFrame(X).add_prefix("x").assign(y=y)
    return [str(jl.regress("y ~ " + "+".join(frame.columns[:terms]), frame)) for terms in range(2, 12)]

def slope(estimator, X, y):
    return lambda weights: jl.fit(X, y, estimator, weights=weights).params[1]

def if2(cutoff):
    return jl.influence(jl.wby(cutoff=cutoff), model, np.array([1, 0.5]), 1, of=model.error_rate).second

def demonstration():
    import contextlib, io, tempfile
    from jaxlogit.__main__ import main
    with contextlib.redirect_stdout(io.StringIO()), tempfile.TemporaryDirectory() as folder:
        main(["--out", folder + "/surfaces.png"])

def resident():
    model.params  # JAX frees the buffers of one call during the next.
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()

def peak():
    return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
_SURFACE = "jl.influence(jl.{}(), model, X, 1, of=model.error_rate)"


def _numbers(code: str) -> list[float]:
    done = subprocess.run([sys.executable, "-c", _PRELUDE + code], capture_output=True, text=True, check=True)
    return [float(word) for word in done.stdout.split()]


# The shape of X, the call, and the goal in seconds.
_FIRST_CALLS = {
    "ML fit": ("200, 3", "jl.fit(X, y, jl.ml())", 1),
    "WBY fit": ("200, 3", "jl.fit(X, y, jl.wby())", 3),
    "default fit": ("200, 3", "jl.fit(X, y)", 2),
    "jitted gradient of it": ("200, 3", "jit(jax.grad(slope(jl.robust(), X, y)))(1 + 0 * y)", 3),
    "ten formulas with summaries": ("500, 11", "formulas(X, y)", 8),
    "ML surface": ("10**6, 2", _SURFACE.format("ml"), ""),
    "WBY surface": ("10**6, 2", _SURFACE.format("wby"), 3.5),
    "gradient of WBY's IF2 in its cut-off": ("1, 1", "jit(jax.grad(if2))(0.975)", 9),
    "worst case of WBY at eps = 0.05": ("1, 1", "jl.worst_case(jl.wby(), model, -6, 6, eps=0.05)", 7),
    "python -m jaxlogit": ("1, 1", "demonstration()", 10),
}
_MALLOWS = "jax.grad(slope(jl.mallows(), X, y))(1 + 0 * y)"
_LARGE_DERIVATIVES = {
    "gradient of mallows, 1000000 x 10": ("10**6, 10", _MALLOWS),
    "gradient of mallows, 2000 x 300": ("2000, 300", _MALLOWS),
    "covariance of robust_lda, 3000 x 150": ("3000, 150", "jl.covariance(jl.fit(X, y, jl.robust_lda()), X, y)"),
    "influence of ML at 10 points, 6000 x 900": ("6000, 900", "jl.influence(jl.ml(), jl.Sample(X, y), X[:10], 1)"),
}


def _first_call(shape: str, call: str, also: str) -> list[float]:
    return _numbers(f"X, y = data({shape})\nprint(clock(lambda: {call}), {also})")


def first_calls() -> list[dict[str, object]]:
    rows = [{"first call": "import, after jax", "seconds": _numbers("print(imported)")[0], "goal": 0.1, "kernels": 0}]
    for name, (shape, call, goal) in _FIRST_CALLS.items():
        seconds, kernels = _first_call(shape, call, "kernels()")
        rows.append({"first call": name, "seconds": seconds, "goal": goal, "kernels": int(kernels)})
    return rows


def large_derivatives() -> list[dict[str, object]]:
    """The first call, and the peak memory of its whole process."""
    rows = []
    for name, (shape, call) in _LARGE_DERIVATIVES.items() if sys.platform == "linux" else ():
        seconds, peak = _first_call(shape, call, "peak()")
        rows.append({"work": name, "seconds": seconds, "peak (MB)": peak / 1e6})
    return rows


def scaling() -> list[dict[str, object]]:
    """The warm time, and the memory that the call adds to its input, from the kernel's own counters."""
    if sys.platform != "linux":
        return []
    calls = {f"{name} fit, 10 columns": (10, f"jl.fit(X, y, jl.{name}())") for name in ("ml", "robust")}
    calls["wby surface"] = 2, _SURFACE.format("wby")
    rows: list[dict[str, object]] = []
    for name, (p, call) in calls.items():
        for n in (10**6, 10**7):
            reset = "open('/proc/self/clear_refs', 'w').write('5')"
            code = f"X, y = data({n}, {p})\n{call}\nbefore = resident()\n{reset}\n"
            code += f"print(clock(lambda: {call}), peak() - before)"
            seconds, added = _numbers(code)
            rows.append(
                {"work": name, "n": n, "seconds": seconds, "input (MB)": 8e-6 * n * p, "added (MB)": added / 1e6}
            )
    return rows
