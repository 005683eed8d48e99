"""Reading and writing at indices. A traced index chooses among the places that it can reach, or
looks its entry up if those are many, and constants or parameters."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jax import lax

from jaxility.lowering import _graph as g
from jaxility.lowering._composite import choose, maximum, minimum, select
from jaxility.lowering._evaluate import Operation, blank, each, scalars
from jaxility.lowering._graph import Array, Node, Scalar
from jaxility.lowering._registry import Category, Kink
from jaxility.lowering._rules.custom import with_jax_derivative
from jaxility.lowering._rules.elementwise import adder, multiplier
from jaxility.lowering._rules.integers import clamped_hits
from jaxility.lowering._tables import LEAST_PICKED, MOST_CHOICES, Table, clamp, pick

CATEGORY = Category("indexing")
_NOTE = "Smooth unless the index is traced."
_Mode = lax.GatherScatterMode


def _places(op: Operation, start: Scalar, count: int, clamped: bool) -> list[tuple[Scalar, int]]:
    """The positions below `count` that `start` can mean, each with its condition."""
    if not isinstance(start, Node):
        nearest = int(min(max(start, 0), count - 1))
        return [(1.0, nearest)] if clamped or nearest == start else []
    op.graph.charge(count)
    hits = clamped_hits(start, count) if clamped else [g.eq(start, float(i)) for i in range(count)]
    return [(hit, i) for i, hit in enumerate(hits) if hit != 0]


def _note_strays(
    op: Operation, shape: Sequence[int], starts: Iterable[Sequence[Scalar]], sizes: Sequence[int]
) -> None:
    known = ([None if isinstance(i, Node) else i for i in start] for start in starts)
    op.evaluator.strays.note(op.step.site, shape, known, sizes)


def _read(op: Operation, x: Array, starts: Sequence[Scalar], sizes: Sequence[int]) -> Array:
    """The window at `starts`, clamped to lie inside `x`."""
    known_first = sorted(range(x.ndim), key=lambda axis: isinstance(starts[axis], Node))
    for done, axis in enumerate(known_first):
        traced = {a: starts[a] for a in known_first[done:]}
        if isinstance(starts[axis], Node) and _is_table(op, x, traced, sizes):
            return _look_up(op, x, traced, sizes)
        places = _places(op, starts[axis], x.shape[axis] - sizes[axis] + 1, clamped=True)
        options = [x[(slice(None),) * axis + (slice(i, i + sizes[axis]),)] for _, i in places]
        if len(options) == 1:
            x = options[0]
            continue
        op.graph.charge(len(options) * options[0].size)
        hits = [hit for hit, _ in places]
        rows = np.stack(options, -1).reshape(-1, len(options))
        x = scalars([choose(zip(hits, row, strict=True)) for row in rows]).reshape(options[0].shape)
    return x


def _is_table(op: Operation, x: Array, traced: Mapping[int, Scalar], sizes: Sequence[int]) -> bool:
    counts = (
        len(g.possible_values(start) or range(x.shape[axis] - sizes[axis] + 1))
        for axis, start in traced.items()
    )
    if math.prod(counts) <= MOST_CHOICES or not x.size:
        return False
    fixed = op.evaluator.fixed
    return g.is_constant(x) or (x.size >= LEAST_PICKED and fixed.issuperset(x.flat))


def _look_up(op: Operation, x: Array, traced: Mapping[int, Scalar], sizes: Sequence[int]) -> Array:
    op.graph.charge(x.size // 100 + math.prod(sizes))
    places = np.arange(x.size).reshape(x.shape)
    at: Callable[[Scalar], Scalar] = functools.partial(pick, op.graph, x)
    if g.is_constant(x):
        at = Table.of(x).at
    else:
        op.graph.charge(x.size * math.prod(sizes))
        op.evaluator.held_whole.update(x.flat)
    first = g.total(
        g.mul(clamp(start, x.shape[axis] - sizes[axis]), float(math.prod(x.shape[axis + 1 :])))
        for axis, start in traced.items()
    )
    return each(lambda offset: at(g.add(first, offset)), places[tuple(map(slice, sizes))])


def _reach(
    op: Operation,
    shape: Sequence[int],
    starts: Sequence[Scalar],
    sizes: Sequence[int],
    clamped: bool,
) -> Iterator[tuple[Scalar, tuple[Any, ...]]]:
    """Each window that a write can land on, with its condition."""
    axes = [
        _places(op, i, n - size + 1, clamped)
        for i, n, size in zip(starts, shape, sizes, strict=True)
    ]
    for places in itertools.product(*axes):
        op.graph.charge(math.prod(sizes))
        hit = functools.reduce(g.and_, [1.0, *(hit for hit, _ in places)])
        yield hit, (*(slice(i, i + n) for (_, i), n in zip(places, sizes, strict=True)), ...)


@CATEGORY.rule("dynamic_slice", kink=Kink("traced index", slice(1, None)), note=_NOTE)
def _dynamic_slice(op: Operation, x: Array, *starts: Array) -> Array:
    start = [i.item() for i in starts]
    _note_strays(op, x.shape, [start], op.shape)
    return _read(op, x, start, op.shape)


@CATEGORY.rule("dynamic_update_slice", kink=Kink("traced index", slice(2, None)), note=_NOTE)
def _dynamic_update_slice(op: Operation, x: Array, update: Array, *starts: Array) -> Array:
    x, start = x.copy(), [i.item() for i in starts]
    _note_strays(op, x.shape, [start], update.shape)
    for hit, window in _reach(op, x.shape, start, update.shape, clamped=True):
        x[window] = each(select, hit, update, x[window])
    return x


def _starts(
    indices: Array, rank: int, indexed: Sequence[int], batched: Sequence[int], by: Sequence[int]
) -> Iterator[tuple[Any, list[Scalar]]]:
    """For each index vector, its position and the start that it gives on every operand axis."""
    for position in np.ndindex(*indices.shape[:-1]):
        starts = dict(zip(indexed, indices[position], strict=True))
        starts |= {axis: float(position[i]) for axis, i in zip(batched, by, strict=True)}
        yield position, [starts.get(axis, 0.0) for axis in range(rank)]


@CATEGORY.rule("gather", kink=Kink("traced index", slice(1, None)), note=_NOTE)
def _gather(op: Operation, x: Array, indices: Array) -> Array:
    dims, sizes, mode = op.params["dimension_numbers"], op.params["slice_sizes"], op.params["mode"]
    result = blank(op.shape)
    if not result.size:
        return result
    offsets = len(dims.offset_dims)
    windows = np.moveaxis(result, dims.offset_dims, range(-offsets, 0))
    batching = dims.operand_batching_dims, dims.start_indices_batching_dims
    reads = dict(_starts(indices, x.ndim, dims.start_index_map, *batching))
    if mode == _Mode.PROMISE_IN_BOUNDS:  # the default; any other mode was asked for
        _note_strays(op, x.shape, reads.values(), sizes)
    for position, starts in reads.items():
        window = _read(op, x, starts, sizes)
        if mode not in (_Mode.CLIP, _Mode.PROMISE_IN_BOUNDS):
            inside: Scalar = 1.0
            for start, length, size in zip(starts, x.shape, sizes, strict=True):
                inside = g.and_(inside, g.and_(g.le(0.0, start), g.le(start, float(length - size))))
            window = each(select, inside, window, float(op.params["fill_value"] or 0))
        windows[(*position, ...)] = window.reshape(windows.shape[len(position) :])
    return result


def _combiner(op: Operation) -> Callable[[Scalar, Scalar], Scalar]:
    if op.regions and op.name == "scatter":  # as from `.at[].apply`
        return lambda *xs: op.enter(op.regions[0], [scalars(x) for x in xs])[0].item()
    plus = adder(op.dtype)
    combiners: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
        "scatter": lambda _, new: new,
        "scatter-add": plus,
        "scatter-sub": lambda old, new: plus(old, -new),
        "scatter-mul": multiplier(op.dtype),
        "scatter-min": minimum,
        "scatter-max": maximum,
    }
    return combiners[op.name]


@CATEGORY.rule("scatter-min", kink=Kink("min"))
@CATEGORY.rule("scatter-max", kink=Kink("max"))
@CATEGORY.rule(
    *("scatter", "scatter-add", "scatter-sub", "scatter-mul"),
    kink=Kink("traced index", slice(1, 2)),
    note=_NOTE,
)
def _scatter(op: Operation, x: Array, indices: Array, updates: Array) -> Array:
    if not updates.size or not x.size:
        return x
    dims, combine = op.params["dimension_numbers"], _combiner(op)
    windows = np.moveaxis(updates, dims.update_window_dims, range(-len(dims.update_window_dims), 0))
    lengths = iter(windows.shape[indices.ndim - 1 :])
    single = (*dims.inserted_window_dims, *dims.operand_batching_dims)
    sizes = [1 if axis in single else next(lengths) for axis in range(x.ndim)]
    batching = dims.operand_batching_dims, dims.scatter_indices_batching_dims
    result = x.copy()
    writes = dict(_starts(indices, x.ndim, dims.scatter_dims_to_operand_dims, *batching))
    # Dropping some of many writes is an idiom, as in `jnp.repeat`. Dropping the only one is not.
    if len(writes) == 1 and op.params["mode"] != _Mode.CLIP:
        _note_strays(op, x.shape, writes.values(), sizes)
    for position, starts in writes.items():
        update = windows[(*position, ...)].reshape(sizes)
        for hit, window in _reach(op, x.shape, starts, sizes, op.params["mode"] == _Mode.CLIP):
            old = result[window]
            result[window] = each(select, hit, each(combine, old, update), old)
    if op.name in ("scatter-min", "scatter-max"):  # all the updates that tie share the slope
        return with_jax_derivative(op, [result])[0]
    return result
