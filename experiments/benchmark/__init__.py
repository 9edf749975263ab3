"""The benchmark, which times the public API beside each installed peer and checks that their answers agree.

A peer is another way to do the same work, usually another library. `cases`, `gradients`, `classes` and `lasso` list the
comparisons of calls that are already compiled, and `timing` has their clocks. `processes` measures first calls and
memory in fresh processes, and `accelerator` measures throughput on a GPU.
"""

import platform
import re
from collections.abc import Callable

import jax

from ..common import Run, TableRow
from . import accelerator, cases, classes, gradients, lasso, processes
from .timing import Case, Missing

# The measurements that have a table of their own, by the name of that table.
_OTHER_TABLES: dict[str, Callable[[], list[TableRow]]] = {
    "first_calls": processes.first_calls,
    "scaling": processes.scaling,
    "large_derivatives": processes.large_derivatives,
    "accelerator": accelerator.throughput,
}


def _compare(case: Case) -> list[TableRow]:
    """Time one case, and return a row for each of its peers, or a single row if it has none.

    The ratio is the peer's time divided by ours.
    """
    our_timer, peer_timers = case.build()
    ours = our_timer()
    without_a_peer: TableRow = {
        "work": case.name,
        "ours (ms)": 1e3 * ours.seconds,
        "peer": "",
        "peer (ms)": "",
        "ratio": "",
        "goal": "",
        "answers": "",
    }
    rows = []
    for name, peer_timer in peer_timers.items():
        row = without_a_peer | {"peer": name, "goal": case.goal}
        try:
            theirs = peer_timer()
        except (Missing, ModuleNotFoundError) as error:
            row["peer (ms)"] = "missing"
            row["answers"] = str(error)
        else:
            row["peer (ms)"] = 1e3 * theirs.seconds
            row["ratio"] = round(theirs.seconds / ours.seconds, 2)
            row["answers"] = case.agreement(ours.answer, theirs.answer)
        rows.append(row)
    return rows or [without_a_peer]


def benchmark(run: Run) -> None:
    """Run the cases and the other tables whose names match `run.only`, and write the results."""
    print(f"jax {jax.__version__}, Python {platform.python_version()}, {jax.devices()[0].device_kind}")
    comparisons = []
    for case in (*cases.CASES, *gradients.CASES, *classes.CASES, *lasso.CASES):
        if re.search(run.only, case.name):
            print(f"timing {case.name}", flush=True)
            comparisons += _compare(case)
    if comparisons:
        run.table("benchmark", comparisons)
    for name, measure in _OTHER_TABLES.items():
        if re.search(run.only, name):
            rows = measure()
            if rows:  # There are none if this machine cannot make the measurement.
                run.table(name, rows)
