"""Laws of the covariates x, from which a `Population` is built.

`Normal` and `StudentT` are elliptical, and have the most accurate integrals. `Density` takes your own log density, and
`Mixture` combines any of them. Each is a pytree, so results can be differentiated and batched in its parameters.
"""

from .distributions.laws import Density, Mixture, Normal, StudentT

__all__ = ["Density", "Mixture", "Normal", "StudentT"]
