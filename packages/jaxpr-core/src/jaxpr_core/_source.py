"""The line of the user's code that made an equation."""

import functools
import os
import sys
import sysconfig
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
    for frame in traceback.frames:
        if not _is_library(frame.file_name):
            return Source(frame.file_name, frame.line_num, frame.function_name)
    return None
