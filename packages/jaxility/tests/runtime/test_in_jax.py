"""`as_jax` against a `Controller`, bit for bit."""

import copy
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxility
from jaxility import JaxilityError

from ..backends.native import economic_problems as economic

STARTS = np.random.default_rng(0).uniform(-0.4, 0.4, (40, 4))


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64():
        yield


def follow(mpc, states, **settings):
    def step(state, x):
        return mpc.step(state, x, **settings)[::-1]

    return jax.lax.scan(step, mpc.init(), states)[1]


@pytest.mark.parametrize("precision", [None, pytest.param("float32", marks=pytest.mark.slow)])
def test_each_member_of_a_batch_is_a_controller_of_its_own(built, precision):
    artifact = built(precision=precision)
    mpc, paths = artifact.as_jax(), STARTS[:, None] * np.linspace(1, 0.5, 6)[:, None]
    paths[3, 2, 1], weights = np.nan, np.linspace(0.01, 1, len(paths))
    batch = jax.jit(jax.vmap(lambda path, R: follow(mpc, path, R=R, u_max=7.1)))(paths, weights)
    for member, (path, R) in enumerate(zip(paths, weights, strict=True)):
        controller = artifact.load()
        for k, x in enumerate(path):
            controller.set_weights(R=R)
            controller.set_bounds(u_max=7.1)
            step, plan = controller.step(x), controller.plan()
            assert mpc.statuses[batch.status[member, k]] == step.status
            assert batch.qp_iterations[member, k] == plan.qp_iterations
            np.testing.assert_array_equal(batch.u[member, k], step.u)
            np.testing.assert_array_equal(batch.plan.x[member, k], plan.x)
    assert mpc.statuses[batch.status[3, 2]] == "invalid_state"


def test_a_step_is_pure_and_takes_float32(built):
    mpc, controller, x = built().as_jax(), built().load(), STARTS[0].astype("float32")
    with jax.enable_x64(False):
        state = mpc.init()
        first, again = (mpc.step(state, x)[0].u for _ in range(2))
    assert first.dtype == "float32"
    assert first == again == controller.step(x).u.astype("float32")


def test_nested_batches_may_each_share_an_argument(built):
    mpc, goals = built().as_jax(), np.outer([0.1, -0.2, 0.3], [1, 0, 0, 0])
    step = lambda x, goal: mpc.step(mpc.init(), x, x_ref=goal)[0].u
    table = jax.vmap(jax.vmap(step, (None, 0)), (1, None))(STARTS[:2].T, goals)
    expected = [[built().load().step(x, x_ref=goal).u for goal in goals] for x in STARTS[:2]]
    np.testing.assert_array_equal(table, expected)


def test_a_stored_build_runs_with_its_controllers_settings_but_has_no_derivative(built):
    controller = jaxility.load(built().path)
    controller.set_bounds(u_min=-3, u_max=3)
    controller.step(STARTS[1], x_ref=[1, 0, 0, 0])
    mpc = controller.as_jax()
    controller.reset()
    step = mpc.step(mpc.init(), STARTS[0], u_max=2)[0]
    controller.set_bounds(u_max=2)
    controller.step(STARTS[0])
    np.testing.assert_array_equal(step.plan.u, controller.plan().u)
    with pytest.raises(JaxilityError, match="needs the robot's JAX model"):
        jax.jacfwd(lambda R: mpc.step(mpc.init(R=R), STARTS[0])[0].u)(1.0)


def test_a_bad_traced_setting_fails_its_member_alone(built):
    mpc, weights = built().as_jax(), jnp.array([0.02, jnp.nan, 0.02])
    for step in (
        lambda R: mpc.step(mpc.init(), STARTS[0], R=R)[0],
        lambda R: mpc.step(mpc.init(R=R), STARTS[0])[0],
    ):
        steps = jax.vmap(step)(weights)
        assert [mpc.statuses[n] for n in steps.status] == ["ok", "bad_argument", "ok"]
        assert steps.u[0] == steps.u[2] == built().load().step(STARTS[0]).u
        assert np.isnan(steps.u[1])


COUPLED = 1.9 * np.eye(4) - 0.9  # each pair of variables is definite


