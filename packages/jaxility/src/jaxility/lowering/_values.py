"""A CasADi function in single-assignment form, with each distinct operation computed once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import casadi

from jaxility.lowering._calls import Callee, calls
from jaxility.lowering._program import Buffer
from jaxility.lowering._tables import Table

type Cell = tuple[Buffer, int]


@dataclass(eq=False, slots=True)
class Value:
    """One scalar, or a product or a loop. Each of their results is an `OP_INPUT` of them."""

    op: int | Callee
    """CasADi's number for it, unless it is a call."""
    operands: Sequence["Value"] = ()
    cell: Cell | None = None
    """Where it lies, if in memory. An `OP_OUTPUT` stores its operand there."""
    constant: float = 0.0


def leaves(buffer: Buffer) -> list[Value]:
    return [Value(casadi.OP_INPUT, cell=(buffer, i)) for i in range(buffer.size)]


def read(function: Any, inputs: Sequence[Sequence[Value]], outputs: Sequence[Cell]) -> list[Value]:
    """In order, from these values of the arguments to results that start at these cells."""
    values: list[Value] = []
    registers: dict[int, Value] = {}
    known: dict[object, list[Value]] = {}
    callees = calls(function)
    for k in range(function.n_instructions()):
        op = function.instruction_id(k)
        reads, writes = function.instruction_input(k), function.instruction_output(k)
        if op == casadi.OP_INPUT:
            registers[writes[0]] = inputs[reads[0]][reads[1]]
            continue
        if op == casadi.OP_OUTPUT:
            buffer, start = outputs[writes[0]]
            values.append(Value(op, (registers[reads[0]],), (buffer, start + writes[1])))
            continue
        if op == casadi.OP_CONST:
            constant = function.instruction_constant(k)
            made = known.setdefault(constant.hex(), [Value(op, constant=constant)])
        else:
            operands, callee = tuple(registers[register] for register in reads), callees.get(k)
            if not (made := known.get(key := (callee or op, operands), [])):
                made = known[key] = [value := Value(callee or op, operands)]
                values.append(value)
                if callee and not isinstance(callee, Table):
                    value.cell = (buffer := Buffer(len(writes))), 0
                    made[:] = (
                        Value(casadi.OP_INPUT, (value,), (buffer, i)) for i in range(len(writes))
                    )
        registers.update(zip(writes, made, strict=True))
    return values
