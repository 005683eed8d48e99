"""Checks that several processes agree on what JAX will assume they agree on."""

import hashlib
from collections.abc import Collection, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from ironwood._dimensions import Reading, is_key
from ironwood._errors import IronwoodError


def is_eager_across_processes() -> bool:
    """Whether the current mesh spans several processes, and all of them, outside any trace."""
    if jax.process_count() == 1:
        return False
    try:
        mesh = jax.sharding.get_mesh()
    except ValueError:
        return False
    return bool(count(mesh) == jax.process_count())


def count(mesh: jax.sharding.Mesh) -> int:
    return len({device.process_index for device in mesh.devices.flat})


def is_local(array: Any) -> bool:
    """Whether this process holds all of `array`. One made under a mesh is called replicated."""
    if isinstance(array, jax.core.Tracer):
        return False
    return bool(array.is_fully_addressable or array.is_fully_replicated)


def to_host(array: Any) -> Any:
    """The contents of a local array, or the words of a key."""
    with jax.set_mesh(None):
        array = array if array.is_fully_addressable else array.addressable_data(0)
        return np.asarray(jax.random.key_data(array) if is_key(array) else array)


def require_equal(
    readings: Sequence[Reading], arrays: Sequence[Any], parts: Collection[int] = ()
) -> None:
    """Raise in every process if local arrays differ between them; `parts` may in their contents."""
    local = [(i, reading) for i, reading in enumerate(readings) if is_local(arrays[i])]
    if not local:
        return
    digests = np.array([_digest(arrays[i], i not in parts) for i, _ in local])
    with jax.set_mesh(None):
        everyone = np.asarray(multihost_utils.process_allgather(digests))
    for (i, reading), same in zip(local, (everyone == digests).all(axis=(0, 2)), strict=True):
        if same:
            continue
        if i in parts:
            advice = "in shape or type. Give every process the same number of cases."
        elif reading.batch and not parts:
            advice = "but is not part of a global array. Join the parts with `ironwood.distribute`."
        else:
            advice = "but is shared by all their cases. Pass the same value in each."
        raise IronwoodError(f"{reading} differs between processes, {advice}")


def _digest(array: Any, contents: bool) -> Any:
    digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
    if contents:
        digest.update(to_host(array).tobytes())
    return np.frombuffer(digest.digest(), np.uint32)
