"""Integer expressions over named symbols. They are parsed and walked, never run as Python."""

import ast
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral

from dextiny._errors import DextinyError, suggestion

type Bindings = Mapping[str, int | float]

_MAX_LENGTH = 200
_TOKENS = re.compile(r"(?:[^\W\d]\w*\b|\d+\b|[-+*/%() ])+")
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_NODES = (ast.BinOp, ast.UnaryOp, ast.USub, ast.Name, ast.Load, ast.Constant, *_OPERATORS)


@dataclass(frozen=True, slots=True)
class Expression:
    text: str
    symbols: frozenset[str]
    _tree: ast.expr = field(compare=False)

    def evaluate(self, bindings: Bindings) -> int:
        def value(node: ast.expr) -> int:
            match node:
                case ast.BinOp(left, op, right):
                    return _OPERATORS[type(op)](value(left), value(right))
                case ast.UnaryOp(_, operand):
                    return -value(operand)
                case ast.Name(symbol):
                    return _integer(symbol, bindings)
            return int(ast.literal_eval(node))

        try:
            return value(self._tree)
        except ZeroDivisionError:
            raise DextinyError(f"{self.explain(bindings)} divides by zero.") from None

    def explain(self, bindings: Bindings) -> str:
        """The text with the values of its symbols: `'H*D' (D=4, H=2)`."""
        values = ", ".join(f"{symbol}={bindings[symbol]}" for symbol in sorted(self.symbols))
        return f"{self.text!r} ({values})" if values else repr(self.text)


def parse(spec: str | Sequence[str | int], what: str) -> tuple[Expression, ...]:
    """Parse a shape or range: expressions separated by spaces, or given as a sequence."""
    if not isinstance(spec, str | Sequence):
        raise DextinyError(f"{what} must be a string such as 'B S H*D'; got {spec!r}.")
    texts = _split(spec) if isinstance(spec, str) else [str(item).strip() for item in spec]
    expressions = []
    for text in texts:
        tree = _tree(text)
        if tree is None:
            raise DextinyError(
                f"cannot read {text!r} in {what} {spec!r}. Write integers and symbols joined by "
                f"+, -, *, // or %, in at most {_MAX_LENGTH} characters, with spaces only between "
                "entries or inside parentheses: 'B S+1 (H * D)'."
            )
        symbols = frozenset(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
        expressions.append(Expression(text, symbols, tree))
    return tuple(expressions)


def lookup(symbol: str, bindings: Bindings) -> int | float:
    if symbol not in bindings:
        raise DextinyError(
            f"the symbol {symbol!r} has no value; pass {symbol}=... among the bindings."
            + suggestion(symbol, bindings)
        )
    return bindings[symbol]


def _integer(symbol: str, bindings: Bindings) -> int:
    value: object = lookup(symbol, bindings)
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise DextinyError(f"the symbol {symbol!r} must be an integer; got {value!r}.")
    return int(value)


def _split(text: str) -> list[str]:
    entries: list[str] = []
    for word in text.split():
        if entries and entries[-1].count("(") > entries[-1].count(")"):
            entries[-1] += f" {word}"
        else:
            entries.append(word)
    return entries


def _tree(text: str) -> ast.expr | None:
    if len(text) > _MAX_LENGTH or not _TOKENS.fullmatch(text):
        return None
    try:
        tree = ast.parse(text, mode="eval").body
    except SyntaxError:
        return None
    for node in ast.walk(tree):
        is_other_constant = isinstance(node, ast.Constant) and type(node.value) is not int
        if is_other_constant or not isinstance(node, _NODES):
            return None
    return tree
