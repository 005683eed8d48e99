import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxility
from jaxility import JaxilityError, Robot, Scenario
from jaxility.runtime import _library

CART = Robot(
    "cart",
    lambda x, u, params: jnp.array([x[1], u[0] / params["mass"] + params["wind"].sum()]),
    nx=2,
    nu=1,
    dt=0.1,
    u_min=-0.3,
    u_max=0.3,
    params={"mass": 1.0, "wind": np.zeros(2)},
)
X = [0.1, 0]


def test_settings_keep_their_last_values_through_a_reset(built):
    once, always = built(CART).load(), built(CART).load()
    settings = {"x_ref": [0.2, 0], "u_ref": [0.01], "params": {"mass": 2, "wind": [0.02, 0]}}
    default = once.step(X).u
    once.step(X, x_ref=[0.2, 0], params={"mass": 2})
    once.step(X, u_ref=0.01, params={"wind": [0.02, 0]})
    once.reset()
    assert once.step(X).u == always.step(X, **settings).u != default


def test_a_refused_step_changes_nothing(built):
    controller = built(CART).load()
    before = controller.step(X).u
    with pytest.raises(JaxilityError, match="Did you mean 'mass'"):
        controller.step(X, x_ref=[5, 0], params={"wind": [1, 1], "mas": 2})
    np.testing.assert_allclose(controller.step(X, params={}).u, before)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": [1, 2, 3]}, r"x must have shape \(2,\); got shape \(3,\)"),
        ({"x": "ab"}, "x must be real numbers"),
        ({"x": X, "x_ref": np.zeros((20, 2))}, r"\(21, 2\) for one row per stage"),
        ({"x": X, "u_ref": [np.nan]}, "u_ref must be finite"),
        ({"x": X, "params": {"wind": 1}}, r"'wind' must have shape \(2,\)"),
    ],
)
def test_bad_arguments(built, arguments, message):
    with pytest.raises(JaxilityError, match=message):
        built(CART).load().step(**arguments)


def test_run_time_weights_and_bounds_equal_built_ones(built):
    options = {"Q": [[4, 1], [1, 2]], "R": 0.1, "Q_terminal": 7}
    bounds = {"u_min": -0.2, "x_min": [-np.inf, -0.05]}
    changed, fixed = built(CART).load(), built(CART, **options, **bounds).load()
    changed.set_weights(**options)
    changed.set_bounds(**bounds)
    with pytest.raises(JaxilityError, match="crossed"):
        changed.set_bounds(x_min=-9, u_max=-1)
    assert changed.step(X).u == fixed.step(X).u
    assert changed.plan().x[:, 1].min() == pytest.approx(-0.05)


def test_float32_inputs_stay_inside_float64_bounds(built):
    controller = built(CART, precision="float32").load()
    assert np.float32(0.3).item() > 0.3 >= controller.step([-9, 0]).u[0] > 0.2999
    with pytest.raises(JaxilityError, match="too large for float32"):
        controller.step(X, x_ref=[1e300, 0])
    assert controller.step([1e300, 0]).status == "invalid_state"


@pytest.mark.slow
def test_a_rebuild_in_the_same_process_runs_the_new_code(tmp_path):
    def build(gain):
        robot = Robot("gain", lambda x, u: gain * u, nx=1, nu=1, dt=1, discrete=True)
        return jaxility.build(robot, out=tmp_path), jaxility.load(tmp_path)

    (first, first_loaded), (second, second_loaded) = build(2.0), build(3.0)
    controllers = first.load(), first_loaded, second.load(), second_loaded
    assert [controller.predict([0], [1])[0][0] for controller in controllers] == [2, 2, 3, 3]
    assert not jax.config.jax_enable_x64


def test_loading_needs_neither_jax_nor_casadi(built):
    script = (
        "import sys, jaxility; print(jaxility.load(sys.argv[1]).step([0, 0.1, 0, 0]).status,"
        "{'jax', 'casadi'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, built().path], text=True)
    assert output == "ok set()\n"


def test_a_newer_abi_is_refused(built, monkeypatch):
    artifact = built()
    monkeypatch.setattr(_library, "ABI_VERSION", 0)
    with pytest.raises(JaxilityError, match="ABI version 2"):
        artifact.load()


def test_scenario_parameters_reach_controller_and_plant(built):
    wind = np.outer(np.arange(80) >= 10, [0.1, 0.1])
    run = jaxility.simulate(built(CART), Scenario([0, 0], 80, params={"wind": wind}))
    assert not run.x[:11].any()
    assert run.u[10] < 0
    np.testing.assert_allclose(np.diff(run.x[:, 1]), 0.1 * (run.u[:, 0] + wind.sum(1)), atol=1e-12)


def test_preview_moves_before_the_reference_does(built):
    x_ref = np.outer(np.arange(40) >= 30, [1, 0])
    blind, seeing = (
        jaxility.simulate(built(CART), Scenario([0, 0], 40, x_ref=x_ref, preview=preview))
        for preview in (False, True)
    )
    assert np.flatnonzero(blind.u)[0] == 30
    assert np.flatnonzero(seeing.u)[0] == 10


def test_a_scenario_may_bring_its_own_plant(built):
    run = jaxility.simulate(built(CART), Scenario([1, 0], 3, plant=lambda x, u: x / 2))
    assert run.x[:, 0].tolist() == [1, 0.5, 0.25, 0.125]


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        (None, "cart needs a scenario"),
        (Scenario([0], 5), r"x0 must have shape \(2,\)"),
        (Scenario(X, 5, plant="mujoco"), "needs a robot from a URDF or MJCF file"),
        (Scenario(X, 5, x_ref=np.zeros((4, 2))), r"\(5, 2\) for one row per step"),
        (Scenario(X, 5, params={"weight": 1}), "unknown parameter 'weight'"),
        (Scenario(X, 5, plant=lambda x, u: u), "the plant's next state"),
    ],
)
def test_bad_scenarios(built, scenario, message):
    with pytest.raises(JaxilityError, match=message):
        jaxility.simulate(built(CART), scenario)
