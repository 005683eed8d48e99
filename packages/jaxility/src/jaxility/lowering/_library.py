"""Which of JAX's own functions an equation belongs to."""

import os
from collections.abc import Iterator
from typing import Any

import jax

from jaxpr_core import Region, Site

_JAX = tuple(path + os.sep for path in jax.__path__)


def function_name(region: Region) -> str | None:
    """The name of the function traced into `region`, if it is JAX's and not a user's namesake."""
    name, _, place = str(region.body.jaxpr.debug_info.func_src_info).partition(" at ")
    return name.lstrip("_") if place.startswith(_JAX) else None


def enclosing_functions(site: Site) -> Iterator[str]:
    """JAX's jitted functions between `site` and the user's code, innermost first."""
    while site.parent and site.region:
        if site.parent.eqn.primitive.name in ("jit", "custom_jvp_call"):
            if not (name := function_name(site.region)):
                return
            yield name
        site = site.parent


def callers(site: Site | None) -> Iterator[str]:
    """All of JAX's functions between `site` and the user's code, jitted or not.

    A derivative rule goes by the name of its function.
    """
    if site:
        yield from enclosing_functions(site)
    while site:
        traceback = site.eqn.source_info.traceback
        frames: list[Any] = traceback.frames if traceback else []
        for frame in frames:
            if not frame.file_name.startswith(_JAX):
                break
            yield frame.function_name.lstrip("_").partition("_jvp")[0]
        site = site.parent
