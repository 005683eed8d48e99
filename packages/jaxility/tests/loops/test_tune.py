"""`tune`, against `simulate` on a build of the options that it returns."""

import json
import tomllib

import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxility import Cost, JaxilityError, Robot, Scenario, simulate, tune
from jaxility.cli import main

CART = Robot(
    "cart",
    lambda x, u, p: jnp.array([x[1], u[0] + p["slope"]]),
    nx=2,
    nu=1,
    dt=0.1,
    params={"slope": 0.0},
    u_min=-3,
    u_max=3,
)
SPEED = Cost(lambda x, u: x[1], 2)
OPTIONS = {"horizon": 5, "q": [[1, 0.5], [0.5, 1]], "costs": {"speed": SPEED}}


def test_a_build_of_the_options_has_the_loss_that_was_promised(built):
    plant = lambda x, u: CART.step(x, u, {"slope": 0.8})
    scenarios = [
        Scenario([x, 0], 30, plant=plant, noise=1e-4, seed=n) for n, x in enumerate([1, -2])
    ]
    loss = lambda run: ((run.x[:-1] - run.x_ref)[:, 0] ** 2).mean() + 0.01 * (run.u**2).mean()
    lines, first = [], built(CART, **OPTIONS)
    result = tune(first, scenarios, loss, ["Q", "R", "speed", "slope"], progress=lines.append)
    second = built(CART, **result.options)
    before, after = (np.mean([loss(simulate(a, s)) for s in scenarios]) for a in (first, second))
    assert (result.loss_before, result.loss_after) == pytest.approx((before, after), rel=1e-6)
    assert after < before / 2
    assert np.linalg.eigvalsh(result.options["Q"]).min() > 0
    assert result.options["param_values"]["slope"] > 0.2
    assert len(lines) == 10


def test_an_optimiser_that_climbs_leaves_the_options_as_they_were(built):
    artifact, scenario = built(CART, **OPTIONS), Scenario([1, 0], 20)
    result = tune(artifact, scenario, iterations=4, optimizer=optax.scale(0.5), progress=None)
    assert max(result.losses) > result.loss_before == result.loss_after
    assert result.loss_before == pytest.approx(simulate(artifact, scenario).cost)
    assert (result.options, result.changes) == (OPTIONS, {})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"over": ["sped"]}, "Did you mean 'speed'"),
        ({"over": []}, "over must name what to tune"),
        ({"scenarios": []}, "at least one scenario"),
        ({"scenarios": Scenario([1, 0], 3, plant="mujoco")}, "runs outside JAX"),
        ({"scenarios": Scenario([1, 0], 3, params={"slope": 1}), "over": "slope"}, "sets the"),
        ({"loss": lambda run: run.u}, "one number"),
        ({"loss": lambda run: np.asarray(run.u).sum()}, "that JAX can trace"),
    ],
)
def test_bad_arguments(built, given, message):
    with pytest.raises(JaxilityError, match=message):
        tune(built(CART, **OPTIONS), **{"scenarios": Scenario([1, 0], 3)} | given)


@pytest.mark.slow
def test_the_command_writes_options_that_simulate_takes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.toml").write_text("r = 50\n[scenario]\nx0 = [1, 0.1, 0, 0]\nsteps = 40\n")
    (tmp_path / "a.py").write_text("loss = lambda run: (run.x[:, 0] ** 2).sum()")
    line = ["tune", "cartpole", "--options", "a.toml", "--loss", "a.py:loss", "--json"]
    assert main([*line, "--write", "a.toml"]) == 1
    assert "tune did not write it" in capsys.readouterr().err
    assert main([*line, "--iterations", "15"]) == 0
    tuned = json.loads(capsys.readouterr().out)
    assert tomllib.loads((tmp_path / "tuned.toml").read_text()).keys() == {"Q", "R", "scenario"}
    assert main(["simulate", "cartpole", "--options", "tuned.toml", "--json"]) == 0
    positions = np.array(json.loads(capsys.readouterr().out)["x"])[:, 0]
    assert tuned["loss_before"] > tuned["loss_after"] == pytest.approx(positions @ positions)
