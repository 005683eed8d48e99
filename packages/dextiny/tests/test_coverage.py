"""Operations that tracing cannot see into are never passed off as verified."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback, pallas
from jax.extend.core import Primitive

import dextiny as dx

X = jax.ShapeDtypeStruct((4,), "float32")


def primitive(name):
    made = Primitive(name)
    made.def_abstract_eval(lambda aval, **_: aval)
    return made


MYSTERY = primitive("mystery")


def kernel_call(k):
    def kernel(x, out):
        out[...] = x[...] * k

    return pallas.pallas_call(kernel, X, interpret=True)


OPAQUE = {
    "pure_callback": lambda k: lambda x: jax.pure_callback(lambda v: np.sin(v) * k, X, x),
    "io_callback": lambda k: lambda x: io_callback(lambda v: np.sin(v) * k, X, x),
    "ffi_call": lambda k: lambda x: jax.ffi.ffi_call("solver", X)(x, steps=k),
    "pallas_call": kernel_call,
    "mystery": lambda k: lambda x: MYSTERY.bind(x, k=k),
}


@pytest.mark.parametrize("name", OPAQUE)
def test_a_matching_opaque_call_is_valid_but_not_fully_verified(name):
    compiled = dx.AbstractArray("4").operate(jnp.sin).operate(OPAQUE[name](2)).compile()
    assert compiled.coverage.status == "PARTIAL"
    report = compiled.report(lambda x: jax.jit(OPAQUE[name](2))(jnp.sin(x)))
    assert report.valid
    assert not report.fully_verified
    assert report.coverage.status == "PARTIAL"
    assert [op.primitive for op in report.opaque_operations] == [name, name]
    coverage = report.coverage.reference
    assert coverage.inspectable_operations == coverage.total_operations - 1
    assert coverage.fraction == coverage.inspectable_operations / coverage.total_operations
    assert f"opaque: {coverage.opaque_operations[0].opaque_reason}" in report.render_operations()
    assert not compiled.verify(lambda x: OPAQUE[name](3)(jnp.sin(x)))


def test_coverage_is_full_or_unavailable_otherwise():
    report = dx.compare(jnp.sin, jax.jit(jnp.sin), X)
    assert (report.coverage.status, report.coverage.original.fraction) == ("FULL", 1)
    assert report.opaque_operations == ()
    report = dx.compare(jnp.sin, np.sin, X)
    assert (report.coverage.status, report.coverage.original.fraction) == ("UNAVAILABLE", 0)
    assert report.coverage.reference.status == "FULL"


def test_a_custom_primitive_cannot_pass_for_another_by_name():
    assert not dx.compare(jnp.negative, primitive("neg").bind, X)
    assert not dx.compare(MYSTERY.bind, primitive("mystery").bind, X)


def test_a_callback_is_known_by_the_function_it_wraps():
    def callback(reduction):
        return lambda x: jax.pure_callback(lambda v: v - reduction(v), X, x)

    assert dx.compare(callback(np.sum), callback(np.sum), X)
    assert not dx.compare(callback(np.sum), callback(np.mean), X)


def test_a_side_effect_counts_though_nothing_uses_it():
    def noisy(x):
        jax.debug.print("{}", x)
        return x

    (difference,) = dx.compare(lambda x: x, noisy, X).diff()
    assert difference.original_operation.opaque_reason
    assert dx.compare(noisy, noisy, X).valid


def test_unused_operations_are_reported():
    report = dx.compare(jnp.sin, lambda x: (jnp.cos(x), jnp.sin(x))[1], X)
    assert "Original operations that are unused, and not compared: 1" in str(report)
    assert [op.used for op in report.orig_operations] == [False, True]