@pytest.mark.parametrize(
    ("name", "bad", "good"),
    [("R", -1.0, 0.1), ("u_max", np.nan, 5.0), ("Q", COUPLED, np.ones((4, 4)))],
    ids=["R", "u_max", "Q"],
)
def test_a_refused_setting_stays_so_until_it_is_given_again(built, name, bad, good):
    mpc, controller = built().as_jax(), built().load()

    @jax.jit
    def steps(bad, good):
        first, state = mpc.step(mpc.init(u_min=-1.0, **{name: bad}), STARTS[0])
        second, state = mpc.step(state, STARTS[0], x_ref=np.zeros(4))
        return first.status, second.status, mpc.step(state, STARTS[0], **{name: good})[0]

    *refused, mended = steps(bad, good)
    assert [mpc.statuses[n] for n in refused] == ["bad_argument"] * 2
    controller.set_bounds(u_min=-1)
    (controller.set_bounds if name == "u_max" else controller.set_weights)(**{name: good})
    np.testing.assert_array_equal(mended.u, controller.step(STARTS[0]).u)


def test_init_checks_a_limit_against_the_builds_other_side(built):
    with pytest.raises(JaxilityError, match="u_min"):
        built().as_jax().init(u_min=81)


def test_it_is_copied_but_not_pickled(built):
    mpc = built().as_jax()
    assert copy.deepcopy(mpc) is mpc
    with pytest.raises(JaxilityError, match="Pickle the Controller"):
        pickle.dumps(mpc)


@pytest.mark.slow
def test_every_setting_by_stage(built):
    artifact = built(economic.ROBOT, **economic.OPTIONS, **economic.CONVERGED_AFTER_A_DELAY)
    case = economic.random_case(1)
    mpc, controller = artifact.as_jax(), artifact.load()
    economic.pose(controller, case)
    step = mpc.step(mpc.init(), case["x0"], **economic.as_settings(case))[0]
    np.testing.assert_array_equal(step.plan.u, controller.plan().u)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"Qq": 1}, "unknown setting 'Qq'. Did you mean 'Q'"),
        ({"R": -1}, "R must be positive definite"),
        ({"x_ref": np.zeros(3)}, r"x_ref must have shape \(4,\), or \(21, 4\)"),
        ({"params": {"mass": 1}}, "unknown parameter 'mass'"),
        ({"u_min": 2, "u_max": 1}, "u_min"),
        ({"action": [0]}, "no guard for an action"),
    ],
)
def test_bad_settings(built, settings, message):
    mpc = built().as_jax()
    with pytest.raises(JaxilityError, match=message):
        mpc.step(mpc.init(), np.zeros(4), **settings)


def test_a_state_must_be_one_of_this_controllers(built):
    mpc, other = built().as_jax(), built(template="LQR").as_jax()
    with pytest.raises(JaxilityError, match="of another controller"):
        mpc.step(other.init(), np.zeros(4))
    with pytest.raises(JaxilityError, match=r"under `jax\.vmap`"):
        mpc.step(jax.vmap(lambda _: mpc.init())(np.arange(2)), np.zeros(4))
    with pytest.raises(JaxilityError, match="takes the state from `init`"):
        mpc.step(np.zeros(4), mpc.init())


SHARDED = """
import jax, jaxility, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
mpc, starts = jaxility.build("cartpole").as_jax(), np.linspace(-0.3, 0.3, 16).reshape(4, 4)
def two_steps(R, x):
    step = lambda state, x: mpc.step(state, x, R=R)[::-1]
    return jax.lax.scan(step, step(mpc.init(), x)[0], x[None] / 2)[1].u
batch = jax.vmap(two_steps, (None, 0))
mesh, split = jax.sharding.Mesh(jax.devices(), "i"), jax.P("i")
sharded = jax.shard_map(batch, mesh=mesh, in_specs=(jax.P(), split), out_specs=split)
np.testing.assert_array_equal(jax.jit(sharded)(0.1, starts), batch(0.1, starts))
slopes = (jax.jit(jax.grad(lambda R: (f(R, starts) ** 2).sum()))(0.1) for f in (sharded, batch))
np.testing.assert_allclose(*slopes, rtol=1e-5)
"""


@pytest.mark.slow
def test_under_shard_map(tmp_path):
    done = subprocess.run([sys.executable, "-c", SHARDED], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
