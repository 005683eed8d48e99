"""Real robots walk in MuJoCo, with only their feet named. Run by `nox -s robots`."""

import functools

import jax
import numpy as np
import pinocchio as pin
import pytest

import jaxility
from jaxility import Robot, Scenario, Sole

from .example_robots import FILES, ROOT

pytestmark = pytest.mark.filterwarnings("ignore:.*(the model leaves out|negative mass or inertia)")

DT = 0.02
PAWS = [f"{leg}_foot" for leg in ("FL", "FR", "RL", "RR")]
SOLES = [Sole(f"{side}_ankle_roll_link", 0.17, 0.05) for side in ("left", "right")]
ROBOTS = {
    "go2": (FILES["go2"], PAWS, "trot"),
    "solo": (
        ROOT / "solo_description/robots/solo12.urdf",
        [f"{leg}_FOOT" for leg in ("FL", "FR", "HL", "HR")],
        "trot",
    ),
    "anymal": (
        ROOT / "anymal_c_simple_description/urdf/anymal.urdf",
        [f"{leg}_FOOT" for leg in ("LF", "RF", "LH", "RH")],
        "trot",
    ),
    "g1": (FILES["g1"], SOLES, "walk"),
}


@functools.cache
def robot(name):
    return Robot.from_file(ROBOTS[name][0], floating_base=True, dt=DT)


@pytest.fixture
def walk(built):
    def run(name, seconds, velocity=None, pushes=None):
        _, feet, gait = ROBOTS[name]
        artifact = built(robot(name), template="WholeBodyMPC", feet=feet, gait=["stand", gait])
        params = {"gait": 1, "velocity": velocity} if velocity else {}
        scenario = Scenario(None, round(seconds / DT), plant="mujoco", params=params, pushes=pushes)
        run = jaxility.simulate(artifact, scenario)
        assert run.ok
        assert (np.abs(run.u) <= robot(name).u_max).all()
        return run.x

    return run


@pytest.mark.parametrize(("name", "push"), [("go2", 0.3), ("g1", 0.2)])
def test_it_stands_still_before_and_after_a_push(walk, name, push):
    x = walk(name, 8, pushes={200: [0, push, 0]})
    assert np.abs(x[[*range(150, 200), -1], robot(name).nq :]).max() < 0.02
    np.testing.assert_allclose(x[-1, :7], x[0, :7], atol=0.02)


@pytest.mark.parametrize(("name", "seconds"), [("go2", 22), ("solo", 6), ("anymal", 6)])
def test_a_quadruped_trots_at_a_metre_a_second(walk, name, seconds):
    x = walk(name, seconds, [1, 0, 0])
    assert (x[-1, 0] - x[100, 0]) / (seconds - 2) == pytest.approx(1, abs=0.03)
    assert np.abs(x[:, 1]).max() < 0.05


def test_the_go2_turns(walk):
    x = walk("go2", 6, [0.5, 0, 1])
    heading = np.unwrap(2 * np.arctan2(x[:, 6], x[:, 3]))
    assert heading[-1] - heading[100] == pytest.approx(4, abs=0.1)


@pytest.mark.parametrize("velocity", [None, [1, 0, 0]], ids=["standing", "trotting"])
def test_the_go2_recovers_from_a_sideways_push(walk, velocity):
    x = walk("go2", 5, velocity, {100: [0, 0.5, 0]})
    np.testing.assert_allclose((x[-1, :3] - x[-51, :3]), velocity or 0, atol=0.03)


def test_the_g1_walks_two_metres(walk):
    x = walk("g1", 7, [0.4, 0, 0])
    assert x[-1, 0] > 2
    assert abs(x[-1, 1]) < 0.1


def test_a_standing_sole_holds_the_g1_as_pinocchios_constraint_does(built):
    g1, random = robot("g1"), np.random.default_rng(0)
    artifact = built(g1, template="WholeBodyMPC", feet=SOLES, gait=["stand", "walk"])
    x, u = np.pad(g1.stance(SOLES), (0, g1.nv)), random.normal(0, 5, g1.nu)
    controller = artifact.load()
    controller.step(x)

    model = pin.buildModelFromUrdf(str(FILES["g1"]), pin.JointModelFreeFlyer())
    data, order = model.createData(), [g1.joint_names.index(name) for name in model.names[2:]]
    q = np.hstack([x[:3], x[4:7], x[3], x[7 : g1.nq][order]])
    J = np.vstack(
        [pin.computeFrameJacobian(model, data, q, model.getFrameId(s.frame)) for s in SOLES]
    )
    a = pin.forwardDynamics(
        model, data, q, np.zeros(model.nv), np.pad(u[order], (6, 0)), J, np.zeros(12)
    )
    base, joints = np.split(controller.predict(x, u)[0][g1.nq :] / DT, [6])
    np.testing.assert_allclose(np.append(base, joints[order]), a, atol=1e-3 * np.abs(a).max())


def test_the_go2_stands_still_on_the_forces_of_centroidal_mpc(built):
    go2 = robot("go2")
    q, plant = go2.stance(PAWS), go2._mujoco()
    controller = built(go2.centroidal(PAWS, q)).load()

    @jax.jit
    def measure(x):
        q, v = x[: go2.nq], x[go2.nq :]
        centre = go2.centre_of_mass(q)
        feet = [(go2.frame_pose(q, f).position, go2.frame_jacobian(q, f)[:3, 6:]) for f in PAWS]
        return [centre, q[3:7], v[:6]], *zip(*feet, strict=True), go2.holding_input(q)

    x, path, effort = np.pad(q, (0, go2.nv)), [], []
    for _ in range(250):
        state, feet, jacobians, legs = measure(x)
        forces = controller.step(np.hstack(state), params={"feet": np.array(feet)}).u
        effort.append(u := legs - forces @ np.vstack(jacobians))
        path.append(x := plant(x, u))
    assert np.abs(path[-50:])[:, go2.nq :].max() < 0.01
    assert np.abs(np.divide(effort, go2.u_max)).max() < 0.25
