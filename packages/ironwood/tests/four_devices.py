"""Run by test_devices.py, with JAX_NUM_CPU_DEVICES=4."""

import os
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, PartitionSpec as P
from jaxtyping import Array, Float, Shaped
from numpy.testing import assert_allclose

from ironwood import IronwoodError, Split, distribute, explain, vectorize

BATCHES = [(4,), (2, 2), (12,), (2, 6), (0,), (4, 3), (3, 1, 4), (), (2, 0)]
X = np.linspace(0.1, 2, 24, dtype=np.float32).reshape(8, 3)
TABLE = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)


@pytest.fixture(params=[AxisType.Explicit, AxisType.Auto], ids=lambda kind: kind.name)
def mesh(request):
    mesh = jax.make_mesh((4,), ("data",), (request.param,))
    with jax.set_mesh(mesh):
        yield mesh


def put(array, *spec):
    return jax.device_put(array, P(*spec))


@dataclass
class Example:
    x: Shaped[Array, "*batch feature"]
    mask: Shaped[Array, "*batch"]
    table: Shaped[Array, "kind feature"]


@dataclass
class Result:
    value: Shaped[Array, "kind"]


@vectorize(shard_axis="data")
def score(x: Example) -> Result:
    return Result(x.mask * (x.table @ x.x))


def examples():
    return Example(jnp.asarray(X), jnp.arange(8.0), jnp.asarray(TABLE))


SCORES = np.arange(8.0)[:, None] * (X @ TABLE.T)


@pytest.mark.parametrize("seed", range(int(os.environ.get("IRONWOOD_SEEDS", 6))))
def test_random_structures_agree_with_a_loop(mesh, check_against_loop, seed):
    batch, chunk_size = BATCHES[seed % len(BATCHES)], [None, None, 2, 1][seed % 4]
    seed += 500 * bool(mesh.explicit_axes)
    check_against_loop(seed, batch, shard_axis="data", chunk_size=chunk_size)


def test_gradients_without_jit(mesh, check_against_loop):
    check_against_loop(1, (2, 6), lambda f: f, shard_axis="data", chunk_size=2)


def test_the_slides_on_meshes(mesh):
    assert_allclose(jax.jit(score)(examples()).value, SCORES, atol=1e-5)
    assert_allclose(score(examples()).value, SCORES, atol=1e-5)
    assert "shard_map" in str(jax.make_jaxpr(score)(examples()))


@pytest.mark.parametrize("make", [jax.random.key, jax.random.PRNGKey])
def test_the_last_slide_with_either_kind_of_key(mesh, make):
    @vectorize(shard_axis="data")
    def f(x: Example, key: Shaped[Array, "*batch key"]):
        return x.mask + jax.random.uniform(key)

    keys = jax.random.split(make(0), 8)
    expected = [i + jax.random.uniform(keys[i]) for i in range(8)]
    assert_allclose(f(examples(), keys), expected, rtol=1e-6)


