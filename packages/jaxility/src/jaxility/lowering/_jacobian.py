"""Sparse Jacobians: linearise the graph once, then sum over its paths from the cheaper end."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Protocol

from jaxility.lowering import _graph as g
from jaxility.lowering._composite import expand
from jaxility.lowering._errors import TooLargeError
from jaxility.lowering._graph import Node, Scalar
from jaxility.lowering._partials import partials, sloped

type Entries = dict[tuple[int, int], Scalar]
"""By row and column, without the structural zeros."""
type _Edges = dict[Node, list[tuple[Node, Scalar]]]
"""For each node, in topological order, the nodes that it varies with and its slope by each."""

MAX_PRODUCTS = g.MAX_OPERATIONS // 2  # each comes with a sum
_SMALL = 5_000  # below this many products, trying both directions takes no time
_MAX_MASK_BITS = 2**31


class CustomRule(Protocol):
    """The payload of a `call` node. Result `i` of the call is a `custom` node with payload `i`."""

    def tangents(self, active: Collection[Node]) -> Sequence[Scalar]:
        """The results' tangents, linear in the `tangent` nodes of the operands that are active."""


class NotLinearError(Exception):
    """A custom rule's result is not a linear function of its tangents."""


def jacobian(
    outputs: Sequence[Scalar], inputs: Sequence[Node], limit: int = MAX_PRODUCTS
) -> Entries:
    """Differentiate, or refuse if that would take more than about `limit` products."""
    return _sum_paths(_linearise(outputs, inputs), outputs, inputs, limit)


def linear_map(outputs: Sequence[Scalar], tangents: Sequence[Node]) -> Entries:
    """The matrix of `outputs`, which must be linear in `tangents`."""
    edges: _Edges = {tangent: [] for tangent in tangents} | linear_edges(outputs)
    return _sum_paths(edges, outputs, tangents, MAX_PRODUCTS)


def _linearise(outputs: Sequence[Scalar], inputs: Sequence[Node]) -> _Edges:
    edges: _Edges = {node: [] for node in inputs}
    tangents: dict[Scalar, Sequence[Scalar]] = {}
    for node in g.reachable(outputs, lambda n: [n.operands[i] for i in sloped(n)]):
        if node.op == "custom":
            if (call := node.operands[1]) in tangents:
                tangent = tangents[call][node.payload]
                if isinstance(tangent, Node):
                    edges[node] = [(tangent, 1.0)]
            continue
        active = {
            i: x for i in sloped(node) if isinstance(x := node.operands[i], Node) and x in edges
        }
        if active and node.op == "call":
            # Splicing the rule in, rather than its matrix, keeps a solve's derivative a solve.
            rule: CustomRule = node.payload
            tangents[node] = rule.tangents(set(active.values()))
            edges |= {x.graph.node("tangent", (x,)): [(x, 1.0)] for x in active.values()}
            edges |= linear_edges(tangents[node])
        elif active:
            edges[node] = list(zip(active.values(), partials(node, list(active)), strict=True))
    return edges


def linear_edges(outputs: Sequence[Scalar]) -> _Edges:
    """The edges between `tangent` nodes and `outputs`; raises `NotLinearError`."""
    edges: _Edges = {}
    linear: set[Scalar] = set()
    for node in g.reachable(outputs, lambda n: n.operands if n.has_tangent else ()):
        if node.op == "tangent":
            linear.add(node)
        elif node.has_tangent and node.op != "call":
            xs = node.operands[:1] if node.op == "custom" else node.operands
            active = {i: x for i, x in enumerate(xs) if isinstance(x, Node) and x in linear}
            if active and not _is_linear(node, list(active)):
                raise NotLinearError
            if active:
                linear.add(node)
                slopes = [1.0] if node.op in ("custom", "frozen") else partials(node, list(active))
                edges[node] = list(zip(active.values(), slopes, strict=True))
    if any(x != 0 and x not in linear for x in outputs):
        raise NotLinearError
    return edges


def _is_linear(node: Node, positions: list[int]) -> bool:
    if node.op in ("keep", "choose"):
        others = (node.operands[i] for i in sloped(node) if i not in positions)
        return all(i % 2 for i in positions) and all(x == 0 or x != x for x in others)
    if node.op == "mul":
        return len(positions) == 1
    if node.op in ("add", "sub"):
        return len(positions) == 2
    return node.op in ("neg", "div", "custom", "frozen") and positions == [0]


