"""Tests that programs are kept on disk between processes, and that nothing about the store can change an answer."""

import collections
import concurrent.futures
import functools
import io
import json
import os
import shutil
import subprocess
import sys
import time
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import close, logistic_data, newton_in_numpy, worker_environment

import jaxlogit as jl
from jaxlogit.host import boundary, notice, program_keys, program_store, programs, stored_jit
from jaxlogit.host.user_functions import wrap_function

pytestmark = pytest.mark.skipif(os.name != "posix", reason="There is no store on Windows.")

MODEL = jl.NormalModel.canonical(p=1)
RULE = np.array([0.0, 1.0])
POINT = np.array([0.3, -1.7])
Pair = collections.namedtuple("Pair", "first second")

# This fits ML, and prints its params and the number of programs that were compiled.
SCRIPT = """
import json, jax, jaxlogit as jl
from support import logistic_data
events = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
params = jl.fit(*logistic_data(), jl.ml()).params
print(json.dumps([params.tolist(), sum("backend_compile" in event for event in events)]))
"""


class OwnModel(jl.NormalModel):
    """A user's subclass, whose methods could be edited or read any data."""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXLOGIT_CACHE", str(tmp_path / "programs"))
    return tmp_path / "programs"


@pytest.fixture
def afresh(folder, monkeypatch):
    """Return a function that makes a call as a new process would, and gives its result and its compilations."""
    events = []

    def listen(event, *_, **__):
        events.append("backend_compile" in event)

    def call(function, *args):
        monkeypatch.setattr(boundary, "_programs", programs.Programs())
        events.clear()
        return function(*args), sum(events)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield call
    jax.monitoring.unregister_event_duration_listener(listen)


def error_rate():
    return MODEL.error_rate(RULE)


def apply(function, x):
    return function(x)


def slope(function, x):
    return jax.grad(function)(x)


def curvature(function, x):
    return jax.hessian(function)(x)


@pytest.fixture
def with_kernel(afresh, monkeypatch):
    """Return a function like `afresh` that runs one of the three kernels above, as if it were in the package."""
    name_of_code = program_keys._name_of_code
    ours = (apply, slope, curvature)
    monkeypatch.setattr(
        program_keys, "_name_of_code", lambda code: code.__name__ if code in ours else name_of_code(code)
    )
    return lambda kernel, function: afresh(boundary.run, kernel, wrap_function(function), POINT)


def start(script=SCRIPT, **environment):
    return subprocess.Popen([sys.executable, "-c", script], env=worker_environment() | environment, stdout=-1, cwd="/")


def compilations_of(process):
    """Check the fit that a process printed, and return its count of compilations."""
    params, compilations = json.loads(process.communicate()[0])
    close(params, newton_in_numpy(*logistic_data()), 1e-10)
    return compilations


def test_concurrent_processes_compile_once_and_edited_source_compiles_again(folder, tmp_path):
    assert sorted(map(compilations_of, [start(), start()])) == [0, 1]
    assert [path.suffix for path in folder.iterdir()] == [".program"]

    copy = shutil.copytree(Path(jl.__file__).parent, tmp_path / "edited" / "jaxlogit")
    with open(copy / "numerics" / "newton.py", "a") as file:
        file.write("# An edit.\n")
    assert compilations_of(start(f"import sys; sys.path.insert(0, {str(copy.parent)!r})\n{SCRIPT}")) == 1
    assert len(list(folder.iterdir())) == 2


def test_a_program_that_jax_has_cached_too_is_stored_whole(afresh, folder):
    """The suite turns on JAX's cache, whose programs lose their code if they are serialised again."""
    X, y = logistic_data()
    for _ in range(2):
        shutil.rmtree(folder, ignore_errors=True)
        afresh(jl.fit, X, y, jl.ml())
    fit, compilations = afresh(jl.fit, X, y, jl.ml())
    assert compilations == 0
    close(fit.params, newton_in_numpy(X, y), 1e-10)


