"""What every estimator provides, and how that becomes a differentiable functional."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from ..distributions.ellipsoids import Ellipsoids
from ..distributions.normal import Population
from ..distributions.reduction import Reduction
from ..distributions.rows import Empirical, Rows
from ..numerics.implicit import LinearSolver, dense, frozen, guarded, implicit
from ..numerics.pytree import Record, Setting, in_range
from ..numerics.status import Status, first_failure, require
from .screening.selection import Verdict

Distribution = Empirical | Population
Total = Callable[[Array, Rows], Array]


class State(Record):
    """What a search found. Only `root` ever gets derivatives."""

    root: Array  # The unknowns θ, with any nuisance parameters first.
    status: Array
    frame: Any  # The fixed coordinates in which θ is expressed.
    scatter: tuple[Any, ...] = ()  # The scatter estimates that θ builds on.
    verdict: Verdict | None = None

    @property
    def ellipsoids(self) -> tuple[Ellipsoids, ...]:
        """Those that gave the robust distances."""
        if self.verdict is not None:
            return (self.verdict.selection.ellipsoids,)
        return tuple(estimate.ellipsoids for estimate in self.scatter)


class Seams(NamedTuple):
    """Where an estimating function is not smooth."""

    kinks: Array  # Scores.
    ellipsoids: tuple[Ellipsoids, ...] = ()
    radius2: Array | None = None  # Their common squared radius.


class Equations(NamedTuple):
    """The estimating equations E ψ(θ; x, y) = 0 at one distribution."""

    total: Total  # Σ wᵢ ψ(θ; row i)
    mean: Callable[[Array], Array]  # E ψ(θ)
    params: Callable[[Array], Array]  # The intercept and the slopes.
    seams: Callable[[Array], Seams]
    nuisance: int = 0  # Standard errors treat this many leading unknowns as known,
    score: Total | None = None  # and use these equations for the rest, if not `total`'s own.
    solve: LinearSolver = dense


class Estimator(Setting):
    """A functional of a distribution, defined by estimating equations."""

    @property
    def reduces(self) -> bool:
        """Whether the exact integrals at the normal model need reduced coordinates."""
        return False

    @property
    def covariance_kind(self) -> str:
        return "sandwich"

    @property
    def counts_rows(self) -> bool:
        """Whether the fit depends on the total weight, and not only on each row's share of it."""
        return False

    @property
    def logistic(self) -> bool:
        """Whether `log_odds` is known to be the score itself."""
        return True

    def log_odds(self, scores: Array) -> Array:
        """The link: the log odds of the event at each score."""
        return scores

    def search(self, distribution: Distribution, status: Array) -> tuple[State, Array | None]:
        """Find the root, or give up at once on a failed `status`. Also the rows' leverage weights."""
        raise NotImplementedError

    def equations(self, state: State, distribution: Distribution) -> Equations:
        raise NotImplementedError

    def leverage_weights(self, state: State, theta: Array, sample: Empirical, found: Array) -> Array:
        """The weights that `search` found, with their derivatives if they have any."""
        return found


class Solution(NamedTuple):
    """An estimator solved at a distribution. It holds closures, so it lives within one trace."""

    estimator: Estimator
    distribution: Distribution
    state: State
    equations: Equations
    theta: Array
    status: Array
    weights: Array | None
    reduction: Reduction | None = None
    across: Array | None = None

    @property
    def ok(self) -> Array:
        return self.status == 0

    def mean(self, theta: Array) -> Array:
        return guarded(self.equations.mean, self.ok)(theta)

    @property
    def params(self) -> Array:
        params = self.equations.params(self.theta)
        if self.reduction is None or self.across is None:
            return params
        return self.reduction.lift(params, self.across)


def solve(
    estimator: Estimator, distribution: Distribution, *, differentiable: bool = True, state: State | None = None
) -> Solution:
    """Check, search unless `state` is known, and attach the implicit derivatives."""
    estimator, valid = in_range(estimator)
    distribution, status = distribution.checked()
    status = first_failure(status, require(valid, Status.OUT_OF_RANGE))
    if isinstance(distribution, Empirical) and estimator.counts_rows:
        status = first_failure(status, distribution.counts_status())
    reduction = across = weights = None
    if isinstance(distribution, Population) and estimator.reduces:
        reduction = Reduction.of(distribution.model)
        distribution, across = reduction.reduce(distribution)
    if state is None:
        state, weights = frozen(type(estimator).search, estimator, distribution, status)
    equations, status = estimator.equations(state, distribution), first_failure(status, state.status)
    solution = Solution(estimator, distribution, state, equations, state.root, status, weights, reduction, across)
    if not differentiable:
        return solution
    return solution._replace(theta=implicit(solution.mean, state.root, equations.solve))
