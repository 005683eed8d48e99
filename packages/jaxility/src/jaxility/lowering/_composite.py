"""Scalar operations that are one node while differentiating, and basic operations afterwards.

Differentiating their expansions would be slower, overflow, or miss JAX's convention at a tie.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from jaxility.lowering import _graph as g
from jaxility.lowering._graph import Node, Scalar


def composite(op: str, *operands: Scalar) -> Scalar:
    nodes = [x for x in operands if isinstance(x, Node)]
    # With few possible values there is no derivative to protect.
    if all(x.values for x in nodes):
        return _EXPANSIONS[op](*operands)
    return nodes[0].graph.node(op, operands)


def choose(cases: Iterable[tuple[Scalar, Scalar]]) -> Scalar:
    """The value of the one case whose condition holds. The others may be NaN."""
    live = [(condition, x) for condition, x in cases if condition != 0]
    for condition, x in live:
        if not isinstance(condition, Node):
            return x
    condition, first = live[0]
    if all(x == first for _, x in live):
        return first
    assert isinstance(condition, Node)
    node = condition.graph.node("choose", tuple(item for case in live for item in case))
    sets = [values for _, x in live if (values := g.possible_values(x))]
    if len(sets) == len(live):
        node.values = frozenset().union(*sets)
    return node


def select(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    if not isinstance(condition, Node):
        return a if condition else b
    return choose([(condition, a), (g.not_(condition), b)])


def maximum(*xs: Scalar) -> Scalar:
    return xs[0] if all(x is xs[0] for x in xs) else composite("max", *xs)


def minimum(*xs: Scalar) -> Scalar:
    return xs[0] if all(x is xs[0] for x in xs) else composite("min", *xs)


def freeze(x: Scalar) -> Scalar:
    """`x`, with no derivative."""
    return composite("frozen", x)


def fabs(x: Scalar) -> Scalar:
    return g.apply("fabs", x)


def floor(x: Scalar) -> Scalar:
    return g.apply("floor", x)


def trunc(x: Scalar) -> Scalar:
    return g.apply("copysign", floor(fabs(x)), x)


def _extreme(loses: Callable[[Scalar, Scalar], Scalar]) -> Callable[..., Scalar]:
    """Unlike C's `fmax` and `fmin`, these pass a NaN on."""

    def expand(*xs: Scalar) -> Scalar:
        best, *others = sorted(xs, key=lambda x: not isinstance(x, Node))
        for x in others:
            best = select(g.or_(loses(best, x), g.is_nan(x)), x, best)
        return best

    return expand


def _erfc(x: Scalar) -> Scalar:
    """`1 - erf(x)` cancels in the tail, where Laplace's continued fraction converges quickly."""
    fraction = x
    for k in range(24, 0, -1):
        fraction = x + g.div(k / 2, fraction)
    tail = g.div(g.apply("exp", -(x * x)), math.sqrt(math.pi) * fraction)
    return select(g.lt(x, 2.5), 1.0 - g.apply("erf", x), tail)


def _logaddexp(a: Scalar, b: Scalar) -> Scalar:
    result = maximum(a, b) + g.apply("log1p", g.apply("exp", -fabs(a - b)))
    if any(not isinstance(x, Node) and math.isfinite(x) for x in (a, b)):
        return result
    return select(g.is_nan(a - b), a + b, result)  # two equal infinities


_EXPANSIONS: dict[str, Callable[..., Scalar]] = {
    "frozen": lambda x: x,
    "max": _extreme(g.lt),
    "min": _extreme(lambda a, b: g.lt(b, a)),
    "clamp": lambda low, x, high: minimum(maximum(x, low), high),
    "sign": lambda x: select(g.lt(0.0, fabs(x)), g.apply("copysign", 1.0, x), x),
    "logistic": lambda x: g.div(1.0, 1.0 + g.apply("exp", -x)),
    "logaddexp": _logaddexp,
    "erfc": _erfc,
}
_CONSTRUCTORS: dict[str, Callable[..., Scalar]] = {
    "add": g.add,
    "sub": g.sub,
    "mul": g.mul,
    "div": g.div,
    "neg": g.neg,
    "lt": g.lt,
    "eq": g.eq,
    "not": g.not_,
    "and": g.and_,
    "or": g.or_,
    "keep": lambda condition, x: condition if x == 1 else g.keep(condition, x),
}


def value_operands(node: Node) -> Sequence[Scalar]:
    """The operands that the value needs. A custom derivative's call is not among them."""
    return node.operands[:1] if node.op == "custom" else node.operands


def expand(roots: Sequence[Scalar], replaced: Mapping[Node, Scalar] | None = None) -> list[Scalar]:
    """The same values in basic operations. Their derivatives are no longer the same."""
    done: dict[Node, Scalar] = dict(replaced or {})

    def visit(scalars: Sequence[Scalar]) -> list[Scalar]:
        for node in g.reachable(scalars, lambda n: () if n in done else value_operands(n)):
            if node not in done:
                done[node] = rebuild(node, resolve(value_operands(node)))
        return resolve(scalars)

    def resolve(scalars: Sequence[Scalar]) -> list[Scalar]:
        return [done[x] if isinstance(x, Node) else x for x in scalars]

    def rebuild(node: Node, operands: list[Scalar]) -> Scalar:
        if node.op == "custom":
            return operands[0]
        if node.op == "choose":
            cases = zip(operands[::2], operands[1::2], strict=True)
            result = g.total(_CONSTRUCTORS["keep"](*case) for case in cases)
        elif node.op in _EXPANSIONS:
            return visit([_EXPANSIONS[node.op](*operands)])[0]
        elif node.op != "keep" and tuple(operands) == node.operands:
            return node
        elif node.op == "lookup":
            result = node.payload.at(*operands)
        elif node.op in (*g.BLOCKS, "part"):
            result = node.graph.node(node.op, tuple(operands), node.payload)
        elif node.op in _CONSTRUCTORS:
            result = _CONSTRUCTORS[node.op](*operands)
        else:
            result = g.apply(node.op, *operands)
        if isinstance(result, Node):
            done.setdefault(result, result)
        return result

    return visit(roots)
