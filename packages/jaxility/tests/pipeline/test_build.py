import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxility
from jaxility import JaxilityError, Robot
from jaxility._pipeline._find_robot import find_robot
from jaxility.backends.native import _expressions


def integrator(**changes):
    fields = {"name": "r", "dynamics": lambda x, u: x[::-1] + u, "nx": 2, "nu": 1, "dt": 0.1}
    return Robot(**fields | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nx": 0}, "nx must be a whole number from 1"),
        ({"dt": -1}, "dt must be one positive number"),
        ({"u_min": [1, 2]}, r"u_min must have shape \(1,\)"),
        ({"x_min": [0, 2], "x_max": 1}, r"crossed: x_min\[1\] = 2 is above x_max\[1\] = 1"),
        ({"u_max": np.nan}, "u_max must hold numbers"),
        ({"params": {"mass": "heavy"}}, "parameter 'mass' must be real numbers"),
        ({"dynamics": None}, "dynamics must be a JAX function"),
    ],
)
def test_bad_robots(changes, message):
    with pytest.raises(JaxilityError, match=message):
        integrator(**changes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"template_options": {"horizn": 3}}, "Did you mean 'horizon'"),
        ({"template_options": {"Q": [[1, 2], [2, 1]]}}, "Q must be .* it is indefinite"),
        ({"template_options": {"R": 0}}, "R must be positive definite"),
        ({"template_options": {"Q": [1, 2, 3]}}, r"diagonal of shape \(2,\)"),
        ({"template_options": {"horizon": 2.5}}, "horizon must be a whole number"),
        ({"template_options": {"Q": 1e60}, "precision": "float32"}, "too large for float32"),
        ({"template": "PID"}, "unknown template 'PID'"),
        ({"target": "pi6"}, "Did you mean 'pi5'"),
        ({"precision": "half"}, "unknown precision"),
        ({"budget": {"ram": "lots"}}, "like 65536, 64K or 2M"),
        ({"robot": "cartpol"}, "Did you mean 'cartpole'"),
        ({"robot": integrator(dynamics=lambda x, u: u)}, r"test_build.py:\d+: .* shape \(2,\)"),
        ({"robot": integrator(dynamics=lambda x, u: x if u > 0 else -x)}, r"test_build.py:\d+"),
        ({"robot": integrator(dynamics=lambda x, u: jnp.log(-1 - x * x) + u)}, "not finite at any"),
    ],
)
def test_bad_builds_write_nothing(tmp_path, arguments, message):
    with pytest.raises(JaxilityError, match=message):
        jaxility.build(**{"robot": integrator(), "out": tmp_path / "out"} | arguments)
    assert not any(tmp_path.iterdir())


def kitchen_sink(x, u):
    a, b, c = x
    smooth = [jnp.tan(a / 3), jnp.arctan2(b, 2 + a), jnp.exp(c), jnp.log1p(a * a), jnp.tanh(b)]
    smooth += [jnp.hypot(a, 1.0), (2 + b) ** (1 + c), jax.scipy.special.erf(c), jnp.sinh(a)]
    smooth += [jnp.arcsin(a / 3), jnp.arcsinh(b), jax.nn.softplus(c), jnp.sin(2e6 * u[0]) * 1e-9]
    friction = jnp.sign(b) * jnp.abs(b) ** 1.5 + jnp.clip(u[0], -0.2, 0.3)  # piecewise
    table = jnp.interp(a, jnp.linspace(-1, 1, 5), jnp.array([0, 1, 4, 2, 3.0])) + c % 0.7
    drag = jnp.linalg.norm(x) * x
    return jnp.array([sum(smooth), friction, jnp.where(a > 0, jnp.sqrt(a), table)]) - drag


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "toolchain"), [("float64", "zig"), ("float32", "gcc")])
def test_every_kind_of_operation_reaches_c(built, monkeypatch, precision, toolchain):
    monkeypatch.setattr(_expressions, "PART_LENGTH", 40)
    robot = Robot("sink", kitchen_sink, nx=3, nu=1, dt=0.1, discrete=True)
    artifact = built(robot, precision=precision, toolchain=toolchain)
    x, u = np.array([-0.25, 0.5, 0.875]), np.array([0.125])
    with jax.enable_x64(True):
        expected = jax.jit(lambda *z: (kitchen_sink(*z), *jax.jacfwd(kitchen_sink, (0, 1))(*z)))(
            x, u
        )
    for ours, theirs in zip(artifact.load().predict(x, u), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=300 * np.finfo(precision).eps)
    line = kitchen_sink.__code__.co_firstlineno + 5
    assert f"non-smooth: clip at {__file__}:{line}\n" in artifact.log


