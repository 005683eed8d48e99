"""Taking dataclasses apart, putting them together, and making plain ones pytrees."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax.tree_util import GetAttrKey

from ironwood import _specs
from ironwood._specs import Bare, Record, Shape, Spec, Unreadable


def attributes(instance: Any) -> dict[str, Any]:
    """The fields that are set, and whatever else `__post_init__` stored."""
    cls = type(instance)
    names = [field.name for field in dataclasses.fields(cls) if hasattr(instance, field.name)]
    found = {name: getattr(instance, name) for name in names}
    for name in sorted(getattr(instance, "__dict__", {}).keys() - found.keys()):
        # A cached value belongs to the batch it was computed on, not to one case of it.
        cached = isinstance(getattr(cls, name, None), functools.cached_property)
        if not cached and name != "__orig_class__":
            found[name] = vars(instance)[name]
    return found


def assemble(cls: type, items: Iterable[tuple[str, Any]]) -> Any:
    """An instance made without `__init__`, so that `__post_init__` does not run a second time."""
    instance: Any = object.__new__(cls)
    for name, value in items:
        object.__setattr__(instance, name, value)
    return instance


@functools.lru_cache(maxsize=4096)
def marked_static(cls: type) -> frozenset[str]:
    """The fields declared static in the way of JAX and Equinox, or of Flax."""
    return frozenset(
        field.name
        for field in dataclasses.fields(cls)
        if field.metadata.get("static") or not field.metadata.get("pytree_node", True)
    )


def register_reachable(spec: Spec) -> bool:
    """Register the dataclasses that `spec` names; return whether all of it could be read."""
    complete = True
    for option in _specs.reachable(spec):
        complete &= not isinstance(option, Unreadable)
        if isinstance(option, Record):
            register(option.cls)
            if _array_fields(option.cls):
                _register_subclasses(option.cls)
    return complete


def _register_subclasses(cls: type) -> None:
    subclasses: list[type] = cls.__subclasses__()
    for subclass in subclasses:
        register(subclass)
        _register_subclasses(subclass)


def register(cls: type) -> None:
    """Make a dataclass a pytree, unless it is one."""
    if dataclasses.is_dataclass(cls) and not jax.tree_util.is_tree_node(cls):
        jax.tree_util.register_pytree_with_keys(cls, _flatten, functools.partial(_unflatten, cls))


def _array_fields(cls: type) -> frozenset[str]:
    return frozenset(name for name, spec in _specs.fields(cls).items() if _names_array(spec))


def _names_array(spec: Spec) -> bool:
    return any(isinstance(option, (Shape, Bare)) for option in _specs.reachable(spec))


_always_traced = functools.lru_cache(maxsize=4096)(_array_fields)
type _Layout = tuple[tuple[str, ...], tuple[Any, ...]]


def _flatten(instance: Any) -> tuple[list[tuple[GetAttrKey, Any]], _Layout]:
    cls: type = type(instance)
    traced, static = _always_traced(cls), marked_static(cls)
    children, constants = [], []
    for name, value in attributes(instance).items():
        if name in static or name not in traced:
            # Flattened, so that a list changed in place is not mistaken for the one `jit` saw.
            leaves, structure = _flatten_through_dataclasses(value)
            if name in static or all(map(_is_constant, leaves)):
                constants.append((name, structure, tuple(leaves), tuple(map(type, leaves))))
                continue
        children.append((GetAttrKey(name), value))
    return children, (tuple(key.name for key, _ in children), tuple(constants))


def _unflatten(cls: type, layout: _Layout, children: Iterable[Any]) -> Any:
    names, constants = layout
    static = [(name, structure.unflatten(leaves)) for name, structure, leaves, _ in constants]
    return assemble(cls, [*zip(names, children, strict=True), *static])


def _flatten_through_dataclasses(value: Any) -> tuple[list[Any], Any]:
    leaves, structure = jax.tree.flatten(value)
    for cls in {type(leaf) for leaf in leaves}:
        if dataclasses.is_dataclass(cls):
            register(cls)
            return _flatten_through_dataclasses(value)
    return leaves, structure


def _is_constant(leaf: Any) -> bool:
    """Neither an array, nor one of the stand-ins that JAX puts in an array's place."""
    if isinstance(leaf, (jax.Array, np.ndarray)) or type(leaf) is object:
        return False
    return callable(leaf) or type(leaf).__module__.partition(".")[0] not in ("jax", "jaxlib")
