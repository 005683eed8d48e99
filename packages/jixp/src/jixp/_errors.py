"""The one exception, and how it points into a file."""

import difflib
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field

_CONTEXT = 70  # characters shown on each side of a fault in a very long line
_MAX_NOTES = 5


@dataclass(frozen=True, slots=True)
class Span:
    """Characters `start` to `end` of the text of a file."""

    file: str
    text: str = field(repr=False)
    start: int
    end: int
    line: int

    @property
    def column(self) -> int:
        return self.start - self.text.rfind("\n", 0, self.start)

    def report(self, label: str, message: str) -> str:
        """`file:line:column: label: message`, then the line with carets under the span."""
        before = self.text[self.start - self.column + 1 : self.start]
        rest = self.text[self.start :].partition("\n")[0]
        before = "..." + before[-_CONTEXT:] if len(before) > _CONTEXT else before
        rest = rest[:_CONTEXT] + "..." if len(rest) > _CONTEXT else rest
        indent = " " * display_width(printable(before))
        carets = "^" * max(1, display_width(printable(rest[: self.end - self.start].rstrip())))
        gutter = " " * len(str(self.line))
        return (
            f"{printable(self.file)}:{self.line}:{self.column}: {label}: {printable(message)}\n"
            f"  {self.line} | {printable(before + rest).rstrip()}\n"
            f"  {gutter} | {indent}{carets}"
        )


class JixpError(Exception):
    """A program, file or option that jixp cannot accept.

    It has a `message`, a `file`, and a `line` and `column` that count from 1. The last three are
    `None` when the fault has no place in a source.
    """

    def __init__(self, message: str, at: Span | None = None, *notes: tuple[str, Span]) -> None:
        self.message = message
        self.file = at.file if at else None
        self.line = at.line if at else None
        self.column = at.column if at else None
        self._at, self._notes = at, notes
        first = at.report("error", message) if at else message
        super().__init__("\n".join([first, *(span.report("note", n) for n, span in notes)]))

    def within(self, note: str, span: Span) -> "JixpError":
        """This error, with a note at `span` unless it already points there."""
        places = filter(None, (self._at, *(place for _, place in self._notes[-1:])))
        shown = [span.start <= place.start < span.end for place in places]
        if not shown or shown[0] or shown[-1] or len(self._notes) >= _MAX_NOTES:
            return self
        return JixpError(self.message, self._at, *self._notes, (note, span))


def printable(text: str) -> str:
    """`text` with nothing that would move the cursor or command a terminal."""
    spaced = text.replace("\t", "    ")
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in spaced)


def display_width(text: str) -> int:
    spacing = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)


def abridge(text: str, limit: int = 60) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """The end of a message about an unknown `word`: the nearest known one, if any is near."""
    spellings = {name.lower(): name for name in known}
    # Every `#:option` shares its prefix, which would make all of them look alike.
    cutoff = 0.7 if word.startswith("#:") else 0.6
    if near := difflib.get_close_matches(abridge(word).lower(), spellings, 1, cutoff):
        return f"; did you mean `{spellings[near[0]]}`?"
    return f"; {otherwise}" if otherwise else ""
