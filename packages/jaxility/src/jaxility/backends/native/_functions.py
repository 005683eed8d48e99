"""The costs and constraints of model.h as CasADi expressions, with tables of their sparsity."""

import casadi as ca
import numpy as np

from jaxility._problem import Problem, stage_derivatives
from jaxility.backends.native._specialisation import (
    Specialisation,
    bending,
    in_slots,
    named_function,
    places_of,
    stacked,
)

TERMINAL, STATE, WITH_INPUT = range(3)


def add_terms(to: Specialisation, problem: Problem, slots: np.ndarray, padded: int) -> None:
    """`slots` gives each variable's position in the solver's vector, which is `padded` long."""
    terms = problem.terms is not None
    to.nlp |= {"TERMS": int(terms), "CURVED": int(problem.indefinite)}
    to.nlp |= {
        "INDEFINITE": int(problem.indefinite),
        "WEIGHTS_BY_LANE": int(bool(problem.by_stage)),
    }
    fixed = problem.plain_tracking and not problem.indefinite
    to.qp |= {"STAGE_HESSIANS": int(terms and not fixed), "NH": 0, "ROW_ENTRIES": 0}
    to.qp |= {"row_start": [0, 0], "row_slot": [], "row_stages": []}
    if not terms:
        return
    stage = stage_derivatives(problem)
    x, last_u, u, p, x_ref, u_ref = stage.arguments
    rows, C = stage.rows, stage.row_jacobian
    hessian = ca.SX(*stage.hessian.shape) if fixed else ca.triu(stage.hessian)
    errors = ca.SX(0, 0) if fixed else stage.error_jacobian

    inputs = {
        "z": ca.vertcat(x, last_u, u),
        "p": p,
        "reference": ca.vertcat(x_ref, ca.SX.sym("unused", problem.memory), u_ref),
        "weights_by_lane" if problem.by_stage else "weights": stage.weights,
    }
    values = [ca.SX(0) if fixed else stage.cost, rows]
    slopes = [*([] if fixed else [stage.gradient]), *hessian.nonzeros(), *C.T.nonzeros()]
    to.functions["terms"] = named_function("terms", inputs, {"out": stacked(values)})
    to.functions["terms_jacobian"] = named_function(
        "terms_jacobian",
        inputs | {"multipliers": stage.multipliers},
        {"out": stacked(values + slopes)},
    )

    to.nlp |= {"WEIGHTS": stage.weights.numel(), "HESSIAN_ENTRIES": hessian.nnz()}
    for name, slope in (("bends_costs", errors), ("bends_rows", C)):
        to.nlp[name] = bending(slope, inputs["z"], slots, padded)
        to.nlp["CURVED"] |= int(to.nlp[name].any())
    places = places_of(hessian)
    to.nlp["hessian_places"] = in_slots(np.maximum(places, places.T), slots, padded)
    to.qp |= {
        "NH": rows.numel(),
        "ROW_ENTRIES": C.nnz(),
        "row_start": C.T.sparsity().colind(),
        "row_slot": slots[C.T.sparsity().row()] if C.nnz() else [],
        "row_stages": [
            TERMINAL if constraint.terminal else WITH_INPUT if uses_input else STATE
            for constraint in problem.constraints.values()
            for uses_input in constraint.uses_input
        ],
    }
