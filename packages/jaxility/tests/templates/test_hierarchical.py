"""HierarchicalWBC on an arm, a quadruped and a biped, against qpOASES and MuJoCo."""

import functools
from pathlib import Path

import jax
import mujoco
import numpy as np
import pytest

import jaxility
import jaxpr_core as jc
from jaxility import JaxilityError, Robot, Scenario, Sole, Task, templates

from ..codegen.test_project import SANITISED, run
from .cascade import cascade

HERE, DT, NAME = Path(__file__).parent, 0.002, "HierarchicalWBC"
FILES = {"arm": "../robot/arm.urdf", "dog": "dog.xml", "biped": "biped.xml"}
FEET = ["fl", "fr", "hl", "hr"]
OPTIONS = {
    "arm": {
        "tasks": {"tip": Task("position", "tip"), "rest": Task("posture", priority=1)},
        "x_ref": [0, 0.3, 0, 0, 0, 0],
    },
    "dog": {
        "feet": FEET,
        "tasks": {
            "com": Task("com"),
            "paw": Task("position", "fl", priority=1),
            "trunk": Task("orientation", "trunk", priority=2),
        },
    },
    "biped": {
        "feet": [Sole(side, 0.18, 0.07, (0, 0, 0)) for side in ("left", "right")],
        "tasks": {"com": Task("com"), "trunk": Task("orientation", "trunk", priority=1)},
    },
}
slow = pytest.mark.slow
legged = pytest.mark.parametrize("name", ["dog", "biped"])
each = pytest.mark.parametrize(
    "name", ["arm", *(pytest.param(name, marks=slow) for name in ("dog", "biped"))]
)


@functools.cache
def robot(name):
    return Robot.from_file(HERE / FILES[name], dt=DT)


@pytest.fixture
def made(built):
    return lambda name, **more: built(robot(name), template=NAME, **OPTIONS[name], **more)


def defaults(artifact):
    problem = artifact.manifest.problem
    return np.array(problem.x_ref), {p.name: np.array(p.value) for p in problem.parameters}


def situations(artifact, count, spread=(0.01, 0.1, 0.3, 0.8)):
    """States, targets and contacts, from calm ones to those that the limits cannot survive."""
    random, (rest, values) = np.random.default_rng(0), defaults(artifact)
    for size in np.resize(spread, count):
        speeds = np.arange(len(rest)) >= artifact.robot.nq
        x = rest + size * random.normal(0, np.where(speeds, 4, 1))
        for at in artifact.robot.quaternions:
            x[at : at + 4] /= np.linalg.norm(x[at : at + 4])
        targets = (cost.name for cost in artifact.manifest.problem.costs)
        params = {n: values[n] + random.normal(0, size / 2, values[n].shape) for n in targets}
        if "contact" in values:
            params["contact"] = 1.0 * (random.random(len(values["contact"])) < 0.75)
        yield x, params


def solved(controller, x, **given):
    step = controller.step(x, **given)
    return step, {name: rows[0] for name, rows in controller.plan().constraints.items()}


class Truth:
    """MuJoCo's own terms at a state."""

    def __init__(self, name, x):
        self.model = model = mujoco.MjModel.from_xml_path(str(HERE / FILES[name]))
        self.data = data = mujoco.MjData(model)
        data.qpos, data.qvel = np.split(x, [model.nq])
        mujoco.mj_forward(model, data)

    def force(self, a):
        inertial = np.zeros(self.model.nv)
        mujoco.mj_mulM(self.model, self.data, inertial, a)
        return inertial + self.data.qfrc_bias

    def site(self, name):
        """Its Jacobian, and that one's rate."""
        where = self.data.site(name).xpos, self.model.site(name).bodyid[0]
        J, rate = np.zeros((2, 6, self.model.nv))
        mujoco.mj_jac(self.model, self.data, J[:3], J[3:], *where)
        mujoco.mj_jacDot(self.model, self.data, rate[:3], rate[3:], *where)
        return J, rate


@each
def test_it_matches_a_cascade_of_qps_in_qpoases(made, name):
    artifact, statuses, limited = made(name), [], 0
    controller, most = artifact.load(), robot(name).u_max
    for x, params in situations(artifact, 120):
        step = controller.step(x, params=params)
        expected, feasible = cascade(artifact._built.problem, x, params)
        assert step.status == ("ok" if feasible else "infeasible")
        if expected is not None:
            np.testing.assert_allclose(step.u / most, expected / most, atol=1e-6)
            statuses.append(step.status)
            limited += controller.plan().qp_iterations > 0
    assert len(statuses) > 90
    assert limited > 30
    assert statuses.count("ok") > 50
    assert "infeasible" in statuses


