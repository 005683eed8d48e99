"""Sparse Jacobians: linearise the graph once, then sum over its paths from the cheaper end.

All the paths through a matrix cross it together, as one product with a vector for each seed.
"""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol

import numpy as np

from jaxility.lowering import _graph as g
from jaxility.lowering._composite import expand
from jaxility.lowering._errors import TooLargeError
from jaxility.lowering._graph import Node, Scalar
from jaxility.lowering._partials import partials, sloped
from jaxility.lowering._products import multiply

type Entries = dict[tuple[int, int], Scalar]
"""By row and column, without the structural zeros."""
type Tangents[T] = dict[T, dict[int, Scalar]]
"""For each of some values, by direction."""
type _Edges = dict[Node, list[tuple[Node, Any]]]
"""For each node, in topological order, the nodes that it varies with and its slope by each. An edge
to or from a `product` has, in place of a slope, the number of the operand or result."""
type _Sums = dict[int, tuple[Scalar, Scalar]]
"""By seed, the condition under which any path from it is open, and the sum over those paths."""

MAX_PRODUCTS = g.MAX_OPERATIONS // 2  # each comes with a sum
_SMALL = 5_000  # below this many products, trying both directions takes no time
_MAX_MASK_BITS = 2**31
_KERNEL_SPEED = 4  # a matrix's multiplications for the time of one among scalars
_MOST_GUARDS = 16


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
    return _sum_paths(linearise(outputs, inputs), outputs, inputs, limit)


def linear_map(outputs: Sequence[Scalar], tangents: Sequence[Node]) -> Entries:
    """The matrix of `outputs`, which must be linear in `tangents`."""
    edges: _Edges = {tangent: [] for tangent in tangents} | linear_edges(outputs)
    return _sum_paths(edges, outputs, tangents, MAX_PRODUCTS)


def push(edges: _Edges, tangents: Tangents[Node], outputs: Sequence[Scalar]) -> Entries:
    """The outputs' tangents, by output and direction, from those of the inputs."""
    seeds = [(x, direction, t) for x, own in tangents.items() for direction, t in own.items()]
    return _sweep(edges, seeds, outputs, backwards=False)


def influences(
    edges: _Edges, outputs: Sequence[Scalar], inputs: Sequence[Node]
) -> list[list[Node]]:
    """For each output, the inputs that it may vary with."""
    masks = _masks(edges, inputs)
    return [[x for i, x in enumerate(inputs) if masks.get(y, 0) >> i & 1] for y in outputs]


def linearise(outputs: Sequence[Scalar], inputs: Sequence[Node]) -> _Edges:
    edges: _Edges = {node: [] for node in inputs}
    tangents: dict[Scalar, Sequence[Scalar]] = {}
    given = set(inputs)
    nodes = g.reachable(outputs, lambda n: () if n in given else [n.operands[i] for i in sloped(n)])
    parts: dict[Scalar, list[Node]] = {}
    for node in nodes:
        if node.op == "part" and node not in given:
            parts.setdefault(node.operands[0], []).append(node)
    for node in nodes:
        if node in given or node.op == "part":
            continue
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
        elif active and node.op == "product":
            edges |= _product_edges(node, active, parts[node])
        elif active and node.op == "loop":
            edges |= _loop_edges(node, active, parts[node], edges, inputs)
        elif active:
            edges[node] = list(zip(active.values(), partials(node, list(active)), strict=True))
    return edges


