"""How a step's time grows with the horizon and with the states. It draws docs/scaling.svg.

uv run python packages/jaxility/benchmarks/scaling.py
"""

import functools
import tempfile
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from problems import chain, constrained, from_zoo
from race import least

PICTURE = Path(__file__).parents[3] / "docs/scaling.svg"
HORIZONS, MASSES = (20, 50, 100, 200), (1, 2, 3, 5, 7, 9)
PANELS = {
    "horizon": {
        "quadrotor": [functools.partial(from_zoo, "quadrotor", horizon=n) for n in HORIZONS],
        "constrained": [functools.partial(constrained, n) for n in HORIZONS],
    },
    "states": {
        f"chain, {method}": [functools.partial(chain, n, method) for n in MASSES]
        for method in ("gauss", "rk4")
    },
}


def measure(name: str, case: object, out: str) -> dict[str, float]:
    artifact = case.build(out, iterations=1)
    (median, worst), problem = least(artifact, case.scenario), artifact.manifest.problem
    figures = f"{median / problem.horizon:.2f}", f"{worst / problem.horizon:.2f}"
    workspace = f"{artifact.manifest.sources.workspace_size:,}"
    cells = name, str(problem.nx), str(problem.horizon), *figures, workspace
    print(f"| {' | '.join(cells)} |", flush=True)
    return {"horizon": problem.horizon, "states": problem.nx, "median": median, "worst": worst}


def main(out: str) -> None:
    print("| problem | states | horizon | µs a stage, median | worst | workspace |")
    print("|---" * 6 + "|")
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, (across, lines) in zip(figure.subplots(1, 2), PANELS.items(), strict=True):
        for colour, (name, cases) in enumerate(lines.items()):
            points = [measure(name, case(), out) for case in cases]
            x, median, worst = np.array([[p[across], p["median"], p["worst"]] for p in points]).T
            axes.loglog(x, median, "o-", color=f"C{colour}", label=name)
            axes.loglog(x, worst, "--", color=f"C{colour}", label="its worst step")
        axes.set_xticks(x, [f"{n:.0f}" for n in x])
        axes.set_xticks([], minor=True)
        axes.set(xlabel=across, ylabel="µs a step")
        axes.legend(frameon=False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(PICTURE, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
