"""Second derivatives, under the same rules as the first."""

from collections.abc import Callable, Collection
from typing import Any

import casadi

from jaxility.lowering import _graph as g
from jaxility.lowering._emit import Matrix, emit, without_zeros
from jaxility.lowering._evaluate import flatten, scalars
from jaxility.lowering._jacobian import jacobian
from jaxility.lowering._lower import scope, trace


def weighted_hessian(
    f: Callable[..., Any],
    *args: Any,
    differentiate: int | None = None,
    optional: Collection[int] = (),
) -> Any:
    """An SX function of `f`'s arguments and a weight for each of its results: the lower triangle of
    the weighted sum's Hessian by the first `differentiate` arguments. An `optional` result may
    be NaN where its weight is zero."""
    traced = trace(f, args, differentiate)
    traced.evaluator.twice = True
    results, variables = flatten(traced.outputs), traced.variables
    with scope(traced.x64):
        weights = [traced.evaluator.graph.symbol() for _ in results]
        terms = (
            g.keep(g.ne(weight, 0.0) if i in optional else 1.0, g.mul(weight, result))
            for i, (weight, result) in enumerate(zip(weights, results, strict=True))
        )
        gradient = jacobian([g.total(terms)], variables)
        slopes = [gradient.get((0, j), 0.0) for j in range(len(variables))]
        lower = {(i, j): x for (i, j), x in jacobian(slopes, variables).items() if i >= j}
        matrix = without_zeros((len(variables), len(variables)), lower)
        inputs = [Matrix.of(x) for x in (*traced.inputs, scalars(weights))]
        return casadi.Function("hessian", *emit(inputs, [matrix]))