def test_each_device_runs_its_own_cases_once(mesh):
    seen = []

    @vectorize(shard_axis="data")
    def f(x: Float[Array, "*batch"]):
        jax.debug.callback(lambda x, i: seen.append((int(x), int(i))), x, lax.axis_index("data"))
        return x

    f(jnp.arange(8.0)).block_until_ready()
    jax.effects_barrier()
    assert sorted(seen) == [(i, i // 2) for i in range(8)]


def test_control_flow_that_starts_from_constants(mesh):
    def body(x: Float[Array, "*batch d"], table: Float[Array, "k d"]):
        total = lax.scan(lambda c, row: (c + row @ x, None), 0.0, table)[0]
        steps = lax.while_loop(lambda i: i < x[0] * 3, lambda i: i + 1, 0)
        return lax.cond(x[0] > 1, lambda: 1.0, lambda: total) + table[steps % 4, 0]

    assert_allclose(
        vectorize(body, shard_axis="data")(X, TABLE), vectorize(body)(X, TABLE), atol=1e-5
    )


@pytest.mark.parametrize("chunk_size", [None, 1])
def test_a_body_may_close_over_arrays_and_tracers(mesh, chunk_size):
    bias = jnp.ones(4)

    def loss(table):
        @vectorize(shard_axis="data", chunk_size=chunk_size)
        def f(x: Float[Array, "*batch d"]):
            return (table @ x + bias) ** 2

        return f(X).sum()

    expected = 2 * (X @ TABLE.T + 1).T @ X
    assert_allclose(jax.grad(loss)(jnp.asarray(TABLE)), expected, rtol=1e-4)
    assert_allclose(jax.jit(jax.grad(loss))(TABLE), expected, rtol=1e-4)


def test_a_closure_that_cannot_be_sharded_warns_and_is_right():
    with jax.set_mesh(jax.make_mesh((4,), ("data",))):
        table = jnp.asarray(TABLE)

        @vectorize(shard_axis="data")
        def f(x: Float[Array, "*batch d"]):
            return lax.scan(lambda c, row: (c + (row @ x) ** 2, None), 0.0, table)[0]

        with pytest.warns(UserWarning, match="Pass that array as an argument") as caught:
            assert_allclose(f(X), ((X @ TABLE.T) ** 2).sum(1), rtol=1e-5)
        assert caught[0].filename == __file__


@pytest.mark.parametrize("options", [{}, {"chunk_size": 3}, {"shard_axis": "data"}], ids=str)
@pytest.mark.parametrize("spec", [("data",), (None, "data"), (None, None, "data")], ids=str)
def test_inputs_may_arrive_split_any_way(mesh, options, spec):
    @vectorize(**options)
    def f(x: Float[Array, "*b d"], y: Float[Array, "*b"], w: Float[Array, "*b d"]):
        return (x * w).sum() + y

    x = np.arange(64, dtype=np.float32).reshape(4, 4, 4)
    out = jax.jit(f)(put(x, *spec), x[0], put(x[1], "data"))
    assert_allclose(out, (x * x[1]).sum(-1) + x[0])


def test_results_are_split_as_the_arguments_were():
    with jax.set_mesh(jax.make_mesh((4,), ("data",))):
        assert score(examples()).value.is_fully_replicated
        split = replace(examples(), x=put(X, "data"), table=put(TABLE, "data"))
        assert score(split).value.sharding.spec == P("data", None)
        (given,) = distribute(score, examples())
        assert "all-gather" not in jax.jit(score).lower(given).compile().as_text()


@pytest.mark.parametrize("chunk_size", [None, 1])
def test_a_state_steps_in_a_scan_with_the_right_gradient(mesh, chunk_size):
    @vectorize(shard_axis="data", chunk_size=chunk_size)
    def step(e: Example) -> Example:
        return replace(e, x=e.x * e.table[0], table=e.table * 2)

    def loss(e):
        e = lax.scan(lambda e, _: (step(e), None), e, length=2)[0]
        return e.x.sum() + e.table.sum()

    expected = np.full((4, 3), 4.0)
    expected[0] += 4 * TABLE[0] * X.sum(0)
    assert_allclose(jax.jit(jax.grad(loss))(examples()).table, expected, rtol=1e-5)
    (split,) = distribute(step, examples())
    assert_allclose(jax.jit(jax.grad(loss))(split).table, expected, rtol=1e-5)


def test_a_shared_field_may_not_vary(mesh):
    @vectorize(shard_axis="data")
    def step(e: Example) -> Example:
        return replace(e, table=e.table + e.mask)

    four = Example(X[:4], np.ones(4), TABLE)  # one case on each device
    with pytest.raises(IronwoodError, match=r"`result.table`.*shared field"):
        step(four)


@pytest.mark.parametrize("order", [1, -1])
def test_a_mesh_with_two_axes(check_against_loop, order):
    first, second = [AxisType.Explicit, AxisType.Auto][::order]
    with jax.set_mesh(jax.make_mesh((2, 2), ("model", "data"), (first, second))):
        check_against_loop(5, (3, 2), shard_axis="data", chunk_size=2)


def test_sharded_functions_nest_and_can_be_vmapped(mesh):
    @vectorize(shard_axis="data")
    def inner(x: Float[Array, "*batch"]):
        return x * x

    @vectorize(shard_axis="data")
    def outer(x: Float[Array, "*batch d"]):
        return inner(x).sum()

    assert_allclose(outer(X), (X * X).sum(1), rtol=1e-6)
    assert_allclose(jax.vmap(inner)(X.T), X.T**2, rtol=1e-6)


def test_chunks_bound_each_devices_memory(mesh):
    def temporary(**options):
        @vectorize(shard_axis="data", **options)
        def f(x: Float[Array, "*batch d"], table: Float[Array, "d d"]):
            return jnp.sort(table * x, axis=0).sum()

        compiled = jax.jit(f).lower(jnp.ones((1024, 32)), jnp.ones((32, 32))).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert temporary(chunk_size=4) < temporary() / 8


def test_explain_under_a_mesh(mesh, capsys):
    explain(score, replace(examples(), x=put(X, "data")))
    assert "8 cases, sharded over 'data'" in capsys.readouterr().out


def test_mistakes_with_meshes():
    with pytest.raises(IronwoodError, match=r"needs a mesh.*jax.set_mesh"):
        jax.jit(score)(examples())
    with (
        jax.set_mesh(jax.make_mesh((4,), ("model",))),
        pytest.raises(IronwoodError, match=r"'data' is not an axis.*'model': 4"),
    ):
        score(examples())
    with jax.set_mesh(jax.make_mesh((4,), ("data",))):
        six = Example(X[:6], np.ones(6), TABLE)
        with pytest.raises(IronwoodError, match=r"6 cases.*4 devices.*Pad it to 8"):
            score(six)
        with pytest.raises(IronwoodError, match=r"batch is \(6,\).*4 devices"):
            distribute(score, six)
        with pytest.raises(IronwoodError, match="shard_axis"):
            distribute(vectorize(score.__wrapped__), six)


@pytest.mark.parametrize("x", [X, X.reshape(2, 4, 3)], ids=["row", "grid"])
def test_a_collective_runs_over_every_device(mesh, x):
    @vectorize(shard_axis="data", axis_name="cases")
    def f(x: Float[Array, "*batch d"], table: Float[Array, "k d"]):
        y = lax.while_loop(lambda y: y.sum() < 9, lambda y: 2 * y, x) + table[x.argmax()]
        return y - lax.pmean(y, "cases"), lax.axis_index("cases")

    rows = [x * 2 ** max(np.ceil(np.log2(9 / x.sum())), 0) + TABLE[x.argmax()] for x in X]
    for g in (f, jax.jit(f)):
        centred, index = g(put(x, *[None] * (x.ndim - 2), "data"), TABLE)
        assert_allclose(np.reshape(np.asarray(centred), (8, 3)), rows - np.mean(rows, 0), atol=1e-5)
        assert np.asarray(index).ravel().tolist() == list(range(8))
    assert "all-reduce" in jax.jit(f).lower(x, TABLE).compile().as_text()


@pytest.mark.parametrize("make", [jax.random.key, jax.random.PRNGKey])
@pytest.mark.parametrize("shard_axis", ["data", None])
def test_a_split_key_and_a_batch_behind_time(mesh, make, shard_axis):
    def f(x: Float[Array, "time *batch"], key: Split[Array]) -> Float[Array, "time *batch"]:
        return x.cumsum() + jax.random.uniform(key)

    noise = [jax.random.uniform(key) for key in jax.random.split(make(0), 8)]
    x, key = distribute(vectorize(f, shard_axis="data"), X.T, make(0))
    assert x.addressable_shards[0].data.shape == (3, 2)
    out = jax.jit(vectorize(f, shard_axis=shard_axis))(x, key)
    assert_allclose(out, X.T.cumsum(0) + np.array(noise), rtol=1e-6)
