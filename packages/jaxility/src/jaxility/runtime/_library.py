"""One instance of a controller's C interface, through ctypes."""

import ctypes
import functools
import hashlib
import os
import tempfile
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxility._base import JaxilityError, cache_folder, reporting

ABI_VERSION = 2
ALL_STAGES = -1
STATUSES = (
    *("ok", "max_iterations", "infeasible", "violated", "invalid_state", "diverged"),
    *("factorisation_failed", "qp_failed", "bad_argument", "not_initialised"),
)
SOLVED = ("ok", "max_iterations")
"""The statuses that do not fail a closed loop."""
REASONS = (
    *("accepted", "invalid_state", "controller_failed", "stale", "non_finite", "state_outside"),
    *("input_outside", "deviation", "next_state_outside", "constraint", "recovering"),
)
_ALIGNMENT = 64

type Argument = int | bytes | NDArray[Any] | None
"""Arrays are contiguous. One that C only reads is quicker to pass as its bytes."""

_loaded: dict[bytes, ctypes.CDLL] = {}


def open_library(binary: bytes) -> ctypes.CDLL:
    """Load these very bytes. `dlopen` caches by path, so each binary gets a path never reused."""
    if binary not in _loaded:
        # Not the system's temporary folder, which is often mounted without the right to execute.
        with reporting("load the controller"):
            cache_folder().mkdir(parents=True, exist_ok=True)
            unique = f"{os.urandom(8).hex()}-"
            with tempfile.NamedTemporaryFile(prefix=unique, dir=cache_folder()) as file:
                file.write(binary)
                file.flush()
                _loaded[binary] = ctypes.CDLL(file.name)
    return _loaded[binary]


def _destroy(function: Any, workspace: Any, memory: object) -> None:
    """`memory` is an argument so that it outlives this call."""
    function(workspace)


class Instance:
    def __init__(self, libraries: Sequence[bytes], prefix: str, source_hash: str) -> None:
        """The controller is the last of `libraries`, and finds the others already loaded."""
        self._library = [open_library(binary) for binary in libraries][-1]
        self.libraries, self._prefix = libraries, prefix
        self._functions: dict[str, Any] = {}
        self.version = version = self._function("abi_version")()
        if not 1 <= version <= ABI_VERSION:
            raise JaxilityError(
                f"the controller has ABI version {version}, and this jaxility knows up to "
                f"{ABI_VERSION}. Upgrade jaxility."
            )
        reported = self._function("source_hash", ctypes.c_char_p)().decode()
        if reported != source_hash:
            raise JaxilityError(f"the binary is from sources {reported!r}, not {source_hash!r}")
        self._size = size = self._function("workspace_size", ctypes.c_size_t)()
        self._memory = ctypes.create_string_buffer(size + _ALIGNMENT)
        start = ctypes.addressof(self._memory)
        self._workspace = ctypes.c_void_p(start + -start % _ALIGNMENT)
        self.call("init")
        weakref.finalize(self, _destroy, self._function("destroy"), self._workspace, self._memory)

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.libraries[-1]).hexdigest()

    def contents(self, size: int | None = None) -> bytes:
        """The workspace, or its start. Unless a back end uses the heap, this is the controller."""
        return ctypes.string_at(self._workspace, size or self._size)

    def restore(self, contents: bytes) -> None:
        ctypes.memmove(self._workspace, contents, min(len(contents), self._size))

    def recording(self) -> bytes:
        whole, size = bytearray(), ctypes.c_size_t()
        part = ctypes.create_string_buffer(2**20)
        get, room = self.bind("get_recording"), ctypes.c_size_t(len(part))
        while not get(ctypes.c_size_t(len(whole)), part, room, ctypes.byref(size)) and size.value:
            whole += ctypes.string_at(part, size.value)
        return bytes(whole)

    def address(self, name: str) -> int:
        """Of the function itself, and not of a flight recorder's wrapper."""
        if hasattr(self._library, f"{self._prefix}_unrecorded_{name}"):
            name = f"unrecorded_{name}"
        return ctypes.cast(self._function(name), ctypes.c_void_p).value or 0

    def call(self, name: str, *arguments: Argument) -> str:
        """Call a function on the workspace. Returns its status."""
        status = self.attempt(name, *arguments)
        return status if status == "ok" else self.accepted(name, status)

    def attempt(self, name: str, *arguments: Argument) -> str:
        """The same, and a refusal is only another status."""
        function = self._functions.get(name) or self._function(name)
        status: str = STATUSES[function(self._workspace, *_passed(arguments))]
        return status

    def bind(self, name: str, *arguments: Argument) -> Callable[..., int]:
        """For what is called often. The caller keeps the arrays alive, passes any further
        arguments as ctypes takes them, and gets the status as a number."""
        return functools.partial(self._function(name), self._workspace, *_passed(arguments))

    def accepted(self, name: str, status: str) -> str:
        if status in ("bad_argument", "not_initialised"):
            raise JaxilityError(f"{self._prefix}_{name} refused its arguments: {status}")
        return status

    def _function(self, name: str, result: Any = ctypes.c_int) -> Any:
        if name not in self._functions:
            function = getattr(self._library, f"{self._prefix}_{name}", None)
            if function is None and not hasattr(self._library, f"{self._prefix}_step"):
                raise JaxilityError(f"this build is an estimator alone, so it has no {name}")
            if function is None:
                raise JaxilityError(
                    f"this build is too old to have {self._prefix}_{name}; build it again"
                )
            function.restype, self._functions[name] = result, function
        return self._functions[name]


def pointer(array: NDArray[Any]) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


def _passed(arguments: Sequence[Argument]) -> list[object]:
    return [pointer(given) if isinstance(given, np.ndarray) else given for given in arguments]
