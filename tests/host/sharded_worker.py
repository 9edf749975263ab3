"""Fit sharded data and print the answers as JSON. Arguments: the port, the rank and the process count."""

import json
import re
import sys

import jax

port, rank, count = map(int, sys.argv[1:])
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4 if count == 1 else 1)
jax.config.update("jax_enable_x64", True)
if count > 1:
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, count, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )

from jax.sharding import AxisType, NamedSharding, PartitionSpec  # noqa: E402
from support import MODEL, logistic_data  # noqa: E402

import jaxlogit as jl  # noqa: E402

mesh = jax.make_mesh((jax.device_count(),), ("rows",), (AxisType.Explicit if count == 1 else AxisType.Auto,))


def shard(array):
    return jax.make_array_from_callback(array.shape, NamedSharding(mesh, PartitionSpec("rows")), array.__getitem__)


def run(function, *arrays):
    """This process's part of the answer, and the size of the largest array that is gathered."""
    arrays = list(map(shard, arrays))
    compiled = jax.jit(function).lower(*arrays).compile()
    shapes = re.findall(r"\[([\d,]+)\]\S* all-(?:gather|to-all)", compiled.as_text())
    gathered = max((int(jax.numpy.array(json.loads(f"[{shape}]")).prod()) for shape in shapes), default=0)
    return compiled(*arrays).addressable_data(0).ravel()[:30].tolist(), gathered


X, y = logistic_data(n=8000)
X[5, 1] = 999
answers = {"rows": run(lambda X, y: jl.fit(X, y).params, X, y)}
if count == 1:
    answers["grid"] = run(lambda x: jl.influence(jl.ml(), MODEL, x, 1, of=MODEL.error_rate).second, X)
    batch = jax.vmap(lambda X, y: jl.fit(X, y, jl.ml()).params)
    answers["replications"] = run(batch, X.reshape(40, 200, 2), y.reshape(40, 200))
    rows = PartitionSpec("rows")
    each = jax.shard_map(lambda X, y: jl.fit(X, y).params, mesh=mesh, in_specs=rows, out_specs=rows)
    answers["shard_map"] = run(each, X, y)
    lasso = jax.shard_map(lambda X, y: jl.fit(X, y, jl.ml(lasso=0.15)).params, mesh=mesh, in_specs=rows, out_specs=rows)
    answers["lasso by device"] = run(lasso, X, y)
    three = y + (X[:, 0] % 0.01 > 0.005)
    answers["classes"] = run(lambda X, y: jl.fit(X, y, classes=3).params, X, three)
    answers["classes by device"] = run(
        jax.shard_map(lambda X, y: jl.fit(X, y, jl.ml(), classes=3).params, mesh=mesh, in_specs=rows, out_specs=rows),
        X,
        three,
    )
    answers["control"] = run(lambda y: jax.sharding.reshard(y, NamedSharding(mesh, PartitionSpec())), y)
    answers["mcd"] = run(lambda X: jl.scatter_estimate(X, jl.mcd(reweight=False)).scatter, X)
else:
    answers["untraced"] = jl.fit(shard(X), shard(y), jl.ml()).params.addressable_data(0).tolist(), 0
print(json.dumps(answers))
