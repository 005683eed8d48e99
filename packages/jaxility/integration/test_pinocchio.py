"""Real robots' files, against Pinocchio. Run by `nox -s robots`."""

import jax
import numpy as np
import pinocchio as pin
import pytest

import jaxility

from .example_robots import FILES

pytestmark = pytest.mark.filterwarnings("ignore::jaxility.ModelWarning")


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-9 * np.abs(theirs).max())


@pytest.mark.parametrize("name", FILES)
def test_dynamics_and_kinematics_match(name):
    floating, path = name in ("go2", "g1"), str(FILES[name])
    robot = jaxility.Robot.from_file(path, floating_base=floating)
    model = pin.buildModelFromUrdf(path, *[pin.JointModelFreeFlyer()] * floating)
    data, rng, frame = model.createData(), np.random.default_rng(0), robot.frame_names[-1]
    joints = [model.joints[model.getJointId(joint)] for joint in robot.joint_names]
    q_order = [0, 1, 2, 6, 3, 4, 5] * floating + [joint.idx_q for joint in joints]
    v_order = [0, 1, 2, 3, 4, 5] * floating + [joint.idx_v for joint in joints]

    count = len(joints)
    np.testing.assert_array_equal(
        robot.x_min[: robot.nq][-count:], model.lowerPositionLimit[q_order][-count:]
    )
    np.testing.assert_array_equal(robot.x_max[-count:], model.velocityLimit[v_order][-count:])
    np.testing.assert_array_equal(robot.u_max, model.effortLimit[v_order][-count:])

    @jax.jit
    def evaluate(q, v, a, force):
        return (
            robot.mass_matrix(q),
            robot.inverse_dynamics(q, v, a),
            robot.forward_dynamics(q, v, force),
            robot.frame_pose(q, frame),
            robot.frame_jacobian(q, frame),
            robot.centre_of_mass(q),
        )

    for _ in range(5):
        q = pin.integrate(model, pin.neutral(model), rng.normal(size=model.nv))
        v, a, force = rng.normal(size=(3, model.nv))
        # Pinocchio's base velocity is in the body's axes: ours = T theirs, with a drift in time.
        T, drift = np.eye(model.nv)[v_order], np.zeros(model.nv)
        if floating:
            T[:3, :3] = pin.XYZQUATToSE3(q[:7]).rotation
            drift[:3] = T[:3, :3] @ np.cross(v[3:6], v[:3])
        passive = model.damping * v + model.friction * np.tanh(v / 0.05)
        with jax.enable_x64(True):
            M, inverse, forward, pose, J, centre = evaluate(
                q[q_order], T @ v, T @ a + drift, T @ force
            )

        assert_close(M, T @ pin.crba(model, data, q) @ T.T)
        assert_close(inverse, T @ (pin.rnea(model, data, q, v, a) + passive))
        assert_close(forward, T @ pin.aba(model, data, q, v, force - passive) + drift)
        index = model.getFrameId(frame, pin.BODY)
        assert_close(
            J, pin.computeFrameJacobian(model, data, q, index, pin.LOCAL_WORLD_ALIGNED) @ T.T
        )
        pin.framesForwardKinematics(model, data, q)
        assert_close(pose.position, data.oMf[index].translation)
        assert_close(pose.rotation, data.oMf[index].rotation)
        assert_close(
            pin.Quaternion(*np.asarray(pose.quaternion)).matrix(), data.oMf[index].rotation
        )
        moving, fixed = pin.centerOfMass(model, data, q), model.inertias[0]
        total = data.mass[0] + fixed.mass
        assert_close(centre, (data.mass[0] * moving + fixed.mass * fixed.lever) / total)
