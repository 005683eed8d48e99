"""The examples that load published models, on those weights. Run by `nox -s jixp_scripts`."""

import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.cbook import get_sample_data

EXAMPLES = Path(__file__).parents[3] / "examples/jixp"


def written_by(script, *arguments):
    command = [sys.executable, EXAMPLES / script, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize("name", ["gpt2", "smollm2"])
def test_a_language_model_knows_the_days_of_the_week(name):
    written = written_by(f"{name}/generate.py", "Monday, Tuesday, Wednesday,", "--tokens", "3")
    assert written.startswith("Monday, Tuesday, Wednesday, Thursday")


@pytest.mark.parametrize("name", ["resnet", "vit"])
def test_an_image_model_sees_a_uniform_in_matplotlibs_portrait(name):
    portrait = get_sample_data("grace_hopper.jpg", asfileobj=False)
    assert "military uniform" in written_by(f"{name}/classify.py", portrait)
