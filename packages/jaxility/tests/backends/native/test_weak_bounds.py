"""Bounds that the inputs barely move: the speeds of carts that only weak springs drive."""

import casadi as ca
import numpy as np
import pytest
import scipy.linalg

from jaxility import Robot

HORIZON, DT, SOFT, L1, L2 = 120, 0.05, [6, 8], 20, 10
SPRINGS = 0.4 * (np.diag([1, 2, 2, 2, 1]) - np.eye(5, k=1) - np.eye(5, k=-1))
RATES = np.zeros((13, 13))
RATES[:10, :10] = np.block([[0 * SPRINGS, np.eye(5)], [-SPRINGS, -0.3 * np.eye(5)]])
RATES[[5, 7, 9], [10, 11, 12]] = 1, 0.8, 1.2
A, B = np.hsplit(scipy.linalg.expm(DT * RATES)[:10], [10])
CARTS = Robot("carts", lambda x, u: A @ x + B @ u, nx=10, nu=3, dt=DT, discrete=True)
CASES = [
    {
        "x": [-1.84713, -0.27596, 0.70928, 0.52216, 0.00195],
        "v": [-0.68765, -0.5968, -0.90709, -0.42454, -0.13952],
        "goal": [-5.8329, -7.96398, -7.34295, -2.72515, -4.39252],
        "Q": [61.0945, 1.03773, 411.197, 325.316, 7.05121, 0.13015, 20.064, 0.01042, 64.045, 71.08],
        "R": [0.06093, 0.00067, 0.01159],
        "force": [1.92537, 0.62257, 1.29327],
        "speed": [0.68765, 0.58049, 0.90709, 0.42425, 0.71823],
    },
    {
        "x": [3.89665, 3.29759, 3.55139, 3.33904, 3.96363],
        "v": [0.60081, 0.72679, 0.76937, 0.72142, 0.65712],
        "goal": [8.56018, 6.78447, 7.89503, 5.7082, 5.0818],
        "Q": [11.4683, 71.26, 909.427, 35.586, 0.23345, 1.7149, 0.35061, 0.05488, 18.9035, 7.2011],
        "R": [0.00021, 0.01104, 0.00012],
        "force": [1.32546, 0.56128, 0.92834],
        "speed": [0.60081, 0.59944, 0.76937, 0.65594, 0.65712],
    },
]


def by_ipopt(x, v, goal, Q, R, force, speed):
    opti = ca.Opti()
    X, U, passed = (opti.variable(*s) for s in ((10, HORIZON + 1), (3, HORIZON), (2, HORIZON)))
    errors = ca.DM(Q).T @ (X - np.append(goal, np.zeros(5))) ** 2
    running = ca.sum2(errors[:-1] + ca.DM(R).T @ U**2)
    opti.minimize((DT * running + errors[-1]) / 2 + ca.sum(L1 * passed + L2 / 2 * passed**2))
    opti.subject_to([X[:, 0] == [*x, *v], X[:, 1:] == A @ X[:, :-1] + B @ U, ca.vec(passed) >= 0])
    room = ca.MX(ca.repmat(ca.DM(speed), 1, HORIZON))
    room[np.subtract(SOFT, 5).tolist(), :] += passed
    for sign in (1, -1):
        opti.subject_to([ca.vec(sign * X[5:, 1:] - room) <= 0, ca.vec(sign * U - force) <= 0])
    settings = {"print_level": 0, "sb": "yes", "tol": 1e-10, "bound_relax_factor": 0}
    opti.solver("ipopt", {"print_time": False, "expand": True}, settings)
    return opti.solve().value(U[:, 0])


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_float32_does_not_take_a_stall_for_the_optimum(built, case):
    soft = np.isin(range(10), SOFT)
    penalties = {"x_l1": np.where(soft, L1, np.inf), "x_l2": L2 * soft}
    controller = built(CARTS, precision="float32", horizon=HORIZON, **penalties).load()
    controller.set_weights(Q=case["Q"], R=case["R"])
    force, box = np.array(case["force"]), np.append(np.full(5, np.inf), case["speed"])
    controller.set_bounds(u_min=-force, u_max=force, x_min=-box, x_max=box)
    step = controller.step([*case["x"], *case["v"]], x_ref=np.append(case["goal"], np.zeros(5)))
    assert step.status in ("ok", "max_iterations")
    np.testing.assert_allclose(step.u, by_ipopt(**case), atol=0.03)
