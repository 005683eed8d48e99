"""What is compiled: no copies of shared arrays, and chunks that bound memory."""

import jax
import jax.numpy as jnp
import pytest
from jaxtyping import Array, Float

import jaxpr_core as jc
from ironwood import vectorize


def temporary_bytes(f, *shapes):
    arguments = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    return jax.jit(f).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


def project(x: Float[Array, "*batch d"], table: Float[Array, "*batch n d"], bias: Array):
    return (table @ x + bias).sum()


def test_the_program_is_the_one_that_vmap_makes():
    arguments = jnp.ones((5, 3)), jnp.ones((7, 3)), jnp.ones(7)
    by_hand = jax.vmap(project, (0, None, None))
    assert str(jax.make_jaxpr(vectorize(project))(*arguments)) == str(
        jax.make_jaxpr(by_hand)(*arguments)
    )


@pytest.mark.parametrize("chunk_size", [None, 1, 7])
def test_a_shared_leaf_is_never_copied(chunk_size):
    f = vectorize(project, chunk_size=chunk_size)
    table = jnp.ones((50, 40))
    for g in (f, jax.grad(lambda *xs: f(*xs).sum(), 1)):
        jaxpr, _ = jc.trace(g, jnp.ones((4, 5, 40)), table, jnp.ones(50))
        assert max(v.aval.size for s in jc.walk(jaxpr) for v in s.eqn.outvars) <= table.size


def wide(x: Float[Array, "*batch d"], y: Float[Array, "*batch d"]):
    return jnp.sort(jnp.sin(jnp.outer(x, y)), axis=0)[1].sum()


@pytest.mark.parametrize("transform", [lambda f: f, lambda f: jax.grad(lambda *xs: f(*xs).sum())])
def test_chunks_bound_memory(transform):
    shapes = (2001, 64), (2001, 64)
    chunked = temporary_bytes(transform(vectorize(wide, chunk_size=8)), *shapes)
    assert chunked < temporary_bytes(transform(vectorize(wide)), *shapes) / 15


def test_chunks_do_not_broadcast_their_inputs():
    broadcast = 200 * 200 * 64 * 4
    chunked = vectorize(wide, chunk_size=8)
    assert temporary_bytes(chunked, (200, 1, 64), (200, 64)) < broadcast / 10
