"""Continue a sequence of tokens with a causal model."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np


def generate(
    model: Callable[[Any, jax.Array], jax.Array],
    params: Any,
    prompt: Sequence[int],
    count: int,
    window: int,
    temperature: float,
) -> Iterator[int]:
    """Yield `count` tokens, each predicted from the last `window`; greedily at temperature 0."""

    @jax.jit
    def predict(params, tokens, last, key):
        return _choose(model(params, tokens)[last], key, temperature)

    tokens = list(prompt)
    for key in jax.random.split(jax.random.key(0), count):
        recent = tokens[-window:]
        # Padding keeps one shape, so one compilation; a causal model does not look ahead at it.
        padded = np.pad(recent, (0, window - len(recent)))
        tokens.append(int(predict(params, padded, len(recent) - 1, key)))
        yield tokens[-1]


def decode(
    step: Callable[[Any, np.ndarray, Any], tuple[jax.Array, Any]],
    init_cache: Callable[[tuple[int, ...]], Any],
    params: Any,
    prompt: Sequence[int],
    count: int,
    temperature: float,
) -> Iterator[int]:
    """Like `generate`, with a model's `decode_` function: each token costs one position."""
    new, cache = np.array([*prompt]), init_cache((len(prompt) + count,))
    for key in jax.random.split(jax.random.key(0), count):
        logits, cache = step(params, new, cache)
        token = int(_choose(logits[-1], key, temperature))
        yield token
        new = np.array([token])


def _choose(logits: jax.Array, key: jax.Array, temperature: float) -> jax.Array:
    return jax.random.categorical(key, logits / temperature) if temperature else logits.argmax()
