"""The real Jaxterity package. Run by `nox -s jaxterity`, since it pins JAX 0.9."""

import warnings

import mujoco
import numpy as np
import pytest

import jaxility

with warnings.catch_warnings(action="ignore"):  # its dependencies warn as they load
    import jaxterity.zoo


def test_a_calibrated_robot_reaches_the_binary_and_heads_the_chain(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXILITY_HOME", str(tmp_path))
    calibrated = jaxterity.zoo.calibrated("so100")
    artifact = jaxility.build(robot=calibrated, out=tmp_path / "out")

    origin = jaxility.verify(artifact.path, robot=calibrated).manifest.robot.origin
    assert (origin.handle, origin.provenance) == (
        calibrated.attestation_handle,
        calibrated.provenance,
    )
    with pytest.raises(jaxility.VerificationError, match=r"robot link.*origin.*dynamics"):
        jaxility.verify(artifact.path, robot=jaxterity.zoo.load("so100"))

    # MuJoCo runs Jaxterity's own export. While every joint moves, dry friction is a constant force.
    model = mujoco.MjModel.from_xml_string(calibrated.to_mjcf())
    assert artifact.robot.joint_names == tuple(model.joint(i).name for i in range(model.njnt))
    model.opt.disableflags = mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    model.opt.integrator, model.opt.timestep = mujoco.mjtIntegrator.mjINT_RK4, 1e-4
    assert min(model.dof_damping.min(), model.dof_frictionloss.min()) > 0
    data, x = mujoco.MjData(model), np.append(np.full(6, 0.2), np.ones(6))
    u = artifact.robot.inverse_dynamics(x[:6], x[6:], np.full(6, 3.0))
    data.qpos, data.qvel, data.qfrc_applied = x[:6], x[6:], u - model.dof_frictionloss
    mujoco.mj_step(model, data, 100)
    np.testing.assert_allclose(
        artifact.load().predict(x, u)[0], np.append(data.qpos, data.qvel), atol=1e-4
    )

    run = jaxility.simulate(artifact, jaxility.Scenario(x, 300))
    assert run.ok
    assert np.abs(run.x[-1]).max() < 0.1
