"""Inputs that act late, and previews on an uneven grid."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxility
from jaxility import Composition, Robot, Scenario
from jaxility._loops._simulate import schedule_for


def test_a_delayed_loop_is_the_prompt_one_from_where_the_first_input_acts(built):
    late = jaxility.simulate(built(delay=2), Scenario([0, 0.1, 0, 0], 40))
    robot = built().robot
    coasted = robot.step(robot.step(late.x[0], np.zeros(1)), np.zeros(1))
    prompt = jaxility.simulate(built(), Scenario(late.x[2], 38))
    np.testing.assert_allclose(late.x[2], coasted, atol=1e-6)
    np.testing.assert_allclose(late.u[:38], prompt.u, atol=1e-7)
    np.testing.assert_allclose(late.x[2:], prompt.x, atol=1e-8)


def test_the_plan_starts_after_the_inputs_sent_whatever_became_of_their_steps(built):
    controller, x = built(delay=2).load(), np.array([0, 0.1, 0, 0])
    sent = [controller.step(state).u for state in (x, x, np.nan * x)]
    controller.step(x)
    expected = controller.predict(controller.predict(x, sent[1])[0], sent[2])[0]
    np.testing.assert_allclose(controller.plan().x[0], expected, atol=1e-12)
    np.testing.assert_allclose(controller.plan().t, 0.05 * np.arange(2, 23))
    controller.reset()
    assert controller.step(x).u == sent[0]


def test_a_preview_shows_each_stage_the_row_in_force_at_its_time(built):
    robot = Robot("slider", lambda x, u, p: p["gain"] * u, nx=1, nu=1, dt=0.1, params={"gain": 1.0})
    artifact = built(robot, time_steps=[0.1, 0.05, 0.15, 0.3, 0.7], delay=2)
    rows = np.arange(16.0)
    scenario = Scenario([0], 3, x_ref=rows, u_ref=rows, params={"gain": rows}, preview=True)
    first, second, _ = schedule_for(artifact, scenario).demands()
    assert first.x_ref[:, 0].tolist() == first.params["gain"].tolist() == [2, 3, 3, 5, 8, 15]
    assert second.x_ref[:, 0].tolist() == [3, 4, 4, 6, 9, 15]
    assert second.u_ref[:, 0].tolist() == [3, 4, 4, 6, 9]


@pytest.mark.slow
def test_without_a_state_the_input_follows_the_plan_in_time(built):
    controller = built(time_steps=[0.05, 0.15, 0.1, 0.7]).load()
    controller.step([0, 0.05, 0, 0])
    plan = controller.plan().u
    found = [controller.step([np.nan] * 4).u for _ in range(8)]
    np.testing.assert_array_equal(found, plan[[1, 1, 1, 2, 2, 3, 3, 3]])


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["replace", "residual"])
def test_the_guard_judges_a_policy_where_it_will_act_and_the_delay_carries_its_input(
    tmp_path, mode
):
    robot = Robot("slider", lambda x, u: u, nx=1, nu=1, dt=0.1, u_min=-2, u_max=2)
    artifact = jaxility.build(
        robot,
        template_options={"delay": 3, "Q": 0.01, "Q_terminal": 0.01},
        policy=lambda x: jnp.ones(1),
        composition=Composition(mode=mode, inputs=["x"], x_max=0.55, max_deviation=2, hysteresis=0),
        out=tmp_path,
    )
    run = jaxility.simulate(artifact, Scenario([0], 30))
    assert run.reason[:4] == ("accepted",) * 4
    assert 0.45 < run.x.max() <= 0.55
