"""`patch`, where the matrix does not reach."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

from taxpr import TaxprError, collect, collect_grads, patch, tag

X = jnp.array([1.0, 2.0, 3.0])
GRID = jnp.arange(8.0).reshape(2, 2, 2)


def cube(x):
    return (tag(2 * x, name="h") ** 3).sum()


def grid(xs):
    return jax.vmap(lambda row: lax.map(lambda x: tag(x, name="h"), row))(xs)


@pytest.mark.parametrize("shape", [(), (2,), (2, 2), (2, 1, 1), (1, 2, 1), (2, 2, 2)])
def test_a_value_broadcasts_against_what_collect_returns(shape):
    value = 10 + np.arange(np.prod(shape)).reshape(shape)
    assert_array_equal(patch(grid, {"h": value})(GRID), np.broadcast_to(value, GRID.shape))


def test_a_value_for_each_example_where_they_shared_one():
    f = jax.vmap(lambda x: x * tag(jnp.float32(1), name="gain"))
    assert_array_equal(patch(f, {"gain": X})(X), X * X)


def test_a_function_may_mix_shared_and_batched_leaves():
    f = jax.vmap(lambda x: jnp.stack(tag((x, jnp.float32(9)), name="pair")))
    assert patch(f, {"pair": lambda p: p[::-1]})(X).tolist() == [[9, 1], [9, 2], [9, 3]]


def test_a_function_can_reduce_over_a_named_vmap():
    f = jax.vmap(lambda x: tag(x, name="h"), axis_name="batch")
    assert patch(f, {"h": lambda h: lax.pmean(h, "batch")})(X).tolist() == [2, 2, 2]


def test_trees():
    def f(x):
        tree = tag({"a": x, "b": x + 1, "act": jnp.square}, name="t")
        return tree["act"](tree["a"]) + tree["b"]

    assert patch(f, {"t": 3})(X).tolist() == [12] * 3
    assert patch(f, {"t": {"a": 0, "b": X, "act": jnp.square}})(X).tolist() == [1, 2, 3]
    assert patch(f, {"t": lambda t: t | {"b": -t["b"]}})(X).tolist() == [-1, 1, 5]
    with pytest.raises(TaxprError, match="not an array"):
        patch(f, {"t": lambda t: t | {"act": jnp.sin}})(X)
    with pytest.raises(TaxprError, match="not an array"):
        patch(lambda n: tag(n, name="n"), {"n": 2})(1)


def test_an_integer_never_wraps():
    run = lambda given: patch(lambda x: tag(x, name="h"), {"h": given})(jnp.uint8(1))
    assert run(255) == run(np.int64(255)) == run(lambda _: 255) == 255
    for given in (256, -1, np.array(300), jnp.int32(300), lambda _: 256, 0.5):
        with pytest.raises(TaxprError, match="cannot hold"):
            run(given)


def test_a_repeated_name():
    def f(x):
        first = tag(x, name="h")
        return first * 10 + tag(first + 1, name="h")

    assert patch(f, {"h": [3, 4]})(1.0) == 34
    assert patch(f, {"h": 3})(1.0) == 33
    assert patch(f, {"h": lambda h: 2 * h})(1.0) == 26
    assert patch(f, collect(f)(5.0)[1])(1.0) == f(5.0)
    with pytest.raises(TaxprError, match=r"tagged 2 times.*has 3"):
        patch(f, {"h": [1, 2, 3]})(1.0)


def test_a_while_loop():
    def f(x):
        step = lambda c: lax.map(lambda v: tag(v + 1, name="h"), c)
        return lax.while_loop(lambda c: c.sum() < 8, step, x)

    assert patch(f, {"h": lambda h: 3 * h})(X).tolist() == [6, 9, 12]
    assert patch(f, {"h": X + 5})(X).tolist() == [6, 7, 8]
    ragged = patch(jax.vmap(f), {"h": lambda h: 2 * h})(jnp.array([[0.0], [2.0], [9.0]]))
    assert ragged.tolist() == [[14], [14], [9]]


@pytest.mark.parametrize("inner", [cube, jax.grad(jax.jit(cube))], ids=["plain", "grad"])
def test_gradients_reach_the_replacement(inner):
    """Attribution patching. Each call closes over another tracer, so none may be cached."""
    by_hand = lambda a: (a * 2 * X) ** 3 if inner is cube else 3 * a**3 * 8 * X**2
    for a in (0.5, 2.0):
        actual = jax.grad(lambda a: patch(inner, {"h": lambda h: a * h})(X).sum())(a)
        assert_allclose(actual, jax.grad(lambda a: by_hand(a).sum())(a), rtol=1e-6)
    assert_array_equal(jax.grad(lambda v: patch(cube, {"h": v})(X))(X), 3 * X**2)


def test_a_patch_does_not_outlive_its_call():
    f = jax.jit(jax.grad(cube))
    assert_array_equal(patch(f, {"h": 1})(X), 0 * X)
    assert_array_equal(f(X), 24 * X**2)
    assert_array_equal(collect(f)(X)[0], 24 * X**2)


def test_the_transformations_nest():
    more = {"h": lambda h: h + 1}
    assert_array_equal(collect(patch(cube, more))(X)[1]["h"], 2 * X + 1)
    assert_array_equal(patch(collect(cube), more)(X)[1]["h"], 2 * X + 1)
    assert_array_equal(collect_grads(patch(cube, more))(X)[1]["h"], 3 * (2 * X + 1) ** 2)
    assert_array_equal(patch(collect_grads(cube), more)(X)[1]["h"], 3 * (2 * X + 1) ** 2)
    assert patch(patch(cube, {"h": 1}), more)(X) == 24
    assert patch(patch(cube, more), {"h": 1})(X) == 3
    assert_array_equal(patch(collect(jax.grad(cube)), more)(X)[0], 6 * (2 * X + 1) ** 2)
    with pytest.raises(TaxprError, match="twice"):
        patch(patch(jax.grad(cube), more), more)(X)


def test_a_jaxpr_traced_earlier():
    f = lambda jaxpr: jax.extend.core.jaxpr_as_fun(jaxpr)
    assert patch(f(jax.make_jaxpr(cube)(X)), {"h": 1})(X) == [3]
    with pytest.raises(TaxprError, match="traced earlier"):
        patch(f(jax.make_jaxpr(jax.grad(cube))(X)), {"h": 1})(X)


def test_a_tag_inside_a_custom_derivative_is_refused():
    f = jax.custom_jvp(cube)
    f.defjvp(lambda p, t: (f(*p), t[0].sum()))
    with pytest.raises(TaxprError, match="custom_jvp_call"):
        patch(f, {"h": 0})(X)


@pytest.mark.parametrize(
    ("replacements", "message"),
    [
        ({"hh": 0}, r"no tag is named 'hh'\. The names are 'h'\. Did you mean 'h'\?"),
        ({"h": jnp.ones(2)}, r"test_patch.py:\d+\) has shape \(2,\), which does not broadcast"),
        ({"h": jnp.ones((1, 3))}, "does not broadcast"),
        ({"h": 1j}, "cannot hold"),
        ({"h": None}, "structure"),
        ({"h": "zero"}, "expected an array"),
        ({"h": lambda h: None}, "structure"),
        ({"h": lambda h: h[:1]}, r"shape \(1,\)"),
        (["h"], "expected a dict"),
    ],
)
def test_a_replacement_that_does_not_fit(replacements, message):
    with pytest.raises(TaxprError, match=message):
        patch(cube, replacements)(X)
