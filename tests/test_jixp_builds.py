"""Networks that jixp's examples train, through `jaxility build`."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxility

EXAMPLES = Path(__file__).parents[1] / "examples/jixp"
pytestmark = pytest.mark.slow


def build(folder, *arguments):
    command = [sys.executable, "-m", "jaxility", "build", *arguments]
    done = subprocess.run([*command, "--out", "out"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return jaxility.load(folder / "out"), done.stderr


def test_the_actor_critic_learns_and_then_balances_the_pole_from_c(tmp_path):
    policy = f"{EXAMPLES / 'actor_critic/train.py'}:policy"
    options = EXAMPLES / "actor_critic/options.toml"
    controller, log = build(tmp_path, "cartpole", "--policy", policy, "--options", options)
    assert "update   0  upright 0%" in log
    assert "update 600  upright 100%" in log
    x = np.array([0, 0.1, 0, 0])
    for _ in range(200):
        step = controller.step(x)
        assert step.path == "policy"
        x = controller.predict(x, step.u)[0]
    assert abs(x[1]) < 0.05


def test_a_learned_residual_is_part_of_the_controllers_model(tmp_path):
    script = EXAMPLES / "friction/train.py"
    controller, _ = build(tmp_path, f"{script}:robot")
    example, x, u = runpy.run_path(str(script)), np.array([0.5, 2.0]), np.array([6.0])
    acceleration = (controller.predict(x, u)[0][1] - x[1]) / 0.02
    assert acceleration == pytest.approx(example["real"](x, u).item(), abs=0.25)
    assert abs(acceleration - example["nominal"](x, u).item()) > 1.5
