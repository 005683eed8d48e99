"""What stays whole keeps the promises of what does not."""

import casadi
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

from jaxility.lowering import Product, Repetition, calls, lower, translate

RNG = np.random.default_rng(0)
FIRST, HIDDEN, LAST = (RNG.normal(size=s) / s[1] ** 0.5 for s in [(40, 8), (40, 40), (8, 40)])
X = RNG.normal(size=8)


def network(x, activation=jnp.tanh):
    return LAST @ activation(HIDDEN @ activation(FIRST @ x))


def looped(x, step=jnp.sin, length=300):
    return lax.fori_loop(0, length, lambda _, y: y + 0.01 * step(y[::-1]), x[:3])


def kept(function, kind):
    return [callee for callee in calls(function).values() if isinstance(callee, kind)]


@pytest.mark.parametrize(
    ("f", "vectors"),
    [(lambda x: network(x)[:2], 2), (lambda x: network(jnp.tile(x[:2], 4) ** 2), 2)],
)
def test_a_jacobian_crosses_each_matrix_once_in_the_cheaper_mode(f, vectors):
    products = kept(lower(f, X).jacobian, Product)
    assert [p.count for p in products if (p.rows, p.depth) == HIDDEN.shape] == [1, vectors]


@pytest.mark.parametrize(
    "f",
    [
        lambda x: HIDDEN[:15, :15] @ jnp.tile(x, 2)[:15],
        lambda x: (np.eye(40) + np.eye(40, k=1)) @ jnp.tile(x, 5),
        lambda x: HIDDEN @ jnp.zeros(40).at[3].set(x[0]),
        lambda x: looped(x, length=20),
        lambda x: lax.fori_loop(
            1, 200, lambda i, y: y.at[i].add(jnp.sin(y[i - 1]) ** 9), x[0] + np.r_[:200]
        )[-1],
    ],
)
def test_what_is_small_or_sparse_or_indexed_by_its_step_becomes_scalars(f):
    assert not calls(lower(f, X).function)


def test_a_linear_models_jacobian_is_constant():
    jacobian = lower(lambda x: HIDDEN @ (FIRST @ x), X).jacobian
    assert jacobian(casadi.SX.sym("x", 8)).is_constant()
    assert_allclose(jacobian(X), HIDDEN @ FIRST, atol=1e-14)


def test_zeros_keep_their_place_in_a_jacobian():
    blocked = np.where((np.arange(40) < 5)[:, None] & (np.arange(8) > 5), 0, FIRST)
    step = lambda _, y: y + 0.01 * jnp.sin(jnp.array([y[1], y[1] * y[2], x_last(y), 0 * y[3]]))
    x_last = lambda y: y[2] ** 2
    for f in (lambda x: blocked @ jnp.sin(x), lambda x: lax.fori_loop(0, 300, step, x[:4])):
        lowered, expected = lower(f, X), np.asarray(jax.jacobian(f)(X)) != 0
        assert calls(lowered.function)
        assert (casadi.DM(lowered.jacobian.sparsity_out(0), 1).full() == expected).all()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: jnp.where(x[0] > 0, network(jnp.sqrt(x), jax.nn.relu)[0], x[1]),
        lambda x: jnp.where(x[0] > 0, network(jnp.sqrt(jnp.full(8, x[0]))), x[1]),
        lambda x: jnp.where(x[0] > 0, looped(jnp.sqrt(x))[0], x[1]),
        lambda x: lax.fori_loop(
            0, 900, lambda _, y: jnp.where(y > 9, jnp.cos(y * jnp.sqrt(x[0])), y), x[1]
        ),
    ],
)
def test_a_nan_in_a_branch_not_taken_reaches_no_slope(f):
    lowered = lower(f, X)
    assert calls(lowered.jacobian)
    slopes = lowered.jacobian(-np.ones(8)).full()
    assert (slopes == np.eye(8)[1]).all()


def test_kinks_are_listed_but_not_a_loops_counting():
    table = jnp.asarray(RNG.normal(size=300))
    counted = lambda x: lax.fori_loop(0, 300, lambda i, y: jnp.sin(y * table[i]) + jnp.cos(y), x)
    assert kept(lower(counted, X).function, Repetition)
    assert not lower(counted, X).nonsmooth
    for f, name in [(lambda x: network(x, jax.nn.relu), "relu"), (lambda x: looped(x, abs), "abs")]:
        assert calls(lower(f, X).function)
        assert {kink.operation for kink in lower(f, X).nonsmooth} == {name}


@pytest.mark.parametrize(
    "f", [network, lambda x: network(x, jax.nn.elu), looped, lambda x: looped(x, jax.nn.elu)]
)
def test_casadi_differentiates_a_translation_twice_as_jax_does(f, agree):
    agree(f, [(X,)])
    x = casadi.MX.sym("x", 8)
    hessian = casadi.Function("h", [x], [casadi.hessian(casadi.sumsqr(translate(f, X)(x)), x)[0]])
    assert_allclose(hessian(X), jax.hessian(lambda x: jnp.sum(f(x) ** 2))(X), atol=1e-10)


def test_a_translation_is_differentiated_by_its_weights(agree):
    assert calls(agree(lambda x, w: jnp.sum(jax.nn.relu(w @ x) ** 2), [(X, FIRST)]).function)
