"""The line of the user's code that made an equation."""

import functools
import os
import sys
import sysconfig
from collections.abc import Iterable
from typing import NamedTuple

from jax.extend.core import JaxprEqn

# A frame in one of these says how an operation was made, not where it was asked for.
_LIBRARIES = (
    *("jax", "jaxlib", "equinox", "flax", "jaxtyping", "optax", "opt_einsum"),
    *("jaxpr_core", "jaxility", "dextiny", "taxpr", "ironwood", "jixp"),
)


class Source(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @staticmethod
    def first(frames: Iterable[tuple[str, int, str]]) -> "Source | None":
        """The first `(file, line, function)` that is the user's and not a library's."""
        return next((Source(*frame) for frame in frames if not _is_library(frame[0])), None)


@functools.cache
def _is_library(file: str) -> bool:
    packages = (sys.modules.get(name) for name in _LIBRARIES)
    roots = tuple(path + os.sep for p in packages for path in getattr(p, "__path__", ()))
    standard = file.startswith(sysconfig.get_path("stdlib") + os.sep) and "-packages" not in file
    return standard or file.startswith((*roots, "<frozen "))


def source(eqn: JaxprEqn) -> Source | None:
    traceback = eqn.source_info.traceback
    if traceback is None:
        return None
    return Source.first((f.file_name, f.line_num, f.function_name) for f in traceback.frames)
