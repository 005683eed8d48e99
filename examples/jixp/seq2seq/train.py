"""Teach seq2seq.jixp to reverse strings of digits, and run it with its cache."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import jax
import jax.numpy as jnp
import numpy as np
from common.bytelm import adam

import jixp

model = jixp.compile_file(Path(__file__).with_name("seq2seq.jixp")).module()
START, END, DIGITS, STEPS = 10, 11, 6, 250


def examples(rng, count):
    """Padded digits, which of them are real, and the reversed digits and END."""
    digits, lengths = (
        rng.integers(10, size=(count, DIGITS)),
        rng.integers(2, DIGITS + 1, (count, 1)),
    )
    places = lengths - 1 - np.arange(DIGITS + 1)
    answer = np.where(places >= 0, np.take_along_axis(digits, places.clip(0), axis=1), END)
    return digits, np.arange(DIGITS) < lengths, answer


def loss_of(params, source, keep, answer, key):
    target = jnp.pad(answer[:, :-1], ((0, 0), (1, 0)), constant_values=START)
    logits = model.translate(params, source, keep, target, key=key, train=True)
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), answer[..., None], axis=-1).mean()


@jax.jit
def learn(params, moments, batch, step):
    key = jax.random.fold_in(jax.random.key(1), step)
    loss, grads = jax.value_and_grad(loss_of)(params, *batch, key)
    rate = 5e-3 * jnp.minimum(step / 30, 1.05 - step / STEPS)
    return *adam(params, moments, grads, step, rate), loss


def reverse(params, source, keep):
    encoder, decoder = params
    memory = model.encoder(encoder, source, keep)
    cache = model.init_decoder_cache((len(source), DIGITS + 1))
    tokens = [jnp.full((len(source), 1), START)]
    for _ in range(DIGITS + 1):
        logits, cache = model.decode_decoder(decoder, tokens[-1], memory, keep, cache)
        tokens.append(logits.argmax(axis=-1))
    return np.concatenate(tokens[1:], axis=1)


if __name__ == "__main__":
    rng, params = np.random.default_rng(0), jax.jit(model.init_translate)(jax.random.key(0))
    moments = (jax.tree.map(np.zeros_like, params),) * 2
    for step in range(1, STEPS + 1):
        params, moments, loss = learn(params, moments, examples(rng, 32), step)
        if step % 50 == 0:
            print(f"step {step:4}  loss {loss:.3f}", flush=True)
    source, keep, answer = examples(rng, 500)
    print(f"reversed {(reverse(params, source, keep) == answer).all(axis=1).mean():.1%} of 500")
