"""The filter, built alone for a tumbling body whose drag and one gyro's bias are unknown."""

import copy
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import chi2

import jaxility
from jaxility import Estimator, JaxilityError, Robot, Scenario
from jaxility.templates import with_estimation
from jaxpr_core import x64

from .in_cpp import statuses_in_cpp
from .kalman import Kalman, Turning, multiply, random_covariance, rk4

DT, RNG = 0.05, np.random.default_rng(0)
START = np.array([0.5, 0.5, -0.5, 0.5, 0.3, -0.2, 0.5, 0.4, 0])
P0 = random_covariance(RNG, [0.03] * 6 + [0.03, 0.02])
Q = np.diag([0, 0, 0, 1e-5, 1e-5, 1e-5, 0, 1e-8])
R = random_covariance(RNG, [0.01] * 4 + [0.02] * 2)
NOTHING = np.full(6, np.nan)


def rates(x, u, drag, xp=np):
    (w, i, j, k), spin = x[:4], x[4:7]
    turning = xp.array([[-i, -j, -k], [w, -k, j], [k, w, -i], [-j, i, w]]) @ spin / 2
    euler = np.array([0.5, -0.8, 0.4]) * xp.roll(spin, -1) * xp.roll(spin, -2)
    return xp.concatenate([turning, euler + u - drag * spin])


def sensors(z, gain=1, xp=np):
    return xp.concatenate([z[:4], xp.array([gain * z[4] + z[8], xp.sin(z[5])])])


advance = rk4(lambda z, u: np.append(rates(z, u, z[7]), [0, 0]), DT)


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    params = {"gain": 1, "bias": 0, "drag": 0.4}
    dynamics = lambda x, u, p: rates(x, u, p["drag"], jnp)
    robot = Robot("top", dynamics, nx=7, nu=3, dt=DT, params=params, quaternions=[0], substeps=1)
    estimator = Estimator(
        lambda x, p: sensors(jnp.hstack([x, p["drag"], p["bias"]]), p["gain"], jnp),
        noise=R,
        process_noise=Q,
        x0=START[:7],
        covariance=P0,
        params=["drag", "bias"],
    )
    out = tmp_path_factory.mktemp("top")
    return jaxility.build(robot, template="Estimator", estimator=estimator, out=out)


def values(estimate):
    return np.hstack([estimate.x, estimate.params["drag"], estimate.params["bias"]])


class Body:
    """The machine, with an estimator that has settled on it."""

    def __init__(self, artifact):
        self.z, self.estimator, self.rng = START, artifact.load(), np.random.default_rng(1)
        self.run(40)

    def sample(self, fault=lambda y: y):
        u = self.rng.normal(size=3)
        self.z = advance(self.z, u)
        y = sensors(self.z) + self.rng.multivariate_normal(np.zeros(6), R)
        return self.estimator.observe(fault(y), u=u)

    def run(self, count, fault=lambda y: y):
        return [self.sample(fault).status for _ in range(count)]

    @property
    def error(self):
        return np.abs(Turning.minus(values(self.estimator.estimate()), self.z))


def test_it_matches_numpy_with_entries_missing_and_either_sign_of_the_attitude(artifact):
    rng, ours, theirs = np.random.default_rng(2), artifact.load(), Kalman(START, P0, Q, R, Turning)
    z, u, worst = Turning.plus(START, rng.multivariate_normal(np.zeros(8), P0)), None, 0
    for k in range(300):
        gain = 1 + 0.2 * np.sin(k)
        y = sensors(z, gain) + rng.multivariate_normal(np.zeros(6), R)
        y[np.repeat(rng.random(3) < 0.4, [4, 1, 1])] = np.nan
        if k:
            theirs.predict(lambda z, u=u: advance(z, u))
        theirs.correct(lambda z, gain=gain: sensors(z, gain), y)
        y[:4] *= rng.choice([-1, 1])
        estimate = ours.observe(y, u=u, params={"gain": gain})
        scale = np.sqrt(np.outer(np.diag(theirs.P), np.diag(theirs.P)))
        gaps = values(estimate) - theirs.z, (estimate.covariance - theirs.P) / scale
        worst = max(worst, *(np.abs(gap).max() for gap in gaps))
        assert estimate.status == "ok"
        assert (np.isnan(estimate.innovation) == np.isnan(y)).all()
        z = advance(z, u := rng.normal(size=3))
    assert worst < 1e-9


