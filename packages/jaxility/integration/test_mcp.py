"""A real client, and the server as its child process."""

import asyncio
import contextlib
import os
import shutil
import sys
from pathlib import Path

import pytest
from fastmcp import Client
from fastmcp.client.transports import StdioTransport

import jaxility

NOISY_ROBOT = """
import os, jax.numpy as jnp, jaxility
print("noise from Python", flush=True)
os.write(1, b"noise from below\\n")
robot = jaxility.Robot("cart", lambda x, u: jnp.array([x[1], u[0]]), nx=2, nu=1, dt=0.1)
"""


@contextlib.contextmanager
def connected(folder, *flags):
    arguments, faults = ["-m", "jaxility", "mcp", str(folder), *flags], []

    async def listen(message):
        if isinstance(message, Exception):  # a line that is not the protocol's
            faults.append(message)

    log = folder.parent / f"{folder.name}.log"
    transport = StdioTransport(
        sys.executable, arguments, dict(os.environ), keep_alive=False, log_file=log
    )
    with asyncio.Runner() as runner:
        client = runner.run(Client(transport, message_handler=listen).__aenter__())

        def call(tool, **arguments):
            result = runner.run(client.call_tool(tool, arguments, raise_on_error=False))
            assert result.is_error != result.structured_content["ok"]
            return result.structured_content

        call.folder, call.log, call.tools = folder, log, runner.run(client.list_tools())
        try:
            yield call
        finally:
            runner.run(client.__aexit__(None, None, None))
    assert not faults


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    with connected(tmp_path_factory.mktemp("served")) as call:
        yield call


def test_it_lists_its_tools_targets_and_coverage(call):
    common = "robot target template options estimator policy actions backend precision toolchain"
    documented = {
        "build": f"{common} flash ram key out".replace("backend", "recorder backend"),
        "verify": "path key robot options policy rebuild",
        "simulate": f"{common} plot animate trajectory",
        "tune": f"{common} write over loss scenarios iterations",
        "campaign": f"{common} runs seed sample failed allow plot replay",
        "bench": f"{common} vs repeats",
        "hil": f"{common} tolerance",
        "targets": "",
        "coverage": "",
    }
    offered = {tool.name: " ".join(tool.input_schema["properties"]) for tool in call.tools}
    assert offered == documented
    assert [t["name"] for t in call("targets")["targets"]] == [
        profile.name for profile in jaxility.targets.PROFILES
    ]
    assert "sin" in [row["primitive"] for row in call("coverage")["primitives"]]


def test_it_builds_and_verifies_and_notices_a_change(call):
    built, folder = call("build", robot="cartpole"), call.folder / "build/cartpole"
    assert built["path"] == str(folder)
    assert jaxility.load(folder).step([0, 0.1, 0, 0]).status == "ok"
    verified = call("verify", path="build/cartpole", robot="cartpole", rebuild=True)
    assert verified["ok"]
    assert verified["chain"] == built["chain"]
    assert "loads no stored build" in call("simulate", robot="build/cartpole")["error"]

    with (folder / "include/cartpole.h").open("a") as header:
        header.write("\n")
    broken = call("verify", path="build/cartpole")
    assert (broken["ok"], broken["broken_link"]) == (False, "sources")


def test_it_runs_a_campaign(call):
    options = {"scenario": {"x0": [0, 0, 0, 0], "steps": 10}, "campaign": {"x0": 0.1}}
    found = call("campaign", robot="cartpole", options=options, runs=20)
    assert found["counts"] == {"ok": 20}
    assert 0 < found["cost"]["median"] < found["cost"]["worst"]


def test_it_refuses_to_leave_its_folder_or_run_python(call, tmp_path):
    (call.folder / "link").symlink_to(tmp_path)
    (call.folder / "robot.py").write_text("open('ran', 'w')")
    assert "leads outside" in call("build", robot="cartpole", out="link/build")["error"]
    assert "leads outside" in call("verify", path="x", key="../key.pem")["error"]
    assert "--allow-python" in call("simulate", robot="robot.py:robot")["error"]
    (call.folder / "tuned.toml").symlink_to(tmp_path / "tuned.toml")
    assert "leads outside" in call("tune", robot="cartpole")["error"]
    assert not list(tmp_path.iterdir())
    assert not (call.folder / "ran").exists()


def test_a_robot_file_reads_with_its_warnings(call):
    shutil.copy(Path(__file__).parents[1] / "tests/robot/hopper.xml", call.folder / "part.xml")
    text = '<mujoco><option density="1"/><include file="part.xml"/></mujoco>'
    (call.folder / "hopper.xml").write_text(text)
    result = call("simulate", robot="hopper.xml")
    assert "needs a scenario" in result["error"]
    assert "fluid forces" in " ".join(result["warnings"])


def test_with_the_flag_it_runs_a_python_robot_whose_output_stays_out_of_the_protocol(tmp_path):
    (tmp_path / "cart.py").write_text(NOISY_ROBOT)
    options = {"u_max": 0.5, "u_min": "-inf", "scenario": {"x0": [-9, 0], "steps": 7}}
    common = {"robot": "cart.py:robot", "options": options}
    with connected(tmp_path, "--allow-python") as call:
        run = call("simulate", **common, trajectory=True)
        assert run["u"] == [[pytest.approx(0.5)]] * 7
        assert call("hil", **common)["passed"]
        assert call("bench", **common, repeats=1)["median_us"] > 0
    assert "noise from Python\nnoise from below" in call.log.read_text()
