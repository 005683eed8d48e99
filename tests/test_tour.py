import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxility

TOUR = Path(__file__).parents[1] / "examples/tour/tour.py"


@pytest.mark.slow
def test_the_tour_trains_a_policy_that_does_most_of_the_work(tmp_path):
    done = subprocess.run([sys.executable, TOUR], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    before, after = map(float, re.search(r"loss from (\S+) to (\S+)", done.stdout).groups())
    assert after < before / 10
    assert int(re.search(r"acted in (\d+) of 200", done.stdout)[1]) > 100
    assert (tmp_path / "build/tour/loop.png").read_bytes().startswith(b"\x89PNG")
    manifest = jaxility.verify(tmp_path / "build/tour/controller").manifest
    assert manifest.target.profile.name == "pi5"
