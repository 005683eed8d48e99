"""A stored build closes the loop as it is, and as the build that was just made does."""

import dataclasses
import json
import pickle
import shutil

import jax.numpy as jnp
import numpy as np
import pytest

import jaxility
from jaxility import JaxilityError, Robot, Scenario, VerificationError
from jaxility.cli import main

from ..backends.native import economic_problems, test_general_problems
from ..estimation.test_loop import ENCODERS, LEANING, OPTIONS
from ..templates import test_hierarchical

slow = pytest.mark.slow


def swing(x, u, p):
    return jnp.array([x[1], u[0] + p["g"] * jnp.sin(x[0])])


PENDULUM = Robot("pendulum", swing, nx=2, nu=1, dt=0.05, params={"g": 9.8}, u_min=-8, u_max=8)


def assert_alike(artifact, scenario, tolerance=1e-8, **given):
    fresh, stored = (
        jaxility.simulate(artifact, scenario),
        jaxility.simulate(artifact.path, scenario, **given),
    )
    for name in ("x", "u", "u_ref", "y", "cost", "violation"):
        pair = getattr(stored, name), getattr(fresh, name)
        np.testing.assert_allclose(*pair, rtol=tolerance, atol=tolerance, err_msg=name)
    assert (stored.status, stored.runs_away, stored.fell) == (
        fresh.status,
        fresh.runs_away,
        fresh.fell,
    )
    return stored


def test_a_zoo_robot_needs_no_scenario(built):
    assert assert_alike(built(), None).ok


def test_a_run_can_be_pickled(built, tmp_path):
    for build in (built(PENDULUM, template="LQR"), built(PENDULUM, template="LQR").path):
        run = jaxility.simulate(build, Scenario([0.1, 0], 5))
        kept = pickle.loads(pickle.dumps(run))
        np.testing.assert_array_equal(kept.x, run.x)
        assert kept.plot(tmp_path / "run.png").exists()


@pytest.mark.parametrize("template", ["TrackingMPC", "LQR"])
def test_the_plant_is_the_nonlinear_model_under_the_scenarios_parameters(built, template):
    gravity = np.linspace(9, 10, 24)
    scenario = Scenario([0.6, 0], 24, params={"g": gravity}, x_ref=[0.1, 0], pushes={2: [0, 0.1]})
    assert assert_alike(artifact := built(PENDULUM, template=template), scenario).ok
    assert assert_alike(artifact, Scenario([0.1, 0], 24, plant=lambda x, u: 1.6 * x)).runs_away


def test_a_plant_that_the_build_lacks_is_asked_for_and_checked(built):
    fixed, scenario = built(PENDULUM, template="LQR", x_op=[0, 0]), Scenario([0.6, 0], 30)
    with pytest.raises(JaxilityError, match="plant of its LQR"):
        jaxility.simulate(fixed.path, scenario)
    assert_alike(fixed, scenario, robot=PENDULUM)
    with pytest.raises(VerificationError, match="this robot differs"):
        jaxility.simulate(fixed.path, scenario, robot="cartpole")
    with pytest.raises(JaxilityError, match="needs a scenario"):
        jaxility.simulate(fixed.path)


def test_nothing_runs_that_was_not_signed_by_a_trusted_key(built, tmp_path):
    folder = shutil.copytree(built().path, tmp_path / "build")
    stranger = jaxility.manifest.keygen(tmp_path / "other.pem")
    for loop in (jaxility.simulate, jaxility.run_hil, jaxility.benchmark):
        with pytest.raises(VerificationError, match="sign"):
            loop(folder, trusted_keys=[stranger])
    with (folder / "bin/cartpole_hil").open("ab") as file:
        file.write(b"\0")
    with pytest.raises(VerificationError, match="cartpole_hil"):
        jaxility.run_hil(folder)


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_the_commands_build_nothing_and_leave_the_folder_alone(
    built, target, tmp_path, monkeypatch, capsys
):
    folder = built(target=target).path
    monkeypatch.setattr(jaxility, "build", None)
    (options := tmp_path / "o.toml").write_text(
        "R = 5\n[scenario]\nx0 = [0, 0.2, 0, 0]\nsteps = 20"
    )
    for command, figure in {"simulate": "steps", "hil": "passed", "bench": "steps"}.items():
        assert main([command, str(folder), "--options", str(options), "--json"]) == 0
        said = capsys.readouterr()
        assert json.loads(said.out)[figure] in (20, True)
        assert "not used: R" in said.err
    refusals = {"--template LQR": "cannot change", f"--plot {folder}/x.png": "inside the build"}
    for flags, reason in (refusals | {f"--record {tmp_path}/x": "flight recorder"}).items():
        assert main(["simulate", str(folder), *flags.split()]) == 1
        assert reason in capsys.readouterr().err
    assert main(["bench", str(folder), "--vs", "acados"]) == 1
    assert "not a folder" in capsys.readouterr().err
    jaxility.verify(folder)


@slow
def test_costs_constraints_objectives_and_a_delay_are_scored_alike(built):
    terms = built(test_general_problems.ROBOT, **test_general_problems.OPTIONS, iterations=200)
    assert_alike(terms, Scenario(np.full(terms.robot.nx, 0.4), 30))
    economic = built(
        economic_problems.ROBOT,
        **economic_problems.OPTIONS,
        **economic_problems.CONVERGED_AFTER_A_DELAY,
    )
    assert_alike(economic, Scenario([0.3, 0.2, 0.1], 30), 1e-6)


@slow
def test_an_estimators_sensors_and_unknown_force_come_from_the_build(built):
    assert assert_alike(built(estimator=ENCODERS, recorder=50, **OPTIONS), LEANING).ok
    alone = built(template="Estimator", estimator=ENCODERS, recorder=50)
    assert_alike(alone, dataclasses.replace(LEANING, steps=25))


@slow
def test_an_arm_is_held_up_by_the_reference_that_follows_its_own(built):
    arm, goal = test_hierarchical.robot("arm"), [0.2, 0.5, -0.3, 0, 0, 0]
    scenario = Scenario([0, 0.3, 0, 0, 0, 0], 30, x_ref=goal)
    assert np.abs(assert_alike(built(arm, delay=1), scenario, 1e-7).u_ref).max() > 0.1
    artifact = built(arm, template="WBC", tasks={"tip": jaxility.Task("position", "tip")})
    assert_alike(artifact, dataclasses.replace(scenario, plant="mujoco"), 1e-7, robot=arm)

    hierarchy = built(arm, template="HierarchicalWBC", **test_hierarchical.OPTIONS["arm"])
    stored = jaxility.simulate(hierarchy.path, scenario, robot=arm)
    np.testing.assert_allclose(stored.x, jaxility.simulate(hierarchy, scenario).x, atol=1e-9)
    assert stored.ok
    assert np.isnan(stored.cost)
