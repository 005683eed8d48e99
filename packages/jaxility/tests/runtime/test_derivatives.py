"""The derivatives of `as_jax`, against differences of converged solves."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxility import JaxilityError, Robot

from ..backends.native import economic_problems as economic, test_general_problems as general
from .test_following import ARM, GOAL

CONVERGED = {"iterations": 200, "tolerance": 1e-11}


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64():
        yield


def plan_of(mpc, steps=1):
    """Later steps are from a little further on, and keep the settings. With a state to `start`
    from, each step is given them."""

    def plan(given, start):
        settings = {name: value for name, value in given.items() if name != "x"}

        def step(state, k):
            return mpc.step(state, given["x"] * (1 - 0.1 * k), **settings if start else {})[::-1]

        state = start or mpc.init(**settings)
        last = jax.tree.map(lambda rows: rows[-1], jax.lax.scan(step, state, np.arange(steps))[1])
        return jnp.concatenate([last.u, last.plan.u.ravel(), last.plan.x.ravel()]), last.status

    return plan


class Checker:
    """Moves each setting in turn, in a random direction."""

    def __init__(self, plan):
        def both_ways(given, direction, weights, start):
            _, push, _ = jax.linearize(lambda given: plan(given, start), given, has_aux=True)
            return push(direction), jax.linear_transpose(push, given)(weights)[0]

        self.plan, self.both_ways = jax.jit(plan), jax.jit(both_ways)

    def check(self, given, start=None, h=1e-5, rtol=1e-5):
        """Returns the names of the settings that moved the plan."""
        given = jax.tree.map(lambda value: np.asarray(value, float), given)
        (paths, leaves), tree = zip(*jax.tree.leaves_with_path(given)), jax.tree.structure(given)  # noqa: B905
        (values, status), rng, moved = self.plan(given, start), np.random.default_rng(0), set()
        assert status <= 1  # rounding may keep it from so fine a tolerance
        for index, (path, leaf) in enumerate(zip(paths, leaves, strict=True)):
            own = np.nan_to_num(leaf, posinf=0, neginf=0) * rng.uniform(0.5, 1, leaf.shape)
            direction = tree.unflatten(
                [own if i == index else np.zeros_like(v) for i, v in enumerate(leaves)]
            )
            ahead, behind = (
                self.plan(jax.tree.map(lambda v, d, s=s: v + s * d, given, direction), start)[0]
                for s in (h, -h)
            )
            expected, weights = (ahead - behind) / (2 * h), rng.normal(size=values.shape)
            forward, reverse = self.both_ways(given, direction, weights, start)
            name, size = (
                jax.tree_util.keystr(path, simple=True, separator="."),
                np.abs(expected).max(),
            )
            np.testing.assert_allclose(forward, expected, atol=rtol * (size + 0.01), err_msg=name)
            pulled = (jax.tree.leaves(reverse)[index] * own).sum()
            np.testing.assert_allclose(pulled, weights @ forward, 1e-6, 1e-8, err_msg=name)
            moved |= {name} if size > 1e-3 else set()
        return moved


def test_the_cartpole_with_bounds_active_and_inactive(built):
    checker = Checker(plan_of(built(**CONVERGED).as_jax()))
    free = {"x": np.array([0.1, 0.2, 0.1, -0.1]), "x_ref": np.array([0.3, 0, 0, 0]), "u_ref": 0.5}
    free |= {"Q": np.array([20.0, 20, 1, 1]), "R": 0.1, "Q_terminal": np.eye(4) + 0.5}
    bounds = {"u_min": -70.0, "u_max": 70.0, "x_min": np.full(4, -50.0)}
    assert checker.check(free | bounds) == {*free}
    bounds = {"u_min": -6.0, "u_max": 1.0, "x_min": np.array([-50, -50, -0.6, -50])}
    assert checker.check(free | bounds) == {*free, *bounds}


@pytest.mark.slow
def test_hard_and_soft_constraints_of_every_kind(built):
    artifact = built(general.ROBOT, **general.OPTIONS, **CONVERGED)
    moved, checker = set(), Checker(plan_of(artifact.as_jax(), steps=2))
    for seed in range(9):
        controller, case = artifact.load(), general.random_case(seed, bend=0.15)
        if seed % 3 == 0 or general.pose(controller, case).status != "ok":
            continue  # one side of an equality cannot move alone
        start, limits = controller.as_jax().init(), case["constraints"]
        given = {
            "x": case["x0"],
            "params": case["params"],
            **case["weights"],
            "weights": {name: case[name]["weight"] for name in ("reach", "effort")},
            "terminal_weights": {"reach": case["reach"]["terminal_weight"]},
            **{side: {name: limits[name][side] for name in limits} for side in ("lower", "upper")},
            "x_max": case["state"]["upper"],
        }
        moved |= checker.check(given, start)
    assert {"params.bend", "params.gain", "R_rate", "weights.reach", "upper.mixed"} <= moved


@pytest.mark.slow
def test_objectives_on_an_uneven_grid_with_a_delay(built):
    mpc = built(economic.ROBOT, **economic.OPTIONS, **economic.CONVERGED_AFTER_A_DELAY).as_jax()
    checker, moved = Checker(plan_of(mpc, steps=3)), set()
    for case in map(economic.random_case, range(4)):
        moved |= checker.check({"x": case["x0"], **economic.as_settings(case)})
    assert {"weights.profit", "weights.prize", "params.bend", "upper.power", "u_max"} <= moved


@pytest.mark.slow
def test_what_follows_a_reference_or_a_weight_moves_with_it(built, tmp_path):
    (tmp_path / "arm.xml").write_text(ARM)
    arm = Robot.from_file(tmp_path / "arm.xml", dt=0.02)
    mpc = built(arm, horizon=8, **CONVERGED).as_jax()
    given = {"x": np.array([0.5, -0.3, 0.1, 0.1]), "x_ref": GOAL, "Q": np.array([90.0, 50, 1, 1])}
    assert Checker(plan_of(mpc)).check(given) == {*given}


@pytest.mark.slow
def test_an_lqr_whose_operating_point_follows_the_reference(built):
    given = {"x": np.array([0.1, 0.2, 0, 0]), "x_ref": np.array([0.3, 0.1, 0.1, 0.1]), "R": 0.1}
    assert Checker(plan_of(built(template="LQR").as_jax())).check(given) == {*given}


def test_a_default_step_in_jaxs_float32_has_nearly_the_optimums_derivative(built):
    def slopes(mpc):
        limits = {"u_min": -6, "u_max": 1, "x_min": [-50, -50, -0.6, -50]}
        start = mpc.init(Q=[20, 20, 1, 1], R=0.1, **limits)
        plan = lambda x: mpc.step(mpc.step(start, x)[1], x)[0].plan.u
        return jax.jit(jax.jacfwd(plan))(jnp.array([0.1, 0.2, 0.1, -0.1]))

    exact = slopes(built(**CONVERGED).as_jax())
    with jax.enable_x64(False):
        rough = slopes(built().as_jax())
    assert rough.dtype == "float32"
    np.testing.assert_allclose(rough, exact, atol=0.01 * np.abs(exact).max())


def test_a_failed_step_gives_nan_and_harms_no_other(built):
    mpc = built(**CONVERGED).as_jax()
    starts = np.array([[0, 0.1, 0, 0], [0, np.nan, 0, 0], [5, 0.1, 0, 0]])

    def loss(R, x, masked):
        step = mpc.step(mpc.init(), x, R=R, x_max=[1, 9, 9, 9])[0]
        return jnp.where(masked & ~step.solved, 0, step.u[0]), step.status

    slope = jax.jit(jax.vmap(jax.grad(loss, has_aux=True), (None, 0, None)))
    slopes, statuses = slope(0.1, starts, False)
    assert [mpc.statuses[n] for n in statuses] == ["ok", "invalid_state", "infeasible"]
    assert abs(slopes[0]) > 1
    assert np.isnan(slopes[1:]).all()
    np.testing.assert_array_equal(slope(0.1, starts, True)[0], [slopes[0], 0, 0])


def test_there_is_no_second_derivative(built):
    mpc = built(**CONVERGED).as_jax()
    with pytest.raises(JaxilityError, match="no second ones"):
        jax.hessian(lambda x: mpc.step(mpc.init(), x)[0].u[0])(np.zeros(4))
