"""By default a step is checked against the nonlinear problem, and `ok` means that it passed."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxility
from jaxility import Cost, Robot, Scenario

from .random_problems import HORIZON, ROBOT, ipopt, random_case


@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_the_pole_is_balanced_from_every_angle(built, precision):
    controller = built(precision=precision).load()
    for angle in np.linspace(-np.pi, np.pi, 41):
        controller.reset()
        x = np.array([0, angle, 0, 0])
        for _ in range(70):
            step = controller.step(x)
            assert step.status in ("ok", "max_iterations")
            x = controller.predict(x, step.u)[0]
        np.testing.assert_allclose(x[:2], 0, atol=0.01, err_msg=f"from {angle}")


def test_an_ok_plan_follows_the_model_and_costs_about_what_ipopts_does(built):
    controller, compared, iterated = built(ROBOT, horizon=HORIZON).load(), 0, 0
    for seed in range(40):
        case = random_case(seed, bend=0.1, state_bounds=seed % 2)
        step, answer = case.pose(controller), ipopt(case)
        if answer is None:
            assert step.status != "ok", seed
            continue
        assert step.status == "ok", seed
        plan, (A, B, bend) = controller.plan(), case.params.values()
        x, u = plan.x[:-1], plan.u
        following = x @ A.T + u @ B.T + bend * np.sin(np.roll(x, 1, axis=1) + u[:, :1])
        np.testing.assert_allclose(plan.x[1:], following, atol=0.03)
        assert np.all(following[0] <= case.bounds["x_max"] + 3e-3)
        assert np.all(following[0] >= case.bounds["x_min"] - 3e-3)
        assert plan.cost < 1.02 * answer[1], seed
        compared += 1
        iterated += plan.sqp_iterations > 1
    assert compared >= 30
    assert iterated >= 15


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_quiet_running_takes_one_iteration_down_to_rounding(built, precision):
    """Thrust cancels weight, so near the goal the model's answer is mostly rounding."""
    lift = lambda x, u: jnp.array([x[1], (u[0] + 4.905) / 0.5 * jnp.cos(x[0]) - 9.81])
    robot = Robot("hover", lift, nx=2, nu=1, dt=0.05)
    for controller, x in (
        (built(robot, Q=100, precision=precision).load(), [0.01, 0]),
        (built(precision=precision).load(), [0, 0.01, 0, 0]),
    ):
        for _ in range(1200):
            step = controller.step(x)
            x = controller.predict(x, step.u)[0]
            assert step.status == "ok"
        assert controller.plan().sqp_iterations == 1


def hand(x):
    return jnp.array([jnp.cos(x[0]) + jnp.cos(x[0] + x[1]), jnp.sin(x[0]) + jnp.sin(x[0] + x[1])])


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_an_arm_stretches_towards_what_it_cannot_reach_and_comes_back(built, precision):
    arm = Robot("links", lambda x, u: jnp.r_[x[2:], u], nx=4, nu=2, dt=0.02, u_min=-50, u_max=50)
    reach = Cost(lambda x, u: hand(x), 1000, terminal_weight=1000, target=[1, 1])
    options = {"Q": [0, 0, 2, 2], "R": 0.002, "costs": {"hand": reach}}
    controller, x = built(arm, **options, precision=precision).load(), np.array([0, 1, 0, 0])
    for distance, angle in ((2.5, 0.6), (10, 0.6), (1.5, 0.5)):
        direction, inputs = np.array([np.cos(angle), np.sin(angle)]), []
        for _ in range(300):
            step = controller.step(x, params={"hand": distance * direction})
            x = controller.predict(x, step.u)[0]
            inputs.append(step.u)
        assert step.status == "ok"
        assert np.abs(inputs[-50:]).max() < 0.1
        np.testing.assert_allclose(hand(x), min(distance, 2) * direction, atol=5e-3)


def reactor(x, u):
    burn = 7.2e10 * jnp.exp(-8750 / x[1]) * x[0]
    return jnp.array([1 - x[0] - burn, 350 - x[1] + 209.2 * burn + 2.092 * (u[0] - x[1])])


@pytest.mark.slow
@pytest.mark.parametrize("iterations", [None, 1])
def test_a_reactor_about_to_ignite_gets_full_cooling(built, iterations):
    """Its linearisation grows by nine decades over the horizon, whatever the input."""
    limits = {"u_min": 250, "u_max": 350, "x_min": [0, 280], "x_max": [1, 450]}
    robot = Robot("reactor", reactor, nx=2, nu=1, dt=0.05, substeps=10, soft_limits=True, **limits)
    options = {"Q": [100, 0.1], "R": 0.01, "x_ref": [0.5, 350], "u_ref": [300]}
    controller = built(robot, **options, iterations=iterations).load()
    for x in ([0.6, 362], [0.7, 359], [0.7, 361], [0.7, 365]):
        controller.reset()
        step = controller.step(x)
        assert (step.status, step.u) == ("ok", pytest.approx(250, abs=1e-3))