def _product_edges(node: Node, active: dict[int, Node], parts: Sequence[Node]) -> _Edges:
    rows, depth, end = (
        node.payload.rows,
        node.payload.depth,
        node.payload.count * node.payload.depth,
    )
    edges: _Edges = {node: [(x, i) for i, x in active.items() if i < end]}
    by_row: dict[int, list[tuple[Node, int]]] = {}
    for i in (i for i in active if i >= end):  # the matrix itself varies
        by_row.setdefault((i - end) // depth, []).append((active[i], (i - end) % depth))
    for part in parts:
        vector, row = divmod(part.payload, rows)
        own = [(x, node.operands[vector * depth + k]) for x, k in by_row.get(row, ())]
        node.graph.charge(len(own))
        edges[part] = [(node, part.payload), *(pair for pair in own if pair[1] != 0)]
    return edges


def _loop_edges(
    node: Node,
    active: dict[int, Node],
    parts: Sequence[Node],
    edges: _Edges,
    inputs: Sequence[Node],
) -> _Edges:
    """By the loop's own operands or by the function's inputs, whichever are fewer. But where
    the loop drops a NaN, it must drop that one's tangent too, and so be given it."""
    sources = list(dict.fromkeys(active.values()))
    if len(sources) <= len(inputs) and not node.payload.branches:
        numbers = {x: k for k, x in enumerate(sources)}
        seeds: Entries = {(i, numbers[x]): 1.0 for i, x in active.items()}
    else:
        sources, positions = list(inputs), list(active)
        entries = _sum_paths(edges, list(active.values()), inputs, MAX_PRODUCTS)
        seeds = {(positions[row], column): x for (row, column), x in entries.items()}
    slopes = node.payload.slopes(node, seeds, [part.payload for part in parts])
    return {
        part: [(sources[k], x) for k, x in slopes[part.payload].items()]
        for part in parts
        if part.payload in slopes
    }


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
                slopes = _linear_slopes(node, list(active))
                edges[node] = list(zip(active.values(), slopes, strict=True))
    if any(x != 0 and x not in linear for x in outputs):
        raise NotLinearError
    return edges


def _linear_slopes(node: Node, positions: list[int]) -> Sequence[Scalar]:
    if node.op in ("product", "part"):
        return positions if node.op == "product" else [node.payload]
    return [1.0] if node.op in ("custom", "frozen") else partials(node, positions)


def _is_linear(node: Node, positions: list[int]) -> bool:
    if node.op == "product":
        vectors = node.operands[: node.payload.count * node.payload.depth]
        return len(positions) == sum(x != 0 for x in vectors)
    if node.op in ("keep", "choose"):
        others = (node.operands[i] for i in sloped(node) if i not in positions)
        return all(i % 2 for i in positions) and all(x == 0 or x != x for x in others)
    if node.op == "mul":
        return len(positions) == 1
    if node.op in ("add", "sub"):
        return len(positions) == 2
    return node.op in ("neg", "div", "custom", "frozen", "part") and positions == [0]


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
        return _sweep(ahead, _units(inputs), outputs, backwards=False)

    def reverse() -> Entries:
        entries = _sweep(back, _units(outputs), inputs, backwards=True)
        return {(row, column): x for (column, row), x in entries.items()}

    sweeps: list[tuple[float, float, int, Callable[[], Entries]]] = [
        (*_products(ahead, inputs), len(inputs), forward),
        (*_products(back, outputs), len(outputs), reverse),
    ]
    (_, least, _, best), (most, _, _, other) = sorted(sweeps, key=lambda sweep: sweep[:3])
    if limit < least < math.inf:
        raise TooLargeError.needing(f"about {least:,.0f} products for its Jacobian")
    return min(best(), other(), key=_size) if most < _SMALL else best()


def _size(entries: Entries) -> int:
    nodes = g.reachable(expand(list(entries.values())))
    return len(nodes) + sum(n.payload.cost for n in nodes if n.op == "product") // _KERNEL_SPEED


def _masks(edges: _Edges, seeds: Sequence[Scalar]) -> dict[Scalar, int]:
    """For each node, a bit for each seed that has a path to it."""
    masks: dict[Scalar, int] = dict.fromkeys(edges, 0)
    for i, seed in enumerate(seeds):
        if seed in masks:
            masks[seed] |= 1 << i
    for node, pairs in edges.items():
        for source, _ in pairs:
            masks[node] |= masks[source]
    return masks


def _products(edges: _Edges, seeds: Sequence[Scalar]) -> tuple[float, float]:
    """How long a sweep's multiplications would take, and how many scalars they would make. Both are
    infinite if even counting is too much."""
    if len(edges) * len(seeds) > _MAX_MASK_BITS:
        return math.inf, math.inf
    masks, count, whole = _masks(edges, seeds), 0, 0
    for node, pairs in edges.items():
        if node.op == "product":
            whole += node.payload.cost * masks[node].bit_count()
            continue
        for source, slope in pairs:
            free = source.op != "product" and slope in (1, -1)
            count += 0 if free else masks[source].bit_count()
    return count + whole // _KERNEL_SPEED, count


def _units(seeds: Sequence[Scalar]) -> list[tuple[Scalar, int, Scalar]]:
    return [(seed, i, 1.0) for i, seed in enumerate(seeds)]


def _sweep(
    edges: _Edges,
    seeds: Sequence[tuple[Scalar, int, Scalar]],
    ends: Sequence[Scalar],
    *,
    backwards: bool,
) -> Entries:
    """The sum over paths from each seed to each end, keyed by end and seed. A seed is a node, a
    number and a factor.

    Going backwards, a branch's gate comes before its slopes, and zero times NaN is NaN. So that
    sweep carries with each sum the condition under which any of its paths is open.
    """
    sums: dict[Scalar, _Sums] = {node: {} for node in edges}
    images: dict[Node, dict[int, _Sums]] = {}
    for seed, i, factor in seeds:
        if seed in sums:
            sums[seed][i] = (1.0, factor)
    for node, pairs in edges.items():
        if node.op == "product":
            images[node] = _cross(node, {k: sums[source] for source, k in pairs}, backwards)
            continue
        here = sums[node]
        for source, partial in pairs:
            arriving = sums[source]
            if source in images:
                arriving, partial = images[source].get(partial, {}), 1.0
            gate, slope = g.inside("keep", partial) or (1.0, partial)
            node.graph.charge(len(arriving))
            for i, entry in arriving.items():
                if slope != 1 or gate != 1:
                    entry = _extend(*entry, gate, slope, backwards)
                if i in here:
                    entry = g.or_(here[i][0], entry[0]), _plus(here[i][1], entry[1])
                here[i] = entry
    return {
        (end, seed): x
        for end, node in enumerate(ends)
        for seed, (_, x) in sums.get(node, {}).items()
        if x != 0
    }


def _cross(node: Node, arriving: dict[int, _Sums], backwards: bool) -> dict[int, _Sums]:
    """From the sums on one side of a product to those on the other, by position."""
    matrix = node.payload.matrix(node.operands)
    rows, depth = (matrix := matrix.T if backwards else matrix).shape
    keys = sorted({(position // depth, i) for position, sums in arriving.items() for i in sums})
    g.check_arithmetic(len(keys) * matrix.size)
    numbers, vectors = (
        {key: j for j, key in enumerate(keys)},
        np.full((len(keys), depth), 0.0, object),
    )
    guards: list[dict[Scalar, None]] = [{} for _ in keys]
    for position, sums in arriving.items():
        for i, (guard, x) in sums.items():
            j = numbers[position // depth, i]
            vectors[j, position % depth], guards[j][guard] = x, None
    leaving: dict[int, _Sums] = {}
    results = multiply(node.graph, matrix, vectors)
    for (vector, i), own, result in zip(keys, guards, results, strict=True):
        guard = _any_of(list(own))
        for position, x in enumerate(result, vector * rows):
            if x != 0:
                leaving.setdefault(position, {})[i] = guard, x
    return leaving


def _any_of(guards: Sequence[Scalar]) -> Scalar:
    """A condition that holds if any of these does. Each unit of a layer has a gate of its own, so
    of many, it is what they all require."""
    if len(guards) <= _MOST_GUARDS:
        return functools.reduce(g.or_, guards)
    required = [g.reachable([guard], lambda n: g.inside("and", n)) for guard in guards]
    common = set(required[0]).intersection(*required[1:])
    factors: list[Scalar] = [1.0, *(x for x in required[0] if x in common and x.op != "and")]
    return functools.reduce(g.and_, factors)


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
