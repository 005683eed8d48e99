"""WholeBodyMPC on a small quadruped, against MuJoCo."""

from pathlib import Path

import jax
import mujoco
import numpy as np
import pytest

import jaxility
from jaxility import Gait, JaxilityError, Robot, Scenario, Sole, templates

FILE, FEET, DT = Path(__file__).with_name("dog.xml"), ["fl", "fr", "hl", "hr"], 0.02
DOG = Robot.from_file(FILE, dt=DT)
GAITS = ["stand", "walk", "trot", "pace", "bound", Gait(0.4, 0.4, [0, 0.5, 0.5, 0])]
STAND, WALK, TROT, PACE, BOUND, RUN = range(6)
slow = pytest.mark.slow


@pytest.fixture
def walker(built):
    return built(DOG, template="WholeBodyMPC", feet=FEET, gait=GAITS)


@pytest.fixture
def scheduled(built):
    return built(DOG, template="WholeBodyMPC", feet=FEET)


def walk(artifact, steps, pushes=None, **params):
    scenario = Scenario(None, steps, plant="mujoco", params=params, pushes=pushes)
    run = jaxility.simulate(artifact, scenario)
    assert run.ok
    assert np.abs(run.u).max() <= 22
    return run


def at_rest(artifact):
    return np.array(artifact.manifest.problem.x_ref)


def heading(x):
    return np.unwrap(2 * np.arctan2(x[:, 6], x[:, 3]))


def in_mujoco(x):
    model = mujoco.MjModel.from_xml_path(str(FILE))
    data = mujoco.MjData(model)
    data.qpos, data.qvel = np.split(x, [model.nq])
    mujoco.mj_forward(model, data)
    return model, data


def feet_at(x):
    return in_mujoco(x)[1].site_xpos.copy()


def on_rigid_contacts(x, u, contact):
    """From MuJoCo's own terms: the acceleration that stops the standing feet, and their forces."""
    model, data = in_mujoco(x)
    J, rate = np.zeros((2, 4, 3, model.nv))
    for n, site in enumerate(data.site_xpos):
        mujoco.mj_jac(model, data, J[n], None, site, model.site_bodyid[n])
        mujoco.mj_jacDot(model, data, rate[n], None, site, model.site_bodyid[n])
    J, rate = (rows[np.array(contact, bool)].reshape(-1, model.nv) for rows in (J, rate))
    mobility = np.zeros((model.nv, model.nv))
    mujoco.mj_solveM(model, data, mobility, np.eye(model.nv))
    free = mobility @ (np.pad(u, (6, 0)) - data.qfrc_bias)
    forces = -np.linalg.solve(J @ mobility @ J.T, J @ free + (rate + J / DT) @ data.qvel)
    return free + mobility @ J.T @ forces, forces.reshape(-1, 3)


@slow
@pytest.mark.parametrize(
    "contact", [[1, 1, 1, 1], [1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 0, 0]], ids=str
)
def test_the_model_is_mujocos_on_rigid_contacts(scheduled, contact):
    random, controller = np.random.default_rng(0), scheduled.load()
    x, u = at_rest(scheduled) + random.normal(0, 0.2, DOG.nx), random.normal(0, 3, DOG.nu)
    x[3:7] /= np.linalg.norm(x[3:7])
    controller.step(x, params={"contact": contact})
    a, (q, v) = on_rigid_contacts(x, u, contact)[0], np.split(x.copy(), [DOG.nq])
    mujoco.mj_integratePos(in_mujoco(x)[0], q, v + DT / 2 * a, DT)
    after, _, B = controller.predict(x, u)
    np.testing.assert_allclose(after, np.append(q, v + DT * a), atol=1e-6)
    slopes = [on_rigid_contacts(x, u + du, contact)[0] - a for du in np.eye(DOG.nu)]
    np.testing.assert_allclose(B[DOG.nq :], DT * np.transpose(slopes), atol=1e-6)


@slow
def test_it_stands_still_and_takes_a_shove(walker):
    run = walk(walker, 150, {50: [0, 0.3, 0]})
    assert set(run.status) == {"ok"}
    assert np.abs(run.x[[49, -1], DOG.nq :]).max() < 0.01
    np.testing.assert_allclose(run.x[-1, :7], run.x[0, :7], atol=0.01)


