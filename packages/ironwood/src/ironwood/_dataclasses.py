"""Taking dataclasses apart, putting them together, and making plain ones pytrees."""

import dataclasses
import functools
import operator
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import GetAttrKey

from ironwood import _specs
from ironwood._specs import Bare, Each, Free, Plain, Record, Row, Shape, Spec, Unreadable

type _Layout = tuple[tuple[str, ...], tuple[Any, ...]]
"""The names of the traced attributes, and the static ones with their values."""

_ours: set[type] = set()
"""The classes that we registered."""
_stand_ins: dict[int, tuple[weakref.ref[Any], frozenset[str]]] = {}
"""For each living instance that JAX filled with stand-ins, the attributes that hold them."""


def attributes(instance: Any) -> dict[str, Any]:
    """The fields that are set, and whatever else `__post_init__` stored."""
    cls: type = type(instance)
    names = _names(cls)
    if tuple(getattr(instance, "__dict__", [None])) == names:  # as nearly every instance is
        return {name: getattr(instance, name) for name in names}
    found = {name: getattr(instance, name) for name in names if hasattr(instance, name)}
    for name in sorted(getattr(instance, "__dict__", {}).keys() - found.keys()):
        # A cached value belongs to the batch it was computed on, not to one case of it.
        cached = isinstance(getattr(cls, name, None), functools.cached_property)
        if not cached and name != "__orig_class__":
            found[name] = vars(instance)[name]
    return found


@functools.lru_cache(maxsize=4096)
def _names(cls: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(cls))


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


def static_fields(instance: Any) -> frozenset[str]:
    """Those, and the ones that its class's own flattening leaves out, as MJX's does."""
    cls: type = type(instance)
    if cls in _ours or not jax.tree_util.is_tree_node(cls):
        return marked_static(cls)
    keys = [key for (key,), _ in one_level(instance)[0]]
    if not all(isinstance(key, GetAttrKey) for key in keys):
        return marked_static(cls)
    return frozenset(_names(cls)).difference(key.name for key in keys)


def one_level(node: Any) -> tuple[list[tuple[Any, Any]], Any]:
    """The children of a pytree, with their paths, and its structure down to them."""
    root = iter([False])  # only the first value that JAX asks about is opened
    return jax.tree.flatten_with_path(node, is_leaf=lambda _: next(root, True))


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
    if not dataclasses.is_dataclass(cls) or jax.tree_util.is_tree_node(cls):
        return
    _ours.add(cls)
    unflatten = functools.partial(_unflatten, cls)
    jax.tree_util.register_pytree_with_keys(cls, _flatten_with_keys, unflatten, _flattener(cls))


def _flattener(cls: type) -> Callable[[Any], tuple[Iterable[Any], _Layout]]:
    """`jit` flattens on every call, so a class that holds only arrays gets a short cut."""
    names = _names(cls)
    if len(names) < 2 or _array_fields(cls) - marked_static(cls) != set(names):
        return _flatten
    values, expected, layout = operator.attrgetter(*names), set(names), (names, ())

    def flatten(instance: Any) -> tuple[Iterable[Any], _Layout]:
        if getattr(instance, "__dict__", {}).keys() == expected:
            return values(instance), layout
        return _flatten(instance)

    return flatten


def _array_fields(cls: type) -> frozenset[str]:
    return frozenset(name for name, spec in _specs.fields(cls).items() if _names_array(spec))


def _names_array(spec: Spec) -> bool:
    return any(isinstance(option, (Shape, Bare)) for option in _specs.reachable(spec))


class _Fields(NamedTuple):
    """How the annotations sort a class's fields. Others go by their value."""

    traced: frozenset[str]
    static: frozenset[str]
    real: frozenset[str]
    """These allow a float among other things, so an int there may be meant for one."""
    open: frozenset[str]
    """These allow anything."""


