"""Splits each array's shape into batch and body axes, and checks the named ones."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from ironwood._errors import IronwoodError
from ironwood._extend import is_variadic
from ironwood._leaves import Leaf
from ironwood._specs import Shape, marks_batch

type Axes = tuple[int, ...]


class Dim(NamedTuple):
    name: str
    """Empty for an axis that matches anything; otherwise a name, a number or an expression."""
    stretches: bool
    variadic: bool


@functools.lru_cache(maxsize=4096)
def _dim(text: str) -> Dim:
    core = text.partition("=")[2] if text.count("=") == 1 else text
    name = core.lstrip("#*_?")
    marks = text[: len(text) - len(text.lstrip("#*_?"))] + core[: len(core) - len(name)]
    free = name == "..." or "_" in marks or "?" in marks
    return Dim("" if free else name, "#" in marks, is_variadic(text))


@functools.lru_cache(maxsize=4096)
def _dims(texts: tuple[str, ...]) -> tuple[tuple[Dim, ...], int]:
    """The axes, and the least rank that has them."""
    dims = tuple(map(_dim, texts))
    return dims, sum(not dim.variadic for dim in dims)


class Reading:
    """An array as one annotation sees it."""

    def __init__(self, leaf: Leaf, spec: Shape | None, dims: tuple[str, ...]) -> None:
        self.leaf, self.spec = leaf, spec
        self.dims, self.least_rank = _dims(dims)
        self.option = spec or next(filter(marks_batch, leaf.options), leaf.options[0])
        self.mapped = marks_batch(self.option)
        self.any_rank = self.least_rank < len(self.dims)
        """Whether the annotation leaves the number of the body's axes open."""
        self.start = len(self.option.before) + len(spec.lead if spec else ())
        """The number of axes in front of the batch."""
        known = self.mapped and not self.any_rank
        self.cut(max(len(leaf.shape) - len(dims), 0) if known else 0)

    def cut(self, rank: int) -> None:
        """Take `rank` axes as the batch."""
        shape, stop = self.leaf.shape, self.start + rank
        self.batch, self.body = shape[self.start : stop], shape[: self.start] + shape[stop:]

    def reads_arguments(self) -> bool:
        return any("{" in dim.name for dim in self.dims)

    def rank_fits(self) -> bool:
        rank = len(self.body)
        return rank >= self.least_rank if self.any_rank else rank == self.least_rank

    def sizes(self) -> list[tuple[Dim, int | Axes]]:
        sizes: list[int | Axes] = list(self.body)
        for start, dim in enumerate(self.dims):
            if dim.variadic:
                stop = start + len(sizes) - self.least_rank
                sizes[start:stop] = [self.body[start:stop]]
        return list(zip(self.dims, sizes, strict=True))

    def __str__(self) -> str:
        axes = [*self.option.before, *["*batch"] * self.mapped, *self.option.axes]
        spec = self.spec or (f'extended by "{" ".join(axes)}"' if axes else "not annotated")
        return f"`{self.leaf.path}` ({spec}, shape {self.leaf.shape})"


def read(leaf: Leaf) -> Reading:
    """How `leaf` is annotated. Of a union, the member that its type and shape fit."""
    shapes = [option for option in leaf.options if isinstance(option, Shape)]
    option = leaf.options[0]
    if option.splits and not (is_key(leaf) or (leaf.dtype == np.uint32 and leaf.shape)):
        raise IronwoodError(
            f"`{leaf.path}` is under `Split`, but is an array of {leaf.dtype} and no PRNG key. "
            f"Pass a key from `jax.random.key`, or write `Split` around the keys alone."
        )
    if not shapes:
        rest = ("_",) * (not is_key(leaf)) if option.splits else ("...",)
        return Reading(leaf, None, (*option.before, *option.axes, *rest))
    readings = [_reading(leaf, shape) for shape in shapes]
    first = readings[0]
    if all(
        (r.mapped, r.start, r.dims) == (first.mapped, first.start, first.dims) for r in readings
    ):
        return first
    fitting = [reading for reading in readings if _could_fit(reading)]
    fitting = [reading for reading in fitting if _dtype_fits(reading)] or fitting
    if len({(r.batch, r.batch and r.start) for r in fitting}) == 1:
        return max(fitting, key=lambda reading: reading.mapped)
    members = " and ".join(dict.fromkeys(str(r.spec) for r in fitting or readings))
    raise IronwoodError(
        f"`{leaf.path}` has shape {leaf.shape}, which fits "
        + (
            f"each of {members}, with different axes mapped. Write only the one that you mean: "
            f"with `*batch` if each case has its own part, without if all cases share it."
            if fitting
            else f"none of {members}."
        )
    )


def is_key(array: Any) -> bool:
    return array.dtype.type is jax.dtypes.prng_key


