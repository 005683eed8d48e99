"""Lower JAX functions to CasADi."""

from jaxility.lowering._errors import LoweringError
from jaxility.lowering._rules import COVERAGE_TABLE
from jaxility.lowering._translate import translate

__all__ = ["COVERAGE_TABLE", "LoweringError", "translate"]