def _sum_paths(
    edges: _Edges, outputs: Sequence[Scalar], inputs: Sequence[Node], limit: int
) -> Entries:
    users: _Edges = {x: [] for x in outputs if isinstance(x, Node) and x in edges}
    for node in reversed(edges):
        if node in users:
            for operand, slope in edges[node]:
                users.setdefault(operand, []).append((node, slope))
    ahead = {node: pairs for node, pairs in edges.items() if node in users}
    back = {node: users[node] for node in reversed(ahead)}

    def forward() -> Entries:
        return _sweep(ahead, inputs, outputs, guarded=False)

    def reverse() -> Entries:
        entries = _sweep(back, outputs, inputs, guarded=True)
        return {(row, column): x for (column, row), x in entries.items()}

    sweeps: list[tuple[float, int, Callable[[], Entries]]] = [
        (_products(ahead, inputs), len(inputs), forward),
        (_products(back, outputs), len(outputs), reverse),
    ]
    (least, _, best), (most, _, other) = sorted(sweeps, key=lambda sweep: sweep[:2])
    if limit < least < math.inf:
        raise TooLargeError.needing(f"about {least:,.0f} products for its Jacobian")
    return min(best(), other(), key=_size) if most < _SMALL else best()


def _size(entries: Entries) -> int:
    return len(g.reachable(expand(list(entries.values()))))


def _products(edges: _Edges, seeds: Sequence[Scalar]) -> float:
    """How many multiplications a sweep would take; infinite if even counting is too much."""
    if len(edges) * len(seeds) > _MAX_MASK_BITS:
        return math.inf
    masks = dict.fromkeys(edges, 0)
    for i, seed in enumerate(seeds):
        if isinstance(seed, Node) and seed in masks:
            masks[seed] |= 1 << i
    count = 0
    for node, pairs in edges.items():
        for source, slope in pairs:
            masks[node] |= masks[source]
            count += 0 if slope in (1, -1) else masks[source].bit_count()
    return count


def _sweep(
    edges: _Edges, seeds: Sequence[Scalar], ends: Sequence[Scalar], *, guarded: bool
) -> Entries:
    """The sum over paths from each seed to each end, keyed by end and seed.

    Going backwards, a branch's gate comes before its slopes, and zero times NaN is NaN. So a
    `guarded` sweep carries with each sum the condition under which any of its paths is open.
    """
    sums: dict[Scalar, dict[int, tuple[Scalar, Scalar]]] = {node: {} for node in edges}
    for i, seed in enumerate(seeds):
        if seed in sums:
            sums[seed][i] = (1.0, 1.0)
    for node, pairs in edges.items():
        here = sums[node]
        for source, partial in pairs:
            gate, slope = g.inside("keep", partial) or (1.0, partial)
            node.graph.charge(len(sums[source]))
            for i, entry in sums[source].items():
                if slope != 1 or gate != 1:
                    entry = _extend(*entry, gate, slope, guarded)
                if i in here:
                    entry = g.or_(here[i][0], entry[0]), _plus(here[i][1], entry[1])
                here[i] = entry
    return {
        (end, seed): x
        for end, node in enumerate(ends)
        for seed, (_, x) in sums.get(node, {}).items()
        if x != 0
    }


def _extend(
    guard: Scalar, x: Scalar, gate: Scalar, slope: Scalar, guarded: bool
) -> tuple[Scalar, Scalar]:
    if not guarded:
        return 1.0, g.keep(gate, _times(x, slope))
    if gate == 1 and not isinstance(slope, Node) and math.isfinite(slope):
        return guard, _times(x, slope)
    if g.inside("keep", x)[:1] == (guard,):
        x = g.inside("keep", x)[1]
    guard = g.and_(guard, gate)
    return guard, g.keep(guard, _times(x, slope))


def _split(x: Scalar) -> tuple[float, Scalar]:
    """A constant factor and the rest."""
    if not isinstance(x, Node):
        return x, 1.0
    if x.op == "neg":
        factor, rest = _split(x.operands[0])
        return -factor, rest
    if x.op == "mul" and not isinstance(x.operands[0], Node):
        return x.operands[0], x.operands[1]
    return 1.0, x


def _times(a: Scalar, b: Scalar) -> Scalar:
    if isinstance(a, Node) and isinstance(b, Node):
        return g.mul(a, b)
    (p, x), (q, y) = _split(a), _split(b)
    return g.mul(p * q, g.mul(x, y))


def _plus(a: Scalar, b: Scalar) -> Scalar:
    (p, x), (q, y) = _split(a), _split(b)
    return g.mul(p + q, x) if x is y else g.add(a, b)
