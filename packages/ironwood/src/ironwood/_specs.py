"""Annotations, reduced to what they say about the arrays in a value."""

import collections.abc
import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ForwardRef, TypeAliasType, TypeVar, get_args, get_origin

import jax
import jaxtyping
import numpy as np

from ironwood._extend import Axis, is_pytree, is_shaped, is_union, split
from ironwood._scope import Scope


@dataclass(frozen=True)
class Spec:
    axes: tuple[str, ...] = dataclasses.field(default=(), kw_only=True)
    """What `Extend` inserts in each array below, outermost first."""


@dataclass(frozen=True)
class Free(Spec):
    """Anything: no annotation, `Any`, or a class that we cannot see into."""


@dataclass(frozen=True)
class Plain(Spec):
    """A Python type that is not an array, such as `int`."""

    cls: type


@dataclass(frozen=True)
class Bare(Spec):
    """An array whose axes are not given."""


@dataclass(frozen=True)
class Shape(Spec):
    """A jaxtyping array: its leading variadic (the batch), if any, and its other axes."""

    annotation: Any
    prefix: tuple[str, ...]
    dims: tuple[str, ...]

    def __str__(self) -> str:
        array = getattr(self.annotation.array_type, "__name__", "Any").rpartition(".")[2]
        dims = " ".join((*self.prefix, *self.axes, *self.dims))
        return f'{self.annotation.dtype.__name__}[{array}, "{dims}"]'


@dataclass(frozen=True)
class Each(Spec):
    """A sequence, or with `keyed` a mapping, of like items."""

    item: Spec
    keyed: bool = False


@dataclass(frozen=True)
class Row(Spec):
    """A tuple of fixed length."""

    items: tuple[Spec, ...]


@dataclass(frozen=True)
class Tree(Spec):
    """`PyTree[leaf]`."""

    leaf: Spec


@dataclass(frozen=True)
class Record(Spec):
    """A dataclass, NamedTuple or TypedDict, with its type arguments."""

    cls: type
    args: tuple[Spec, ...] = ()


@dataclass(frozen=True)
class Either(Spec):
    members: tuple[Spec, ...]


@dataclass(frozen=True)
class Unreadable(Spec):
    """An annotation that cannot be evaluated. That matters only if an array depends on it."""

    text: str
    reason: str


@dataclass(frozen=True)
class Later(Spec):
    """A string or an alias, which may be recursive or name something not yet defined."""

    text: str
    resolve: Callable[[], Spec]


FREE = Free()
type Bindings = Mapping[Any, Spec]
_WRAPPERS = (typing.Final, typing.Required, typing.NotRequired)
_SCALARS = (bool, int, float, complex, str, bytes, type(None))


def read(annotation: Any, scope: Scope, bound: Bindings) -> Spec:
    """The spec of `annotation`, given the specs that its type variables stand for."""
    origin, args = get_origin(annotation) or annotation, get_args(annotation)

    def inner(annotation: Any) -> Spec:
        return read(annotation, scope, bound)

    if isinstance(annotation, (str, ForwardRef)):
        text = annotation if isinstance(annotation, str) else annotation.__forward_arg__
        return Later(text, functools.cache(lambda: inner(scope.evaluate(text))))
    if isinstance(origin, TypeAliasType):
        given = dict(zip(origin.__type_params__, map(inner, args), strict=False))
        resolve = functools.cache(lambda: read(origin.__value__, scope, {**bound, **given}))
        return Later(origin.__name__, resolve)
    if isinstance(annotation, TypeVar):
        limit = annotation.__bound__
        return bound.get(annotation) or (FREE if limit is None else inner(limit))
    if isinstance(annotation, typing.NewType):
        return inner(annotation.__supertype__)
    if origin is Annotated:
        axes = tuple(item.name for item in reversed(args[1:]) if isinstance(item, Axis))
        return extend(inner(args[0]), axes)
    if origin in _WRAPPERS and args:
        return inner(args[0])
    if is_union(annotation):
        return Either(tuple(map(inner, args)))
    if is_shaped(annotation):
        return Shape(annotation, *split(annotation.dim_str))
    if is_pytree(annotation):
        return Tree(inner(annotation.leaftype))
    if annotation is None or annotation in _SCALARS:
        return Plain(annotation or type(None))
    if origin in (jax.Array, np.ndarray, jaxtyping.Array):
        return Bare()
    if not isinstance(origin, type) or origin in (type, collections.abc.Callable):
        return FREE
    if is_record(origin) or typing.is_typeddict(origin):
        return Record(origin, tuple(map(inner, args)))
    if origin is tuple and args and args[-1] is not ...:
        return Row(tuple(map(inner, args)))
    if args and issubclass(origin, Mapping):
        return Each(inner(args[-1]), keyed=True)
    if args and issubclass(origin, collections.abc.Iterable):
        return Each(inner(args[0]))
    return Tree(inner(args[0])) if len(args) == 1 else FREE


def is_record(cls: type) -> bool:
    return dataclasses.is_dataclass(cls) or (issubclass(cls, tuple) and hasattr(cls, "_fields"))


def extend(spec: Spec, axes: tuple[str, ...]) -> Spec:
    return replace(spec, axes=axes + spec.axes) if axes else spec


def options(spec: Spec) -> list[Spec]:
    """Everything that `spec` allows a value to be, with no `Either` or `Later` among them."""
    if isinstance(spec, Either):
        return [found for member in spec.members for found in options(extend(member, spec.axes))]
    if isinstance(spec, Later):
        try:
            return options(extend(spec.resolve(), spec.axes))
        except (NameError, AttributeError, SyntaxError, TypeError, RecursionError) as error:
            return [Unreadable(spec.text, f"{type(error).__name__}: {error}")]
    if isinstance(spec, Tree):
        return [*options(extend(spec.leaf, spec.axes)), spec]
    return [spec]


@functools.lru_cache(maxsize=4096)
def fields(cls: type, args: tuple[Spec, ...] = ()) -> dict[str, Spec]:
    """The spec of each attribute that `cls` annotates or inherits."""
    bound = {cls: dict(zip(getattr(cls, "__parameters__", ()), args, strict=False))} if args else {}
    found: dict[str, Spec] = {}
    for owner in cls.__mro__:
        scope, given = _scope(owner), bound.get(owner, {})
        for base in vars(owner).get("__orig_bases__", ()):
            specs = (read(arg, scope, given) for arg in get_args(base))
            params = getattr(get_origin(base), "__parameters__", ())
            bound[get_origin(base)] = dict(zip(params, specs, strict=False))
        for name, annotation in inspect.get_annotations(owner).items():
            found.setdefault(name, read(annotation, scope, given))
    return found


_scope = functools.lru_cache(maxsize=4096)(Scope)


def reachable(spec: Spec) -> Iterator[Spec]:
    """Every option of `spec` and of what it contains, at any depth."""
    seen: set[Any] = set()
    pending = [spec]
    while pending:
        for option in options(pending.pop()):
            # A recursive type may grow its axes or its arguments for ever.
            key = replace(option, axes=())
            if key in seen or len(seen) > _MOST_TYPES:
                continue
            seen.add(key)
            yield option
            match option:
                case Each(item):
                    pending.append(item)
                case Row(items):
                    pending += items
                case Record(cls, args):
                    pending += fields(cls, args).values()


_MOST_TYPES = 10_000


@functools.lru_cache(maxsize=4096)
def declares_batch(spec: Spec) -> bool:
    return any(isinstance(option, Shape) and option.prefix for option in reachable(spec))
