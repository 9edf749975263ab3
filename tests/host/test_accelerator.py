"""Tests of what can be known about a GPU without one: that the main programs lower for it, in bounded memory."""

import jax
import numpy as np
import pytest
from support import close, logistic_data, newton_in_numpy

import jaxlogit as jl
from experiments.benchmark import accelerator, timing
from jaxlogit.host import boundary
from jaxlogit.numerics import blocks
from jaxlogit.numerics.derivatives import jacobian


@pytest.fixture
def accelerator_blocks(monkeypatch):
    """Trace as for a GPU. Only this file uses its shapes, so no other test meets these programs."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with jax.enable_x64(True):
        yield


def shapes_of(work, count, dtype):
    return [jax.ShapeDtypeStruct(array.shape, dtype) for array in jax.eval_shape(lambda: work.data(count))]


@pytest.mark.parametrize("index", range(len(accelerator.WORK)))
def test_the_benchmarks_programs_lower_for_cuda(index, accelerator_blocks):
    work = accelerator.WORK[index]
    dtype = (np.float64, np.float32)[index % 2]
    text = (
        jax.jit(work.function).trace(*shapes_of(work, work.size, dtype)).lower(lowering_platforms=("cuda",)).as_text()
    )
    assert "stablehlo.while" in text
    assert "cusolver" in text or "cholesky" in text
    assert "lapack" not in text and "callback" not in text


def test_a_gradient_lowers_for_cuda_without_tf32(accelerator_blocks):
    def slope(X, y):
        return jl.fit(X, y, jl.ml()).params[1]

    rows = [jax.ShapeDtypeStruct(shape, np.float32) for shape in ((10**6, 20), (10**6,))]
    text = jax.jit(jax.grad(slope)).trace(*rows).lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products and all("lhs_precision_type = f32" in line or "HIGHEST" in line for line in products)


def test_a_wide_robust_path_lowers_for_cuda(accelerator_blocks):
    rows = [jax.ShapeDtypeStruct(shape, np.float32) for shape in ((333, 5000), (333,))]
    path = jax.jit(lambda X, y: jl.path(X, y, lasso=[0.1, 0.01]).params)
    text = path.trace(*rows).lower(lowering_platforms=("cuda",)).as_text()
    assert "cusolver" in text and "lapack" not in text and "callback" not in text


def test_a_large_batch_plans_a_small_multiple_of_its_input(accelerator_blocks):
    work = next(work for work in accelerator.WORK if work.name.startswith("wby fits"))
    plan = jax.jit(work.function).lower(*shapes_of(work, 50_000, np.float64)).compile().memory_analysis()
    assert plan.temp_size_in_bytes < 8 * plan.argument_size_in_bytes


@pytest.mark.parametrize("p", [3, 12])
def test_an_accelerators_form_of_the_sums_gives_the_same_fit(accelerator_blocks, p):
    X, y = logistic_data(n=333, p=p)
    close(jax.jit(lambda X: jl.fit(X, y, jl.ml()).params)(X), newton_in_numpy(X, y), 1e-10)


def test_the_directions_of_a_jacobian_share_one_block(accelerator_blocks):
    matrix = jacobian(lambda point: point * blocks.block_size(), jax.numpy.ones(8))
    close(matrix, np.eye(8) * blocks.block_size() / 8, 0)


@pytest.mark.parametrize(("width", "has_blocks"), [(20, False), (100, True)])
def test_only_a_map_that_needs_much_memory_takes_blocks(accelerator_blocks, width, has_blocks):
    points = jax.ShapeDtypeStruct((10**7, 2), np.float64)
    assert ("scan" in str(jax.make_jaxpr(lambda x: blocks.map_blocks(abs, x, width))(points))) == has_blocks


def test_blocks_are_sized_for_the_platform_of_the_data(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert blocks.block_size() == blocks._ACCELERATOR_BLOCK
    sizes = boundary.run(lambda x: x + blocks.block_size(), jax.numpy.zeros(1))
    assert sizes == blocks._CPU_BLOCK


def test_the_accelerator_benchmark_checks_its_answers_at_a_small_scale(monkeypatch):
    monkeypatch.setattr(timing, "LEAST_SECONDS", 0)
    rows = accelerator.throughput(1e-5, [accelerator.WORK[0], accelerator.WORK[2]])
    assert [row["dtype"] for row in rows] == ["float64", "float32"] * 2
    assert all(row["failed"] == 0 and row["answers"].startswith("agree") for row in rows)