def test_its_normalised_errors_are_consistent_over_a_thousand_runs(artifact):
    rng, runs, steps, mpc = np.random.default_rng(3), 1000, 30, artifact.as_jax()
    z = np.array([Turning.plus(START, e) for e in rng.multivariate_normal(np.zeros(8), P0, runs)])
    inputs = rng.normal(size=(steps, 3))
    noises = [rng.multivariate_normal(np.zeros(len(C)), C, (runs, steps)) for C in (R, Q)]

    def run(z, *noises):
        def sample(carry, given):
            (state, z, last), (u, v, w) = carry, given
            estimate, state = mpc.observe(state, sensors(z, xp=jnp) + v, u=last)
            following = jnp.append(artifact.robot.step(z[:7], u, {"drag": z[7]}), z[7:])
            return (state, following + jnp.append(0, w), u), (z, estimate)

        return jax.lax.scan(sample, (mpc.init(), z, np.zeros(3)), (inputs, *noises))[1]

    with x64(True):
        truth, estimates = jax.tree.map(np.asarray, jax.vmap(run)(z, *noises))
    found = np.dstack([estimates.x, estimates.params["drag"], estimates.params["bias"]])
    low, high = chi2.ppf([0.001, 0.999], 8 * runs) / runs
    for k in (0, 9, steps - 1):
        errors = np.array([*map(Turning.minus, truth[:, k], found[:, k])])
        weighed = np.linalg.solve(estimates.covariance[:, k], errors[..., None])[..., 0]
        mean = np.sum(errors * weighed, axis=1).mean()
        assert low < mean < high
    assert np.mean(estimates.innovation**2) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("wild", [3, -1e30, np.inf])
def test_an_outlier_is_reported_and_counts_as_not_measured(artifact, wild):
    body = Body(artifact)
    twin = copy.deepcopy(body)
    gated = body.sample(lambda y: np.where(np.arange(6) == 4, y + wild, y))
    missing = twin.sample(lambda y: np.where(np.arange(6) == 4, np.nan, y))
    assert (gated.status, missing.status) == ("outlier", "ok")
    assert gated.outliers.tolist() == [False] * 4 + [True, False]
    np.testing.assert_array_equal(values(gated), values(missing))
    np.testing.assert_array_equal(gated.covariance, missing.covariance)


@pytest.mark.parametrize("change", [[1.5, 0, 1, 0, 0, 0, 0, 0], [0, 0, 0, 3, 0, -2, 0, 0]])
def test_a_lasting_change_is_followed(artifact, change):
    body = Body(artifact)
    body.z = Turning.plus(body.z, np.array(change))
    statuses = body.run(60)
    assert statuses[:4] == ["outlier"] * 3 + ["recovering"]
    assert "diverged" not in statuses
    assert set(statuses[30:]) == {"ok"}
    assert body.error[:6].max() < 0.1


@pytest.mark.parametrize(
    "fault",
    [
        lambda y: y * 0,
        lambda y: y + 1e3,
        lambda y: y * 1e300,
        lambda y: y * np.inf,
        lambda y: y * np.nan,
        lambda y: np.tan(1e4 * y),
        lambda y: np.append(multiply(y[:4], np.array([0, 1, 0, 0])), -y[4:]),
    ],
)
@pytest.mark.parametrize("count", [5, 37, 300])
def test_no_run_of_bad_measurements_leaves_it_stuck(artifact, fault, count):
    body = Body(artifact)
    for _ in range(count):
        estimate = body.sample(fault)
        assert np.isfinite(values(estimate)).all()
        assert np.isfinite(estimate.covariance).all()
    assert set(body.run(300)[-100:]) == {"ok"}
    assert body.error[:6].max() < 0.1


@pytest.mark.parametrize("turn", [0.5, 1.5, 3])
@pytest.mark.parametrize("length", [1, 2])
def test_a_first_attitude_far_from_the_guess_is_taken_whole(artifact, turn, length):
    estimator, z = artifact.load(), START.copy()
    z[:4] = multiply(
        START[:4], np.append(np.cos(turn / 2), np.sin(turn / 2) * np.array([0.6, 0, 0.8]))
    )
    estimator.set_estimate(covariance=1)
    estimator.set_noise(noise=1e-6)
    found = values(estimator.observe(sensors(z) * np.repeat([length, 1], [4, 2])))
    assert np.abs(Turning.minus(found, z)[:3]).max() < 1e-3


def test_a_quaternion_of_zeros_and_a_masked_entry_are_not_measurements(artifact):
    body = Body(artifact)
    assert set(body.run(30, lambda y: y * np.repeat([0, 1], [4, 2]))) == {"outlier"}
    assert body.error[:3].max() < 0.3
    masked = Body(artifact).sample(lambda y: np.ma.masked_greater(y + 9 * np.eye(6)[4], 5))
    assert (masked.status, np.isnan(masked.innovation[4])) == ("ok", True)


