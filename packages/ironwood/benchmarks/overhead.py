"""Time against hand-written `vmap` and `jnp.vectorize`, and the memory that chunks save."""

import statistics
import time
import timeit
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ironwood import vectorize

ROUNDS = 201


@dataclass
class Example:
    x: Float[Array, "*batch feature"]
    mask: Float[Array, "*batch"]
    table: Float[Array, "kind feature"]


def score(x: Float[Array, "*batch d"], mask: Float[Array, "*batch"], table: Float[Array, "k d"]):
    return mask * jnp.tanh(table @ x).sum()


@vectorize
def score_example(example: Example) -> Float[Array, ""]:
    return score(example.x, example.mask, example.table)


def dot(x: Float[Array, "*batch d"], y: Float[Array, "*batch d"]):
    return x @ y


def compare(label, ours, theirs, calls):
    """The median ratio of wall times, with the two sides taking turns to go first."""

    def seconds(f):
        start = time.perf_counter()
        for _ in range(calls):
            f().block_until_ready()
        return (time.perf_counter() - start) / calls

    assert jnp.allclose(ours(), theirs(), atol=1e-4)
    rounds = []
    for i in range(ROUNDS):
        times = {f: seconds(f) for f in ((ours, theirs) if i % 2 else (theirs, ours))}
        rounds.append((times[ours] / times[theirs], times[theirs]))
    ratio, baseline = map(statistics.median, zip(*rounds, strict=True))
    print(f"{label:<52}{ratio:.2f} of {baseline * 1e6:,.0f} µs")


def compare_least(label, ours, theirs):
    """The ratio of the least wall times of one call, with the two sides taking turns."""

    def seconds(f):
        return min(timeit.repeat(lambda: f().block_until_ready(), number=1, repeat=10))

    assert jnp.allclose(ours(), theirs(), atol=1e-4)
    turns = [[seconds(ours), seconds(theirs)] for _ in range(ROUNDS)]
    least, baseline = map(min, zip(*turns, strict=True))
    print(f"{label:<52}{least / baseline:.2f} of {baseline * 1e6:,.0f} µs")


def inputs(batch, width):
    shapes = (*batch, width), batch, (width, width)
    return [jax.random.normal(jax.random.key(i), shape) for i, shape in enumerate(shapes)]


def jitted(batch, width, calls):
    arrays = inputs(batch, width)
    example, by_hand = Example(*arrays), score
    for _ in batch:
        by_hand = jax.vmap(by_hand, (0, 0, None))
    theirs, ours, structured = map(jax.jit, (by_hand, vectorize(score), score_example))
    label = f"jit, batch {batch}, width {width}"
    compare(f"{label}, arrays", lambda: ours(*arrays), lambda: theirs(*arrays), calls)
    compare(f"{label}, dataclass", lambda: structured(example), lambda: theirs(*arrays), calls)


def eager(batch):
    x, mask, table = inputs(batch, 8)
    label = f"eager, batch {batch}"
    our_dot, their_dot = vectorize(dot), jnp.vectorize(dot, signature="(d),(d)->()")
    compare_least(f"{label}, dot", lambda: our_dot(x, x), lambda: their_dot(x, x))
    example, theirs = Example(x, mask, table), jnp.vectorize(score, signature="(d),(),(k,d)->()")
    compare_least(
        f"{label}, dataclass", lambda: score_example(example), lambda: theirs(x, mask, table)
    )


def memory():
    def wide(x: Float[Array, "*batch d"]):
        return jnp.sort(jnp.sin(jnp.outer(x, x)), axis=0)[1].sum()

    x = jax.ShapeDtypeStruct((10_001, 128), jnp.float32)
    for chunk_size in (None, 64):
        f = vectorize(wide, chunk_size=chunk_size)
        for name, g in (("value", f), ("gradient", jax.grad(lambda x, f=f: f(x).sum()))):
            size = jax.jit(g).lower(x).compile().memory_analysis().temp_size_in_bytes
            print(f"{f'temporary memory, chunk_size={chunk_size}, {name}':<52}{size / 1e6:,.0f} MB")


if __name__ == "__main__":
    jitted((4096,), 128, 3)
    jitted((64, 64), 128, 3)
    jitted((8,), 8, 100)
    for batch in [(), (8,), (4, 8)]:
        eager(batch)
    memory()