@each
def test_a_lower_priority_changes_a_higher_ones_result_only_by_rounding(made, name):
    artifact, random, moved = made(name), np.random.default_rng(1), 0
    controller, (first, *lower) = artifact.load(), OPTIONS[name]["tasks"]
    of_tip = jax.jit(lambda q: robot("arm").frame_jacobian(q, "tip")[:3])
    for x, params in situations(artifact, 30):
        before = solved(controller, x, params=params)[1]["acceleration"]
        params |= {n: params[n] + random.normal(0, 1, params[n].shape) for n in lower}
        after = solved(controller, x, params=params)[1]["acceleration"]
        if first == "com":
            truth = Truth(name, x)
            J = np.zeros((3, len(after)))
            mujoco.mj_jacSubtreeCom(truth.model, truth.data, J, 1)
        else:
            with jc.x64(True):
                J = np.asarray(of_tip(x[:3]))
        assert np.abs(J @ (after - before)).max() < 1e-12 * max(100, np.abs(after).max())
        moved += np.abs(after - before).max() > 1
    assert moved > 15


@slow
@legged
def test_the_solution_obeys_mujocos_dynamics_and_the_ground(made, name):
    artifact, at_the_edge = made(name), 0
    controller, damping = artifact.load(), defaults(artifact)[1]["reference_damping"]
    for x, params in situations(artifact, 40, spread=(0.01, 0.05)):
        (step, found), truth = solved(controller, x, params=params), Truth(name, x)
        a, v, force = found["acceleration"], truth.data.qvel, np.pad(step.u, (6, 0))
        wrenches = found["wrenches"].reshape(len(params["contact"]), -1)
        for foot, wrench, stands in zip(
            OPTIONS[name]["feet"], wrenches, params["contact"], strict=True
        ):
            site, size = getattr(foot, "frame", foot), len(wrench)
            J, rate = (rows[:size] for rows in truth.site(site))
            axes = truth.data.site(site).xmat.reshape(3, 3) if size == 6 else np.eye(3)
            force += J.T @ (wrench.reshape(-1, 3) @ axes.T).ravel()
            assert stands or not wrench.any()
            spare = 0.6 / np.sqrt(2) * wrench[2] - np.abs(wrench[:2])
            if size == 6:
                spare = np.append(spare, wrench[2] * np.array([0.035, 0.09]) - abs(wrench[3:5]))
            assert spare.min() > -1e-5
            at_the_edge += stands and spare.min() < 1e-5
            if stands and size == 3 and step.status == "ok":
                np.testing.assert_allclose(J @ a + rate @ v, -damping * J @ v, atol=1e-7)
        np.testing.assert_allclose(truth.force(a), force, atol=1e-6)
    assert at_the_edge > 10


@slow
def test_a_task_within_reach_gets_the_acceleration_that_it_asks_for(made):
    artifact = made("dog")
    x, values = defaults(artifact)
    x[25:28] = 0.5, -1, 1
    truth, ahead, speed, extra = Truth("dog", x), [0.002, 0, 0.003], [0, 0.1, 0], [1, 2, 3]
    (J, rate), v = (rows[:3] for rows in truth.site("fl")), truth.data.qvel
    params = {"paw": truth.data.site("fl").xpos + ahead, "contact": [0, 1, 1, 1]}
    params |= {"paw_velocity": speed, "paw_acceleration": extra, "com_weight": [0, 0, 0]}
    a = solved(artifact.load(), x, params=params)[1]["acceleration"]
    wanted = values["paw_stiffness"] * ahead + values["paw_damping"] * (speed - J @ v) + extra
    np.testing.assert_allclose(J @ a + rate @ v, wanted, atol=0.01 * np.abs(wanted).max())


def closed_loop(artifact, steps, pushes=None, **params):
    scenario = Scenario(None, steps, plant="mujoco", params=params, pushes=pushes)
    result = jaxility.simulate(artifact, scenario)
    assert set(result.status) == {"ok"}
    assert result.ok
    return result


def test_an_arm_reaches_its_target_and_gives_the_rest_to_its_posture(made):
    goal, arm = np.array([1.2, 0.4, 2]), robot("arm")
    tip = arm.frame_pose(goal, "tip").position
    x = closed_loop(made("arm"), 1500, tip=tip, rest=[-0.5, 0.2, 2]).x
    np.testing.assert_allclose(x[-1], [*goal, 0, 0, 0], atol=1e-3)


