"""Fit the vaso data with and without a bad leverage point, and compute four influence surfaces."""

import argparse
import importlib.util
import time
from pathlib import Path

import jax
import numpy as np
lazy from matplotlib.figure import Figure  # Lazy, since matplotlib is optional.

import jaxlogit as jl
lazy from jaxlogit.plot import influence_surface

ESTIMATORS = {"ML": jl.ml(), "BY": jl.by(), "WML": jl.wml(), "WBY": jl.wby()}


def show_fits() -> None:
    X, y = jl.datasets.vaso()
    print("Vaso data: intercept, log volume and log rate, and the rows misclassified out of 39")
    for title, data in (("as measured", (X, y)), ("with (10, 10), y = 0", (np.vstack([X, [10, 10]]), np.append(y, 0)))):
        for name in ("ML", "WML", "WBY"):
            fit = jl.fit(*data, ESTIMATORS[name])
            params = "".join(f"{value:9.3f}" for value in fit.params)
            print(f"  {title:22}{name:4}{params}{(fit.predict(X) != y).sum():6}", flush=True)


def show_surfaces(model: jl.NormalModel, axis: np.ndarray) -> None:
    grid = np.stack(np.meshgrid(axis, axis), -1)
    device = jax.devices()[0].device_kind
    print(f"\nIF2 of the error rate by autodiff, {len(axis)} x {len(axis)} points, float64, on {device}")
    print(f"  {'':4}{'largest IF2':>13}{'gap to closed form':>20}{'points/s':>11}")
    for name, estimator in ESTIMATORS.items():
        jl.influence(estimator, model, grid, 1, of=model.error_rate)
        start = time.perf_counter()
        surface = jl.influence(estimator, model, grid, 1, of=model.error_rate).second
        rate = surface.size / (time.perf_counter() - start)
        gap = np.abs(surface - jl.closed_form.error_rate_if2(estimator, model, grid, 1)).max()
        print(f"  {name:4}{surface.max():13.2f}{gap:20.1e}{rate:11.1e}", flush=True)


def save_picture(model: jl.NormalModel, axis: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(8, 6.4), layout="constrained")
    for ax, (name, estimator) in zip(figure.subplots(2, 2).flat, ESTIMATORS.items(), strict=True):
        influence_surface(estimator, model, axis, axis, ax=ax).set(title=name, aspect="equal")
    figure.savefig(path, dpi=130)
    print(f"\nSaved the surfaces to {path}")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m jaxlogit", description=__doc__)
    parser.add_argument("--points", type=int, default=1000, help="along each side of the grid (default: 1000)")
    parser.add_argument("--out", type=Path, default=Path("figure3.png"), help="the picture (default: figure3.png)")
    args = parser.parse_args(argv)
    if args.points < 2:
        parser.error("--points must be at least 2")
    model, axis = jl.NormalModel.canonical(p=2, delta=2.0, theta=0.0), np.linspace(-6, 6, args.points)
    show_fits()
    show_surfaces(model, axis)
    if importlib.util.find_spec("matplotlib"):
        save_picture(model, axis, args.out)
    else:
        print("\nFor the picture too: pip install matplotlib")


if __name__ == "__main__":
    main()
