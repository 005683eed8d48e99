"""A flight recorder's bytes, as `_codegen/c/recorder/recorder.h` lays them out."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxility._base import JaxilityError
from jaxility._codegen import ABOUT, CHECKPOINT, NAMES
from jaxility.runtime._library import STATUSES

FORMAT_VERSION = 1
LONGEST_HEAD = 2**16
_MARK = b"\x89JXR\r\n\x1a\n"
_HEAD, _ABOUT = struct.Struct("<HHI"), struct.Struct("<3I64s64s64s")
_NOTHING, _NUMBER, _VALUES, _ROOM = range(4)


class Room(NamedTuple):
    """An array that the call was to write."""

    size: int


class Entry(NamedTuple):
    kind: int
    status: int
    content: memoryview

    @property
    def refused(self) -> bool:
        return self.status >= STATUSES.index("bad_argument")

    def arguments(self, precision: str) -> list[int | NDArray[Any] | Room | None]:
        found, at = list[int | NDArray[Any] | Room | None](), 0
        while at < len(self.content):
            count, form = divmod(struct.unpack_from("<I", self.content, at)[0], 4)
            at += 4
            if form == _NUMBER:
                found += struct.unpack_from("<i", self.content, at)
                at += 4
            elif form == _VALUES:
                found.append(values := np.frombuffer(self.content, precision, count, at).copy())
                at += values.nbytes
            else:
                found.append(Room(count) if form == _ROOM else None)
        return found


class Slot(NamedTuple):
    first_step: int
    follows_on: bool
    """Whether the slot before it has every call that led here."""
    checkpoint: bytes
    entries: list[Entry]


class About(NamedTuple):
    enum_size: int
    layout: int
    """The sizes of the types in a checkpoint, summed."""
    name: str
    code: str
    """A digest of the controller's C."""
    sources: str
    """The manifest's link of that name, or empty if the user compiled it."""


@dataclass(frozen=True, eq=False)
class Recording:
    about: About
    slots: list[Slot]
    """The oldest first."""
    whole: bool


def read_about(data: bytes, what: str) -> tuple[About, int, int]:
    """With where the slots start, and where they should end."""
    mark = data.find(_MARK, 0, LONGEST_HEAD)  # a capture of a serial line may start with text
    if mark < 0 and not _MARK.startswith(data):
        raise JaxilityError(
            f"{what} was changed as if it were text. Copy it from the machine again, as binary."
            if b"JXR" in data[:LONGEST_HEAD].replace(b"\0", b"")
            else f"{what} is not a recording: those come from NAME_get_recording or the runner"
        )
    start = mark + len(_MARK) + 4
    version = int.from_bytes(data[start - 4 : start], "little")
    if len(data) >= start and version != FORMAT_VERSION:
        raise JaxilityError(
            f"{what} has format version {version}, and this jaxility reads {FORMAT_VERSION}. "
            "Upgrade jaxility."
        )
    entry = _entry_at(data, start)
    if entry is None or entry.kind != ABOUT or len(entry.content) != _ABOUT.size:
        raise JaxilityError(f"{what} is cut off or damaged before it names its build")
    words, enum_size, layout, *texts = _ABOUT.unpack(entry.content)
    name, code, sources = (text.rstrip(b"\0").decode(errors="replace") for text in texts)
    start += _length(entry)
    return About(enum_size, layout, name, code, sources), start, start + 4 * words


def read_recording(data: bytes, checkpoint_size: int, what: str) -> Recording:
    """Every entry that is whole, and that a whole checkpoint leads to."""
    about, at, end = read_about(data, what)
    opening = _HEAD.pack(CHECKPOINT, 0, 3 + checkpoint_size // 4)
    slots, missing = list[Slot](), end - at
    while (at := data.find(opening, at, end)) >= 0:
        start = at
        for entry in _entries_from(data, at, end):
            if entry.kind == CHECKPOINT:
                step, unnoted = struct.unpack_from("<QI", entry.content)
                slots.append(Slot(step, at > start and not unnoted, bytes(entry.content[12:]), []))
            else:
                slots[-1].entries.append(entry)
            at += _length(entry)
        missing -= at - start
        at += 1
    if len(data) > end and _MARK in data[end:]:
        raise JaxilityError(f"{what} holds several recordings; keep each in a file of its own")
    return Recording(about, sorted(slots, key=lambda slot: slot.first_step), missing == 0)


def _entries_from(data: bytes, at: int, end: int) -> Iterator[Entry]:
    while at < end and (entry := _entry_at(data, at)):
        yield entry
        at += _length(entry)


def _entry_at(data: bytes, at: int) -> Entry | None:
    if at + _HEAD.size > len(data):
        return None
    kind, status, length = _HEAD.unpack_from(data, at)
    count = 2 + length
    if kind >= len(NAMES) or at + 4 * (count + 1) > len(data):
        return None
    words = np.frombuffer(data, "<u4", count + 1, at)
    weights = np.arange(2 * count + 1, 1, -2, dtype=np.uint32)
    if (2 * count + 1 + int(words[:-1] @ weights)) % 2**32 != words[-1]:
        return None
    return Entry(kind, status, memoryview(data)[at + _HEAD.size : at + 4 * count])


def _length(entry: Entry) -> int:
    return _HEAD.size + len(entry.content) + 4
