# Written by jixp, checksum 1c4cfc968487a0e8.
"""Compiled from xor.jixp. Edit that file, not this one."""

import jax
import jax.numpy as jnp

__all__ = ["init_net", "net"]

DIMS = {}


def _check_input(x, width, min_rank=1):
    if x.ndim < min_rank or x.shape[-1] != width:
        axes = "..., seq" if min_rank == 2 else "..."
        raise ValueError(f"expected an input of shape ({axes}, {width}), got {x.shape}")


def _check_params(params, init):
    params, expected = jax.eval_shape(lambda: (params, init(jax.random.key(0))))
    _check_layout(params, expected, "params")


def _check_layout(params, expected, path):
    match expected, params:
        case [*wanted], [*got] if len(got) == len(wanted):
            for i in range(len(wanted)):
                _check_layout(got[i], wanted[i], f"{path}[{i}]")
        case {**wanted}, {**got} if got.keys() == wanted.keys():
            for name in wanted:
                _check_layout(got[name], wanted[name], f"{path}[{name!r}]")
        case _ if _describe(params) != _describe(expected):
            got, wanted = _describe(params), _describe(expected)
            raise ValueError(f"expected {path} to be {wanted}, got {got}")


def _describe(params):
    match params:
        case [*_] if params.__class__.__module__ != "numpy":
            return f"a list of {len(params)} items"
        case {} | None:
            return f"a dict of {[*(params or ())]}"
    sizes = " x ".join(f"{size}" for size in params.shape)
    return f"an array of {sizes}" if sizes else "a scalar"


def _init_linear(key, shape):
    return {"w": jax.random.normal(key, shape) * shape[0] ** -0.5}


def init_net(key):
    """Draw 88 parameters."""
    keys = jax.random.split(key, 3)
    return [
        _init_linear(keys[0], (2, 8)),
        _init_linear(keys[1], (8, 8)),
        _init_linear(keys[2], (8, 1)),
    ]


@jax.jit
def net(params, x):
    """(..., 2) -> (..., 1)"""
    _check_params(params, init_net)
    _check_input(x, 2)
    x = jnp.tanh(x @ params[0]["w"])
    x = jnp.tanh(x @ params[1]["w"])
    return x @ params[2]["w"]