@slow
@pytest.mark.parametrize(
    ("gait", "speed", "least", "most"),
    [(WALK, 0.2, 3, 4), (TROT, 1, 2, 4), (PACE, 0.4, 2, 4), (BOUND, 0.4, 2, 4), (RUN, 0.8, 0, 2)],
    ids=["walk", "trot", "pace", "bound", "flying trot"],
)
def test_each_gait_keeps_to_its_speed(walker, gait, speed, least, most):
    run = walk(walker, 200, gait=gait, velocity=[speed, 0, 0])
    assert (run.x[-1, 0] - run.x[100, 0]) / (100 * DT) == pytest.approx(speed, rel=0.1)
    assert np.abs(run.x[:, 1]).max() < 0.1
    controller = walker.load()
    for x in run.x[:50]:
        controller.step(x, params={"gait": gait, "velocity": [speed, 0, 0]})
    standing = controller.footing().contact.sum(axis=1)
    assert standing.min() == least
    assert standing.max() <= most


@slow
def test_it_turns_through_a_whole_circle_and_is_pushed_on_the_way(walker):
    run = walk(walker, 400, {200: [0, 0.5, 0]}, gait=TROT, velocity=[0.4, 0, 1])
    assert heading(run.x)[-1] - heading(run.x)[50] == pytest.approx(350 * DT, rel=0.05)
    assert np.ptp(run.x[50:200, 1]) == pytest.approx(2 * 0.4, abs=0.15)


@slow
def test_it_changes_gait_and_comes_to_a_stand(walker):
    gaits = np.repeat([STAND, WALK, TROT, BOUND, STAND], [10, 70, 70, 70, 100])
    run = walk(walker, len(gaits), gait=gaits, velocity=[0.25, 0.1, 0])
    assert (run.x[-1, :2] > [0.8, 0.3]).all()
    assert np.abs(run.x[-1, DOG.nq :]).max() < 0.05
    assert np.ptp(feet_at(run.x[-1])[:, 2]) < 2e-3


@slow
def test_the_forces_stay_in_their_cones_on_ice(scheduled):
    def grip(friction):
        controller, x = scheduled.load(), at_rest(scheduled)
        step = controller.step(x, x_ref=x + 0.15 * np.eye(DOG.nx)[0], params={"friction": friction})
        assert step.status == "ok"
        forces = on_rigid_contacts(x, step.u, [1] * 4)[1]
        return (np.hypot(*forces[:, :2].T) / forces[:, 2]).max()

    assert 0.02 < grip(0.03) <= 0.0301 < grip(0.7)


@slow
def test_a_schedule_of_the_users_own_makes_it_jump(scheduled):
    x, t = at_rest(scheduled), (np.arange(100) - 30) * DT
    flying = (t >= 0) & (t < 0.2 - 1e-9)
    rise = np.where(flying, 9.81 / 2 * t * (0.2 - t), 0)[:, None]
    params = {
        "contact": np.tile(~flying[:, None], 4),
        "feet": feet_at(x) + rise[:, None] * [0, 0, 1],
    }
    x_ref = x + rise * np.eye(DOG.nx)[2]
    scenario = Scenario(x, 100, x_ref=x_ref, params=params, preview=True, plant="mujoco")
    run = jaxility.simulate(scheduled, scenario)
    assert run.ok
    assert (feet_at(run.x[35]) - feet_at(x))[:, 2].min() > 0.02
    np.testing.assert_allclose(run.x[-1, :7], x[:7], atol=0.02)


@slow
@pytest.mark.parametrize("wild", [np.nan, 1e3, 1e30])
def test_a_glitch_of_a_sensor_does_not_trip_it(walker, wild):
    controller, plant, x = walker.load(), DOG._mujoco(), at_rest(walker)
    for k in range(130):
        seen = x + np.where(np.isin(range(DOG.nx), [0, 2, 8, 20]), wild, 0) if k == 60 else x
        step = controller.step(seen, params={"gait": TROT, "velocity": [0.5, 0, 0]})
        assert (step.status == "ok") == (k != 60) or 60 < k < 70, k
        x = plant(x, step.u)
    assert x[0] > 0.9
    assert x[2] == pytest.approx(at_rest(walker)[2], abs=0.02)


@slow
@pytest.mark.parametrize("params", [{"friction": -1}, {"gait": 6}, {"gait": 0.5}], ids=str)
def test_an_impossible_command_is_refused_and_the_robot_stays_up(walker, params):
    controller, x = walker.load(), at_rest(walker)
    with pytest.raises(JaxilityError, match=next(iter(params))):
        controller.step(x, params=params)
    np.testing.assert_array_equal(controller.step(x).u, walker.load().step(x).u)
    inside = walker.as_jax()
    status = jax.jit(lambda params: inside.step(inside.init(), x, params=params)[0].status)(params)
    assert inside.statuses[status] == "bad_argument"


