# Written by jixp, checksum a18c374a69d6b49c.
"""Compiled from xor.jixp. Edit that file, not this one."""

import jax
import jax.numpy as jnp

__all__ = ["init_net", "net"]

DIMS = {}


def _init_linear(key, shape):
    return {"w": jax.random.normal(key, shape) * shape[0] ** -0.5}


def _check_input(x, width, min_rank=1):
    if x.ndim < min_rank or x.shape[-1] != width:
        axes = "..., seq" if min_rank == 2 else "..."
        raise ValueError(f"expected an input of shape ({axes}, {width}), got {x.shape}")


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
    _check_input(x, 2)
    x = jnp.tanh(x @ params[0]["w"])
    x = jnp.tanh(x @ params[1]["w"])
    return x @ params[2]["w"]