@pytest.mark.slow
def test_sine_and_cosine_are_accurate_to_rounding(built):
    robot = Robot("turn", lambda x, u: jnp.sin(x) + u, nx=1, nu=1, dt=1, discrete=True)
    rng = np.random.default_rng(0)
    angles = np.append(
        rng.normal(size=300) * 10 ** rng.uniform(-3, 7, 300), np.arange(9) * np.pi / 4
    )
    for precision in ("float64", "float32"):
        controller, exact = (
            built(robot, precision=precision).load(),
            angles.astype(precision).tolist(),
        )
        ours = [[part.item() for part in controller.predict([a], [0])[:2]] for a in exact]
        theirs = np.column_stack([np.sin(exact), np.cos(exact)])
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=2 * np.finfo(precision).eps)


@pytest.mark.parametrize(
    ("operation", "wrong", "message"),
    [
        ("OP_TANH", "map1(LIBM(atan), {0})", "the next x"),
        ("OP_DIV", "{0} / {1} * 1.001", "derivative"),
    ],
)
def test_a_miscompiled_model_fails_the_build(tmp_path, monkeypatch, operation, wrong, message):
    monkeypatch.setitem(_expressions._FORMATS, getattr(_expressions.ca, operation), wrong)
    robot = integrator(dynamics=lambda x, u: jnp.arctan(x) + jnp.tanh(u), discrete=True)
    with pytest.raises(JaxilityError, match=f"differs from JAX's: .*{message}"):
        jaxility.build(robot, out=tmp_path / "out")
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_dynamics_that_change_between_calls_fail_the_build(tmp_path):
    calls = itertools.count(1)
    with pytest.raises(JaxilityError, match="differs from JAX's"):
        jaxility.build(integrator(dynamics=lambda x, u: x * next(calls) + u), out=tmp_path)


@pytest.mark.slow
def test_dynamics_that_trace_only_in_float32(built):
    def dynamics(x, u):
        return jax.lax.scan(lambda c, v: (c + v, c + v), np.float32(0), x)[1] + u

    artifact = built(integrator(dynamics=dynamics, discrete=True))
    assert artifact.load().predict([1, 1e-12], [0])[0][1] == 1 + 1e-12
    assert jaxility.simulate(artifact, jaxility.Scenario([0.1, 0], 5)).ok


@pytest.mark.slow
def test_float32_may_lose_what_jax_loses_to_cancellation(built):
    cable = lambda x, u: jnp.array([x[1], u[0] - 1e3 * (jnp.sqrt(x[0] ** 2 + 100) - 10)])
    artifact = built(integrator(dynamics=cable, dt=0.05, x_max=1e20), precision="float32")
    assert "terms cancel" in artifact.log
    assert jaxility.verify(artifact.path).manifest.robot.x_max == (1e20, 1e20)


def test_options_that_widen_the_robots_limits_are_a_warning():
    with pytest.warns(jaxility.ModelWarning, match="pass r's own limits"):
        jaxility.templates.tracking_mpc(integrator(u_max=1), u_max=100)


def test_a_robot_files_neighbours_are_read_afresh(tmp_path):
    (tmp_path / "robot.py").write_text(
        "import jaxility\nfrom constants import DT\nr = jaxility.Robot('r', max, nx=1, nu=1, dt=DT)"
    )
    for dt in (1, 2):
        (tmp_path / "constants.py").write_text(f"DT = {dt}")
        assert find_robot(f"{tmp_path}/robot.py:r").dt == dt


def test_a_numpy_constant_keeps_its_digits_and_its_other_uses():
    gain = np.array([0.1])
    f = jax.jit(lambda x: gain * x)
    assert f(1.0).dtype == np.float32
    assert float(jaxility.lowering.translate(f, 1.0)(1)) == 0.1
    assert (gain * jnp.ones(1)).dtype == np.float32


def test_dynamics_that_ignore_the_input_are_a_warning():
    with pytest.warns(jaxility.ModelWarning, match="no slope in u"):
        jaxility.templates.lqr(integrator(dynamics=lambda x, u: x + jnp.sign(u)))


def test_slips_in_naming_the_robot_come_with_a_remedy(built):
    with pytest.raises(JaxilityError, match=r"f\(x, u, params\) if the Robot has `params`"):
        jaxility.templates.lqr(integrator(dynamics=lambda x, u, params: x))
    with pytest.raises(JaxilityError, match="is a finished build"):
        find_robot(built().path)