@functools.lru_cache(maxsize=4096)
def _sorted_fields(cls: type) -> _Fields:
    def where(test: Callable[[Spec], bool]) -> frozenset[str]:
        names = (name for name, spec in _specs.fields(cls).items() if test(spec))
        return frozenset(names) - marked_static(cls)

    def allows_real(spec: Spec) -> bool:
        options = _specs.options(spec)
        inside = () if any(isinstance(o, Record) for o in options) else _specs.reachable(spec)
        return not {Plain(float), Plain(complex)}.isdisjoint([*options, *inside])

    return _Fields(
        traced=where(_names_array) | where(_names_real),
        static=marked_static(cls),
        real=where(allows_real),
        open=where(lambda spec: any(isinstance(o, Free) for o in _specs.options(spec))),
    )


def _names_real(spec: Spec) -> bool:
    """`gravity: float = 10` holds an int, but has a gradient. So has a container of floats."""
    items = {option for option in _specs.reachable(spec) if not isinstance(option, (Each, Row))}
    return items - {Plain(type(None))} in ({Plain(float)}, {Plain(complex)})


def _flatten(instance: Any) -> tuple[Iterable[Any], _Layout]:
    cls: type = type(instance)
    fields, children, constants = _sorted_fields(cls), attributes(instance), []
    filled = _stand_ins.get(id(instance), (None, frozenset()))[1]
    for name in sorted(children.keys() - fields.traced - filled):
        # Flattened, so that a list changed in place is not mistaken for the one `jit` saw.
        leaves, structure = _flatten_through_dataclasses(children[name])
        kinds = set(map(type, leaves))
        is_number = (kinds == {int} and name in fields.real) or (
            type(children[name]) is int and name in fields.open
        )
        # Without weak references, bools are all that shows an instance to be a mask.
        is_mask = kinds == {bool} and name in fields.real | fields.open and not _is_weak(cls)
        if name in fields.static or (_are_constants(leaves) and not (is_number or is_mask)):
            constants.append((name, structure, tuple(leaves), tuple(map(type, leaves))))
            del children[name]
    return children.values(), (tuple(children), tuple(constants))


def _flatten_with_keys(instance: Any) -> tuple[list[tuple[GetAttrKey, Any]], _Layout]:
    children, layout = _flatten(instance)
    return list(zip(map(GetAttrKey, layout[0]), children, strict=True)), layout


def _unflatten(cls: type, layout: _Layout, children: Iterable[Any]) -> Any:
    names, constants = layout
    static = [(name, structure.unflatten(leaves)) for name, structure, leaves, _ in constants]
    traced = dict(zip(names, children, strict=True))
    instance = assemble(cls, [*traced.items(), *static])
    # A tree of bools or axes must flatten as the tree that it describes, though they look static.
    by_value = traced.keys() - _sorted_fields(cls).traced
    filled = frozenset(name for name in by_value if _are_constants(jax.tree.leaves(traced[name])))
    if filled and _is_weak(cls):
        forget = functools.partial(_stand_ins.pop, id(instance))
        _stand_ins[id(instance)] = weakref.ref(instance, forget), filled
    return instance


def _is_weak(cls: type) -> bool:
    return hasattr(cls, "__weakref__")


def _are_constants(leaves: list[Any]) -> bool:
    return bool(leaves) and all(map(_is_constant, leaves))


def _flatten_through_dataclasses(value: Any) -> tuple[list[Any], Any]:
    leaves, structure = jax.tree.flatten(value)
    for cls in {type(leaf) for leaf in leaves}:
        if dataclasses.is_dataclass(cls):
            register(cls)
            return _flatten_through_dataclasses(value)
    return leaves, structure


def _is_constant(leaf: Any) -> bool:
    """Neither differentiable, nor one of the stand-ins that JAX puts in an array's place.

    A gradient has its argument's structure, and so would repeat a static float as if it were one.
    """
    if (
        isinstance(leaf, (jax.Array, np.ndarray, np.inexact, float, complex))
        or type(leaf) is object
    ):
        return False
    return callable(leaf) or type(leaf).__module__.partition(".")[0] not in ("jax", "jaxlib")
