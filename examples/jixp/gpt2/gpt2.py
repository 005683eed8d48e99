# Written by jixp, checksum 05b2f38f99b780db.
"""Compiled from gpt2.jixp. Edit that file, not this one."""

import jax
import jax.numpy as jnp

__all__ = ["block", "gpt2", "init_block", "init_gpt2"]

DIMS = {"vocab": 50257, "d": 768, "heads": 12, "layers": 12, "context": 1024}


def _init_table(key, shape):
    return 0.02 * jax.random.normal(key, shape)


def _init_affine(key, shape):
    weight = jax.random.normal(key, shape) * shape[0] ** -0.5
    return {"w": weight, "b": jnp.zeros(shape[1])}


def _init_layernorm(width):
    return {"scale": jnp.ones(width), "shift": jnp.zeros(width)}


def _check_input(x, width, min_rank=1):
    if x.ndim < min_rank or x.shape[-1] != width:
        axes = "..., seq" if min_rank == 2 else "..."
        raise ValueError(f"expected an input of shape ({axes}, {width}), got {x.shape}")


def _layernorm(params, x, eps):
    x = x - x.mean(axis=-1, keepdims=True)
    return _normalize(x, eps) * params["scale"] + params["shift"]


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


def _init_block_attention(key):
    keys = jax.random.split(key, 4)
    return {
        "q": _init_affine(keys[0], (768, 768)),
        "k": _init_affine(keys[1], (768, 768)),
        "v": _init_affine(keys[2], (768, 768)),
        "o": _init_affine(keys[3], (768, 768)),
    }


def _init_block_layer0(key):
    keys = jax.random.split(key, 2)
    return [
        _init_layernorm(768),
        _init_block_attention(keys[1]),
    ]


def _init_block_mlp(key):
    keys = jax.random.split(key, 2)
    return [
        _init_affine(keys[0], (768, 3072)),
        _init_affine(keys[1], (3072, 768)),
    ]


def _init_block_layer1(key):
    keys = jax.random.split(key, 2)
    return [
        _init_layernorm(768),
        _init_block_mlp(keys[1]),
    ]


def init_block(key):
    """Draw 7,087,872 parameters."""
    keys = jax.random.split(key, 2)
    return [
        _init_block_layer0(keys[0]),
        _init_block_layer1(keys[1]),
    ]


def _block_attention(params, x):
    """(attention 768 12 #:causal #:bias)"""
    q = _split_heads(x @ params["q"]["w"] + params["q"]["b"], 12)
    k = _split_heads(x @ params["k"]["w"] + params["k"]["b"], 12)
    v = _split_heads(x @ params["v"]["w"] + params["v"]["b"], 12)
    scores = (q * 64**-0.5) @ k.swapaxes(-1, -2)
    past = jnp.tril(jnp.ones(scores.shape[-2:], jnp.bool_))
    scores = jnp.where(past, scores, -jnp.inf)
    x = _merge_heads(jax.nn.softmax(scores, axis=-1) @ v)
    return x @ params["o"]["w"] + params["o"]["b"]


def _block_layer0(params, x):
    """(residual layernorm attention)"""
    y = _layernorm(params[0], x, eps=1e-05)
    y = _block_attention(params[1], y)
    return x + y


def _block_mlp(params, x):
    """(mlp 768 [3072] 768 #:activation gelu #:bias)"""
    x = jax.nn.gelu(x @ params[0]["w"] + params[0]["b"])
    return x @ params[1]["w"] + params[1]["b"]


def _block_layer1(params, x):
    """(residual layernorm mlp)"""
    y = _layernorm(params[0], x, eps=1e-05)
    y = _block_mlp(params[1], y)
    return x + y


@jax.jit
def block(params, x):
    """(..., seq, 768) -> (..., seq, 768)"""
    _check_input(x, 768, min_rank=2)
    x = _block_layer0(params[0], x)
    return _block_layer1(params[1], x)


def _init_gpt2_layer2(key):
    keys = jax.random.split(key, 12)
    return jax.vmap(init_block)(keys)


def init_gpt2(key):
    """Draw 124,439,808 parameters."""
    keys = jax.random.split(key, 5)
    return [
        _init_table(keys[0], (50257, 768)),
        _init_table(keys[1], (1024, 768)),
        _init_gpt2_layer2(keys[2]),
        _init_layernorm(768),
        {},
    ]


def _gpt2_layer0(params, x):
    """(embedding 50257 768)"""
    # An id outside the vocabulary gives NaN, never another token's row.
    return params.at[x].get(mode="fill", wrap_negative_indices=False)


def _gpt2_layer1(params, x):
    """(pos-embedding 1024 768)"""
    seq = x.shape[-2]
    if seq > 1024:
        raise ValueError(f"got {seq} positions, but the table has 1024")
    return x + params[:seq]


def _gpt2_layer2(params, x):
    """(repeat 12 block #:scan)"""
    # For gradients, store matrix products and redo the cheap steps between them.
    policy = jax.checkpoint_policies.dots_saveable
    layer = jax.checkpoint(block, prevent_cse=False, policy=policy)

    def step(x, layer_params):
        return layer(layer_params, x), None

    return jax.lax.scan(step, x, params, length=12)[0]


def _gpt2_layer3(params, x):
    """(layernorm 768 #:eps 1e-05)"""
    return _layernorm(params, x, eps=1e-05)


def _gpt2_layer4(params, x):
    """(tied-head)"""
    return x @ params.T


@jax.jit
def gpt2(params, x):
    """Token ids (..., seq) -> (..., seq, 50257)"""
    x = _gpt2_layer0(params[0], x)
    x = _gpt2_layer1(params[1], x)
    x = _gpt2_layer2(params[2], x)
    x = _gpt2_layer3(params[3], x)
    return _gpt2_layer4(params[0], x)
