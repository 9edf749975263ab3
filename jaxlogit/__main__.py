"""The demonstration that `python -m jaxlogit` runs.

It fits the vaso data with and without a bad leverage point, which is a far row with the wrong label. It then computes
IF2, the second-order influence of one point on the error rate, over a grid at a normal model, and checks it against the
closed form. The estimators are maximum likelihood (ML), that of Bianco and Yohai (BY), and their weighted versions (WML
and WBY), which set far rows aside.
"""

import argparse
import importlib.util
import time
from pathlib import Path

import jax
import numpy as np
lazy from matplotlib.figure import Figure  # Lazy, since matplotlib is optional.

import jaxlogit as jl
lazy from jaxlogit.plot import influence_surface

DESCRIPTION = "Fit the vaso data with and without a bad leverage point, and compute four influence surfaces."
ESTIMATORS = {"ML": jl.ml(), "BY": jl.by(), "WML": jl.wml(), "WBY": jl.wby()}


def show_fits() -> None:
    """Print three fits to the vaso data, and again after adding one bad row. Each is judged on the original rows."""
    X, y = jl.datasets.vaso()
    data_sets = {
        "as measured": (X, y),
        "with (10, 10), y = 0": (np.vstack([X, [10, 10]]), np.append(y, 0)),
    }
    print("Vaso data: intercept, log volume and log rate, and the rows misclassified out of 39")
    for title, data in data_sets.items():
        for name in ("ML", "WML", "WBY"):
            fit = jl.fit(*data, ESTIMATORS[name])
            params = "".join(f"{value:9.3f}" for value in fit.params)
            misclassified = (fit.predict(X) != y).sum()
            print(f"  {title:22}{name:4}{params}{misclassified:6}", flush=True)


def show_surfaces(model: jl.NormalModel, axis: np.ndarray) -> None:
    """Print the size, accuracy and speed of each estimator's IF2, for label 1 on the grid `axis` × `axis`."""
    grid = np.stack(np.meshgrid(axis, axis), -1)
    device = jax.devices()[0].device_kind
    print(f"\nIF2 of the error rate by autodiff, {len(axis)} x {len(axis)} points, float64, on {device}")
    print(f"  {'':4}{'largest IF2':>13}{'gap to closed form':>20}{'points/s':>11}")
    for name, estimator in ESTIMATORS.items():
        jl.influence(estimator, model, grid, 1, of=model.error_rate)  # This call compiles, and so is not timed.
        start = time.perf_counter()
        surface = jl.influence(estimator, model, grid, 1, of=model.error_rate).second
        points_per_second = surface.size / (time.perf_counter() - start)
        gap = np.abs(surface - jl.closed_form.error_rate_if2(estimator, model, grid, 1)).max()
        print(f"  {name:4}{surface.max():13.2f}{gap:20.1e}{points_per_second:11.1e}", flush=True)


def save_picture(model: jl.NormalModel, axis: np.ndarray, path: Path) -> None:
    """Draw those four surfaces in one picture."""
    figure = Figure(figsize=(8, 6.4), layout="constrained")
    for ax, (name, estimator) in zip(figure.subplots(2, 2).flat, ESTIMATORS.items(), strict=True):
        influence_surface(estimator, model, axis, axis, ax=ax).set(title=name, aspect="equal")
    figure.savefig(path, dpi=130)
    print(f"\nSaved the surfaces to {path}")


def main(argv: list[str] | None = None) -> None:
    """Run the demonstration with these command-line arguments, by default the process's own."""
    parser = argparse.ArgumentParser(prog="python -m jaxlogit", description=DESCRIPTION)
    parser.add_argument("--points", type=int, default=1000, help="along each side of the grid (default: 1000)")
    parser.add_argument("--out", type=Path, default=Path("figure3.png"), help="the picture (default: figure3.png)")
    args = parser.parse_args(argv)
    if args.points < 2:
        parser.error("--points must be at least 2")
    model = jl.NormalModel.canonical(p=2, delta=2.0, theta=0.0)
    axis = np.linspace(-6, 6, args.points)
    show_fits()
    show_surfaces(model, axis)
    if importlib.util.find_spec("matplotlib"):
        save_picture(model, axis, args.out)
    else:
        print("\nFor the picture too: pip install matplotlib")


if __name__ == "__main__":
    main()
