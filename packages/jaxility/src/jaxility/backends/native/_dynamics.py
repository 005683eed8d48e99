"""The dynamics of model.h as CasADi expressions, with tables of their sparsity."""

from typing import Any

import casadi as ca
import numpy as np

from jaxility._problem import Problem
from jaxility.backends.native._collocation import add_collocation
from jaxility.backends.native._specialisation import (
    ALWAYS_ONE,
    ALWAYS_ZERO,
    Reals,
    Specialisation,
    bending,
    named_function,
    pattern_of,
    stacked,
)
from jaxility.lowering import weighted_hessian
from jaxility.robot import Collocation, Explicit, Integrator

# Past this many products, the chain rule is quicker as loops, both to compile and to run.
MAX_UNROLLED_CHAIN = 3500


def add_dynamics(
    to: Specialisation, problem: Problem, slots: np.ndarray, padded: int
) -> np.ndarray:
    """Returns where the integrator leaves each entry of [A B]."""
    model, exact = problem.dynamics, problem.method.hessian == "exact"
    x, u, p = model.function.sx_in()
    inputs, substeps = {"x": x, "u": u, "p": p}, _add_grid(to, problem)
    f, jacobian = (problem.outputs.model if problem.outputs else model).at(x, u, p)
    f, of_outputs = ca.densify(f), jacobian[model.function.numel_out(0) :, :]
    jacobian = ca.sparsify(jacobian[: model.function.numel_out(0), :])
    to.nlp |= {"OUTPUTS": of_outputs.size1(), "OUTPUT_ENTRIES": of_outputs.nnz()}
    to.nlp |= {"IMPLICIT": int(problem.implicit), "ALGEBRAIC": 0, "LOOPED_CHAIN": 0}
    to.nlp["AB_ENTRIES"] = 0
    to.kernels["TINY_LU"] = 0
    if isinstance(method := problem.integrator, Collocation):
        entries, structure, reach = add_collocation(to, problem, method, jacobian, substeps)
        places = _by_rows(structure, len(slots))
    else:
        to.nlp["SLOPES"] = len(method.reaches) if method else 1
        entries, places, reach = _add_explicit(to, problem, jacobian, substeps, whole=exact)

    to.functions["value"] = named_function("value", inputs, {"f": f})
    to.functions["jacobian"] = named_function(
        "jacobian", inputs, {"f": f, "jacobian": stacked(entries + of_outputs.T.nonzeros())}
    )
    own = np.arange(len(reach))
    bends = np.zeros(padded, int)  # whatever moves, within the stage, an argument that bends f
    bends[slots] = bending(jacobian, ca.vertcat(x, u), own, len(own)) @ reach > 0
    to.nlp |= {
        "bends_dynamics": bends,
        "NONLINEAR": int(bends.any()),
        "DISCRETE": int(problem.integrator is None),
        "JACOBIAN_ENTRIES": len(entries),
        "EXACT_HESSIAN": int(exact),
        "STEP_CURVATURES": 0,
    }
    to.dynamics_hessian = np.zeros((len(slots), len(slots)), bool)
    if exact and bends.any() and problem.operating_point is None:
        _add_hessian(to, problem, inputs, reach)
    return places


