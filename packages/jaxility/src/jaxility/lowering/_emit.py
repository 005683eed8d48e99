"""From the scalar graph to CasADi expressions."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import casadi

from jaxility.lowering._composite import expand
from jaxility.lowering._graph import (
    BASIC,
    BLOCKS,
    Array,
    Node,
    Scalar,
    arithmetic,
    check_arithmetic,
    reachable,
)
from jaxility.lowering._jacobian import Entries

OPCODES: dict[str, int] = {
    op: getattr(casadi, "OP_IF_ELSE_ZERO" if op == "keep" else f"OP_{op.upper()}") for op in BASIC
}
"""Every instruction in an emitted function, apart from inputs, outputs, constants and calls."""


@dataclass(frozen=True)
class Matrix:
    """Scalars in CasADi's layout. A missing entry is a structural zero."""

    shape: tuple[int, int]
    entries: Entries

    @staticmethod
    def of(array: Array) -> "Matrix":
        rows, columns = array.shape if array.ndim == 2 else (array.size, 1)
        entries = {divmod(i, columns): x for i, x in enumerate(array.flat)}
        return Matrix((rows, columns), entries)

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def by_column(self) -> Entries:
        return dict(sorted(self.entries.items(), key=lambda item: item[0][::-1]))

    def sx(self, values: Sequence[Any]) -> Any:
        """This pattern, holding `values` column by column."""
        places = self.by_column()
        rows, columns = [row for row, _ in places], [column for _, column in places]
        pattern = casadi.Sparsity.triplet(*self.shape, rows, columns)
        return casadi.SX(pattern, casadi.vertcat(*values)) if values else casadi.SX(pattern)


def without_zeros(shape: tuple[int, int], entries: Entries) -> Matrix:
    """Expanding can cancel an entry, as in `x - stop_gradient(x)`."""
    values = expand(list(entries.values()))
    return Matrix(shape, {place: x for place, x in zip(entries, values, strict=True) if x != 0})


@contextlib.contextmanager
def verbatim() -> Iterator[None]:
    """CasADi's own rewrites change rounding and NaNs, and bring in other instructions."""
    before = casadi.GlobalOptions.getSimplificationOnTheFly()
    casadi.GlobalOptions.setSimplificationOnTheFly(False)
    try:
        yield
    finally:
        casadi.GlobalOptions.setSimplificationOnTheFly(before)


def _call(node: Node, operands: Any) -> Any:
    function = node.payload.function
    ends = itertools.accumulate(map(function.numel_in, range(function.n_in())), initial=0)
    parts = enumerate(casadi.vertsplit(operands, list(ends)))
    return function(*(casadi.reshape(part, function.size_in(i)) for i, part in parts))


def emit(inputs: Sequence[Matrix], outputs: Sequence[Matrix]) -> tuple[list[Any], list[Any]]:
    """The arguments and results of an SX function."""
    made: dict[Scalar, Any] = {}

    def sx(x: Scalar) -> Any:
        if x not in made:
            made[x] = casadi.SX(x)
        return made[x]

    arguments = []
    for i, matrix in enumerate(inputs):
        symbols = list(matrix.by_column().values())
        made |= dict(zip(symbols, casadi.SX.sym(f"i{i}", len(symbols)).nonzeros(), strict=True))
        arguments.append(matrix.sx([made[x] for x in symbols]))
    roots = expand([x for matrix in outputs for x in matrix.by_column().values()])
    nodes = reachable(roots)
    check_arithmetic(arithmetic(nodes))
    with verbatim():
        for node in nodes:
            if node.op in BLOCKS:
                made[node] = _call(node, casadi.vertcat(*map(sx, node.operands))).nonzeros()
            elif node.op == "part":
                made[node] = made[node.operands[0]][node.payload]
            elif node.op == "lookup":
                made[node] = node.payload.function(sx(node.operands[0]))
            elif node.operands:
                build = casadi.SX.unary if len(node.operands) == 1 else casadi.SX.binary
                made[node] = build(OPCODES[node.op], *map(sx, node.operands))
    values = map(sx, roots)
    return arguments, [matrix.sx([next(values) for _ in matrix.entries]) for matrix in outputs]
