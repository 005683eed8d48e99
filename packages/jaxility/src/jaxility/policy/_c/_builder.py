"""Builds a policy's kernels, over float32 buffers.

A value is a NumPy array if it is known, a `View` if it lies in memory, or a `Formula` if it is
elementwise work still to be done. Booleans and small integers are held as floats too.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxility.lowering import Buffer, Index, Kernel, LoweringError, Program, View, fresh, nest

MAX_ELEMENTS, MAX_KERNELS = 2**22, 2000
_DEEPEST_FORMULA = 40

type Value = NDArray[Any] | View | Formula


@dataclass(eq=False)
class Formula:
    form: str
    """A C expression, with {0} and so on for the operands."""
    operands: Sequence[Value]
    shape: tuple[int, ...]
    depth: int
    stored: View | None = None


class TooManyKernelsError(LoweringError):
    """Keeping its scans as loops may yet make the policy fit."""


def check_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_ELEMENTS:
        raise LoweringError(
            f"the policy is too large for plain C: it needs an array of shape {tuple(shape)}, "
            f"past the limit of {MAX_ELEMENTS:,} elements. Export it, and pass its actions in."
        )


@dataclass
class Builder:
    rolls: bool = False
    """Whether a long scan stays a loop."""
    kernels: list[Kernel] = field(default_factory=list)
    _constants: dict[bytes, Buffer] = field(default_factory=dict)

    def finish(self, observation: Buffer, result: Value) -> Program:
        """Without the kernels that the result does not need."""
        action = fresh(result.shape)
        self._add(Kernel("copy", action, [self.view(result)]))
        needed, kept = {action.buffer}, []
        for kernel in reversed(self.kernels):
            if kernel.writes.buffer in needed:
                needed.update(view.buffer for view in kernel.reads)
                kept.append(kernel)
        return Program(observation, action.buffer, kept[::-1])

    def view(self, value: Value) -> View:
        if isinstance(value, Formula):
            value.stored = value.stored or self._store(value)
            return value.stored
        return value if isinstance(value, View) else self._constant(value)

    def rearranged(self, value: Value, change: Any) -> Value:
        """`change` moves the elements of a NumPy array about."""
        if isinstance(value, np.ndarray):
            return np.asarray(change(value))
        view = self.view(value)
        return View(view.buffer, np.asarray(change(view.index)))

    def copy(self, view: View) -> View:
        return self._add(Kernel("copy", fresh(view.shape), [view]))

    def formula(self, form: str, *operands: Value) -> Formula:
        """The operands are broadcast together."""
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        fitted = [
            x
            if isinstance(x, Formula) and x.shape == shape and x.depth < _DEEPEST_FORMULA
            else self.rearranged(x, lambda a: np.broadcast_to(a, shape))
            for x in operands
        ]
        depths = (x.depth for x in fitted if isinstance(x, Formula) and not x.stored)
        return Formula(form, fitted, shape, 1 + max(depths, default=0))

    def pick(self, sources: Sequence[Value], places: Index) -> View:
        """The elements at these places among those of all the sources, laid end to end."""
        result, start = fresh(places.shape), 0
        for source in sources:
            own, size = places - start, math.prod(source.shape)
            taken, start = (own >= 0) & (own < size), start + size
            if taken.any():
                view = self.view(source)
                if taken.all():
                    return View(view.buffer, np.asarray(view.index.ravel()[own]))
                read = View(view.buffer, view.index.ravel()[own[taken]])
                self._add(Kernel("copy", View(result.buffer, result.index[taken]), [read]))
        return result

    def stack(self, parts: Sequence[Value]) -> Value:
        if all(isinstance(part, np.ndarray) for part in parts):
            return np.stack(parts)
        return self.pick(parts, fresh((len(parts), *parts[0].shape)).index)

    def reduce(self, kind: str, axes: int, *operands: Value) -> View:
        """Over that many of the last axes."""
        shape = operands[0].shape[: len(operands[0].shape) - axes]
        return self._add(Kernel(kind, fresh(shape), [self._rows(x, shape) for x in operands]))

    def dense(self, x: Value, axes: int, weights: NDArray[Any]) -> View:
        """The last `axes` of `x` against the first of the weights."""
        shape = x.shape[: len(x.shape) - axes]
        rows, result = self._rows(x, shape), fresh((*shape, *weights.shape[axes:]))
        matrix = self._whole(weights.reshape(rows.shape[1], -1))
        return self._add(Kernel("dense", result, [rows, matrix]))

    def loop(
        self,
        first: Sequence[Value],
        xs: Sequence[Value],
        length: int,
        step: Callable[[View], Value],
    ) -> View:
        """The last carry, and then each step's yield. `step` takes the carry and a row of each of
        `xs`, and gives the next carry and its yield, all laid end to end."""
        carry, sizes = self.joined(first), [math.prod(x.shape[1:]) for x in xs]
        starts = accumulate((length * size for size in sizes), initial=0)
        places = (start + fresh((length, n)).index for start, n in zip(starts, sizes, strict=False))
        rows = self.pick(xs, np.hstack([np.zeros((length, 0), int), *places]))
        rows = rows if nest(rows.index).is_one_run or not rows.index.size else self.copy(rows)

        argument = fresh([carry.index.size + sum(sizes)])
        outer, self.kernels = self.kernels, []
        try:
            body = self.finish(argument.buffer, step(argument))
        finally:
            self.kernels = outer
        own = {argument.buffer, *(kernel.writes.buffer for kernel in body.kernels)}
        read = dict.fromkeys(view.buffer for kernel in body.kernels for view in kernel.reads)
        captured = [View(b, np.arange(b.size)) for b in read if b not in own and b.values is None]
        results = fresh([carry.index.size + length * (body.result.size - carry.index.size)])
        return self._add(Kernel("loop", results, [carry, rows, *captured], body=body))

    def joined(self, values: Sequence[Value]) -> View:
        return self.pick(values, np.arange(sum(math.prod(value.shape) for value in values)))

    def _rows(self, value: Value, outer: Sequence[int]) -> View:
        """As a matrix whose rows are all laid out alike."""
        view = self.view(value)
        rows = View(view.buffer, view.index.reshape(math.prod(outer), -1))
        offsets = rows.index - rows.index[:, :1]
        return rows if (offsets == offsets[0]).all() else self.copy(rows)

    def _constant(self, array: NDArray[Any]) -> View:
        """Stored once along each axis that only repeats it."""
        bits = array.astype(np.float32).view(np.uint32)
        for axis in range(bits.ndim):
            first = bits.take([0], axis)
            bits = first if (bits == first).all() else bits
        view = self._whole(bits.view(np.float32))
        return View(view.buffer, np.broadcast_to(view.index, array.shape))

    def _whole(self, array: NDArray[Any]) -> View:
        view = fresh(array.shape, values := array.astype(np.float32).ravel())
        return View(self._constants.setdefault(values.tobytes(), view.buffer), view.index)

    def _store(self, formula: Formula) -> View:
        """One loop for the formula and all those under it."""
        leaves: dict[int, View] = {}
        inner: dict[int, Formula] = {}

        def visit(value: Value) -> None:
            if id(value) in leaves or id(value) in inner:
                return
            if isinstance(value, Formula) and not value.stored:
                for operand in value.operands:
                    visit(operand)
                inner[id(value)] = value
            else:
                view = self.view(value)
                leaves[id(value)] = view if nest(view.index).is_vectorial else self.copy(view)

        visit(formula)
        numbers = {key: number for number, key in enumerate([*leaves, *inner])}
        steps = [(f.form, tuple(numbers[id(x)] for x in f.operands)) for f in inner.values()]
        return self._add(Kernel("map", fresh(formula.shape), list(leaves.values()), steps))

    def _add(self, kernel: Kernel) -> View:
        if len(self.kernels) == MAX_KERNELS:
            raise TooManyKernelsError(
                f"the policy is too large for plain C: it needs more than {MAX_KERNELS:,} loops. "
                "Work on whole arrays and take fewer steps, or export it and pass its actions in."
            )
        self.kernels.append(kernel)
        return kernel.writes
