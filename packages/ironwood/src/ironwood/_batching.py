"""Runs a case over a batch: axis by axis, or flattened and in chunks."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ironwood._dimensions import Axes

type Results = tuple[list[Any], list[Any]]
"""Arrays that carry the batch, and arrays that are shared."""
type Case = Callable[..., Results]
type Flat = Callable[[list[Any], list[Any]], Results]
"""A function of arrays that have one leading batch axis, and of arrays that it gets whole."""


def nested(
    case: Case, arrays: Sequence[Any], prefixes: Sequence[Axes], batch: Axes, name: str | None
) -> Results:
    """One `vmap` for each batch axis. No array is mapped along an axis that it lacks."""
    pairs = [squeezed(array, prefix, batch) for array, prefix in zip(arrays, prefixes, strict=True)]
    arrays = [array for array, _ in pairs]
    mapped = [i for i, prefix in enumerate(prefixes) if prefix]

    def one(*parts: Any) -> Results:
        given = dict(zip(mapped, parts, strict=True))
        return case(*(given.get(i, array) for i, array in enumerate(arrays)))

    for axis in reversed(range(len(batch))):
        in_axes = tuple(0 if axis in pairs[i][1] else None for i in mapped)
        one = jax.vmap(one, in_axes, (0, None), name)
    return one(*(arrays[i] for i in mapped))


def squeezed(array: Any, prefix: Axes, batch: Axes) -> tuple[Any, tuple[int, ...]]:
    """`array` without the axes that it broadcasts along, and the batch's numbers for the others."""
    start = len(batch) - len(prefix)
    along = tuple(axis for axis, size in enumerate(prefix, start) if size == batch[axis])
    stretched = [axis for axis in range(len(prefix)) if start + axis not in along]
    return lax.squeeze(array, stretched) if stretched else array, along


class Flattened(NamedTuple):
    function: Flat
    rows: list[Any]
    whole: list[Any]


def flatten(
    case: Case, arrays: Sequence[Any], prefixes: Sequence[Axes], batch: Axes, name: str | None
) -> Flattened:
    """The same problem with one batch axis.

    An array that has only some of the batch's axes stays whole, and each case looks its part up by
    number. Broadcasting it first would take the memory that chunks are meant to save.
    """
    size = math.prod(batch)
    full = [i for i, prefix in enumerate(prefixes) if prefix and math.prod(prefix) == size]
    rest = [i for i in range(len(arrays)) if i not in full]
    rows = [arrays[i].reshape(size, *arrays[i].shape[len(prefixes[i]) :]) for i in full]
    if not rows or any(prefixes[i] for i in rest):
        rows.append(jnp.arange(size))

    def one(row: list[Any], whole: list[Any]) -> Results:
        given = dict(zip(full, row, strict=False))
        for i, array in zip(rest, whole, strict=True):
            given[i] = _part(array, prefixes[i], batch, row[-1]) if prefixes[i] else array
        return case(*(given[i] for i in range(len(given))))

    return Flattened(jax.vmap(one, (0, None), (0, None), name), rows, [arrays[i] for i in rest])


def _part(array: Any, prefix: Axes, batch: Axes, number: Any) -> Any:
    """What case `number` of `batch` sees of an array whose own batch is `prefix`."""
    return array[
        tuple(
            number // math.prod(batch[axis + 1 :]) % size if size > 1 else 0
            for axis, size in enumerate(prefix, len(batch) - len(prefix))
        )
    ]


def chunked(function: Flat, size: int) -> Flat:
    """`function`, on at most `size` rows at a time."""
    # Without recomputation, a gradient would keep the intermediates of every chunk.
    in_loop = jax.checkpoint(function, prevent_cse=False)

    def run(rows: list[Any], whole: list[Any]) -> Results:
        count, extra = divmod(len(rows[0]), size)
        if len(rows[0]) <= size:
            return function(rows, whole)
        cut = count * size
        has_shared = False

        def step(_: None, chunk: list[Any]) -> tuple[None, list[Any]]:
            nonlocal has_shared
            mapped, shared = in_loop(chunk, whole)
            has_shared = bool(shared)
            return None, mapped

        chunks = [row[:cut].reshape(count, size, *row.shape[1:]) for row in rows]
        mapped = [y.reshape(cut, *y.shape[2:]) for y in lax.scan(step, None, chunks)[1]]
        if not extra and not has_shared:
            return mapped, []
        # Shared results come from the last rows, even if there are none: the loop would stack them.
        last, shared = jax.checkpoint(function)([row[cut:] for row in rows], whole)
        if extra:  # joining an empty array here crashes XLA in JAX 0.11
            mapped = [lax.concatenate(pair, 0) for pair in zip(mapped, last, strict=True)]
        return mapped, shared

    return run
