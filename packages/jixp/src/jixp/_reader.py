"""Text to syntax trees that remember where they came from."""

import math
import re
import unicodedata
from dataclasses import dataclass
from typing import Any

from jixp._errors import JixpError, Span, abridge

MAX_NESTING = 100
MAX_DIGITS = 4000

# Editors and web pages leave byte order marks, zero-width spaces and Ctrl-Z between tokens.
_BLANK = r"\s\ufeff\u200b\x1a"
_TOKEN = re.compile(rf"(?P<skip>[{_BLANK}]+|;[^\n]*)|[()\[\]']|[^{_BLANK}()\[\]';]+")
_INTEGER = re.compile(r"[+-]?[0-9]+")
_FLOAT = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_CLOSER = {"(": ")", "[": "]"}
_HINTS = {
    ",": "; separate items with spaces",
    '"': "; jixp has no strings",
    "\x1b": "; remove the terminal's colour codes",
}


@dataclass(frozen=True, slots=True)
class Number:
    value: int | float
    span: Span


@dataclass(frozen=True, slots=True)
class Symbol:
    name: str
    span: Span


@dataclass(frozen=True, slots=True)
class Form:
    """`(...)`"""

    items: tuple["Node", ...]
    span: Span

    @property
    def head(self) -> str | None:
        return self.items[0].name if self.items and isinstance(self.items[0], Symbol) else None


@dataclass(frozen=True, slots=True)
class Vector:
    """`[...]`"""

    items: tuple["Node", ...]
    span: Span


type Node = Number | Symbol | Form | Vector


def parse(text: str, name: str = "<string>") -> list[Any]:
    """Each expression of `text` as data: forms are lists, `[...]` tuples and symbols strings."""
    return [as_data(node) for node in read(text, name)]


def as_data(node: Node) -> Any:
    match node:
        case Number():
            return node.value
        case Symbol():
            return node.name
        case Form():
            return [as_data(item) for item in node.items]
        case Vector():
            return tuple(as_data(item) for item in node.items)


def spelling(node: Node) -> str:
    return node.span.text[node.span.start : node.span.end]


def quoted(node: Node) -> str:
    """`node` as its author wrote it, on one line, for a message."""
    return f"`{abridge(' '.join(spelling(node).split()))}`"


def read(text: str, file: str) -> list[Node]:
    text = unicodedata.normalize("NFC", re.sub(r"\r+\n|\r", "\n", text).lstrip("\ufeff"))
    items: list[Node] = []
    pending: list[tuple[str, Span, list[Node]]] = []  # an opener, and the items of its parent
    line = 1
    for match in _TOKEN.finditer(text):
        token = match[0]
        if match["skip"]:
            line += token.count("\n")
            continue
        span = Span(file, text, match.start(), match.end(), line)
        if token in ("(", "[", "'"):
            if len(pending) == MAX_NESTING:
                raise JixpError(f"brackets nest more than {MAX_NESTING} deep", span)
            pending.append((token, span, items))
            items = []
            continue
        if token in (")", "]"):
            if not pending:
                raise JixpError(f"this `{token}` closes nothing", span)
            opener, start, parent = pending.pop()
            _check_closer(opener, start, token, span)
            kind = Form if token == ")" else Vector
            node: Node = kind(tuple(items), _through(start, span))
            items = parent
        else:
            node = _atom(token, span)
        while pending and pending[-1][0] == "'":
            _, start, items = pending.pop()
            node = Form((Symbol("quote", start), node), _through(start, span))
        items.append(node)
    if pending:
        opener, start, _ = pending[-1]
        _check_closer(opener, start, None, start)
    return items


def _through(first: Span, last: Span) -> Span:
    return Span(first.file, first.text, first.start, last.end, first.line)


def _check_closer(opener: str, start: Span, closer: str | None, end: Span) -> None:
    if opener == "'":
        raise JixpError("nothing follows this quote", start)
    if closer is None:
        raise JixpError(f"this `{opener}` is never closed; add a `{_CLOSER[opener]}`", start)
    if closer != _CLOSER[opener]:
        raise JixpError(
            f"expected `{_CLOSER[opener]}`, got `{closer}`", end, (f"`{opener}` opens here", start)
        )


def _atom(token: str, span: Span) -> Number | Symbol:
    if len(token) > MAX_DIGITS:
        raise JixpError(f"a number or name has at most {MAX_DIGITS} characters", span)
    if _INTEGER.fullmatch(token):
        return Number(int(token), span)
    if _FLOAT.fullmatch(token):
        if math.isinf(float(token)):
            raise JixpError(f"{abridge(token)} is too large for a float", span)
        return Number(float(token), span)
    for offset, character in enumerate(token):
        if character in '",{}`' or not character.isprintable():
            at = span.start + offset
            raise JixpError(
                f"unexpected character {character!r}{_HINTS.get(character, '')}",
                Span(span.file, span.text, at, at + 1, span.line),
            )
    return Symbol(token, span)
