"""What follows another setting at build time does so at run time, until it is given itself."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxility
from jaxility import Robot, Scenario

CART = Robot(
    "cart",
    lambda x, u: jnp.array([x[1], u[0] - jnp.sin(x[0])]),
    nx=2,
    nu=1,
    dt=0.1,
    x_max=[np.inf, 0.2],
    soft_limits=True,
)
ARM = """<mujoco model="arm"><worldbody>
  <body><joint name="shoulder" axis="0 1 0" actuatorfrcrange="-30 30"/>
    <geom type="capsule" fromto="0 0 0 0.4 0 0" size="0.03"/>
    <body pos="0.4 0 0"><joint name="elbow" axis="0 1 0" actuatorfrcrange="-10 10"/>
      <geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.03"/><site name="hand" pos="0.2 0 0"/>
    </body>
  </body></worldbody></mujoco>"""
GOAL = np.array([0.8, -0.6, 0, 0])


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    path = tmp_path_factory.mktemp("arm") / "arm.xml"
    path.write_text(ARM)
    return Robot.from_file(path, dt=0.02)


def assert_same(tuned, fresh, x):
    for controller in (tuned, fresh):
        controller.reset()
        controller.step(x)
    np.testing.assert_allclose(tuned.plan().u, fresh.plan().u, atol=1e-9)


@pytest.mark.slow
def test_the_terminal_weight_and_soft_limits_follow_q(built):
    tuned = built(CART).load()
    tuned.set_bounds(u_max=100)  # which says nothing of the penalties
    tuned.set_weights(Q=[5000, 1])
    assert_same(tuned, built(CART, Q=[5000, 1], u_max=100).load(), [-0.5, 0])
    assert tuned.plan().violation < 1e-9


def test_they_stop_once_they_are_given(built):
    tuned = built(CART).load()
    tuned.set_weights(Q_terminal=3)
    tuned.set_bounds(x_l1=7)
    tuned.set_weights(Q=[50, 1])
    fresh = built(CART, Q=[50, 1], Q_terminal=3, x_l1=7, x_l2=500).load()
    assert_same(tuned, fresh, [-3, 0])

    given = built(CART, Q=[50, 1], Q_terminal=3, x_l1=7, x_l2=500).load()
    given.set_weights(Q=1)
    given.set_weights(Q=[50, 1])
    assert_same(given, fresh, [-3, 0])


@pytest.mark.slow
@pytest.mark.parametrize("template", ["TrackingMPC", "LQR", "WBC"])
def test_an_arm_given_only_a_new_pose_reaches_it(built, arm, template):
    artifact = built(arm, template=template, Q=None if template == "WBC" else [100, 100, 1, 1])
    run = jaxility.simulate(artifact, Scenario(0.8 * GOAL, 200, x_ref=GOAL, plant="mujoco"))
    np.testing.assert_allclose(run.x[-1], GOAL, atol=1e-3)
    if template != "WBC":
        np.testing.assert_allclose(run.u_ref[-1], run.u[-1], atol=0.02)
    rest = jaxility.simulate(artifact, Scenario(GOAL, 5, x_ref=GOAL))
    assert rest.cost == pytest.approx(0, abs=1e-12)


@pytest.mark.slow
def test_each_stages_input_reference_follows_its_own_pose_until_it_is_given(built, arm):
    following, told = (built(arm, Q=[100, 100, 1, 1], template="TrackingMPC").load() for _ in "ab")
    x_ref = np.linspace(0, 1, 21)[:, None] * GOAL
    holding = np.array([arm.holding_input(x[:2]) for x in x_ref[:20]])
    following.step(GOAL, x_ref=x_ref)
    told.step(GOAL, x_ref=x_ref, u_ref=holding)
    np.testing.assert_allclose(following.plan().u, told.plan().u, atol=1e-5)

    told.step(GOAL, x_ref=GOAL)
    following.step(GOAL, x_ref=GOAL, u_ref=holding)
    assert_same(told, following, GOAL)


@pytest.mark.slow
def test_a_tasks_target_follows_until_it_is_given_even_its_built_value(built, arm):
    tasks = {"hand": jaxility.Task("position", "hand"), "pose": jaxility.Task("posture")}
    artifact = built(arm, template="WBC", tasks=tasks, R=0.1)
    tuned, fresh = (
        artifact.load(),
        built(arm, template="WBC", tasks=tasks, R=0.1, x_ref=GOAL).load(),
    )
    tuned.step(GOAL, x_ref=GOAL)
    assert_same(tuned, fresh, GOAL / 2)

    tuned.step(GOAL, params={"pose": [0, 0]})
    tuned.step(GOAL, x_ref=GOAL)
    fresh.step(GOAL, params={"pose": [0, 0]})
    assert_same(tuned, fresh, GOAL / 2)


@pytest.mark.slow
def test_a_previewed_target_that_starts_at_its_built_value_is_given_at_every_stage(built, arm):
    in_python, in_c, by_stage, told = (built(arm, template="WBC").load() for _ in range(4))
    rows = np.outer(np.arange(21) > 10, [0.3, 0.3])
    for controller in (in_python, in_c, by_stage, told):
        controller.step(GOAL, x_ref=GOAL)
    told.step(GOAL, params={"posture": [1, 1]})
    told.step(GOAL, params={"posture": rows})
    in_python.step(GOAL, params={"posture": rows})
    in_c._c.call("set_parameter_preview", 0, rows)
    by_stage._apply(by_stage._settings.change(None, None, {"posture": rows}))
    for controller in (in_python, in_c, by_stage):
        assert_same(controller, told, GOAL / 2)


@pytest.mark.slow
def test_a_tasks_terminal_weight_follows_in_c(built, arm):
    artifact = built(arm, template="WBC")
    in_c, told = artifact.load(), artifact.load()
    in_c._c.call("set_cost_weights", 0, 7 * np.eye(2), None)
    told.set_cost("posture", weight=7, terminal_weight=7)
    assert_same(in_c, told, GOAL)


@pytest.mark.slow
def test_the_operating_point_follows_the_references_unless_it_was_given(built):
    x_ref, u_ref = [2, 0], [np.sin(2)]
    tuned, fixed = (built(CART, template="LQR", x_op=x_op).load() for x_op in (None, [0, 0]))
    for controller in (tuned, fixed):
        controller.step([2, 0], x_ref=x_ref, u_ref=u_ref)
    assert_same(tuned, built(CART, template="LQR", x_ref=x_ref, u_ref=u_ref).load(), [2.1, 0])
    slopes = [controller.predict(x_ref, u_ref)[1][1, 0] / 0.1 for controller in (tuned, fixed)]
    np.testing.assert_allclose(slopes, [-np.cos(2), -1], atol=2e-3)
