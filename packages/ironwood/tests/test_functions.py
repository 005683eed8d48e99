"""Ways to define and call a function. Every annotation here is a string."""

from __future__ import annotations

import abc
import functools
import inspect
import pickle
from dataclasses import dataclass
from typing import TYPE_CHECKING

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Array, ArrayLike, Float, Key, PRNGKeyArray, Shaped, UInt32
from numpy.testing import assert_allclose

from ironwood import Extend, IronwoodError, Shared, vectorize

if TYPE_CHECKING:
    from elsewhere import Missing

X = np.arange(9, dtype=np.float32).reshape(3, 3)
type Rows = Float[Array, "*batch d"]


@vectorize
def total(x: Rows, /, weight: Float[ArrayLike, "*batch"] = X[0], *, power: int = 1):
    """A weighted sum."""
    return weight * sum(x for _ in range(power)).sum()


def test_keywords_and_defaults():
    assert_allclose(total(X), X[0] * X.sum(1))
    assert_allclose(total(X, power=2, weight=0.5), X.sum(1))
    with pytest.raises(TypeError, match=r"total\(\) missing.*'x'"):
        total()


def test_the_signature_and_docstring_survive():
    assert (total.__name__, total.__doc__) == ("total", "A weighted sum.")
    assert list(inspect.signature(total).parameters) == ["x", "weight", "power"]
    assert total.__annotations__["x"] == "Rows"
    assert pickle.loads(pickle.dumps(total)) is total
    assert_allclose(jax.jit(total, static_argnames="power")(X, 1.0, power=2), 2 * X.sum(1))


def test_variadic_parameters_and_partials():
    def body(scale, *xs: Rows, **named: Rows):
        return scale * (sum(xs) + named["self"]).sum()

    assert_allclose(vectorize(functools.partial(body, 2))(X, X, self=X), 6 * X.sum(1))


def test_arguments_bound_before_decoration_are_mapped():
    def dot(x: Rows, y: Rows):
        return (x * y).sum()

    class Methods:
        def dot(self, y: Rows):
            return dot(self.x, y)

        def __call__(self, y: Rows):
            return dot(self.x, y)

    @dataclass
    class Plain(Methods):
        x: Rows

    class Module(Methods, eqx.Module):
        x: Rows

    for bound in (functools.partial(dot, X), Plain(X).dot, Plain(X), Module(X).dot, Module(X)):
        for f in (vectorize(bound), jax.jit(vectorize(bound, chunk_size=2))):
            assert_allclose(f(X), [row @ row for row in X])
    for bound in (functools.partial(dot, X), Plain(X).dot):
        with pytest.raises(IronwoodError, match="Vectorise inside the wrapper"):
            vectorize(jax.jit(bound))


@vectorize
def early(late: Late):
    return late.x.sum()


@dataclass
class Late:
    x: Rows


def test_a_dataclass_defined_after_the_function():
    assert_allclose(jax.jit(early)(Late(X)), X.sum(1))


def test_local_names_outlive_their_function():
    def make():
        Local = Float[Array, "*batch d"]

        @dataclass
        class Inner:
            x: Local

        @vectorize
        def f(a: Extend[Inner, "n"], b: Local):
            return a.x @ b

        return f, Inner

    f, Inner = make()
    assert_allclose(jax.jit(f)(Inner(X), X), X @ X.T)


def test_methods():
    @dataclass(slots=True)
    class Particle:
        x: Rows

        @vectorize
        def towards(self, other: Particle) -> Particle:
            return Particle(other.x - self.x.sum())

        @classmethod
        @vectorize
        def at(cls, t: Float[Array, "*batch"]):
            return cls(jnp.stack([t, t]))

        @vectorize
        @staticmethod
        def size(x: Rows):
            return x.sum()

    class Layer(eqx.Module):
        @abc.abstractmethod
        def __call__(self, x): ...

    class Linear(Layer):
        w: Float[Array, "out d"]

        @vectorize
        def __call__(self, x: Rows):
            return self.w @ x

    p = Particle(X)
    assert_allclose(jax.jit(Particle.towards)(p, p).x, X - X.sum(1, keepdims=True))
    assert_allclose(p.towards(Particle(X[0])).x, X[0] - X.sum(1, keepdims=True))
    assert Particle.at(X[0]).x.shape == (3, 2)
    assert_allclose(p.size(X), X.sum(1))
    assert_allclose(jax.grad(lambda m: m(X).sum())(Linear(X)).w, np.tile(X.sum(0), (3, 1)))


def test_an_annotation_that_cannot_be_read_matters_only_for_arrays():
    @vectorize
    def f(x: Rows, option: Missing):
        return x.sum()

    assert_allclose(f(X, "static"), X.sum(1))
    assert_allclose(f(X, Late(X)), X.sum(1))
    for value in (X, [X]):
        with pytest.raises(IronwoodError, match=r"`option`, 'Missing', cannot be evaluated"):
            f(X, value)


@pytest.mark.parametrize("make", [jax.random.key, jax.random.PRNGKey])
@pytest.mark.parametrize(
    "annotation",
    [
        Shaped[Array, "*batch key"],
        Shaped[PRNGKeyArray, "*batch"],
        Key[Array, "*batch"],
        UInt32[Array, "*batch 2"],
    ],
    ids=["slide", "union", "typed", "raw"],
)
def test_both_kinds_of_key(make, annotation):
    def draw(key):
        return jax.random.uniform(key)

    draw.__annotations__["key"] = annotation
    keys = jax.random.split(make(0), (2, 2))
    expected = [[draw(key) for key in row] for row in keys]
    assert_allclose(vectorize(draw)(keys), expected)
    assert_allclose(vectorize(draw, chunk_size=3)(keys), expected)
    assert_allclose(vectorize(draw)(keys[0, 1]), expected[0][1])


@pytest.mark.parametrize("make", [jax.random.key, jax.random.PRNGKey])
def test_a_key_is_shared_on_request(make):
    @vectorize
    def draw(x: Rows, key: Shared[PRNGKeyArray]):
        return jax.random.uniform(key)

    assert_allclose(draw(X, make(1)), np.full(3, jax.random.uniform(make(1))))