def test_a_slow_sensors_trouble_shows_between_its_samples(artifact):
    body, rng, statuses = Body(artifact), np.random.default_rng(5), []
    for k in range(600):
        attitude = np.full(4, np.nan) if k % 10 else rng.normal(size=4)
        wrong = lambda y, q=attitude: np.append(q / np.linalg.norm(q), y[4:])
        statuses.append(body.sample(wrong).status)
    assert "ok" not in statuses
    assert body.run(200)[-1] == "ok"


@pytest.fixture(scope="module")
def cart(tmp_path_factory):
    """Far from its true mass, the slopes by that are next to zero."""
    dynamics = lambda x, u, p: jnp.array([x[1], u[0] / p["mass"] - x[0] - x[1]])
    robot = Robot("cart", dynamics, nx=2, nu=1, dt=DT, params={"mass": 1}, substeps=1)
    estimator = Estimator(
        lambda x: x[0], noise=1e-6, process_noise=[0, 1e-4, 1e-6], covariance=0.1, params=["mass"]
    )
    out = tmp_path_factory.mktemp("cart")
    return jaxility.build(robot, template="Estimator", estimator=estimator, out=out)


def weigh(estimator, fault):
    x, u, rng = np.zeros(2), None, np.random.default_rng(0)
    step = rk4(lambda x, u: np.array([x[1], u[0] / 1.3 - x[0] - x[1]]), DT)
    for k in range(700):
        yield estimator.observe(fault(k, x[:1] + 1e-3 * rng.normal(size=1)), u=u)
        x = step(x, u := 3 * rng.normal(size=1))


@pytest.mark.parametrize("gain", [-1, 0, 3, 100])
@pytest.mark.parametrize("count", [20, 37, 100])
def test_a_parameter_that_bad_measurements_moved_far_off_comes_home(cart, gain, count):
    *_, last = weigh(cart.load(), lambda k, y: gain * y if 40 <= k < 40 + count else y)
    assert last.status == "ok"
    assert last.params["mass"] == pytest.approx(1.3, abs=0.05)


def test_a_parameter_that_the_model_divides_by_keeps_its_sign(artifact, cart):
    assert cart.manifest.problem.estimator.lower == (None, None, 0.05)
    assert set(artifact.manifest.problem.estimator.lower) == {None}
    loaded = cart.load()
    loaded.set_estimate(covariance=[0.1, 0.1, 100])
    masses = [e.params["mass"] for e in weigh(loaded, lambda k, y: -y if k < 20 else y)]
    assert min(masses) == 0.05
    assert masses[-1] == pytest.approx(1.3, abs=0.05)


def test_by_default_a_parameter_is_in_doubt_by_its_own_size():
    dynamics = lambda x, u, p: jnp.array([x[1], u[0] / p["mass"] - 9.81 + p["wind"] * x[1]])
    robot = Robot(
        "hoist", dynamics, nx=2, nu=1, dt=DT, params={"mass": 1000, "wind": 0}, u_min=0, u_max=2e4
    )
    estimator = Estimator(
        lambda x: x[0], noise=1, process_noise=0, params=["mass", "wind"], disturbance="input"
    )
    problem = with_estimation(robot, jaxility.templates.tracking_mpc(robot), estimator)
    np.testing.assert_allclose(np.diag(problem.estimation.covariance) ** 0.5, [1, 1, 300, 1, 5000])


def test_one_jump_leaves_a_parameter_that_is_truly_far_off(cart):
    loaded = cart.load()
    loaded.set_estimate(covariance=[0.1, 0.1, 1e-4])
    estimates = [*weigh(loaded, lambda k, y: y + 0.1 * (k >= 600))]
    jump = next(e for e in estimates[600:] if e.status == "recovering")
    assert jump.params["mass"] == pytest.approx(1.3, abs=0.05)


def test_silence_ends_in_divergence_and_a_measurement_ends_that(artifact):
    body = Body(artifact)
    assert body.run(101, lambda y: NOTHING) == ["ok"] * 99 + ["diverged"] * 2
    assert body.run(20)[-1] == "ok"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: e.observe(np.zeros(5), u=[1, 1, 1]), r"y must have shape \(6,\)"),
        (lambda e: e.observe(NOTHING, u=[1, 1, np.nan]), "u must be finite"),
        (lambda e: e.observe(NOTHING, u=[1, 1, 1], params={"drag": 1}), "is estimated"),
        (lambda e: e.set_noise(noise=0), "noise must be positive definite"),
        (lambda e: e.set_noise(noise=1, process_noise=-1), "process_noise must be positive semi"),
        (lambda e: e.set_estimate(x=START[:7], covariance=np.ones((8, 8))), "positive definite"),
        (lambda e: e.set_estimate(covariance=np.ones(7)), "6 for x, 1 for drag, 1 for bias"),
        (lambda e: e.set_estimate(covariance={"x": 1}), "a block for each"),
        (lambda e: e.set_estimate(x=np.zeros(7)), "quaternion of zeros"),
        (lambda e: e.set_estimate(params={"gain": 1}), "unknown estimated parameter"),
        (lambda e: e.step(), "estimator alone"),
        (lambda e: e.set_weights(Q=1), "estimator alone"),
    ],
)
def test_an_error_changes_nothing(artifact, call, message):
    estimator = Body(artifact).estimator
    before = estimator._c.contents()
    with pytest.raises(JaxilityError, match=message):
        call(estimator)
    assert estimator._c.contents() == before


