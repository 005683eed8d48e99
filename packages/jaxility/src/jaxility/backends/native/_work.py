"""The limits of the solver's loops, and the most work that they leave a step."""

import math

from jaxility._codegen import Work
from jaxility._problem import Problem

TOP_RUNG = 6
"""Of the ladder that makes an indefinite Hessian convex."""


def qp_limits(most_active: int) -> dict[str, int]:
    return {
        "INPUT_ITERATIONS": 12,
        "DUAL_ITERATIONS": 4 * most_active,
        "DUAL_RESTARTS": 6,
        "INTERIOR_ITERATIONS": 50,
    }


def most_work(problem: Problem, most_active: int) -> Work:
    method, (inputs, dual, restarts, interior) = problem.method, qp_limits(most_active).values()
    sqp_budget, qp_budget = (limit or math.inf for limit in method.step_budget)
    # A restart may take as many again, unless the safeguard's count covers it.
    iterations = min(method.iterations * (1 if method.safeguarded else 2), sqp_budget)
    # The interior point has a second start with twice the iterations, and both again if relaxed.
    interior, starts = 6 * interior, 4
    factoring = min(iterations * (inputs + restarts + interior), qp_budget)
    factoring += iterations * (2 + starts)
    # A plan may be linearised and then thrown away. Each rung may be factored free, and then not.
    posing = (iterations + 1) * 2 * (TOP_RUNG + 1 if problem.indefinite else 1)
    qp_iterations = min(iterations * (inputs + dual + interior), qp_budget)
    return Work(int(iterations), int(qp_iterations), int(factoring + posing))
