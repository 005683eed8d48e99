"""The derivative of each scalar operation by each operand, following JAX at kinks.

A partial of the form `keep(condition, slope)` is a gate: where the condition fails it contributes
zero, whatever it is multiplied by.
"""

import math
from collections.abc import Callable, Sequence

from jaxility.lowering._composite import select, trunc
from jaxility.lowering._graph import (
    Node,
    Scalar,
    and_,
    apply,
    div,
    eq,
    keep,
    le,
    lt,
    ne,
    or_,
    total,
)

_FLAT = (
    "lt",
    "le",
    "eq",
    "not",
    "and",
    "or",
    "floor",
    "sign",
    "frozen",
    "tangent",
    "lookup",
    "pick",
)


def sloped(node: Node) -> Sequence[int]:
    """The positions of the operands through which a derivative passes."""
    if node.op in _FLAT or node.values:
        return ()
    if node.op in ("keep", "choose", "custom"):
        return range(1, len(node.operands), 2)
    return (0,) if node.op == "copysign" else range(len(node.operands))


def partials(node: Node, positions: Sequence[int]) -> list[Scalar]:
    """The derivatives of `node` by its operands at `positions`."""
    xs = node.operands
    if node.op in ("keep", "choose"):
        return [keep(xs[i - 1], 1.0) for i in positions]
    if node.op in ("max", "min"):
        return _shared_at_ties(node, positions)
    return [_SLOPES[node.op][i](node, *xs) for i in positions]


def _shared_at_ties(node: Node, positions: Sequence[int]) -> list[Scalar]:
    xs = node.operands
    if len(xs) == 2:
        share = 1.0 - 0.5 * eq(*xs)
        order = xs if node.op == "max" else xs[::-1]
        return [keep(le(order[1 - i], order[i]), share) for i in positions]
    share = div(1.0, total(eq(x, node) for x in xs))
    return [keep(eq(xs[i], node), share) for i in positions]


def _power_by_base(_: Node, x: Scalar, n: Scalar) -> Scalar:
    slope = n * apply("pow", x, n - 1.0)
    if isinstance(n, Node):
        return keep(and_(ne(n, 0.0), or_(ne(x, 0.0), le(1.0, n))), slope)
    return keep(ne(x, 0.0), slope) if 0 < n < 1 else slope


def _over_squared_radius(z: Scalar, a: Scalar, b: Scalar) -> Scalar:
    squared = a * a + b * b
    return keep(ne(squared, 0.0), div(z, squared))


def _inverse_root(x: Scalar, sign: float = 1.0) -> Scalar:
    root = apply("sqrt", x)
    return keep(ne(root, 0.0), div(sign, root))


def _gaussian(x: Scalar) -> Scalar:
    return 2 / math.sqrt(math.pi) * apply("exp", -(x * x))


# Each takes the result and then the operands. Where a finite value has no finite slope, as a root
# at zero, the slope here is zero. That gives `norm(v) * v` at rest and `acos(clip(x, -1, 1))` past
# its limits their true derivatives.
_SLOPES: dict[str, Sequence[Callable[..., Scalar]]] = {
    "add": [lambda y, a, b: 1.0, lambda y, a, b: 1.0],
    "sub": [lambda y, a, b: 1.0, lambda y, a, b: -1.0],
    "mul": [lambda y, a, b: b, lambda y, a, b: a],
    "div": [lambda y, a, b: div(1.0, b), lambda y, a, b: -(y * div(1.0, b))],
    "neg": [lambda y, x: -1.0],
    "sqrt": [lambda y, x: keep(ne(y, 0.0), div(0.5, y))],
    "pow": [_power_by_base, lambda y, x, n: keep(ne(x, 0.0), y * apply("log", x))],
    "exp": [lambda y, x: y],
    "expm1": [lambda y, x: y + 1.0],
    "log": [lambda y, x: div(1.0, x)],
    "log1p": [lambda y, x: div(1.0, x + 1.0)],
    "sin": [lambda y, x: apply("cos", x)],
    "cos": [lambda y, x: -apply("sin", x)],
    "tan": [lambda y, x: 1.0 + y * y],
    "asin": [lambda y, x: _inverse_root(1.0 - x * x)],
    "acos": [lambda y, x: _inverse_root(1.0 - x * x, -1.0)],
    "atan": [lambda y, x: div(1.0, 1.0 + x * x)],
    "atan2": [
        lambda y, a, b: _over_squared_radius(b, a, b),
        lambda y, a, b: _over_squared_radius(-a, a, b),
    ],
    "sinh": [lambda y, x: apply("cosh", x)],
    "cosh": [lambda y, x: apply("sinh", x)],
    "tanh": [lambda y, x: 1.0 - y * y],
    "asinh": [lambda y, x: div(1.0, apply("sqrt", x * x + 1.0))],
    "acosh": [lambda y, x: _inverse_root(x * x - 1.0)],
    "atanh": [lambda y, x: div(1.0, 1.0 - x * x)],
    "logistic": [lambda y, x: y * (1.0 - y)],
    "logaddexp": [lambda y, a, b: apply("exp", a - y), lambda y, a, b: apply("exp", b - y)],
    "erf": [lambda y, x: _gaussian(x)],
    "erfc": [lambda y, x: -_gaussian(x)],
    "fabs": [lambda y, x: select(le(0.0, x), 1.0, -1.0)],
    "copysign": [lambda y, a, b: apply("copysign", 1.0, a) * apply("copysign", 1.0, b)],
    "fmod": [lambda y, a, b: 1.0, lambda y, a, b: -trunc(div(a, b))],
    "clamp": [
        lambda y, low, x, high: keep(and_(lt(x, low), lt(low, high)), 1.0),
        lambda y, low, x, high: keep(and_(lt(low, x), lt(x, high)), 1.0),
        lambda y, low, x, high: keep(lt(high, x), 1.0),
    ],
}
