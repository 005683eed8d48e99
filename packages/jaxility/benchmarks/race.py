"""The native solver against acados at its fastest correct settings. Needs your own acados.

uv run python packages/jaxility/benchmarks/race.py [--target x86-64-v4] [--counts] [RACE ...]

With --counts, which needs Valgrind, it also gives acados's instructions and heap.
"""

import argparse
import tempfile

import counts
from problems import CASES

import jaxility
from jaxility._pipeline import as_real_time_iteration
from jaxility.backends import find_backend


def least(artifact: jaxility.Artifact, scenario: jaxility.Scenario | None) -> tuple[float, float]:
    """The median and the worst step, each from the quickest of several processes."""
    runs = [jaxility.benchmark(artifact, scenario, repeats=3) for _ in range(5)]
    return min(run.median_us for run in runs), min(run.worst_us for run in runs)


def race(name: str, target: str, with_counts: bool, out: str) -> list[str]:
    case = CASES[name]()
    artifact = case.build(out, target, iterations=1)
    ours = jaxility.benchmark(artifact, case.scenario, vs="acados", repeats=7, timeout=600)
    peer = ours.peer
    times = ours.median_us, ours.worst_us, ours.feedback_median_us
    times += peer.median_us, peer.worst_us, peer.feedback_median_us
    ratios = peer.median_us / ours.median_us, peer.worst_us / ours.worst_us
    checked = least(case.build(out, target), case.scenario)
    cells = [name, *(f"{x:,.1f}" for x in (*times, *ratios, *checked)), peer.settings]
    if with_counts:
        acados, run = find_backend("acados"), jaxility.simulate(artifact, case.scenario)
        rival = as_real_time_iteration(artifact, acados)
        tuning = acados.tunings(artifact._built.problem)[peer.settings]
        figures = *counts.instructions(rival, run, tuning), counts.heap_bytes(rival, run, tuning)
        cells += [f"{figure:,}" for figure in figures]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", metavar="RACE", help=", ".join(CASES))
    parser.add_argument("--target", default="host")
    parser.add_argument("--counts", action="store_true")
    given = parser.parse_args()
    columns = "race|median|worst|feedback|acados median|worst|feedback|times faster, median|worst"
    columns += "|default step, median|worst|acados's settings"
    columns += "|its instructions, median|worst|heap" * given.counts
    print(f"| {columns.replace('|', ' | ')} |\n{'|---' * (columns.count('|') + 1)}|")
    with tempfile.TemporaryDirectory() as out:
        for name in given.races or CASES:
            print(f"| {' | '.join(race(name, given.target, given.counts, out))} |", flush=True)


if __name__ == "__main__":
    main()
