"""Test data, and clocks for this process, for R, and for glum in its own environment."""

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


class Missing(Exception):
    """A peer is not installed."""


class Timed(NamedTuple):
    seconds: float
    answer: Any


type Timer = Callable[[], Timed]


def largest_gap(ours: Any, theirs: Any, tolerance: float = 1e-5) -> str:
    gap = np.abs(np.asarray(ours) - theirs).max() / np.abs(theirs).max()
    return f"{'agree' if gap <= tolerance else 'DIFFER'} ({gap:.0e})"


class Case(NamedTuple):
    name: str
    goal: str
    build: Callable[[], tuple[Timer, dict[str, Timer]]]  # Our timer, and the peers' by name.
    agreement: Callable[[Any, Any], str] = largest_gap


def data(n: int, p: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Correlated columns with scales from 0.1 to 10 and means away from zero."""
    rng, index = np.random.default_rng(seed), np.arange(p)
    Z = rng.normal(size=(n, p)) @ np.linalg.cholesky(0.5 ** np.abs(index - index[:, None])).T
    y = Z @ (np.cos(index) * 1.5 / np.sqrt(p)) - 0.3 + rng.logistic(size=n) > 0
    Z += 1
    Z *= np.logspace(-1, 1, p)
    return Z, y.astype(float)


def warm(function: Callable[[], Any], scale: float = 1) -> Timer:
    """The median of at least three calls and `LEAST_SECONDS`, after a first call; times `scale`."""

    def timer() -> Timed:
        answer, times = jax.block_until_ready(function()), list[float]()
        while len(times) < 3 or sum(times) < LEAST_SECONDS:
            start = time.perf_counter()
            jax.block_until_ready(function())
            times.append(time.perf_counter() - start)
        return Timed(float(np.median(times)) * scale, answer)

    return timer


def in_x64(timer: Timer) -> Timer:
    def scoped() -> Timed:
        with jax.enable_x64(True):
            return jax.device_get(timer())

    return scoped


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
    """Time an R expression of X and y that gives a numeric vector."""

    def timer() -> Timed:
        if not shutil.which("Rscript"):
            raise Missing("Rscript is not on the PATH")
        with tempfile.TemporaryDirectory() as folder:
            path, values = Path(folder, "data"), np.vstack([y, X.T])
            values.tofile(path)
            script = "".join(f"suppressMessages(library({package}))\n" for package in packages)
            script += _R_CLOCK.format(path=path.as_posix(), size=values.size, columns=len(values), code=code)
            done = subprocess.run(["Rscript", "-"], input=script, capture_output=True, text=True, check=False)
        if done.returncode:
            raise Missing(" ".join(done.stderr.split())[:80])
        seconds, *answer = map(float, done.stdout.split("RESULT")[1].split())
        return Timed(seconds * scale, np.array(answer))

    return timer


# It times the fit as `warm` does, and prints the seconds and then the coefficients.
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
    """Time glum's logistic regression in the Python that `GLUM_PYTHON` names, since glum has no build for ours."""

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
