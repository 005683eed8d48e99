# Written by jixp, checksum 5d7ad85e1f24ffa2.
"""Compiled from mnist.jixp. Edit that file, not this one."""

import jax
import jax.numpy as jnp

__all__ = ["classifier", "init_classifier"]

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


def _init_affine(key, shape):
    weight = jax.random.normal(key, shape) * shape[0] ** -0.5
    return {"w": weight, "b": jnp.zeros(shape[1])}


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
    _check_params(params, init_classifier)
    _check_input(x, 784)
    x = jax.nn.gelu(x @ params[0]["w"] + params[0]["b"])
    x = jax.nn.gelu(x @ params[1]["w"] + params[1]["b"])
    return x @ params[2]["w"] + params[2]["b"]
