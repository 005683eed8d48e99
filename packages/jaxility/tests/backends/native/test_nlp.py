from functools import cache

import casadi as ca
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from jaxility.backends.native._specialisation import in_slots

from . import floors

HORIZON, DT, SUBSTEPS, GRAVITY, WEIGHTS = 10, 0.1, 2, 4.0, np.array([5.0, 0.5, 0.2])
SOLVED, INFEASIBLE = 0, 2


class Pendulum:
    def __init__(self, folder, precision, lanes, *, iterations, power):
        self.power, self.tolerance = power, 1e-5 if precision == "float64" else 1e-2
        bends = np.ones(-(-2 // lanes) * lanes + lanes)
        slots = [0, 1, len(bends) - lanes]
        nlp = dict.fromkeys(
            ["INDEFINITE", "WEIGHTS_BY_LANE", "DISCRETE", "LINEARISED", "SAFEGUARDED", "SCRATCH"], 0
        )
        nlp |= {"SHARED_PARAMETERS": 0}
        nlp |= dict.fromkeys(["NP", "MODEL_PARAMETERS", "NONLINEAR", "LOOPED_CHAIN"], 1)
        nlp |= {"MODEL_STATES": 2, "SAMPLE_TIME": DT, "SUBSTEPS": SUBSTEPS, "CHAIN_BLOCK": 3}
        nlp |= {"NON_UNIFORM": 0, "MOST_SUBSTEPS": SUBSTEPS, "SLOPES": 4}
        nlp |= {"EXACT_HESSIAN": 0, "STEP_CURVATURES": 0, "IMPLICIT": 0, "ALGEBRAIC": 0}
        nlp |= {"ITERATIONS": iterations, "SQP_TOLERANCE": self.tolerance / 100}
        nlp |= {"TRACKED_QUATERNIONS": 0, "tracked_quaternions": [0]}
        nlp |= {"OUTPUTS": 0, "OUTPUT_ENTRIES": 0, "SHIFTED": 0}
        nlp |= {"JACOBIAN_ENTRIES": 3, "AB_ENTRIES": 0, "jacobian_start": [0, 1, 3]}
        nlp |= {"jacobian_inputs": [1, 2], "jacobian_column": [1, 0, 2]}
        nlp |= {"TERMS": int(power), "CURVED": int(power), "WEIGHTS": 3, "HESSIAN_ENTRIES": 3}
        nlp |= {"hessian_places": in_slots(np.diag([1, 2, 3]) - 1, slots, len(bends))}
        nlp |= {"slope_places": in_slots(np.arange(6).reshape(2, 3), slots, len(bends))}
        nlp |= {"bends_costs": 0 * bends}
        nlp |= {"bends_dynamics": bends, "bends_rows": bends}
        rows = np.array([[0, 1, 1]])[: int(power)]
        sizes = {"HORIZON": HORIZON, "MAX_ACTIVE": 24, "STAGE_HESSIANS": int(power)}
        self.c = floors.Floor(
            folder,
            "nlp_driver.c",
            kernels=floors.kernels(precision, lanes, small=False),
            qp=floors.qp(np.ones((2, 3), int), rows, [2], lanes, **sizes),
            nlp=nlp,
        )

    def pose(self, goal, limits):
        self.c("pose", WEIGHTS, limits, goal, GRAVITY)

    def replan(self, x):
        self.u, self.multipliers, info = np.empty(HORIZON), np.zeros((HORIZON, 2)), np.empty(3)
        status = self.c("replan", x, self.u, self.multipliers, info)
        self.iterations, self.restarted, self.usable = info
        return status


@pytest.fixture(scope="module", params=[("float64", 4, True), ("float32", 1, False)], ids=str)
def sqp(request, tmp_path_factory):
    precision, lanes, power = request.param
    return Pendulum(tmp_path_factory.mktemp("c"), precision, lanes, iterations=200, power=power)


@pytest.fixture(scope="module")
def real_time(tmp_path_factory):
    return Pendulum(tmp_path_factory.mktemp("c"), "float64", 2, iterations=1, power=False)


@cache
def ipopt():
    """By single shooting, on CasADi's own Runge-Kutta."""
    x, u = ca.SX.sym("x", 2), ca.SX.sym("u")
    rate = ca.Function("rate", [x, u], [ca.vertcat(x[1], u - GRAVITY * ca.sin(x[0]))])
    advance = ca.simpleRK(rate, SUBSTEPS).expand()
    inputs, given = ca.SX.sym("inputs", HORIZON), ca.SX.sym("given", 3)
    x, cost, rows = given[:2], 0, []
    for u in ca.vertsplit(inputs):
        power, x = x[1] * u, advance(x, u, DT)
        cost += ca.dot(WEIGHTS, ca.vertcat(x[0] - given[2], x[1], u) ** 2) / 2
        rows += [x, u, power]
    problem = {"x": inputs, "p": given, "f": cost, "g": ca.vertcat(*rows)}
    settings = {"print_level": 0, "sb": "yes", "tol": 1e-11, "bound_relax_factor": 0}
    return ca.nlpsol("ipopt", "ipopt", problem, {"ipopt": settings, "print_time": False})


def random_problem(seed, *, power):
    """A start, a goal and limits, with IPOPT's inputs and its multipliers of torque and power."""
    rng = np.random.default_rng(seed)
    x0, goal = rng.uniform(-0.5, 0.5, 2), rng.choice([-1, 1]) * rng.uniform(0.8, 1.6)
    limits = [
        np.inf,
        rng.uniform(1, 2),
        rng.uniform(2.5, 4),
        rng.uniform(0.5, 2) if power else np.inf,
    ]
    found = ipopt()(p=[*x0, goal], lbg=-np.tile(limits, HORIZON), ubg=np.tile(limits, HORIZON))
    assert ipopt().stats()["success"]
    return x0, goal, limits, found["x"].full()[:, 0], found["lam_g"].full().reshape(-1, 4)[:, 2:]


def test_the_integrator_and_its_sensitivities_follow_scipy(sqp):
    def flow(z):
        rate = lambda t, x: [x[1], z[2] - GRAVITY * np.sin(x[0])]
        return solve_ivp(rate, (0, DT), z[:2], "DOP853", rtol=1e-12, atol=1e-12).y[:, -1]

    sqp.pose(0.0, np.full(4, np.inf))
    for z in np.random.default_rng(0).uniform(-2, 2, (10, 3)):
        sqp.c("predict", z, found := np.empty((2, 4)))
        slopes = [(flow(z + h) - flow(z - h)) / 2e-5 for h in 1e-5 * np.eye(3)]
        np.testing.assert_allclose(found, np.column_stack([flow(z), *slopes]), atol=3e-6, rtol=0)


def test_sqp_reaches_ipopts_optimum_and_multipliers(sqp):
    pressed = np.zeros(2)
    for seed in range(20):
        x0, goal, limits, u, multipliers = random_problem(seed, power=sqp.power)
        sqp.pose(goal, limits)
        assert sqp.replan(x0) == SOLVED
        assert sqp.iterations > 2
        np.testing.assert_allclose(sqp.u, u, atol=sqp.tolerance)
        np.testing.assert_allclose(sqp.multipliers, multipliers, atol=sqp.tolerance)
        pressed += (np.abs(multipliers) > 0.01).any(axis=0)
    assert pressed[: 1 + sqp.power].min() >= 8


def test_a_speed_that_cannot_be_braked_in_time_is_infeasible(sqp):
    sqp.pose(0.0, [np.inf, 1, 1, np.inf])
    assert sqp.replan([0, 3]) == INFEASIBLE
    assert sqp.usable
    assert sqp.u[0] == pytest.approx(-1, abs=sqp.tolerance)


def test_real_time_iterations_at_one_state_converge(real_time):
    for seed in range(10):
        x0, goal, limits, u, _ = random_problem(seed, power=False)
        real_time.pose(goal, limits)
        for _ in range(40):
            status = real_time.replan(x0)
        assert (status, real_time.iterations, real_time.restarted) == (SOLVED, 1, False)
        np.testing.assert_allclose(real_time.u, u, atol=1e-6)


def test_a_plan_for_another_state_is_thrown_away(real_time):
    real_time.pose(1.0, [np.inf, np.inf, 3, np.inf])
    real_time.replan([0.1, 0])
    fresh = real_time.u
    real_time.replan([1e6, 0])
    assert real_time.replan([0.1, 0]) == SOLVED
    assert real_time.restarted
    np.testing.assert_array_equal(real_time.u, fresh)
