"""Moving-horizon estimation, against the Kalman filter and against IPOPT."""

import casadi as ca
import jax.numpy as jnp
import numpy as np
import pytest

import jaxility
from jaxility import Estimator, Robot, Scenario

from .kalman import Kalman, random_covariance, rk4


def alone(robot, estimator, out, **settings):
    return jaxility.build(robot, template="Estimator", estimator=estimator, out=out, **settings)


def test_it_is_the_kalman_filter_on_a_linear_problem(tmp_path):
    rng = np.random.default_rng(0)
    A, B, C = np.eye(4) + rng.normal(size=(4, 4)) / 10, rng.normal(size=4), rng.normal(size=(3, 4))
    shove = rng.normal(size=(5, 2)) / 20
    P, Q, R = random_covariance(rng, [1] * 5), shove @ shove.T, random_covariance(rng, [0.1] * 3)
    dynamics = lambda x, u, p: p["decay"] * A @ x + B * u[0]
    measure = lambda x, p: C @ x + p["offset"]
    params = {"decay": 1, "offset": np.zeros(3)}
    robot = Robot("linear", dynamics, nx=4, nu=1, dt=0.1, discrete=True, params=params)
    estimator = Estimator(
        measure,
        noise=R,
        process_noise=Q,
        covariance=P,
        method="MHE",
        horizon=6,
        disturbance="input",
    )
    ours, theirs = alone(robot, estimator, tmp_path).load(), Kalman(np.zeros(5), P, Q, R)

    z, u, worst = rng.multivariate_normal(np.zeros(5), P), None, 0
    for _ in range(60):
        now = {"decay": rng.uniform(0.7, 1), "offset": rng.normal(size=3)}
        y = measure(z[:4], now) + rng.multivariate_normal(np.zeros(3), R)
        y[rng.random(3) < 0.3] = np.nan
        theirs.correct(lambda z, now=now: measure(z[:4], now), y)
        estimate = ours.observe(y, u=u, params=now)
        found = np.append(estimate.x, estimate.params["disturbance"])
        worst = max(worst, *np.abs(found - theirs.z), np.abs(estimate.covariance - theirs.P).max())
        assert estimate.status == "ok"
        assert estimate.iterations > 0
        u = rng.normal(size=1)
        step = lambda z, u=u, now=now: np.append(dynamics(z[:4], u + z[4:], now), z[4])
        theirs.predict(step)
        z = step(z) + shove @ rng.normal(size=2)
    assert worst < 1e-9


def reaction(x, u, xp=np):
    """Of a gas with itself. Only the pressure and a poor trace of the first are measured."""
    rows = [u[0] - 0.32 * x[0] ** 2, 0.16 * x[0] ** 2 - 0.3 * x[1]]
    return ca.vcat(rows) if xp is ca else xp.array(rows)


HORIZON, DEVIATIONS, HUBER = 8, np.array([0.1, 1.0]), 1.345
PROCESS, SENSORS = np.diag([0.03, 0.05]) ** 2, np.array([[1, 1], [1, 0]])
UPPER = np.array([np.inf, 0.5])


def ipopt(prior, ys, us):
    """The last state of the best fit. Huber's loss is a square and two slacks."""
    opti, step = ca.Opti(), rk4(lambda x, u: reaction(x, u, ca), 0.1)
    x = opti.variable(2, len(ys))
    over, under = opti.variable(2, len(ys)), opti.variable(2, len(ys))
    cost = ca.bilin(np.linalg.inv(prior.P), x[:, 0] - prior.z) / 2
    for k, y in enumerate(ys):
        residual = (y - SENSORS @ x[:, k]) / DEVIATIONS - over[:, k] + under[:, k]
        cost += ca.sumsqr(residual) / 2 + HUBER * ca.sum1(over[:, k] + under[:, k])
        if k:
            cost += ca.bilin(np.linalg.inv(PROCESS), x[:, k] - step(x[:, k - 1], us[k])) / 2
    opti.subject_to([ca.vec(x) >= 0, x[1, :] <= UPPER[1], ca.vec(over) >= 0, ca.vec(under) >= 0])
    opti.minimize(cost)
    settings = {"print_level": 0, "sb": "yes", "tol": 1e-12, "bound_relax_factor": 0}
    opti.solver("ipopt", {"print_time": False}, settings)
    return opti.solve().value(x).reshape(2, -1)