@slow
def test_a_target_out_of_reach_leaves_a_stretched_arm_at_rest(built, tmp_path):
    shape = '<geom fromto="0 0 0 0.3 0 0" type="capsule" size="0.03"/>'
    link = '<body pos="{}"><joint axis="0 1 0"/>' + shape
    chain = link.format("0 0 0") + 3 * link.format("0.3 0 0") + '<site name="hand" pos="0.3 0 0"/>'
    file = tmp_path / "snake.xml"
    file.write_text(f"<mujoco><worldbody>{chain}{4 * '</body>'}</worldbody></mujoco>")
    snake, bent = Robot.from_file(file, dt=0.01), [0.5, 0.5, 0.5, 0.5]
    tasks = {"hand": Task("position", "hand"), "other": Task("position", "hand", priority=1)}
    tasks["turn"] = Task("orientation", "hand", priority=2)
    artifact = built(snake, template=NAME, tasks=tasks, x_ref=np.pad(bent, (0, 4)))
    for reach in 1.22, 1.3, 3:
        result = closed_loop(artifact, 800, hand=reach * np.array([0.8, 0, -0.6]))
        np.testing.assert_allclose(result.x[-1, :4], [np.arctan(0.75), 0, 0, 0], atol=0.02)
        assert np.abs(np.diff(result.u[-100:], axis=0)).max() < 0.02

    # A task that an earlier one overrules takes nothing from the later ones.
    q = closed_loop(artifact, 600, hand=[0.6, 0, -0.5], turn=[1, 0, 0, 0]).x[-1, :4]
    assert abs(q.sum()) < 1e-3


@slow
def test_a_light_wrist_stays_in_hand_whatever_its_real_damping_and_friction(built, tmp_path):
    def wrist(damping, friction):
        (file := tmp_path / "wrist.xml").write_text(f"""
        <mujoco><compiler angle="radian"/><worldbody><body>
          <joint range="-3 3" actuatorfrcrange="-50 50"/>
          <geom type="capsule" fromto="0 0 0 0.6 0 0" size="0.04"/>
          <body pos="0.6 0 0"><geom size="0.03" mass="0.4"/>
            <joint axis="1 0 0" range="-3 3" actuatorfrcrange="-20 20" damping="{damping}"
                   frictionloss="{friction}" solimpfriction="0.999 0.999 0.001"/>
        </body></body></worldbody></mujoco>""")
        return Robot.from_file(file, dt=DT)

    artifact = built(wrist(2, 1), template=NAME, x_min=[-3] * 4, x_max=[3] * 4)
    for real in (2, 1), (1.4, 0.7), (3, 1.1):
        scenario = Scenario(
            [0, 0, 0, 1], 1500, x_ref=[0, 2, 0, 0], plant=wrist(*real).mujoco_plant()
        )
        x = jaxility.simulate(artifact, scenario).x
        assert np.abs(x[:, 3]).max() < 1.1 * 3 * max(2 / real[0], 1)
        np.testing.assert_allclose(x[-100:, 1], 2, atol=0.02)


def test_an_arm_stops_at_its_limits_when_its_target_is_beyond_them(made):
    arm = robot("arm")
    x = closed_loop(made("arm"), 2000, tip_weight=[0, 0, 0], rest=[5, -1, 0]).x
    assert (x <= arm.x_max + 1e-3).all()
    assert (x >= arm.x_min - 1e-3).all()
    assert x[:, 3].max() > 2.9
    np.testing.assert_allclose(x[-1], [2, 0.1, 0, 0, 0, 0], atol=1e-3)


@slow
@legged
def test_it_stands_moves_its_weight_and_takes_a_push(made, name):
    goal = defaults(made(name))[1]["com"] + [0.02, 0.02, -0.04]
    x = closed_loop(made(name), 1500, {500: [0.1, 0.2, 0]}, com=goal).x
    np.testing.assert_allclose(Truth(name, x[-1]).data.subtree_com[1], goal, atol=5e-3)
    assert np.abs(x[-1, robot(name).nq :]).max() < 0.05


