from pathlib import Path

import numpy as np
import pytest

import jaxility
from jaxility import CentroidalRobot, JaxilityError, Robot


@pytest.mark.slow
def test_the_quadruped_trots_inside_its_cones(built):
    artifact = built("quadruped", template="CentroidalMPC")
    scenario = artifact.robot.scenario("CentroidalMPC")
    run = jaxility.simulate(artifact)
    assert set(run.status) == {"ok"}
    assert np.abs(run.x[:-1, :7] - run.x_ref[:, :7]).max() < 0.03
    assert run.x[-1, 0] > 1.9

    forces, contact = run.u.reshape(-1, 4, 3), scenario.params["contact"][:200] == 1
    assert contact[20:].sum(axis=1).tolist() == [2] * 180
    np.testing.assert_allclose(forces[~contact], 0, atol=1e-6)
    grip = np.hypot(forces[..., 0], forces[..., 1])
    assert np.all(grip <= 0.4 * forces[..., 2] + 1e-6)
    assert forces[..., 2].max() <= 200 + 1e-6
    assert jaxility.run_hil(artifact).passed


@pytest.mark.slow
def test_one_contact_under_changing_friction_and_a_force_limit(built):
    hopper = CentroidalRobot(
        "hopper", mass=2, inertia=5, feet=[0, 0, 0], position=[0, 0, 0.1], dt=0.05
    )
    stiff = np.repeat([500, 400, 10, 1], [3, 4, 3, 3])
    options = {"Q": stiff, "cone_sides": 8, "force_min": 5, "force_max": 25}
    artifact = built(hopper, template="CentroidalMPC", **options)
    for friction in (0.6, 0.1):  # on ice it dips so low that `simulate` would call it a fall
        controller, x, forces = artifact.load(), np.pad([0.3, 0.1, 0.4, 1], (0, 9)), []
        for _ in range(120):
            forces.append(controller.step(x, params={"friction": friction}).u)
            x = controller.predict(x, forces[-1])[0]
        along, across, up = np.transpose(forces)
        ratio = np.hypot(along, across) / up
        assert friction * np.cos(np.pi / 8) - 1e-6 <= ratio.max() <= friction + 1e-6
        assert (up.min(), up.max()) == pytest.approx((5, 25))
        assert x[2] == pytest.approx(0.1, abs=0.01)


def test_a_floating_robot_reduces_to_one_body():
    robot = Robot.from_file(
        Path(__file__).parents[1] / "robot/hopper.xml", locked=["pitch"], substeps=1
    )
    body, q = robot.centroidal(["foot"]), robot.neutral
    np.testing.assert_allclose(
        body.params["feet"][0], robot.frame_pose(q, "foot").position, atol=1e-6
    )

    # With its joints held, the whole robot turns under a force at the foot as the one body does.
    force, x = np.array([1.0, 2, 3]), np.pad(body.neutral, (0, 6))
    push = robot.frame_jacobian(q, "foot")[:3, :6].T @ force
    expected = np.linalg.solve(robot.mass_matrix(q)[:6, :6], push)[3:]
    np.testing.assert_allclose(body.dynamics(x, force, body.params)[10:], expected, rtol=1e-4)
    falling = body.dynamics(x, 0 * force, body.params)[7:10]
    np.testing.assert_allclose(falling, [0.5, 0, -9], atol=1e-6)  # the file's gravity


MOON = CentroidalRobot(
    "biped",
    mass=10,
    inertia=1,
    feet=[[0, 0.1, 0], [0, -0.1, 0]],
    position=[0, 0, 0.3],
    gravity=[0, 0, -1.6],
    dt=0.05,
)
STANDING = np.pad(MOON.neutral, (0, 6))
HIGH, SLIDING = STANDING + 0.3 * np.eye(13)[2], STANDING + 2 * np.eye(13)[7]


def forces(built, x, **params):
    step = built(MOON).load().step(x, params=params)
    assert step.status == "ok"
    return step.u.reshape(2, 3)


@pytest.mark.slow
def test_the_feet_share_the_weight_under_the_robots_own_gravity(built):
    np.testing.assert_allclose(forces(built, STANDING), [[0, 0, 8]] * 2, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "value"), [("force_max", 5), ("force_min", 25)])
def test_force_limits_change_at_run_time_and_spare_a_foot_in_the_air(built, limit, value):
    pressing = forces(built, STANDING, contact=[True, False], **{limit: value})[:, 2]
    np.testing.assert_allclose(pressing, [value, 0], atol=1e-5)


@pytest.mark.parametrize("force_min", [0, -5])
def test_a_foot_does_not_pull_on_ice(built, force_min):
    np.testing.assert_allclose(forces(built, HIGH, friction=0, force_min=force_min), 0, atol=1e-5)


def test_a_fractional_contact_is_rounded(built):
    fraction, whole = (forces(built, SLIDING, contact=c) for c in ([0.5, 0.4], [1, 0]))
    np.testing.assert_array_equal(fraction, whole)
    assert 0 < np.hypot(*fraction[0, :2]) <= 0.6 * fraction[0, 2] + 1e-6


@pytest.mark.parametrize(
    "params", [{"friction": -0.5}, {"mass": -2}, {"mass": 0}, {"contact": [-1, 1]}], ids=str
)
def test_an_impossible_parameter_fails_the_step_until_it_is_put_right(built, params):
    controller = built(MOON).load()
    assert controller.step(STANDING).status == "ok"
    assert controller.step(STANDING, params=params).status == "diverged"
    step = controller.step(STANDING, params={"friction": 0.6, "mass": 10, "contact": [1, 1]})
    assert (step.status, step.u[2]) == ("ok", pytest.approx(8))


@pytest.mark.parametrize(
    ("robot", "template", "options", "message"),
    [
        ("cartpole", "CentroidalMPC", {}, "needs a CentroidalRobot"),
        ("cartpole", "WBC", {}, "needs links and joints"),
        ("quadruped", None, {"force_min": 500}, "below force_max"),
        ("quadruped", None, {"params": {"friction": 1}}, "two parameters are named 'friction'"),
    ],
)
def test_unsuitable_robots_and_options(tmp_path, robot, template, options, message):
    with pytest.raises(JaxilityError, match=message):
        jaxility.build(robot, template=template, template_options=options, out=tmp_path)
