"""Laws of x, for a `Population`. Each is a pytree, differentiable and batchable in its parameters."""

from .distributions.laws import Density, Mixture, Normal, StudentT

__all__ = ["Density", "Mixture", "Normal", "StudentT"]
