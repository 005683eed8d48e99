"""The arguments and options of one block form, matched to its signature and evaluated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from jixp._errors import JixpError, abridge, suggest
from jixp._evaluator import Evaluator
from jixp._model import Block, Sizes
from jixp._names import variable
from jixp._reader import Form, Node, Symbol, Vector, quoted, spelling
from jixp._values import Scope, is_real, show

MAX_DIM = 2**31 - 1


@dataclass(frozen=True)
class Signature:
    positional: tuple[str, ...]
    flags: tuple[str, ...] = ()
    valued: tuple[str, ...] = ()
    rest: str = ""
    """What follows the positional arguments, once or more; or at will, if it is in brackets."""

    def usage(self, head: str) -> str:
        rest = [f"{self.rest.strip('[]')} ..."] * bool(self.rest)
        return f"({' '.join([head, *self.positional, *rest])})"


class Builder(Protocol):
    evaluator: Evaluator

    def block(self, node: Node, scope: Scope) -> Block: ...


def is_option(node: Node) -> bool:
    return isinstance(node, Symbol) and node.name.startswith("#:")


def dimension(node: Node, value: Any, role: str, least: int = 1) -> int:
    if not is_real(value) or value < least or value != int(value):
        kind = "a positive integer" if least else "zero or a positive integer"
        raise JixpError(f"{role} must be {kind}, {_got(node, value)}", node.span)
    if value > MAX_DIM:
        raise JixpError(f"{role} must be at most {MAX_DIM:,}, {_got(node, value)}", node.span)
    return int(value)


def _got(node: Node, value: object) -> str:
    shown = abridge(show(value))
    return f"got {shown}" if shown == spelling(node) else f"but {quoted(node)} is {shown}"


class Arguments:
    def __init__(self, form: Form, signature: Signature, builder: Builder, scope: Scope) -> None:
        self.span, self.head = form.span, str(form.head)
        self.builder, self.scope = builder, scope
        self._nodes: dict[str, Node] = {}
        positional = []
        items = iter(form.items[1:])
        for item in items:
            if not is_option(item):
                positional.append(item)
                continue
            option = self._option(item, signature)
            value = next(items, None) if option in signature.valued else item
            if value is None or (value is not item and is_option(value)):
                raise JixpError(f"`{option}` needs a value", item.span)
            self._nodes[option] = value

        expected = len(signature.positional)
        self.rest = positional[expected:]
        usage = signature.usage(self.head)
        if len(positional) < expected + (signature.rest[:1] not in ("", "[")):
            missing = (*signature.positional, signature.rest)[len(positional)]
            raise JixpError(f"`{self.head}` lacks its {missing}; write {usage}", form.span)
        if self.rest and not signature.rest:
            extra = self.rest[0]
            options = signature.flags + signature.valued
            hint = suggest("#:" + spelling(extra).lstrip("#:"), options, f"write {usage}")
            raise JixpError(f"{quoted(extra)} is one argument too many{hint}", extra.span)
        self._nodes.update(zip(signature.positional, positional, strict=False))

    def _option(self, node: Node, signature: Signature) -> str:
        option, known = spelling(node), signature.flags + signature.valued
        if option not in known:
            hint = suggest(option, known, f"it takes {', '.join(known) or 'none'}")
            raise JixpError(f"`{self.head}` has no option {quoted(node)}{hint}", node.span)
        if option in self._nodes:
            raise JixpError(f"`{option}` is given twice", node.span)
        return option

    def __contains__(self, name: str) -> bool:
        return name in self._nodes

    def __getitem__(self, name: str) -> Node:
        return self._nodes[name]

    def error(self, name: str, message: str) -> JixpError:
        return JixpError(message, self[name].span)

    def value(self, node: Node) -> Any:
        # In a scope of its own, so that a `define` inside cannot change a dimension.
        return self.builder.evaluator.value(node, self.scope.new_child())

    def blocks(self, nodes: Sequence[Node]) -> list[Block]:
        return [self.builder.block(node, self.scope) for node in nodes]

    def dim(self, name: str, default: int | None = None, least: int = 1) -> int:
        if default is not None and name not in self:
            return default
        return dimension(self[name], self.value(self[name]), f"`{name}` of `{self.head}`", least)

    def dims(self, name: str, role: str) -> list[int]:
        node = self[name]
        if isinstance(node, Vector):
            return [dimension(item, self.value(item), role) for item in node.items]
        if isinstance(node, Symbol) and isinstance(values := self.scope.get(node.name), tuple):
            return [dimension(node, value, role) for value in values]
        message = f"expected square brackets, as in [64 64] or [], got {quoted(node)}"
        raise self.error(name, message)

    def each_axis(self, name: str, rank: int | None, least: int = 1) -> tuple[int, ...]:
        """One number for all `rank` axes, or a vector. Without a rank, a number means two."""
        value = self.value(node := self[name])
        values = value if isinstance(value, tuple) else (value,) * (rank or 2)
        if len(values) not in ((rank,) if rank else (1, 2)):
            message = f"`{name}` needs {rank or '1 or 2'} number(s) in its brackets"
            raise self.error(name, f"{message}, one for each axis; got {len(values)}")
        return tuple(dimension(node, v, f"`{name}` of `{self.head}`", least) for v in values)

    def sizes(self, nodes: Sequence[Node]) -> Sizes:
        """A shape: up to three axes, each a size or `_` for any, and then the width."""
        if len(nodes) == 1 and isinstance(vector := nodes[0], Vector):
            nodes = vector.items
            if not nodes:
                raise JixpError("a shape needs a width", vector.span)
        if len(nodes) > 4:
            raise JixpError("a shape has at most three axes before its width", nodes[0].span)
        if nodes and spelling(nodes[-1]) == "_":
            raise JixpError("the last size is the width, and must be given", nodes[-1].span)
        return tuple(
            None if spelling(node) == "_" else dimension(node, self.value(node), "a size")
            for node in nodes
        )

    def variable(self, name: str) -> str | None:
        return variable(self[name]) if name in self else None

    def real(self, name: str, default: float, low: float = 1e-37, high: float = 1e38) -> float:
        """Outside the default bounds, float32 would hold zero or infinity."""
        if name not in self:
            return default
        value = self.value(self[name])
        if not is_real(value) or not low <= value <= high:
            bounds = f"from {low:g} to {high:g}".replace("e+", "e")
            raise self.error(name, f"`{name}` must be a number {bounds}, {_got(self[name], value)}")
        return float(value)

    def choice(self, name: str, choices: Sequence[str], default: str = "") -> str:
        """A word as written, or a function's parameter that holds an activation or a symbol."""
        word = spelling(self[name]) if name in self else default
        if name in self and any(word in names for names in self.scope.maps[:-1]):
            value = self.scope[word]
            word = (
                value.label if isinstance(value, Block) else value if type(value) is str else word
            )
        if word not in choices:
            hint = suggest(word, choices, f"choose from {', '.join(choices)}")
            raise self.error(name, f"unknown {name.lstrip('#:')} `{abridge(word)}`{hint}")
        return word
