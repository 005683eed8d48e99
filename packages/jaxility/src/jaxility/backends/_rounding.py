"""How large the terms are that add up to a function's results.

Rounding goes with those, and not with the result: at a hover, thrust less weight is zero. The
solver needs to know, so as not to take the noise in such a sum for the model's curvature.
"""

import math
from collections.abc import Sequence

import casadi as ca
import numpy as np

from jaxility._base import Array, checks
from jaxility._problem import Problem
from jaxility.lowering import Callee, Pick, Product, Table, calls
from jaxility.robot import Collocation

type _Sized = tuple[float, float]
"""A value, and the size of its terms."""


def _at_references(problem: Problem) -> tuple[Array, Array, Array]:
    first = problem.x_ref
    if isinstance(problem.integrator, Collocation):
        first = np.concatenate([first, 0 * first, problem.integrator.z_guess])
    return (
        first,
        problem.u_ref,
        checks.flatten(problem.parameters)[: problem.dynamics.function.numel_in(2)],
    )


def model_summands(problem: Problem) -> Array:
    """For each result of the dynamics, at the references."""
    return summands(problem.dynamics.function, *_at_references(problem))[0]


def state_summands(problem: Problem) -> Array:
    """For each entry of the next state."""
    sizes, nx, dt = model_summands(problem), problem.nx, max(problem.grid.time_steps)
    if not problem.implicit:
        return sizes * (dt if problem.integrator else 1)
    # As an implicit Euler step passes them on: a fast mode forgets its own.
    slopes = np.nan_to_num(
        problem.dynamics.jacobian(*_at_references(problem)).full(), posinf=0, neginf=0
    )
    by_x, by_rate, by_z, _ = np.split(slopes, [nx, 2 * nx, nx + len(sizes)], axis=1)
    inverse = np.linalg.pinv(np.hstack([by_x + by_rate / dt, by_z]))
    return np.asarray(np.abs(inverse[:nx]) @ sizes)


def summands(function: ca.Function, *arguments: Array) -> list[Array]:
    """For each entry of each result, at these arguments. Zero where float32 cannot hold it."""
    results = _evaluate(function, [[(x, abs(x)) for x in np.ravel(a).tolist()] for a in arguments])
    sizes = (np.array([size for _, size in result], float) for result in results)
    return [np.where(size < np.finfo(np.float32).max, size, 0) for size in sizes]


def _evaluate(function: ca.Function, arguments: Sequence[Sequence[_Sized]]) -> list[list[_Sized]]:
    values: dict[int, _Sized] = {}
    results = [[(0.0, 0.0)] * function.numel_out(i) for i in range(function.n_out())]
    places = [function.sparsity_out(i).find() for i in range(function.n_out())]
    callees = calls(function)
    for k in range(function.n_instructions()):
        op = function.instruction_id(k)
        reads, writes = function.instruction_input(k), function.instruction_output(k)
        if op == ca.OP_OUTPUT:
            results[writes[0]][places[writes[0]][writes[1]]] = values[reads[0]]
        elif op == ca.OP_INPUT:
            values[writes[0]] = arguments[reads[0]][reads[1]]
        elif op == ca.OP_CONST:
            values[writes[0]] = (value := function.instruction_constant(k)), abs(value)
        elif k in callees:
            values.update(zip(writes, _call(callees[k], [values[i] for i in reads]), strict=True))
        else:
            values[writes[0]] = _apply(op, *values[reads[0]], *values[reads[-1]], len(reads))
    return results


def _call(callee: Callee, operands: Sequence[_Sized]) -> list[_Sized]:
    values, sizes = np.reshape(operands, (-1, 2)).T
    if isinstance(callee, Table):
        results, terms = np.array([callee.entry(values[0])]), np.zeros(1)
    elif isinstance(callee, Pick):
        results, terms = np.array([Table.of(values[1:]).entry(values[0])]), np.zeros(1)
    elif isinstance(callee, Product):
        matrix, end = callee.matrix(values).astype(float), callee.count * callee.depth
        with np.errstate(all="ignore"):
            results = values[:end].reshape(callee.count, -1) @ matrix.T
            rows = sizes[:end].reshape(callee.count, -1)
            terms = np.array([(np.abs(matrix) * row).max(axis=1) for row in rows])
    else:  # the first step stands for all
        count, width = callee.step.numel_in(0), callee.step.numel_in(1)
        parts = (
            operands[:count],
            operands[count:][:width],
            operands[count + callee.length * width :],
        )
        carry, yields = _evaluate(callee.step, parts)
        results = callee.function(values).full()
        terms = np.array([size for _, size in carry + yields * callee.length])
    largest = np.fmax(terms.ravel(), np.abs(results.ravel()))
    return list(zip(results.ravel().tolist(), largest.tolist(), strict=True))


def _apply(
    op: int, a: float, size_a: float, b: float, size_b: float, operands: int
) -> tuple[float, float]:
    if op in (ca.OP_ADD, ca.OP_SUB):
        value = a + b if op == ca.OP_ADD else a - b
        return value, max(size_a, size_b, abs(value))
    if op in (ca.OP_MUL, ca.OP_SQ):
        return a * b, max(abs(a) * size_b, abs(b) * size_a)
    value = float(ca.DM.unary(op, a) if operands == 1 else ca.DM.binary(op, a, b))
    carried = {
        ca.OP_DIV: size_a / abs(b) if b else math.inf,
        ca.OP_IF_ELSE_ZERO: size_b * bool(a),
        **dict.fromkeys((ca.OP_NEG, ca.OP_FABS, ca.OP_TWICE, ca.OP_ASSIGN), size_a),
        **dict.fromkeys((ca.OP_SIN, ca.OP_COS, ca.OP_TAN, ca.OP_TANH), min(size_a, 1)),
    }
    return value, max(carried.get(op, 0), abs(value))
