import functools
from dataclasses import dataclass, replace

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jaxtyping import Array, Float

import jaxpr_core as jc
from ironwood import IronwoodError, explain, vectorize


@dataclass
class State:
    x: Float[Array, "*batch d"]
    gain: Float[Array, "d"]


def test_it_lists_what_is_mapped_and_shared(capsys):
    @vectorize(chunk_size=2)
    def step(state: State, mode="fast"):
        return replace(state, x=state.x * state.gain)

    explain(jax.jit(step), State(jax.ShapeDtypeStruct((2, 5, 3), "float32"), jnp.ones(3)))
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()] == [
        "step: batch (2, 5), 10 cases, in chunks of 2",
        'mapped state.x (2, 5) of float32[3] Float[Array, "*batch d"]',
        'shared state.gain float32[3] Float[Array, "d"]',
        "static mode 'fast'",
        'mapped result.x (2, 5) of float32[3] Float[Array, "*batch d"]',
        'shared result.gain float32[3] Float[Array, "d"]',
        "No cond or while_loop depends on the case.",
    ]


def branch(p, v):
    return lax.cond(p > 0, jnp.sin, jnp.cos, v)


def count(limit, v):
    return lax.while_loop(lambda c: c[0] < limit, lambda c: (c[0] + 1, c[1] * 2), (0.0, v))


def shift(c):
    return c[1], c[2], c[2]


BODIES = {
    "mapped predicate": lambda x, s: branch(x, s),
    "shared predicate": lambda x, s: branch(s, x),
    "switch": lambda x, s: lax.switch(x.astype(int), [jnp.sin, jnp.cos, jnp.tan], s),
    "in jit": lambda x, s: jax.jit(branch)(x, s) + jax.jit(branch)(s, x),
    "one output of jit": lambda x, s: branch(jax.jit(lambda a, b: (a * 2, b * 2))(x, s)[1], x),
    "in a batched cond": lambda x, s: lax.cond(x > 0, lambda: branch(s, s), lambda: -s),
    "in a shared cond": lambda x, s: lax.cond(s > 0, lambda: branch(s, x), lambda: branch(x, s)),
    "through a carry": lambda x, s: lax.scan(
        lambda c, _: (shift(c), branch(c[0], s)), (s, s, x), length=3
    ),
    "mapped limit": lambda x, s: count(x, s),
    "shared limit": lambda x, s: branch(count(s, x)[0], x),
    "after a batched loop": lambda x, s: branch(count(x, s)[1], s),
    "limit through a carry": lambda x, s: lax.while_loop(lambda c: c[0] < 1, shift, (s, s, x)),
    "in a batched loop": lambda x, s: lax.while_loop(
        lambda c: c < x, lambda c: branch(c, s) + branch(s, c), s
    ),
    "checkpoint": lambda x, s: jax.checkpoint(branch)(x, s),
    "platform": lambda x, s: lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos),
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_it_agrees_with_what_vmap_does(body, capsys):
    @vectorize
    def f(x: Float[Array, "*batch"], s: Float[Array, ""]):
        return body(x, s)

    def eqns(x, name):
        sites = jc.walk(jc.trace(f, x, jnp.ones(()))[0])
        return [site.eqn for site in sites if site.eqn.primitive.name == name]

    one, many = jnp.ones(()), jnp.ones(4)
    explain(f, many, one)
    text = capsys.readouterr().out
    assert text.count(" branches") == len(eqns(one, "cond")) - len(eqns(many, "cond"))
    predicates = [jc.regions(eqn)[0].body.outputs[0] for eqn in eqns(many, "while")]
    assert text.count("slowest") == sum(p.aval.ndim for p in predicates)


def test_it_names_the_line_and_the_cause_in_nested_calls(capsys):
    @vectorize
    def inner(v: Float[Array, "*batch"]):
        return branch(v, v)

    class Model(eqx.Module):
        @vectorize
        def __call__(self, state: State, unused: Float[Array, "*batch"]):
            return count(state.x[0], inner(state.gain))

    explain(functools.partial(Model(), unused=jnp.ones(2)), State(jnp.ones((2, 3)), jnp.ones(3)))
    line = lambda f: f"{__file__}:{f.__code__.co_firstlineno + 1}"
    assert capsys.readouterr().out.splitlines()[-2:] == [
        f"  while_loop at {line(count)} waits for its slowest case: it depends on state.x",
        f"  In inner: cond at {line(branch)} runs both branches: it depends on v",
    ]


def test_it_refuses_what_a_call_would():
    with pytest.raises(IronwoodError, match="decorated with"):
        explain(branch, 1.0, 1.0)
    with pytest.raises(IronwoodError, match="shared field"):
        explain(vectorize(lambda s: State(s.x, s.x)), State(jnp.ones((2, 3)), jnp.ones(3)))
