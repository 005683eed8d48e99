"""A list of C calls on one workspace, as `c/handler.c` runs it for each member of a batch."""

import ctypes
import enum
import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxility._base import digest
from jaxility.runtime._library import open_library
from jaxility.targets import companion_library

TARGET = "jaxility_script"
ALIGNMENT = 64
_ARGUMENTS = 5

_lock = threading.Lock()
_added: dict[int, NDArray[np.int64]] = {}
"""The handler reads these for as long as the process lives."""


class Role(enum.IntEnum):
    SETTER, STEP, GETTER = range(3)


class At(NamedTuple):
    """An address, in bytes from the start of the workspace or of a buffer."""

    base: int
    offset: int = 0

    @staticmethod
    def workspace(offset: int) -> "At":
        return At(1, offset)

    @staticmethod
    def buffer(index: int) -> "At":
        """The operands come first, and then the results."""
        return At(2 + index)

    def after(self, count: int) -> "At":
        return At(self.base, self.offset + count)


type Argument = At | int | None


class Call(NamedTuple):
    role: Role
    name: str
    address: int
    arguments: tuple[Argument, ...]
    setting: int = 0
    """Which one a setter is for. Once refused, it stays so until it is given again."""


@dataclass(frozen=True)
class Script:
    key: int
    """It names the calls, and not their addresses, so that XLA's cache serves the next process."""
    results: tuple[tuple[int, str | None], ...] = field(repr=False)
    """Each one's length and type. `None` stands for the caller's kind of float."""
    in_place: bool = field(repr=False)
    """Whether the first operand is the workspace, and becomes the first result."""


def script(
    library: str,
    calls: Sequence[Call],
    results: Sequence[tuple[int, str | None]],
    *,
    precision: str,
    workspace_size: int,
    settings: int = 1,
    start: int = 0,
    keeps_zero: bool = False,
    threaded: bool = True,
) -> Script:
    """`library` is a digest of the code that is called. The keywords are the C struct's fields."""
    sizes, flags = (np.dtype(precision).itemsize, workspace_size, settings), (keeps_zero, threaded)
    named = [(call.role, call.name, call.arguments, call.setting) for call in calls]
    key = int.from_bytes(digest(library, named, sizes, flags)[:8], signed=True)
    with _lock:
        if key not in _added:
            words = [word for call in calls for word in _words(call)]
            table = np.array([key, *sizes, start, *flags, len(calls), *words], np.int64)
            if not _handler().add_script(ctypes.c_void_p(table.ctypes.data)):
                raise MemoryError
            _added[key] = table
    return Script(key, tuple(results), in_place=not start)


def copying(to: At, source: At, count: int) -> Call:
    with _lock:
        return Call(Role.SETTER, "copy", address_of(_handler().copy_bytes), (to, source, count))


def address_of(function: object) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0  # type: ignore[arg-type]


def _words(call: Call) -> list[int]:
    padded = (*call.arguments, *[None] * (_ARGUMENTS - len(call.arguments)))
    pairs = (each if isinstance(each, At) else (0, each or 0) for each in padded)
    return [call.address, call.role, call.setting, *(word for pair in pairs for word in pair)]


@functools.cache
def _handler() -> ctypes.CDLL:
    """Compiled against the header of the XLA that is installed."""
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_bytes()
    source = resources.files("jaxility").joinpath("runtime/in_jax/c/handler.c").read_bytes()
    library = open_library(companion_library({"src/c_api.h": header, "src/handler.c": source}))
    library.add_script.restype = ctypes.c_bool
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(library.handle), platform="cpu")
    return library
