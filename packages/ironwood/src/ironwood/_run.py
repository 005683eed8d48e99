"""Chooses how a call runs over its batch."""

import bisect
import math
from typing import Any, NamedTuple

import jax

from ironwood import _batching, _meshes, _processes
from ironwood._batching import Results
from ironwood._call import Call
from ironwood._errors import IronwoodError
from jaxpr_core import eager


class Options(NamedTuple):
    shard_axis: str | None = None
    chunk_size: int | None = None
    axis_name: str | None = None


def run(call: Call, options: Options) -> Any:
    shard_axis, chunk_size, name = options
    if shard_axis is not None:
        with call.body.blamed():
            if not _meshes.shards(shard_axis, call.batch):
                options = options._replace(shard_axis=None)
            elif _processes.is_eager_across_processes():
                _processes.require_equal(call.inputs, call.arrays)
    arrays = call.batched()
    chunked = chunk_size is not None and math.prod(call.batch) > chunk_size
    try:
        if options.shard_axis is not None:
            # One program, as eager `shard_map` would compile each operation apart.
            results = jax.jit(lambda xs: _flat(call, xs, options))(arrays)
        elif chunked or (name is not None and len(call.batch) != 1):  # a name is of one `vmap`
            results = _flat(call, arrays, options)
        else:
            results = _nested(call, arrays, name)
    except ValueError:
        require_shared_results(call, name)
        raise
    return call.result(*results)


def _nested(call: Call, arrays: list[Any], name: str | None) -> Results:
    batch, prefixes = call.batch, call.plan.prefixes
    if not batch:
        return call.case(*arrays)
    if name is None and eager.applies():
        pairs = zip(arrays, prefixes, strict=True)
        return eager.vmap(call.case, (_batching.squeezed(*pair, batch) for pair in pairs), batch)
    if jax.sharding.get_abstract_mesh().explicit_axes:
        layout = _meshes.layout(arrays, prefixes, batch)
        pairs = zip(arrays, prefixes, strict=True)
        arrays = [_meshes.align(array, prefix, batch, layout) for array, prefix in pairs]
    return _batching.nested(call.case, arrays, prefixes, batch, name)


def _flat(call: Call, arrays: list[Any], options: Options) -> Results:
    axis, chunk_size, name = options
    batch, prefixes = call.batch, call.plan.prefixes
    layout = _meshes.layout(arrays, prefixes, batch)
    pairs = zip(arrays, prefixes, strict=True)
    arrays = [_meshes.ready_to_flatten(array, prefix, batch, axis) for array, prefix in pairs]
    function, rows, whole = _batching.flatten(call.case, arrays, prefixes, batch, name)
    if chunk_size is not None:
        function = _batching.chunked(function, chunk_size)
    spread = _meshes.sharded if name is None else _meshes.partitioned
    mapped, shared = spread(function, axis, rows, whole) if axis else function(rows, whole)
    if not batch:
        return [array[0] for array in mapped], shared
    return [_meshes.unflatten(array, batch, layout) for array in mapped], shared


def require_shared_results(call: Call, name: str | None) -> None:
    """Raise if a result that must stay shared depends on the case, which `vmap` only numbers."""
    in_axes = tuple(0 if prefix else None for prefix in call.plan.prefixes)
    shapes = [
        jax.ShapeDtypeStruct(
            (math.prod(call.batch),) * bool(prefix) + reading.body,
            array.dtype,
            weak_type=getattr(array, "weak_type", False),
        )
        for reading, prefix, array in zip(call.inputs, call.plan.prefixes, call.arrays, strict=True)
    ]
    outputs = call.computed_shared() if call.batch else []

    def vary(count: int) -> bool:
        """Whether any of the first `count` does."""
        try:
            shared = jax.vmap(lambda *xs: call.case(*xs)[1][:count], in_axes, None, name)
            jax.eval_shape(shared, *shapes)
        except ValueError:
            return call.outputs is not None  # or the body failed, not `vmap`
        return False

    if not outputs or not vary(len(outputs)):
        return
    reading = outputs[bisect.bisect_left(range(1, len(outputs)), True, key=vary)].reading
    owner = reading.leaf.kept_by
    what = f"a shared field of the batched {owner.__name__}" if owner else "marked `Shared`"
    with call.body.blamed():
        raise IronwoodError(
            f"{reading} is {what}, but the body computes it from mapped values. Start its "
            f'annotation with `*batch`, or write `Extend[..., "*batch"]` around its class, or '
            f"compute it from shared values only."
        )
