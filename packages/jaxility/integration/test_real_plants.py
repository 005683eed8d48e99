"""Real legged robots on MuJoCo's floor. Run by `nox -s robots`."""

import numpy as np
import pinocchio as pin
import pytest

from jaxility import Robot

from .example_robots import FILES, ROOT

QUADRUPEDS = {
    "go2": (FILES["go2"], "standing"),
    "a1": (ROOT / "a1_description/urdf/a1.urdf", "standing"),
    "go1": (ROOT / "go1_description/urdf/go1.urdf", "standing"),
    "b1": (ROOT / "b1_description/urdf/b1.urdf", "standing"),
    "anymal": (ROOT / "anymal_c_simple_description/urdf/anymal.urdf", "standing"),
    "solo": (ROOT / "solo_description/robots/solo12.urdf", "standing"),
    "hyq": (ROOT / "hyq_description/robots/hyq_no_sensors.urdf", "standing"),
}


def standing(name):
    """The robot at 1 kHz, and the stance of its SRDF."""
    path, pose = QUADRUPEDS[name]
    robot = Robot.from_file(path, floating_base=True, dt=0.001)
    model = pin.buildModelFromUrdf(str(path), pin.JointModelFreeFlyer())
    pin.loadReferenceConfigurations(model, str(path.parents[1] / f"srdf/{name}.srdf"))
    places = [model.joints[model.getJointId(joint)].idx_q for joint in robot.joint_names]
    return robot, np.append([0, 0, 0, 1, 0, 0, 0], model.referenceConfigurations[pose][places])


@pytest.mark.filterwarnings("ignore:.*(the model leaves out|negative mass or inertia)")
@pytest.mark.parametrize("name", [*QUADRUPEDS, "g1"])
def test_stiff_joints_stand_on_the_floor_without_sinking_or_creeping(name):
    if name == "g1":
        robot = Robot.from_file(FILES[name], floating_base=True, dt=0.001)
        q = robot.neutral.copy()
    else:
        robot, q = standing(name)
    q[2] -= robot.lowest_point(q)[2]
    plant, x, path = robot._mujoco(), np.pad(q, (0, robot.nv)), []
    plant._model.dof_armature[6:] = 1e6
    for _ in range(1000):
        path.append(x := plant(x, np.zeros(robot.nu)))
    assert -1e-3 < robot.lowest_point(x[: robot.nq])[2] < 0
    np.testing.assert_allclose(x[:3], q[:3], atol=5e-3)
    np.testing.assert_allclose(x[:3], path[500][:3], atol=1e-4)
    assert all(0 in plant._model.geom_bodyid[pair] for pair in plant._data.contact.geom)


@pytest.mark.parametrize("name", ["go2", "hyq"])
@pytest.mark.filterwarnings("ignore:.*the model leaves out")
def test_meshes_reach_as_far_as_pinocchios(name):
    (robot, q), path = standing(name), str(QUADRUPEDS[name][0])
    model = pin.buildModelFromUrdf(path, pin.JointModelFreeFlyer())
    shapes = pin.buildGeomFromUrdf(model, path, pin.COLLISION, package_dirs=[str(ROOT.parents[1])])
    q[3:7] = np.array([1, 4, 1, 2]) / np.sqrt(22)
    turn = pin.Quaternion(*q[3:7]).matrix()
    heights = [
        (np.array(s.geometry.vertices()) @ s.placement.rotation.T + s.placement.translation)
        @ turn[2]
        for s in shapes.geometryObjects
        if s.parentJoint == 1
    ]
    base = model.frames[2].name
    assert robot.lowest_point(q, base)[2] == pytest.approx(np.hstack(heights).min(), abs=1e-5)
