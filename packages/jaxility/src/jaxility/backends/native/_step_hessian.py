"""The Hessian of a small model's explicit step, as straight-line code.

It is the sum that nlp/hessian.c makes in loops. Written out it skips every zero of the
sensitivities, and takes a fraction of the time.
"""

from typing import Any

import casadi as ca
import numpy as np

from jaxility._codegen import braced
from jaxility._problem import Problem
from jaxility.backends.native._constants import Constants
from jaxility.backends.native._expressions import c_function
from jaxility.backends.native._specialisation import named_function, stacked
from jaxility.lowering import calls, weighted_hessian
from jaxility.robot import Explicit

# Past these it would take long to compile, and overflow the processor's cache of instructions.
_MOST_IN_MODEL, _MOST_IN_ALL = 2_000, 20_000
_INCLUDES = '#include "kernels_elementary.h"\n#include "step_hessian.h"\n'


def step_hessian_files(problem: Problem) -> dict[str, str]:
    """The header, and the function if it is worth having."""
    hessian, arguments = _hessian(problem) if _is_small(problem) else (ca.SX(0, 0), {})
    function = named_function("step_hessian", arguments, {"out": stacked(hessian.nonzeros())})
    if not hessian.nnz() or function.n_instructions() > _MOST_IN_ALL:
        return {"step_hessian.h": "#define WRITTEN_OUT 0\n"}
    text, scratch = c_function("ctl_step_hessian", function, Constants())
    places = np.transpose(hessian.sparsity().get_triplet())
    parameters = ", ".join(f"const vec *restrict {name}" for name in arguments)
    header = f"""/* Generated: the lower triangle of the Hessian of costate' F by (x, u). */
#define WRITTEN_OUT {len(places)}
#define WRITTEN_OUT_SCRATCH {scratch + 1}
static const int written_out_places[][2] = {braced(places)};
void ctl_step_hessian({parameters}, vec *restrict out, vec *restrict scratch);
"""
    return {"step_hessian.h": header, "step_hessian.c": _INCLUDES + text}


def _is_small(problem: Problem) -> bool:
    method, jacobian = problem.integrator, problem.dynamics.jacobian
    one_step = isinstance(method, Explicit) and method.substeps == 1 and problem.grid.uniform
    scalar = not calls(jacobian) and not problem.shared_parameters
    small = jacobian.n_instructions() <= _MOST_IN_MODEL
    return one_step and scalar and small and problem.operating_point is None


def _hessian(problem: Problem) -> tuple[ca.SX, dict[str, ca.SX]]:
    model, method, h, nx = problem.dynamics, problem.integrator, problem.grid.dt, problem.nx
    assert isinstance(method, Explicit)
    x, u, p = model.function.sx_in()
    costate, identity = ca.SX.sym("costate", nx), ca.SX.eye(nx + problem.nu)
    sizes = (np.zeros(symbol.numel()) for symbol in (x, u, p))
    curvature = weighted_hessian(model.in_jax, *sizes, differentiate=2)

    evaluations, rate, slopes = list[Any](), ca.SX(nx, 1), ca.SX(nx, identity.size2())
    for reach in method.reaches:
        point = x + h * reach * rate
        moves = identity + ca.sparsify(ca.vertcat(h * reach * slopes, 0 * identity[nx:, :]))
        rate, jacobian = model.at(point, u, p)
        slopes = ca.sparsify(jacobian) @ moves
        evaluations.append((reach, point, moves, jacobian))

    total, later = ca.SX(*identity.shape), ca.SX(nx, 1)
    shares = method.combine(h, [*np.eye(len(evaluations))])
    for share, (reach, point, moves, jacobian) in zip(shares[::-1], evaluations[::-1], strict=True):
        adjoint = float(share) * costate + later
        own = ca.tril2symm(ca.sparsify(curvature(point, u, p, adjoint)))
        total += ca.tril(moves.T @ (own @ moves))
        later = h * reach * (jacobian[:, :nx].T @ adjoint)
    return ca.sparsify(total), {"x": x, "u": u, "p": p, "costate": costate}
