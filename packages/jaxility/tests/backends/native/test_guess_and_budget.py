"""Where a step starts, and when it must stop."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxility
from jaxility import Cost, JaxilityError, Robot

from .random_problems import HORIZON, ROBOT, ipopt, random_case


@pytest.mark.parametrize("given", ["x", "u", "xu"])
def test_a_guess_chooses_among_optima(built, given):
    robot = Robot("fork", lambda x, u: u, nx=1, nu=1, dt=0.1)
    either = Cost(lambda x, u: jnp.square(x) - 1, 50, terminal_weight=50)
    controller = built(robot, Q=0, costs={"either": either}).load()
    for side in (1, -1):
        guess = {"x": side * np.linspace(0, 1, 21)[:, None], "u": [side / 2]}
        controller.set_plan(**{name: guess[name] for name in given})
        assert controller.step([0]).status == "ok"
        assert controller.plan().x[-1, 0] == pytest.approx(side, abs=0.01)


def test_from_the_optimum_one_iteration_is_enough(built):
    controller, x = built().load(), [0, 0.5, 0, 0]
    for _ in range(5):
        first = controller.step(x)
    plan = controller.plan()
    controller.reset()
    controller.set_plan(x=plan.x, u=plan.u)
    np.testing.assert_array_equal(controller.plan().x, plan.x)
    np.testing.assert_allclose(controller.step(x).u, first.u, atol=1e-3)
    assert controller.plan().sqp_iterations == 1


def test_a_guess_that_is_no_use_gives_way_to_a_fresh_start(built):
    controller, x = built().load(), [0, 0.2, 0, 0]
    fresh = controller.step(x)
    controller.set_plan(x=np.full((21, 4), 1e200))
    step = controller.step(x)
    assert (step.status, step.u, controller.plan().restarted) == ("ok", fresh.u, True)


@pytest.mark.parametrize(
    ("guess", "message"),
    [
        ({"x": np.zeros((20, 4))}, r"the guess's x must have shape \(4,\), or \(21, 4\)"),
        ({"x": np.zeros((21, 4)), "u": np.zeros((21, 1))}, "the guess's u must have shape"),
        ({"u": [np.inf]}, "must be finite"),
        ({}, "needs x, u or both"),
    ],
)
def test_a_bad_guess_changes_nothing(built, guess, message):
    controller = built().load()
    controller.step([0, 0.2, 0, 0])
    before = controller.plan()
    with pytest.raises(JaxilityError, match=message):
        controller.set_plan(**guess)
    np.testing.assert_array_equal(controller.plan().x, before.x)


@pytest.mark.parametrize("most", [1, 2, 5])
def test_a_qp_that_is_cut_short_leaves_a_plan_and_carries_on(built, most):
    controller, cut = built(ROBOT, horizon=HORIZON, iterations=1).load(), 0
    controller.set_budget(qp_iterations=most)
    for seed in range(20):
        case = random_case(seed, state_bounds=seed % 2)
        if not (answer := ipopt(case)):
            continue
        step, plan = case.pose(controller), controller.plan()
        assert plan.qp_iterations <= most
        A, B = case.params["A"], case.params["B"]
        np.testing.assert_allclose(plan.x[1:], plan.x[:-1] @ A.T + plan.u @ B.T, atol=1e-9)
        cut += step.status != "ok"
        for _ in range(80):
            if step.status != "ok":
                assert step.status in ("max_iterations", "violated")
                step = controller.step(case.x0)
        assert step.status == "ok"
        np.testing.assert_allclose(step.u, answer[0][0], atol=1e-5)
    assert cut >= 3


@pytest.mark.parametrize(
    "budget", [{"iterations": 1}, {"iterations": 3, "qp_iterations": 4}], ids=str
)
def test_the_pole_is_caught_within_a_budget(built, budget):
    controller, x, statuses = built().load(), np.array([0, 0.5, 0, 0]), set()
    controller.set_budget(**budget)
    for k in range(100):
        step, plan = controller.step([1e9, 0, 0, 0] if k == 60 else x), controller.plan()
        assert plan.sqp_iterations <= budget["iterations"]
        assert plan.qp_iterations <= budget.get("qp_iterations", np.inf)
        statuses.add(step.status)
        x = controller.predict(x, 0 * step.u if k == 60 else step.u)[0]
    assert statuses == {"ok", "max_iterations"}
    np.testing.assert_allclose(x, 0, atol=1e-2)
    controller.set_budget(iterations=np.inf, qp_iterations=np.inf)
    assert controller.step([0, 0.6, 0, 0]).status == "ok"


def test_the_build_reports_the_most_work_under_its_budget(built):
    artifact = built(step_budget={"iterations": 2, "qp_iterations": 5})
    most = artifact.manifest.problem.most_work
    assert (most.iterations, most.qp_iterations) == (2, 5)
    assert f"2 iterations, 5 QP iterations and {most.factorisations} factorisations" in artifact.log
    controller = jaxility.load(artifact.path)
    assert controller.step([0, 0.6, 0, 0]).status == "max_iterations"
    with pytest.raises(JaxilityError, match="qp_iterations must be a whole number"):
        controller.set_budget(iterations=9, qp_iterations=0)
    controller.reset(), controller.step([0, 0.6, 0, 0])
    assert controller.plan().sqp_iterations <= 2