def test_concurrent_threads_compile_once_even_without_a_store(afresh, monkeypatch):
    monkeypatch.setenv("JAXLOGIT_CACHE", "off")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        rates, compilations = afresh(lambda: list(pool.map(lambda _: error_rate(), range(4))))
    assert compilations == 1
    close(rates, [0.15865525] * 4, 1e-8)


@pytest.mark.parametrize("damage", ["empty", "cut short", "one byte", "another program", "not a program"])
def test_a_damaged_file_is_replaced(afresh, folder, damage):
    want, _ = afresh(error_rate)
    (path,) = folder.iterdir()
    sound = path.read_bytes()
    if damage == "another program":
        afresh(jl.NormalModel.canonical(p=2).error_rate, np.ones(3))
        (other,) = set(folder.iterdir()) - {path}
        other.replace(path)
    elif damage == "not a program":
        program_store.ProgramStore(folder).write(path.stem, b"text")
    else:
        flipped = sound[:999] + bytes([sound[999] ^ 1]) + sound[1000:]
        path.write_bytes({"empty": b"", "cut short": sound[:-9], "one byte": flipped}[damage])
    assert afresh(error_rate) == (want, 1)
    assert afresh(error_rate) == (want, 0)


@pytest.mark.parametrize("change", ["setting", "flags", "version", "processor"])
def test_another_environment_compiles_again(afresh, monkeypatch, change):
    want, _ = afresh(error_rate)
    if change == "flags":
        monkeypatch.setenv("XLA_FLAGS", os.environ["XLA_FLAGS"] + " ")
    elif change != "setting":
        monkeypatch.setattr(program_keys, "_versions" if change == "version" else "_processor", lambda: ("other",))
    with jax.threefry_partitionable(change != "setting"):
        assert afresh(error_rate) == (want, 1)


@pytest.mark.parametrize("exposed", ["folder", "file", "owner"])
def test_nothing_is_read_that_another_user_could_have_written(afresh, folder, monkeypatch, exposed):
    want, _ = afresh(error_rate)
    if exposed == "owner":
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    else:
        (folder if exposed == "folder" else next(folder.iterdir())).chmod(0o770)
    assert afresh(error_rate) == (want, 1)


def test_a_disk_that_takes_no_file_only_costs_time(afresh, folder, monkeypatch):
    def refuse(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "replace", refuse)
    want, _ = afresh(error_rate)
    assert not list(folder.iterdir())
    folder.rmdir()
    folder.write_text("A file is in the way.")
    assert afresh(error_rate) == (want, 1)


