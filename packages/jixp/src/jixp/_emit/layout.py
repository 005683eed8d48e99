"""Python text as ruff would format it, at any line length from its default up."""

import re
import textwrap
from collections.abc import Sequence

from jixp._errors import display_width

WIDTH = 88


def bracketed(opening: str, items: Sequence[str], closing: str, room: int = WIDTH - 4) -> list[str]:
    """One line if it fits; else an item a line, which the last comma makes ruff keep."""
    line = f"{opening}{', '.join(items)}{closing}"
    if display_width(line) <= room:
        return [line]
    return [opening, *(f"    {item}," for item in items), closing]


def function(signature: str, body: Sequence[str], doc: str | None = None) -> str:
    head = [f'"""{textwrap.shorten(doc, WIDTH - 10, placeholder=" ...")}"""'] if doc else []
    return f"def {signature}:\n" + textwrap.indent("\n".join([*head, *body]), "    ")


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
