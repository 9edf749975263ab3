"""What needs a fresh process: first calls, and peak memory."""

import subprocess
import sys

_PRELUDE = """
import ctypes, gc, resource, time
import jax, numpy as np
start = time.perf_counter()
import jaxlogit as jl
imported = time.perf_counter() - start
rng, model = np.random.default_rng(0), jl.NormalModel.canonical()

def data(n, p):
    X = rng.normal(size=(n, p))
    return X, (X[:, 0] + rng.logistic(size=n) > 0) * 1.0

def clock(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start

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


def first_calls() -> list[dict[str, object]]:
    calls = {f"{name} fit, 200 x 3": ("200, 3", f"jl.fit(X, y, jl.{name}())") for name in ("ml", "wby", "robust")}
    calls |= {f"{name} surface, 1000000 points": ("10**6, 2", _SURFACE.format(name)) for name in ("ml", "wby")}
    rows: list[dict[str, object]] = [{"first call": "import, after jax", "seconds": _numbers("print(imported)")[0]}]
    for name, (shape, call) in calls.items():
        rows.append({"first call": name, "seconds": _numbers(f"X, y = data({shape})\nprint(clock(lambda: {call}))")[0]})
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
