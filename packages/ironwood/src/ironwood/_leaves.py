"""Walks a value beside its annotation, to find the arrays and the annotation of each."""

import dataclasses
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from ironwood import _dataclasses, _returned, _specs
from ironwood._errors import IronwoodError
from ironwood._nodes import Node, hides_arrays, is_array
from ironwood._outline import Outline, Part
from ironwood._specs import (
    FREE,
    Bare,
    Each,
    Either,
    Free,
    Plain,
    Record,
    Row,
    Shape,
    Spec,
    Tree,
    Undefined,
    Unreadable,
    within,
)

_NUMBERS = (bool, int, float, complex, np.number, np.bool_)


@dataclass(slots=True)
class Leaf:
    path: str
    place: int
    """Where it is in its outline."""
    shape: tuple[int, ...]
    dtype: Any
    returned: _returned.Batch | None
    options: list[Spec]
    kept_by: type | None = None
    """The batched dataclass or NamedTuple around it, in which a shared leaf stays shared."""


@dataclass(frozen=True, slots=True)
class Container:
    path: str
    place: int
    value: Any
    leaves: range
    """The positions of the arrays inside it."""


class Walk:
    """Collects the arrays of arguments or, with `result`, of what the body returned."""

    def __init__(self, outline: Outline, *, result: bool = False) -> None:
        self.leaves: list[Leaf] = []
        self.static: list[int] = []
        self.containers: list[Container] = []
        """Each comes after those that it holds."""
        self.lasts = True
        """Whether any outline with the same key would give the same, now and later."""
        self._outline, self._result = outline, result

    def visit(self, place: int, spec: Spec, around: tuple[Any, ...] = ()) -> None:
        """`around` holds the containers that lead to `place`."""
        part, options = self._outline.parts[place], _specs.options(spec)
        path, value = part.path, part.value
        if is_array(value) or self._stands_for_array(value, options, around):
            self._leaf(place, options)
        elif part.node:
            self._node(place, part, options, around)
        else:
            if not isinstance(value, _NUMBERS):
                _require_nothing_to_map(path, value, options)
            self.static.append(place)
        if any(isinstance(option, (Unreadable, Undefined)) for option in options):
            self.lasts = False  # the missing name may yet be defined

    def _stands_for_array(self, value: Any, options: list[Spec], around: tuple[Any, ...]) -> bool:
        if not isinstance(value, _NUMBERS):
            return False
        if options[0].splits:  # to be refused: a seed would be the same for every case
            return True
        in_record = any(_specs.is_record(type(container)) for container in around)
        # A state's `time=0` is each case's own, as under `vmap`. A model's numbers are settings.
        if self._result and in_record and options[0].mapped and not any(map(_is_model, around)):
            return True
        if any(isinstance(option, Plain) and isinstance(value, option.cls) for option in options):
            return False
        if any(isinstance(option, (Shape, Bare)) for option in options):
            return True
        return self._result and not in_record and not any(isinstance(o, Plain) for o in options)

    def _leaf(self, place: int, options: list[Spec]) -> None:
        part = self._outline.parts[place]
        _require_readable(part.path, options)
        if not any(isinstance(option, (Shape, Bare, Free, Plain)) for option in options):
            raise _mismatch(part.path, part.value, options)
        array = self._outline.array(place)
        returned = _returned.batch_of(array)
        self.leaves.append(Leaf(part.path, place, array.shape, array.dtype, returned, options))

    def _node(self, place: int, part: Part, options: list[Spec], around: tuple[Any, ...]) -> None:
        path, value, node = part.path, part.value, part.node
        assert node is not None
        cls: type = type(value)
        record = _specs.is_record(cls)
        fitting = _fitting(options, value, len(node.children))
        if not fitting and any(isinstance(option, Shape) for option in options) and not record:
            raise _mismatch(path, value, options)
        first, batched = len(self.leaves), False
        for index, (key, _, _) in enumerate(node.children):
            specs = [
                _child(option, value, index, key)
                for option in fitting or [within(options[0], FREE)]
            ]
            spec = specs[0] if len(specs) == 1 else Either(tuple(dict.fromkeys(specs)))
            batched = batched or (record and self._result and _specs.declares_batch(spec))
            self.visit(part.children[index], spec, (*around, value))
        found = self.leaves[first:]
        self.containers.append(Container(path, place, value, range(first, len(self.leaves))))
        if not found:
            return
        # A record describes itself, unless the annotation that we cannot read adds an axis.
        _require_readable(path, [o for o in options if not record or "Extend" in _text(o)])
        if not fitting and not all(isinstance(option, (Plain, Unreadable)) for option in options):
            raise _mismatch(path, value, options)
        if record:
            _dataclasses.register(cls)
            if not self._result:
                _require_same_batch(value, fitting, path)
            if not self._result and not options[0].mapped and any(map(_has_prefix, found)):
                _require_declared(value, node, path)
            if batched or (self._result and any(map(_has_prefix, found))):
                for leaf in found:
                    leaf.kept_by = leaf.kept_by or cls


def _is_model(container: Any) -> bool:
    packages = (cls.__module__.partition(".")[0] for cls in type(container).__mro__)
    return callable(container) or "equinox" in packages