@slow
def test_the_target_does_what_the_host_does(walker, built):
    scenario = Scenario(None, 30, plant="mujoco", params={"gait": TROT, "velocity": [0.5, 0, 0]})
    assert jaxility.run_hil(walker, scenario).passed
    arm = built(DOG, target="pi5", template="WholeBodyMPC", feet=FEET, gait=GAITS)
    assert jaxility.run_hil(arm, scenario).passed


def test_the_natural_stance_has_level_feet_around_the_weight():
    q = DOG.stance(FEET)
    model, data = in_mujoco(np.pad(q, (0, DOG.nv)))
    np.testing.assert_allclose(data.site_xpos[:, 2], 0.02, atol=1e-3)  # the radius of a foot
    np.testing.assert_allclose(data.site_xpos.mean(0)[:2], data.subtree_com[1, :2], atol=2e-3)
    np.testing.assert_array_equal(q[7:].clip(*model.jnt_range[1:].T), q[7:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feet": None}, "feet must list"),
        ({"feet": ["fl", "fr", "hl", "hrr"]}, r"feet\[3\].*'hrr'.*'hr'"),
        ({"feet": ["fl", "fl_shin"]}, "on one rigid body"),
        ({"feet": ["fl", "fr"], "stance": [0, 0.8, -1.6] * 4}, "not over its feet"),
        ({"feet": [Sole("fl", 0.1, 0.1), "hr"], "stance": [0, 0.8, -1.6] * 4}, "not lie flat"),
        ({"u_min": -1, "u_max": 1}, "within its torque limits: at best, .*_knee"),
        ({"stance": np.zeros(12)}, "fl_knee at 0, past its limits"),
        ({"stance": np.zeros(5)}, "19 entries, or 12"),
        ({"gait": "gallop"}, "'gallop'.*trot"),
        ({"gait": Gait(0.04, 0.5, [0, 0.5, 0.5, 0])}, "does not fit dt=0.02"),
        ({"gait": Gait(0.5, 0.5, [0, 0.5])}, "offsets"),
        ({"swing_height": 0.1}, "needs a gait"),
    ],
)
def test_what_cannot_stand_or_walk_is_refused(options, message):
    with pytest.raises(JaxilityError, match=message):
        templates.whole_body_mpc(DOG, **{"feet": FEET, "stance": [0, 0.8, -1.6] * 4} | options)


def test_a_fixed_base_is_refused():
    with pytest.raises(JaxilityError, match="has a fixed base"):
        templates.whole_body_mpc(Robot.from_file(FILE, floating_base=False), feet=FEET)


@slow
def test_inside_jax_a_gait_takes_the_same_steps_and_has_no_derivative(walker):
    params, mpc = {"gait": TROT, "velocity": [0.4, 0, 0.2]}, walker.as_jax()
    run = walk(walker, 20, **params)
    with jax.enable_x64():
        start = mpc.init(params=params)
        steps = jax.lax.scan(lambda state, x: mpc.step(state, x)[::-1], start, run.x[:-1])[1]
    np.testing.assert_array_equal(steps.u, run.u)
    with pytest.raises(JaxilityError, match="gait"):
        mpc.step(start, run.x[0], params={"contact": np.ones(4)})
    with pytest.raises(JaxilityError, match="no derivative"):
        jax.grad(lambda x: mpc.step(start, x)[0].u[0])(run.x[0])
    with pytest.raises(JaxilityError, match="no derivative"):
        jaxility.tune(walker, Scenario(None, 3, params=params))


@slow
def test_a_campaign_counts_the_falls(walker):
    def sample(key):
        pushes = {2: [0, 0.1, -15 * jax.random.bernoulli(key)]}
        return Scenario(None, 25, params={"gait": TROT}, plant="mujoco", pushes=pushes)

    report = jaxility.campaign(walker, sample, runs=4)
    alone = [jaxility.simulate(walker, report.scenario(run)) for run in range(4)]
    assert report.outcome == tuple("fell" if run.fell else "ok" for run in alone)
    assert len(report.counts) == 2
    np.testing.assert_array_equal(report.cost, [run.cost for run in alone])


def test_the_stored_build_walks_as_it_did_and_knows_its_robot(walker):
    scenario = Scenario(None, 20, params={"velocity": [0.3, 0, 0], "gait": 2})
    fresh, stored = (jaxility.simulate(build, scenario) for build in (walker, walker.path))
    np.testing.assert_allclose(stored.x, fresh.x, atol=1e-7)
    assert stored.cost == pytest.approx(fresh.cost, rel=1e-6)
    assert jaxility.simulate(walker.path, Scenario(None, 20, plant="mujoco"), robot=DOG).ok
