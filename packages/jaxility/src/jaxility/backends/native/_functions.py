"""The costs and constraints of model.h as CasADi expressions, with tables of their sparsity."""

from dataclasses import replace
from itertools import accumulate

import casadi as ca
import numpy as np

from jaxility._base import checks
from jaxility._problem import Problem, stage_derivatives
from jaxility.backends.native._specialisation import (
    Specialisation,
    bending,
    in_slots,
    named_function,
    pattern_of,
    places_of,
    stacked,
)

TERMINAL, STATE, WITH_INPUT = range(3)


def add_terms(
    to: Specialisation, problem: Problem, slots: np.ndarray, padded: int, *, small: bool
) -> None:
    """`slots` gives each variable's position in the solver's vector, which is `padded` long."""
    terms = problem.terms is not None
    to.nlp |= {"TERMS": int(terms), "CURVED": int(problem.indefinite)}
    to.nlp |= {
        "INDEFINITE": int(problem.indefinite),
        "WEIGHTS_BY_LANE": int(bool(problem.by_stage)),
    }
    fixed = problem.plain_tracking and not problem.indefinite
    to.qp |= {"STAGE_HESSIANS": int(terms and not fixed), "NH": 0, "ROW_ENTRIES": 0}
    to.qp |= {"row_start": [0, 0], "row_slot": [], "row_stages": [], "DENSE_ROWS": 0}
    if not terms:
        return
    outputs = problem.outputs
    stage = stage_derivatives(replace(problem, terms=outputs.fed_terms()) if outputs else problem)
    x, last_u, u, p, x_ref, u_ref = stage.arguments
    p, fed = ca.vertsplit(p, [0, checks.flatten(problem.parameters).size, p.numel()])
    variables, rows, C = ca.vertcat(x, last_u, u), stage.rows, stage.row_jacobian
    in_rows = _row_entries(C, slots, padded, problem.nu, dense=not small)
    hessian = ca.SX(*stage.hessian.shape) if fixed else ca.triu(stage.hessian)
    errors = ca.SX(0, 0) if fixed else stage.error_jacobian

    inputs = {
        "z": ca.vertcat(variables, fed),
        "p": p,
        "reference": ca.vertcat(x_ref, ca.SX.sym("unused", problem.memory), u_ref),
        "weights_by_lane" if problem.by_stage else "weights": stage.weights,
    }
    values = [ca.SX(0) if fixed else stage.cost, rows]
    slopes = [*([] if fixed else [stage.gradient]), *hessian.nonzeros()]
    slopes += [entry for row in in_rows for _, entry in row]
    to.functions["terms"] = named_function("terms", inputs, {"out": stacked(values)})
    to.functions["terms_jacobian"] = named_function(
        "terms_jacobian",
        inputs | {"multipliers": stage.multipliers},
        {"out": stacked(values + slopes)},
    )

    to.nlp |= {"WEIGHTS": stage.weights.numel(), "HESSIAN_ENTRIES": hessian.nnz()}
    for name, slope in (("bends_costs", errors), ("bends_rows", C)):
        to.nlp[name] = bending(slope, variables, slots, padded)
        if fed.numel() and ca.depends_on(slope, fed):  # which bend with all that moves them
            to.nlp[name][slots] |= pattern_of(slope).any(axis=0)
        to.nlp["CURVED"] |= int(to.nlp[name].any())
    places = places_of(hessian)
    to.nlp["hessian_places"] = in_slots(np.maximum(places, places.T), slots, padded)
    to.qp |= {
        "NH": rows.numel(),
        "ROW_ENTRIES": sum(map(len, in_rows)),
        "DENSE_ROWS": int(not small and padded in map(len, in_rows)),
        "row_start": [*accumulate(map(len, in_rows), initial=0)],
        "row_slot": [slot for row in in_rows for slot, _ in row],
        "row_stages": [
            TERMINAL if constraint.terminal else WITH_INPUT if uses_input else STATE
            for constraint in problem.constraints.values()
            for uses_input in constraint.uses_input
        ],
    }


def _row_entries(
    C: ca.SX, slots: np.ndarray, padded: int, nu: int, *, dense: bool
) -> list[list[tuple[int, ca.SX]]]:
    """Each row's slots and entries. If `dense`, a half-full one on the input is made whole."""
    rows = []
    for row in (C[r, :].T for r in range(C.size1())):
        own = dict(zip(slots[row.row()].tolist(), row.nonzeros(), strict=True))
        whole = dense and 2 * len(own) > len(slots) and max(own) >= slots[-nu]
        rows.append(
            [(j * (j in slots), own.get(j, ca.SX(0))) for j in (range(padded) if whole else own)]
        )
    return rows
