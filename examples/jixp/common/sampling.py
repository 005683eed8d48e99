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
        logits = model(params, tokens)[last]
        return jax.random.categorical(key, logits / temperature) if temperature else logits.argmax()

    tokens = list(prompt)
    for key in jax.random.split(jax.random.key(0), count):
        recent = tokens[-window:]
        # Padding keeps one shape, so one compilation; a causal model does not look ahead at it.
        padded = np.pad(recent, (0, window - len(recent)))
        tokens.append(int(predict(params, padded, len(recent) - 1, key)))
        yield tokens[-1]
