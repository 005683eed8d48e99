"""The types of a jaxpr's values."""

import functools
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp


def avals(atoms: Iterable[Any]) -> list[Any]:
    """The shape and dtype of each variable or literal."""
    return [atom.aval for atom in atoms]


@functools.cache
def is_float(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.floating))


@functools.cache
def integer_info(dtype: Any) -> Any:
    """The `bits`, `min` and `max` of an integer type."""
    return jnp.iinfo(dtype)  # type: ignore[no-untyped-call]


def epsilon(dtype: Any) -> float:
    return float(jnp.finfo(dtype).eps)  # type: ignore[no-untyped-call]