def _fitting(options: list[Spec], value: Any, length: int) -> list[Spec]:
    """The options that describe a container, leaving out vague ones if there is an exact one."""
    record, mapping = _specs.is_record(type(value)), isinstance(value, Mapping)
    exact: list[Spec] = []
    vague: list[Spec] = []
    for option in options:
        match option:
            case Record(cls) if typing.is_typeddict(cls):
                exact += [option] * mapping
            case Record(cls):
                if isinstance(value, cls):
                    exact.append(option)
                elif record and _can_stand_in(type(value), option):
                    vague.append(option)
            case Each(keyed=keyed) if keyed == mapping:
                exact.append(option)
            case Row(items) if isinstance(value, (tuple, list)) and len(items) == length:
                exact.append(option)
            case Free() | Bare() | Tree():
                vague.append(option)
    return exact or vague


def _can_stand_in(cls: type, annotated: Record) -> bool:
    """A record is read by its own annotations, so one with no batch would lose the expected one."""
    return (
        bool(annotated.mapped)
        or _specs.declares_batch(Record(cls))
        or not _specs.declares_batch(annotated)
    )


def _child(option: Spec, parent: Any, index: int, key: Any) -> Spec:
    cls: type = type(parent)
    given: Spec | None = None
    args: tuple[Spec, ...] = ()
    match option:
        case Each(item):
            given = item
        case Row(items):
            given = items[index]
        case Tree(leaf):
            given = Tree(leaf)
        case Record() if typing.is_typeddict(option.cls):
            given = _specs.fields(option.cls, option.args).get(key)
        case Record() if option.cls is cls:
            args = option.args
        case Record() if option.args and isinstance(parent, option.cls):
            given = _specs.fields(option.cls, option.args).get(key)
    own = _specs.fields(cls, args).get(key) if isinstance(key, str) else None
    return within(option, Either((own, given)) if own and given else own or given or FREE)


def _has_prefix(leaf: Leaf) -> bool:
    return any(map(_specs.marks_batch, leaf.options))


def _require_nothing_to_map(path: str, value: Any, options: list[Spec]) -> None:
    if value is not None and _demands_batch(options):
        raise _mismatch(path, value, options)
    if options[0].mapped and hides_arrays(value):
        raise IronwoodError(
            f"`{path}` is a {type(value).__name__}, whose arrays cannot be reached to map "
            f"them. Make it a dataclass or a pytree."
        )
    if options[0].mapped is None and _specs.declares_batch(Record(type(value))):
        raise IronwoodError(
            f"`{path}` is a {type(value).__name__}, which annotates batch axes but cannot be "
            f"taken apart. Make it a dataclass."
        )


def _demands_batch(options: list[Spec]) -> bool:
    """Whether an object that we cannot open stands where mapped arrays should."""
    given = [option for option in options if getattr(option, "cls", None) is not type(None)]
    return bool(given) and all(
        option.mapped is None and not isinstance(option, Tree) and _specs.declares_batch(option)
        for option in given
    )


def _text(option: Spec) -> str:
    return option.text if isinstance(option, Unreadable) else ""


def _require_readable(path: str, options: list[Spec]) -> None:
    for option in options:
        if isinstance(option, Unreadable):
            raise IronwoodError(
                f"the annotation of `{path}`, {option.text!r}, cannot be evaluated "
                f"({option.reason}), so it is unknown whether its arrays are mapped. Define or "
                f"import its names at module level, outside `if TYPE_CHECKING`."
            )


def _require_declared(record: Any, node: Node, path: str) -> None:
    """`__post_init__` may have computed an array from the whole batch, or from none of it."""
    cls: type = type(record)
    if not dataclasses.is_dataclass(cls):
        return
    declared = {field.name for field in dataclasses.fields(cls)}
    for name, label, child in node.children:
        if name not in declared and any(is_array(a) and a.ndim for a in jax.tree.leaves(child)):
            raise IronwoodError(
                f"`{path}{label}` holds an array but is not a field of {cls.__name__}, so it is "
                f"unknown whether it is mapped. Declare it, with `*batch` if it is, as in "
                f'`{name}: Float[Array, "*batch"] = field(init=False)`.'
            )


def _require_same_batch(record: Any, fitting: list[Spec], path: str) -> None:
    """A subclass or a lookalike must map the same fields as the class that it stands for."""
    cls: type = type(record)
    match fitting:
        case [Record(annotated, mapped=None)] if annotated is not cls:
            own = _specs.fields(cls)
            for name, spec in _specs.fields(annotated).items():
                mapped = _specs.declares_batch(spec)
                said = mapped or all(isinstance(o, Shape) for o in _specs.options(spec))
                if said and name in own and _specs.declares_batch(own[name]) != mapped:
                    maps, shares = (annotated, cls) if mapped else (cls, annotated)
                    raise IronwoodError(
                        f"`{path}.{name}` is mapped in {maps.__name__} but shared in "
                        f"{shares.__name__}. Write `*batch` on it in both, or annotate `{path}` "
                        f"as {cls.__name__}."
                    )


def _mismatch(path: str, value: Any, options: list[Spec]) -> IronwoodError:
    got = "an array" if is_array(value) else f"a {type(value).__name__}"
    if isinstance(value, (tuple, list)):
        got += f" of {len(value)}"
    expected = " or ".join(dict.fromkeys(map(_describe, options)))
    return IronwoodError(
        f"`{path}` is {got}, but is annotated as {expected}. Convert it, or change the annotation."
    )


def _describe(option: Spec) -> str:
    match option:
        case Record(cls) | Plain(cls):
            return cls.__name__
        case Row(items):
            return f"a tuple of {len(items)}"
        case Each(keyed=keyed):
            return "a mapping" if keyed else "a sequence"
        case Shape():
            return str(option)
    return "an array"
