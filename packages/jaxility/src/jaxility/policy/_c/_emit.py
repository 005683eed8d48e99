"""A policy's kernels as C."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jaxility._codegen import Place, Printer, indented, read_sources, within
from jaxility.lowering import Buffer, Kernel, Program, View, nest

_PANEL = 8
"""Vectors of outputs that `dense` sums at once."""
_REDUCTIONS = {
    "sum": ("0", "r += {};"),
    "prod": ("1", "r *= {};"),
    "max": ("-INFINITY", "r = highest(r, {});"),
    "min": ("INFINITY", "r = -highest(-r, -{});"),
    "argmax": ("{-INFINITY, 0, 0}", "consider(&r, {});"),
    "argmin": ("{-INFINITY, 0, 0}", "consider(&r, -{});"),
}
_SOURCE = """\
/* Generated: the policy, one loop at a time. `m` holds every value between input and output. */
#include "policy.h"

#define POLICY_LANES {lanes}
#include "policy_kernels.h"
#include "policy_weights.h"

void ctl_run_policy(const float *restrict observation, float *restrict action, float *restrict m) {{
    (void)observation, (void)m;
{body}
}}
"""


@dataclass(frozen=True)
class Code:
    files: dict[str, str]
    scratch: int
    """The floats that `m` must hold."""


def emit(program: Program, vector_bytes: int) -> Code:
    printer = _PolicyPrinter(program, max(vector_bytes // 4, 1))
    lines = printer.body(program)
    files = read_sources("policy/_c/c") | {
        "policy.c": _SOURCE.format(lanes=printer.lanes, body="\n".join(indented(lines))),
        "policy_weights.h": "/* Generated: the policy's constants. */\n" + "".join(printer.tables),
    }
    return Code(files, printer.memory.size)


class _PolicyPrinter(Printer):
    scratch = "m"

    def __init__(self, program: Program, lanes: int) -> None:
        super().__init__(lanes)
        self.lanes = lanes
        self._names = {program.argument: "observation", program.result: "action"}
        self._panels: dict[tuple[Buffer, tuple[int, ...]], str] = {}

    def body(self, program: Program) -> list[str]:
        write = {"copy": self._copy, "map": self._map, "dense": self._dense, "loop": self.loop}
        kernels = self.in_turn(program.kernels)
        return [line for kernel in kernels for line in write.get(kernel.kind, self._reduce)(kernel)]

    def name_of(self, buffer: Buffer) -> str | None:
        if buffer.values is not None and buffer not in self._names:
            self._names[buffer] = self._floats(np.pad(buffer.values, (0, self.lanes - 1)))
        return self._names.get(buffer)

    def value(self, view: View, place: Place) -> str:
        values = view.buffer.values
        return self.at(view, place) if values is None or values.size > 1 else _literal(values[0])

    def _copy(self, kernel: Kernel) -> list[str]:
        return self.copy(kernel.writes, kernel.reads[0])

    def _map(self, kernel: Kernel) -> list[str]:
        """Rows are written in order, so each mends what the one before wrote past its end."""
        walk = nest(kernel.writes.index, *(view.index for view in kernel.reads))
        vectorial = bool(walk.loops) and walk.is_vectorial
        heads, (to, *places) = self.walk(walk, "i", self.lanes if vectorial else 1)
        steps = walk.loops[-1].steps[1:] if vectorial else [0] * len(places)
        values = [
            f"load(&{self.at(view, place)})" if step else f"splat({self.value(view, place)})"
            for view, place, step in zip(kernel.reads, places, steps, strict=True)
        ]
        values += [form.format(*(f"v{n}" for n in operands)) for form, operands in kernel.steps]
        body = [f"const floats v{n} = {value};" for n, value in enumerate(values)]
        return within(heads, [*body, f"store(&{self.at(kernel.writes, to)}, v{len(body) - 1});"])

    def _dense(self, kernel: Kernel) -> list[str]:
        (rows, weights), body = kernel.reads, []
        inputs, outputs = weights.shape
        starts = kernel.writes.index.reshape(-1, outputs)[:, 0]
        heads, (to, of) = self.walk(nest(starts, rows.index[:, 0]), "i")
        offsets = rows.index[0] - rows.index[0, 0]
        if nest(offsets).is_one_run:
            x = self.at(rows, of)
        else:  # gathered a row at a time, so a convolution needs no copy of all its patches
            row = View(Buffer(inputs), np.arange(inputs))
            self.memory.take(row.buffer)
            inner, (here, there) = self.walk(nest(row.index, offsets), "j")
            body = within(inner, [f"{self.at(row, here)} = {self.at(rows, of + there)};"])
            x = self.at(row, [])
            self.memory.release(row.buffer)
        y, w = self.at(kernel.writes, to), self._packed(weights)
        return within(heads, [*body, f"dense(&{y}, &{x}, {w}, {inputs}, {outputs});"])

    def _reduce(self, kernel: Kernel) -> list[str]:
        reads, (start, step) = kernel.reads, _REDUCTIONS[kernel.kind]
        heads, (to, *rows) = self.walk(
            nest(kernel.writes.index, *(view.index[:, 0] for view in reads)), "i"
        )
        along, result = (
            nest(*(v.index[0] - v.index[0, 0] for v in reads)),
            self.at(kernel.writes, to),
        )
        if kernel.kind == "sum" and along.loops and along.is_one_run:
            total = f"total(&{self.at(reads[0], rows[0])}, {reads[0].shape[1]})"
            return within(heads, [f"{result} = {total};"])
        inner, offsets = self.walk(along, "j")
        terms = zip(reads, rows, offsets, strict=True)
        term = " * ".join(self.at(view, row + offset) for view, row, offset in terms)
        kind, answer = ("leader", "r.place") if kernel.kind.startswith("arg") else ("float", "r")
        loop = within(inner, [step.format(f"({term})")])
        return within(heads, [f"{kind} r = {start};", *loop, f"{result} = {answer};"])

    def _packed(self, weights: View) -> str:
        """In the order that `dense` reads them."""
        if (key := (weights.buffer, weights.shape)) not in self._panels:
            assert weights.buffer.values is not None
            spare, width = -weights.shape[1] % self.lanes, _PANEL * self.lanes
            matrix = np.pad(weights.buffer.values[weights.index], ((0, 0), (0, spare)))
            panels = [matrix[:, j : j + width].ravel() for j in range(0, matrix.shape[1], width)]
            self._panels[key] = self._floats(np.concatenate(panels))
        return self._panels[key]

    def _floats(self, values: NDArray[np.float32]) -> str:
        name, items = f"w{len(self.tables)}", [_literal(value) for value in values]
        rows = (", ".join(items[i : i + 6]) for i in range(0, len(items), 6))
        text = "".join(f"    {row},\n" for row in rows)
        self.tables.append(f"\nALIGNED static const float {name}[{len(items)}] = {{\n{text}}};\n")
        return name


def _literal(value: np.float32) -> str:
    """Reads back as the same float."""
    if math.isfinite(value):
        return np.format_float_scientific(value, trim="0").removesuffix("e+00") + "f"
    return "NAN" if math.isnan(value) else f"{'-' * bool(value < 0)}INFINITY"
