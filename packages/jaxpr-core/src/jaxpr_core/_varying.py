"""The part of an array's type that says how it differs between the devices of a `shard_map`."""

from typing import Any

import jax


def vary_alike(*arrays: Any) -> list[Any]:
    """Each typed as varying over every mesh axis that any does, as a primitive's operands are."""
    own = [_varying(jax.typeof(array)) for array in arrays]
    lacking = (tuple(sorted(frozenset().union(*own) - axes)) for axes in own)
    pairs = zip(arrays, lacking, strict=True)
    return [jax.lax.pcast(array, axes, to="varying") if axes else array for array, axes in pairs]


def _varying(aval: Any) -> frozenset[str]:
    newer = getattr(aval, "manual_axis_type", None)
    return frozenset(aval.vma if newer is None else newer.varying)
