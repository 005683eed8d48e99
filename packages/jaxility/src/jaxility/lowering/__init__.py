"""Lower JAX functions to CasADi."""

from jaxility.lowering._errors import LoweringError
from jaxility.lowering._translate import translate
from jaxility.lowering.coverage import COVERAGE_TABLE

__all__ = ["COVERAGE_TABLE", "LoweringError", "translate"]
