"""Spreads a flat batch over a mesh axis, and keeps shardings that are part of a type in order."""

import math
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
from jax.sharding import AbstractMesh, PartitionSpec, get_abstract_mesh

from ironwood._batching import Flat, Results
from ironwood._dimensions import Axes
from ironwood._errors import IronwoodError

type Layout = tuple[Any, ...]
"""The Explicit mesh axes, or None, over which each batch axis is split."""
_LIBRARIES = tuple(f"{Path(file).parent}{os.sep}" for file in (__file__, jax.__file__))


def mesh_with(axis: str) -> AbstractMesh:
    mesh = get_abstract_mesh()
    if mesh.empty:
        raise IronwoodError(
            f"shard_axis={axis!r} needs a mesh, and none is set. Call it inside "
            f"`with jax.set_mesh(jax.make_mesh((jax.device_count(),), ({axis!r},))):`."
        )
    if axis not in mesh.axis_names:
        raise IronwoodError(
            f"shard_axis={axis!r} is not an axis of the current mesh, which has "
            f"{dict(mesh.shape)}. Use one of those names."
        )
    return mesh


def shards(axis: str, batch: Axes) -> bool:
    """Whether there is a batch to spread over `axis`; an error if it cannot be done."""
    mesh = mesh_with(axis)
    if not batch or axis in mesh.manual_axes:  # inside `shard_map`, this is one device's part
        return False
    size, devices = math.prod(batch), mesh.shape[axis]
    if size % devices:
        raise IronwoodError(
            f"the batch {batch} has {size} cases, which do not divide among the {devices} devices "
            f"of mesh axis {axis!r}. Pad it to {size + -size % devices} cases."
        )
    return size > 0


def layout(arrays: Sequence[Any], prefixes: Sequence[Axes], batch: Axes) -> Layout:
    """How the first array whose type splits its batch does so; results follow it."""
    for array, prefix in zip(arrays, prefixes, strict=True):
        if any(parts := _parts(array)[: len(prefix)]):
            return (None,) * (len(batch) - len(prefix)) + parts
    return (None,) * len(batch)


def align(array: Any, prefix: Axes, batch: Axes, target: Layout) -> Any:
    """Split the batch axes of `array` as `target` does, since `vmap` needs its inputs to agree."""
    start = len(batch) - len(prefix)
    parts = [target[i] if size == batch[i] else None for i, size in enumerate(prefix, start)]
    return place(array, (*parts, *_apart(_parts(array)[len(prefix) :], target)))


def _apart(parts: Layout, target: Layout) -> Layout:
    """`parts` without the mesh axes that split the batch, as each can split only one axis."""
    taken = set(jax.tree.leaves(target))
    return tuple(part if taken.isdisjoint(jax.tree.leaves(part)) else None for part in parts)


def place(array: Any, leading: Layout = ()) -> Any:
    """Split the leading axes of `array` over Explicit mesh axes, and replicate the others."""
    parts = (*leading, *(None,) * (array.ndim - len(leading)))
    return array if parts == _parts(array) else jax.reshard(array, PartitionSpec(*parts))


def _parts(array: Any) -> Layout:
    spec = jax.typeof(array).sharding.spec
    return (*spec, *(None,) * (array.ndim - len(spec)))


def ready_to_flatten(array: Any, prefix: Axes, batch: Axes, axis: str | None) -> Any:
    """Only a split of the leading axis survives flattening; any other is gathered first."""
    if axis is None:
        return align(array, prefix, batch, (None,) * len(batch))
    keep = prefix and math.prod(prefix) == math.prod(batch) and _parts(array)[0] == axis
    return place(array, (axis,) if keep else ())


def unflatten(array: Any, batch: Axes, target: Layout) -> Any:
    """Give a flat result its batch shape, split as `target` says."""
    first = _parts(array)[0]
    if first is not None and first != target[0]:
        array = place(array, (None, *_parts(array)[1:]))
    parts = _parts(array)
    shape = (*batch, *array.shape[1:])
    if not any(parts):
        array = array.reshape(shape)
    else:
        spec = PartitionSpec(parts[0], *(None,) * (len(batch) - 1), *parts[1:])
        array = jax.lax.reshape(array, shape, out_sharding=spec)
    return place(array, (*target, *_apart(parts[1:], target)))


def sharded(function: Flat, axis: str, rows: list[Any], whole: list[Any]) -> Results:
    """Run `function` on each device's part of `rows`."""
    mesh = get_abstract_mesh()
    if axis in mesh.explicit_axes:
        rows = [place(row, (axis,)) for row in rows]
    specs = (PartitionSpec(axis), PartitionSpec())
    # The check would refuse a loop whose carry starts as a constant. `vmap` has already proved
    # what it is for: that no shared result depends on the rows.
    local = jax.shard_map(function, in_specs=specs, out_specs=specs, check_vma=False)
    try:
        return local(rows, whole)
    except NotImplementedError:
        if not mesh.explicit_axes:
            raise
    try:
        return _by_type(function, axis, rows, whole)
    except Exception:  # JAX cannot type every loop and gather so; a fault of the body's recurs
        results = function([place(row) for row in rows], whole)
    warnings.warn(
        f"every device computes the whole batch instead of its part of {axis!r}, because the body "
        f"closes over an array on an Explicit mesh. Pass that array as an argument.",
        skip_file_prefixes=_LIBRARIES,
        stacklevel=2,
    )
    return results


def partitioned(function: Flat, axis: str, rows: list[Any], whole: list[Any]) -> Results:
    """Leave the split to the compiler: under `shard_map`, a collective would see one device."""
    split = PartitionSpec(axis)

    def run(rows: list[Any], whole: list[Any]) -> Results:
        mapped, shared = function(jax.lax.with_sharding_constraint(rows, split), whole)
        return jax.lax.with_sharding_constraint(mapped, split), shared

    if not (explicit := get_abstract_mesh().explicit_axes):
        return run(rows, whole)
    out = (split if axis in explicit else PartitionSpec(), PartitionSpec())
    results: Results = jax.sharding.auto_axes(run, axes=explicit, out_sharding=out)(rows, whole)
    return results


def _by_type(function: Flat, axis: str, rows: list[Any], whole: list[Any]) -> Results:
    """The same split without `shard_map`, which cannot close over an array on an Explicit mesh."""
    mesh = get_abstract_mesh()
    blocks = (mesh.shape[axis], len(rows[0]) // mesh.shape[axis])
    explicit = axis in mesh.explicit_axes
    rows = [unflatten(row, blocks, (axis if explicit else None, None)) for row in rows]
    if not explicit:
        rows = jax.lax.with_sharding_constraint(rows, PartitionSpec(axis))
    mapped, shared = jax.vmap(function, (0, None), (0, None), axis_name=axis)(rows, whole)
    return [y.reshape(math.prod(blocks), *y.shape[2:]) for y in mapped], shared
