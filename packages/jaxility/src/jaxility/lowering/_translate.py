"""A CasADi function whose derivatives are JAX's."""

from collections.abc import Callable, Sequence
from typing import Any

import casadi

from jaxility.lowering import _graph as g
from jaxility.lowering._emit import Matrix, emit
from jaxility.lowering._errors import LoweringError, TooLargeError
from jaxility.lowering._jacobian import MAX_PRODUCTS, jacobian
from jaxility.lowering._lower import scope, trace

# CasADi's own derivatives of these are the same as ours, to every order.
_NATIVE = frozenset(
    {
        *("symbol", "add", "sub", "mul", "div", "neg", "exp", "expm1", "log", "log1p", "erf"),
        *("sin", "cos", "tan", "atan", "sinh", "cosh", "tanh", "asinh", "atanh"),
        *("product", "part"),
    }
)
# The most products for each order of derivative that is attached. All are built in advance,
# wanted or not, so the second gets less.
_LIMITS = (MAX_PRODUCTS, 100_000)
# Inlined, or left to its own forward and reverse modes, CasADi would ignore what is attached.
_SEALED = {"never_inline": True, "enable_forward": False, "enable_reverse": False}


def translate(f: Callable[..., Any], *args: Any) -> Any:
    """Lower the JAX function `f` to a `casadi.Function` that computes in float64.

    `args` are example arrays or `jax.ShapeDtypeStruct`s, or pytrees of them. The result has one
    input per leaf of `args` and one output per leaf of what `f` returns, in JAX's leaf order.
    A scalar or a vector is a column, a matrix keeps its shape, and an array of higher rank is a
    column in row-major order.

    CasADi's derivatives of the result are JAX's, at kinks and through `stop_gradient` and custom
    rules too. Where that cannot be arranged, CasADi raises an error when asked for them.

    Raises `LoweringError`, with the line at fault, if `f` cannot be lowered.
    """
    traced = trace(f, args)
    traced.evaluator.twice = True
    inputs, outputs = ([*map(Matrix.of, arrays)] for arrays in (traced.inputs, traced.outputs))
    names = [f"i{i}" for i in range(len(inputs))], [f"o{i}" for i in range(len(outputs))]
    with scope(traced.x64):
        return _function("f", inputs, outputs, *names, order=0)


def _function(
    name: str,
    inputs: list[Matrix],
    outputs: list[Matrix],
    input_names: list[str],
    output_names: list[str],
    *,
    order: int,
) -> Any:
    nodes = g.reachable(x for matrix in outputs for x in matrix.entries.values())
    arguments, results = emit(inputs, outputs)
    if all(map(_is_native, nodes)):
        return casadi.Function(name, arguments, results, input_names, output_names)
    options: dict[str, Any] = _SEALED | {"enable_jacobian": False}
    try:
        if order < len(_LIMITS):
            blocks = _blocks(inputs, outputs, _LIMITS[order])
            # By CasADi's convention, a Jacobian also takes the outputs. Ours ignores them.
            derivative = _function(
                f"jac_{name}",
                inputs + [Matrix(matrix.shape, {}) for matrix in outputs],
                blocks,
                input_names + [f"out_{output}" for output in output_names],
                [f"jac_{output}_{input_}" for output in output_names for input_ in input_names],
                order=order + 1,
            )
            options = _SEALED | {"custom_jacobian": derivative, "jac_penalty": 0}
            if any(node.op in ("custom", "loop") for node in nodes):
                results = _with_dependencies(arguments, results, derivative)
    except LoweringError as error:
        if order == 0 and not isinstance(error, TooLargeError):
            raise
    return casadi.Function(name, arguments, results, input_names, output_names, options)


def _is_native(node: g.Node) -> bool:
    return all(map(_is_native, node.payload.body)) if node.op == "loop" else node.op in _NATIVE


def _blocks(inputs: Sequence[Matrix], outputs: Sequence[Matrix], limit: int) -> list[Matrix]:
    """The Jacobian of each output by each input, both flattened column by column."""

    def places(matrices: Sequence[Matrix]) -> tuple[list[tuple[int, int]], list[Any]]:
        found = {
            (i, column * matrix.shape[0] + row): x
            for i, matrix in enumerate(matrices)
            for (row, column), x in matrix.entries.items()
        }
        return list(found), list(found.values())

    (rows, values), (columns, symbols) = places(outputs), places(inputs)
    blocks = [Matrix((output.size, input_.size), {}) for output in outputs for input_ in inputs]
    for (r, c), x in jacobian(values, symbols, limit).items():
        (output, row), (input_, column) = rows[r], columns[c]
        blocks[output * len(inputs) + input_].entries[row, column] = x
    # Where a result has no entry at all, SX's forward mode reads a stale value as its derivative.
    for output, row in dict(rows).items() if columns else ():
        own = blocks[output * len(inputs) : (output + 1) * len(inputs)]
        if not any(block.entries for block in own):
            own[columns[0][0]].entries[row, columns[0][1]] = 0.0
    return blocks


def _with_dependencies(arguments: list[Any], results: list[Any], derivative: Any) -> list[Any]:
    """Make each result mention every input that it has a derivative by.

    CasADi finds the sparsity of a Jacobian from the values, but a custom rule may give a slope by
    an input that the value ignores.
    """
    results = [casadi.SX(result) for result in results]
    for i, result in enumerate(results):
        for j, argument in enumerate(arguments):
            wanted = derivative.sparsity_out(i * len(arguments) + j).get_triplet()
            found = casadi.jacobian_sparsity(result, argument).get_triplet()
            missing = set(zip(*wanted, strict=True)) - set(zip(*found, strict=True))
            for row, column in sorted(missing):
                result[row] += argument[column] > casadi.inf  # always zero
    return results
