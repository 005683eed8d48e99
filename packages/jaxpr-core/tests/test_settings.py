import jax
import jax.numpy as jnp
import pytest
from jax import lax

import jaxpr_core as jc


def last(fn):
    return jc.Program.of(jc.trace(fn, jnp.ones(3))[0]).eqns[-1]


@pytest.mark.parametrize("fn", [jax.jit(lambda x: -x), jax.checkpoint(jnp.sin), jax.nn.relu])
def test_a_call_has_no_settings(fn):
    assert jc.is_call(last(fn))
    assert jc.settings(last(fn)) == {}


def test_a_jit_keeps_the_sharding_it_was_given():
    sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices()[:1], "i"), jax.P("i"))
    eqn = last(jax.jit(lambda x: -x, out_shardings=sharding))
    assert not jc.is_call(eqn)
    assert jc.settings(eqn) == {"out_shardings": (sharding,)}


def test_a_scan_keeps_neither_its_body_nor_its_operand_counts():
    eqn = last(lambda xs: lax.scan(lambda c, x: (c + x, c), 0.0, xs, reverse=True))
    assert not jc.is_call(eqn)
    assert jc.settings(eqn) == {"length": 3, "reverse": True, "unroll": 1}


@pytest.mark.parametrize("flag", [False, True])
def test_random_bits_carry_the_flag_they_were_traced_under(flag):
    with jax.threefry_partitionable(flag):
        eqn = last(lambda _: jax.random.bits(jax.random.key(0), (3,)))
    assert jc.settings(eqn)["threefry_partitionable"] is flag
