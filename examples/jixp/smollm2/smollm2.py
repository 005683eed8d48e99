# Written by jixp, checksum 3a285d263ea6aefb.
"""Compiled from smollm2.jixp. Edit that file, not this one."""

import jax
import jax.numpy as jnp

__all__ = ["block", "init_block", "init_smollm2", "smollm2"]

DIMS = {"vocab": 49152, "d": 576, "heads": 9, "kv_heads": 3, "ffn": 1536, "layers": 30}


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
        "q": _init_linear(keys[0], (576, 576)),
        "k": _init_linear(keys[1], (576, 192)),
        "v": _init_linear(keys[2], (576, 192)),
        "o": _init_linear(keys[3], (576, 576)),
    }


def _init_block_layer0(key):
    keys = jax.random.split(key, 2)
    return [
        {"scale": jnp.ones(576)},
        _init_block_attention(keys[1]),
    ]


def _init_block_swiglu(key):
    keys = jax.random.split(key, 3)
    return {
        "gate": _init_linear(keys[0], (576, 1536)),
        "up": _init_linear(keys[1], (576, 1536)),
        "down": _init_linear(keys[2], (1536, 576)),
    }


def _init_block_layer1(key):
    keys = jax.random.split(key, 2)
    return [
        {"scale": jnp.ones(576)},
        _init_block_swiglu(keys[1]),
    ]


def init_block(key):
    """Draw 3,540,096 parameters."""
    keys = jax.random.split(key, 2)
    return [
        _init_block_layer0(keys[0]),
        _init_block_layer1(keys[1]),
    ]


def _block_attention(params, x):
    """(attention 576 9 #:kv-heads 3 #:causal #:rope #:rope-theta 100000.0)"""
    q = _split_heads(x @ params["q"]["w"], 9)
    k = _split_heads(x @ params["k"]["w"], 3)
    v = _split_heads(x @ params["v"]["w"], 3)
    q = _rope(q, theta=100000.0)
    k = _rope(k, theta=100000.0)
    # Each key-value head serves 3 query heads.
    k = jnp.repeat(k, 3, axis=-3)
    v = jnp.repeat(v, 3, axis=-3)
    scores = (q * 64**-0.5) @ k.swapaxes(-1, -2)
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
    """(swiglu 576 1536)"""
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
    """(..., seq, 576) -> (..., seq, 576)"""
    _check_input(x, 576, min_rank=2)
    x = _block_layer0(params[0], x)
    return _block_layer1(params[1], x)


def _init_smollm2_layer1(key):
    keys = jax.random.split(key, 30)
    return jax.vmap(init_block)(keys)


def init_smollm2(key):
    """Draw 134,515,008 parameters."""
    keys = jax.random.split(key, 4)
    return [
        _init_table(keys[0], (49152, 576)),
        _init_smollm2_layer1(keys[1]),
        {"scale": jnp.ones(576)},
        {},
    ]


def _smollm2_layer0(params, x):
    """(embedding 49152 576)"""
    # An id outside the vocabulary gives NaN, never another token's row.
    return params.at[x].get(mode="fill", wrap_negative_indices=False)


def _smollm2_layer1(params, x):
    """(repeat 30 block #:scan)"""
    # For gradients, store matrix products and redo the cheap steps between them.
    policy = jax.checkpoint_policies.dots_saveable
    layer = jax.checkpoint(block, prevent_cse=False, policy=policy)

    def step(x, layer_params):
        return layer(layer_params, x), None

    return jax.lax.scan(step, x, params, length=30)[0]


def _smollm2_layer2(params, x):
    """(rmsnorm 576 #:eps 1e-05)"""
    return _rmsnorm(params, x, eps=1e-05)


def _smollm2_layer3(params, x):
    """(tied-head)"""
    return x @ params.T


@jax.jit
def smollm2(params, x):
    """Token ids (..., seq) -> (..., seq, 49152)"""
    x = _smollm2_layer0(params[0], x)
    x = _smollm2_layer1(params[1], x)
    x = _smollm2_layer2(params[2], x)
    return _smollm2_layer3(params[0], x)
