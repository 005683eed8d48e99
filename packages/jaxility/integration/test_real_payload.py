"""A real arm that carries what its model lacks, against MuJoCo. Run by `nox -s robots`."""

import numpy as np
import pytest

import jaxility
from jaxility import Estimator, Robot, Scenario, Task

from .example_robots import FILES

PAYLOAD = """
  <link name="payload">
    <inertial>
      <origin xyz="0 0 0.1"/>
      <mass value="1"/>
      <inertia ixx="0.001" ixy="0" ixz="0" iyy="0.001" iyz="0" izz="0.001"/>
    </inertial>
  </link>
  <joint name="grasp" type="fixed"><parent link="panda_hand"/><child link="payload"/></joint>
</robot>
"""
READY, TARGET = [0, -0.785, 0, -2.356, 0, 1.571, 0.785] + [0] * 7, [0.45, 0.25, 0.35]


@pytest.mark.filterwarnings("ignore::jaxility.ModelWarning")
def test_the_panda_settles_within_a_millimetre_with_an_unknown_kilogram(tmp_path):
    (tmp_path / "laden.urdf").write_text(FILES["panda"].read_text().replace("</robot>", PAYLOAD))
    fingers = ["panda_finger_joint1", "panda_finger_joint2"]
    robot, laden = (
        Robot.from_file(file, locked=fingers) for file in (FILES["panda"], tmp_path / "laden.urdf")
    )
    estimator = Estimator(
        robot.joint_names,
        noise=1e-8,
        process_noise={"x": np.repeat([0, 1e-6], 7), "disturbance": 1e-3},
        x0=READY,
        covariance={"x": 1e-4, "disturbance": 25},
        disturbance="input",
    )
    tasks = {
        "hand": Task("position", "panda_hand", target=TARGET),
        "grip": Task("orientation", "panda_hand", target=[0, 1, 0, 0]),
    }
    artifact = jaxility.build(
        robot,
        template="WBC",
        template_options={"tasks": tasks},
        estimator=estimator,
        out=tmp_path / "build",
    )

    def miss(x):
        return np.linalg.norm(robot.frame_pose(x[:7], "panda_hand").position - np.array(TARGET))

    plant = laden._mujoco()
    run = jaxility.simulate(artifact, Scenario(READY, 400, plant=plant, noise=1e-8))
    assert run.ok
    settled = max(map(miss, run.x[300::5]))

    # Nor may the gate set up a cycle of its own, when the noises are badly chosen.
    controller, x, rng = artifact.load(), np.array(READY), np.random.default_rng(0)
    controller.set_noise(process_noise={"x": np.repeat([0, 1e-4], 7), "disturbance": 1e-3})
    statuses = []
    for _ in range(400):
        statuses.append(controller.observe(x[:7] + 1e-4 * rng.normal(size=7)).status)
        x = plant(x, controller.step().u)
    assert "diverged" not in statuses
    assert set(statuses[200:]) == {"ok"}
    assert miss(x) < 1e-3

    # The same controller, given the true state and no estimate.
    controller, x = artifact.load(), np.array(READY)
    for _ in range(400):
        x = plant(x, controller.step(x).u)
    assert settled < 1e-3
    assert miss(x) > 5e-3
