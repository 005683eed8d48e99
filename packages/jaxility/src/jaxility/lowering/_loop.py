"""Long loops, which stay whole: one `loop` node, and a `part` for each result.

The body is made of the same graph's nodes, over symbols of its own. What it reads that no step
changes is computed outside, and captured.
"""

import functools
import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import casadi
import numpy as np

from jaxility.lowering import _graph as g
from jaxility.lowering._composite import expand
from jaxility.lowering._emit import Matrix, emit
from jaxility.lowering._graph import Array, Graph, Node, Scalar
from jaxility.lowering._jacobian import Entries, Tangents, influences, linearise, push


@dataclass(frozen=True, eq=False)
class Loop:
    """The operands are the first carry, each step's slice, and what is captured. The results are
    the last carry, and then what each step yields."""

    graph: Graph
    length: int
    carry: list[Node]
    slice: list[Node]
    captured: list[Node]
    outputs: list[Scalar]
    """The next carry, and then what the step yields."""
    body: list[Node]

    @staticmethod
    def of(
        graph: Graph, length: int, carry: list[Node], slice_: list[Node], outputs: list[Scalar]
    ) -> "Loop":
        varying = set[Scalar]([*carry, *slice_])
        oldest = min((x.index for x in (*carry, *slice_)), default=len(graph))
        body = []
        for node in g.reachable(outputs, lambda n: n.operands if n.index > oldest else ()):
            if not varying.isdisjoint(node.operands):
                varying.add(node)
                body.append(node)
        read = (*(x for node in body for x in node.operands), *outputs)
        captured = dict.fromkeys(x for x in read if isinstance(x, Node) and x not in varying)
        return Loop(graph, length, carry, slice_, list(captured), outputs, body)

    @functools.cached_property
    def cost(self) -> int:
        return self.length * (g.arithmetic(self.body) + len(self.carry) + len(self.slice))

    @property
    def branches(self) -> bool:
        """Whether a NaN in an operand may fail to reach a result."""
        return any(node.op in ("choose", "keep", "loop") for node in self.body)

    @property
    def _width(self) -> int:
        return len(self.outputs) - len(self.carry)

    def run(self, first: Iterable[Scalar], slices: Array) -> tuple[list[Scalar], Array]:
        """The last carry, and a row of yields for each row of `slices`."""
        node = self.graph.block("loop", (*first, *slices.flat, *self.captured), self)
        count = len(self.carry) + self.length * self._width
        self.graph.make_room(count)
        parts: list[Scalar] = [self.graph.node("part", (node,), k) for k in range(count)]
        yields = np.array(parts[len(self.carry) :], object).reshape(self.length, self._width)
        return parts[: len(self.carry)], yields

    def slopes(self, node: Node, seeds: Entries, wanted: Collection[int]) -> Tangents[int]:
        """Another loop, which carries the tangents along. `seeds` are the operands' tangents, by
        position and direction, and `wanted` the results that need theirs."""
        count, width, symbol = len(self.carry), len(self.slice), self.graph.symbol
        end = count + self.length * width
        given: Tangents[Node] = {}
        columns: dict[Node, list[Scalar]] = {}
        for (position, direction), seed in seeds.items():
            if position >= end:
                given.setdefault(self.captured[position - end], {})[direction] = seed
            elif position >= count:
                step, i = divmod(position - count, width)
                own = given.setdefault(self.slice[i], {})
                if direction not in own:
                    own[direction] = tangent = symbol()
                    columns[tangent] = [0.0] * self.length
                columns[own[direction]][step] = seed  # type: ignore[index]

        edges = linearise(self.outputs, [*self.carry, *given])
        moved = {x: set(given.get(x, ())) for x in (*given, *self.carry)}
        for position, direction in (key for key in seeds if key[0] < count):
            moved[self.carry[position]].add(direction)
        self._spread(moved, influences(edges, self.outputs[:count], list(moved)))
        carried = {(i, d): symbol() for i, x in enumerate(self.carry) for d in sorted(moved[x])}
        for (i, direction), tangent in carried.items():
            given.setdefault(self.carry[i], {})[direction] = tangent

        entries = push(edges, given, self.outputs)
        yielding = {count + (k - count) % self._width for k in wanted if k >= count}
        yielded = [key for key in entries if key[0] in yielding]
        outputs = [*self.outputs[:count], *(entries.get(key, 0.0) for key in (*carried, *yielded))]
        carry, slice_ = [*self.carry, *carried.values()], [*self.slice, *columns]
        slices = np.array(node.operands[count:end], object).reshape(self.length, width)
        last, yields = Loop.of(self.graph, self.length, carry, slice_, outputs).run(
            [*node.operands[:count], *(seeds.get(key, 0.0) for key in carried)],
            np.column_stack([slices, *(np.array(c, object) for c in columns.values())]),
        )
        results: Tangents[int] = {}
        for (i, direction), x in zip(carried, last[count:], strict=True):
            results.setdefault(i, {})[direction] = x
        for (i, direction), column in zip(yielded, yields.T, strict=True):
            for step, x in enumerate(column):
                results.setdefault(i + step * self._width, {})[direction] = x
        return results

    def _spread(self, marks: Mapping[Node, set[Any]], sources: Sequence[Sequence[Node]]) -> None:
        """Give each entry of the carry the marks of its sources, until none gains any."""
        before = -1
        while before < (before := sum(len(marks[x]) for x in self.carry)):
            for x, own in zip(self.carry, sources, strict=True):
                marks[x].update(*(marks[source] for source in own))

    def unknown(self, first: Array, slices: Array) -> set[Scalar]:
        """The nodes that more than constants lead to."""
        unknown = set[Scalar](self.captured)
        unknown |= {x for x, v in zip(self.carry, first, strict=True) if isinstance(v, Node)}
        unknown |= {x for x, v in zip(self.slice, slices.T, strict=True) if not g.is_constant(v)}
        before = -1
        while before < (before := len(unknown)):
            unknown.update(node for node in self.body if not unknown.isdisjoint(node.operands))
            unknown.update(
                x for x, y in zip(self.carry, self.outputs, strict=False) if y in unknown
            )
        return unknown

    def known(self, first: Array, slices: Array) -> dict[int, float]:
        """The other results, such as a counter, by their numbers."""
        unknown = self.unknown(first, slices)
        count, known = len(self.carry), [i for i, y in enumerate(self.outputs) if y not in unknown]
        carried = [i for i in known if i < count and self.carry[i] not in unknown]
        yielded = [i for i in known if i >= count]
        if not carried and not yielded:
            return {}
        sliced = [i for i, x in enumerate(self.slice) if x not in unknown]
        carry, slice_ = [self.carry[i] for i in carried], [self.slice[i] for i in sliced]
        outputs = [self.outputs[i] for i in (*carried, *yielded)]
        function = Loop.of(self.graph, self.length, carry, slice_, outputs).function
        values = function(np.array([*(first[i] for i in carried), *slices[:, sliced].flat], float))
        places = [*carried, *(i + k * self._width for k in range(self.length) for i in yielded)]
        return dict(zip(places, values.nonzeros(), strict=True))

    @functools.cached_property
    def _step(self) -> tuple[list[list[Node]], list[Scalar]]:
        """In basic operations, and over symbols alone."""
        formal = {x: self.graph.symbol() for x in self.captured}
        return [self.carry, self.slice, [*formal.values()]], expand(self.outputs, formal)

    @functools.cached_property
    def name(self) -> str:
        """From what it computes, so that equal loops are one."""
        inputs, outputs = self._step
        numbers: dict[Scalar, int] = {x: k for k, x in enumerate(x for xs in inputs for x in xs)}
        digest = hashlib.sha256(str([len(xs) for xs in inputs]).encode())
        for node in g.reachable(outputs):
            if node not in numbers:
                reads = [numbers[x] if isinstance(x, Node) else x for x in node.operands]
                payload = getattr(node.payload, "name", node.payload)
                digest.update(f"{node.op} {reads} {payload}\n".encode())
                numbers[node] = len(numbers)
        digest.update(str([numbers[x] if isinstance(x, Node) else x for x in outputs]).encode())
        return f"loop_{self.length}_{digest.hexdigest()[:16]}"

    @functools.cached_property
    def function(self) -> Any:
        """SX has no loops, so it calls this."""
        (inputs, outputs), count = self._step, len(self.carry)
        lists = *inputs, outputs[:count], outputs[count:]
        columns = [Matrix.of(np.array(xs, object)) for xs in lists]
        symbols, results = emit(columns[:3], columns[3:])
        step = casadi.Function(f"{self.name}_step", symbols, results)
        sizes = count, self.length * len(self.slice), len(self.captured)
        operands = casadi.MX.sym("operands", sum(sizes))
        first, slices, captured = casadi.vertsplit(operands, np.cumsum([0, *sizes]).tolist())
        slices = casadi.reshape(slices, len(self.slice), self.length)
        carries, yields = step.mapaccum(self.length)(first, slices, captured)
        results = casadi.densify(casadi.veccat(carries[:, -1], yields))
        return casadi.Function(self.name, [operands], [results], {"never_inline": True})


@dataclass(frozen=True)
class Repetition:
    """A loop as a lowered function calls it."""

    name: str
    length: int
    function: Any = field(compare=False)
    step: Any = field(compare=False)
    """From the carry, a slice and what is captured, to the next carry and what is yielded."""

    @staticmethod
    def behind(function: Any) -> "Repetition":
        name = function.name()
        step = next(f for f in function.find_functions() if f.name() == f"{name}_step")
        return Repetition(name, int(name.split("_")[1]), function, step)
