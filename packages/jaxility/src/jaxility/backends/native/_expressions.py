"""A CasADi function as C over vectors: straight-line code, around any kernels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from jaxility._base import JaxilityError
from jaxility._codegen import Place, Printer, literal, within
from jaxility.backends.native._constants import Constants
from jaxility.lowering import Buffer, Kernel, Program, Table, Value, View, leaves, nest, schedule

# On a longer function, a compiler is slower and allocates registers worse.
PART_LENGTH = 200
_UNIFORM = "weights"
"""The one input that is the same in every lane."""
_SHARED = "((const real *)scratch)"
_NOWHERE = np.zeros(0, int)

_UNARY = "sqrt tan asin acos atan sinh cosh asinh acosh atanh erf floor ceil"
_BINARY = "pow fmod fmin fmax atan2 copysign hypot remainder"
_FORMATS = {
    ca.OP_ASSIGN: "{0}",
    ca.OP_ADD: "{0} + {1}",
    ca.OP_SUB: "{0} - {1}",
    ca.OP_MUL: "{0} * {1}",
    ca.OP_DIV: "{0} / {1}",
    ca.OP_NEG: "-{0}",
    ca.OP_SQ: "{0} * {0}",
    ca.OP_TWICE: "{0} + {0}",
    ca.OP_INV: "1 / {0}",
    ca.OP_EXP: "exponential({0})",
    ca.OP_EXPM1: "exponential_less_one({0})",
    ca.OP_TANH: "hyperbolic_tangent({0})",
    ca.OP_LOG: "logarithm({0})",
    ca.OP_LOG1P: "logarithm_of_one_plus({0})",
    ca.OP_FABS: "vabs({0})",
    ca.OP_SIGN: "map1(signum, {0})",
    ca.OP_LT: "WHERE({0} < {1}, splat(1))",
    ca.OP_LE: "WHERE({0} <= {1}, splat(1))",
    ca.OP_EQ: "WHERE({0} == {1}, splat(1))",
    ca.OP_NE: "WHERE({0} != {1}, splat(1))",
    ca.OP_NOT: "WHERE({0} == 0, splat(1))",
    ca.OP_AND: "WHERE(({0} != 0) & ({1} != 0), splat(1))",
    ca.OP_OR: "WHERE(({0} != 0) | ({1} != 0), splat(1))",
    ca.OP_IF_ELSE_ZERO: "WHERE({0} != 0, {1})",
    ca.OP_CONSTPOW: "map2(LIBM(pow), {0}, {1})",
    **{getattr(ca, f"OP_{f.upper()}"): f"map1(LIBM({f}), {{0}})" for f in _UNARY.split()},
    **{getattr(ca, f"OP_{f.upper()}"): f"map2(LIBM({f}), {{0}}, {{1}})" for f in _BINARY.split()},
}


@dataclass(frozen=True)
class _Statement:
    text: str
    """With `{n}` for the n-th operand."""
    operands: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()


def c_function(
    name: str, function: ca.Function, constants: Constants, shared: NDArray[np.bool_] | None = None
) -> tuple[str, int]:
    """The definition of `name(inputs..., outputs..., scratch)`, and how much scratch it needs.

    `shared` marks the parameters that are stored once, at the start of the scratch. The argument
    `p` holds only the others.
    """
    inputs = [
        leaves(Buffer(function.nnz_in(n), name=n, shared=n == _UNIFORM)) for n in function.name_in()
    ]
    if shared is not None and "p" in function.name_in():
        once = iter(leaves(Buffer(int(shared.sum()), name=_SHARED, shared=True)))
        by_stage = iter(inputs[position := function.index_in("p")])
        marks = shared[: function.nnz_in("p")]
        inputs[position] = [next(once if mark else by_stage) for mark in marks]
    outputs = [(Buffer(function.nnz_out(n), name=n), 0) for n in function.name_out()]
    printer = _ModelPrinter(name, function, constants, shared is not None and bool(shared.any()))
    printer.define(name, schedule(function, inputs, outputs), "void")
    return "".join(printer.tables) + "\n".join(printer.definitions), printer.memory.size


class _ModelPrinter(Printer):
    def __init__(
        self, name: str, function: ca.Function, constants: Constants, shares: bool
    ) -> None:
        super().__init__()
        self.definitions: list[str] = []
        self.scratch = "(scratch + VECTORS(SHARED_PARAMETERS))" if shares else "scratch"
        self._name, self._constants, self._bodies = name, constants, 0
        self._arguments = [*function.name_in(), *function.name_out(), "scratch"]
        self._parameters = [
            f"{'const ' * (n in function.name_in())}{'real' if n == _UNIFORM else 'vec'} "
            f"*restrict {n}"
            for n in self._arguments
        ]

    def define(self, name: str, steps: Sequence[Value | Kernel], kind: str) -> None:
        bodies = self._in_parts(self._statements(steps))
        if len(bodies) > 1:
            for i, lines in enumerate(bodies):
                self._add(f"NOINLINE void {name}_{i}", lines)
            bodies = [[self._call(f"{name}_{i}") for i in range(len(bodies))]]
        self._add(f"{kind} {name}", bodies[0] if bodies else [])

    def name_of(self, buffer: Buffer) -> str | None:
        return buffer.name

    def value(self, view: View, place: Place) -> str:
        if (values := view.buffer.values) is not None and len(values) == 1:
            return _constant(float(values[0]))
        return f"splat({self.at(view, place)})" if view.buffer.shared else self.at(view, place)

    def body(self, program: Program) -> list[str]:
        self._bodies += 1
        self.define(name := f"{self._name}_step{self._bodies}", program.kernels, "static void")
        return [self._call(name)]

    def touched(self, kernel: Value | Kernel) -> list[Buffer]:
        if isinstance(kernel, Kernel):
            return super().touched(kernel)
        return [value.cell[0] for value in (kernel, *kernel.operands) if value.cell]

    def _statements(self, steps: Sequence[Value | Kernel]) -> list[_Statement]:
        statements: list[_Statement] = []
        names: dict[Value, str] = {}
        angles: dict[Value, str] = {}
        for step in self.in_turn(steps):
            if isinstance(step, Kernel):
                text = "\n    ".join(self._kernel(step))
                statements.append(_Statement(text.replace("{", "{{").replace("}", "}}")))
                continue
            operands = tuple(names.get(x) or self._leaf(x) for x in step.operands)
            if step.op == ca.OP_OUTPUT:
                statements.append(_Statement(f"{self._leaf(step)} = {{0}};", operands))
                continue
            name = f"t{len(statements)}"
            if step.op in (ca.OP_SIN, ca.OP_COS):  # one call gives both
                first = angles.setdefault(step.operands[0], name)
                names[step] = first + "sc"[step.op == ca.OP_COS]
                if first == name:
                    statements.append(_Statement(_pair(name), operands, (f"{name}s", f"{name}c")))
            else:
                names[step], text = name, f"const vec {name} = {self._format(step.op)};"
                statements.append(_Statement(text, operands, (name,)))
        return statements

    def _leaf(self, value: Value) -> str:
        if not value.cell:
            return _constant(value.constant)
        return self.value(View(value.cell[0], _NOWHERE), [value.cell[1]])

    def _format(self, op: object) -> str:
        if isinstance(op, Table):
            return f"look_up({self._constants.stored(op).name}, {len(op.values)}, {{0}})"
        if op not in _FORMATS:
            raise JaxilityError(f"the native back end has no C for CasADi's operation {op}")
        return _FORMATS[op]

    def _kernel(self, kernel: Kernel) -> list[str]:
        if kernel.kind == "dense":
            return self._dense(kernel)
        if kernel.kind == "pick":
            return self._pick(kernel)
        kernel = replace(kernel, reads=[self._constants.find(view) for view in kernel.reads])
        if kernel.kind == "copy":
            return self.copy(kernel.writes, kernel.reads[0])
        return self.loop(kernel) if kernel.kind == "loop" else self._map(kernel)

    def _map(self, kernel: Kernel) -> list[str]:
        walk = nest(kernel.writes.index, *(view.index for view in kernel.reads))
        heads, (to, *places) = self.walk(walk, "i")
        names = [self.value(*pair) for pair in zip(kernel.reads, places, strict=True)]
        lines = []
        for n, (op, operands) in enumerate(kernel.steps):
            angular = op in (ca.OP_SIN, ca.OP_COS)
            text = _pair(f"v{n}") if angular else f"const vec v{n} = {self._format(op)};"
            lines.append(text.format(*(names[i] for i in operands)))
            names.append(f"v{n}" + "sc"[op == ca.OP_COS] * angular)
        return within(heads, [*lines, f"{self.at(kernel.writes, to)} = {names[-1]};"])

    def _dense(self, kernel: Kernel) -> list[str]:
        vectors, matrix = kernel.reads[0], self._constants.find_matrix(kernel.reads[1])
        (count, depth), rows, index = vectors.shape, matrix.shape[1], matrix.index
        y, x, first = (self.at(v, [int(v.index[0, 0])]) for v in (kernel.writes, vectors, matrix))
        down, across = (
            index[0, min(1, rows - 1)] - index[0, 0],
            index[min(1, depth - 1), 0] - index[0, 0],
        )
        by_lane = "false" if matrix.buffer.shared else "true"
        layout = f"(const real *)&{first}, {rows}, {depth}, {down}, {across}, {by_lane}"
        return [f"multiply(&{y}, (matrix){{{layout}}}, &{x}, {count});"]

    def _pick(self, kernel: Kernel) -> list[str]:
        table = kernel.reads[1]
        y, index, first = (self.at(v, [int(v.index[0])]) for v in (kernel.writes, *kernel.reads))
        step, by_lane = table.index[1] - table.index[0], str(not table.buffer.shared).lower()
        layout = f"(const real *)&{first}, {table.index.size}, {step}, {by_lane}"
        return [f"{y} = pick({layout}, {index});"]

    def _in_parts(self, statements: Sequence[_Statement]) -> list[list[str]]:
        """A value that a later part needs waits in a slot of the scratch."""
        parts = [statements[i : i + PART_LENGTH] for i in range(0, len(statements), PART_LENGTH)]
        last_use = {value: i for i, part in enumerate(parts) for s in part for value in s.operands}
        slots: dict[str, int] = {}
        free: list[int] = []
        bodies = []
        for i, part in enumerate(parts):
            lines, arrived = [], {value: f"{self.scratch}[{slot}]" for value, slot in slots.items()}
            for statement in part:
                operands = (arrived.get(value, value) for value in statement.operands)
                lines.append(statement.text.format(*operands))
                for value in statement.defines:
                    if last_use.get(value, i) > i:
                        slots[value] = free.pop() if free else self.memory.size
                        self.memory.size = max(self.memory.size, slots[value] + 1)
                        lines.append(f"{self.scratch}[{slots[value]}] = {value};")
            free += [slots.pop(value) for value in arrived if last_use[value] == i]
            bodies.append(lines)
        return bodies

    def _add(self, head: str, lines: Sequence[str]) -> None:
        unused = " ".join(f"(void){name};" for name in self._arguments)
        body = "".join(f"    {line}\n" for line in [unused, *lines])
        self.definitions.append(f"{head}({', '.join(self._parameters)}) {{\n{body}}}\n")

    def _call(self, name: str) -> str:
        return f"{name}({', '.join(self._arguments)});"


def _constant(value: float) -> str:
    return f"splat((real){literal(value)})"


def _pair(name: str) -> str:
    return f"vec {name}s, {name}c; sine_cosine({{0}}, &{name}s, &{name}c);"
