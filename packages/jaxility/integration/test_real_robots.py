"""Real robots' files, through the command and against MuJoCo. Run by `nox -s robots`."""

import json

import numpy as np
import pinocchio as pin

from jaxility.cli import main

from .example_robots import FILES

REACH = """\
[robot]
locked = ["panda_finger_joint1", "panda_finger_joint2"]

[tasks]
hand = { kind = "position", frame = "panda_hand", target = [0.45, 0.25, 0.35] }
grip = { kind = "orientation", frame = "panda_hand", target = [0, 1, 0, 0] }

[scenario]
x0 = [0, -0.785, 0, -2.356, 0, 1.571, 0.785, 0, 0, 0, 0, 0, 0, 0]
steps = 200
plant = "mujoco"
"""


def test_the_panda_reaches_a_pose(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("JAXILITY_HOME", str(tmp_path))
    (tmp_path / "reach.toml").write_text(REACH)
    options = ["--template", "WBC", "--options", str(tmp_path / "reach.toml"), "--json"]
    assert main(["simulate", str(FILES["panda"]), *options]) == 0
    final = np.array(json.loads(capsys.readouterr().out)["final_state"])

    model = pin.buildModelFromUrdf(str(FILES["panda"]))
    data = model.createData()
    pin.framesForwardKinematics(model, data, np.append(final[:7], [0, 0]))
    hand = data.oMf[model.getFrameId("panda_hand")]
    np.testing.assert_allclose(hand.translation, [0.45, 0.25, 0.35], atol=1e-3)
    np.testing.assert_allclose(hand.rotation, np.diag([1, -1, -1]), atol=2e-3)
    np.testing.assert_allclose(final[7:], 0, atol=0.01)
