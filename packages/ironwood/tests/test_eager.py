"""A call outside `jit` keeps plans and compiled operations, and still does what `vmap` does."""

import gc
import weakref
from dataclasses import dataclass

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify
from jax.extend.core import Primitive
from jax.interpreters import batching
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float
from numpy.testing import assert_allclose

from ironwood import Extend, IronwoodError, Shared, _plans, vectorize

Rows = Float[Array, "*batch d"]
X = jnp.linspace(0.1, 2, 9).reshape(3, 3)


@dataclass
class Pair:
    x: Rows
    gain: Float[Array, ""]


@jax.custom_vjp
def reversed_gradient(x):
    return x


reversed_gradient.defvjp(lambda x: (x, None), lambda _, g: (-g,))


@jax.custom_batching.custom_vmap
def knows_its_batch(x):
    return x


knows_its_batch.def_vmap(lambda size, batched, x: (x + size, True))
uncompilable = Primitive("uncompilable")
uncompilable.def_impl(lambda x: jnp.asarray(np.cbrt(x)))
batching.defvectorized(uncompilable)


def accumulate(x, y):
    total = jax.new_ref(jnp.zeros(3))
    total[...] += x
    jax.jit(lambda ref: ref.set(ref[...] * y))(total)
    return jax.freeze(total)


def on_a_mesh(x, y):
    mesh = jax.sharding.Mesh(jax.devices()[:1], ("i",))
    return jax.shard_map(lambda x: (x * y, 2 * x), mesh=mesh, in_specs=P("i"), out_specs=P("i"))(x)


BODIES = {
    "lax": lambda x, y: lax.reshape(lax.mul(x, y), (1, 3)),
    "unmapped and weak": lambda x, y: (jnp.ones(2), jnp.asarray(2.0), jnp.where(x > 1, 1, 0), y),
    "methods": lambda x, y: (x[:, None] * y).T.trace(),
    "indexing": lambda x, y: y.at[x.argmin()].add(x[y.argmax()]),
    "scan": lambda x, y: lax.scan(lambda c, a: (c * y + a, a), y, x),
    "while": lambda x, y: lax.while_loop(lambda c: c.sum() < 9, lambda c: c + y, x),
    "cond": lambda x, y: lax.cond(x[0] > y[1], jnp.sin, jnp.cos, x),
    "custom rules": lambda x, y: jax.nn.relu(x - y) + reversed_gradient(x),
    "grad": lambda x, y: jax.grad(lambda z: jax.nn.relu(reversed_gradient(z)) @ y)(x),
    "checkpoint": lambda x, y: jax.jacfwd(jax.checkpoint(lambda z: z * y))(x),
    "vmap": lambda x, y: jax.vmap(lambda a: lax.psum(a * y, "i"), axis_name="i")(x),
    "custom_vmap": lambda x, y: knows_its_batch(x) + y,
    "keys": lambda x, y: jax.random.bits(jax.random.fold_in(jax.random.key(0), x.argmax())),
    "solve": lambda x, y: jnp.linalg.solve(jnp.diag(x), y),
    "callback": lambda x, y: jax.pure_callback(np.sin, jax.typeof(x), x, vmap_method="sequential"),
    "checkify": lambda x, y: checkify.checkify(jnp.log, checkify.float_checks)(x)[1],
    "error_if": lambda x, y: eqx.error_if(x, y[0] < 0, "negative"),
    "no lowering": lambda x, y: uncompilable.bind(x),
    "compiler options": jax.jit(jnp.add, compiler_options={"xla_embed_ir_in_executable": True}),
    "refs": accumulate,
    "shard_map": on_a_mesh,
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_it_agrees_with_vmap(body):
    @vectorize
    def f(x: Rows, y: Rows):
        return body(x, y)

    expected = jax.vmap(jax.vmap(body, (None, 0)), (0, None))(X, X.T)
    ours = f(X[:, None], X.T)
    assert jax.tree.map(jax.typeof, ours) == jax.tree.map(jax.typeof, expected)
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-5), ours, expected)


def test_shared_values_stay_concrete_and_shared():
    both = jax.jit(lambda x, gain: (x * gain, gain + 1))

    @vectorize
    def f(pair: Pair) -> Pair:
        x, gain = both(pair.x, pair.gain)
        return Pair(x if gain > 0 else -x, gain)

    for gain in (2.0, -2.0):
        out = f(Pair(X, gain))
        assert_allclose(out.x, 2 * X)
        assert out.gain.tolist() == gain + 1


