"""How long the `jaxility` command takes, start to finish, with an empty cache and then again.

uv run python packages/jaxility/benchmarks/build_time.py [ROBOT [OPTION ...]]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def seconds(*arguments: str, home: str) -> tuple[float, float]:
    """On the clock, and of the processors."""
    command = [sys.executable, "-m", "jaxility", *arguments]
    start, before = time.perf_counter(), os.times()
    subprocess.run(
        command, env=os.environ | {"JAXILITY_HOME": home}, check=True, capture_output=True
    )
    used = sum(os.times()[2:4]) - before.children_user - before.children_system
    return time.perf_counter() - start, used


def first_again_and_verify(robot: list[str]) -> list[tuple[float, float]]:
    with tempfile.TemporaryDirectory() as home:
        build = "build", *robot, "--out", f"{home}/out"
        return [seconds(*words, home=home) for words in (build, build, ("verify", f"{home}/out"))]


def row(title: str, robot: list[str]) -> str:
    least = np.min([first_again_and_verify(robot) for _ in range(3)], axis=0)
    return f"| {title} | {' | '.join(f'{wall:.1f} s ({used:.1f})' for wall, used in least)} |"


if __name__ == "__main__":
    print("| robot | first build (CPU) | again | `verify` |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        script = Path(scratch, "robot.py")
        script.write_text("import jaxility\nrobot = jaxility.zoo.load('cartpole')")
        robots = {name: [name] for name in ("cartpole", "quadrotor", "arm6")}
        robots["cartpole, from a Python file"] = [f"{script}:robot"]
        for title, robot in ({sys.argv[1]: sys.argv[1:]} if sys.argv[1:] else robots).items():
            print(row(title, robot), flush=True)
