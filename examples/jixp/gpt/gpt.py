# Written by jixp, checksum eaca3b3ce0c1ce88.
"""Compiled from gpt.jixp. Edit that file, not this one."""

import jax
import jax.numpy as jnp

__all__ = ["block", "gpt", "init_block", "init_gpt"]

DIMS = {"vocab": 256, "d": 128, "heads": 8, "layers": 4, "block_size": 512}


def _init_table(key, shape):
    return 0.02 * jax.random.normal(key, shape)


def _init_linear(key, shape):
    return {"w": jax.random.normal(key, shape) * shape[0] ** -0.5}


def _init_affine(key, shape):
    weight = jax.random.normal(key, shape) * shape[0] ** -0.5
    return {"w": weight, "b": jnp.zeros(shape[1])}


def _init_layernorm(width):
    return {"scale": jnp.ones(width), "shift": jnp.zeros(width)}


def _check_input(x, width, min_rank=1):
    if x.ndim < min_rank or x.shape[-1] != width:
        axes = "..., seq" if min_rank == 2 else "..."
        raise ValueError(f"expected an input of shape ({axes}, {width}), got {x.shape}")


def _check_copies(params, count):
    if len(params) != count:
        raise ValueError(f"expected parameters for {count} layers, got {len(params)}")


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
        "q": _init_linear(keys[0], (128, 128)),
        "k": _init_linear(keys[1], (128, 128)),
        "v": _init_linear(keys[2], (128, 128)),
        "o": _init_linear(keys[3], (128, 128)),
    }


def _init_block_layer0(key):
    keys = jax.random.split(key, 2)
    return [
        _init_layernorm(128),
        _init_block_attention(keys[1]),
    ]


def _init_block_mlp(key):
    keys = jax.random.split(key, 2)
    return [
        _init_affine(keys[0], (128, 512)),
        _init_affine(keys[1], (512, 128)),
    ]


def _init_block_layer1(key):
    keys = jax.random.split(key, 2)
    return [
        _init_layernorm(128),
        _init_block_mlp(keys[1]),
    ]


def init_block(key):
    """Draw 197,760 parameters."""
    keys = jax.random.split(key, 2)
    return [
        _init_block_layer0(keys[0]),
        _init_block_layer1(keys[1]),
    ]


def _block_attention(params, x):
    """(attention 128 8 #:causal)"""
    q = _split_heads(x @ params["q"]["w"], 8)
    k = _split_heads(x @ params["k"]["w"], 8)
    v = _split_heads(x @ params["v"]["w"], 8)
    scores = (q * 16**-0.5) @ k.swapaxes(-1, -2)
    past = jnp.tril(jnp.ones(scores.shape[-2:], jnp.bool_))
    scores = jnp.where(past, scores, -jnp.inf)
    x = _merge_heads(jax.nn.softmax(scores, axis=-1) @ v)
    return x @ params["o"]["w"]


def _block_layer0(params, x):
    """(residual layernorm attention)"""
    y = _layernorm(params[0], x, eps=1e-05)
    y = _block_attention(params[1], y)
    return x + y


def _block_mlp(params, x):
    """(mlp 128 [512] 128 #:activation gelu #:bias)"""
    x = jax.nn.gelu(x @ params[0]["w"] + params[0]["b"])
    return x @ params[1]["w"] + params[1]["b"]


def _block_layer1(params, x):
    """(residual layernorm mlp)"""
    y = _layernorm(params[0], x, eps=1e-05)
    y = _block_mlp(params[1], y)
    return x + y


@jax.jit
def block(params, x):
    """(..., seq, 128) -> (..., seq, 128)"""
    _check_input(x, 128, min_rank=2)
    x = _block_layer0(params[0], x)
    return _block_layer1(params[1], x)


def _init_gpt_layer2(key):
    keys = jax.random.split(key, 4)
    return [init_block(k) for k in keys]


def _init_gpt_layer4(key):
    return [_init_linear(key, (128, 256))]


def init_gpt(key):
    """Draw 922,368 parameters."""
    keys = jax.random.split(key, 5)
    return [
        _init_table(keys[0], (256, 128)),
        _init_table(keys[1], (512, 128)),
        _init_gpt_layer2(keys[2]),
        _init_layernorm(128),
        _init_gpt_layer4(keys[4]),
    ]


def _gpt_layer0(params, x):
    """(embedding 256 128)"""
    # An id outside the vocabulary gives NaN, never another token's row.
    return params.at[x].get(mode="fill", wrap_negative_indices=False)


def _gpt_layer1(params, x):
    """(pos-embedding 512 128)"""
    seq = x.shape[-2]
    if seq > 512:
        raise ValueError(f"got {seq} positions, but the table has 512")
    return x + params[:seq]


def _gpt_layer2(params, x):
    """(repeat 4 block)"""
    _check_copies(params, 4)
    for layer_params in params:
        x = block(layer_params, x)
    return x


def _gpt_layer3(params, x):
    """(layernorm 128 #:eps 1e-05)"""
    return _layernorm(params, x, eps=1e-05)


def _gpt_layer4(params, x):
    """(mlp 128 [] 256)"""
    return x @ params[0]["w"]


@jax.jit
def gpt(params, x):
    """Token ids (..., seq) -> (..., seq, 256)"""
    x = _gpt_layer0(params[0], x)
    x = _gpt_layer1(params[1], x)
    x = _gpt_layer2(params[2], x)
    x = _gpt_layer3(params[3], x)
    return _gpt_layer4(params[4], x)