def test_a_case_has_no_value_in_the_body_or_after_it():
    escaped = []

    @vectorize
    def f(x: Rows):
        escaped.append(x)
        return x if x[0] > 0 else -x

    with pytest.raises(jax.errors.TracerBoolConversionError):
        f(X)
    with pytest.raises(jax.errors.UnexpectedTracerError):
        escaped[0] + 1


def test_the_body_sees_what_it_closes_over_as_it_is_now():
    now = {}

    @vectorize
    def f(x: Rows):
        return now["op"](x * now["gain"] + now["table"])

    table = np.zeros(3, np.float32)
    for op, gain in ((jnp.sin, 1.0), (jnp.sin, 2.0), (jnp.cos, 2.0), (jax.jit(jnp.tanh), 3)):
        table += 1
        now.update(op=op, gain=gain, table=table)
        assert_allclose(f(X), op(X * gain + table), rtol=1e-6)


def test_a_second_call_neither_plans_nor_batches(monkeypatch):
    @vectorize
    def f(pair: Pair, scale) -> Rows:
        return jnp.tanh(pair.x[::-1]) * pair.gain * scale

    f(Pair(X, 2.0), 1)
    for owner, name in ((_plans, "Walk"), (jax, "vmap")):
        monkeypatch.setattr(owner, name, None)
    assert_allclose(f(Pair(-X, 3.0), 2), -6 * np.tanh(X[:, ::-1]), rtol=1e-6)


def test_a_plan_is_not_used_for_other_shapes_types_or_structures():
    @vectorize
    def f(x: Rows, more: Shared[dict]) -> Rows:
        return x[: more.get("cut")] * sum(more.values())

    for x in (X, X[0], X[None], X[:, :2], np.asarray(X)):
        for more in ({}, {"a": 2}, {"a": x.ravel()[0]}, {"b": 1.5, "a": 2}):
            assert_allclose(f(x, more), x * sum(more.values()), rtol=1e-6)
    f(X, {"cut": 3})
    with pytest.raises(IronwoodError, match="d=2"):
        f(X, {"cut": 2})


def test_checks_that_read_values_are_made_on_every_call():
    @vectorize
    def sized(x: Float[Array, "*batch {n}"], n):
        return x

    @vectorize
    def cut(x: Rows, n) -> Float[Array, "{n}"]:
        return x

    for f in (sized, cut):
        f(X, 3)
        with pytest.raises(IronwoodError, match=r"\{n\} is 2"):
            f(X, 2)

    @vectorize
    def add(x: Rows, table):
        return x + table.sum()

    add(X[:2], X + 1)
    with pytest.raises(IronwoodError, match="was returned with the batch"):
        add(X[:2], add(X, 0 * X[0, 0]))

    class Opaque:
        pass

    @vectorize
    def mapped(x: Rows, held: Extend[object, "*batch"]):
        return x

    held = Opaque()
    mapped(X, held)
    held.array = X
    with pytest.raises(IronwoodError, match="cannot be reached"):
        mapped(X, held)


def test_a_name_that_is_defined_later_is_read_then(monkeypatch):
    @vectorize
    def f(x: Extend["Late", "*batch"]):
        return x.sum()

    assert f(X[None]).shape == (1,)
    monkeypatch.setitem(globals(), "Late", Rows)
    assert f(X[None]).shape == (1, 3)


def test_precision_is_that_of_the_call():
    @vectorize
    def f(x: Rows):
        return x / 3

    x = np.ones((2, 3))
    assert f(x).dtype == np.float32
    with jax.enable_x64():
        assert_allclose(f(x), x / 3, rtol=1e-15)


def test_nothing_is_kept_alive():
    class Setting:
        pass

    def call():
        x, table, setting = X + 1, X + 2, Setting()
        looked_up = jax.jit(lambda x: table @ x)
        out = f(Pair(x, 1.0), setting, looked_up, table)
        return [weakref.ref(value) for value in (x, table, setting, looked_up, out)]

    @vectorize
    def f(pair: Pair, setting, function, table: Float[Array, "d d"]):
        return lax.map(lambda a: a * table[0, 0], function(pair.x))

    references = call()
    gc.collect()
    gc.collect()  # what JAX caches by a function goes only once the function has
    assert [reference() for reference in references] == [None] * 5


def test_plans_are_bounded():
    @vectorize
    def f(x: Rows):
        return x

    for size in range(100):
        f(np.ones(size, np.float32))
    assert 0 < len(f.body.plans) <= 64
