"""Draw docs/race.svg from the race's table in docs/benchmarks.md. It measures nothing.

uv run python packages/jaxility/benchmarks/race_chart.py
"""

import re
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[3] / "docs"
TITLES = {
    "cartpole": "cart-pole",
    "quadrotor": "quadrotor",
    "arm6": "six-joint arm",
    "constrained": "quadrotor beside a pillar",
    "constrained100": "the same, 100 stages",
    "chain33": "chain of 33 states",
    "chain57": "chain of 57 states",
    "learned64": "learned residual, 64 wide",
    "learned256": "learned residual, 256 wide",
    "racecar": "race car",
    "reactor": "stiff reactor",
}


def races() -> dict[str, tuple[float, ...]]:
    """Our median in µs, and how many times faster our median and worst steps are."""
    section = (DOCS / "benchmarks.md").read_text("utf-8").split("### Against acados")[1]
    row = r"^\| (\w+) \| (\S+) \|.*\*\*(\S+)\*\* \| \*\*(\S+)\*\*"
    rows = re.findall(row, section.split("\n#")[0], re.MULTILINE)
    return {name: tuple(float(n.replace(",", "")) for n in cells) for name, *cells in rows}


def duration(microseconds: float) -> str:
    return f"{microseconds:.3g} µs" if microseconds < 1000 else f"{microseconds / 1000:.1f} ms"


def main() -> None:
    table = races()
    (ours, median, worst), rows = np.transpose([*table.values()]), np.arange(len(table))
    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    axes = figure.subplots()
    series = ("median", median, -0.2, "#2f6fb7"), ("worst", worst, 0.2, "#a9c6e8")
    for kind, ratios, shift, colour in series:
        bars = axes.barh(rows + shift, ratios, 0.4, color=colour, label=f"{kind} step")
        axes.bar_label(bars, fmt="%.1f×", padding=3, fontsize=8)
        for name, bar in zip(table, bars, strict=True):
            bar.set_gid(f"{name}-{kind}")
    axes.axvline(1, color="black", lw=0.8, label="acados")
    labels = [f"{TITLES[name]} ({duration(time)})" for name, time in zip(table, ours, strict=True)]
    axes.set_yticks(rows, labels)
    axes.set(xticks=[], ylim=(len(table) - 0.4, -0.6), xlim=(0, 1.1 * median.max()))
    axes.set_title("Times as fast as acados", loc="left")
    axes.tick_params(left=False)
    axes.spines[:].set_visible(False)
    axes.legend(frameon=False, loc="center right")
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        blank = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(DOCS / "race.svg", metadata=blank)


if __name__ == "__main__":
    main()
