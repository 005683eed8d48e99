"""Python text as ruff would format it, at any line length from its default up."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jixp._errors import display_width

WIDTH = 88


def bracketed(opening: str, items: Sequence[str], closing: str, room: int = WIDTH - 4) -> list[str]:
    """One line if it fits; else an item a line, which the last comma makes ruff keep."""
    line = f"{opening}{', '.join(items)}{closing}"
    if display_width(line) <= room:
        return [line]
    return [opening, *(f"    {item}," for item in items), closing]


class Nest(NamedTuple):
    """Items between brackets."""

    opening: str
    items: Sequence["str | Nest"]
    closing: str

    def __str__(self) -> str:
        return f"{self.opening}{', '.join(map(str, self.items))}{self.closing}"


def nested(start: str, value: str | Nest, end: str = "", room: int = WIDTH - 4) -> list[str]:
    """Like `bracketed`, at every level."""
    line = f"{start}{value}{end}"
    if isinstance(value, str) or display_width(line) <= room:
        return [line]
    items = (line for item in value.items for line in nested("", item, ",", room - 4))
    return [start + value.opening, *indented(items), value.closing + end]


def keyed(key: str, value: str | Nest) -> str | Nest:
    """An entry of a dict."""
    if isinstance(value, str):
        return f'"{key}": {value}'
    return value._replace(opening=f'"{key}": {value.opening}')


def collection(keys: Sequence[int | str], values: Sequence[str | Nest]) -> Nest:
    """A dict if the keys are names, and a list if they are places."""
    if keys and isinstance(keys[0], str):
        return Nest("{", [keyed(str(k), v) for k, v in zip(keys, values, strict=True)], "}")
    return Nest("[", values, "]")


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


def function(name: str, arguments: Sequence[str], body: Sequence[str], doc: str | None) -> str:
    lines = [f'"""{textwrap.shorten(doc, WIDTH - 10, placeholder=" ...")}"""'] if doc else []
    for line in body:
        lines += [""] * (line.startswith("def ") and bool(lines)) + [line]
    signature = bracketed(f"def {name}(", arguments, "):", WIDTH)
    return "\n".join([*signature, *indented(lines)])


def literal(value: float) -> str:
    return repr(value).replace("e+", "e")


def export_order(name: str) -> tuple[int, list[tuple[str, int, str]]]:
    """Ruff's order for `__all__`: constants, classes, the rest; digits count as numbers."""
    category = 0 if name.isupper() and len(name) > 1 else 1 if name[0].isupper() else 2
    pieces = [
        # A run with a leading zero compares digit by digit, as a fraction would.
        (other, 0, "") if other else ("0", 0 if digits[0] == "0" else len(digits), digits)
        for digits, other in re.findall("([0-9]+)|(.)", name)
    ]
    return category, pieces
