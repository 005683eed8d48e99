"""The arguments and options of one block form, matched to its signature and evaluated."""

from dataclasses import dataclass, field
from typing import Any

from jixp._errors import JixpError, abridge, suggest
from jixp._evaluator import Evaluator
from jixp._reader import Form, Node, Symbol, Vector, quoted, spelling
from jixp._values import is_real, show

MAX_DIM = 2**31 - 1


@dataclass(frozen=True)
class Signature:
    positional: tuple[str, ...]
    flags: tuple[str, ...] = ()
    valued: tuple[str, ...] = ()
    body: bool = field(default=False, kw_only=True)
    """Whether one or more blocks follow the positional arguments."""

    def usage(self, head: str) -> str:
        return f"({' '.join([head, *self.positional, *['block ...'] * self.body])})"


def is_option(node: Node) -> bool:
    return isinstance(node, Symbol) and node.name.startswith("#:")


def dimension(node: Node, evaluator: Evaluator, role: str) -> int:
    value = _value(node, evaluator)
    if not is_real(value) or value < 1 or value != int(value):
        raise JixpError(f"{role} must be a positive integer, {_got(node, value)}", node.span)
    if value > MAX_DIM:
        raise JixpError(f"{role} must be at most {MAX_DIM:,}, {_got(node, value)}", node.span)
    return int(value)


def _value(node: Node, evaluator: Evaluator) -> Any:
    # In a scope of its own, so that a `define` inside cannot change a dimension.
    return evaluator.value(node, evaluator.globals.new_child())


def _got(node: Node, value: object) -> str:
    shown = abridge(show(value))
    return f"got {shown}" if shown == spelling(node) else f"but {quoted(node)} is {shown}"


class Arguments:
    def __init__(self, form: Form, signature: Signature, evaluator: Evaluator) -> None:
        self.span = form.span
        self._head, self._evaluator = str(form.head), evaluator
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
        self.body = positional[expected:]
        usage = signature.usage(self._head)
        if len(positional) < expected + signature.body:
            missing = (*signature.positional, "block")[len(positional)]
            raise JixpError(f"`{self._head}` lacks its {missing}; write {usage}", form.span)
        if self.body and not signature.body:
            extra = self.body[0]
            options = signature.flags + signature.valued
            hint = suggest("#:" + spelling(extra).lstrip("#:"), options, f"write {usage}")
            raise JixpError(f"{quoted(extra)} is one argument too many{hint}", extra.span)
        self._nodes.update(zip(signature.positional, positional, strict=False))

    def _option(self, node: Node, signature: Signature) -> str:
        option, known = spelling(node), signature.flags + signature.valued
        if option not in known:
            hint = suggest(option, known, f"it takes {', '.join(known) or 'none'}")
            raise JixpError(f"`{self._head}` has no option {quoted(node)}{hint}", node.span)
        if option in self._nodes:
            raise JixpError(f"`{option}` is given twice", node.span)
        return option

    def __contains__(self, name: str) -> bool:
        return name in self._nodes

    def error(self, name: str, message: str) -> JixpError:
        return JixpError(message, self._nodes[name].span)

    def dim(self, name: str) -> int:
        return dimension(self._nodes[name], self._evaluator, f"`{name}` of `{self._head}`")

    def dims(self, name: str) -> list[int]:
        node = self._nodes[name]
        if not isinstance(node, Vector):
            message = f"expected square brackets, as in [64 64] or [], got {quoted(node)}"
            raise self.error(name, message)
        return [dimension(item, self._evaluator, "a hidden width") for item in node.items]

    def real(self, name: str, default: float) -> float:
        if name not in self:
            return default
        value = _value(self._nodes[name], self._evaluator)
        # Outside these bounds float32 would hold zero or infinity.
        if not is_real(value) or not 1e-37 <= value <= 1e38:
            got = _got(self._nodes[name], value)
            raise self.error(name, f"`{name}` must be a number from 1e-37 to 1e38, {got}")
        return float(value)

    def choice(self, name: str, choices: tuple[str, ...], default: str) -> str:
        word = spelling(self._nodes[name]) if name in self else default
        if word not in choices:
            hint = suggest(word, choices, f"choose from {', '.join(choices)}")
            raise self.error(name, f"unknown {name[2:]} {quoted(self._nodes[name])}{hint}")
        return word
