"""A model with a network, as MX operations on whole layers, which acados runs faster than SX."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import casadi as ca
import jax
import jax.numpy as jnp
import numpy as np

from jaxility._problem import Problem
from jaxility.lowering import Buffer, Kernel, Lowered, Product, Value, View, calls, leaves, schedule


def without_slopes_by_weights(problem: Problem) -> Problem:
    """acados needs none, and `translate` would work them all out in advance."""
    shared = problem.shared_entries

    def frozen(part: Lowered, position: int) -> Lowered:
        def in_jax(*arguments: Any) -> Any:
            p = arguments[position]
            p = jnp.where(shared[: len(p)], jax.lax.stop_gradient(p), p)
            return part.in_jax(*arguments[:position], p, *arguments[position + 1 :])

        return replace(part, in_jax=in_jax) if shared.any() else part

    terms = problem.terms and frozen(problem.terms, 3)
    return replace(problem, dynamics=frozen(problem.dynamics, 2), terms=terms)


def by_layers(model: Lowered, acados: Path | None) -> Lowered:
    """`acados` is the folder of the one that the code will be linked with, if that is known."""
    callees = [*calls(model.function).values(), *calls(model.jacobian).values()]
    if not model.jacobian.nnz_out(0) or {type(callee) for callee in callees} != {Product}:
        return model
    arguments = model.function.sx_in()
    both = ca.Function("both", arguments, [model.function(*arguments), model.jacobian(*arguments)])
    value, slopes = _in_mx(both, _blas(acados))(*arguments)
    function, jacobian = (ca.Function("f", arguments, [result]) for result in (value, slopes))
    return replace(model, function=function, jacobian=jacobian)


def _blas(acados: Path | None) -> list[str]:
    """BLASFEO is several times as fast as CasADi's loops, but only `BLAS_API` lets it call that."""
    library = acados and acados / "lib/libblasfeo.so"
    offered = library and library.exists() and b"\0blasfeo_blas_dgemm\0" in library.read_bytes()
    # CasADi's "blasfeo" would load a BLASFEO of its own, which acados would then take for its.
    return ["classic"] if offered and hasattr(ca, "has_blas") and ca.has_blas("classic") else []


def on_blasfeo(source: str) -> str:
    """Generated C, with its products by BLASFEO."""
    return (
        "#define CASADI_BLAS_DGEMM blasfeo_blas_dgemm\n" * ("CASADI_BLAS_DGEMM" in source) + source
    )


def _in_mx(function: ca.Function, blas: Sequence[str]) -> ca.Function:
    arguments = [ca.MX.sym(name, function.nnz_in(name)) for name in function.name_in()]
    inputs = [Buffer(argument.numel()) for argument in arguments]
    outputs = [Buffer(function.nnz_out(name)) for name in function.name_out()]
    memory, scalars = _Memory(dict(zip(inputs, arguments, strict=True))), dict[Value, Any]()

    def scalar(value: Value) -> Any:
        if value.cell:
            return memory.whole(value.cell[0])[value.cell[1]]
        return scalars.get(value, ca.MX(value.constant))

    for step in schedule(function, [*map(leaves, inputs)], [(buffer, 0) for buffer in outputs]):
        if isinstance(step, Kernel):
            memory.write(step.writes, _run(step, [memory.read(view) for view in step.reads], blas))
        elif step.op == ca.OP_OUTPUT and step.cell:
            memory.write(View(step.cell[0], np.array([step.cell[1]])), scalar(step.operands[0]))
        else:
            scalars[step] = _apply(step.op, [*map(scalar, step.operands)])
    results = [ca.MX(function.sparsity_out(i), memory.whole(b)) for i, b in enumerate(outputs)]
    return ca.Function("layers", arguments, results, {"never_inline": True})


def _run(kernel: Kernel, values: list[Any], blas: Sequence[str]) -> Any:
    if kernel.kind == "dense":
        (count, depth), (vectors, entries) = kernel.reads[0].shape, values
        matrix, vectors = ca.reshape(entries, -1, depth), ca.reshape(vectors, depth, count)
        # CasADi's own loops read the matrix in order only the second way round.
        return ca.mtimes(matrix, vectors, *blas) if blas else ca.mtimes(vectors.T, matrix.T).T
    for op, operands in kernel.steps:
        values.append(_apply(op, [values[i] for i in operands]))
    return values[-1]


def _apply(op: Any, operands: Sequence[Any]) -> Any:
    return (ca.MX.unary if len(operands) == 1 else ca.MX.binary)(op, *map(ca.MX, operands))


class _Memory:
    """Each buffer is written in parts, and all of them before it is read."""

    def __init__(self, given: dict[Buffer, Any]) -> None:
        self._whole, self._parts = given, dict[Buffer, list[tuple[Any, Any]]]()

    def write(self, view: View, values: Any) -> None:
        self._parts.setdefault(view.buffer, []).append((view.index.ravel(), ca.vec(values)))

    def read(self, view: View) -> Any:
        if view.buffer.values is not None:
            return ca.DM(view.buffer.values[view.index.ravel()])
        return ca.vec(self.whole(view.buffer)[view.index.ravel().tolist()])

    def whole(self, buffer: Buffer) -> Any:
        if buffer not in self._whole:
            places, values = zip(*self._parts.pop(buffer), strict=True)
            order = np.argsort(np.concatenate(places)).tolist()
            self._whole[buffer] = ca.vec(ca.densify(ca.vertcat(*values))[order])
        return self._whole[buffer]