def _add_explicit(
    to: Specialisation, problem: Problem, jacobian: ca.SX, substeps: int, *, whole: bool
) -> tuple[list[ca.SX], np.ndarray, np.ndarray]:
    """The entries of the Jacobian to store, the places of [A B], and which of a stage's variables
    can move each of the model's arguments. With `whole`, constant entries are stored too."""
    slopes = to.nlp["SLOPES"]
    pattern, (nx, nz) = pattern_of(jacobian), jacobian.shape
    structure, products = pattern, 0.0
    for _ in range(slopes - 1):
        products += (pattern[:, :nx] @ structure).sum()
        structure = np.sign(pattern + pattern[:, :nx] @ structure)
    looped = substeps > 1 or products > MAX_UNROLLED_CHAIN
    reach = once = np.sign(np.eye(nz) + np.vstack([structure, np.zeros((nz - nx, nz))]))
    for _ in range(substeps - 1):
        reach = np.sign(reach @ once)

    if looped or whole:
        by_row = jacobian.T.sparsity()
        to.nlp["jacobian_start"], to.nlp["jacobian_column"] = by_row.colind(), by_row.row()
        to.nlp["jacobian_inputs"] = by_row.colind()[:-1] + pattern[:, :nx].sum(1).astype(int)
    blocks = -(-nz // 12)  # as many sums as fit in the vector registers
    to.nlp |= {"LOOPED_CHAIN": int(looped), "CHAIN_BLOCK": -(-nz // blocks)}
    if looped:
        return jacobian.T.nonzeros(), _by_rows(reach[:nx], blocks * to.nlp["CHAIN_BLOCK"]), reach
    entries, places = _unrolled_chain(to, problem, jacobian, whole=whole)
    return entries, places, reach if slopes > 1 else np.eye(nz)


def _by_rows(structure: np.ndarray, width: int) -> np.ndarray:
    """The places of a matrix that is stored whole, in rows of this width."""
    rows, columns = np.indices(structure.shape)
    return np.where(structure, rows * width + columns, ALWAYS_ZERO)


def _add_hessian(
    to: Specialisation, problem: Problem, inputs: dict[str, ca.SX], reach: np.ndarray
) -> None:
    model = problem.dynamics
    sizes = (np.zeros(symbol.numel()) for symbol in inputs.values())
    adjoints = ca.SX.sym("adjoints", model.function.numel_out(0))
    function = weighted_hessian(model.in_jax, *sizes, differentiate=2)
    hessian = ca.sparsify(function(*inputs.values(), adjoints))
    if not hessian.nnz():
        return
    to.functions["hessian"] = named_function(
        "hessian", inputs | {"adjoints": adjoints}, {"hessian": stacked(hessian.T.nonzeros())}
    )
    lower = pattern_of(hessian)
    to.dynamics_hessian = reach.T @ (lower + lower.T) @ reach > 0
    for name, pattern in (("model", lower), ("step", np.tril(to.dynamics_hessian))):
        places = np.argwhere(pattern)
        to.nlp |= {
            f"{name}_curvature_places": places,
            f"{name}_curvature_rows": np.unique(places),
            f"{name.upper()}_CURVATURES": len(places),
            f"{name.upper()}_CURVATURE_ROWS": len(np.unique(places)),
        }


def _add_grid(to: Specialisation, problem: Problem) -> int:
    """Returns the most substeps that a sample or any stage takes."""
    grid, substeps = problem.grid, problem.integrator.substeps if problem.integrator else 1
    most = max(substeps, *problem.stage_substeps)
    to.nlp |= {"NON_UNIFORM": int(not grid.uniform), "SUBSTEPS": substeps, "MOST_SUBSTEPS": most}
    if not grid.uniform:
        to.nlp |= {"durations": Reals(grid.time_steps), "stage_substeps": problem.stage_substeps}
    return most


def _unrolled_chain(
    to: Specialisation, problem: Problem, jacobian: ca.SX, *, whole: bool
) -> tuple[list[ca.SX], np.ndarray]:
    """Constant entries go straight into the chain rule, where zeros and ones cost nothing."""
    entries = jacobian.T.nonzeros()
    kept = [i for i, entry in enumerate(entries) if whole or not entry.is_constant()]
    stored = ca.SX.sym("jacobians", len(kept), to.nlp["SLOPES"])
    copies = [ca.SX(jacobian.T) for _ in range(stored.size2())]
    for column, copy in enumerate(copies):
        for row, i in enumerate(kept):
            if not entries[i].is_constant():
                copy.nz[i] = stored[row, column]
    copies = [copy.T for copy in copies]
    step = ca.SX.sym("step")
    h = problem.grid.dt if problem.grid.uniform else step
    AB = _sensitivities(copies, h, problem.integrator)
    places = np.full(AB.shape, ALWAYS_ZERO)
    varying: list[ca.SX] = []
    # By columns, each of which fits in the registers as it goes through the slopes.
    for i, j, entry in zip(*AB.sparsity().get_triplet(), AB.nonzeros(), strict=True):
        places[i, j] = ALWAYS_ONE if entry.is_one() else len(varying)
        varying += [] if entry.is_one() else [entry]
    to.nlp["AB_ENTRIES"] = len(varying)
    to.functions["chain"] = named_function(
        "chain", {"jacobians": stored, "step": step}, {"entries": stacked(varying)}
    )
    return [entries[i] for i in kept], places


def _sensitivities(jacobians: list[ca.SX], h: Any, method: Integrator | None) -> ca.SX:
    """[A B] of one substep. Each Jacobian is scaled by how far its slope moves the next evaluation,
    which leaves the rest as sums of products."""
    if not isinstance(method, Explicit):
        return ca.sparsify(jacobians[0])
    nx, nz = jacobians[0].shape
    shares = method.combine(1, [*np.eye(len(jacobians))])
    total, move = ca.SX.eye(nz)[:nx, :], ca.SX(nx, nz)
    reaches = [*method.reaches[1:], shares[-1]]
    for n, (jacobian, reach, share) in enumerate(zip(jacobians, reaches, shares, strict=True), 1):
        scaled, last = h * float(reach) * jacobian, n == len(jacobians)
        before, move = move, scaled + total if last else scaled
        for i in range(nx):
            move += scaled[:, i] @ before[i, :]
        total = move if last else total + float(share / reach) * move
    return ca.sparsify(total)
