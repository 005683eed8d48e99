"""From sensors to inputs, in one binary."""

import copy
import dataclasses
import json
import os
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxility
from jaxility import Composition, Estimator, JaxilityError, Robot, Scenario
from jaxility.cli._main import main
from jaxility.zoo._quadrotor import HOVER, STATES, multirotor
from jaxpr_core import x64

from .in_cpp import statuses_in_cpp

NOISE = np.array([0.002, 0.002]) ** 2
OPTIONS = {"Q": [20, 20, 1, 1], "R": 0.02, "horizon": 30}
ENCODERS = Estimator(
    ["position", "angle"],
    noise=NOISE,
    process_noise={"x": [0, 0, 1e-5, 1e-5], "disturbance": 1e-4},
    covariance={"x": 0.1, "disturbance": 4},
    disturbance="input",
)
LEANING = Scenario([0.5, 0.3, 0, 0], 300, noise=NOISE, seed=1, params={"disturbance": [3]})


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    out = tmp_path_factory.mktemp("cartpole")
    return jaxility.build("cartpole", template_options=OPTIONS, estimator=ENCODERS, out=out)


def assert_balances(run):
    assert run.ok
    assert np.abs(run.x[150:, :2]).max() < 0.03
    assert abs(run.x[150:, 0].mean()) < 0.005
    assert run.estimates[-1].params["disturbance"] == pytest.approx([3], abs=0.2)


def test_the_cartpole_balances_from_two_noisy_sensors_against_an_unknown_force(cartpole, tmp_path):
    assert_balances(run := jaxility.simulate(cartpole, LEANING))
    assert np.std(run.y - run.x[:-1, :2]) == pytest.approx(0.002, rel=0.1)
    picture = run.plot(tmp_path / "run.svg").read_text()
    assert "estimate ± 2σ" in picture
    assert "disturbance[0]" in picture
    jaxility.verify(cartpole.path, robot="cartpole")


def test_without_noise_there_is_no_offset(cartpole):
    run = jaxility.simulate(cartpole, dataclasses.replace(LEANING, noise=None, steps=600))
    assert np.abs(run.x[-1]).max() < 1e-7


def test_it_balances_through_a_slow_sensor_spikes_and_a_push(cartpole):
    def sensor(k, y):
        return y + np.array([np.nan if k % 4 else 0, 5 * (k % 20 == 10)])

    scenario = dataclasses.replace(LEANING, sensor=sensor, pushes={63: [0, 0, 0, 0.7]})
    run = jaxility.simulate(cartpole, scenario)
    assert run.ok
    assert np.abs(run.x[200:, :2]).max() < 0.05
    assert {estimate.status for estimate in run.estimates} == {"ok", "outlier", "recovering"}
    assert all(run.estimates[k].outliers[1] for k in range(110, 300, 20))


def test_the_controller_obeys_a_diverged_estimate(cartpole):
    controller = cartpole.load()
    for _ in range(99):
        assert controller.observe([np.nan] * 2).status == "ok"
        assert controller.step(x_ref=[0.1, 0, 0, 0]).status == "ok"
    planned = controller.plan().u[1]
    assert controller.observe([np.nan] * 2).status == "diverged"
    step = controller.step()
    assert step.status == "invalid_state"
    np.testing.assert_array_equal(step.u, planned)
    controller.set_estimate(x=[0, 0, 0, 0])
    assert controller.observe([0, 0]).status == controller.step().status == "ok"


def test_a_step_with_no_measurement_is_a_sample_with_nothing_measured(cartpole):
    first = cartpole.load()
    first.observe([0.1, 0.1])
    first.step()
    second = copy.copy(first)
    second.observe([np.nan] * 2)
    np.testing.assert_array_equal(first.step().u, second.step().u)
    np.testing.assert_array_equal(first.estimate().x, second.estimate().x)


def test_it_predicts_with_the_input_that_was_applied(cartpole):
    controller = cartpole.load()
    x = controller.observe([0.1, 0.1]).x
    controller.step()
    expected = controller.predict(x, [7])[0]
    np.testing.assert_allclose(controller.observe([np.nan] * 2, u=[7]).x, expected, atol=1e-14)


