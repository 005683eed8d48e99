"""A problem whose input has a disturbance added to it, as one more of the robot's parameters."""

from dataclasses import replace
from typing import Any

import casadi as ca
import jax.numpy as jnp
import numpy as np

from jaxility._problem._outputs import Outputs
from jaxility._problem._problem import Problem
from jaxility.lowering import Lowered

DISTURBANCE = "disturbance"


def disturbed(problem: Problem) -> Problem:
    """The dynamics feel it. Costs, bounds and constraints are on the input as it is sent."""
    nu, own = problem.nu, problem.dynamics.function.numel_in(2)
    ends = np.cumsum([0, *(value.size for value in problem.parameters.values())])
    items = list(problem.parameters.items())
    items.insert(ends.tolist().index(own), (DISTURBANCE, np.zeros(nu)))

    def taking_it(lowered: Lowered, index: int, *, feels: bool) -> Lowered:
        """`index` is that of the parameters among its arguments."""

        def inner(arguments: list[Any], join: Any) -> list[Any]:
            p, given = arguments[index], list(arguments)
            rest = [p[own + nu :]] if p.shape[0] > own + nu else []
            given[index] = join([p[:own], *rest])
            given[1] = given[1] + p[own : own + nu] if feels else given[1]
            return given

        symbols = lowered.function.sx_in()
        symbols[index] = ca.SX.sym("p", symbols[index].numel() + nu)
        results, jacobian = lowered.at(*inner(symbols, ca.vcat))
        whole = list(lowered.held_whole)
        whole[index] = np.insert(whole[index], own, np.zeros(nu, bool))
        return replace(
            lowered,
            in_jax=lambda *given: lowered.in_jax(*inner(list(given), jnp.concatenate)),
            function=ca.Function("f", symbols, [results] if feels else results),
            jacobian=ca.Function("jacobian", symbols, [jacobian]),
            held_whole=tuple(whole),
        )

    outputs = problem.outputs and Outputs(
        taking_it(problem.outputs.model, 2, feels=True),
        taking_it(problem.outputs.terms, 4, feels=False),
    )
    terms = problem.terms
    return replace(
        problem,
        parameters=dict(items),
        dynamics=taking_it(problem.dynamics, 2, feels=True),
        terms=outputs.whole_terms() if outputs else terms and taking_it(terms, 3, feels=False),
        outputs=outputs,
    )
