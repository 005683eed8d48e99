"""Joins each process's part of a batch into global arrays."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from ironwood import _meshes, _processes
from ironwood._call import Call
from ironwood._dimensions import is_key
from ironwood._errors import IronwoodError
from ironwood._vectorize import resolve


def distribute(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """Turn this process's arguments for a sharded `function` into global ones.

    Mapped arrays are joined along the first batch axis and stay on their own process. All others
    must be equal in every process, which is checked, and are replicated. Call it in every process,
    under the mesh and outside `jit`.

    Returns:
        The arguments in the order given, those given by keyword last.
    """
    vectorized, all_args, all_kwargs = resolve(function, args, kwargs)
    body, axis = vectorized.body, vectorized.options.shard_axis
    with jax.set_mesh(None):  # or NumPy arrays would be copied to every device
        call = Call(body, all_args, all_kwargs)
    with body.blamed():
        if axis is None:
            raise IronwoodError("distribute needs a function vectorised with a `shard_axis`.")
        _meshes.mesh_with(axis)
        arrays = _join(call, axis)
    # Rebuild only what was given here: not defaults, nor what a method or a partial supplies.
    bound = body.signature.bind(*all_args, **all_kwargs)
    values = call.rebuild(arrays)
    bound.arguments.update({name: values[call.outline.roots[name]] for name in bound.arguments})
    named = bound.arguments | bound.kwargs
    return (*bound.args[len(all_args) - len(args) : len(all_args)], *map(named.get, kwargs))


def _join(call: Call, axis: str) -> list[Any]:
    mesh = jax.sharding.get_mesh()
    batch = call.batch
    spanning = [(i, r.batch) for i, r in enumerate(call.inputs) if len(r.batch) == len(batch)]
    parts = [i for i, prefix in spanning if batch and prefix[0] == batch[0]]
    for i in parts:
        if not _processes.is_local(call.arrays[i]):
            raise IronwoodError(
                f"{call.inputs[i]} is already a global array, or is being traced. Pass this "
                f"process's own part, such as a NumPy array, outside `jit`."
            )
    if _processes.is_eager_across_processes():
        _processes.require_equal(call.inputs, call.arrays, parts)
    devices = mesh.local_mesh.shape[axis]
    processes = _processes.count(mesh)
    if devices * processes != mesh.shape[axis]:
        raise IronwoodError(
            f"the {processes} processes do not each have their own part of mesh axis {axis!r}. "
            f"Lay the mesh {dict(mesh.shape)} out so that this axis runs across them."
        )
    if not batch or batch[0] % devices:
        raise IronwoodError(
            f"this process's batch is {batch}, but needs a first axis that divides among its "
            f"{devices} devices on mesh axis {axis!r}. Pad or reshape it."
        )
    specs = {i: PartitionSpec(*(None,) * call.inputs[i].start, axis) for i in parts}
    return [
        _global(array, NamedSharding(mesh, specs.get(i, PartitionSpec())))
        if _processes.is_local(array)
        else array
        for i, array in enumerate(call.arrays)
    ]


def _global(array: Any, sharding: NamedSharding) -> Any:
    joined = jax.make_array_from_process_local_data(sharding, _processes.to_host(array))
    if is_key(array):
        return jax.random.wrap_key_data(joined, impl=jax.random.key_impl(array))
    return joined
