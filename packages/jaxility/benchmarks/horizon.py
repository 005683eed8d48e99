"""How a step's time, its memory, the C and its compile time grow with the horizon.

uv run python packages/jaxility/benchmarks/horizon.py
"""

import tempfile
import time

from race import constrained

import jaxility


def main(out: str) -> None:
    print("| problem | horizon | median µs | worst µs | workspace | C source | build s |")
    print("|---" * 7 + "|")
    for name, (options, scenario) in {
        "quadrotor": ({}, None),
        "constrained": constrained(),
    }.items():
        for horizon in (20, 50, 100, 200):
            start = time.perf_counter()
            artifact = jaxility.build(
                "quadrotor", template_options=options | {"horizon": horizon}, out=out
            )
            seconds = time.perf_counter() - start
            b = jaxility.benchmark(artifact, scenario)
            source = sum(file.stat().st_size for file in (artifact.path / "src").iterdir())
            print(
                f"| {name} | {horizon} | {b.median_us:.0f} | {b.worst_us:.0f} "
                f"| {b.workspace_bytes:,} | {source:,} | {seconds:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
