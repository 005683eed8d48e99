"""JAX fixes its devices at start-up, so these run in processes of their own."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def environment(devices):
    return os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}


@pytest.mark.slow
def test_on_four_devices():
    command = [sys.executable, "-m", "pytest", "-n0", "-pno:cacheprovider", "four_devices.py"]
    done = subprocess.run(command, cwd=HERE, env=environment(4), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_in_two_processes(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    logs, workers = [tmp_path / "0", tmp_path / "1"], []
    try:
        for log in logs:
            command = [sys.executable, HERE / "two_processes.py", address, log.name]
            with log.open("w") as file:
                workers.append(
                    subprocess.Popen(command, env=environment(2), stdout=file, stderr=file)
                )
        codes = [worker.wait(timeout=180) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    texts = [log.read_text() for log in logs]
    assert codes == [0, 0], "\n".join(texts)
    assert all("checked Explicit" in text and "checked Auto" in text for text in texts)