@pytest.mark.slow
def test_a_hard_limit_holds_through_an_ignition_that_magnifies_the_least_gap(built):
    limits = {"u_min": 250, "u_max": 350, "x_min": [0, 280], "x_max": [1, 380]}
    robot = Robot("limited", reactor, nx=2, nu=1, dt=0.05, **limits)
    artifact = built(robot, Q=[100, 0.1], R=0.01, x_ref=[0.5, 350], u_ref=[300])
    for x0 in ([1, 300], [0.95, 310], [0.877, 324.5]):
        for x_ref in ([0.15, 376], [0.13, 379], [0.1, 390]):
            peak = jaxility.simulate(artifact, Scenario(x0, 40, x_ref=x_ref)).x[:, 1].max()
            assert 375 < peak < 380.1


@pytest.mark.slow
def test_a_quick_swing_along_a_hard_limit_is_not_taken_for_infeasible(built):
    def short_pole(x, u):
        sin, cos = jnp.sin(x[1]), jnp.cos(x[1])
        pushed = (u[0] + 0.1 * sin * (9.81 * cos - 0.5 * x[3] ** 2)) / (1 + 0.1 * sin**2)
        return jnp.array([x[2], x[3], pushed, 2 * (pushed * cos + 9.81 * sin)])

    ends = np.array([0.5, np.inf, np.inf, np.inf])
    robot = Robot("short", short_pole, nx=4, nu=1, dt=0.04, x_min=-ends, x_max=ends)
    artifact = built(robot, horizon=60, Q=[10, 10, 0.1, 0.1], R=0.1, u_min=-8, u_max=8)
    for force in (8, 10, 15):
        controller, x = artifact.load(), np.array([0, np.pi, 0, 0])
        controller.set_bounds(u_min=-force, u_max=force)
        for _ in range(125):
            step = controller.step(x)
            x = controller.predict(x, step.u)[0]
            assert step.status in ("ok", "max_iterations")
            assert abs(x[0]) < 0.501


def unicycle(x, u):
    return jnp.array([u[0] * jnp.cos(x[2]), u[0] * jnp.sin(x[2]), u[1]])


@pytest.mark.slow
def test_a_car_drives_straight_at_a_distant_goal_and_turns_towards_a_near_one(built):
    """Far from the goal, its heading's whole curvature is what Gauss-Newton leaves out."""
    robot = Robot("car", unicycle, nx=3, nu=2, dt=0.1, u_min=[-0.5, -1.5], u_max=1.5)
    artifact = built(robot, Q=[1, 1, 0.01], R=0.1)
    for distance in (15, 50):
        run = jaxility.simulate(artifact, Scenario([0, 0, 0.1], 70, x_ref=[distance, 0, 0]))
        assert run.ok
        assert np.abs(run.u[30:, 1]).max() < 0.03
    assert artifact.load().step(np.zeros(3), x_ref=[2, 2, 0]).u[1] == pytest.approx(1.5)
    for goal in ([4, 1, 0], [2, 2, 0], [5, -3, 0]):
        run = jaxility.simulate(artifact, Scenario(np.zeros(3), 100, x_ref=goal))
        np.testing.assert_allclose(run.x[-1, :2], goal[:2], atol=0.1)


def test_a_linear_model_says_when_it_has_lost_the_pole(built):
    artifact = built(template="LQR")
    held, lost = (jaxility.simulate(artifact, Scenario([0, a, 0, 0], 40)) for a in (0.3, 0.5))
    assert held.ok
    assert set(held.status) == {"ok"}
    assert set(lost.status[np.argmax(np.abs(lost.x[:, 1]) > np.pi / 2) :]) == {"diverged"}


UNSTABLE = Robot("unstable", lambda x, u: x + u, nx=1, nu=1, dt=0.05, u_min=-1, u_max=1)
STAIRS = np.repeat([0.001, 0.01, 0.1, 0.9], 40)


@pytest.mark.slow
@pytest.mark.parametrize("template", ["TrackingMPC", "LQR"])
@pytest.mark.parametrize(
    ("scenario", "lost"),
    [
        (Scenario([1.1], 100), True),  # too far out for the input to bring back
        (Scenario([0.01], 100, plant=lambda x, u: x - 0.05 * u), True),  # wired backwards
        (Scenario([0], 100, plant=lambda x, u: x + 0.1 + 0.05 * u), True),  # overpowered
        (Scenario([100], 100, plant=lambda x, u: 1.001 * x), True),  # adrift, with no motor
        (Scenario([0.9], 100), False),
        (Scenario([0], 100, x_ref=0.9 * (np.arange(130) > 100), preview=True), False),
        (Scenario([0], 130, x_ref=STAIRS), False),
        (Scenario([0], 100, x_ref=0.5 * np.linspace(0, 1, 100) ** 3), False),
        (Scenario([0], 100, plant=lambda x, u: x + 0.02 + 0.05 * u), False),  # a steady offset
    ],
)
def test_a_closed_loop_that_runs_away_is_not_ok(built, template, scenario, lost):
    run = jaxility.simulate(built(UNSTABLE, template=template, Q=100), scenario)
    assert set(run.status) == {"ok"}
    assert (run.runs_away, run.ok) == (lost, not lost)