@slow
def test_a_quadruped_lifts_a_paw(made):
    values, lifted = defaults(made("dog"))[1], np.arange(1000)[:, None] >= 400
    paw = values["paw"] + np.clip(np.arange(-400, 600) / 200, 0, 1)[:, None] * [0.05, 0, 0.1]
    contact, com = np.where(lifted, [0, 1, 1, 1], 1), values["com"] - [0.04, 0.04, 0]
    x = closed_loop(made("dog"), 1000, com=com, paw=paw, contact=contact).x
    np.testing.assert_allclose(Truth("dog", x[-1]).data.site("fl").xpos, paw[-1], atol=3e-3)


@slow
def test_an_outer_loops_torques_or_forces_pass_through_when_it_is_on_its_plan(made):
    artifact, controller = made("dog"), made("dog").load()
    x, _ = defaults(artifact)
    forces = np.add([0, 0, 30], np.random.default_rng(0).normal(0, 2, (4, 3))).ravel()
    step, found = solved(controller, x, params={"forces": forces})
    np.testing.assert_allclose(found["wrenches"], forces, atol=0.05)
    assert np.abs(found["acceleration"]).max() > 1
    np.testing.assert_allclose(artifact.load().step(x, u_ref=step.u).u, step.u, atol=0.01)


@slow
def test_limits_change_at_run_time(made):
    controller, (x, values) = made("dog").load(), defaults(made("dog"))
    params = {"com": values["com"], "com_acceleration": [0, 0, 15]}
    assert np.abs(controller.step(x, params=params).u).max() > 8
    controller.set_bounds(u_min=-5, u_max=5)
    step, found = solved(controller, x)
    assert np.abs(step.u).max() == pytest.approx(5)
    assert np.abs(controller.plan().u).max() <= 5
    controller.set_constraint("wrenches", upper=np.tile([np.inf, np.inf, 20], 4))
    assert found["wrenches"].max() > 25
    assert solved(controller, x)[1]["wrenches"].max() == pytest.approx(20)


@each
def test_a_bad_state_or_parameter_is_never_ok_and_leaves_no_trace(made, name):
    artifact = made(name)
    (rest, values), most = defaults(artifact), robot(name).u_max
    controller, x = artifact.load(), rest + 0.01 * np.eye(len(rest))[-1]
    good = controller.step(x).u
    for bad, status in (np.nan, "invalid_state"), (np.inf, "invalid_state"), (1e200, "diverged"):
        first, second = (controller.step(np.where(x == 0, bad, x)) for _ in range(2))
        assert first.status == second.status == status
        np.testing.assert_array_equal(first.u, good)
        np.testing.assert_allclose(second.u, artifact.manifest.problem.u_ref)
        np.testing.assert_array_equal(controller.step(x).u, good)
    for wrong in {"friction", "contact", "reference_weight", "reference_damping"} & set(values):
        value = values[wrong] if wrong in ("contact", "reference_weight") else values[wrong][0]
        assert controller.step(x, params={wrong: -value}).status == "diverged"
        np.testing.assert_array_equal(controller.step(x, params={wrong: value}).u, good)
    for x, params in situations(artifact, 300, spread=(1, 30, 1e4)):
        assert (np.abs(controller.step(x, params=params).u) <= most).all()
    with pytest.raises(JaxilityError, match="finite"):
        controller.step(rest, params={"reference_damping": np.nan})


@slow
def test_a_quaternion_counts_by_its_direction_alone(made):
    controller = made("dog").load()
    x, params = next(situations(made("dog"), 1, spread=[0.03]))
    good, scaled = controller.step(x, params=params).u, x.copy()
    scaled[3:7] *= -1.01
    step = controller.step(scaled, params={"trunk": -2 * params["trunk"]})
    np.testing.assert_allclose(step.u, good, atol=1e-6)
    assert controller.step(x, params={"trunk": np.zeros(4)}).status == "diverged"
    scaled[3:7] = 0
    assert controller.step(scaled, params=params).status == "diverged"


@slow
def test_a_step_keeps_to_its_budget(made):
    controller, statuses = made("dog").load(), set()
    controller.set_budget(qp_iterations=6)
    for x, params in situations(made("dog"), 60):
        statuses.add(controller.step(x, params=params).status)
        assert controller.plan().qp_iterations <= 6
    assert {"ok", "max_iterations", "qp_failed"} <= statuses


@slow
@pytest.mark.parametrize("target", ["host", "pi5"])
def test_hil_passes(made, target):
    artifact = made("dog", target=target)
    scenario = Scenario(None, 150, plant="mujoco", pushes={20: [0, 0.5, 0]})
    assert jaxility.run_hil(artifact, scenario).divergence is None
    jaxility.verify(artifact.path)


