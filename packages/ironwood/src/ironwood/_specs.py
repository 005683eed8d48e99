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

from ironwood._extend import (
    Axis,
    Mapped,
    is_batch,
    is_pytree,
    is_shaped,
    is_union,
    is_variadic,
    split,
    variadic_name,
)
from ironwood._scope import Scope


@dataclass(frozen=True)
class Spec:
    axes: tuple[str, ...] = dataclasses.field(default=(), kw_only=True)
    """What `Extend` inserts in each array below, outermost first."""
    mapped: bool | None = dataclasses.field(default=None, kw_only=True)
    """True below `Extend[T, "*batch"]` and False below `Shared[T]`; otherwise each array says."""
    before: tuple[str, ...] = dataclasses.field(default=(), kw_only=True)
    """What `Extend[T, "time *batch"]` puts in front of the batch."""
    split: bool = dataclasses.field(default=False, kw_only=True)
    """True below `Split[T]`."""

    @property
    def splits(self) -> bool:
        return self.split and bool(self.mapped)


@dataclass(frozen=True)
class Free(Spec):
    """Anything: no annotation, `Any`, or a class that we cannot see into."""


@dataclass(frozen=True)
class Undefined(Free):
    """A bare name that is not defined, where `Extend` or `Shared` says enough without it."""


@dataclass(frozen=True)
class Plain(Spec):
    """A Python type that is not an array, such as `int`."""

    cls: type


@dataclass(frozen=True)
class Bare(Spec):
    """An array whose axes are not given."""


@dataclass(frozen=True)
class Shape(Spec):
    """A jaxtyping array: the variadic that is its batch, if any, and the axes on either side."""

    annotation: Any
    prefix: tuple[str, ...]
    dims: tuple[str, ...]
    lead: tuple[str, ...] = ()

    def __str__(self) -> str:
        array = getattr(self.annotation.array_type, "__name__", "Any").rpartition(".")[2]
        lead, prefix, written = split(self.annotation.dim_str)
        dims = " ".join((*self.before, *lead, *prefix, *self.axes, *written))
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
_UNREADABLE = (NameError, AttributeError, SyntaxError, TypeError, RecursionError)
_SCALARS = (bool, int, float, complex, str, bytes, type(None))


def read(annotation: Any, scope: Scope, bound: Bindings) -> Spec:
    """The spec of `annotation`, given the specs that its type variables stand for."""
    origin, args = get_origin(annotation) or annotation, get_args(annotation)

    def inner(annotation: Any) -> Spec:
        return read(annotation, scope, bound)

    if isinstance(annotation, (str, ForwardRef)):
        text = annotation if isinstance(annotation, str) else annotation.__forward_arg__
        if scope.is_library and "*batch" not in text:  # its user cannot make it readable
            return Later(text, functools.cache(lambda: _or_free(text, scope, bound)))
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
        spec = inner(args[0])
        for item in args[1:]:
            if isinstance(item, Axis):
                spec = within(Spec(axes=(item.name,)), spec)
            elif isinstance(item, Mapped):
                spec = within(Spec(mapped=item.mapped, before=item.before, split=item.split), spec)
        return spec
    if origin is typing.Literal:
        return Either(tuple(inner(type(arg)) for arg in args))
    if origin in _WRAPPERS and args:
        return inner(args[0])
    if is_union(annotation):
        return Either(tuple(map(inner, args)))
    if is_shaped(annotation):
        return _shape(annotation, scope)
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


def _or_free(text: str, scope: Scope, bound: Bindings) -> Spec:
    try:
        return read(scope.evaluate(text), scope, bound)
    except _UNREADABLE:
        return FREE


def _shape(annotation: Any, scope: Scope) -> Shape:
    """On a field, `*shape` is the array's own shape. So is a library's `...` or `*dims`."""
    lead, prefix, dims = split(annotation.dim_str)
    if scope.is_library and not any(map(is_batch, prefix)):
        # Its names describe one instance, and mean nothing in the rest of the call.
        return Shape(annotation, (), tuple("..." if is_variadic(d) else "_" for d in prefix + dims))
    if scope.is_class and prefix and variadic_name(prefix[0]) == "shape":
        return Shape(annotation, (), ("...", *dims))
    return Shape(annotation, prefix, dims, lead)


def is_record(cls: type) -> bool:
    return dataclasses.is_dataclass(cls) or (issubclass(cls, tuple) and hasattr(cls, "_fields"))


def within(outer: Spec, spec: Spec) -> Spec:
    """`spec`, with what `Extend`, `Shared` and `Split` say of the `outer` one that holds it."""
    if not outer.axes and outer.mapped is None:
        return spec
    said = [part.mapped for part in (outer, spec) if part.mapped is not None]
    return replace(
        spec,
        axes=outer.axes + spec.axes,
        mapped=all(said) if said else None,
        before=outer.before + spec.before,
        split=outer.split or spec.split,
    )


def marks_batch(option: Spec) -> bool:
    if option.mapped is not None:
        return option.mapped
    return isinstance(option, Shape) and bool(option.prefix)


def options(spec: Spec) -> list[Spec]:
    """Everything that `spec` allows a value to be, with no `Either` or `Later` among them."""
    if isinstance(spec, Either):
        return [found for member in spec.members for found in options(within(spec, member))]
    if isinstance(spec, Later):
        try:
            return options(within(spec, spec.resolve()))
        except _UNREADABLE as error:
            # `Extend` or `Shared` settles a bare name, such as the one inside Optax's `OptState`.
            if spec.mapped is not None and "[" not in spec.text:
                return [within(spec, Undefined())]
            return [within(spec, Unreadable(spec.text, f"{type(error).__name__}: {error}"))]
    if isinstance(spec, Tree):
        return [*options(within(spec, spec.leaf)), spec]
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


def is_library(cls: type) -> bool:
    return _scope(cls).is_library


def reachable(spec: Spec) -> Iterator[Spec]:
    """Every option of `spec` and of what it contains, at any depth."""
    seen: set[Any] = set()
    pending = [spec]
    while pending:
        for option in options(pending.pop()):
            # A recursive type may grow its axes or its arguments for ever.
            key = replace(option, axes=(), before=())
            if key in seen or len(seen) > _MOST_TYPES:
                continue
            seen.add(key)
            yield option
            match option:
                case Each(item):
                    pending.append(within(option, item))
                case Row(items):
                    pending += (within(option, item) for item in items)
                case Record(cls, args):
                    pending += (within(option, field) for field in fields(cls, args).values())


_MOST_TYPES = 10_000


@functools.lru_cache(maxsize=4096)
def declares_batch(spec: Spec) -> bool:
    return any(map(marks_batch, reachable(spec)))
