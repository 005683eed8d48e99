"""`Extend[T, "axis"]`, `Shared[T]` and `Split[T]`, as annotations that type checkers can read."""

import functools
import operator
import types
import typing
from dataclasses import dataclass
from typing import Annotated, Any, TypeAliasType, get_args, get_origin

import jaxtyping

from ironwood._errors import IronwoodError


@dataclass(frozen=True, slots=True)
class Axis:
    """The `Annotated` metadata that extends a type whose annotations cannot be rewritten."""

    name: str


@dataclass(frozen=True, slots=True)
class Mapped:
    """The `Annotated` metadata that maps every array in a type, or shares every one."""

    mapped: bool
    before: tuple[str, ...] = ()
    split: bool = False


class Shared:
    """`Shared[T]` is `T` with no array mapped, whatever its own annotations say."""

    def __class_getitem__(cls, annotation: Any) -> Any:
        return Annotated[annotation, Mapped(False)]


class Split:
    """`Split[T]` gives each case its own PRNG keys, split from those in `T`."""

    def __class_getitem__(cls, annotation: Any) -> Any:
        return Annotated[annotation, Mapped(True, split=True)]


class Extend:
    """`Extend[T, "item"]` is `T` with an axis `item` after the batch prefix of each array in it.

    The new axis belongs to the body: `Extend[Unit, "unit"]` gives it all the units of one case.
    `Extend[T, "*batch"]` adds the batch itself, and so maps a class that someone else wrote.
    `Extend[T, "time *batch"]` adds it behind another axis, as in what a `scan` stacks.
    """

    def __class_getitem__(cls, item: Any) -> Any:
        match item:
            case (annotation, str(text)) if axes := text.split():
                *before, last = axes
                if is_batch(last) and not any(map(is_variadic, before)):
                    return _map(annotation, tuple(before), last)
                if not before and not is_variadic(last):
                    return _extend(annotation, last, ())
        raise IronwoodError(
            f'Extend takes a type and the name of one axis, as in Extend[Unit, "unit"], '
            f'or "*batch", or "time *batch"; got {item!r}.'
        )


def _map(annotation: Any, before: tuple[str, ...], batch: str) -> Any:
    if annotation in _NO_ARRAYS:
        return annotation
    if is_shaped(annotation) and not any(map(is_variadic, annotation.dim_str.split())):
        dims = " ".join((*before, batch, annotation.dim_str))
        return annotation.dtype[annotation.array_type, dims]
    return Annotated[annotation, Mapped(True, before)]


def _extend(annotation: Any, axis: str, aliases: tuple[TypeAliasType, ...]) -> Any:
    origin, args = get_origin(annotation), get_args(annotation)
    if annotation in _NO_ARRAYS:
        return annotation
    if is_shaped(annotation):
        lead, prefix, dims = split(annotation.dim_str)
        return annotation.dtype[annotation.array_type, " ".join((*lead, *prefix, axis, *dims))]
    if is_pytree(annotation):
        leaf = _extend(annotation.leaftype, axis, aliases)
        pytree: Any = jaxtyping.PyTree
        return pytree[leaf, annotation.structure] if annotation.structure else pytree[leaf]
    if isinstance(annotation, TypeAliasType) and annotation not in aliases:
        try:
            return _extend(annotation.__value__, axis, (*aliases, annotation))
        except NameError:  # it names something defined later
            pass
    elif is_union(annotation):
        return functools.reduce(operator.or_, (_extend(arg, axis, aliases) for arg in args))
    elif args and getattr(origin, "__module__", None) in _CONTAINERS and origin not in _CALLS:
        return types.GenericAlias(origin, tuple(_extend(arg, axis, aliases) for arg in args))
    return Annotated[annotation, Axis(axis)]


_NO_ARRAYS = (None, types.NoneType, ..., bool, int, float, complex, str)
_CONTAINERS = ("builtins", "collections", "collections.abc")
_CALLS = (type, get_origin(typing.Callable))


def is_shaped(annotation: Any) -> bool:
    return isinstance(annotation, type) and hasattr(annotation, "dim_str")


def is_pytree(annotation: Any) -> bool:
    return isinstance(annotation, type(jaxtyping.PyTree)) and hasattr(annotation, "leaftype")


def is_union(annotation: Any) -> bool:
    return get_origin(annotation) in (typing.Union, types.UnionType)


def is_variadic(dim: str) -> bool:
    return dim.strip() == "..." or dim.strip().rpartition("=")[2].lstrip("#_?").startswith("*")


def variadic_name(dim: str) -> str:
    return dim.strip().rpartition("=")[2].lstrip("#*")


def is_batch(dim: str) -> bool:
    return is_variadic(dim) and variadic_name(dim) == "batch"


def split(dim_str: str) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
    """A jaxtyping shape's batch, if it has one, between the axes before and after it.

    Any variadic is the batch if it comes first, and one named `batch` wherever it is.
    """
    dims = tuple(dim_str.split())
    for i, dim in enumerate(dims):
        if is_batch(dim) or (i == 0 and is_variadic(dim)):
            return dims[:i], (dim,), dims[i + 1 :]
    return (), (), dims
