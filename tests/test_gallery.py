"""Each example of the gallery does what its page says, and draws its picture."""

import re
import runpy
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image
from scipy.integrate import solve_ivp

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.slow
real_robot = pytest.mark.skipif(not find_spec("pinocchio"), reason="`nox -s robots` runs this")


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    """Runs one, and gives its variables. `said(pattern)` is the numbers that it printed."""

    def run(name):
        monkeypatch.chdir(tmp_path)
        names = runpy.run_path(str(ROOT / f"examples/gallery/{name}.py"), run_name="__main__")
        drawn, shown = tmp_path / f"build/{name}.png", ROOT / f"docs/gallery/{name}.png"
        assert plt.imread(drawn).shape == plt.imread(shown).shape
        out = capsys.readouterr().out
        said = lambda pattern: [float(n) for n in re.search(pattern, out, re.DOTALL).groups()]
        return SimpleNamespace(**names, said=said)

    yield run
    plt.close("all")


def test_every_example_is_on_the_page_and_has_a_test():
    names = {path.stem for path in ROOT.glob("examples/gallery/*.py")}
    assert set(re.findall(r"gallery/(\w+)\.png", (ROOT / "docs/gallery.md").read_text())) == names
    assert set(re.findall(r'example\("(\w+)"\)', Path(__file__).read_text())) == names


def test_the_pole_is_swung_up_within_the_rail(example):
    it = example("swing_up")
    assert it.run.ok
    assert it.said(r"upright from (\S+) s")[0] < 2
    assert np.abs(it.run.x[:, 0]).max() <= it.RAIL
    np.testing.assert_allclose(it.run.x[-1], 0, atol=0.02)


def test_the_car_beats_the_fastest_lap_of_the_centre_line(example):
    it = example("race_car")
    assert it.run.ok
    assert max(it.said(r"used (\S+)% of the grip and (\S+)%")) < 100.5

    # The usual two passes, over three laps. The motor gets all the grip and drag only ever helps,
    # so no car on that line is faster.
    s, step = np.linspace(0, 3 * it.LAP, 3000, endpoint=False, retstep=True)
    bend = np.abs(np.gradient(np.array(it.direction(s)), step))
    squared = it.GRIP / np.maximum(bend, 1e-6)
    for v2, k in (squared, bend), (squared[::-1], bend[::-1]):
        for i in range(len(s) - 1):
            spare = np.sqrt(max(it.GRIP**2 - (v2[i] * k[i]) ** 2, 0)) + it.DRAG * v2[i]
            v2[i + 1] = min(v2[i + 1], v2[i] + 2 * spare * step)
    assert it.said(r"lap took (\S+) s")[0] < (step / np.sqrt(squared[1000:2000])).sum()


def test_the_quadrotor_clears_the_trees_that_are_in_its_way(example):
    it = example("obstacle_flight")
    assert set(it.statuses) == {"ok"}
    assert np.abs(it.trees[:, 1]).min() < it.TRUNK
    assert it.said(r"ended (\S+) m")[0] < 0.01
    assert it.said(r"kept (\S+) m.*up to (\S+) m/s") == pytest.approx([0.8, 3], abs=0.01)


def test_the_learned_model_keeps_the_drone_closer_to_a_new_course(example):
    it = example("learned_residual")
    assert all(run.ok for run in it.runs.values())
    before, after = it.said(r"before.*?(\S+) cm.*after.*?(\S+) cm")
    assert after < before / 4


def test_the_reactor_rides_its_limits_and_survives_a_failure_of_its_cooling(example):
    it = example("reactor")
    assert it.run.ok
    assert it.said(r"after (\d+) minutes")[0] < 125
    assert it.said(r"reached (\S+) °C.* (\S+) °C") == pytest.approx([80, 100], abs=0.1)

    uncooled = lambda t, x: it.dynamics(x, [0, x[3]])
    end = solve_ivp(uncooled, (0, 2), it.run.x[it.worst.argmax()], rtol=1e-5).y[3, -1]
    assert 99 < end < it.BOILING + 0.1


def test_tuning_halves_the_loss(example):
    before, after = example("tuning").said(r"went from (\S+) to (\S+)")
    assert after < before / 2


@real_robot
@pytest.mark.filterwarnings("ignore:.*the model leaves out")
def test_the_real_panda_draws_within_a_millimetre_by_pinocchios_kinematics(example):
    import pinocchio as pin

    it = example("panda")
    assert it.run.ok
    assert it.said(r"within (\S+) mm")[0] < 1
    model = pin.buildModelFromUrdf(str(it.URDF))
    data = model.createData()
    for x, wanted in zip(it.run.x[it.drawing], it.flower[it.drawing], strict=True):
        pin.framesForwardKinematics(model, data, np.append(x[:7], [0, 0]))
        hand = data.oMf[model.getFrameId(it.HAND)]
        assert np.linalg.norm(hand.translation - wanted) < 1e-3
        assert hand.rotation[2, 2] < -np.cos(np.radians(10))


@real_robot
def test_the_real_go2_trots_on_after_a_shove_and_stops(example):
    it = example("go2")
    assert it.run.ok
    assert it.said(r"went (\S+) m, and (\S+) m") == pytest.approx([1, 0], abs=0.05)
    assert np.abs(it.run.x[-1, it.dog.nq :][:3]).max() < 0.05
    with Image.open("build/go2.gif") as animation:
        assert animation.n_frames > 100
