"""From a model's scalars to kernels: what it does alike to each unit of a layer becomes one loop.

Every rule and every derivative works on scalars, so that zeros fold and kinks are followed in a
network just as outside one. Afterwards, two values are of one *kind* if they are the same operation
on operands of the same kinds. No value of a kind needs another, so they can be computed together.
"""

from collections.abc import Sequence
from typing import Any

import casadi
import numpy as np

from jaxility.lowering._loop import Repetition
from jaxility.lowering._nest import nest
from jaxility.lowering._products import Product
from jaxility.lowering._program import Buffer, Kernel, Program, View, fresh
from jaxility.lowering._tables import Pick
from jaxility.lowering._values import Cell, Value, leaves, read

LEAST_ROLLED = 32
"""Values of a kind. Fewer stay scalars, in registers."""
_DEEPEST_FORMULA = 40


def schedule(
    function: Any, inputs: Sequence[Sequence[Value]], outputs: Sequence[Cell]
) -> list[Value | Kernel]:
    """The scalars and kernels of an SX function. With nothing whole, it is all scalars."""
    values = read(function, inputs, outputs)
    return _Roller(values).steps if any(map(_is_block, values)) else [*values]


def _is_block(value: Value) -> bool:
    return isinstance(value.op, Pick | Product | Repetition)


