"""The examples that learn through a controller do learn."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"

pytestmark = pytest.mark.slow


def figures(name, pattern, folder):
    command = [sys.executable, EXAMPLES / name]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return map(float, re.search(pattern, done.stdout).groups())


def test_imitation_finds_the_mass(tmp_path):
    learned, true = figures("learn_mass.py", r"mass of (\S+) kg; the expert's is (\S+)", tmp_path)
    assert learned == pytest.approx(true, rel=0.01)


def test_learned_references_halve_the_loss(tmp_path):
    before, after = figures("learn_references.py", r"went from (\S+) to (\S+)", tmp_path)
    assert after < before / 2
