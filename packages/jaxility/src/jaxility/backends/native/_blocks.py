"""How the QP's blocks are cut into tiles, and which of those hold anything."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxility.targets import Target

_TINY = 8
_IN_FLIGHT = 8
"""With fewer sums than this, a processor waits on each one's last product."""

type _Terms = Callable[[slice, slice], np.ndarray]
"""For a tile's rows and vectors, the part of the pattern of [A B] that it reads."""


def registers(target: Target, precision: str) -> int:
    """How many vectors the processor holds."""
    if target.architecture == "thumb":
        return 32 if precision == "float32" else 16
    return 32 if target.architecture == "aarch64" or target.vector_bytes == 64 else 16


class Tile(NamedTuple):
    rows: int
    vectors: int
    row: int
    first: int
    terms: tuple[int, ...]
    """The rows of [A B] that add to it."""


def blocks(
    structure: np.ndarray, lanes: int, registers: int, *, small: bool, unrolled: bool
) -> dict[str, Any]:
    """What qp/ is told of [A B]. Unless `unrolled` is preferred, only tiny products are."""
    nx, nz = structure.shape
    starts = [*range(0, nx, lanes), *range(nx, nz, lanes)]
    by_vector = np.maximum.reduceat(structure, starts, axis=1)
    unrolled = small and (unrolled or nz <= _TINY)
    to_diagonal = np.searchsorted(starts, range(nz), "right")

    def cut(rows: range, widths: np.ndarray, terms: _Terms) -> list[Tile]:
        return _cut(rows, widths, terms, registers, ragged=small)

    products = {
        "WEIGHTED": cut(range(nz), np.full(nz, to_diagonal[nx - 1]), lambda j, _: structure[:, j]),
        "INPUT": cut(range(nx, nz), to_diagonal, lambda _, b: by_vector[:, b]),
        "STATE": cut(range(nx), to_diagonal, lambda _, b: by_vector[:, b]),
    }
    return {"structure": structure, "vector_structure": by_vector} | _config(
        products, small=small, unrolled=unrolled
    )


def _cut(
    rows: range, widths: np.ndarray, terms: _Terms, registers: int, *, ragged: bool
) -> list[Tile]:
    """The cheapest tiles for rows of these widths. A `ragged` one skips what is past a row's."""

    def sums(t: Tile) -> int:
        own = widths[t.row : t.row + t.rows] - t.first
        return int(own.clip(0, t.vectors).sum()) if ragged else t.rows * t.vectors

    def cost(tiles: list[Tile]) -> float:
        # Compilers spill unless a register is spare, beside those of the sums and the operands.
        if any(sums(t) + min(t.rows, t.vectors) + 2 > registers for t in tiles):
            return math.inf
        loads = (max(sums(t), _IN_FLIGHT) + (t.rows + t.vectors) / 3 for t in tiles)
        return sum((len(t.terms) + 2) * each for t, each in zip(tiles, loads, strict=True))

    def strip(row: int, end: int, most: int) -> list[Tile]:
        spans = (slice(b, min(b + most, widths[end - 1])) for b in range(0, widths[end - 1], most))
        return [
            Tile(end - row, int(b.stop - b.start), row, b.start, _any(terms(slice(row, end), b)))
            for b in spans
        ]

    best: dict[int, tuple[float, list[Tile]]] = {rows.start: (0, [])}
    heights = range(1, 9) if ragged else (1, 3, 4)  # each size of a large block's is more code
    for end in range(rows.start + 1, rows.stop + 1):
        strips = [
            strip(end - height, end, most)
            for height in heights
            for most in (range(1, 9) if ragged else range(registers // 5 - 1, registers // 4))
            if end - height >= rows.start
        ]
        best[end] = min(
            ((best[s[0].row][0] + cost(s), best[s[0].row][1] + s) for s in strips),
            key=lambda choice: choice[0],
        )
    return best[rows.stop][1]


def _any(part: np.ndarray) -> tuple[int, ...]:
    return tuple(np.flatnonzero(part.any(axis=1)).tolist())


def _config(products: Mapping[str, list[Tile]], *, small: bool, unrolled: bool) -> dict[str, Any]:
    every = [t for tiles in products.values() for t in tiles]
    spans = {t.terms: (min(t.terms, default=0), max(t.terms, default=-1) + 1) for t in every}
    spanned = sum(len(range(*spans[t.terms])) for t in every)
    listed = not unrolled and sum(len(t.terms) for t in every) < 0.9 * spanned
    if listed:
        ends = itertools.pairwise(itertools.accumulate(map(len, spans), initial=0))
        spans = dict(zip(spans, ends, strict=True))

    macros: dict[str, Any] = {}
    table: list[tuple[int, ...]] = []
    for name, tiles in products.items():
        entries: list[tuple[int, ...]] = [(*t[:4], *spans[t.terms]) for t in tiles]
        if not small:
            runs = []
            for size, run in itertools.groupby(sorted(entries), key=lambda entry: entry[:2]):
                first = len(table)
                table += [entry[2:] for entry in run]
                runs.append((*size, first, len(table)))
            entries = runs
        calls = (f"each(call, {', '.join(map(str, entry))})" for entry in entries)
        macros[f"{name}_TILES(each, call)"] = " ".join(calls)
    return macros | {
        "UNROLLED_TILES": int(unrolled),
        "TILE_ROWS": max(t.rows for t in every),
        "TILE_VECTORS": max(t.vectors for t in every),
        "LISTED": int(listed),
        "tile_rows": [i for terms in spans for i in terms] if listed else [],
        **({} if small else {"tiles": table}),
    }
