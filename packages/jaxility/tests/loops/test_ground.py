"""Pushes, falls and animations."""

import json
import subprocess

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import jaxility
from jaxility import JaxilityError, ModelWarning, Robot, Scenario, simulate
from jaxility._loops import why_not_ok
from jaxility.cli import main

# A tall box with a flywheel that is too weak to matter.
POST = """<mujoco model="post"><worldbody><body pos="0 0 .3"><freejoint/>
    <geom type="box" size=".1 .1 .3"/><body><joint actuatorfrcrange="-.001 .001"/>
    <geom size=".05"/></body></body></worldbody></mujoco>"""
UPRIGHT = np.pad([0, 0, 0.3, 1], (0, 11))
pytestmark = pytest.mark.filterwarnings("ignore:.*free flight")


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    (path := tmp_path_factory.mktemp("post") / "post.xml").write_text(POST)
    return path


@pytest.fixture(scope="module")
def post(built, file):
    return built(Robot.from_file(file, dt=0.02), horizon=2)


@pytest.fixture(scope="module")
def hopper(built):
    shape = {"inertia": [0.1] * 3, "feet": [[0, 0, 1]], "position": [0, 0, 1.3]}
    return built(jaxility.CentroidalRobot("hopper", mass=2, dt=0.02, **shape))


def test_free_flight_is_a_warning_only_under_a_template_without_contact(file, recwarn):
    robot = Robot.from_file(file)
    assert not recwarn
    with pytest.warns(ModelWarning, match="not modelled by LQR, so the base is in free flight"):
        jaxility.templates.make_problem(robot, "LQR", {})


@pytest.mark.parametrize("plant", [None, "mujoco", lambda x, u: x], ids=["own", "mujoco", "given"])
def test_a_push_changes_the_state_that_the_controller_sees(post, plant):
    calm = simulate(post, Scenario(UPRIGHT, 3, plant=plant))
    for push, first in (([1, 2, 3], 8), ([1, 2, 3, 4, 5, 6], 8), (np.arange(15) / 100, 0)):
        pushed = simulate(post, Scenario(UPRIGHT, 3, plant=plant, pushes={2: push}))
        change = np.pad(push, (first, 15 - first - len(push)))
        np.testing.assert_allclose(pushed.x[:3] - calm.x[:3], np.outer([0, 0, 1], change), 0, 1e-12)


@pytest.mark.parametrize(
    ("pushes", "message"),
    [
        ([0, 1, 0], "must map steps"),
        ({5: [0, 1, 0]}, "from 0 to 4; got 5"),
        ({"soon": [0, 1, 0]}, "got 'soon'"),
        ({1: [0, 1, 0], "1": [0, 1, 0]}, "two pushes"),
        ({1: 0.5}, "must be a vector"),
        ({1: [0, np.nan, 0]}, "finite"),
        ({1: [0, 1]}, "has 2 entries. post takes 3 for vx, vy, vz; or 6 .* or 15"),
    ],
)
def test_a_bad_push_is_refused(post, pushes, message):
    with pytest.raises(JaxilityError, match=message):
        simulate(post, Scenario(UPRIGHT, 5, pushes=pushes))


def test_a_hard_push_fells_it_and_a_light_one_does_not(post):
    light, hard = (
        simulate(post, Scenario(UPRIGHT, 80, plant="mujoco", pushes={5: [speed, 0, 0]}))
        for speed in (0.2, 1.5)
    )
    assert (light.fell, light.ok, len(light.u)) == (False, True, 80)
    assert (hard.fell, hard.ok) == (True, False)
    assert len(hard.x) - 1 == len(hard.u) < 80
    assert why_not_ok(hard).startswith(f"it fell at step {len(hard.u) - 1}: its base has tipped")


def test_a_tumble_in_the_air_is_no_fall_for_a_robot_that_flies(post):
    run = simulate(post, Scenario(UPRIGHT + 9 * np.eye(15)[2], 19, pushes={0: [0, 0, 0, 9, 0, 0]}))
    assert not run.fell


