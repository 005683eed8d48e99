import jax.numpy as jnp
import numpy as np
import pytest

import jaxility

POINT = jaxility.Robot("point", lambda x, u: u, nx=2, nu=2, dt=0.1)
LIMITS = {
    "speed": jaxility.Constraint(lambda x, u: u @ u, upper=1),
    "root": jaxility.Constraint(lambda x, u: jnp.sqrt(1 - x[0]), lower=-100),
}
CURVED = {"R": 0.1, "horizon": 5, "constraints": LIMITS}


@pytest.fixture
def controller(built):
    return built(POINT, **CURVED, iterations=1).load()


def test_by_default_a_curved_limit_holds_from_the_first_step(built):
    """The goal circles far outside, so the best input is the unit vector towards it."""
    controller = built(POINT, **CURVED).load()
    controller.set_constraint("root", lower=-np.inf)
    for angle in np.linspace(np.pi / 2, 3 * np.pi / 2, 30):
        direction = np.array([np.cos(angle), np.sin(angle)])
        step = controller.step(np.zeros(2), x_ref=30 * direction)
        assert step.status == "ok"
        assert step.u @ step.u < 1.002
        np.testing.assert_allclose(step.u, direction, atol=0.05)


def test_a_curved_limit_that_has_come_slack_leaves_no_trace(built):
    """What is left is a plain QP, which one real-time iteration solves exactly."""
    checked, exact = built(POINT, **CURVED).load(), built(POINT, **CURVED, iterations=1).load()
    for controller in (checked, exact):
        controller.set_constraint("root", lower=-np.inf)
    for angle in np.linspace(0, 1, 5):
        checked.step(np.zeros(2), x_ref=[np.cos(angle), np.sin(angle)])
    for controller in (checked, exact):
        controller.set_constraint("speed", upper=np.inf)
    for goal in ([0.5, 0.8], [0.6, 0.8], [0.6, 0.7]):
        found, expected = (c.step(np.zeros(2), x_ref=goal) for c in (checked, exact))
        assert found.status == "ok"
        np.testing.assert_allclose(found.u, expected.u, rtol=1e-6)


def test_by_default_a_step_keeps_out_of_where_a_constraint_is_nan(built):
    controller = built(POINT, **CURVED).load()
    controller.set_constraint("speed", upper=np.inf)
    assert 0.9 + 0.1 * controller.step([0.9, 0], x_ref=[3, 0]).u[0] <= 1


def test_the_status_says_whether_the_input_meets_a_curved_limit(controller):
    steps = [controller.step(np.zeros(2), x_ref=[0, 3]) for _ in range(8)]
    assert {step.status for step in steps} == {"violated", "ok"}
    for step in steps:
        assert step.status == ("violated" if step.u @ step.u > 1.002 else "ok")


def test_a_soft_limit_may_be_passed(controller):
    controller.set_constraint("speed", l2=1e-3)
    step = controller.step(np.zeros(2), x_ref=[0, 3])
    assert step.u @ step.u > 2
    assert step.status == "ok"


def test_a_constraint_that_turns_nan_is_violated(controller):
    controller.set_constraint("speed", upper=np.inf)
    step = controller.step([0.9, 0], x_ref=[3, 0])
    assert 0.9 + 0.1 * step.u[0] > 1
    assert step.status == "violated"


@pytest.mark.slow
def test_a_bound_that_float32_only_nearly_meets_is_not_ok(built):
    slow = jaxility.Robot(
        "slow", lambda x, u: x + 0.1 * jnp.array([x[1], u[0]]), nx=2, nu=1, dt=0.1, discrete=True
    )
    controller = built(slow, x_max=[1, np.inf], horizon=8, precision="float32").load()
    assert controller.step([1.003, 0]).status in ("violated", "infeasible")
