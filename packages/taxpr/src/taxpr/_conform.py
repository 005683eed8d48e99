"""Give a replacement the exact type of the array that it replaces, or say why it cannot have it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from taxpr._errors import TaxprError
from taxpr._trees import is_array

_KINDS: tuple[Any, ...] = (jnp.bool_, jnp.integer, jnp.floating, jnp.complexfloating)


def as_array(value: Any, what: str, dtype: Any = None) -> jax.Array:
    """Python and NumPy integers take an integer `dtype` here, while their range can be checked."""
    if not (is_array(value) or isinstance(value, int | float | complex)):
        raise TaxprError(f"{what} holds {value!r}; expected an array or a number.")
    known = isinstance(value, int | np.ndarray | np.integer)
    if known and dtype is not None and _is_integer(dtype) and _is_integer(np.result_type(value)):
        if np.any(np.asarray(value).astype(dtype) != value):
            raise TaxprError(f"{what} holds {value!r}, which the tagged {dtype} cannot hold.")
        return jnp.asarray(value, dtype)
    return jnp.asarray(value)


def varying_axes(aval: Any) -> frozenset[Any]:
    """The mesh axes of a `shard_map` along which devices hold different values."""
    return frozenset(aval.manual_axis_type.varying)


def conform(value: Any, like: Any, what: str) -> jax.Array:
    """Cast and place `value` as `like` is. The shapes must agree already."""
    wanted = jax.typeof(like)
    new = as_array(value, what, wanted.dtype)
    if new.shape != wanted.shape:
        raise TaxprError(f"{what} has shape {new.shape}; the tagged value has {wanted.shape}.")
    if new.dtype != wanted.dtype:
        have, want = _kind(new.dtype), _kind(wanted.dtype)
        integers = _is_integer(new.dtype) and _is_integer(wanted.dtype)
        wraps = integers and not np.can_cast(new.dtype, wanted.dtype)
        if have is None or want is None or have > want or wraps:
            raise TaxprError(
                f"{what} has dtype {new.dtype}, which the tagged {wanted.dtype} cannot hold. "
                "Cast it yourself if that is what you mean."
            )
        new = new.astype(wanted.dtype)

    varying = varying_axes(jax.typeof(new))
    if extra := varying - varying_axes(wanted):
        raise TaxprError(
            f"{what} differs between devices along {sorted(extra)}, and the tagged value does "
            "not. Reduce it with a collective such as lax.pmean."
        )
    if missing := varying_axes(wanted) - varying:
        new = lax.pcast(new, tuple(missing), to="varying")
    if jax.typeof(new).sharding.spec != wanted.sharding.spec:
        new = jax.reshard(new, wanted.sharding)
    return new


def _is_integer(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.integer))


def _kind(dtype: Any) -> int | None:
    return next((rank for rank, kind in enumerate(_KINDS) if jnp.issubdtype(dtype, kind)), None)
