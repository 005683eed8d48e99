"""Derivative graphs, which can differ where the forward graphs agree."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import dextiny as dx


def contract(function):
    return dx.AbstractArray("B D").operate(function, name="layer").compile(B=2, D=3)


def with_vjp(scale):
    sine = jax.custom_vjp(lambda x: jnp.sin(x))
    sine.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (g * jnp.cos(x) * scale,))
    return sine


def with_jvp(scale):
    sine = jax.custom_jvp(lambda x: jnp.sin(x))
    sine.defjvps(lambda t, _, x: t * jnp.cos(x) * scale)
    return sine


def in_scan(function):
    return lambda x: lax.scan(lambda c, _: (function(c), None), x, length=3)[0]


def test_each_mode_has_its_report():
    compiled, model = contract(jnp.sin), lambda x: jnp.sin(x)
    report = compiled.gradient_report(model)
    assert (report.valid, report.vjp.valid, report.jvp) == (True, True, None)
    assert str(report).startswith("Gradient verification: MATCH")
    assert "mul(cotangent0, %1)" in report.render_operations("vjp")
    assert compiled.gradient_report(model, mode="jvp").vjp is None
    both = compiled.gradient_report(model, mode="both")
    assert both.fully_verified
    assert "tangent" in both.render_operations("jvp")
    assert not compiled.verify_gradients(jnp.cos, mode="jvp")
    with pytest.raises(dx.DextinyError, match="mode='vjp'"):
        report.render_operations("jvp")
    with pytest.raises(dx.DextinyError, match="'reverse'"):
        compiled.gradient_report(model, mode="reverse")


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, in_scan])
@pytest.mark.parametrize(
    ("custom", "mode"), [(with_vjp, "vjp"), (with_jvp, "vjp"), (with_jvp, "jvp")]
)
def test_a_wrong_rule_shows_only_in_the_derivative(custom, mode, wrap):
    compiled = contract(wrap(custom(2.0)))
    assert compiled.verify(wrap(custom(3.0)))
    assert compiled.verify_gradients(wrap(custom(2.0)), mode=mode)
    report = compiled.gradient_report(wrap(custom(3.0)), mode=mode)
    (difference,) = getattr(report, mode).diff()
    assert (difference.classification, difference.stage_name) == ("constant", "layer")
    assert "3.0 in the original" in report.render_diff()


def test_a_stopped_gradient_is_found():
    assert not contract(lambda x: x * x).verify_gradients(lambda x: x * lax.stop_gradient(x))


def test_custom_vjp_has_no_forward_mode():
    report = contract(with_vjp(1.0)).gradient_report(with_vjp(1.0), mode="both")
    assert (report.valid, report.vjp.valid, report.jvp.valid) == (False, True, False)
    assert "use mode='vjp'" in str(report)


def test_operands_arguments_and_integer_outputs_are_context():
    layer, weight = lambda x, w: {"y": (y := x @ w), "best": y.argmax()}, dx.AbstractArray("D D")
    compiled = dx.AbstractArray("B D").operate(layer, weight).compile(B=2, D=3)
    assert compiled.verify_gradients(layer, weight, mode="both", bindings={"D": 10**6})
    assert compiled.verify_gradients(lambda x: layer(x, W), mode="both")


W = jnp.eye(3)
