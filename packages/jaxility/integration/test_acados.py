"""The acados back end against the native one. `nox -s acados` runs these on 0.2.2; for your own
installation, run this file with pytest."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxility
from jaxility import JaxilityError
from jaxility._loops import _race
from jaxility.backends.acados._installation import find_acados
from jaxility.cli import main

from ..tests.backends.native import economic_problems as economic
from ..tests.backends.native.test_curved_constraints import CURVED, POINT
from ..tests.backends.native.test_dynamics import GRID, constrained, hop, in_jax, robot as swinging
from ..tests.backends.native.test_general_problems import OPTIONS, ROBOT
from ..tests.pipeline import test_learned as learned

TRACKING = [name for name in jaxility.zoo.names() if name not in ("racecar", "reactor")]


def both(built, *arguments, **options):
    """With one iteration a step, unless told otherwise, since each checks its steps its own way."""
    options = {"iterations": 1} | options
    return [built(*arguments, backend=backend, **options) for backend in ("native", "acados")]


@pytest.mark.parametrize(
    ("robot", "template"),
    [*((name, None) for name in TRACKING), ("cartpole", "LQR"), ("arm6", "WBC")],
)
def test_both_back_ends_agree(built, robot, template):
    if find_acados().legacy and robot in ("arm6", "quadruped"):
        pytest.skip("needs acados 0.6")
    ours, theirs = map(jaxility.simulate, both(built, robot, template=template))
    assert set(theirs.status) == {"ok"}
    np.testing.assert_allclose(theirs.u, ours.u, atol=1e-4 * np.ptp(ours.u))


@pytest.mark.parametrize("case", ["plain", "cost", "radau"])
def test_learned_models_agree_as_their_weights_change(built, case):
    if find_acados().legacy and case != "plain":
        pytest.skip("acados 0.2.2 takes minutes to compile these")
    robot = learned.frozen(learned.NET, integrator="radau") if case == "radau" else learned.ROBOT
    scenario = jaxility.Scenario(learned.X, 10, params={"net": learned.OTHER})
    critic = jaxility.Cost(lambda x, u: learned.value(x, u, {"critic": learned.OTHER}))
    artifacts = both(built, robot, horizon=8, costs={"critic": critic} if case == "cost" else {})
    ours, theirs = (jaxility.simulate(artifact, scenario) for artifact in artifacts)
    assert set(theirs.status) == {"ok"}
    np.testing.assert_allclose(theirs.u[-1], ours.u[-1], atol=1e-3 * np.ptp(ours.u))


INTEGRATED = {
    "euler": (lambda: swinging(integrator="euler", substeps=2), {}),
    "radau": (lambda: swinging(integrator="radau", substeps=2), {}),
    "gauss on a grid": (lambda: swinging(integrator="gauss"), {"time_steps": GRID}),
    "dae on a grid": (
        lambda: constrained(z_guess=[0.1], integrator="radau"),
        {"time_steps": GRID, "R_rate": 0.01},
    ),
    "rk4 on a grid": (swinging, {"time_steps": GRID, "R_rate": 0.01}),
    "lqr on a grid": (swinging, {"time_steps": GRID, "template": "LQR"}),
    "discrete on a grid": (lambda: swinging(hop, discrete=True), {"time_steps": GRID[1:5]}),
}


@pytest.mark.parametrize("case", INTEGRATED)
def test_a_plan_follows_each_stages_own_integration(built, case):
    make, options = INTEGRATED[case]
    artifact = built(make(), backend="acados", iterations=1, R=100, **options)
    controller, problem = artifact.load(), artifact._built.problem
    assert {controller.step([0.05, -0.1, 0.1]).status for _ in range(10)} == {"ok"}
    plan, linear = controller.plan(), problem.operating_point is not None
    for k, z in enumerate(np.hstack([plan.x[:-1], plan.u])):
        with jax.enable_x64():
            stage = in_jax(problem, k)
            expected = jax.jit(jax.jacfwd(stage))(0 * z) @ z if linear else jax.jit(stage)(z)
            np.testing.assert_allclose(plan.x[k + 1], expected[:3], atol=1e-7)


def test_radau_keeps_the_last_input_for_the_cost_of_its_rate(built):
    scenario = jaxility.Scenario([0.2, -0.1, 0.1], 20)
    artifacts = both(built, constrained(substeps=2), R=0.1, R_rate=0.01)
    ours, theirs = (jaxility.simulate(artifact, scenario) for artifact in artifacts)
    np.testing.assert_allclose(theirs.u, ours.u, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "feature"), [({"R_rate": 1}, "R_rate"), ({"template": "LQR"}, "LQR")]
)
def test_what_acados_lacks_with_its_irk_is_refused(built, options, feature):
    with pytest.raises(JaxilityError, match=f"has no {feature} with .* integrator"):
        built(swinging(integrator="gauss"), backend="acados", **options)


def test_the_guard_falls_back_on_acados_as_it_runs_alone(built, tmp_path):
    gain = np.array([12.0, -90, 14, -22])
    options = {"constraints": {"speed": jaxility.Constraint(lambda x, u: x[2], upper=9)}}
    artifact = jaxility.build(
        "cartpole",
        backend="acados",
        template_options=options,
        policy=lambda x, x_ref: gain @ (x - x_ref),
        composition=jaxility.Composition(inputs=["x", "x_ref"], max_deviation=25, hysteresis=0),
        out=tmp_path / "composed",
    )
    result, plain = jaxility.run_hil(artifact), built(backend="acados", **options).load()
    run = result.simulation
    assert result.passed
    assert set(run.reason) == {"accepted", "deviation"}
    for x, x_ref, u, path in zip(run.x, run.x_ref, run.u, run.path, strict=False):
        own, action = plain.step(x, x_ref=x_ref).u, gain @ (x - x_ref)
        assert path == ("policy" if abs(action - own) <= 25 else "controller")
        np.testing.assert_allclose(u, action if path == "policy" else own, atol=1e-4)


def test_every_kind_of_term_and_setter_agrees(built):
    constraints = {
        name: jaxility.Constraint(c.function, lower=-0.3, upper=0.3, terminal=c.terminal, **soft)
        for (name, c), soft in zip(
            OPTIONS["constraints"].items(), [{"l1": 2}, {}, {"l2": 9}], strict=True
        )
    }
    options = OPTIONS | {
        "constraints": constraints,
        "x_max": [0.4, np.inf, 1],
        "x_l1": 3,
        "x_l2": 1,
    }
    plans = []
    for artifact in both(built, ROBOT, **options):
        controller = artifact.load()
        controller.set_weights(Q=[1, 2, 3], R=0.1, Q_terminal=2, R_rate=0.01)
        controller.set_cost("reach", weight=[[9, 1], [1, 5]], terminal_weight=3)
        controller.set_constraint("mixed", lower=[-0.5, -np.inf])
        controller.set_constraint("ball", l1=1, l2=4)
        controller.set_bounds(u_max=[0.25, 1], x_l1=2)
        params = {"reach": [2, -1], "gain": np.linspace(0.5, 1.5, 10)}
        for x in ([0.5, 0, 0], [0.45, 0.1, 0]):
            assert controller.step(x, x_ref=[0.1, 0, 0], params=params).status == "ok"
        plans.append(controller.plan())
    ours, theirs = plans
    assert ours.violation > 0.01
    np.testing.assert_allclose(theirs.u, ours.u, atol=1e-4)
    np.testing.assert_allclose(theirs.constraints["mixed"], ours.constraints["mixed"], atol=1e-4)
    np.testing.assert_allclose(
        [theirs.cost, theirs.violation], [ours.cost, ours.violation], rtol=1e-4
    )
    with pytest.raises(JaxilityError, match="fixes at build time"):
        controller.set_constraint("mixed", l1=1)


@pytest.mark.parametrize("hessian", ["exact", "gauss-newton"])
def test_objectives_and_settings_by_stage_reach_ipopts_optimum(built, hessian):
    options = economic.OPTIONS | {"hessian": hessian, "iterations": 500}
    controller = built(economic.ROBOT, backend="acados", **options).load()
    for seed in range(4):
        case = economic.random_case(seed)
        assert economic.pose(controller, case).status == "ok"
        plan = controller.plan()
        u, cost, multipliers = economic.ipopt(case, plan)
        np.testing.assert_allclose(plan.u, u, atol=1e-4)
        assert (plan.cost, plan.residual) == pytest.approx((cost, 0), abs=1e-5)
        for name, expected in multipliers.items():
            np.testing.assert_allclose(plan.multipliers[name], expected, atol=1e-4, err_msg=name)


def test_a_delay_a_guess_and_the_gain_agree(built):
    results = []
    for artifact in both(built, delay=2, u_max=np.linspace(60, 80, 20)):
        controller = artifact.load()
        controller.set_plan(u=np.sin(np.arange(20.0))[:, None] / 100)
        inputs = [controller.step([0, angle, 0, 0]).u for angle in (0.01, 0.02, 0.01)]
        results.append([inputs, controller.gain(), controller.plan().multipliers["dynamics"]])
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(theirs, ours, atol=1e-4 * np.abs(ours).max())


@pytest.mark.parametrize(
    ("options", "budget"), [({}, {"iterations": 2}), ({"iterations": 1}, {"qp_iterations": 2})]
)
def test_a_budget_stops_a_step(built, options, budget):
    controller = built(backend="acados", **options).load()
    controller.set_budget(**budget)
    step, plan = controller.step([0, 0.5, 0, 0]), controller.plan()
    assert (step.status, abs(step.u[0]) <= 80) == ("max_iterations", True)
    assert (plan.sqp_iterations if "iterations" in budget else plan.qp_iterations) == 2


def test_by_default_acados_iterates_and_keeps_the_pole(built):
    run = jaxility.simulate(built(backend="acados"), jaxility.Scenario([0, 0.7, 0, 0], 100))
    assert run.ok
    np.testing.assert_allclose(run.x[-1], 0, atol=1e-2)


def test_settings_follow_alike(built):
    if find_acados().legacy:
        pytest.skip("needs acados 0.6")
    arm, plans = jaxility.Robot.from_file(Path(__file__).parents[1] / "tests/robot/arm.urdf"), []
    for artifact in both(built, arm):
        controller = artifact.load()
        controller.set_weights(Q=30)
        controller.step([0.5, 0.3, 0, 0, 0, 0], x_ref=[0.6, 0.4, 0, 0, 0, 0])
        plans.append(controller.plan().u)
    np.testing.assert_allclose(*plans, atol=1e-4)


def test_the_quadrotor_takes_either_sign_alike(built):
    hover = np.eye(13)[3]
    scenario = jaxility.Scenario(-hover, 30, x_ref=hover + np.eye(13)[0])
    ours, theirs = (jaxility.simulate(a, scenario) for a in both(built, "quadrotor"))
    np.testing.assert_allclose(theirs.u, ours.u, atol=1e-3)


def test_sqp_converges_to_the_same_plan(built):
    ours, theirs = (a.load().step([0, 0.1, 0, 0]) for a in both(built, iterations=100))
    assert theirs.status == "ok"
    np.testing.assert_allclose(theirs.u, ours.u, atol=1e-3)


def test_a_curved_limit_is_reported_alike(built):
    statuses = [
        [controller.step(np.zeros(2), x_ref=[0, 3]).status for _ in range(8)]
        for controller in (a.load() for a in both(built, POINT, **CURVED))
    ]
    assert statuses[0] == statuses[1]
    assert set(statuses[1]) == {"violated", "ok"}


@pytest.mark.parametrize("scale", [1e-8, 1e5])
def test_the_scale_of_the_cost_makes_no_difference(built, scale):
    inputs = []
    for artifact in both(built):
        controller, Q = artifact.load(), scale * np.array([2000, 2000, 0.02, 0.02])
        controller.set_weights(Q=Q, Q_terminal=Q, R=scale * 0.02)
        controller.set_bounds(u_min=-20)
        steps = [controller.step([0, angle, 0, 0]) for angle in (0.1, 0.05, -0.1)]
        assert {step.status for step in steps} == {"ok"}
        inputs.append([controller.plan().u, *(step.u[None] for step in steps)])
    np.testing.assert_allclose(*map(np.vstack, inputs), atol=1e-3)


def test_what_acados_prints_stays_out_of_the_json(tmp_path):
    (tmp_path / "o.toml").write_text("x_max = 1\n[scenario]\nx0 = [0, 0, 50, 0]\nsteps = 3")
    command = ["simulate", "cartpole", "--backend", "acados", "--options", "o.toml", "--json"]
    done = subprocess.run(
        [sys.executable, "-m", "jaxility", *command], cwd=tmp_path, capture_output=True
    )
    assert "qp_failed" in json.loads(done.stdout)["status"]


def test_failures_give_a_status_and_a_safe_input(built):
    controller = built(backend="acados").load()
    for x, statuses in (
        ([np.nan] * 4, {"invalid_state"}),
        ([1e200] * 4, {"diverged", "qp_failed"}),
    ):
        step = controller.step(x)
        assert step.status in statuses
        assert abs(step.u[0]) <= 80
        assert controller.step([0, 0.1, 0, 0]).status == "ok"


def test_the_build_is_signed_reproducible_and_stands_alone(built, tmp_path, monkeypatch):
    artifact = built(backend="acados")
    again = jaxility.build("cartpole", backend="acados", out=tmp_path / "again")
    assert again.manifest == artifact.manifest
    assert "lib/libacados.so" in [
        file.name for file in artifact.manifest.target.dependency.libraries
    ]

    monkeypatch.delenv("ACADOS_SOURCE_DIR")
    jaxility.verify(again.path, rebuild=True)
    assert jaxility.load(again.path).step([0, 0.5, 0, 0]).u == pytest.approx(-80)
    assert jaxility.run_hil(again).passed
    subprocess.run(["make", "-sj2"], cwd=again.path, check=True)
    subprocess.run([again.path / "build/example"], check=True, capture_output=True)


@pytest.mark.parametrize("target", ["pi5", "cortex-m7"])
def test_arm_targets_are_compiled_but_not_linked(built, target):
    artifact = built(backend="acados", target=target)
    assert (artifact.binary[:7], "compiled only" in artifact.log) == (b"!<arch>", True)
    assert jaxility.simulate(artifact).ok
    with pytest.raises(JaxilityError, match="ACADOS_TARGET_DIR"):
        jaxility.run_hil(artifact)


@pytest.mark.parametrize("target", ["pi5", "cortex-m7"])
def test_an_acados_built_for_the_target_is_linked(target, tmp_path, monkeypatch):
    variable = f"ACADOS_FOR_{target.upper().replace('-', '_')}"
    if variable not in os.environ:
        pytest.skip(f"{variable} names no acados for that target")
    monkeypatch.setenv("ACADOS_TARGET_DIR", os.environ[variable])
    artifact = jaxility.build("cartpole", backend="acados", target=target, out=tmp_path)
    assert jaxility.run_hil(artifact).passed
    jaxility.verify(artifact.path, rebuild=True)
    subprocess.run(["make", "-sj2"], cwd=artifact.path, check=True)
    if target == "cortex-m7":
        with pytest.raises(JaxilityError, match="instructions that cortex-m4 lacks"):
            jaxility.build("cartpole", backend="acados", target="cortex-m4", out=tmp_path / "m4")


def test_an_acados_for_the_wrong_machine_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("ACADOS_TARGET_DIR", os.environ["ACADOS_SOURCE_DIR"])
    with pytest.raises(JaxilityError, match="not built for aarch64"):
        jaxility.build("cartpole", backend="acados", target="pi5", out=tmp_path)


def test_a_missing_renderer_is_reported_and_never_downloaded(tmp_path, monkeypatch):
    monkeypatch.setenv("TERA_PATH", str(tmp_path / "t_renderer"))
    with pytest.raises(JaxilityError, match="renderer is missing"):
        jaxility.build("cartpole", backend="acados", out=tmp_path / "out")
    assert not any(tmp_path.iterdir())


def test_build_ocp_hands_over_the_formulation():
    ocp = jaxility.lowering.build_ocp(
        jaxility.templates.tracking_mpc(jaxility.zoo.load("cartpole"))
    )
    assert type(ocp).__name__ == "AcadosOcp"
    assert (np.diag(ocp.cost.W).tolist(), ocp.constraints.ubu) == (
        [2000, 2000, 0.02, 0.02, 0.02],
        80,
    )


def test_the_race_reports_both_sides_or_refuses(built, capsys, monkeypatch):
    assert main(["bench", "cartpole", "--vs", "acados", "--repeats", "2", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["peer"]["version"].startswith(("0.2.2", "0.6"))
    assert all(0 < side["median_us"] <= side["worst_us"] for side in (result, result["peer"]))

    with pytest.raises(JaxilityError, match="one real-time iteration"):
        jaxility.benchmark(built(iterations=100), vs="acados")
    monkeypatch.setattr(
        _race, "as_real_time_iteration", lambda *_: built(backend="acados", R=0.03, iterations=1)
    )
    with pytest.raises(JaxilityError, match="the race is void"):
        jaxility.benchmark(built(iterations=1), vs="acados")
