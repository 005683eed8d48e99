"""Seeded programs keep their values and gradients through tag, dissolve and an identity inject."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import jaxpr_as_fun

import taxpr

X = np.float32([0.3, -0.7, 1.1])
TABLE = np.float32([0.5, -1.5, 0.8])


@jax.custom_vjp
def steep(x):
    return jnp.sin(x)


steep.defvjp(lambda x: (steep(x), x), lambda x, g: (3 * g + 0.1 * x * g,))
LEAVES = (jnp.sin, jnp.tanh, steep, jax.nn.softplus, lambda x: x * TABLE, lambda x: x[::-1] + 1)


def generate(rng, mark, depth):
    """A function from three floats to three floats, and how many of its tags run."""
    if depth == 0:
        leaf = rng.choice(LEAVES)
        return lambda x: leaf(mark({"x": x, "n": 2}, name="leaf", notes=[])["x"]) + 0.1 * x, 1
    (f, m), (g, n) = (generate(rng, mark, d) for d in (depth - 1, rng.randrange(depth)))
    reverse, shared = rng.random() < 0.5, jax.jit(f)

    def scanned(x):
        carry, ys = lax.scan(lambda c, t: (f(c * t + x), g(c)), x, TABLE[:2], reverse=reverse)
        return carry + ys[0]

    def looped(x):
        return (
            x
            * lax.while_loop(
                lambda c: c[0] < 2, lambda c: (c[0] + 1, f(c[1])), (0, lax.stop_gradient(x))
            )[1]
        )

    return rng.choice(
        [
            (lambda x: g(f(x)) * x, m + n),
            (lambda x: shared(shared(x)), 2 * m),
            (lambda x: jax.checkpoint(f)(g(x)), m + n),
            (lambda x: jax.vmap(f, 1)(jnp.outer(x, TABLE)).mean(0), m),
            (lambda x: lax.cond(jnp.cos(2.0 * reverse) > 0, f, g, x), n if reverse else m),
            (scanned, 2 * (m + n)),
            (looped, 2 * m),
        ]
    )


@pytest.mark.parametrize("seed", range(12))
def test_values_and_gradients_survive(seed):
    plain, _ = generate(random.Random(seed), lambda value, **_: value, 3)
    tagged, runs = generate(random.Random(seed), taxpr.tag, 3)
    jaxpr = jax.make_jaxpr(tagged)(X)
    dissolved = jaxpr_as_fun(taxpr.dissolve_tags(jaxpr))
    injected = jaxpr_as_fun(taxpr.inject(jaxpr, lambda ctx, value, _: (value, ctx + 1), 0))
    forms = (plain, tagged, lambda x: dissolved(x)[0], lambda x: injected(0, x)[0])

    def measure(x):
        pairs = (jax.vjp(form, x) for form in forms)
        return [jnp.stack([y, *pull(TABLE)]) for y, pull in pairs], injected(0, x)[1]

    (expected, *others), count = jax.jit(measure)(X)
    assert np.isfinite(expected).all()
    assert count == runs
    for actual in others:
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)