class _Roller:
    def __init__(self, values: Sequence[Value]) -> None:
        self.steps: list[Value | Kernel] = []
        self._kinds: dict[Value, object] = {}
        self._members: dict[object, list[Value]] = {}
        self._gathered: dict[tuple[Value, ...], View] = {}
        numbers: dict[object, int] = {}
        for value in values:
            alone = _is_block(value) or value.op == casadi.OP_OUTPUT
            key = value if alone else (value.op, *map(self._kind, value.operands))
            self._kinds[value] = numbers.setdefault(key, len(numbers))
            self._members.setdefault(self._kinds[value], []).append(value)
        self._fused = self._fusable(values)

        for kind, members in self._members.items():
            first = members[0]
            if isinstance(first.op, Product):
                self._product(first, first.op)
            elif isinstance(first.op, Repetition):
                self._loop(first, first.op)
            elif isinstance(first.op, Pick):
                self._pick(first)
            elif len(members) < LEAST_ROLLED:
                self.steps += members
            elif kind not in self._fused:
                self._compute(stored := fresh([len(members)]), members)
                for i, member in enumerate(members):
                    member.cell = stored.buffer, i

    def _kind(self, value: Value) -> object:
        if value.op == casadi.OP_INPUT:
            assert value.cell
            return value.cell[0] if value.cell[0].size >= LEAST_ROLLED else value
        return self._kinds.get(value, "constant")

    def _fusable(self, values: Sequence[Value]) -> set[object]:
        """The kinds that are not stored, as each value has one user and one kernel has them all."""
        users: dict[Value, Value | None] = {}
        for value in values:
            for operand in value.operands:
                users[operand] = value if users.get(operand, value) is value else None
        depths: dict[object, int] = {}
        for kind, members in self._members.items():
            user = users.get(members[0])
            if len(members) < LEAST_ROLLED or not user:
                continue
            using = self._kinds[user]
            in_kernel = isinstance(user.op, Product) or len(self._members[using]) >= LEAST_ROLLED
            depth = 1 + max(depths.get(self._kind(x), 0) for x in members[0].operands)
            only = all((own := users.get(x)) and self._kinds[own] == using for x in members)
            if in_kernel and only and depth < _DEEPEST_FORMULA:
                depths[kind] = depth
        return set(depths)

    def _compute(self, target: View, values: Sequence[Value]) -> None:
        """One loop for these values, which are of one kind, and all that is fused into them."""
        reads: list[View] = []
        steps: list[tuple[Any, list[tuple[bool, int]]]] = []
        seen: dict[tuple[Value, ...], tuple[bool, int]] = {}

        def visit(column: tuple[Value, ...], fused: bool) -> tuple[bool, int]:
            """Whether it is a step or a read, and which."""
            if column not in seen and fused:
                columns = zip(*(value.operands for value in column), strict=True)
                operands = [visit(c, self._kind(c[0]) in self._fused) for c in columns]
                steps.append((column[0].op, operands))
            elif column not in seen:
                reads.append(self._gather(column))
            return seen.setdefault(column, (fused, len(steps if fused else reads) - 1))

        visit(tuple(values), fused=True)
        numbered = [(op, tuple(i + len(reads) * step for step, i in own)) for op, own in steps]
        self.steps.append(Kernel("map", target, reads, numbered))

    def _gather(self, values: Sequence[Value]) -> View:
        """Where they lie, once they are all in one buffer."""
        if (key := tuple(values)) not in self._gathered:
            self._gathered[key] = self._in_place(values) or self._collect(values)
        return self._gathered[key]

    def _in_place(self, values: Sequence[Value]) -> View | None:
        if all(value.op == casadi.OP_CONST for value in values):
            constants = np.array([value.constant for value in values])
            if len(set(values)) > 1:
                return fresh([len(values)], constants)
            return View(fresh([1], constants[:1]).buffer, np.zeros(len(values), int))
        cells = [value.cell for value in values if value.cell]
        if len(cells) == len(values) and len({buffer for buffer, _ in cells}) == 1:
            return View(cells[0][0], np.array([i for _, i in cells]))
        return None

    def _collect(self, values: Sequence[Value]) -> View:
        numbers = {value: i for i, value in enumerate(dict.fromkeys(values))}
        return View(self._filled([*numbers]).buffer, np.array([numbers[x] for x in values]))

    def _filled(self, values: Sequence[Value]) -> View:
        """A new buffer with these in order."""
        target, places = fresh([len(values)]), dict[object, list[int]]()
        for i, value in enumerate(values):
            places.setdefault(self._kind(value), []).append(i)
        for kind, own in places.items():
            part, members = View(target.buffer, np.array(own)), [values[i] for i in own]
            if kind in self._fused:
                self._compute(part, members)
            elif len(own) >= LEAST_ROLLED and (source := self._in_place(members)):
                self.steps.append(Kernel("copy", part, [source]))
            else:
                self.steps += (Value(casadi.OP_OUTPUT, (values[i],), (part.buffer, i)) for i in own)
        return target

    def _product(self, value: Value, product: Product) -> None:
        assert value.cell
        rows, depth, count = product.rows, product.depth, product.count
        operands, entries = value.operands[: count * depth], value.operands[count * depth :]
        vectors = self._in_place(operands)
        if not vectors or vectors.buffer.shared or not nest(vectors.index).is_one_run:
            vectors = self._filled(operands)
        if product.constant is not None:
            matrix = fresh([rows * depth], product.constant.ravel())
        else:
            matrix = self._strided(entries, rows, depth)
        reads = [
            View(vectors.buffer, vectors.index.reshape(count, depth)),
            View(matrix.buffer, matrix.index.reshape(rows, depth).T),
        ]
        results = View(value.cell[0], np.arange(count * rows).reshape(count, rows))
        self.steps.append(Kernel("dense", results, reads))

    def _loop(self, value: Value, loop: Repetition) -> None:
        assert value.cell
        count, width = loop.step.numel_in(0), loop.step.numel_in(1)
        end = count + loop.length * width
        first, slices = (
            self._in_order(value.operands[:count]),
            self._in_order(value.operands[count:end]),
        )
        slices = View(slices.buffer, slices.index.reshape(loop.length, width))

        # The body reads what is in memory where it lies, so that it copies no weights.
        captured = value.operands[end:]
        loose = [x for x in captured if x.op != casadi.OP_CONST and not x.cell]
        stored = dict(zip(loose, leaves(self._filled(loose).buffer), strict=True))
        given = [
            stored.get(x) or (Value(casadi.OP_INPUT, cell=x.cell) if x.cell else x)
            for x in captured
        ]
        buffers = dict.fromkeys(x.cell[0] for x in given if x.cell)
        reads = [first, slices, *(View(buffer, np.arange(buffer.size)) for buffer in buffers)]

        argument, result = Buffer(count + width), Buffer(count + loop.step.numel_out(1))
        own = leaves(argument)
        steps = schedule(
            loop.step, [own[:count], own[count:], given], [(result, 0), (result, count)]
        )
        writes = View(value.cell[0], np.arange(value.cell[0].size))
        self.steps.append(Kernel("loop", writes, reads, body=Program(argument, result, steps)))

    def _pick(self, value: Value) -> None:
        assert value.cell
        index, *entries = value.operands
        reads = [self._filled([index]), self._strided(entries, len(entries))]
        self.steps.append(Kernel("pick", View(value.cell[0], np.arange(1)), reads))

    def _strided(self, values: Sequence[Value], *shape: int) -> View:
        """Evenly spaced along each axis of that shape."""
        found = self._in_place(values)
        return found if found and _is_strided(found.index.reshape(shape)) else self._filled(values)

    def _in_order(self, values: Sequence[Value]) -> View:
        found = self._in_place(values) if values else None
        return found if found and nest(found.index).is_one_run else self._filled(values)


def _is_strided(index: Any) -> bool:
    return all(len(np.unique(np.diff(index, axis=axis))) <= 1 for axis in range(index.ndim))
