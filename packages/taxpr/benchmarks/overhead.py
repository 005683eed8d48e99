"""What tags and `collect` cost, as ratios against the same model instrumented by hand."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import taxpr

LAYERS, TOKENS, WIDTH = 12, 128, 128


def block(h: Any, w: Any, mark: Callable[..., Any]) -> tuple[Any, dict[str, Any]]:
    """One transformer layer on one sequence. Also returns its three marked values."""
    q, k, v = (jax.nn.standardize(h) @ w[name] for name in "qkv")
    weights = mark(jax.nn.softmax(q @ k.T / WIDTH**0.5), name="attention")
    h = h + weights @ v
    hidden = mark(jax.nn.gelu(jax.nn.standardize(h) @ w["up"]), name="hidden")
    h = mark(h + hidden @ w["down"], name="residual")
    return h, {"attention": weights, "hidden": hidden, "residual": h}


def scanned(weights: Any, h: Any, mark: Callable[..., Any], keep: bool) -> Any:
    def layer(h: Any, w: Any) -> Any:
        h, seen = block(h, w, mark)
        return h, seen if keep else None

    return jax.lax.scan(layer, h, weights)


def unrolled(weights: Any, h: Any, mark: Callable[..., Any], keep: bool) -> Any:
    seen = []
    for i in range(LAYERS):
        h, values = block(h, {name: w[i] for name, w in weights.items()}, mark)
        seen.append(values)
    return h, {name: [values[name] for values in seen] for name in seen[0]} if keep else None


def unmarked(value: Any, **_: Any) -> Any:
    return value


def ratio(label: str, ours: Callable[[], Any], theirs: Callable[[], Any], rounds: int) -> None:
    """Alternate the two, and print the median of the ratios of their CPU times."""

    def seconds(call: Callable[[], Any]) -> float:
        start = time.process_time()
        jax.block_until_ready(call())
        return time.process_time() - start

    for call in (ours, theirs):
        seconds(call)
    pairs = [
        (seconds(ours), seconds(theirs)) if i % 2 else (seconds(theirs), seconds(ours))[::-1]
        for i in range(rounds)
    ]
    base = statistics.median(b for _, b in pairs)
    print(f"{label:38} {statistics.median(a / b for a, b in pairs):5.2f} x {base * 1e3:6.1f} ms")


def measure(model: Callable[..., Any], *args: Any) -> None:
    plain = lambda *args: model(*args, unmarked, False)[0]
    by_hand = lambda *args: model(*args, unmarked, True)
    tagged = lambda *args: model(*args, taxpr.tag, False)[0]
    collected = taxpr.collect(tagged)

    ours, theirs, name = jax.jit(collected), jax.jit(by_hand), model.__name__
    agree = jax.tree.map(lambda a, b: jnp.allclose(a, b, atol=1e-5), ours(*args), theirs(*args))
    assert jax.tree.all(agree)
    ratio(f"{name}: run collect / by hand", lambda: ours(*args), lambda: theirs(*args), 101)

    # A new function each time, or JAX would reuse its trace.
    trace = lambda f: lambda: jax.make_jaxpr(lambda *args: f(*args))(*args)
    ratio(f"{name}: trace tagged / plain", trace(tagged), trace(plain), 101)
    ratio(f"{name}: trace collect / plain", trace(collected), trace(plain), 101)


if __name__ == "__main__":
    shapes = dict.fromkeys("qkv", (WIDTH, WIDTH))
    shapes |= {"up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH)}
    weights = {
        name: jax.random.normal(jax.random.key(i), (LAYERS, *shape)) / WIDTH
        for i, (name, shape) in enumerate(shapes.items())
    }
    inputs = jax.random.normal(jax.random.key(9), (TOKENS, WIDTH))
    for model in (scanned, unrolled):
        measure(model, weights, inputs)
