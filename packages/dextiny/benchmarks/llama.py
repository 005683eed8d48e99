"""A Llama-style decoder, without rotary embeddings, and its contract."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import dextiny as dx

# Llama 3 70B has 80 such layers. It has H query heads of size K, in G groups.
SIZES = {"B": 8, "S": 8192, "V": 128_256, "H": 64, "G": 8, "K": 128, "F": 28_672}
_LAYER = {
    "norm1": "H*K",
    "q": "H*K G H//G K",
    "k": "H*K G K",
    "v": "H*K G K",
    "o": "G H//G K H*K",
    "norm2": "H*K",
    "gate": "H*K F",
    "up": "H*K F",
    "down": "F H*K",
}
TOKENS = dx.AbstractArray("B S", dtype="int32", range="0 V")

type Weights = dict[str, Any]


def _declare(layers: int) -> Weights:
    def weight(shape: str) -> dx.AbstractArray:
        return dx.AbstractArray(shape, dtype="bfloat16")

    blocks = [{name: weight(shape) for name, shape in _LAYER.items()} for _ in range(layers)]
    return {
        "embed": weight("V H*K"),
        "blocks": blocks,
        "norm": weight("H*K"),
        "head": weight("H*K V"),
    }


def shapes(layers: int) -> Weights:
    """The model's weights, as shape structs."""
    return jax.tree.map(lambda array: array.resolve(SIZES), _declare(layers))


def _norm(x: jax.Array, scale: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.mean(x**2, -1, keepdims=True) + 1e-5) * scale


def _attention(x: jax.Array, w: Weights) -> jax.Array:
    q, k, v = (jnp.tensordot(x, w[name], 1) for name in "qkv")
    scores = jnp.einsum("bqgrd,bkgd->bgrqk", q, k) / math.sqrt(q.shape[-1])
    scores = jnp.where(jnp.tri(x.shape[1], dtype=bool), scores, -jnp.inf)
    return jnp.tensordot(jnp.einsum("bgrqk,bkgd->bqgrd", jax.nn.softmax(scores), v), w["o"], 3)


def _mlp(x: jax.Array, w: Weights) -> jax.Array:
    return (jax.nn.silu(x @ w["gate"]) * (x @ w["up"])) @ w["down"]


def model(
    faulty: Callable[[int], bool] = lambda _: False, *, jit: bool = False
) -> Callable[..., jax.Array]:
    """The implementation. Each `faulty` layer has one operation too many."""

    def layer(x: jax.Array, w: Weights, is_faulty: bool) -> jax.Array:
        x += _attention(_norm(x, w["norm1"]), w)
        update = _mlp(_norm(x, w["norm2"]), w)
        return x + (jnp.tanh(update) if is_faulty else update)

    step = jax.jit(layer, static_argnums=2) if jit else layer

    def forward(tokens: jax.Array, weights: Weights) -> jax.Array:
        x = weights["embed"][tokens]
        for i, w in enumerate(weights["blocks"]):
            x = step(x, w, faulty(i))
        return _norm(x, weights["norm"]) @ weights["head"]

    return forward


def contract(layers: int) -> dx.CompiledReference:
    weights = _declare(layers)
    chain = TOKENS.operate(lambda ids, table: table[ids], weights["embed"], name="embed")
    for block in weights["blocks"]:
        chain = chain.operate(
            lambda x, w: x + _attention(_norm(x, w["norm1"]), w), block, name="attention"
        )
        chain = chain.operate(lambda x, w: x + _mlp(_norm(x, w["norm2"]), w), block, name="mlp")
    return chain.operate(_norm, weights["norm"]).operate(jnp.matmul, weights["head"]).compile(SIZES)
