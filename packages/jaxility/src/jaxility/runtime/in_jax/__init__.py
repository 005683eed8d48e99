"""A built library as a pure JAX function. Importing this imports JAX."""

from jaxility.runtime.in_jax._controller import JaxController, JaxPlan, JaxState, JaxStep
from jaxility.runtime.in_jax._estimate import JaxEstimate

__all__ = ["JaxController", "JaxEstimate", "JaxPlan", "JaxState", "JaxStep"]
