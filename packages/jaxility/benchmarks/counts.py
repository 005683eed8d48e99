"""Instructions and heap of a build for this machine, from its own server under Valgrind."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import jaxility
from jaxility._loops._connection import Station, connect


def _replay(
    artifact: jaxility.Artifact,
    run: jaxility.Simulation,
    tuning: int | None,
    tool: str,
    *options: str,
) -> str:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report")
        valgrind = ["valgrind", f"--tool={tool}", f"--{tool}-out-file={report}", *options]
        with connect(artifact, Station(tool, timeout=600, emulator=valgrind)) as remote:
            remote.run(list(zip(run.x, run._demands, strict=False)), restart=True, tuning=tuning)
        return report.read_text()


def instructions(
    artifact: jaxility.Artifact, run: jaxility.Simulation, tuning: int | None = None
) -> tuple[int, int]:
    """Of the median step and of the worst."""
    options = "--dump-before=clock_gettime*", "--combine-dumps=yes"
    report = _replay(artifact, run, tuning, "callgrind", *options)
    # The server reads its clock before, between and after the two parts of each step.
    parts = np.array(re.findall(r"^totals: (\d+)", report, re.MULTILINE), int)[:-1]
    steps = parts.reshape(len(run.u), 3)[:, 1:].sum(axis=1)
    return round(np.median(steps)), int(steps.max())


def heap_bytes(artifact: jaxility.Artifact, run: jaxility.Simulation, tuning: int | None) -> int:
    """In use after two steps."""
    report = _replay(artifact, replace(run, x=run.x[:2]), tuning, "massif")
    return int(re.findall(r"^mem_heap_B=(\d+)", report, re.MULTILINE)[-1])
