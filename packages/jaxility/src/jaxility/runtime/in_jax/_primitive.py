"""A script as an operation of JAX's. A plain `ffi_call` cannot be transposed, and under `vmap`
either copies each setting for every member or leaves them one workspace between them."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxility._base import JaxilityError
from jaxility.runtime.in_jax._script import TARGET, Script
from jaxpr_core import vary_alike

_call = Primitive("jaxility_call")
_call.multiple_results = True


def run(script: Script, operands: Sequence[Any], dtype: Any) -> list[jax.Array]:
    return _bind(operands, (script,), dtype)


def run_linear(forward: Script, transposed: Script, operands: Sequence[Any]) -> jax.Array:
    """Of a script whose one result is linear in its last operand."""
    return _bind(operands, (forward, transposed), operands[-1].dtype)[0]


def _bind(operands: Sequence[Any], scripts: tuple[Script, ...], dtype: Any) -> list[jax.Array]:
    flat = vary_alike(*(operand.ravel() for operand in operands))
    return list(_call.bind(*flat, scripts=scripts, dtype=np.dtype(dtype)))


@functools.partial(jax.jit, static_argnames=("scripts", "dtype"))
def _compiled(*operands: Any, scripts: tuple[Script, ...], dtype: Any) -> Any:
    return _call.bind(*operands, scripts=scripts, dtype=dtype)


def _evaluate(*operands: Any, scripts: tuple[Script, ...], dtype: Any) -> Any:
    with jax.disable_jit(False):
        return _compiled(*operands, scripts=scripts, dtype=dtype)


def _results(first: Any, *_: Any, scripts: tuple[Script, ...], dtype: Any) -> list[Any]:
    """The first operand has the whole batch, and so says how the results lie on devices."""
    return [
        first.update(shape=(*first.shape[:-1], size), dtype=np.dtype(own or dtype), weak_type=False)
        for size, own in scripts[0].results
    ]


def _lower(context: Any, *operands: Any, scripts: tuple[Script, ...], dtype: Any) -> Any:
    aliases = {0: 0} if scripts[0].in_place else {}
    rule = jax.ffi.ffi_lowering(TARGET, operand_output_aliases=aliases)
    return rule(context, *operands, key=np.int64(scripts[0].key))


def _refuse_device(*_: Any, **__: Any) -> Any:
    raise JaxilityError(
        "the controller is C, which runs only on a CPU. Call it under "
        "`jax.default_device(jax.devices('cpu')[0])`, with its arguments there."
    )


def _batch(axis: Any, operands: Sequence[Any], axes: Sequence[int | None], **params: Any) -> Any:
    if all(own is None for own in axes):
        results = _call.bind(*operands, **params)
        return results, [None] * len(results)
    first = batching.bdim_at_front(operands[0], axes[0], axis.size, axis.explicit_mesh_axis)
    rest = (batching.bdim_at_front(*pair, 1) for pair in zip(operands[1:], axes[1:], strict=True))
    results = _call.bind(first, *rest, **params)
    return results, [0] * len(results)


def _differentiate(operands: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    if len(params["scripts"]) == 1 or not all(isinstance(t, ad.Zero) for t in tangents[:-1]):
        raise JaxilityError("a controller's step has first derivatives, but no second ones")
    return _call.bind(*operands, **params), _call.bind(*operands[:-1], tangents[-1], **params)


def _transpose(cotangents: Any, *operands: Any, scripts: tuple[Script, ...], dtype: Any) -> Any:
    *known, linear = operands
    cotangent = ad.instantiate_zeros(cotangents[0])
    (result,) = _call.bind(*known, cotangent, scripts=scripts[::-1], dtype=dtype)
    shared = [i for i, size in enumerate(linear.aval.shape) if size != result.shape[i]]
    return [*[None] * len(known), result.sum(shared, keepdims=True) if shared else result]


_call.def_impl(_evaluate)
_call.def_abstract_eval(_results)
mlir.register_lowering(_call, _refuse_device)
mlir.register_lowering(_call, _lower, platform="cpu")
batching.fancy_primitive_batchers[_call] = _batch
ad.primitive_jvps[_call] = _differentiate
ad.primitive_transposes[_call] = _transpose
