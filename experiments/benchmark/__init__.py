"""Time the public API beside each installed peer, and check that their answers agree."""

import platform
import re

import jax

from ..common import Run
from . import accelerator, cases, processes
from .timing import Case, Missing


def _compare(case: Case) -> list[dict[str, object]]:
    ours, peers = case.build()
    mine, rows = ours(), []
    for name, peer in peers.items():
        row: dict[str, object] = {"work": case.name, "ours (ms)": 1e3 * mine.seconds, "peer": name}
        try:
            theirs = peer()
        except (Missing, ModuleNotFoundError) as error:
            rows.append(row | {"peer (ms)": "missing", "ratio": "", "goal": case.goal, "answers": str(error)})
            continue
        answers = case.agreement(mine.answer, theirs.answer)
        rows.append(
            row
            | {
                "peer (ms)": 1e3 * theirs.seconds,
                "ratio": round(theirs.seconds / mine.seconds, 2),
                "goal": case.goal,
                "answers": answers,
            }
        )
    return rows or [
        {"work": case.name, "ours (ms)": 1e3 * mine.seconds}
        | dict.fromkeys(("peer", "peer (ms)", "ratio", "goal", "answers"), "")
    ]


def benchmark(run: Run) -> None:
    print(f"jax {jax.__version__}, Python {platform.python_version()}, {jax.devices()[0].device_kind}")
    rows = []
    for case in cases.CASES:
        if re.search(run.only, case.name):
            print(f"timing {case.name}", flush=True)
            rows += _compare(case)
    if rows:
        run.table("benchmark", rows)
    for name, measure in (
        ("first_calls", processes.first_calls),
        ("scaling", processes.scaling),
        ("large_derivatives", processes.large_derivatives),
        ("accelerator", accelerator.throughput),
    ):
        if re.search(run.only, name) and (rows := measure()):
            run.table(name, rows)
