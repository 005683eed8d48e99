"""Pair the nodes of two graphs that differ, so that one edit does not shift all that follows."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from dextiny._graph import Graph, Kind, Node, Value
from dextiny._matching import same_operation
from dextiny._sequences import best_scoring, common

type _Pairs = list[tuple[Node, Node]]

_SCORED = 40_000
"""The most pairs of nodes worth scoring one by one in a stretch that differs."""


@dataclass(slots=True)
class Gap:
    """Live operations between two aligned pairs, and where the gap lies on each side."""

    ours: list[Node]
    theirs: list[Node]
    positions: tuple[int, int]


@dataclass(slots=True)
class Alignment:
    pairs: _Pairs
    gaps: list[Gap]
    moves: list[_Pairs]
    """Runs of the same operations on the same operands, at another point in the sequence."""


def align(reference: Graph, original: Graph) -> Alignment:
    """Anchor on live nodes whose operation and surroundings agree, then fill in between.

    Unused nodes take part in the filling: if one side computes a value and then ignores it, the
    difference is a dependency, not a missing operation.
    """
    shared = reference.arrays & original.arrays

    def hint(value: Value) -> Hashable:
        if value.node is not None:
            return value.node.signature.primitive, value.slot
        if value.kind is Kind.SCALAR:
            return bytes(value.contents().tobytes())
        if value.kind is Kind.INPUT:
            return str(value.slot)
        return value.identity if value.identity in shared else value.type

    hints = {node: tuple(map(hint, node.inputs)) for node in (*reference.nodes, *original.nodes)}

    def score(a: Node, b: Node) -> float:
        is_same = a.signature == b.signature
        if not (a.live or b.live) or not (is_same or a.name == b.name):
            return 0
        total = 1.0 + is_same + same_operation(a, b)
        for x, y, ours, theirs in zip(a.inputs, b.inputs, hints[a], hints[b], strict=False):
            # A leaf says more about which operation this is than a producer's primitive does.
            total += (ours == theirs) * (1 if x.node else 2) + (x.type == y.type) / 2
        return total if a.live and b.live else total / 16

    def fill(ours: Sequence[Node], theirs: Sequence[Node]) -> _Pairs:
        if len(ours) * len(theirs) > _SCORED:
            return _common(ours, theirs, lambda node: node.name)
        found = best_scoring(len(ours), len(theirs), lambda i, j: score(ours[i], theirs[j]))
        return [(ours[i], theirs[j]) for i, j in found]

    anchors = _common(reference.live, original.live, lambda node: (node.signature, hints[node]))
    pairs = list(anchors)
    for ours, theirs, _ in _between(anchors, reference, original):
        pairs += fill(ours, theirs)
    pairs.sort(key=lambda pair: pair[0].position)

    gaps = [
        Gap(_live_operations(ours), _live_operations(theirs), positions)
        for ours, theirs, positions in _between(pairs, reference, original)
    ]
    moves = _take_moves(gaps, dict(pairs), hint)
    return Alignment(pairs, [gap for gap in gaps if gap.ours or gap.theirs], moves)


def _common(
    ours: Sequence[Node], theirs: Sequence[Node], key: Callable[[Node], Hashable]
) -> _Pairs:
    codes: dict[Hashable, int] = {}
    a, b = ([codes.setdefault(key(node), len(codes)) for node in side] for side in (ours, theirs))
    return [(ours[i], theirs[j]) for i, j in common(a, b)]


def _between(
    pairs: _Pairs, reference: Graph, original: Graph
) -> Iterator[tuple[list[Node], list[Node], tuple[int, int]]]:
    i = j = 0
    stops = [(a.position, b.position) for a, b in pairs]
    for next_i, next_j in (*stops, (len(reference.nodes), len(original.nodes))):
        if next_i > i or next_j > j:
            yield reference.nodes[i:next_i], original.nodes[j:next_j], (i, j)
        i, j = next_i + 1, next_j + 1


def _live_operations(nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if node.live and not node.is_end]


def _take_moves(
    gaps: Sequence[Gap], partners: dict[Node, Node], hint: Callable[[Value], Hashable]
) -> list[_Pairs]:
    """Remove from `gaps` the operations that the other side performs elsewhere."""

    def key(node: Node) -> Hashable:
        inputs = (
            (partners.get(v.node, v.node), v.slot) if v.node else hint(v) for v in node.inputs
        )
        return node.signature, *inputs

    waiting: defaultdict[Hashable, list[Node]] = defaultdict(list)
    for gap in reversed(gaps):
        for node in reversed(gap.theirs):
            waiting[key(node)].append(node)
    moves = []
    for gap in gaps:
        run = []
        for node in gap.ours:
            if not node.has_regions and (candidates := waiting.get(key(node))):
                partners[node] = candidates.pop()
                run.append((node, partners[node]))
        if run:
            moves.append(run)
    moved = {node for run in moves for pair in run for node in pair}
    for gap in gaps:
        gap.ours = [node for node in gap.ours if node not in moved]
        gap.theirs = [node for node in gap.theirs if node not in moved]
    return moves
