"""Opens a container by one level, and closes it around other children."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from ironwood import _dataclasses


class Node(NamedTuple):
    children: list[tuple[Any, str, Any]]
    """Each child's key or attribute name, its step in a path, and the child."""
    close: Callable[[list[Any]], Any]
    static: Any = None
    """What it holds besides its children."""


def open_node(value: Any) -> Node | None:
    """One level of a container, or None for anything else."""
    cls = type(value)
    if dataclasses.is_dataclass(cls):
        items = _dataclasses.attributes(value)
        static, identities = [], {}
        for name in _dataclasses.static_fields(value):
            if name in items:
                identities[name] = id(items[name])
                static.append((name, items.pop(name)))
        return Node(
            [(name, "." + name, child) for name, child in items.items()],
            lambda new: _dataclasses.assemble(cls, [*zip(items, new, strict=True), *static]),
            identities,
        )
    if cls is dict:  # JAX would sort the keys
        children = [(key, f"[{key!r}]", child) for key, child in value.items()]
        keys = list(value)
        return Node(children, lambda new: dict(zip(keys, new, strict=True)))
    if value is None or not jax.tree_util.is_tree_node(cls):
        return None
    pairs, structure = _dataclasses.one_level(value)
    return Node(
        [(getattr(k, "name", getattr(k, "key", None)), str(k), child) for (k,), child in pairs],
        structure.unflatten,
        structure,
    )


def is_array(value: Any) -> bool:
    if isinstance(value, (jax.Array, jax.ShapeDtypeStruct)):
        return True
    return (
        isinstance(value, np.ndarray) and value.dtype.kind not in "OSUTMm" and not value.dtype.names
    )


def hides_arrays(value: Any) -> bool:
    """Whether an object that cannot be opened has arrays for attributes."""
    return any(map(is_array, getattr(value, "__dict__", {}).values()))


def records_trace(value: Any) -> bool:
    """Whether it is the part of an NNX module that says under which trace that was made."""
    return type(value).__name__ == "PytreeState" and type(value).__module__.startswith("flax.")
