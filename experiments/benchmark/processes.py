"""The measurements that need a fresh process: first calls, and peak memory.

Each one runs a few lines of code in a new Python, which prints numbers. So the calls are written here as text. Memory
is read from Linux's counters in /proc, and is not measured on other systems.
"""

import os
import subprocess
import sys
import tempfile

from ..common import TableRow

# Every process starts with this code. It defines what the calls use, and these measurements:
#   imported: the seconds that importing jaxlogit took;
#   clock(function): the seconds that one call takes;
#   kernels(): the number of fused kernels in all the compiled programs;
#   resident() and peak(): the bytes of memory in use, and the most that have been in use.
_PRELUDE = """
import ctypes, functools, gc, resource, time
import jax, jax.extend, numpy as np
start = time.perf_counter()
import jaxlogit as jl
imported = time.perf_counter() - start
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_enable_compilation_cache", False)
rng = np.random.default_rng(0)
model = jl.NormalModel.canonical()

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

def formula(X, y):
    import pandas
    return str(jl.regress("y ~ a + b + c", pandas.DataFrame(X, columns=list("abc")).assign(y=y)))

def own_loss(theta, x, y):
    score = theta[0] + x @ theta[1:]
    return jax.nn.softplus(score) - y * score

own = jl.from_objective(own_loss, np.zeros(3))
population = jl.Population(jl.laws.StudentT(5, model.mu0, np.eye(2)), jl.laws.Normal(model.mu1, np.eye(2)))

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
_SURFACE = "jl.influence(jl.{}(), model, X, 1, of=model.error_rate)"  # Its gap takes the name of an estimator.


def _printed_numbers(code: str, store: str = "off") -> list[float]:
    """Run the prelude and then the code in a fresh Python, and return the numbers that it prints.

    The process keeps its compiled programs in the folder `store`, by default nowhere.
    """
    command = [sys.executable, "-c", _PRELUDE + code]
    environment = os.environ | {"JAXLOGIT_CACHE": store}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return [float(word) for word in done.stdout.split()]


# Each entry holds the shape of X, the call, and the goal in seconds.
_FIRST_CALLS: dict[str, tuple[str, str, float | str]] = {
    "ML fit": ("200, 3", "jl.fit(X, y, jl.ml())", 1),
    "WBY fit": ("200, 3", "jl.fit(X, y, jl.wby())", 3),
    "default fit": ("200, 3", "jl.fit(X, y)", 2),
    "jitted gradient of it": ("200, 3", "jit(jax.grad(slope(jl.robust(), X, y)))(1 + 0 * y)", 3),
    "formula with its summary": ("200, 3", "formula(X, y)", ""),
    "ten formulas with summaries": ("500, 11", "formulas(X, y)", 8),
    "ML surface": ("10**6, 2", _SURFACE.format("ml"), ""),
    "WBY surface": ("10**6, 2", _SURFACE.format("wby"), 3.5),
    "gradient of WBY's IF2 in its cut-off": ("1, 1", "jit(jax.grad(if2))(0.975)", 9),
    "worst case of WBY at eps = 0.05": ("1, 1", "jl.worst_case(jl.wby(), model, -6, 6, eps=0.05)", 7),
    "fit of a user's objective": ("200, 2", "jl.fit(X, y, own)", ""),
    "its limit at a population": ("1, 1", "jl.functional(own, population)", ""),
    "its efficiency there": ("1, 1", "jl.efficiency(own, population)", ""),
    "python -m jaxlogit": ("1, 1", "demonstration()", 12),
}
_MALLOWS = "jax.grad(slope(jl.mallows(), X, y))(1 + 0 * y)"
# Each entry holds the shape of X and the call.
_LARGE_DERIVATIVES = {
    "gradient of mallows, 1000000 x 10": ("10**6, 10", _MALLOWS),
    "gradient of mallows, 2000 x 300": ("2000, 300", _MALLOWS),
    "covariance of robust_lda, 3000 x 150": ("3000, 150", "jl.covariance(jl.fit(X, y, jl.robust_lda()), X, y)"),
    "influence of ML at 10 points, 6000 x 900": ("6000, 900", "jl.influence(jl.ml(), jl.Sample(X, y), X[:10], 1)"),
}
# Each entry holds the number of columns of X and the call.
_SCALING_CALLS = {
    "ml fit, 10 columns": (10, "jl.fit(X, y, jl.ml())"),
    "robust fit, 10 columns": (10, "jl.fit(X, y, jl.robust())"),
    "wby surface": (2, _SURFACE.format("wby")),
}
_SECOND_CALL = """
X, y = data({n}, {p})
{call}
before = resident()
open('/proc/self/clear_refs', 'w').write('5')  # This resets the peak to the memory in use.
print(clock(lambda: {call}), peak() - before)
"""


def _first_call(shape: str, call: str, measurement: str, store: str = "off") -> list[float]:
    """Return the seconds that a call takes in a fresh process, and the value of the code `measurement` after it."""
    return _printed_numbers(f"X, y = data({shape})\nprint(clock(lambda: {call}), {measurement})", store)


def first_calls() -> list[TableRow]:
    """Measure the import and each first call, and count the fused kernels that XLA makes.

    Each call is made in two processes. The first compiles its programs, and the second finds them on disk.
    """

    def row(name: str, seconds: float, goal: float | str, again: float, kernels: float) -> TableRow:
        return {"first call": name, "seconds": seconds, "goal": goal, "second process": again, "kernels": int(kernels)}

    (first,), (second,) = (_printed_numbers("print(imported)") for _ in range(2))
    rows = [row("import, after jax", first, 0.1, second, 0)]
    for name, (shape, call, goal) in _FIRST_CALLS.items():
        with tempfile.TemporaryDirectory() as store:
            first, kernels = _first_call(shape, call, "kernels()", store)
            second, _ = _first_call(shape, call, "0", store)
        rows.append(row(name, first, goal, second, kernels))
    return rows


def large_derivatives() -> list[TableRow]:
    """Measure the first call of each large derivative, and the peak memory of its whole process."""
    if sys.platform != "linux":
        return []
    rows: list[TableRow] = []
    for name, (shape, call) in _LARGE_DERIVATIVES.items():
        seconds, peak = _first_call(shape, call, "peak()")
        rows.append({"work": name, "seconds": seconds, "peak (MB)": peak / 1e6})
    return rows


def scaling() -> list[TableRow]:
    """Measure a second call on a million rows and on ten million: its time, and the memory that it adds."""
    if sys.platform != "linux":
        return []
    rows: list[TableRow] = []
    for name, (p, call) in _SCALING_CALLS.items():
        for n in (10**6, 10**7):
            seconds, added = _printed_numbers(_SECOND_CALL.format(n=n, p=p, call=call))
            input_megabytes = 8e-6 * n * p  # X holds float64.
            rows.append(
                {"work": name, "n": n, "seconds": seconds, "input (MB)": input_megabytes, "added (MB)": added / 1e6}
            )
    return rows
