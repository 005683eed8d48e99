"""Concrete values for a numerical check, and the guard on how many it may allocate."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxpr_core as jc
from dextiny._chain import Wildcard
from dextiny._errors import DextinyError, suggestion
from dextiny._graph import Type
from dextiny._reference import Reference
from dextiny._tracing import Leaf

_ADVICE = "Use smaller dimensions, or raise max_elements if the allocation is intended."


def guard_inputs(leaves: Iterable[Leaf], limit: int) -> None:
    total = sum(math.prod(np.shape(leaf.struct)) for leaf in leaves)
    if total > limit:
        raise DextinyError(
            f"the input, operands and arguments hold {total:,} elements, over "
            f"max_elements={limit:,}. {_ADVICE}"
        )


def guard_intermediates(side: str, jaxpr: Any, limit: int) -> None:
    for site in jc.walk(jaxpr):
        for var in site.eqn.outvars:
            type = Type.of(var.aval)
            if (size := math.prod(type.shape)) > limit:
                raise DextinyError(
                    f"{site.source}: the {side}'s {site.eqn.primitive.name} makes an intermediate "
                    f"{type} of {size:,} elements, over max_elements={limit:,}. {_ADVICE}"
                )


def generate(reference: Reference, seed: int) -> Any:
    """A deterministic value for the primary input."""
    shape, dtype = reference.input.struct.shape, reference.input.struct.dtype
    interval = reference.chain.input._interval(reference.bindings)
    rng = np.random.default_rng(seed)
    values: Any
    if jnp.issubdtype(dtype, jnp.integer):
        values = rng.integers(*interval, shape) if interval else np.zeros(shape)
    elif dtype == np.bool_:
        values = rng.integers(0, 2, shape)
    else:
        parts = rng.uniform(*interval, (2, *shape)) if interval else rng.normal(size=(2, *shape))
        values = parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]
    values = np.asarray(values).astype(dtype)
    if interval and jnp.issubdtype(dtype, jnp.floating):  # Rounding can reach the open end.
        values = np.where(values >= interval[1], np.asarray(interval[0], dtype), values)
    return jnp.asarray(values)


def checked(value: Any, leaf: Leaf, what: str) -> Any:
    """`value` as an array, if it has the type that `leaf` was traced with."""
    expected = Type.of(jax.typeof(leaf.struct))
    if hasattr(value, "get_value"):  # A Flax variable.
        value = value.get_value()
    try:
        is_number = isinstance(value, int | float | complex) and not isinstance(value, np.generic)
        array = jnp.asarray(value, jnp.result_type(value, expected.dtype) if is_number else None)
    except (TypeError, ValueError) as error:
        raise DextinyError(f"{what} must be a {expected} array; got {value!r:.80}.") from error
    if Type.of(array) != expected:
        raise DextinyError(f"{what} must be {expected}; got {Type.of(array)}.")
    return array


def operand_values(reference: Reference, given: Mapping[Any, Any]) -> list[Any]:
    """A value for each operand: the one given, a wildcard's binding, or the operand itself."""
    operands = reference.operands[1:]
    values = {_position(key, operands): value for key, value in given.items()}
    if len(values) < len(given):
        raise DextinyError("an operand is given twice, by name and by object; keep one.")
    for i, (operand, leaf) in enumerate(operands):
        if isinstance(operand, Wildcard):
            bound = reference.bindings[operand.key]
            values.setdefault(i, np.asarray(bound).astype(leaf.struct.dtype))
        elif leaf.data is not None:
            values.setdefault(i, leaf.data)
    if missing := [leaf.label for i, (_, leaf) in enumerate(operands) if i not in values]:
        raise DextinyError(
            f"a numerical check needs the values that the original uses for {', '.join(missing)}. "
            "Pass operands={name or AbstractArray: value}."
        )
    return [
        checked(values[i], leaf, f"the operand {leaf.label!r}")
        for i, (_, leaf) in enumerate(operands)
    ]


def _position(key: Any, operands: Sequence[tuple[Any, Leaf]]) -> int:
    names = [
        operand.key if isinstance(operand, Wildcard) else leaf.label for operand, leaf in operands
    ]
    if isinstance(key, str):
        found = [i for i, name in enumerate(names) if name == key]
    else:
        found = [i for i, (operand, _) in enumerate(operands) if operand is key]
    if len(found) > 1:
        raise DextinyError(
            f"{len(found)} operands are named {key!r}; give each by its AbstractArray."
        )
    if not found:
        hint = suggestion(key, names) if isinstance(key, str) else ""
        raise DextinyError(f"the reference has no operand {key!r}; it has {names}.{hint}")
    return found[0]