@slow
def test_it_keeps_to_its_memory_and_has_no_heap(made, tmp_path):
    project = made("dog").path
    parts = HERE / "exercise_hierarchy.c", *project.glob("src/*.c"), "-lm"
    run("gcc", *SANITISED, "-Wall", "-Wextra", f"-I{project}/include", *parts, cwd=tmp_path)
    statuses = run(tmp_path / "a.out", env={"ASAN_OPTIONS": "detect_leaks=0"}).split()
    assert {"ok", "infeasible", "invalid_state", "diverged"} <= set(statuses)
    assert "alloc" not in run("nm", "-Du", project / "lib/libdog.so")


def test_a_loop_of_ones_own_has_the_same_mujoco_plant(made):
    result, plant = closed_loop(made("arm"), 3, rest=[0, 0.3, 1]), robot("arm").mujoco_plant()
    np.testing.assert_array_equal(plant(list(result.x[2]), result.u[2]), result.x[3])
    with pytest.raises(JaxilityError, match="u must have"):
        plant(result.x[0], 1)


def test_it_steps_inside_jax_and_refuses_weights_and_derivatives(made):
    inside, x = made("arm").as_jax(), np.array([0.125, 0.25, 0, 0, 0, 0])
    control = lambda x: inside.step(inside.init(), x)[0].u
    np.testing.assert_allclose(control(x), made("arm").load().step(x).u, rtol=1e-6)
    with pytest.raises(JaxilityError, match="has no derivative"):
        jax.jacfwd(control)(x)
    with pytest.raises(JaxilityError, match="weights are parameters"):
        inside.init(Q=1)


def test_the_plant_by_default_is_the_robots_own_dynamics(made):
    tip = robot("arm").frame_pose(np.array([0.5, 0.4, 0]), "tip").position
    result = jaxility.simulate(made("arm"), Scenario(None, 1000, params={"tip": tip}))
    assert result.ok
    np.testing.assert_allclose(result.x[-1, :2], [0.5, 0.4], atol=2e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.set_weights(Q=1), "set the parameter reference_weight"),
        (lambda c: c.set_cost("tip", weight=1), "set the parameter tip_weight"),
        (lambda c: c.set_bounds(x_l1=1), "no soft limits"),
        (lambda c: c.gain(), "no gain"),
        (lambda c: c.predict(np.zeros(6), np.zeros(3)), "no model to predict with"),
    ],
)
def test_what_needs_a_horizon_is_refused(made, call, message):
    with pytest.raises(JaxilityError, match=message):
        call(made("arm").load())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("dog", {"feet": ["fl", "frr"]}, "unknown frame 'frr'"),
        ("arm", {"feet": ["tip"]}, "fixed base"),
        ("arm", {"friction": 1}, "friction is for feet"),
        ("arm", {"horizon": 5}, "has no horizon"),
        ("arm", {"tasks": {"a": Task("position", "top")}}, "task 'a': unknown frame 'top'"),
        ("arm", {"tasks": {"a": Task("com", priority=0.5)}}, "task 'a': priority"),
        ("arm", {"tasks": {"a": Task("com", weight=-1)}}, "must not be negative"),
        ("arm", {"tasks": {"a": Task("com", stiffness=np.nan)}}, "stiffness"),
        ("arm", {"tasks": {"a": Task("com", stiffness=1e7)}}, "unstable at dt=0.002"),
        ("arm", {"tasks": {"a": Task("com"), "a_weight": Task("com")}}, "a_weight"),
        ("arm", {"tasks": {"reference": Task("com")}}, "reference"),
        ("dog", {"x_min": -10}, "can limit only the joints"),
        pytest.param(
            "dog",
            {"feet": FEET, "stance": [0, 0.8, -1.6] * 4, "u_min": -1, "u_max": 1},
            "cannot hold this stance",
            marks=slow,
        ),
    ],
)
def test_bad_options_are_refused(name, options, message):
    with pytest.raises(JaxilityError, match=message):
        templates.hierarchical_wbc(robot(name), **options)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"backend": "acados"}, "only the native back end has HierarchicalWBC"),
        ({"precision": "float32"}, "needs float64"),
        ({"template": "WBC"}, "use the template HierarchicalWBC"),
    ],
)
def test_other_builds_are_refused(built, given, message):
    with pytest.raises(JaxilityError, match=message):
        built(robot("arm"), **{"template": NAME} | OPTIONS["arm"] | given)
