"""Train a language model on the bytes of a text, with Adam, and sample from it."""

import argparse
import math
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from common import data
from common.sampling import generate

SHAKESPEARE = (
    "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt"
)


def adam(params: Any, moments: Any, grads: Any, step: int, rate: float) -> tuple[Any, Any]:
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, moments[0], grads)
    square = jax.tree.map(lambda v, g: 0.99 * v + 0.01 * g * g, moments[1], grads)
    rate *= jnp.sqrt(1 - 0.99**step) / (1 - 0.9**step)
    update = lambda p, m, v: p - rate * m / (jnp.sqrt(v) + 1e-8)
    return jax.tree.map(update, params, mean, square), (mean, square)


def windows(text: np.ndarray, rng: np.random.Generator, batch: int, seq: int) -> np.ndarray:
    starts = rng.integers(len(text) - seq, size=(batch, 1))
    return text[starts + np.arange(seq + 1)]


def options(max_seq: int | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=SHAKESPEARE, help="a text file or URL")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--seq", type=int, default=64)
    parser.add_argument("--sample", type=int, default=300, help="bytes to generate at the end")
    args = parser.parse_args()
    if min(args.steps, args.batch, args.seq, args.sample) < 1:
        parser.error("--steps, --batch, --seq and --sample must be positive")
    if max_seq and args.seq > max_seq:
        parser.error(f"--seq must be at most {max_seq}, the rows of the positional table")
    return args


def main(
    init: Callable[..., Any],
    model: Callable[..., Any],
    max_seq: int | None = None,
    penalty: Callable[..., Any] = lambda params, tokens: 0.0,
) -> None:
    """`penalty` is added to the loss in training."""
    args = options(max_seq)
    text = np.frombuffer(data.read(args.data), np.uint8)
    train, held_out = np.split(text, [len(text) * 9 // 10])
    if len(held_out) <= args.seq:
        sys.exit(f"{args.data} has {len(text)} bytes; {10 * (args.seq + 1)} or more are needed")

    @jax.jit
    def loss_of(params, tokens):
        log_p = jax.nn.log_softmax(model(params, tokens[:, :-1]))
        return -jnp.take_along_axis(log_p, tokens[:, 1:, None].astype(int), axis=-1).mean()

    @jax.jit
    def learn(params, moments, tokens, step, rate):
        objective = lambda params: loss_of(params, tokens) + penalty(params, tokens[:, :-1])
        loss, grads = jax.value_and_grad(objective)(params)
        return *adam(params, moments, grads, step, rate), loss

    params = jax.jit(init)(jax.random.key(0))
    moments = (jax.tree.map(np.zeros_like, params),) * 2
    size = sum(leaf.size for leaf in jax.tree.leaves(params))
    print(f"{size:,} parameters, {len(train):,} bytes to train on")
    rng, start = np.random.default_rng(0), time.monotonic()
    for step in range(1, args.steps + 1):
        progress = (step - 1) / args.steps
        rate = 3e-3 * min(1, 20 * step / args.steps) * (0.55 + 0.45 * math.cos(math.pi * progress))
        tokens = windows(train, rng, args.batch, args.seq)
        params, moments, loss = learn(params, moments, tokens, step, rate)
        if step in (1, args.steps) or step % 50 == 0:
            print(f"step {step:5}  loss {loss:.3f}  {time.monotonic() - start:4.0f} s", flush=True)

    batches = (windows(held_out, rng, args.batch, args.seq) for _ in range(32))
    loss = np.mean([loss_of(params, tokens) for tokens in batches])
    print(f"held-out loss {loss:.3f} ({loss / math.log(2):.2f} bits per byte)\n")
    sample = generate(model, params, b"\n", args.sample, args.seq, temperature=0.8)
    shown = bytes(sample).decode(errors="replace")
    print("".join(c for c in shown if c.isprintable() or c == "\n"))
