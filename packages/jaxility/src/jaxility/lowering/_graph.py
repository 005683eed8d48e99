"""A graph of scalar operations in which equal expressions are one node.

A scalar is a `Node` or, if it is known, a Python float. Integers and Booleans are floats too.
Constructors fold constants and drop identities, but never reorder arithmetic.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxility.lowering._errors import TooLargeError

MAX_OPERATIONS = 1_000_000
"""Of scalar operations in a graph, and of elements in one array."""
MAX_WORK = 20_000_000
"""Of elements visited, which also counts the work that folds away."""
MAX_ARITHMETIC = 20_000_000
"""Of operations in one evaluation, with a product's multiplications and each step of a loop."""
BLOCKS = ("product", "loop", "pick")
"""The operations with many results. Result `i` is a `part` node with payload `i`."""

type Scalar = Node | float
type Array = NDArray[Any]


class Graph:
    """Owns the nodes of one function, and holds them to the size limits."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[Any, ...], Node] = {}
        self.work = 0

    def __len__(self) -> int:
        return len(self._nodes)

    def symbol(self) -> "Node":
        return self.node("symbol", (), len(self))

    def node(self, op: str, operands: tuple[Scalar, ...], payload: Any = None) -> "Node":
        key = (op, operands, payload)
        node = self._nodes.get(key)
        if node is None:
            if len(self._nodes) >= MAX_OPERATIONS:
                raise _too_many_operations()
            node = self._nodes[key] = Node(self, len(self._nodes), op, operands, payload)
        return node

    def block(self, op: str, operands: tuple[Scalar, ...], payload: Any) -> "Node":
        check_arithmetic(payload.cost)
        return self.node(op, operands, payload)

    def make_room(self, nodes: float) -> None:
        if len(self) + nodes > MAX_OPERATIONS:
            raise _too_many_operations()

    def foresee(self, work: int) -> None:
        if self.work + work > MAX_WORK:
            raise TooLargeError.needing(f"more than {MAX_WORK:,} steps to unroll")

    def charge(self, work: int) -> None:
        self.foresee(work)
        self.work += work

    def paced[T](self, steps: Sequence[T]) -> Iterator[T]:
        """Yield `steps`, but refuse early if at their pace they would far overrun a limit."""
        nodes, work = len(self), self.work
        for done, step in enumerate(steps):
            if done.bit_count() == 1:
                # Judge by the later half of those done, since the first make what the rest reuse.
                if done >= max(4, len(steps) // 500):
                    ahead = (len(steps) - done) / done
                    self.foresee(int((self.work - work) * ahead))
                    self.make_room((len(self) - nodes) * ahead)
                nodes, work = len(self), self.work
            yield step


def _too_many_operations() -> TooLargeError:
    return TooLargeError.needing(f"more than {MAX_OPERATIONS:,} scalar operations")


def arithmetic(nodes: Iterable["Node"]) -> int:
    """The operations that these take at run time."""
    return sum(node.payload.cost if node.op in BLOCKS else bool(node.operands) for node in nodes)


def check_arithmetic(operations: int) -> None:
    if operations > MAX_ARITHMETIC:
        raise TooLargeError.needing(
            f"{operations:,} operations each time it runs, past the limit of {MAX_ARITHMETIC:,}"
        )


class Node:
    """One operation. Its `index` is greater than those of its operands."""

    __slots__ = ("graph", "has_tangent", "index", "op", "operands", "payload", "values")

    def __init__(
        self, graph: Graph, index: int, op: str, operands: tuple[Scalar, ...], payload: Any
    ) -> None:
        self.graph, self.index, self.op = graph, index, op
        self.operands, self.payload = operands, payload
        self.has_tangent = op == "tangent"
        for x in operands:
            if isinstance(x, Node) and x.has_tangent:
                self.has_tangent = True
        # The few integers that it can equal, if known. They keep a traced index sparse.
        self.values: frozenset[float] | None = None

    def __add__(self, other: Scalar) -> Scalar:
        return add(self, other)

    def __sub__(self, other: Scalar) -> Scalar:
        return sub(self, other)

    def __rsub__(self, other: Scalar) -> Scalar:
        return sub(other, self)

    def __mul__(self, other: Scalar) -> Scalar:
        return mul(self, other)

    def __neg__(self) -> Scalar:
        return neg(self)

    __radd__, __rmul__ = __add__, __mul__


def reachable(
    roots: Iterable[Scalar],
    operands: Callable[[Node], Iterable[Scalar]] = operator.attrgetter("operands"),
) -> list[Node]:
    """The nodes that `roots` are computed from, each after its operands."""
    seen: set[Node] = set()
    stack = list(roots)
    while stack:
        node = stack.pop()
        if isinstance(node, Node) and node not in seen:
            seen.add(node)
            stack.extend(operands(node))
    return sorted(seen, key=operator.attrgetter("index"))


def is_constant(array: Array) -> bool:
    return not any(isinstance(x, Node) for x in array.flat)


def possible_values(x: Scalar) -> frozenset[float] | None:
    if isinstance(x, Node):
        return x.values
    return frozenset((x,)) if x.is_integer() else None


_ELEMENTARY = ("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh")
_ELEMENTARY_TOO = ("asinh", "acosh", "atanh", "exp", "expm1", "log", "log1p", "sqrt", "pow")
_TESTS: dict[str, Callable[..., Any]] = {
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "not": operator.not_,
    "and": lambda a, b: a and b,
    "or": lambda a, b: a or b,
}
BASIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "div": np.divide,
    "erf": math.erf,
    "keep": lambda condition, x: x if condition else 0.0,
    **{name: getattr(np, name) for name in ("fabs", "floor", "fmod", "copysign")},
    **{name: getattr(np, name) for name in _ELEMENTARY + _ELEMENTARY_TOO},
    **_TESTS,
}
"""The operations that are emitted, and how each is evaluated on constants."""

_BOOLEAN = frozenset((0.0, 1.0))
_MAX_COMBINATIONS = 1024


def apply(op: str, *operands: Scalar) -> Scalar:
    """A basic operation, with no algebra."""
    first, last = operands[0], operands[-1]
    carrier = first if isinstance(first, Node) else last
    if not isinstance(carrier, Node):
        return float(BASIC[op](*operands))
    values = _outcomes(op, operands) if carrier.values else None
    if values and len(values) == 1:
        return min(values)
    node = carrier.graph.node(op, operands)
    node.values = values or (_BOOLEAN if op in _TESTS else None)
    return node


def _outcomes(op: str, operands: Sequence[Scalar]) -> frozenset[float] | None:
    sets = [values for x in operands if (values := possible_values(x))]
    if len(sets) < len(operands) or math.prod(map(len, sets)) > _MAX_COMBINATIONS:
        return None
    results = frozenset(map(float, itertools.starmap(BASIC[op], itertools.product(*sets))))
    return results if all(x.is_integer() for x in results) else None


def _commutative(op: str, a: Scalar, b: Scalar) -> Scalar:
    if isinstance(a, Node) and (not isinstance(b, Node) or b.index < a.index):
        a, b = b, a
    return apply(op, a, b)


def inside(op: str, x: Scalar) -> tuple[Scalar, ...]:
    """The operands of `x` if it is an `op`, and otherwise none."""
    return x.operands if isinstance(x, Node) and x.op == op else ()


def neg(x: Scalar) -> Scalar:
    return negated[0] if (negated := inside("neg", x)) else apply("neg", x)


def add(a: Scalar, b: Scalar) -> Scalar:
    if a == 0 or b == 0:
        return b if a == 0 else a
    if negated := inside("neg", b):
        return sub(a, negated[0])
    if negated := inside("neg", a):
        return sub(b, negated[0])
    return _commutative("add", a, b)


def sub(a: Scalar, b: Scalar) -> Scalar:
    if b == 0:
        return a
    if a == 0:
        return neg(b)
    if a is b and isinstance(a, Node):
        return 0.0
    if negated := inside("neg", b):
        return add(a, negated[0])
    if negated := inside("neg", a):
        return neg(add(negated[0], b))
    return apply("sub", a, b)


def mul(a: Scalar, b: Scalar) -> Scalar:
    if not isinstance(b, Node):
        return mul(b, a) if isinstance(a, Node) else a * b
    if not isinstance(a, Node):
        if a == 0:
            return 0.0
        if a in (1, -1):
            return b if a == 1 else neg(b)
        return mul(-a, b.operands[0]) if b.op == "neg" else apply("mul", a, b)
    # Signs move outwards, where a sum absorbs them.
    if a.op == "neg":
        return neg(mul(a.operands[0], b))
    if b.op == "neg":
        return neg(mul(a, b.operands[0]))
    return _commutative("mul", a, b)


def div(a: Scalar, b: Scalar) -> Scalar:
    if a == 0 and isinstance(b, Node):
        return 0.0
    if not isinstance(b, Node) and abs(math.frexp(b)[0]) == 0.5 and math.isfinite(1 / b):
        return mul(a, 1 / b)  # exact for a power of two
    if negated := inside("neg", a):
        return neg(div(negated[0], b))
    if negated := inside("neg", b):
        return neg(div(a, negated[0]))
    return apply("div", a, b)


def total(terms: Iterable[Scalar]) -> Scalar:
    result: Scalar = 0.0
    for term in terms:
        result = add(result, term)
    return result


def lt(a: Scalar, b: Scalar) -> Scalar:
    return 0.0 if a is b else apply("lt", a, b)


def le(a: Scalar, b: Scalar) -> Scalar:
    return apply("le", a, b)


def eq(a: Scalar, b: Scalar) -> Scalar:
    if a is b and isinstance(a, Node):
        return not_(is_nan(a))
    if isinstance(a, Node) and a.values == _BOOLEAN and b in (0, 1):
        return a if b == 1 else not_(a)
    return _commutative("eq", a, b)


def ne(a: Scalar, b: Scalar) -> Scalar:
    return not_(eq(a, b))


def is_nan(x: Scalar) -> Scalar:
    # Not `x != x`, which CasADi rewrites to false when it inlines a function.
    return 0.0 if possible_values(x) else not_(le(x, math.inf))


def not_(x: Scalar) -> Scalar:
    return negated[0] if (negated := inside("not", x)) else apply("not", x)


def _opposite(a: Scalar, b: Scalar) -> bool:
    return a in inside("not", b) or b in inside("not", a)


def and_(a: Scalar, b: Scalar) -> Scalar:
    if a == 0 or b == 0 or _opposite(a, b):
        return 0.0
    return b if a == 1 or a is b else a if b == 1 else _commutative("and", a, b)


def or_(a: Scalar, b: Scalar) -> Scalar:
    if a == 1 or b == 1 or _opposite(a, b):
        return 1.0
    return b if a == 0 or a is b else a if b == 0 else _commutative("or", a, b)


def keep(condition: Scalar, x: Scalar) -> Scalar:
    """`x` if `condition` holds and otherwise zero, even if `x` is NaN."""
    if condition == 0 or x == 0:
        return 0.0
    if condition == 1 or inside("keep", x)[:1] == (condition,):
        return x
    return apply("keep", condition, x)
