"""Compile time and step time of one deep GPT, in jixp, Flax NNX and Equinox."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from flax import nnx

import jixp

VOCAB, D, HEADS, POSITIONS = 256, 128, 8, 512
BATCH, SEQ = 8, 128

type Model = tuple[Any, Callable[[Any, jax.Array], jax.Array]]


def in_jixp(options: str, layers: int) -> Model:
    module = jixp.compile_source(f"""
        (let-dim d {D})
        (define block (chain
          (residual (layernorm d) (attention d {HEADS} #:causal))
          (residual (layernorm d) (mlp d [4d] d #:bias))))
        (define gpt (chain
          (embedding {VOCAB} d) (pos-embedding {POSITIONS} d)
          (repeat {layers} block {options})
          (layernorm d) (mlp d [] {VOCAB})))""").module()
    return module.init_gpt(jax.random.key(0)), module.gpt


class FlaxBlock(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.norm1, self.norm2 = nnx.LayerNorm(D, rngs=rngs), nnx.LayerNorm(D, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(HEADS, D, use_bias=False, decode=False, rngs=rngs)
        self.up, self.down = nnx.Linear(D, 4 * D, rngs=rngs), nnx.Linear(4 * D, D, rngs=rngs)

    def __call__(self, x: jax.Array, mask: jax.Array) -> jax.Array:
        x += self.attention(self.norm1(x), mask=mask)
        return x + self.down(jax.nn.gelu(self.up(self.norm2(x))))


class FlaxGpt(nnx.Module):
    def __init__(self, layers: int, rngs: nnx.Rngs) -> None:
        self.tokens = nnx.Embed(VOCAB, D, rngs=rngs)
        self.positions = nnx.Embed(POSITIONS, D, rngs=rngs)
        self.blocks = nnx.List([FlaxBlock(rngs) for _ in range(layers)])
        self.norm = nnx.LayerNorm(D, rngs=rngs)
        self.head = nnx.Linear(D, VOCAB, use_bias=False, rngs=rngs)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        x = self.tokens(tokens) + self.positions(jnp.arange(tokens.shape[-1]))
        mask = nnx.make_causal_mask(tokens)
        for block in self.blocks:
            x = block(x, mask)
        return self.head(self.norm(x))


def in_flax(layers: int) -> Model:
    graph, params = nnx.split(FlaxGpt(layers, nnx.Rngs(0)))
    return params, lambda params, tokens: nnx.merge(graph, params)(tokens)


class EquinoxBlock(eqx.Module):
    norm1: eqx.nn.LayerNorm
    norm2: eqx.nn.LayerNorm
    attention: eqx.nn.MultiheadAttention
    mlp: eqx.nn.MLP

    def __init__(self, key: jax.Array) -> None:
        first, second = jax.random.split(key)
        self.norm1, self.norm2 = eqx.nn.LayerNorm(D), eqx.nn.LayerNorm(D)
        self.attention = eqx.nn.MultiheadAttention(HEADS, D, key=first)
        self.mlp = eqx.nn.MLP(D, D, 4 * D, 1, jax.nn.gelu, key=second)

    def __call__(self, x: jax.Array, mask: jax.Array) -> jax.Array:
        y = jax.vmap(self.norm1)(x)
        x += self.attention(y, y, y, mask)
        return x + jax.vmap(self.mlp)(jax.vmap(self.norm2)(x))


class EquinoxGpt(eqx.Module):
    tokens: eqx.nn.Embedding
    positions: eqx.nn.Embedding
    blocks: list[EquinoxBlock]
    norm: eqx.nn.LayerNorm
    head: eqx.nn.Linear

    def __init__(self, layers: int, key: jax.Array) -> None:
        keys = jax.random.split(key, 3 + layers)
        self.tokens = eqx.nn.Embedding(VOCAB, D, key=keys[0])
        self.positions = eqx.nn.Embedding(POSITIONS, D, key=keys[1])
        self.blocks = [EquinoxBlock(key) for key in keys[3:]]
        self.norm = eqx.nn.LayerNorm(D)
        self.head = eqx.nn.Linear(D, VOCAB, use_bias=False, key=keys[2])

    def __call__(self, tokens: jax.Array) -> jax.Array:
        x = jax.vmap(self.tokens)(tokens) + self.positions.weight[: len(tokens)]
        mask = jnp.tri(len(tokens), dtype=bool)
        for block in self.blocks:
            x = block(x, mask)
        return jax.vmap(self.head)(jax.vmap(self.norm)(x))


def in_equinox(layers: int) -> Model:
    params, rest = eqx.partition(EquinoxGpt(layers, jax.random.key(0)), eqx.is_array)
    return params, lambda params, tokens: jax.vmap(eqx.combine(params, rest))(tokens)


MODELS = {
    "scan": partial(in_jixp, "#:scan"),
    "scan+remat": partial(in_jixp, "#:scan #:remat"),
    "unrolled": partial(in_jixp, ""),
    "flax": in_flax,
    "equinox": in_equinox,
}


class Trainer:
    """One model's Adam step, compiled ahead of time."""

    def __init__(self, model: Model, tokens: jax.Array) -> None:
        params, apply = model
        optimiser = optax.adam(1e-4)

        def loss_of(params: Any, tokens: jax.Array) -> jax.Array:
            logits = apply(params, tokens[:, :-1])
            return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

        def step(state: Any, tokens: jax.Array) -> Any:
            params, moments = state
            updates, moments = optimiser.update(jax.grad(loss_of)(params, tokens), moments)
            return optax.apply_updates(params, updates), moments

        self.size = sum(leaf.size for leaf in jax.tree.leaves(params))
        self.state, self.tokens = jax.block_until_ready((params, optimiser.init(params))), tokens
        self.jitted = jax.jit(step, donate_argnums=0)

    def compile(self) -> tuple[float, float]:
        jax.clear_caches()
        self.compiled, times = timed(lambda: self.jitted.lower(self.state, self.tokens).compile())
        return times

    def step(self) -> tuple[float, float]:
        self.state, times = timed(lambda: self.compiled(self.state, self.tokens))
        return times


def timed(work: Callable[[], Any]) -> tuple[Any, tuple[float, float]]:
    """The result, and the seconds it took on the wall and on the processors."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = jax.block_until_ready(work())
    return result, (time.perf_counter() - wall, time.process_time() - cpu)


def medians(tasks: Any, name: str, clock: int) -> list[float]:
    return [statistics.median(times[name][clock] for times in rounds) for rounds in tasks]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=48)
    parser.add_argument("--compilations", type=int, default=3)
    parser.add_argument("--steps", type=int, default=9)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    args = parser.parse_args()
    tokens = jax.random.randint(jax.random.key(1), (BATCH, SEQ + 1), 0, VOCAB)
    trainers = {name: Trainer(MODELS[name](args.layers), tokens) for name in args.models}
    if len(sizes := {trainer.size for trainer in trainers.values()}) > 1:
        raise SystemExit(f"the models differ in size: {sizes}")

    # Taking turns spreads other load evenly. The first step warms up.
    compilations = [{n: t.compile() for n, t in trainers.items()} for _ in range(args.compilations)]
    steps = [{n: t.step() for n, t in trainers.items()} for _ in range(1 + args.steps)][1:]
    print(f"{args.layers} layers, {sizes.pop():,} parameters; ratios are to {args.models[0]}")
    for clock, title in enumerate(("wall", "CPU")):
        print(f"\n{title:12}{'compile s':>10}{'ratio':>7}{'step s':>9}{'ratio':>7}{'temp MB':>9}")
        first = medians((compilations, steps), args.models[0], clock)
        for name, trainer in trainers.items():
            compilation, step = medians((compilations, steps), name, clock)
            temp = trainer.compiled.memory_analysis().temp_size_in_bytes / 1e6
            print(
                f"{name:12}{compilation:10.2f}{compilation / first[0]:7.2f}"
                f"{step:9.3f}{step / first[1]:7.2f}{temp:9.0f}"
            )


if __name__ == "__main__":
    main()
