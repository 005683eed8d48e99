# Written by jixp, checksum 4487adf591d96cd1.
"""Compiled from lm.jixp. Edit that file, not this one."""

import jax
import jax.numpy as jnp

__all__ = ["block", "init_block", "init_lm", "lm"]

DIMS = {"vocab": 256, "d": 96, "heads": 4, "layers": 3}


def _init_table(key, shape):
    return 0.02 * jax.random.normal(key, shape)


def _init_linear(key, shape):
    return {"w": jax.random.normal(key, shape) * shape[0] ** -0.5}


def _check_input(x, width, min_rank=1):
    if x.ndim < min_rank or x.shape[-1] != width:
        axes = "..., seq" if min_rank == 2 else "..."
        raise ValueError(f"expected an input of shape ({axes}, {width}), got {x.shape}")


def _rmsnorm(params, x, eps):
    return _normalize(x, eps) * params["scale"]


def _normalize(x, eps):
    """Scale the last axis to a root mean square of one."""
    dtype = (1.0 * x).dtype  # Integers come out as floats.
    x = x.astype(jnp.result_type(dtype, jnp.float32))  # Squares overflow float16.
    mean_square = jnp.square(x).mean(axis=-1, keepdims=True)
    return (x * jax.lax.rsqrt(mean_square + eps)).astype(dtype)


def _split_heads(x, heads):
    """(..., seq, width) -> (..., heads, seq, width / heads)"""
    return x.reshape(*x.shape[:-1], heads, x.shape[-1] // heads).swapaxes(-2, -3)


def _merge_heads(x):
    *batch, heads, seq, width = x.shape
    return x.swapaxes(-2, -3).reshape(*batch, seq, heads * width)


def _rope(x, theta):
    """Rotate features i and i + width / 2 by an angle that grows with position."""
    seq, half = x.shape[-2], x.shape[-1] // 2
    angles = jnp.arange(seq)[:, None] / theta ** (jnp.arange(half) / half)
    cos, sin = jnp.cos(angles).astype(x.dtype), jnp.sin(angles).astype(x.dtype)
    a, b = x[..., :half], x[..., half:]
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)


def _init_block_attention(key):
    keys = jax.random.split(key, 4)
    return {
        "q": _init_linear(keys[0], (96, 96)),
        "k": _init_linear(keys[1], (96, 48)),
        "v": _init_linear(keys[2], (96, 48)),
        "o": _init_linear(keys[3], (96, 96)),
    }


def _init_block_layer0(key):
    keys = jax.random.split(key, 2)
    return [
        {"scale": jnp.ones(96)},
        _init_block_attention(keys[1]),
    ]


def _init_block_swiglu(key):
    keys = jax.random.split(key, 3)
    return {
        "gate": _init_linear(keys[0], (96, 256)),
        "up": _init_linear(keys[1], (96, 256)),
        "down": _init_linear(keys[2], (256, 96)),
    }


def _init_block_layer1(key):
    keys = jax.random.split(key, 2)
    return [
        {"scale": jnp.ones(96)},
        _init_block_swiglu(keys[1]),
    ]


def init_block(key):
    """Draw 101,568 parameters."""
    keys = jax.random.split(key, 2)
    return [
        _init_block_layer0(keys[0]),
        _init_block_layer1(keys[1]),
    ]


def _block_attention(params, x):
    """(attention 96 4 #:kv-heads 2 #:causal #:rope #:rope-theta 10000.0)"""
    q = _split_heads(x @ params["q"]["w"], 4)
    k = _split_heads(x @ params["k"]["w"], 2)
    v = _split_heads(x @ params["v"]["w"], 2)
    q = _rope(q, theta=10000.0)
    k = _rope(k, theta=10000.0)
    # Each key-value head serves 2 query heads.
    k = jnp.repeat(k, 2, axis=-3)
    v = jnp.repeat(v, 2, axis=-3)
    scores = (q * 24**-0.5) @ k.swapaxes(-1, -2)
    past = jnp.tril(jnp.ones(scores.shape[-2:], jnp.bool_))
    scores = jnp.where(past, scores, -jnp.inf)
    x = _merge_heads(jax.nn.softmax(scores, axis=-1) @ v)
    return x @ params["o"]["w"]


def _block_layer0(params, x):
    """(residual rmsnorm attention)"""
    y = _rmsnorm(params[0], x, eps=1e-05)
    y = _block_attention(params[1], y)
    return x + y


def _block_swiglu(params, x):
    """(swiglu 96 256)"""
    gate = jax.nn.silu(x @ params["gate"]["w"])
    x = gate * (x @ params["up"]["w"])
    return x @ params["down"]["w"]


def _block_layer1(params, x):
    """(residual rmsnorm swiglu)"""
    y = _rmsnorm(params[0], x, eps=1e-05)
    y = _block_swiglu(params[1], y)
    return x + y


@jax.jit
def block(params, x):
    """(..., seq, 96) -> (..., seq, 96)"""
    _check_input(x, 96, min_rank=2)
    x = _block_layer0(params[0], x)
    return _block_layer1(params[1], x)


def _init_lm_layer1(key):
    keys = jax.random.split(key, 3)
    return jax.vmap(init_block)(keys)


def init_lm(key):
    """Draw 329,376 parameters."""
    keys = jax.random.split(key, 4)
    return [
        _init_table(keys[0], (256, 96)),
        _init_lm_layer1(keys[1]),
        {"scale": jnp.ones(96)},
        {},
    ]


def _lm_layer0(params, x):
    """(embedding 256 96)"""
    # An id outside the vocabulary gives NaN, never another token's row.
    return params.at[x].get(mode="fill", wrap_negative_indices=False)


def _lm_layer1(params, x):
    """(repeat 3 block #:scan)"""
    # For gradients, store matrix products and redo the cheap steps between them.
    policy = jax.checkpoint_policies.dots_saveable
    layer = jax.checkpoint(block, prevent_cse=False, policy=policy)

    def step(x, layer_params):
        return layer(layer_params, x), None

    return jax.lax.scan(step, x, params, length=3)[0]


def _lm_layer2(params, x):
    """(rmsnorm 96 #:eps 1e-05)"""
    return _rmsnorm(params, x, eps=1e-05)


def _lm_layer3(params, x):
    """(tied-head)"""
    return x @ params.T


@jax.jit
def lm(params, x):
    """Token ids (..., seq) -> (..., seq, 256)"""
    x = _lm_layer0(params[0], x)
    x = _lm_layer1(params[1], x)
    x = _lm_layer2(params[2], x)
    return _lm_layer3(params[0], x)