def _reading(leaf: Leaf, spec: Shape) -> Reading:
    """A typed PRNG key lacks the last axis of a raw one; either may stand for the other."""
    dims, dtype = spec.dims, leaf.dtype
    if spec.mapped is False and spec.prefix:
        dims = ("...", *dims)
    typed = spec.annotation.dtypes == ("prng_key",)
    if is_key(leaf):
        raw = spec.annotation.dtypes == ("uint32",)
        if not typed and dims and (raw or dims[-1] == "key"):
            dims = dims[:-1]
    elif typed and dtype == np.uint32:
        dims = (*dims, "_")
    return Reading(leaf, spec, (*spec.before, *spec.lead, *spec.axes, *dims))


def _could_fit(reading: Reading) -> bool:
    return reading.rank_fits() and all(
        not dim.name.isdigit() or size == int(dim.name) or (dim.stretches and size == 1)
        for dim, size in reading.sizes()
    )


def _dtype_fits(reading: Reading) -> bool:
    assert reading.spec is not None
    allowed = reading.spec.annotation.dtypes
    return not isinstance(allowed, tuple) or reading.leaf.dtype.type.__name__ in allowed


def _batch_name(reading: Reading) -> str:
    return _dim(reading.spec.prefix[0]).name if reading.spec and reading.spec.prefix else "batch"


def batch_shape(readings: Sequence[Reading]) -> Axes:
    """The shape that the batch prefixes broadcast to."""
    owners: dict[int, Reading] = {}
    sizes: dict[int, int] = {}
    for reading in readings:
        for axis, size in enumerate(reversed(reading.batch)):
            if sizes.get(axis, 1) == 1:
                sizes[axis], owners[axis] = size, reading
            elif size not in (1, sizes[axis]):
                raise IronwoodError(
                    f"the batch {reading.batch} of {reading} does not broadcast with the batch "
                    f"{owners[axis].batch} of {owners[axis]}. Counted from the right, batch axes "
                    f"must be equal or 1."
                )
    return tuple(reversed(sizes.values()))


@dataclass(frozen=True, slots=True)
class Dimensions:
    """The size of each named axis in one call, and the array that gave it."""

    arguments: Mapping[str, Any]
    bound: dict[str, tuple[int | Axes, Reading]]

    def check(self, readings: Sequence[Reading]) -> None:
        """Bind the names that are new, and raise at the first disagreement."""
        prefixes = {_batch_name(r) for r in readings if r.mapped}
        expressions = []
        for reading in readings:
            if not reading.rank_fits():
                bound = "at least " if reading.mapped or reading.any_rank else ""
                raise IronwoodError(
                    f"{reading} has rank {len(reading.leaf.shape)}, but its annotation needs "
                    f"{bound}{reading.least_rank}. Only `*batch`, or "
                    f'`Extend[..., "*batch"]` around a class, marks mapped axes.'
                )
            for dim, size in reading.sizes():
                if not dim.name or (dim.stretches and size == 1):
                    continue
                if dim.variadic and dim.name in prefixes:
                    raise IronwoodError(
                        f"{reading} has `*{dim.name}` after another axis, where it is not mapped, "
                        f"though it is the batch elsewhere. Call it `*batch` to map it there, "
                        f"or rename it."
                    )
                if dim.name in prefixes and not reading.mapped and dim is reading.dims[0]:
                    raise IronwoodError(
                        f"{reading} shares its axis `{dim.name}`, which is the batch elsewhere. "
                        f"Write `*{dim.name}` to map it, or rename it if each case sees all of it."
                    )
                if dim.name.isidentifier():
                    self._bind(dim, size, reading)
                else:
                    expressions.append((dim.name, size, reading))
        for expression, size, reading in expressions:
            self._compare(expression, size, reading)

    def _bind(self, dim: Dim, size: int | Axes, reading: Reading) -> None:
        name = "*" * dim.variadic + dim.name
        if dim.variadic and dim.stretches:
            return
        expected, origin = self.bound.setdefault(name, (size, reading))
        if size != expected:
            raise IronwoodError(
                f"{reading} has {name}={size}, but {origin} has {name}={expected}. Make the sizes "
                f"agree, or give the axes different names."
            )

    def _compare(self, expression: str, size: int | Axes, reading: Reading) -> None:
        if expression.isdigit():
            if size != int(expression):
                raise IronwoodError(
                    f"{reading} has an axis of size {size} where its annotation fixes {expression}."
                )
            return
        sizes = {name: size for name, (size, _) in self.bound.items()}
        try:  # as jaxtyping defines it: `{...}` reads the arguments, the rest reads other axes
            code = compile(eval(f"f{expression!r}", dict(self.arguments)), "<axis>", "eval")
            expected = eval(code, sizes)
        except Exception as error:
            raise IronwoodError(
                f"the axis `{expression}` of {reading} cannot be computed ({error}). It may use "
                f"the names of other axes, and arguments in braces."
            ) from None
        if size != expected:
            used = [(name, *self.bound[name]) for name in code.co_names if name in self.bound]
            origins = "".join(f"; {origin} has {name}={size}" for name, size, origin in used)
            raise IronwoodError(
                f"{reading} has an axis of size {size} where {expression} is {expected}{origins}."
            )
