"""The gaits' C, on a single body."""

import numpy as np
import pytest

import jaxility
from jaxility import CentroidalRobot, Gait, JaxilityError, Scenario

pytestmark = pytest.mark.slow

DT = 0.02
# Not in the usual order: hind right, front left, hind left, front right.
PLACES = np.array([[-0.2, -0.1, 0], [0.2, 0.1, 0], [-0.2, 0.1, 0], [0.2, -0.1, 0]])
BODY = CentroidalRobot(
    "body", mass=12, inertia=[0.1, 0.3, 0.35], feet=PLACES, position=[0, 0, 0.3], dt=DT
)
GAITS = ["stand", "walk", "trot", "pace", "bound", Gait(0.4, [0.5, 0.75, 1, 1], [0, 0.5, 0, 0])]


@pytest.fixture
def artifact(built):
    return built(BODY, gait=GAITS, swing_height=0.08)


def footings(artifact, gait, velocity=(0, 0, 0), x0=None):
    """The run, and for each step what was asked of its first stage."""
    params = {"gait": gait, "velocity": velocity}
    controller = artifact.load()
    x, rows = np.pad(BODY.neutral, (0, 6)) if x0 is None else x0, []
    for _ in range(200):
        step = controller.step(x, params=params)
        assert step.status == "ok"
        _, contact, feet = controller.footing()
        rows.append((x, contact[0], feet[0]))
        x = controller.predict(x, step.u)[0]
    return map(np.array, zip(*rows, strict=True))


@pytest.mark.parametrize(
    ("gait", "together"),
    [
        (1, [[0], [1], [2], [3]]),
        (2, [[0, 1], [2, 3]]),
        (3, [[0, 3], [1, 2]]),
        (4, [[0, 2], [1, 3]]),
    ],
    ids=GAITS[1:5],
)
def test_a_named_gait_lifts_the_right_feet_together(artifact, gait, together):
    _, contact, _ = footings(artifact, gait)
    lifted = {tuple(np.flatnonzero(row == 0)) for row in contact} - {()}
    assert lifted == set(map(tuple, together))


def test_a_gait_of_ones_own_keeps_its_times(artifact):
    _, contact, _ = footings(artifact, 5)
    cycles = contact[100:].reshape(5, 20, 4)
    assert (cycles == cycles[0]).all()
    assert cycles[0].mean(axis=0).tolist() == [0.5, 0.75, 1, 1]
    first, second = (np.diff(contact[:, foot]).argmin() for foot in (0, 1))
    assert second - first == 10


def test_feet_stay_put_then_swing_to_under_the_hips_wherever_the_robot_faces(artifact):
    x0 = np.pad([5, -3, 0.3, 0.6, 0, 0, 0.8], (0, 6))
    x, contact, feet = footings(artifact, 2, [0.8, 0, 0], x0)
    ahead = np.array([0.6**2 - 0.8**2, 2 * 0.6 * 0.8])
    np.testing.assert_allclose((x[-1] - x[-101])[:2] / (100 * DT), 0.8 * ahead, atol=0.02)
    moves = np.linalg.norm(np.diff(feet, axis=0), axis=2)
    assert moves[(contact[1:] == 1) & (contact[:-1] == 1)].max() < 1e-9
    assert moves.max() < 0.08
    assert feet[..., 2].max() == pytest.approx(0.08, abs=0.004)
    along = (feet[100:, :, :2] - x[100:, None, :2]) @ ahead
    np.testing.assert_allclose(np.average(along, 0, contact[100:]), PLACES[:, 0], atol=0.03)


def test_the_reference_is_a_posture(artifact):
    crouch = np.pad([0, 0, 0.2, 1], (0, 9))
    params = {"gait": 2, "velocity": [0.5, 0, 0]}
    run = jaxility.simulate(artifact, Scenario(None, 150, x_ref=crouch, params=params))
    assert run.ok
    assert run.x[-1, 0] > 1.2
    assert run.x[-1, 2] == pytest.approx(0.2, abs=0.01)


def test_reset_starts_the_gait_again(artifact):
    controller, x = artifact.load(), np.pad(BODY.neutral, (0, 6))
    first = [controller.step(x, params={"gait": 2}).u for _ in range(30)]
    controller.reset()
    with pytest.raises(JaxilityError, match="take a step first"):
        controller.footing()
    np.testing.assert_array_equal([controller.step(x).u for _ in range(30)], first)


@pytest.mark.parametrize("name", ["contact", "feet"])
def test_what_the_gait_sets_cannot_be_given(artifact, name):
    with pytest.raises(JaxilityError, match="gait"):
        artifact.load().step(np.pad(BODY.neutral, (0, 6)), params={name: BODY.params[name]})


def test_prepare_and_feedback_on_the_target_do_what_a_step_does(artifact):
    scenario = Scenario(None, 60, params={"gait": 2, "velocity": [0.5, 0, 0.5]})
    assert jaxility.run_hil(artifact, scenario).passed
    assert "#define BODY_GAIT_TROT 2\n" in (artifact.path / "include/body.h").read_text()
