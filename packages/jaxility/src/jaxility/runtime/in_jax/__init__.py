"""A built library as a pure JAX function. Importing this imports JAX."""

from jaxility.runtime.in_jax._controller import JaxController, JaxPlan, JaxState, JaxStep

__all__ = ["JaxController", "JaxPlan", "JaxState", "JaxStep"]
