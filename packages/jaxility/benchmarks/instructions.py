"""Instructions per step: on this machine under Valgrind, and on Arm under QEMU.

uv run python packages/jaxility/benchmarks/instructions.py [PROBLEM:TARGET ...]

By default it counts each row of the table in docs/benchmarks.md, and fails if one has risen by 5%.
"""

import sys
import tempfile
from pathlib import Path

import counts
from problems import CASES

import jaxility

PAGE = Path(__file__).parents[3] / "docs/benchmarks.md"
HEAD = "| problem | target | precision | median | worst | code | RAM | stack used |"
MOST_RISE = 1.05


def published() -> dict[str, list[int]]:
    """The median and the worst step of each row."""
    table = PAGE.read_text().split(HEAD)[1].split("\n\n")[0]
    rows = ([cell.strip() for cell in line.split("|")[1:]] for line in table.splitlines()[2:])
    return {f"{row[0]}:{row[1]}": [int(n.replace(",", "")) for n in row[3:5]] for row in rows}


def count(name: str, out: str) -> tuple[int, int]:
    problem, target = name.split(":")
    case = CASES[problem]()
    artifact = case.build(out, target, iterations=1)
    if target == "host":
        steps, stack = (
            counts.instructions(artifact, jaxility.simulate(artifact, case.scenario)),
            None,
        )
    else:
        b = jaxility.benchmark(artifact, case.scenario, timeout=120)
        steps, stack = (b.median_instructions, b.worst_instructions), b.stack_used_bytes
    size, precision = artifact.manifest.binaries.footprint, artifact.manifest.problem.precision
    cells = [f"{figure:,}" if figure else "" for figure in (*steps, size.flash, size.ram, stack)]
    print(f"| {' | '.join([problem, target, precision, *cells])} |", flush=True)
    return steps


def main(names: list[str]) -> str | None:
    before = {} if names else published()
    print(f"{HEAD}\n{'|---' * 8}|")
    with tempfile.TemporaryDirectory() as out:
        found = {name: count(name, out) for name in names or before}
    risen = [
        f"{name}: the {which} step takes {now:,} instructions, and {PAGE.name} says {then:,}"
        for name in before
        for which, now, then in zip(("median", "worst"), found[name], before[name], strict=True)
        if now >= MOST_RISE * then
    ]
    return "\n".join(risen) or None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
