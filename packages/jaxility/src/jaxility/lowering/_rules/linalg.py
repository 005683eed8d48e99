"""Dense factorisations and solves at fixed sizes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxility.lowering import _graph as g
from jaxility.lowering._composite import choose, fabs, select
from jaxility.lowering._errors import LoweringError
from jaxility.lowering._evaluate import Operation, blank, each, scalars
from jaxility.lowering._graph import Array, Scalar
from jaxility.lowering._registry import Category
from jaxility.lowering._rules.custom import with_jax_derivative
from jaxility.lowering._rules.integers import clamped_hits
from jaxility.lowering._rules.reductions import first_extreme

CATEGORY = Category("linear algebra")


def _batched(
    op: Operation, solve: Callable[..., Sequence[Any]], *xs: Array, rank: int = 2
) -> list[Array]:
    """Map `solve` over the axes that lead the last `rank` of the first operand."""
    core = xs[0].shape[-rank:]
    op.graph.charge(max(x.size for x in xs) * min(core) // 2)
    results = [blank(aval.shape) for aval in op.result_types]
    for index in np.ndindex(*xs[0].shape[:-rank]):
        for result, value in zip(results, solve(*(x[index] for x in xs)), strict=True):
            result[index] = value
    return results


def _dot(a: Array, b: Array) -> Scalar:
    return g.total(map(g.mul, a, b))


def _exchange(rows: Array, k: int, hits: Sequence[Scalar]) -> None:
    """Swap row `k` with the row `k + i` whose hit holds."""
    for column in rows.T:
        top = column[k]
        column[k] = choose(zip(hits, column[k:], strict=True))
        for i, hit in enumerate(hits[1:], start=k + 1):
            column[i] = select(hit, top, column[i])


def _identity_permutation(size: int) -> Array:
    return scalars(np.arange(size))


@CATEGORY.rule("lu", note="Pivots by rows at run time, so a zero on the diagonal does no harm.")
def _lu(op: Operation, matrices: Array) -> list[Array]:
    def factor(a: Array) -> tuple[Array, Array, Array]:
        a, order, pivots = a.copy(), _identity_permutation(len(a)), []
        for k in range(min(a.shape)):
            # A structural zero is never the pivot, which keeps independent blocks apart.
            candidates = [i for i in range(k, len(a)) if a[i, k] != 0] or [k]
            best = first_extreme([fabs(a[i, k]) for i in candidates], largest=True)
            hits = dict(zip(candidates, clamped_hits(best, len(candidates)), strict=True))
            pivots.append(choose((hit, float(i)) for i, hit in hits.items()))
            for rows in (a, order[:, None]):
                _exchange(rows, k, [hits.get(i, 0.0) for i in range(k, len(a))])
            # A singular matrix still has a factorisation, and its determinant is zero.
            divisor = a[k, k] + g.eq(a[k, k], 0.0)
            for i in range(k + 1, len(a)):
                a[i, k] = g.div(a[i, k], divisor)
                a[i, k + 1 :] = each(
                    lambda x, m, y: x - m * y, a[i, k + 1 :], a[i, k], a[k, k + 1 :]
                )
        return a, scalars(pivots), order

    return _batched(op, factor, matrices)


@CATEGORY.rule("lu_pivots_to_permutation")
def _pivots_to_permutation(op: Operation, pivots: Array) -> Array:
    def permutation(pivots: Array) -> list[Array]:
        order = _identity_permutation(op.shape[-1])
        for k, pivot in enumerate(pivots):
            _exchange(order[:, None], k, clamped_hits(pivot - float(k), len(order) - k))
        return [order]

    return _batched(op, permutation, pivots, rank=1)[0]


@CATEGORY.rule("cholesky")
def _cholesky(op: Operation, matrices: Array) -> Array:
    def factor(a: Array) -> list[Array]:
        lower = scalars(np.zeros(a.shape))
        for i, j in zip(*np.tril_indices(len(a)), strict=True):
            rest = a[i, j] - _dot(lower[i, :j], lower[j, :j])
            lower[i, j] = g.apply("sqrt", rest) if i == j else g.div(rest, lower[j, j])
        return [lower]

    results = _batched(op, factor, matrices)
    if np.array_equal(matrices, matrices.swapaxes(-1, -2)):
        return results[0]
    # The value reads one triangle, but JAX's derivative reads both.
    return with_jax_derivative(op, results)[0]


@CATEGORY.rule("triangular_solve")
def _triangular_solve(op: Operation, matrices: Array, sides: Array) -> Array:
    left = op.params["left_side"]
    flipped = op.params["transpose_a"] == left
    order = slice(None, None, 1 if op.params["lower"] != flipped else -1)

    def solve(a: Array, b: Array) -> list[Array]:
        a, x = (a.T if flipped else a)[order, order], (b if left else b.T)[order].copy()
        for column in x.reshape(len(a), -1).T if x.size else ():
            for i in range(len(a)):
                # Multiplications that a processor fuses, and one division for all the columns.
                rest = functools.reduce(g.sub, map(g.mul, a[i, :i], column[:i]), column[i])
                column[i] = rest if op.params["unit_diagonal"] else rest * g.div(1.0, a[i, i])
        return [x[order] if left else x[order].T]

    return _batched(op, solve, matrices, sides)[0]


@CATEGORY.rule("qr", note="Without column pivoting.")
def _qr(op: Operation, matrices: Array) -> list[Array]:
    if op.params["pivoting"]:
        raise LoweringError("`qr` cannot be lowered with column pivoting. Pass `pivoting=False`.")

    def factor(a: Array) -> tuple[Array, Array]:
        # Reflecting the identity alongside gives the transpose of Q. The signs are LAPACK's.
        rows, columns = a.shape
        both = np.concatenate([a, scalars(np.eye(rows))], axis=1)
        for k in range(min(rows - 1, columns)):
            head, tail = both[k, k], both[k + 1 :, k].copy()
            reflects = g.ne(_dot(tail, tail), 0.0)
            beta = -g.apply("copysign", g.apply("sqrt", head * head + _dot(tail, tail)), head)
            v = scalars([1.0, *(g.div(x, head - beta) for x in tail)])
            for column in both[k:, k:].T:
                weight = g.div(beta - head, beta) * _dot(v, column)
                column[:] = each(
                    lambda x, w, y, c: x - g.keep(c, w * y), column, weight, v, reflects
                )
            both[k + 1 :, k] = 0.0
        kept = rows if op.params["full_matrices"] else min(rows, columns)
        return both[:kept, columns:].T, both[:kept, :columns]

    return with_jax_derivative(op, _batched(op, factor, matrices))