def test_it_is_ipopts_optimum_within_bounds_and_under_a_robust_loss(tmp_path):
    dynamics = lambda x, u: reaction(x, u, jnp)
    robot = Robot("gas", dynamics, nx=2, nu=1, dt=0.1, x_min=0, x_max=UPPER, substeps=1)
    estimator = Estimator(
        lambda x: SENSORS @ x,
        noise=DEVIATIONS**2,
        process_noise=PROCESS,
        x0=[0.1, 0.4],
        covariance=4,
        method="MHE",
        horizon=HORIZON,
        loss="huber",
        gate=np.inf,
        iterations=500,
        tolerance=1e-9,
    )
    ours, rng = alone(robot, estimator, tmp_path).load(), np.random.default_rng(0)
    step, x = rk4(reaction, 0.1), np.array([3.0, 0])
    priors, ys, us = [Kalman([0.1, 0.4], 4 * np.eye(2), None, None)], [], [np.zeros(1)]
    worst, at_bounds = 0, np.zeros(2)
    for k in range(45):
        ys.append(SENSORS @ x + DEVIATIONS * rng.normal(size=2) + [2 * (k % 7 == 3), 0])
        estimate = ours.observe(ys[-1], u=us[-1])
        assert estimate.status == "ok"
        first = max(k - HORIZON, 0)
        if k % 2:
            best = ipopt(priors[first], ys[first:], us[first:])
            worst = max(worst, *np.abs(estimate.x - best[:, -1]))
            at_bounds += (best < 1e-7).any(), (best[1] > UPPER[1] - 1e-7).any()
        us.append(np.array([-1.0 * (k > 20)]))
        priors.append(Kalman(estimate.x, estimate.covariance, PROCESS, None))
        priors[-1].predict(lambda x: step(x, us[-1]))
        x = step(x, us[-1]).clip(0, UPPER)
    assert at_bounds.min() >= 3
    assert worst < 1e-6

    for wild in (1e3, -1e3, 1e200, np.inf):
        for _ in range(12):
            estimate = ours.observe([wild, wild], u=[0])
            assert (estimate.x >= 0).all()
            assert (estimate.x <= UPPER).all()
        for _ in range(60):
            estimate = ours.observe([1.5, 1.1], u=[0.4])
        assert estimate.status == "ok"
        assert estimate.x.sum() == pytest.approx(1.5, abs=0.1)


@pytest.mark.slow
def test_an_attitude_is_fitted_in_float32_on_the_m4_through_outliers(tmp_path):
    from jaxility.robot import quaternions

    dynamics = lambda x, u: jnp.append(quaternions.rate(x[:4], x[4:]), u - x[4:] / 5)
    robot = Robot("top", dynamics, nx=7, nu=3, dt=0.05, quaternions=[0], substeps=1)
    estimator = Estimator(
        lambda x: quaternions.matrix(x[:4])[:2].ravel(),
        noise=1e-4,
        process_noise=[0, 0, 0, 1e-4, 1e-4, 1e-4],
        covariance=0.1,
        method="MHE",
        horizon=4,
        loss="cauchy",
        gate=np.inf,
        iterations=50,
    )
    artifact = alone(robot, estimator, tmp_path, target="cortex-m4")
    spikes = lambda k, y: y + 0.5 * (np.arange(6) == k % 18)
    inputs = np.sin(np.arange(80)[:, None] / [5, 7, 11])
    scenario = Scenario([0.9, 0.3, 0.3, 0.1, 1, 0, 0], 80, u_ref=inputs, noise=1e-4, sensor=spikes)
    result = jaxility.run_hil(artifact, scenario)
    assert result.passed, result.divergence
    run = result.simulation
    errors = [
        jaxility.attitude_error(e.x[:4], x[:4])
        for e, x in zip(run.estimates, run.x[:-1], strict=True)
    ]
    assert np.abs(errors[20:]).max() < 0.03
    assert {estimate.status for estimate in run.estimates} == {"ok"}
