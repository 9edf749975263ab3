"""The benchmark's data and clocks.

A timer is a function without arguments that does some work and returns its time and its answer. Making a timer runs
nothing. There are timers for this process, for R, and for glum in an environment of its own.
"""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

LEAST_SECONDS = 1  # Long enough that a hiccup of the machine does not move the median.
_LEAST_CALLS = 3  # The fewest of which a median can ignore one.


class Missing(Exception):
    """A peer is not installed."""


class Timed(NamedTuple):
    """The time that one call takes, and what it returns."""

    seconds: float
    answer: Any


type Timer = Callable[[], Timed]
type Timers = tuple[Timer, dict[str, Timer]]  # Ours, and the peers' by name.


def largest_gap(ours: Any, theirs: Any, tolerance: float = 1e-5) -> str:
    """Say whether two answers agree, by their largest difference relative to the largest value of theirs."""
    gap = np.abs(np.asarray(ours) - theirs).max() / np.abs(theirs).max()
    return f"{'agree' if gap <= tolerance else 'DIFFER'} ({gap:.0e})"


class Case(NamedTuple):
    """One piece of work on which jaxlogit is compared with its peers.

    Attributes:
        name: What the work is.
        goal: The ratio of a peer's time to ours that is aimed for, or an empty string.
        build: A function that makes the data, and returns our timer and the peers' timers by name.
        agreement: A function that says in words whether our answer agrees with a peer's.
    """

    name: str
    goal: str
    build: Callable[[], tuple[Timer, dict[str, Timer]]]
    agreement: Callable[[Any, Any], str] = largest_gap


def data(n: int, p: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Draw X (n, p) and logistic labels y (n,). The columns are correlated, uncentred, and of scales 0.1 to 10."""
    rng = np.random.default_rng(seed)
    columns = np.arange(p)
    correlations = 0.5 ** np.abs(columns - columns[:, None])
    X = rng.normal(size=(n, p)) @ np.linalg.cholesky(correlations).T
    slopes = np.cos(columns) * 1.5 / np.sqrt(p)
    y = X @ slopes - 0.3 + rng.logistic(size=n) > 0
    X += 1
    X *= np.logspace(-1, 1, p)
    return X, y.astype(float)


def warm(function: Callable[[], Any], scale: float = 1) -> Timer:
    """Return a timer that gives the median time of repeated calls, after a first call that is not timed.

    The time is multiplied by `scale`, for a function that does only a part of the work.
    """

    def timer() -> Timed:
        answer = jax.block_until_ready(function())
        times: list[float] = []
        while len(times) < _LEAST_CALLS or sum(times) < LEAST_SECONDS:
            start = time.perf_counter()
            jax.block_until_ready(function())
            times.append(time.perf_counter() - start)
        return Timed(float(np.median(times)) * scale, answer)

    return timer


def in_x64(timer: Timer) -> Timer:
    """Return a timer that runs this one with JAX's float64 enabled."""

    def scoped() -> Timed:
        with jax.enable_x64(True):
            return jax.device_get(timer())

    return scoped


# This reads y and X, repeats the code for two seconds, and prints RESULT, the median seconds and the answer.
_R_CLOCK = """
values <- matrix(readBin("{path}", "double", {size}), ncol = {columns})
X <- values[, -1, drop = FALSE]; y <- values[, 1]; set.seed(1)
work <- function() suppressMessages(suppressWarnings({{ {code} }}))
times <- c()
while (sum(times) < 2) {{
  start <- Sys.time()
  answer <- work(); times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}}
cat("\\nRESULT", sprintf("%.17g", c(median(times), answer)), "\\n")
"""


def in_r(code: str, X: np.ndarray, y: np.ndarray, *packages: str, scale: float = 1) -> Timer:
    """Return a timer of R code that computes a numeric vector from X and y, once the `packages` are loaded.

    The time is multiplied by `scale`. The timer raises `Missing` if R is absent or fails.
    """

    def timer() -> Timed:
        if not shutil.which("Rscript"):
            raise Missing("Rscript is not on the PATH")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "data")
            values = np.vstack([y, X.T])  # R fills a matrix column by column.
            values.tofile(path)
            script = "".join(f"suppressMessages(library({package}))\n" for package in packages)
            script += _R_CLOCK.format(path=path.as_posix(), size=values.size, columns=len(values), code=code)
            done = subprocess.run(["Rscript", "-"], input=script, capture_output=True, text=True, check=False)
        if done.returncode:
            raise Missing(" ".join(done.stderr.split())[:80])
        seconds, *answer = map(float, done.stdout.split("RESULT")[1].split())
        return Timed(seconds * scale, np.array(answer))

    return timer


# This times the fit as `warm` does, and prints the seconds and then the coefficients.
_GLUM_CLOCK = """
import time
import numpy as np
from glum import GeneralizedLinearRegressor

with np.load({path!r}) as arrays:
    X, y = arrays["X"], arrays["y"]

def work():
    return GeneralizedLinearRegressor(family="binomial", **{options!r}).fit(X, y)

model = work()
times = []
while len(times) < 3 or sum(times) < {least_seconds}:
    start = time.perf_counter()
    work()
    times.append(time.perf_counter() - start)
print(np.median(times), model.intercept_, *model.coef_)
"""


def in_glum(X: np.ndarray, y: np.ndarray, **options: float) -> Timer:
    """Return a timer of glum's logistic regression with these `options`.

    It runs in the Python that the environment variable `GLUM_PYTHON` names, since glum has no build for ours. The timer
    raises `Missing` if that Python is absent or fails.
    """

    def timer() -> Timed:
        python = shutil.which(os.environ.get("GLUM_PYTHON", ""))
        if python is None:
            raise Missing("GLUM_PYTHON does not name a Python that has glum")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "data.npz")
            np.savez(path, X=X, y=y)
            script = _GLUM_CLOCK.format(path=str(path), options=options, least_seconds=LEAST_SECONDS)
            done = subprocess.run([python, "-c", script], capture_output=True, text=True, check=False)
        if done.returncode:
            raise Missing(done.stderr.strip().rpartition("\n")[2])  # The last line of a traceback names the error.
        seconds, *answer = map(float, done.stdout.split())
        return Timed(seconds, np.array(answer))

    return timer
