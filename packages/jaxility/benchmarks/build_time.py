"""How long the `jaxility` command takes, start to finish, with an empty cache and then again.

uv run python packages/jaxility/benchmarks/build_time.py [ROBOT [OPTION ...]]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time


def seconds(*arguments: str, home: str) -> float:
    command, start = [sys.executable, "-m", "jaxility", *arguments], time.perf_counter()
    subprocess.run(
        command, env=os.environ | {"JAXILITY_HOME": home}, check=True, capture_output=True
    )
    return time.perf_counter() - start


def first_again_and_verify(robot: list[str]) -> list[float]:
    with tempfile.TemporaryDirectory() as home:
        build = "build", *robot, "--out", f"{home}/out"
        return [seconds(*words, home=home) for words in (build, build, ("verify", f"{home}/out"))]


if __name__ == "__main__":
    print("| robot | first build | again | `verify` |\n|---|---|---|---|")
    for robot in [sys.argv[1:]] if sys.argv[1:] else [["cartpole"], ["quadrotor"], ["arm6"]]:
        rounds = [first_again_and_verify(robot) for _ in range(3)]
        cells = (f"{statistics.median(times):.1f} s" for times in zip(*rounds, strict=True))
        print(f"| {' | '.join([robot[0], *cells])} |", flush=True)
