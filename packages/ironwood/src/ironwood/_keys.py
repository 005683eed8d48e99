"""PRNG keys: one for each case, unless an annotation says that cases share one."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ironwood._dimensions import Axes, Reading, is_key
from ironwood._errors import IronwoodError
from ironwood._leaves import Container


def require_own_keys(
    readings: Sequence[Reading], containers: Sequence[Container], batch: Axes
) -> list[int]:
    """Raise if cases would share a key, and return the places of the streams that may.

    An NNX layer keeps its stream when it has no use for it, as after `eval()`. A stream counts its
    draws, so it can be refused once the body has drawn.
    """
    streams = []
    for i, reading in enumerate(readings):
        if not (batch and _holds_keys(reading)) or _is_settled(reading, batch):
            continue
        if stream := next((c for c in containers if i in c.leaves and _is_stream(c.value)), None):
            streams.append(stream.place)
            continue
        on_purpose = "`*#batch`" if reading.mapped else "`Shared[...]`"
        raise IronwoodError(
            f"{reading} would give several cases of the batch {batch} the same PRNG key, and so "
            f"the same random numbers. Write `Split[...]` around its annotation to give each case "
            f'its own, or map a key for each with `Key[Array, "*batch"]`. Write {on_purpose} if '
            f"they are meant to share it, or if it is no key."
        )
    return streams


def _holds_keys(reading: Reading) -> bool:
    """A raw key is two `uint32` words, on an axis that is not named for something else."""
    leaf = reading.leaf
    if leaf.dtype != np.uint32 or not (reading.dims and leaf.shape):
        return is_key(leaf)
    name = reading.dims[-1].name
    typed = reading.spec is not None and reading.spec.annotation.dtypes == ("prng_key",)
    return typed or name == "key" or (name in ("", "2") and leaf.shape[-1] == 2)


def _is_settled(reading: Reading, batch: Axes) -> bool:
    if not reading.mapped:
        return reading.option.mapped is False
    stretches = reading.spec is not None and "#" in "".join(reading.spec.prefix)
    return reading.option.splits or stretches or math.prod(reading.batch) == math.prod(batch)


def _is_stream(value: Any) -> bool:
    return type(value).__name__ == "RngStream" and type(value).__module__.startswith("flax.")


def split(keys: Any, prefix: Axes, batch: Axes) -> Any:
    """Keys that start with `prefix`, split along the axes of `batch` that they lack."""
    if prefix == batch:
        return keys
    if keys.ndim == (0 if is_key(keys) else 1):
        return jax.random.split(keys, batch)
    if not is_key(keys):
        return jax.random.key_data(split(jax.random.wrap_key_data(keys), prefix, batch))
    own, body = (1,) * (len(batch) - len(prefix)) + prefix, keys.shape[len(prefix) :]
    lacked = tuple(1 if size == full else full for size, full in zip(own, batch, strict=True))
    parts = jax.vmap(lambda key: jax.random.split(key, lacked))(keys.ravel())
    parts = parts.reshape(own + body + lacked)
    # Each new axis goes beside the old one that it fills.
    parts = jnp.moveaxis(parts, range(-len(batch), 0), range(1, 2 * len(batch), 2))
    return parts.reshape(batch + body)
