"""Campaigns, against `simulate` on each run's scenario."""

import json
import socket
import subprocess
import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import binomtest

from jaxility import JaxilityError, ModelWarning, Scenario, campaign, simulate, zoo
from jaxility.cli import main

from ..backends.native import economic_problems as economic

STEP = jax.jit(zoo.cartpole().step)


def sample(key):
    """Some of its plants are too weak to hold, and some pushes too hard."""
    angle, strength, push = jax.random.uniform(key, (3,), minval=-1)
    return Scenario(
        jnp.array([0, 0.4 * angle, 0, 0]),
        60,
        x_ref=np.outer(np.arange(70) > 30, [0.3, 0, 0, 0]),
        preview=True,
        plant=lambda x, u: STEP(x, u * jnp.where(strength > -0.7, 1 + strength / 5, -0.01)),
        pushes={10: jnp.array([0, 0, push, 0])},
        noise=1e-6,
    )


@pytest.fixture(scope="module")
def report(built):
    return campaign(built(template="LQR"), sample, runs=70, seed=1)


def assert_replays(artifact, report, runs):
    for run in runs:
        alone = simulate(artifact, report.scenario(run))
        assert alone.ok == (report.outcome[run] == "ok")
        if alone.ok:
            assert report.cost[run] == pytest.approx(alone.cost, rel=1e-7)
            assert report.violation[run] == pytest.approx(alone.violation, abs=1e-8)


def test_each_run_is_what_simulate_makes_of_its_scenario(built, report):
    assert 3 < report.failures < 30
    assert_replays(built(template="LQR"), report, [*range(0, 70, 4), *report.worst_runs])
    assert not any(simulate(built(template="LQR"), scenario).ok for scenario in report.worst[:2])
    assert len(set(report.cost[~report.failed])) == 70 - report.failures


def test_the_interval_is_the_exact_binomial_one(report):
    for outcome in (report.outcome, ("ok",) * 9, ("fell",) * 9):
        some = replace(report, outcome=outcome)
        expected = binomtest(some.failures, some.runs).proportion_ci()
        assert some.interval == pytest.approx(expected)


def test_the_plot(report, tmp_path):
    assert f"{report.failures} of 70 runs failed" in report.plot(tmp_path / "a.svg").read_text()


def test_a_plant_that_jax_cannot_trace_gives_the_same_runs(built, report):
    def in_numpy(key):
        scenario = sample(key)
        return replace(scenario, plant=lambda x, u: scenario.plant(np.array(x), u))

    with pytest.warns(ModelWarning, match="runs in Python"):
        slow = campaign(built(template="LQR"), in_numpy, runs=12, seed=1)
    assert slow.outcome == report.outcome[:12]
    np.testing.assert_allclose(slow.cost[~slow.failed], report.cost[:12][~slow.failed], rtol=1e-7)
    np.testing.assert_array_equal(
        slow.qp_iterations[~slow.failed], report.qp_iterations[:12][~slow.failed]
    )


def test_a_slow_drift_and_a_test_of_ones_own_fail_a_run(built):
    def drifting(key):
        growth = jax.random.uniform(key, minval=0.95, maxval=1.05)
        return Scenario([0.01, 0, 0, 0], 80, plant=lambda x, u: growth * x)

    found = campaign(built(), drifting, runs=16, failed=lambda x, u: x[0] < 1e-3)
    runs = [simulate(built(), found.scenario(run)) for run in range(16)]
    expected = [
        "runs_away" if r.runs_away else "failed" if r.x[-1, 0] < 1e-3 else "ok" for r in runs
    ]
    assert list(found.outcome) == expected
    assert len(found.counts) == 3


@pytest.mark.slow
def test_a_delay_a_rate_cost_constraints_and_changing_parameters(built):
    artifact = built(economic.ROBOT, **economic.OPTIONS, **economic.CONVERGED_AFTER_A_DELAY)

    def varied(key):
        bend = jax.random.uniform(key, (25,), minval=0.5)
        return Scenario(
            [0.1, 1.2, 0], 25, params={"bend": bend}, u_ref=[0.1, 0], process_noise=1e-4
        )

    found = campaign(artifact, varied, runs=4)
    assert found.violation.min() > 0.1
    for run in range(4):
        alone = simulate(artifact, found.scenario(run))
        assert (found.failed[run], found.cost[run]) == (not alone.ok, pytest.approx(alone.cost))
        assert found.violation[run] == pytest.approx(alone.violation)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"sample": lambda key: None}, "must return a jaxility.Scenario"),
        ({"sample": lambda key: Scenario([0, 0], 5)}, "x0 must have shape"),
        ({"sample": lambda key: Scenario(np.random.default_rng().random(4), 5)}, "for one key"),
        ({"runs": 0}, "runs must be a whole number"),
        ({"failed": 3}, "failed must be a function"),
    ],
)
def test_bad_arguments(built, given, message):
    with pytest.raises(JaxilityError, match=message):
        campaign(built(), **{"sample": sample} | given)


ROBOT = """
import jax.numpy as jnp, jaxility
cart = jaxility.Robot(
    "cart", lambda x, u, p: jnp.array([x[1], u[0] / p["mass"]]), nx=2, nu=1, dt=0.1,
    params={"mass": 1.0}, x_max=[1, 9], u_min=-1, u_max=1,
)
"""
OPTIONS = """
horizon = 6
scenario = { x0 = [0.3, 0.6], steps = 20, noise = 1e-6 }
campaign = { x0 = [0.4, 0.3], plant = { mass = 0.3 } }
"""


@pytest.mark.slow
def test_the_command_on_two_processes_and_on_one(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cart.py").write_text(ROBOT)
    (tmp_path / "o.toml").write_text(OPTIONS)
    line = "campaign cart.py:cart --options o.toml --runs 300 --json".split()  # noqa: SIM905
    assert main(line) == 1
    alone = json.loads(capsys.readouterr().out)
    assert 0 < alone["failures"] < 150
    assert main([*line, "--replay", str(alone["worst_runs"][0])]) == 1
    assert json.loads(capsys.readouterr().out)["cost"] > alone["cost"]["median"]

    with socket.create_server(("127.0.0.1", 0)) as free:
        line += ["--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--processes", "2"]
    command = [sys.executable, "-m", "jaxility", *line, "--allow", "0.5", "--process"]
    both = [subprocess.Popen([*command, n], stdout=subprocess.PIPE) for n in "01"]
    try:
        answers = [json.loads(each.communicate(timeout=300)[0]) for each in both]
    finally:
        for each in both:
            each.kill()
    del alone["error"]
    assert answers == [alone | {"ok": True}] * 2


def test_a_constant_seed_still_gives_each_run_its_own_noise(built):
    noisy = lambda key: Scenario(np.zeros(4), 5, noise=1e-4, seed=1)
    assert len(set(campaign(built(template="LQR"), noisy, runs=8).cost)) == 8


@pytest.mark.filterwarnings("ignore:the campaign runs in Python")
def test_a_test_of_failure_must_say_true_or_false(built):
    with pytest.raises(JaxilityError, match="true or false"):
        campaign(built(template="LQR"), sample, runs=2, failed=lambda x, u: x[0] - 100)