def test_the_variable_moves_the_store_or_turns_it_off(afresh, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("JAXLOGIT_CACHE", "OFF")
    afresh(error_rate)
    assert not list(tmp_path.iterdir())
    monkeypatch.delenv("JAXLOGIT_CACHE")
    settings = jax.config.values
    afresh(error_rate)
    assert len(list(tmp_path.glob("jaxlogit/*.program"))) == 1
    assert jax.config.values == settings


def test_the_least_recently_used_programs_make_room(folder, monkeypatch):
    monkeypatch.setattr(program_store, "_MOST_BYTES", 3500)
    store = program_store.open_store()
    (folder / "thesis.program").write_bytes(bytes(9000))
    for age, digit in enumerate("abc"):
        store.write(digit * 64, bytes(1000))
        os.utime(folder / f"{digit * 64}.program", (age, age))
    store.read("a" * 64)
    store.write("d" * 64, bytes(1000))
    assert sorted(path.name[0] for path in folder.iterdir()) == ["a", "c", "d", "t"]


def test_a_lock_that_is_never_released_is_given_up(folder, monkeypatch):
    monkeypatch.setattr(program_store, "_LONGEST_WAIT", 0.1)
    store = program_store.open_store()
    with store.lock("a" * 64), store.lock("a" * 64):
        store.write("a" * 64, b"done")
    assert store.read("a" * 64) == b"done"


def test_a_users_function_is_known_by_its_operations_and_its_data_are_not_stored(with_kernel, folder):
    rows = np.random.default_rng(0).normal(size=(2, 9, 2))
    for index in (0, 1):
        value, compilations = with_kernel(apply, lambda x, own=rows[index]: Pair(jax.nn.softplus(own @ x).sum(), x))
        assert compilations == 1 - index
        close(value.first, np.logaddexp(0, rows[index] @ POINT).sum(), 1e-14)
    close(with_kernel(apply, lambda x: Pair(jax.nn.sigmoid(rows[0] @ x).sum(), x))[1], 1, 0)

    # A jitted function holds its arrays in its own trace, so the program would hold them too.
    stored = set(folder.iterdir())
    close(with_kernel(apply, jax.jit(lambda x: rows[0] @ x))[0], rows[0] @ POINT, 1e-14)
    close(with_kernel(apply, jax.jit(lambda x: x - rows[0, 0]))[0], POINT - rows[0, 0], 1e-14)
    assert set(folder.iterdir()) == stored
    assert not any(rows[0, 0].tobytes() in path.read_bytes() for path in stored)


def test_an_edit_within_a_jitted_function_or_a_nested_rule_is_seen(with_kernel):
    def with_rule(function, derivative):
        wrapped = jax.custom_jvp(function)
        wrapped.defjvps(lambda tangent, _, x: tangent * derivative(x))
        return wrapped

    def edited(factor):
        inner = with_rule(jnp.cos, lambda x: factor * x)
        return jax.jit(lambda x: with_rule(jnp.sin, inner)(x).sum())

    for factor in (2.0, 3.0):
        close(with_kernel(slope, jax.jit(lambda x, factor=factor: factor * x.sum()))[0], [factor] * 2, 0)
        close(with_kernel(curvature, edited(factor))[0], np.diag(factor * POINT), 1e-15)


def test_a_rule_that_has_no_higher_derivative_still_runs(with_kernel):
    def refuse(*_):
        raise NotImplementedError

    cosine = jax.custom_jvp(jnp.cos)
    cosine.defjvp(refuse)
    sine = jax.custom_jvp(jnp.sin)
    sine.defjvps(lambda tangent, _, x: tangent * cosine(x))
    close(with_kernel(slope, lambda x: sine(x).sum())[0], np.cos(POINT), 1e-15)


def test_nothing_is_stored_once_the_source_differs_from_what_was_imported(afresh, folder, monkeypatch):
    monkeypatch.setattr(program_keys, "_SOURCE_AT_IMPORT", "before an edit")
    afresh(error_rate)
    assert not list(folder.iterdir())


def test_errors_may_go_to_an_object_that_can_only_write(afresh, monkeypatch):
    monkeypatch.setattr(sys, "stderr", types.SimpleNamespace(write=len))
    close(afresh(error_rate)[0], 0.15865525, 1e-8)


def test_a_users_class_or_callback_is_not_stored(afresh, with_kernel, folder):
    afresh(OwnModel(np.zeros(1), np.ones(1), np.eye(1), 0.5).error_rate, RULE)
    callback = functools.partial(jax.pure_callback, np.sin, jax.ShapeDtypeStruct((2,), np.float64))
    with jax.enable_x64(True):
        assert with_kernel(apply, callback)[1] == 1
    assert not list(folder.iterdir())


def test_jax_arrays_keep_their_precision_and_stay_uncommitted(afresh):
    rule = jnp.asarray(RULE, jnp.float32)
    afresh(error_rate)
    afresh(MODEL.error_rate, rule)
    rate, compilations = afresh(MODEL.error_rate, rule)
    assert (compilations, rate.dtype, rate.committed) == (0, np.float32, False)
    with jax.disable_jit():
        close(error_rate(), rate, 1e-6)
    assert stored_jit._only_device([rule]) == jax.devices()[0]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_wait_is_explained_only_on_a_terminal(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    with notice.notice_if_slow():
        pass
    assert not stream.getvalue()
    monkeypatch.setattr(notice, "_PATIENCE", 0)
    slow = notice.with_notice_at_first(time.sleep)
    slow(0.3)
    slow(0.1)
    assert stream.getvalue().count("compiling") == is_terminal
