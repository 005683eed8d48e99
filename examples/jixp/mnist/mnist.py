# Written by jixp, checksum e55d283b8df3d6fa.
"""Compiled from mnist.jixp. Edit that file, not this one."""

import jax
import jax.numpy as jnp

__all__ = ["classifier", "init_classifier"]

DIMS = {}


def _init_affine(key, shape):
    weight = jax.random.normal(key, shape) * shape[0] ** -0.5
    return {"w": weight, "b": jnp.zeros(shape[1])}


def _check_input(x, width, min_rank=1):
    if x.ndim < min_rank or x.shape[-1] != width:
        axes = "..., seq" if min_rank == 2 else "..."
        raise ValueError(f"expected an input of shape ({axes}, {width}), got {x.shape}")


def init_classifier(key):
    """Draw 235,146 parameters."""
    keys = jax.random.split(key, 3)
    return [
        _init_affine(keys[0], (784, 256)),
        _init_affine(keys[1], (256, 128)),
        _init_affine(keys[2], (128, 10)),
    ]


@jax.jit
def classifier(params, x):
    """(..., 784) -> (..., 10)"""
    _check_input(x, 784)
    x = jax.nn.gelu(x @ params[0]["w"] + params[0]["b"])
    x = jax.nn.gelu(x @ params[1]["w"] + params[1]["b"])
    return x @ params[2]["w"] + params[2]["b"]
