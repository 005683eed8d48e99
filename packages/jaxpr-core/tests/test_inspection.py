import inspect

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import io_callback
from jax.extend.core import Primitive

import jaxpr_core as jc

X = jnp.ones(3)
impostor = Primitive("sin")
impostor.def_abstract_eval(lambda aval: aval)


def test_source_inside_a_library_helper_is_the_calling_line():
    def f(x):
        return jnp.where(x > 0, x, 0.0)

    line = inspect.getsourcelines(f)[1] + 1
    sites = list(jc.walk(jc.trace(f, X)[0]))
    assert any(site.path for site in sites)
    assert {str(site.source) for site in sites} == {f"{__file__}:{line}"}


def test_trace_sees_a_changed_closure():
    gain = [2.0]
    f = lambda x: x * gain[0]
    jc.trace(f, X)
    gain[0] = 3.0
    assert jc.Interpreter({}).run(jc.trace(f, X)[0], [X])[0][0][0] == 3


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (lambda x: jax.pure_callback(abs, X, x), "Python"),
        (lambda x: io_callback(abs, X, x), "Python"),
        (lambda x: jax.debug.callback(print, x), "Python"),
        (lambda x: jax.debug.print("{}", x), "Python"),
        (lambda x: jax.ffi.ffi_call("target", jax.ShapeDtypeStruct((3,), x.dtype))(x), "foreign"),
        (impostor.bind, "custom primitive"),
    ],
)
def test_opaque(f, reason):
    (site,) = jc.walk(jc.trace(f, X)[0])
    assert reason in jc.opaque_reason(site.eqn)


def test_ordinary_code_is_not_opaque():
    def f(x):
        (x,) = jc.marker("m").bind(x)
        return jnp.linalg.solve(jnp.diag(x), jax.nn.softmax(jnp.sort(x))) + jax.random.normal(
            jax.random.key(0), (3,)
        )

    assert [
        jc.opaque_reason(s.eqn) for s in jc.walk(jc.trace(f, X)[0]) if jc.opaque_reason(s.eqn)
    ] == []


def test_wrong_arguments():
    with pytest.raises(TypeError, match="expected a jaxpr"):
        jc.walk(jnp.sin)
    with pytest.raises(jc.JaxprError, match="takes 1 values; got 2"):
        jc.Interpreter({}).run(jc.trace(jnp.sin, X)[0], [X, X])


def test_first_source_skips_libraries():
    libraries = [(jnp.__file__, 1, "where"), (inspect.__file__, 2, "stack")]
    assert jc.Source.first(libraries) is None
    frames = [*libraries, ("model.py", 3, "f"), ("main.py", 4, "main")]
    assert jc.Source.first(frames) == ("model.py", 3, "f")
