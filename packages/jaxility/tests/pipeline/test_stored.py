"""What jaxility 0.1.0 wrote opens whole. The archive holds a robot, its options and a key, and what
that release's `build`, `verify --json` and `simulate --json` made of them on x86-64 Linux."""

import json
import tarfile
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxility
from jaxility.cli import main
from jaxility.targets import why_not_here

ARGUMENTS = "robot.py:robot --options options.toml --policy robot.py:policy"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("stored-by-0.1.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def answer(capsys, line):
    assert main([*line.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def then(name):
    return json.loads(Path(f"{name}.json").read_text())


def within(new, old):
    """`new`, without the keys that `old` lacks."""
    if isinstance(old, dict):
        return {key: within(new[key], value) for key, value in old.items()}
    if isinstance(old, list):
        return [within(*pair) for pair in zip(new, old, strict=True)]
    return new


def test_the_build_verifies_with_every_field_and_against_its_robot(capsys):
    now = answer(
        capsys, "verify build --key key.pub.pem --robot robot.py:robot --options options.toml"
    )
    assert within(now, then("verified")) == then("verified")


def test_the_build_gives_the_inputs_that_it_gave():
    manifest = jaxility.verify("build", trusted_keys="key.pub.pem").manifest
    if reason := why_not_here(manifest.target.profile):
        pytest.skip(reason)
    controller, run = jaxility.load("build", trusted_keys="key.pub.pem"), then("run")
    steps = [controller.step(x) for x in run["x"][:-1]]
    np.testing.assert_allclose([step.u for step in steps], run["u"], atol=1e-6)
    assert [step.reason for step in steps] == run["reason"]
    assert controller.plan().restarted is None
    controller.set_bounds(x_min=-5, u_max=0.5)
    assert controller.step([-1, 0]).u <= 0.5

    plan = controller.plan()
    np.testing.assert_allclose(plan.x[0], [-1, 0])
    np.testing.assert_allclose(plan.x[1], controller.predict(plan.x[0], plan.u[0])[0], atol=1e-2)
    controller.reset()
    controller.step([0, 0], x_ref=np.outer(np.arange(len(plan.x)) == len(plan.u), [-1, 0]))
    assert controller.plan().x[-1, 0] < -1e-3


def test_the_build_runs_inside_jax():
    manifest = jaxility.verify("build", trusted_keys="key.pub.pem").manifest
    if reason := why_not_here(manifest.target.profile):
        pytest.skip(reason)
    controller = jaxility.load("build", trusted_keys="key.pub.pem")
    mpc, x_ref = controller.as_jax(), np.outer(np.arange(manifest.problem.horizon + 1), [0.01, 0])
    controller.set_bounds(u_max=0.5)
    with jax.enable_x64():
        step = mpc.step(mpc.init(u_max=0.5), [-1, 0], x_ref=x_ref)[0]
    np.testing.assert_array_equal(step.u, controller.step([-1, 0], x_ref=x_ref).u)
    np.testing.assert_array_equal(step.plan.x, controller.plan().x)


@pytest.mark.slow
def test_the_options_and_the_key_build_the_same_controller_in_its_place(capsys):
    now = answer(capsys, f"simulate {ARGUMENTS} --key key.pem --out build")
    np.testing.assert_allclose(now["u"], then("run")["u"], atol=1e-5)
    assert answer(capsys, "verify build --key key.pub.pem")["key_id"] == then("verified")["key_id"]


def test_the_build_closes_the_loop_that_it_closed(capsys):
    now = answer(capsys, "simulate build --key key.pub.pem --options options.toml")
    np.testing.assert_allclose(now["x"], then("run")["x"], atol=1e-5)
    assert now["cost"] == pytest.approx(then("run")["cost"], rel=1e-5)
    assert answer(capsys, "hil build --key key.pub.pem --options options.toml")["passed"]
