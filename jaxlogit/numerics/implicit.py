"""Derivatives of the root of a system of equations, by the implicit function theorem.

If r(θ, a) = 0 defines θ as a function of a, then dθ/da = −(∂r/∂θ)⁻¹ ∂r/∂a, however θ was found. So the package never
differentiates through a solver. `search_without_derivatives` runs the solver, and `implicit` then attaches the
derivatives to the root. The residual r is a function of θ alone, and a is whatever it closes over.

Each derivative needs a linear solve with ∂r/∂θ, which `dense`, `by_inverse`, `conjugate_gradients` or `matrix_free`
does. `bisect` and `inverse_square_root` are two small solvers that use the rule themselves.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from . import loops
from .blocks import batched_in_blocks
from .derivatives import jacobian
from .linalg import epsilon
from .status import FitError

# Takes a linear function `matvec` and a `target`, and returns the x with matvec(x) = target.
type LinearSolver = Callable[[Callable[[Array], Array], Array], Array]
# Multiplies a vector by a positive definite matrix that is near the inverse of a system.
type Guide = Callable[[Array], Array]

MOST_DENSE = 10_001  # The most unknowns for which a Jacobian is formed. It then takes 0.8 GB.
_GMRES_STEPS_PER_CYCLE = 60  # Each step keeps a vector until the cycle ends.
_GMRES_CYCLES = 5  # One is usually enough.
_DIGITS_FOR_DERIVATIVES = 0.8  # A derivative needs nearly all of the dtype's digits from an iterative solve.
_DIGITS_FOR_A_ROUGH_STEP = 0.35  # The last step of a search is small, so this share of the digits completes it.


def require_dense(size: int) -> None:
    """Raise `FitError` if a dense Jacobian in this many unknowns would be too large."""
    if size > MOST_DENSE:
        raise FitError(
            f"These derivatives need a dense Jacobian in {size} unknowns, and the limit is {MOST_DENSE}. Use fewer "
            "columns, or an estimator without a matrix among its unknowns."
        )


def dense(matvec: Callable[[Array], Array], target: Array) -> Array:
    """Solve `matvec(x) = target` for a scalar or a vector x, by forming the matrix of the linear function `matvec`."""
    if target.ndim == 0:
        return target / matvec(jnp.ones_like(target))
    require_dense(len(target))
    return jnp.linalg.solve(jacobian(matvec, jnp.zeros_like(target)), target)


def by_inverse(inverse: Array) -> LinearSolver:
    """Return the solver for a symmetric system whose inverse matrix is known. That matrix needs no derivatives."""

    def solve(matvec: Callable[[Array], Array], target: Array) -> Array:
        return lax.custom_linear_solve(matvec, target, lambda _, right_side: inverse @ right_side, symmetric=True)

    return solve


class _ConjugateState(NamedTuple):
    solution: Array
    residual: Array
    direction: Array
    error: Array  # The squared length of the residual, as the guide measures it.
    steps: Array


def _conjugate_steps(
    matvec: Callable[[Array], Array], target: Array, digits: float, guided: Guide
) -> tuple[Array, Array]:
    """Run the iteration of `conjugate_gradients`. Return its last solution, and the squared relative residual of that.

    Both are NaN if the system turns out not to be positive definite.
    """

    def step(old: _ConjugateState) -> _ConjugateState:
        product = matvec(old.direction)
        curvature = old.direction @ product
        length = jnp.where(curvature > 0, old.error / curvature, jnp.nan)
        residual = old.residual - length * product
        correction = guided(residual)
        error = residual @ correction
        direction = correction + error / old.error * old.direction
        return _ConjugateState(old.solution + length * old.direction, residual, direction, error, old.steps + 1)

    size = jnp.abs(target).max()  # If it is NaN, no step is taken, and the solution is NaN too.
    unit = target / jnp.where(size > 0, size, 1)  # Its square neither overflows nor vanishes.
    first = _ConjugateState(0 * unit, unit, guided(unit), unit @ guided(unit), jnp.int32(0))
    small_error = epsilon(unit) ** (2 * digits) * first.error
    most_steps = 5 * len(unit) + 50  # Without rounding, k steps would do.
    last = loops.while_loop(lambda state: (state.error > small_error) & (state.steps < most_steps), step, first)
    return last.solution * size, last.error / jnp.where(first.error == 0, 1, first.error)


def conjugate_gradients(
    matvec: Callable[[Array], Array], target: Array, digits: float = _DIGITS_FOR_DERIVATIVES, guide: Guide = jnp.asarray
) -> Array:
    """Solve the positive definite system `matvec(x) = target` by conjugate gradients, differentiably.

    The solution is NaN if the iteration does not converge.

    Args:
        matvec: The linear function.
        target: The right side, (k,).
        digits: The iteration aims at a relative residual of the dtype's epsilon to this power.
        guide: The preconditioner. By default it changes nothing.
    """

    def solve(apply: Callable[[Array], Array], right_side: Array) -> Array:
        solution, error = _conjugate_steps(apply, right_side, digits, guide)
        # Rounding may keep the iteration from its aim. A solution with under half of those digits is no solution.
        return jnp.where(error <= epsilon(right_side) ** digits, solution, jnp.nan)

    return lax.custom_linear_solve(matvec, target, solve, symmetric=True)


def rough_conjugate_gradients(matvec: Callable[[Array], Array], target: Array, guide: Guide) -> Array:
    """Go as far with `conjugate_gradients` as a step of a search needs. This has no derivatives."""
    return _conjugate_steps(matvec, target, _DIGITS_FOR_A_ROUGH_STEP, guide)[0]


def matrix_free(matvec: Callable[[Array], Array], target: Array) -> Array:
    """Solve a well-conditioned system `matvec(x) = target` by GMRES. The solution is NaN if that does not converge."""

    def gmres(apply: Callable[[Array], Array], right_side: Array) -> Array:
        norm = jnp.linalg.norm(right_side)
        unit = right_side / jnp.where(norm > 0, norm, 1)  # JAX's GMRES takes a tiny vector for zero.
        solution, _ = jax.scipy.sparse.linalg.gmres(
            apply,
            unit,
            tol=epsilon(right_side) ** 0.7,
            restart=_GMRES_STEPS_PER_CYCLE,
            maxiter=_GMRES_CYCLES,
            solve_method="incremental",
        )
        converged = jnp.linalg.norm(apply(solution) - unit) <= epsilon(right_side) ** 0.5
        return jnp.where(converged, solution * norm, jnp.nan)

    return lax.custom_linear_solve(matvec, target, solve=gmres, transpose_solve=gmres)


def search_without_derivatives[T](search: Callable[..., T], *args: Any, copies: int = 1) -> T:
    """Return `search(*args)` as a constant for differentiation, with 1 in place of each number that is not finite.

    The result of a failed search is thus finite too, and spreads no NaN into later derivatives. Under `jax.vmap`, the
    search runs on one block of the batch at a time.

    Args:
        search: The solver. If there are any `args`, it must get all that is batched through them.
        *args: Pytrees of arrays.
        copies: About how many copies of its largest argument the search works on, which sets the size of those blocks.
    """

    def finite_search(*args: Any) -> T:
        return jax.tree.map(lambda leaf: jnp.where(jnp.isfinite(leaf), leaf, jnp.ones_like(leaf)), search(*args))

    args = lax.stop_gradient(args)
    if not args:  # Then the search may close over a batch, which blocks could not split.
        return lax.stop_gradient(finite_search())

    # The search is traced here, since `vmap` would call it later, when the settings that `host.boundary` makes (such as
    # the precision of products) no longer hold. Its constants become arguments, since a `cond` under `vmap` batches
    # even those.
    jaxpr, result_shapes = jax.make_jaxpr(finite_search, return_shape=True)(*args)
    without_constants = jaxpr.with_consts([])

    def evaluate(*constants_and_arguments: Array) -> list[Array]:
        return jax.core.eval_jaxpr(without_constants, [], *constants_and_arguments)

    leaves = batched_in_blocks(evaluate, copies)(*jaxpr.consts, *jax.tree.leaves(args))
    return lax.stop_gradient(jax.tree.unflatten(jax.tree.structure(result_shapes), leaves))


def guarded(ok: ArrayLike, residual: Array, point: Array) -> Array:
    """Return `residual` if the search was `ok`, and otherwise `point`, whose Jacobian is the identity.

    After a failed search the true Jacobian may be singular, and this gives `implicit` one that is safe to invert.
    It uses products since they, unlike `where`, pass the NaN cotangent of a failed result on to the inputs.
    """
    return ok * residual + jnp.logical_not(ok) * point


def implicit(residual: Callable[[Array], Array], root: Array, solve: LinearSolver | None = None) -> Array:
    """Return a known `root` of `residual`, with its derivatives in everything that `residual` closes over.

    The derivatives are right to any order, in forward and reverse mode. `solve` does their linear solves, and is
    `dense` by default.
    """
    return lax.custom_root(residual, lax.stop_gradient(root), lambda _, known_root: known_root, solve or dense)


def bisect(residual: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """Find the root of an increasing scalar function between `low` and `high`, with its implicit derivatives."""

    def halve(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        middle, step = state
        return middle - jnp.sign(residual(middle)) * step, step / 2

    middle = (low + high) / 2
    first_step = (high - low) / 4
    halvings = jnp.finfo(low.dtype).nmant + 4  # One for each binary digit, and a few to spare.
    root, _ = loops.repeat(halvings, halve, lax.stop_gradient((middle, first_step)), like=jax.eval_shape(residual, low))
    return implicit(residual, root)


def inverse_square_root(matrix: Array) -> Array:
    """Return the symmetric A^(−1/2) of a positive definite matrix A.

    The derivatives of eigenvectors are infinite at repeated eigenvalues. So the square root S is differentiated as the
    root of S·S − A instead, which works there too.
    """
    eigenvalues, vectors = jnp.linalg.eigh(lax.stop_gradient(matrix))
    roots = jnp.sqrt(jnp.maximum(eigenvalues, jnp.finfo(matrix.dtype).eps ** 2))

    def solve_sylvester(_: Callable[[Array], Array], target: Array) -> Array:
        """Solve S·X + X·S = target, which is diagonal in the basis of the eigenvectors."""
        rotated = vectors.T @ target @ vectors
        return vectors @ (rotated / (roots + roots[:, None])) @ vectors.T

    def solve(matvec: Callable[[Array], Array], target: Array) -> Array:
        return lax.custom_linear_solve(matvec, target, solve_sylvester, solve_sylvester)

    square_root = implicit(lambda root: root @ root - matrix, vectors * roots @ vectors.T, solve)
    return jnp.linalg.inv(square_root)