def test_jax_a_campaign_and_the_server_run_the_same_loop(cartpole):
    run, mpc = jaxility.simulate(cartpole, LEANING), cartpole.as_jax()

    def sample(state, y):
        estimate, state = mpc.observe(state, y)
        step, state = mpc.step(state)
        return state, (estimate, step.u)

    with x64(True):
        estimates, u = jax.lax.scan(sample, mpc.init(), run.y)[1]
        with pytest.raises(JaxilityError, match="estimator's gate"):
            jax.grad(lambda y: mpc.observe(mpc.init(), y)[0].x[0])(run.y[0])
    np.testing.assert_array_equal(u, run.u)
    np.testing.assert_array_equal(estimates.covariance, [e.covariance for e in run.estimates])

    def draw(key):
        force = jax.random.uniform(key, (1,), minval=-4, maxval=4)
        return Scenario([0.5, 0.3, 0, 0], 100, noise=NOISE, params={"disturbance": force})

    report = jaxility.campaign(cartpole, draw, runs=20, failed=lambda x, u: abs(x[1]) > 0.5)
    assert report.failures == 0
    assert jaxility.simulate(cartpole, report.scenario(3)).cost == pytest.approx(report.cost[3])
    result = jaxility.run_hil(cartpole, LEANING)
    assert result.passed
    assert result.difference == 0
    assert jaxility.benchmark(cartpole, LEANING, repeats=1).steps == 300
    runner = [cartpole.path / "bin/cartpole_runner", "--cycles", "3"]
    assert json.loads(subprocess.check_output(runner))["unsolved"] == 0


@pytest.mark.slow
def test_the_cpp_class_steps_from_the_estimate(cartpole, tmp_path):
    y = [[0.1, 0.02], [0.1, np.nan], [9, 0.02], [0.11, 0.01]]
    statuses = statuses_in_cpp(cartpole, [0.1, 0, 0, 0], y, tmp_path)
    assert statuses == ["ok", "ok", "outlier", "ok"]


@pytest.mark.slow
def test_the_cartpole_balances_in_float32_on_the_m4(tmp_path):
    artifact = jaxility.build(
        "cartpole", template_options=OPTIONS, estimator=ENCODERS, target="cortex-m4", out=tmp_path
    )
    assert artifact.manifest.problem.precision == "float32"
    assert "double arithmetic" not in artifact.log
    result = jaxility.run_hil(artifact, LEANING)
    assert result.passed, result.divergence
    assert_balances(result.simulation)


@pytest.mark.slow
def test_the_quadrotor_learns_its_mass_in_flight(tmp_path):
    def dynamics(x, u, params):
        still = multirotor(params["mass"], (0.01, 0.01, 0.018), 0.12, 0.016)(x, u)
        return still.at[7:9].add(params["wind"])

    zoo = jaxility.zoo.load("quadrotor")
    limits = {"u_min": 0, "u_max": 5, "state_names": STATES, "quaternions": [3]}
    params = {"mass": 1, "wind": [0, 0]}
    robot = Robot("drone", dynamics, nx=13, nu=4, dt=0.05, params=params, **limits)
    estimator = Estimator(
        STATES[:7],
        noise=1e-5,
        process_noise={"x": np.repeat([0, 1e-5], 6), "mass": 1e-7, "wind": 1e-7},
        covariance={"x": 0.01, "mass": 0.1, "wind": 1},
        params=["mass", "wind"],
        bounds={"mass": (0.5, 2)},
    )
    options = zoo.options("TrackingMPC")
    artifact = jaxility.build(robot, template_options=options, estimator=estimator, out=tmp_path)
    # It sets its load down half way. Against the wind it must lean, which its cost does not like.
    mass, goal = np.repeat([1.4, 1.1], 150), HOVER + np.repeat([1, 0], [3, 10])
    scenario = Scenario(HOVER, 300, x_ref=goal, params={"mass": mass, "wind": [2, -1]}, noise=1e-5)
    run = jaxility.simulate(artifact, scenario)
    assert run.ok
    for k in (149, 299):
        offset = run.x[k - 50 : k, :3].mean(axis=0) - 1
        assert run.estimates[k].params["mass"] == pytest.approx(mass[k], rel=0.005)
        assert np.abs(offset).max() < 0.01
    # The last of the wind's error fades over hundreds of samples, as its process noise says.
    steady = Scenario(HOVER, 600, x_ref=goal, params={"mass": 1.4, "wind": [2, -1]})
    np.testing.assert_allclose(jaxility.simulate(artifact, steady).x[-1, :3], 1, atol=1e-4)


