"""The shape that each block without children takes and gives."""

import math
from collections.abc import Iterable
from dataclasses import replace

from jixp import _model as m
from jixp._errors import JixpError
from jixp._inference.place import Bound, Place, merge


def leaf(block: m.Block, place: Place, bound: Bound) -> m.Shape:
    shape = place.shape
    match block:
        case m.Input():
            source = place.input(block.name, bound)
            return _closed(source.declared(block.sizes)) if block.sizes else source.shape
        case m.Declaration():
            return _closed(place.declared(block.sizes))
        case m.Custom():
            return _custom(block, place, bound)
        case m.Conv() | m.Pool():
            return _windowed(block, place)
        case m.GlobalPool() | m.Flatten():
            return _collapsed(block, place, bound)
        case m.TiedHead(table=()):
            message = "`tied-head` must stand in a chain that starts with an embedding"
            raise JixpError(message, block.span)
        case m.Embedding():
            place.need(("seq",) * (shape.sources == {"x"}), m.IDS)
            place.mask(block.mask, bound)
        case m.PosEmbedding():
            place.need(("seq",), block.width_in)
            if (shape.axes[-1].size or 0) > block.positions:
                raise place.mismatch(f"at most {block.positions} positions", shape)
        case m.Attention():
            place.need(("seq",), block.width_in)
            keys = place.input(block.context, bound) if block.context else place
            keys.need(("seq",), block.context_width)
            keys.mask(block.mask, bound)
        case m.GroupNorm():
            place.need(m.ROLES[m.RANKS[block.over]], block.width_in)
        case m.Layer():
            place.need((), block.width_in)
        case _:
            place.need(())
    return replace(shape, width=block.width_out) if isinstance(block, m.Layer) else shape


def _closed(shape: m.Shape) -> m.Shape:
    return replace(shape, sources=frozenset())


def _product(sizes: Iterable[int | None]) -> int | None:
    return math.prod(max(size or 0, 0) for size in sizes) or None


def _windowed(block: m.Conv | m.Pool, place: Place) -> m.Shape:
    shape, window, rank = place.shape, block.window, len(block.window.size)
    place.need(m.ROLES[rank], block.width_in if isinstance(block, m.Conv) else None)
    last = shape.axes[-rank:]
    axes = tuple(map(m.Axis.slid, last, window.growth, window.stride))
    if any(axis.size is not None and axis.size < 1 for axis in axes):
        raise place.mismatch("an input as large as its window", shape)
    if isinstance(block, m.Patches):
        if any((axis.size or 0) % size for axis, size in zip(last, window.size, strict=True)):
            raise place.mismatch(f"whole patches of {' x '.join(map(str, window.size))}", shape)
        axes = axes if rank == 1 else (m.Axis("seq", _product(axis.size for axis in axes)),)
    width = block.width_out if isinstance(block, m.Conv) else shape.width
    return replace(shape, axes=shape.axes[:-rank] + axes, width=width)


def _collapsed(block: m.GlobalPool | m.Flatten, place: Place, bound: Bound) -> m.Shape:
    shape, rank = place.shape, m.RANKS[block.over]
    place.need(m.ROLES[rank])
    width = shape.width
    if isinstance(block, m.GlobalPool):
        place.mask(block.mask, bound)
    else:
        width = _product([*(axis.size for axis in shape.axes[-rank:]), width]) or m.UNKNOWN
        shape = replace(shape, joined=None)
    return replace(shape, axes=shape.axes[:-rank], width=width)


def _custom(block: m.Custom, place: Place, bound: Bound) -> m.Shape:
    shape, rank = place.declared(block.takes), len(block.takes) - 1
    reads = [place.input(name, bound) for name, _ in block.reads]
    for read, (_, width) in zip(reads, block.reads, strict=True):
        read.need((), width)
        if rank and len(read.shape.axes) > len(shape.axes):
            raise read.mismatch(f"inputs with no more axes than {shape}", read.shape)
    merged = merge([place.other(shape, place.before), *reads], join=False, widths=False)
    outer = merged.axes[: len(merged.axes) - rank]
    own = {axis.role: axis for axis in merged.axes[len(outer) :]}
    axes = (
        replace(own[extent.role].slid(extent.extra, 1), role=role)
        if isinstance(extent, m.Open)
        else m.Axis(role, extent)
        for role, extent in zip(m.ROLES[rank], block.extents, strict=False)
    )
    return replace(shape, axes=(*outer, *axes), width=block.gives[-1] or m.UNKNOWN)
