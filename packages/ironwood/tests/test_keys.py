"""Each case has its own PRNG key, unless an annotation says that cases share one."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Array, Float, Key, PRNGKeyArray, Shaped, UInt32
from numpy.testing import assert_array_equal

from ironwood import Extend, IronwoodError, Shared, Split, explain, vectorize

Rows = Float[Array, "*batch d"]
X = np.arange(12, dtype=np.float32).reshape(2, 3, 2)
KEY = jax.random.key(0)
KINDS = pytest.mark.parametrize("make", [jax.random.key, jax.random.PRNGKey])


def words(keys):
    return jax.random.key_data(keys)


def echo(annotation, **options):
    """A function that returns the key that each case got."""

    @vectorize(**options)
    def f(x: Rows, key: annotation):
        return key

    return f


@KINDS
@pytest.mark.parametrize("annotation", [PRNGKeyArray, Key[Array, ""], Array, object])
def test_one_key_is_split_as_jax_splits_it(make, annotation):
    for x in (X, X[0], X[:, 0], X[:0]):
        got = echo(Split[annotation])(x, make(1))
        assert got.dtype == make(1).dtype
        assert_array_equal(words(got), words(jax.random.split(make(1), x.shape[:-1])))
    assert_array_equal(words(echo(Split[annotation])(X[0, 0], make(1))), words(make(1)))


@pytest.mark.parametrize("options", [{}, {"chunk_size": 4}, {"axis_name": "i"}], ids=str)
def test_options_do_not_change_the_keys(options):
    got = jax.jit(echo(Split[Array], **options))(X, KEY)
    assert_array_equal(words(got), words(jax.random.split(KEY, (2, 3))))


@KINDS
def test_keys_are_split_along_the_axes_that_they_lack(make):
    f, keys = echo(Split[PRNGKeyArray]), jax.random.split(make(0), (2, 3))
    assert_array_equal(words(f(X, keys)), words(keys))
    by_column = np.stack([words(jax.random.split(key, 2)) for key in keys[0]], 1)
    assert_array_equal(words(f(X, keys[0])), by_column)
    by_row = [words(jax.random.split(key, 3)) for key in keys[:, 0]]
    assert_array_equal(words(f(X, keys[:, :1])), by_row)


def test_every_key_of_a_container_or_of_an_axis_is_split():
    a, b = keys = jax.random.split(KEY)
    expected = [words(jax.random.split(key, 3)) for key in keys]
    got = echo(Split[dict[str, Array]])(X[0], {"a": a, "b": b})
    assert_array_equal([words(got["a"]), words(got["b"])], expected)
    got = echo(Split[Key[Array, "time"]])(X[0], keys)
    assert_array_equal(words(got), np.stack(expected, 1))


def test_a_state_starts_with_one_key_and_goes_on_with_many():
    @dataclass
    class Walker:
        x: Rows
        key: Split[PRNGKeyArray]

    @vectorize
    def step(walker: Walker) -> Walker:
        return Walker(walker.x, jax.random.fold_in(walker.key, 1))

    expected = jax.vmap(lambda key: jax.random.fold_in(jax.random.fold_in(key, 1), 1))
    got = step(step(Walker(X[0], KEY))).key
    assert_array_equal(words(got), words(expected(jax.random.split(KEY, 3))))


def test_one_key_takes_the_batch_of_an_extended_state():
    @vectorize
    def f(state: Extend[dict, "*batch"], key: Split[Array]):
        return key

    assert_array_equal(words(f({"x": X}, KEY)), words(jax.random.split(KEY, 2)))


@KINDS
@pytest.mark.parametrize(
    "annotation",
    [object, Array, PRNGKeyArray, UInt32[Array, "2"], Shaped[Array, "key"], Key[Array, "*batch"]],
)
def test_a_key_is_not_shared_by_accident(make, annotation):
    for x in (X, X[0], X[:, 0]):
        for f in (echo(annotation), jax.jit(echo(annotation))):
            with pytest.raises(IronwoodError, match=r"`key` .* the same PRNG key.*Split\["):
                f(x, make(0))
    assert_array_equal(words(echo(annotation)(X[0, 0], make(0))), words(make(0)))
    assert_array_equal(words(echo(Shared[annotation])(X[0], make(0))), [words(make(0))] * 3)


@KINDS
def test_nor_in_a_container_nor_along_one_axis(make):
    with pytest.raises(IronwoodError, match=r"`key\['dropout'\]` .* the same PRNG key"):
        echo(dict)(X, {"dropout": make(0)})
    keys = jax.random.split(make(0), 3)
    with pytest.raises(IronwoodError, match=r"the same PRNG key.*`\*#batch`"):
        echo(Key[Array, "*batch"])(X, keys)
    assert_array_equal(words(echo(Key[Array, "*#batch"])(X, keys)), [words(keys)] * 2)


def test_two_named_words_are_no_key():
    cell = jnp.array([3, 4], jnp.uint32)
    assert_array_equal(echo(UInt32[Array, "xy"])(X[0], cell), [[3, 4]] * 3)


def test_only_keys_can_be_split():
    with pytest.raises(IronwoodError, match="an array of float32 and no PRNG key"):
        echo(Split[Array])(X, X)
    for annotation in (PRNGKeyArray, object):
        with pytest.raises(IronwoodError, match="an array of int32 and no PRNG key"):
            echo(Split[annotation])(X, 0)


def test_a_split_key_differs_between_cases_for_shared_results_and_explain(capsys):
    @vectorize
    def noise(x: Rows, key: Split[Array]) -> Shared[Array]:
        return jax.random.normal(key)

    with pytest.raises(IronwoodError, match="computes it from mapped values"):
        noise(X, KEY)

    @vectorize
    def toss(x: Rows, key: Split[Array]):
        return jax.lax.cond(jax.random.bernoulli(key), jnp.sin, jnp.cos, x)

    explain(toss, X, KEY)
    text = capsys.readouterr().out
    assert "split   key" in text
    assert "runs both branches: it depends on key" in text


def test_cases_never_draw_from_one_nnx_stream():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    @vectorize
    def returned(model, x: Rows):
        return model, model(x)

    with pytest.raises(IronwoodError, match=r"drew from `model.rngs`"):
        returned(nnx.Dropout(0.5, rngs=nnx.Rngs(0)), X)
