"""Products with a large matrix, which stay whole: one `product` node, and a `part` for each result.

A matrix here is an array of floats if it is constant, and otherwise one of scalars.
"""

import functools
import hashlib
from dataclasses import dataclass, field
from typing import Any

import casadi
import numpy as np

from jaxility.lowering import _graph as g
from jaxility.lowering._graph import Array, Graph, Node

LEAST_WHOLE = 256
"""Entries other than zero in a matrix of constants or arguments. Fewer are quicker as scalars."""
LEAST_COMPUTED = 1024
"""The same if they are computed, when the scalars would share more of their work."""
_LEAST_SPARSE = 4096
"""The same if most entries are zero."""


@dataclass(frozen=True)
class Product:
    """Of a matrix with each of `count` vectors. The operands are those vectors and then, unless it
    is constant, the matrix by rows."""

    name: str
    """From the sizes and any values, so that equal products are one."""
    rows: int
    depth: int
    count: int
    constant: Array | None = field(compare=False)

    @staticmethod
    def of(matrix: Array, count: int) -> "Product":
        (rows, depth), constant = matrix.shape, None if matrix.dtype == object else matrix
        name = f"product_{rows}_{depth}_{count}"
        if constant is not None:
            name += f"_{hashlib.sha256((constant + 0.0).tobytes()).hexdigest()[:16]}"
        return Product(name, rows, depth, count, constant)

    @staticmethod
    def behind(function: Any) -> "Product":
        rows, depth, count = map(int, function.name().split("_")[1:4])
        if function.n_in() == 2:
            return Product(function.name(), rows, depth, count, None)
        steps = map(function.instruction_MX, range(function.n_instructions()))
        constants = (s.to_DM().full() for s in steps if s.is_constant() and not s.is_zero())
        return Product(function.name(), rows, depth, count, next(constants).T)

    @property
    def cost(self) -> int:
        return self.rows * self.depth * self.count

    def matrix(self, operands: Any) -> Array:
        if self.constant is not None:
            return self.constant
        return np.array(operands[self.count * self.depth :], object).reshape(self.rows, self.depth)

    @functools.cached_property
    def function(self) -> Any:
        """SX has no matrices, so it calls this. CasADi's layout is the transpose of ours."""
        arguments = [casadi.MX.sym("vectors", self.depth, self.count)]
        if self.constant is None:
            arguments.append(matrix := casadi.MX.sym("matrix", self.depth, self.rows))
        else:  # the zeros show what does not depend on what
            matrix = casadi.sparsify(casadi.DM(self.constant.T))
        result = casadi.densify(casadi.mtimes(arguments[0].T, matrix).T)
        return casadi.Function(self.name, arguments, [result], {"never_inline": True})


def whole_matrix(a: Array, b: Array) -> tuple[Array, bool] | None:
    """For the inner products of two sets of rows: the side to keep as a matrix, if either is large
    enough, and whether it is the second."""
    found = []
    for second, side in enumerate((a, b)):
        if side.size < LEAST_WHOLE:
            continue
        nodes = [x for x in side.flat if isinstance(x, Node)]
        given = all(argument_of(x) for x in nodes)
        entries = int((side != 0).sum())
        least = LEAST_WHOLE if given else LEAST_COMPUTED
        dense = entries >= (least if 2 * entries > side.size else _LEAST_SPARSE)
        if dense and not any(x.has_tangent for x in nodes):
            matrix = side if nodes else side.astype(np.float64)
            found.append(((not nodes, given, side.size), matrix, bool(second)))
    return max(found, key=lambda option: option[0])[1:] if found else None


def argument_of(x: g.Scalar) -> Node | None:
    """The symbol that `x` equals, if any."""
    (x,) = g.inside("frozen", x) or (x,)
    return x if isinstance(x, Node) and x.op == "symbol" else None


def multiply(graph: Graph, matrix: Array, vectors: Array) -> Array:
    """`vectors @ matrix.T`. A vector that is constant or nearly all zeros is worked out here."""
    (rows, depth), present = matrix.shape, vectors != 0
    results = np.full((len(vectors), rows), 0.0, object)
    whole: dict[bool, list[int]] = {}
    graph.charge(matrix.size // 10 + vectors.size + results.size)
    for j, vector in enumerate(vectors):
        (places,) = np.nonzero(present[j])
        few = 8 * len(places) <= depth and len(places) * rows < LEAST_WHOLE
        if matrix.dtype != object and g.is_constant(vector):
            results[j] = matrix[:, places] @ vector[places].astype(np.float64)
        elif few or len(places) == 1:
            entries = vector[places].tolist()
            results[j] = [g.total(map(g.mul, row, entries)) for row in matrix[:, places].tolist()]
        else:  # a custom rule's tangents stay apart, so that their product is seen to be linear
            linear = any(isinstance(x, Node) and x.has_tangent for x in vector)
            whole.setdefault(linear, []).append(j)

    for chosen in whole.values():
        product = Product.of(matrix, len(chosen))
        operands = (*vectors[chosen].flat, *(matrix.flat if product.constant is None else ()))
        node = graph.block("product", operands, product)
        reached = present[chosen].astype(np.float32) @ (matrix != 0).T.astype(np.float32)
        for j, i in np.argwhere(reached).tolist():
            results[chosen[j], i] = graph.node("part", (node,), j * rows + i)
    return results
