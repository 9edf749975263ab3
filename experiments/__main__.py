"""Run the experiments. Each writes its pictures and tables, and prints the tables."""

import argparse
import importlib
from pathlib import Path

from jaxlogit.extras import requiring_extra

with requiring_extra("experiments", "matplotlib tqdm"):
    from .common import Run

EXPERIMENTS = {
    **{f"figure{number}": "croux" for number in range(1, 7)},
    "table1": "table1",
    **dict.fromkeys(("bednarski1", "bednarski2", "leukemia", "even_h"), "bednarski"),
    **dict.fromkeys(("coverage", "efron", "tradeoff", "growth", "off_model"), "research"),
    **dict.fromkeys(("default_study", "default_coverage", "masking"), "default"),
    "populations": "populations",
    **dict.fromkeys(("class_surfaces", "class_errors"), "classes"),
    "primer": "primer",
    "levels": "reports",
    "benchmark": "benchmark",
}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"any of {', '.join(EXPERIMENTS)} (default: all but benchmark)"
    )
    parser.add_argument("--out", type=Path, default=Path("results"), help="the folder to write to (default: results)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--replications", type=int, help="in each simulation (default: as in the papers)")
    parser.add_argument("--only", default="", metavar="REGEX", help="the rows of the benchmark to run")
    args = parser.parse_args(argv)
    if unknown := [name for name in args.names if name not in EXPERIMENTS]:
        parser.error(f"unknown experiment {unknown[0]}; choose from {', '.join(EXPERIMENTS)}")
    if args.replications is not None and args.replications < 2:
        parser.error("--replications must be at least 2")
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.names or [name for name in EXPERIMENTS if name != "benchmark"]:
        print(f"\n== {name}", flush=True)
        module = importlib.import_module(f".{EXPERIMENTS[name]}", __package__)
        getattr(module, name)(Run(args.out, args.seed, args.replications, args.only))


if __name__ == "__main__":
    main()