def test_c_refuses_what_is_no_covariance_and_changes_nothing(artifact):
    body = Body(artifact)
    twin, c = copy.deepcopy(body), body.estimator._c
    # Each pair of its variables is definite.
    indefinite = np.eye(8) * 1.6 - 0.6
    skew = np.eye(8) + np.eye(8, k=1) / 10
    for bad in (indefinite, skew, -np.eye(8), np.full((8, 8), np.nan), np.diag([np.inf] * 8)):
        assert c.attempt("set_estimate", START, None, bad) == "bad_argument"
        assert c.attempt("set_noise", np.eye(6), bad) == "bad_argument"
        assert c.attempt("set_noise", bad[:6, :6].copy(), np.eye(8)) == "bad_argument"
    assert c.attempt("set_estimate", None, None, np.ones((8, 8))) == "bad_argument"
    assert c.attempt("set_estimate", np.zeros(7), None, None) == "bad_argument"
    assert c.attempt("observe", None) == "bad_argument"
    np.testing.assert_array_equal(body.sample().covariance, twin.sample().covariance)
    np.testing.assert_array_equal(body.error, twin.error)


def test_settings_given_at_run_time_act_as_built_ones_and_outlast_a_reset(artifact):
    rng, ours = np.random.default_rng(4), Body(artifact).estimator
    z, low_rank = np.append(START[[1, 2, 3, 0]], [0, 0, 0, 0.7, 0]), rng.normal(size=(8, 2)) / 100
    P, process, noise = random_covariance(rng, [0.1] * 8), low_rank @ low_rank.T, np.eye(6) / 100
    ours.set_estimate(x=2 * z[:7], params={"drag": 0.7, "bias": 0}, covariance=P)
    ours.set_noise(noise=noise, process_noise=process)
    ours.reset()
    theirs = Kalman(z, P, process, noise, Turning)
    theirs.predict(lambda z: advance(z, np.zeros(3)))
    theirs.correct(sensors, y := sensors(z) + 0.05)
    ours.observe(NOTHING)
    np.testing.assert_allclose(values(estimate := ours.observe(y)), theirs.z, atol=1e-10)
    np.testing.assert_allclose(estimate.covariance, theirs.P, atol=1e-10)


@pytest.mark.slow
def test_alone_it_has_a_cpp_class(artifact, tmp_path):
    y = sensors(START) + np.outer([0, np.nan, 9, 0], np.eye(6)[4])
    assert statuses_in_cpp(artifact, START[:7], y, tmp_path) == ["ok", "ok", "outlier", "ok"]


def test_alone_it_goes_through_every_loop(artifact, tmp_path):
    inputs = np.sin(np.arange(120)[:, None] / [5, 7, 11])
    scenario = Scenario(START[:7], 120, u_ref=inputs, params={"drag": 0.48, "gain": 1.2}, noise=R)
    run = jaxility.simulate(artifact, scenario)
    assert run.ok
    np.testing.assert_array_equal(run.u, inputs)
    assert run.estimates[-1].params["drag"] == pytest.approx(0.48, abs=0.04)
    assert "estimate" in run.plot(tmp_path / "run.svg").read_text()
    assert jaxility.run_hil(artifact, scenario).difference < 1e-12
    assert jaxility.benchmark(artifact, scenario, repeats=1).median_us > 0

    def sample(key):
        silent = jax.random.bernoulli(key)
        return Scenario(START[:7], 110, noise=R, sensor=lambda k, y: jnp.where(silent, jnp.nan, y))

    report = jaxility.campaign(artifact, sample, runs=16)
    assert report.counts.keys() == {"ok", "diverged"}
    assert not jaxility.simulate(artifact, report.worst[0]).ok

    stored = jaxility.load(artifact.path)
    np.testing.assert_array_equal(
        stored.observe(run.y[0], params={"gain": 1.2}).x, run.estimates[0].x
    )
    assert not any("qp_" in name and name.endswith(".c") for name in artifact._files)
    subprocess.run([artifact.path / "bin/top_runner", "--cycles", "2"], check=True)