@pytest.mark.slow
def test_a_stiff_model_with_a_delay_a_policy_and_a_shared_table_has_no_offset(tmp_path):
    """The load is estimated, and the motor's force is not linear in its input."""

    def dynamics(x, u, p):
        force = p["table"][0] * u[0] + p["table"][1] * u[0] ** 3
        return jnp.array([x[1], x[2] - p["load"], 1e4 * (force - x[2])])

    params = {"load": 0, "table": [1, 0.1]}
    robot = Robot("lift", dynamics, nx=3, nu=1, dt=0.05, params=params, integrator="radau")
    estimator = Estimator(
        lambda x: x[0], noise=1e-6, process_noise=1e-4, params=["load"], method="MHE", horizon=3
    )
    artifact = jaxility.build(
        robot,
        template_options={
            "Q": [50, 1, 0.1],
            "delay": 2,
            "shared_params": ["table"],
            "R_rate": 1e-4,
        },
        estimator=estimator,
        policy=lambda x: 0.5 * jnp.tanh(-x[1:2]),
        composition=Composition(mode="residual", max_deviation=0.5, inputs=["x"]),
        out=tmp_path / "build",
    )
    x_ref = np.repeat([[0, 0, 0], [0.5, 0, 0]], [370, 30], axis=0)
    scenario = Scenario([1, 0, 0], 400, x_ref=x_ref, params={"load": 2, "table": [1.2, 0.1]})
    run = jaxility.simulate(artifact, scenario)
    assert run.ok
    assert "policy" in run.path
    assert run.estimates[-1].params["load"] == pytest.approx(2, abs=1e-6)
    assert abs(run.x[370, 0]) < 1e-4
    # Once it knows the load, it predicts each measurement, so it has each input at the right time.
    assert np.abs([estimate.innovation for estimate in run.estimates[300:]]).max() < 1e-3
    assert jaxility.run_hil(artifact, scenario).passed

    sanitised = "-std=c99 -O0 -fsanitize=address,undefined -fno-sanitize-recover=all -Wall -Werror"
    make = ["make", "-j2", f"OUT={tmp_path}/out", f"CFLAGS={sanitised}", f"{tmp_path}/out/example"]
    subprocess.run(make, cwd=artifact.path, check=True)
    subprocess.run([tmp_path / "out/example"], check=True)


@pytest.mark.slow
def test_there_is_no_offset_through_a_stiffening_spring_and_a_saturating_motor(tmp_path):
    def dynamics(x, u, p):
        force = x[2] + 0.1 * x[2] ** 3 - x[0] - x[1]
        return jnp.array([x[1], force - p["load"], 10 * (5 * jnp.tanh(u[0]) - x[2])])

    robot = Robot("lift", dynamics, nx=3, nu=1, dt=0.05, params={"load": 0}, u_min=-3, u_max=3)
    estimator = Estimator(lambda x: x[0], noise=1e-6, process_noise=1e-4, params=["load"])
    options = {"Q": [50, 1, 0.1]}
    artifact = jaxility.build(robot, template_options=options, estimator=estimator, out=tmp_path)
    most = 5 * np.tanh(3) + 0.1 * (5 * np.tanh(3)) ** 3
    for load in (0.1, 2, 10, 16.5, 19):
        run = jaxility.simulate(artifact, Scenario([0, 0, 0], 700, params={"load": load}))
        assert run.ok
        assert run.x[-1, 0] == pytest.approx(min(most - load, 0), abs=1e-6)


@pytest.mark.slow
def test_the_command_line_reads_an_estimator_from_the_options(tmp_path, capsys):
    (tmp_path / "options.toml").write_text(
        '[estimator]\nmeasure = ["position", "angle"]\nnoise = 1e-6\nprocess_noise = 1e-6\n'
        "[scenario]\nx0 = [0, 0.1, 0, 0]\nsteps = 10\nnoise = 1e-6\n"
    )
    arguments = ["cartpole", "--template", "estimator", "--options", f"{tmp_path}/options.toml"]
    assert main(["simulate", *arguments, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["estimate"]["statuses"] == {"ok": 10}
    np.testing.assert_allclose(report["estimates"][-1], report["x"][-2], atol=0.03)
    assert main(["simulate", *arguments, "--estimator", "other.py:estimator"]) == 1
    assert "not both" in capsys.readouterr().err


@pytest.mark.slow
def test_an_estimator_in_options_from_a_pipe_is_not_lost(capsys):
    reading, writing = os.pipe()
    os.write(
        writing, b'[estimator]\nmeasure = ["position", "angle"]\nnoise = 4e-6\nprocess_noise = 1e-5'
    )
    os.close(writing)
    main(["simulate", "cartpole", "--options", f"/dev/fd/{reading}", "--json"])
    os.close(reading)
    assert "estimates" in json.loads(capsys.readouterr().out)
