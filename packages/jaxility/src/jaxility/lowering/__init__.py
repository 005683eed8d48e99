"""Lower JAX functions to CasADi."""

from typing import TYPE_CHECKING, Any

from jaxility.lowering._errors import LoweringError
from jaxility.lowering._translate import translate
from jaxility.lowering.coverage import COVERAGE_TABLE

if TYPE_CHECKING:
    from jaxility.templates import Problem

__all__ = ["COVERAGE_TABLE", "LoweringError", "build_ocp", "translate"]


def build_ocp(problem: "Problem") -> Any:
    """The `AcadosOcp` for a template's problem, to adjust and solve with acados's own tools.

    If the input's rate has a cost, the state ends with the last input. If the cost is not plain
    tracking, the parameters end with `x_ref` and `u_ref`.
    """
    from jaxility.backends.acados import _ocp  # which itself imports this package

    return _ocp.build_ocp(problem)
