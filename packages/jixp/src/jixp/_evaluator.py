"""The Lisp: `quote`, `if`, `define`, `lambda` and calls, within a budget."""

import re
from collections import ChainMap
from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol

from jixp._errors import JixpError, abridge, suggest
from jixp._reader import (
    MAX_NESTING,
    Form,
    Node,
    Number,
    Symbol,
    Vector,
    as_data,
    quoted,
    read,
    spelling,
)
from jixp._values import BUILTINS, Closure, Refusal, Scope, bits, show

MAX_DEPTH = 30_000
MAX_STEPS = 1_000_000
SPECIAL_FORMS = {
    "quote": "(quote expression)",
    "if": "(if condition then else)",
    "define": "(define name value)",
    "lambda": "(lambda (parameter ...) body ...)",
}

_MULTIPLE = re.compile(r"([0-9]+)([^\W\d].*)")

# An evaluation in progress: it yields each expression that it needs, and is sent its value.
type _Task = Generator[tuple[Node, Scope], Any, Any]


def evaluate(text: str, name: str = "<string>") -> list[Any]:
    """Run a Lisp program, and return the values that `jixp run` prints.

    Those are the top-level expressions, less the definitions. A fraction is a `Fraction`.
    """
    return list(results(text, name))


def results(text: str, name: str) -> Iterator[Any]:
    evaluator = Evaluator()
    for node in read(text, name):
        if (value := evaluator.value(node, evaluator.globals)) is not None:
            yield value


class Vocabulary(Protocol):
    """Values beyond the Lisp's own. A name that the program binds hides theirs."""

    def names(self) -> Iterable[str]: ...
    def lookup(self, node: Symbol) -> Any | None: ...
    def claims(self, form: Form, scope: Scope) -> bool: ...
    def build(self, form: Form, scope: Scope) -> Any: ...
    def returned(self, value: Any, call: Form) -> Any: ...


class Evaluator:
    """Keeps its own stack, so a program's depth owes nothing to Python's recursion limit."""

    def __init__(self, vocabulary: Vocabulary | None = None) -> None:
        self.globals: Scope = ChainMap(dict(BUILTINS))
        self._vocabulary = vocabulary
        self._steps = 0

    def value(self, node: Node, scope: Scope) -> Any:
        stack: list[_Task] = []
        words = self._vocabulary
        while True:
            self.spend(1, node)
            result = None
            if isinstance(node, Number | Symbol):
                result = self._atom(node, scope)
            elif isinstance(node, Form) and words and words.claims(node, scope):
                result = words.build(node, scope)
            elif len(stack) == MAX_DEPTH:
                message = f"evaluation nests more than {MAX_DEPTH:,} deep; does the recursion end?"
                raise JixpError(message, node.span)
            else:
                stack.append(self._compound(node, scope))
            while stack:
                try:
                    node, scope = stack[-1].send(result)
                    break
                except StopIteration as finished:
                    stack.pop()
                    result = finished.value
            else:
                return result

    def spend(self, steps: int, node: Node) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise JixpError(f"evaluation takes more than {MAX_STEPS:,} steps", node.span)

    def _atom(self, node: Number | Symbol, scope: Scope) -> Any:
        if isinstance(node, Symbol):
            for names in scope.maps:  # Several times faster than ChainMap's own look-up.
                if node.name in names:
                    return names[node.name]
        elif isinstance(node.value, int):
            return node.value
        multiple = _MULTIPLE.fullmatch(spelling(node))
        name = multiple[2] if multiple else spelling(node)
        if multiple and name in scope:
            if isinstance(node, Number):
                raise JixpError(
                    f"{quoted(node)} could be a float or a multiple of `{name}`; write "
                    f"{node.value!r} or (* {multiple[1]} {name})",
                    node.span,
                )
            return self._builtin(BUILTINS["*"], [int(multiple[1]), scope[name]], node)
        if isinstance(node, Number):
            return node.value
        if name in SPECIAL_FORMS:
            raise JixpError(f"`{name}` is not a value; write {SPECIAL_FORMS[name]}", node.span)
        words = self._vocabulary
        if words and (value := words.lookup(node)):
            return value
        hint = suggest(name, [*scope, *SPECIAL_FORMS, *(words.names() if words else ())])
        raise JixpError(f"unknown name `{abridge(name)}`{hint}", node.span)

    def _compound(self, node: Form | Vector, scope: Scope) -> _Task:
        if isinstance(node, Form) and node.head in SPECIAL_FORMS:
            return self._special(node, scope)
        return self._call(node, scope)

    def _special(self, node: Form, scope: Scope) -> _Task:
        match node.head, node.items[1:]:
            case "quote", [expression]:
                return self._weighed(as_data(expression), node)
            case "if", [condition, then, otherwise]:
                return (yield then if (yield condition, scope) else otherwise, scope)
            case "define", [name, expression]:
                scope[_bindable(name)] = yield expression, scope
                return None
            case "lambda", [Form(items=parameters), *body] if body:
                names = tuple(map(_bindable, parameters))
                if len(set(names)) < len(names):
                    raise JixpError("two parameters have the same name", node.items[1].span)
                self.spend(len(names) + len(body), node)
                return Closure(names, tuple(body), scope)
        raise JixpError(f"expected {SPECIAL_FORMS[str(node.head)]}", node.span)

    def _call(self, node: Form | Vector, scope: Scope) -> _Task:
        values = []
        for item in node.items:
            values.append((yield item, scope))
        if isinstance(node, Vector):
            return self._weighed(tuple(values), node)
        if not values:
            raise JixpError("`()` calls nothing; write '() or [] for empty data", node.span)
        function, *arguments = values
        if isinstance(function, partial):
            return self._builtin(function, arguments, node)
        if not isinstance(function, Closure):
            raise JixpError(f"{quoted(node.items[0])} is not a function", node.items[0].span)
        if len(arguments) != len(function.parameters):
            raise JixpError(
                f"{quoted(node.items[0])} takes {len(function.parameters)} argument(s), "
                f"got {len(arguments)}",
                node.span,
            )
        inner = function.scope.new_child(dict(zip(function.parameters, arguments, strict=True)))
        for expression in function.body:
            result = yield expression, inner
        return self._vocabulary.returned(result, node) if self._vocabulary else result

    def _builtin(self, function: Any, arguments: Sequence[Any], node: Node) -> Any:
        self.spend(sum(map(bits, arguments)) // 64, node)  # Long numbers are slow.
        try:
            return function(arguments)
        except Refusal as refusal:
            raise JixpError(str(refusal), node.span) from None

    def _weighed(self, data: Any, node: Node) -> Any:
        """Charge for `data` as if printed: sharing lets a few steps build a vast tree."""
        level = [data]
        for _ in range(MAX_NESTING + 1):
            inner: list[Any] = []
            for item in level:
                if isinstance(item, list | tuple):
                    self.spend(len(item), node)
                    inner += item
                else:
                    self.spend(len(show(item)) // 8, node)
            if not (level := inner):
                return data
        raise JixpError(f"data nests more than {MAX_NESTING} deep", node.span)


def _bindable(node: Node) -> str:
    if not isinstance(node, Symbol) or node.name[0] in "#0123456789":
        raise JixpError(f"expected a name, got {quoted(node)}", node.span)
    if node.name in SPECIAL_FORMS:
        raise JixpError(f"`{node.name}` is a special form; choose another name", node.span)
    return node.name
