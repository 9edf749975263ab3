"""Tests of data on several devices, and in two processes on loopback, against the answer on one device."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from multinomial import newton
from sparse import coordinate_descent
from support import MODEL, as_long_as_the_lattice, close, logistic_data, newton_in_numpy, worker_environment

import jaxlogit as jl

X, Y = logistic_data(n=8000)
X[5, 1] = 999
pytestmark = pytest.mark.xdist_group("robust")


def on_one_device(X, y):
    return jl.functional(jl.robust(), as_long_as_the_lattice(X, y)).params


def answers(count):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, str(Path(__file__).with_name("sharded_worker.py")), str(port)]
    environment = worker_environment()
    if count > 1:  # Without the suite's XLA flags, these workers also test fully optimised code.
        environment["XLA_FLAGS"] = ""
    workers = [
        subprocess.Popen([*command, str(rank), str(count)], stdout=subprocess.PIPE, env=environment)
        for rank in range(count)
    ]
    try:
        outputs = [worker.communicate(timeout=400)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0] * count
    found = json.loads(outputs[0].splitlines()[-1])
    if count == 1:  # The control gathers on purpose, which shows that the search for gathers works.
        assert found.pop("control")[1] == len(Y)
    assert all(gathered < 1000 for _, gathered in found.values())
    return {name: values for name, (values, _) in found.items()}


def test_four_devices():
    found = answers(1)
    close(found["rows"], on_one_device(X, Y), 1e-8)
    close(found["grid"], jl.closed_form.error_rate_if2(jl.ml(), MODEL, X[:30], 1), 1e-9)
    close(found["replications"][3:6], newton_in_numpy(X[200:400], Y[200:400]), 1e-9)
    close(found["shard_map"], on_one_device(X[:2000], Y[:2000]), 1e-8)
    close(found["lasso by device"], coordinate_descent(X[:2000], Y[:2000], 0.15), 1e-8)
    three = (Y + (X[:, 0] % 0.01 > 0.005)).astype(int)
    close(found["classes"], jl.fit(X, three, classes=3).params.ravel(), 1e-8)
    close(found["classes by device"], newton(X[:2000], three[:2000]).ravel(), 1e-8)
    close(found["mcd"], jl.scatter_estimate(X, jl.mcd(reweight=False)).scatter.ravel(), 1e-8)


def test_two_processes():
    found = answers(2)
    close(found["rows"], on_one_device(X, Y), 1e-8)
    close(found["untraced"], newton_in_numpy(X, Y), 1e-8)
