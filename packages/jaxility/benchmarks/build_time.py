"""How long the `jaxility` command takes, start to finish, once zig's cache is warm.

uv run python packages/jaxility/benchmarks/build_time.py [ROBOT ...]
"""

import statistics
import subprocess
import sys
import tempfile
import time


def seconds(*arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "jaxility", *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as out:
        for robot in sys.argv[1:] or ["cartpole", "quadrotor"]:
            for command in (("build", robot, "--out", out), ("verify", out)):
                times = [seconds(*command) for _ in range(4)][1:]
                print(f"{robot} {command[0]}: {statistics.median(times):.2f} s", flush=True)