@pytest.mark.parametrize(
    ("heights", "asked", "turn", "fell"),
    [
        ([0.3, 0.2, 0.16], [0.3] * 3, [0, 0, 0], False),
        ([0.3, 0.2, 0.14], [0.3] * 3, [0, 0, 0], True),
        ([2, 1, 0.3], [0.3] * 3, [0, 0, 0], False),  # dropped
        ([0.05, 0.1, 0.3], [0.3] * 3, [0, 0, 0], False),  # getting up
        ([0.05, 0.3, 0.1], [0.3] * 3, [0, 0, 0], True),  # and down again
        ([0.3, 0.1, 0.1], [0.1, 0.3, 0.3], [0, 0, 0], False),  # told to crouch, and to rise
        ([0.3] * 3, [0.3] * 3, [0, 0, 3], False),
        ([0.3] * 3, [0.3] * 3, [1.1, 0, 0], True),
    ],
)
def test_a_fall_is_judged_by_what_was_asked(hopper, heights, asked, turn, fell):
    def states(heights):
        return np.array([np.pad([0, 0, 1 + height, 1], (0, 9)) for height in heights], float)

    path = states(heights)
    path[-1, 3:7] = Rotation.from_rotvec(turn).as_quat(scalar_first=True)
    later = iter(path[1:])
    scenario = Scenario(path[0], 2, x_ref=states(asked), plant=lambda x, u: next(later))
    assert simulate(hopper, scenario).fell == fell


def test_a_late_push_is_not_a_runaway(hopper):
    x0, drift = np.pad(hopper.robot.neutral, (0, 6)), np.eye(13)[0] * 1e-4
    run = simulate(hopper, Scenario(x0, 60, plant=lambda x, u: x + drift, pushes={57: [1, 0, 0]}))
    assert not run.runs_away


def test_the_command_says_that_it_fell_and_shows_it(file, tmp_path, capsys):
    (options := tmp_path / "push.toml").write_text(
        f"horizon = 2\n[robot]\ndt = 0.02\n[scenario]\nx0 = {UPRIGHT.tolist()}\nsteps = 80\n"
        'plant = "mujoco"\npushes = { 5 = [1.5, 0, 0] }'
    )
    flags = "--options", str(options), "--animate", str(gif := tmp_path / "run.gif"), "--json"
    assert main(["simulate", str(file), *flags]) == 1
    result = json.loads(capsys.readouterr().out)
    assert result["fell"]
    assert "it fell at step" in str(result)

    def height(image, frame):
        image.seek(frame)
        red, _, blue = np.asarray(image.convert("RGB"), int).T
        return np.ptp(np.nonzero(blue > red + 40)[1])

    with Image.open(gif) as image:
        assert image.n_frames == np.ceil(result["steps"] / 2) + 1
        assert 100 < height(image, image.n_frames - 1) < 0.9 * height(image, 0)


@pytest.mark.parametrize("name", ["run.mp4", "run.webm"])
def test_a_video_has_the_runs_length(post, tmp_path, name):
    run = simulate(post, Scenario(UPRIGHT, 4, plant="mujoco"))
    run.animate(run.animate(tmp_path / name))  # it replaces its own
    count = "ffprobe -v error -count_frames -show_entries stream=nb_read_frames -of csv=p=0"
    assert int(subprocess.check_output([*count.split(), tmp_path / name])) == 3


def test_what_cannot_be_drawn_is_refused(post, hopper, tmp_path, monkeypatch):
    run, mine = simulate(post, Scenario(UPRIGHT, 1)), tmp_path / "mine.gif"
    mine.write_text("precious")
    monkeypatch.setenv("PATH", "")
    for name, message in (("a.png", "must end in"), (mine, "not one of"), ("a.mp4", "ffmpeg")):
        with pytest.raises(JaxilityError, match=message):
            run.animate(tmp_path / name)
    assert mine.read_text() == "precious"
    with pytest.raises(JaxilityError, match="needs the links of a URDF or MJCF"):
        simulate(hopper, Scenario(np.pad(hopper.robot.neutral, (0, 6)), 1)).animate("a.gif")
