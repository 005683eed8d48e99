"""The front page's chart shows what docs/benchmarks.md says. `race_chart.py` draws it again."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_the_charts_bars_and_labels_are_the_tables():
    script = runpy.run_path(str(ROOT / "packages/jaxility/benchmarks/race_chart.py"))
    table, chart = script["races"](), (ROOT / "docs/race.svg").read_text("utf-8")
    assert table.keys() == script["TITLES"].keys()
    kinds = enumerate(("median", "worst"), 1)
    ratios = {f"{name}-{kind}": row[i] for i, kind in kinds for name, row in table.items()}

    bars = re.findall(r'id="(\w+-\w+)">\s*<path d="M (\S+) \S+\s+L (\S+)', chart)
    units = [(float(end) - float(start)) / ratios[name] for name, start, end in bars]
    assert units == pytest.approx([units[0]] * len(ratios), rel=1e-4)
    assert [float(n) for n in re.findall(r">([\d.]+)×<", chart)] == list(ratios.values())
    times = re.findall(r"\(([\d.]+ [µm]s)\)<", chart)
    assert times == [script["duration"](row[0]) for row in table.values()]
