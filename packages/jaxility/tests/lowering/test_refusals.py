"""What cannot be lowered is refused at the user's line, with a way round."""

import math
import tracemalloc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from jax.extend.core import Primitive
from jax.scipy import special

from jaxility import JaxilityError
from jaxility.lowering import LoweringError, _graph, translate
from jaxility.lowering._lower import lower

X = np.ones(3)
KEY = jax.random.key(0)
namesake = Primitive("sin")
namesake.def_abstract_eval(lambda aval: aval)
backward_only = jax.custom_vjp(jnp.sin)
backward_only.defvjp(lambda x: (jnp.sin(x), x), lambda x, ct: (ct,))
until_small = lambda x: x[0] > 1e-3

REFUSED = [
    (lambda x: lax.while_loop(until_small, jnp.sin, x), "lax.scan"),
    (lambda x: lax.fori_loop(0, x[0].astype(int), lambda _, y: y / 2, x), "lax.scan"),
    (lambda x: x + jax.random.normal(KEY, (3,)), "parameters"),
    (lambda x: x + jax.random.uniform(jax.random.PRNGKey(0)), "parameters"),
    (lambda x: eqx.nn.Dropout()(x, key=KEY), "parameters"),
    (lambda x: jax.pure_callback(np.sin, x, x), "jax.numpy"),
    (lambda x: io_callback(np.sin, x, x), "jax.numpy"),
    (lambda x: (jax.debug.print("{}", x), x)[1], "Remove"),
    (lambda x: eqx.error_if(x, x[0] < 0, "negative"), "Remove"),
    (lambda x: jnp.linalg.pinv(jnp.diag(x)), "solve"),
    (lambda x: jnp.linalg.eigh(jnp.diag(x)), "closed form"),
    (lambda x: jnp.fft.fft(x).real, "real and imaginary"),
    (lambda x: jnp.abs(x * 1j), "real and imaginary"),
    (lambda x: special.gammaln(x), "jnp.interp"),
    (lambda x: x.view(jnp.int32), "arithmetic"),
    (lambda x: lax.population_count(x.astype(int)), "jaxility coverage"),
    (lambda x: namesake.bind(x), "custom primitive"),
    (lambda x: jax.jvp(backward_only, (x,), (x,)), "jacrev"),
    (lambda x: jax.new_ref(x)[...], r"\.at\["),
    (lambda x: x if x[0] > 0 else -x, "jnp.where"),
    (lambda x: np.sin(x), "jax.numpy"),
    (lambda x: math.sin(x[0]), "jax.numpy"),
    (lambda x: x[x > 0], "jnp.where"),
    (lambda x: x @ jnp.ones(4), "shape"),
    (lambda x: jnp.zeros((10**5, 10**5)) + x[0], "too large"),
    (lambda x: lax.fori_loop(0, 10**9, lambda _, y: jnp.sin(y), x), "too large"),
]


@pytest.mark.parametrize(("f", "way_round"), REFUSED)
def test_refusal_gives_the_line_and_a_way_round(f, way_round):
    with pytest.raises(LoweringError, match=way_round) as caught:
        translate(f, X)
    assert str(caught.value).startswith(f"{__file__}:{f.__code__.co_firstlineno}: ")
    assert isinstance(caught.value, JaxilityError)
    assert jax.config.jax_enable_x64


def test_the_line_is_the_innermost_of_the_users():
    noise = lambda: jax.random.normal(KEY)
    step = jax.jit(lambda x, _: (x + noise(), None))
    with pytest.raises(LoweringError) as caught:
        translate(lambda x: lax.scan(step, x, length=2)[0], X)
    assert caught.value.source.line == noise.__code__.co_firstlineno


@pytest.mark.parametrize(
    ("f", "arg", "message"),
    [
        (3, X, "expected a function"),
        (jnp.sin, "x", "got str"),
        (jnp.sin, 1j, "complex"),
        (lambda x: "x", X, "cannot trace"),
        (lambda x: 1j, X, "complex"),
        (lambda x: KEY, X, "andom"),
        (lambda key: 1.0, KEY, "andom"),
        (lambda x, u: x, X, "missing 1 required"),
        (jnp.sin, jax.ShapeDtypeStruct((10**6, 10**6), float), "too large"),
    ],
)
def test_bad_arguments(f, arg, message):
    with pytest.raises(LoweringError, match=message):
        translate(f, arg)


def test_what_is_refused_on_traced_values_works_on_constants(agree):
    def f(x):
        a = jnp.array([[2.0, 1], [1, 3]])
        bits = jnp.ldexp(0.1, 2), jnp.frexp(0.1)[0], special.gamma(4.3), special.factorial(5)
        rest = jnp.linalg.eigvalsh(a)[0], jnp.linalg.norm(a, 2), special.gammaln(4.5)
        return [x * constant for constant in bits + rest]

    agree(f, [(X,)])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: jnp.full((900, 900), x[0]) @ jnp.full((900, 900), x[1]),
        lambda x: lax.linalg.lu(jnp.full((500, 500), x[0])),
        lambda x: jnp.sort(jnp.full(10**5, x[0])),
        lambda x: lax.scan(lambda y, _: (jnp.sin(y),) * 2, x, length=390_000)[1],
        lambda x: lax.fori_loop(0, 10**5, lambda _, y: jnp.sin(y), jnp.repeat(x, 99) * np.r_[:297]),
        lambda x: jnp.sin(x[0] + np.ones((300, 400))) @ np.ones((400, 400)),
        lambda x: jnp.tanh(x @ np.ones((3, 2000))) @ np.broadcast_to(1.0, (2000, 2000)),
    ],
)
def test_vast_work_is_refused_before_it_is_done(f):
    tracemalloc.start()
    try:
        with pytest.raises(LoweringError, match=r"too large.*fewer steps or smaller arrays"):
            translate(f, X)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_limits_stop_what_cannot_be_foreseen(monkeypatch):
    monkeypatch.setattr(_graph, "MAX_OPERATIONS", 1000)
    monkeypatch.setattr(_graph, "MAX_WORK", 100_000)
    with pytest.raises(LoweringError, match="1,000 scalar operations"):
        translate(lambda x: jnp.outer(x, x), np.ones(50))
    with pytest.raises(LoweringError, match="too large"):
        translate(lambda x: lax.while_loop(lambda _: True, jnp.negative, x), X)
    mixed = lambda x: jnp.cumsum(jnp.sin(jnp.cumsum(jnp.sin(x))))
    with pytest.raises(LoweringError, match="too large"):
        lower(mixed, np.ones(50))
