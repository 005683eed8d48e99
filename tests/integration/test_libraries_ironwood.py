"""ironwood on real libraries, against each one's own way of batching."""

import diffrax
import equinox as eqx
import flax.linen as nn
import gymnax
import jax
import jax.numpy as jnp
import lineax
import mujoco
import numpy as np
import pytest
from flax import nnx
from jaxtyping import Array, Float, Int, Key
from mujoco import mjx
from numpy.testing import assert_allclose

from ironwood import Extend, IronwoodError, Shared, Split, vectorize

KEY = jax.random.key(0)
KEYS = jax.random.split(KEY, 4)
XS = jax.random.normal(KEY, (4, 4))  # as many cases as features, so a wrong axis still fits
Rows = Float[Array, "*batch d"]
Keys = Key[Array, "*batch"]


def assert_same(ours, theirs):
    ours, theirs = (jax.tree.leaves(eqx.filter(tree, eqx.is_array)) for tree in (ours, theirs))
    assert theirs
    for got, expected in zip(ours, theirs, strict=True):
        assert got.shape == expected.shape
        assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


def assert_same_program(ours, theirs, *args):
    """Also for models, whose functions and settings `make_jaxpr` would refuse as arguments."""
    arrays, rest = eqx.partition(args, eqx.is_array)

    def text(f):
        of_arrays = lambda arrays: eqx.filter(f(*eqx.combine(arrays, rest)), eqx.is_array)
        return str(jax.make_jaxpr(of_arrays)(arrays))

    assert text(ours) == text(theirs)


@vectorize
def apply(model, x: Rows):
    return model(x)


def test_linen_with_shared_weights_and_as_an_ensemble():
    model = nn.Sequential([nn.Dense(4), nn.LayerNorm(), nn.Dense(2)])

    @vectorize
    def init(key: Keys):
        return model.init(key, XS[0])

    @vectorize
    def unstated(params, x: Rows):
        return model.apply(params, x)

    @vectorize
    def shared(params: Shared[dict], x: Rows):
        return model.apply(params, x)

    @vectorize
    def each(params: Extend[dict, "*batch"], x: Rows):
        return model.apply(params, x)

    params, ensemble = model.init(KEY, XS[0]), jax.jit(init)(KEYS)
    assert_same(shared(params, XS), model.apply(params, XS))
    assert_same(each(ensemble, XS), jax.vmap(model.apply)(ensemble, XS))
    with pytest.raises(IronwoodError, match=r'Extend\[dict, "\*batch"\]'):
        unstated(ensemble, XS)
    assert_same(unstated(params, XS[:3]), model.apply(params, XS[:3]))


def test_nnx_trains_with_keys_and_refuses_to_lose_its_own():
    class Net(nnx.Module):
        def __init__(self, rngs):
            self.linear, self.norm = nnx.Linear(4, 4, rngs=rngs), nnx.LayerNorm(4, rngs=rngs)
            self.dropout = nnx.Dropout(0.5, rngs=rngs)

        def __call__(self, x, key=None):
            return self.dropout(self.norm(self.linear(x)), rngs=key)

    def noisy(model: Net, x: Rows, key: Keys):
        return model(x, key)

    model = Net(nnx.Rngs(0))
    ours, theirs = (
        nnx.value_and_grad(lambda m, f=f: (f(m, XS, KEYS) ** 3).sum())(model)
        for f in (vectorize(noisy), nnx.vmap(noisy, in_axes=(None, 0, 0)))
    )
    assert_same(ours, theirs)
    with pytest.raises(IronwoodError, match=r"changed `model.dropout.rngs.count"):
        apply(model, XS)


class Member(nnx.Module):
    def __init__(self, key):
        rngs = nnx.Rngs(key)
        self.linear, self.norm = nnx.Linear(4, 4, rngs=rngs), nnx.BatchNorm(4, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return self.dropout(self.norm(self.linear(x)))


def test_an_nnx_ensemble_is_made_and_keeps_its_updates():
    Ensemble = Extend[Member, "*batch"]

    @vectorize
    def make(key: Keys) -> Ensemble:
        return Member(key)

    def forward(model: Ensemble, x: Float[Array, "n d"]) -> tuple[Ensemble, Array]:
        return model, model(x)

    ours, theirs = make(KEYS), nnx.vmap(Member)(KEYS)
    assert_same_program(make, jax.vmap(Member), KEYS)
    assert_same_program(vectorize(forward), jax.vmap(forward, (0, None)), ours, XS)
    for f in (vectorize(forward), jax.jit(vectorize(forward))):
        ours, y = f(ours, XS)
        assert_same(y, nnx.vmap(lambda model: model(XS))(theirs))
        assert_same(nnx.state(ours, nnx.Not(nnx.RngKey)), nnx.state(theirs, nnx.Not(nnx.RngKey)))


def test_an_equinox_ensemble_is_made_run_and_differentiated():
    Ensemble = Extend[eqx.nn.Sequential, "*batch"]

    def make(key: Keys) -> Ensemble:
        layers = eqx.nn.MLP(4, 4, 4, 2, key=key), eqx.nn.LayerNorm(4), eqx.nn.Dropout(0.5)
        return eqx.nn.Sequential(layers)

    def act(model: Ensemble, x: Float[Array, "d"], key: Split[Array]):
        return model(x, key=key)

    def by_hand(models, x, key):
        arrays, rest = eqx.partition(models, eqx.is_array)
        one = lambda arrays, key: act(eqx.combine(arrays, rest), x, key)
        return jax.vmap(one)(arrays, jax.random.split(key, 4))

    models = vectorize(make)(KEYS)
    assert eqx.tree_equal(models, eqx.filter_vmap(make)(KEYS), rtol=1e-6)
    assert_same_program(vectorize(act), by_hand, models, XS[0], KEY)
    ours, theirs = (
        eqx.filter_value_and_grad(lambda m, f=f: (f(m, XS[0], KEY) ** 3).sum())(models)
        for f in (vectorize(act), by_hand)
    )
    assert_same(ours, theirs)


def test_equinox_layers_as_wide_as_the_batch():
    scaled = eqx.tree_at(lambda m: m.weight, eqx.nn.LayerNorm(4), jnp.arange(1.0, 5))
    layers = [eqx.nn.Linear(4, 4, key=KEY), scaled, eqx.nn.GroupNorm(2, 4), eqx.nn.RMSNorm(4)]
    for model in (*layers, eqx.nn.Sequential(layers)):
        assert_same(apply(model, XS), jax.vmap(model)(XS))


def test_diffrax_solutions_go_out_and_come_back_in():
    def solve(term, solver, y0: Rows):
        saveat = diffrax.SaveAt(ts=jnp.linspace(0, 1, 4), dense=True)
        return diffrax.diffeqsolve(term, solver, 0, 1, 0.1, y0, saveat=saveat, max_steps=16)

    @vectorize
    def at(solution: Extend[diffrax.Solution, "*batch"], t: Float[Array, "*batch"]):
        return solution.evaluate(t)

    term, times = diffrax.ODETerm(lambda t, y, _: -y), jnp.linspace(0.2, 0.8, 4)
    solutions = eqx.filter_jit(vectorize(solve))(term, diffrax.Tsit5(), XS)
    assert_same(solutions.ys, XS[:, None] * jnp.exp(-jnp.linspace(0, 1, 4))[:, None])
    assert_same(at(solutions, times), XS * jnp.exp(-times)[:, None])


def test_a_diffrax_path_is_shared():
    @vectorize
    def at(path: diffrax.LinearInterpolation, t: Float[Array, "*batch"]):
        return path.evaluate(t)

    path, times = diffrax.LinearInterpolation(jnp.arange(4.0), XS), jnp.linspace(0.5, 2.5, 4)
    assert_same(at(path, times), jax.vmap(path.evaluate)(times))


def test_lineax_operators_shared_and_mapped():
    def solver(annotation):
        @vectorize
        def solve(operator: annotation, b: Rows):
            return lineax.linear_solve(operator, b)

        return lambda *args: solve(*args).value

    operator, matrix, diagonal = lineax.AbstractLinearOperator, XS + 4 * jnp.eye(4), XS[0] + 4
    expected = np.linalg.solve(matrix, XS.T).T
    assert_same(solver(operator)(lineax.MatrixLinearOperator(matrix), XS), expected)
    one = lineax.DiagonalLinearOperator(diagonal)
    assert_same(solver(operator)(one, XS[:3]), XS[:3] / diagonal)
    assert_same(solver(Shared[operator])(one, XS), XS / diagonal)
    many = eqx.filter_vmap(lineax.DiagonalLinearOperator)(XS + 4)
    assert_same(solver(Extend[operator, "*batch"])(many, XS), XS / (XS + 4))
    with pytest.raises(IronwoodError, match="no annotation says"):
        solver(operator)(many, XS)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("keys", [KEY, KEYS, KEYS.reshape(2, 2)], ids=["one", "row", "grid"])
def test_gymnax(keys):
    env, params = gymnax.make("CartPole-v1")
    State = type(env.reset(KEY, params)[1])

    @vectorize
    def reset(key: Keys):
        return env.reset(key, params)[1]

    @vectorize
    def step(key: Keys, state: Extend[State, "*batch"], action: Int[Array, "*batch"], params):
        return env.step(key, state, action, params)

    @vectorize
    def forgetful(key: Keys, state: State):
        return env.step(key, state, 0, params)

    by_hand = lambda key, action: env.step(key, env.reset(key, params)[1], action, params)
    for _ in keys.shape:
        by_hand = jax.vmap(by_hand)
    actions = jnp.arange(keys.size).reshape(keys.shape) % 2
    assert_same(step(keys, reset(keys), actions, params), by_hand(keys, actions))
    if keys.shape:
        with pytest.raises(IronwoodError, match=r'Extend\[EnvState, "\*batch"\]'):
            forgetful(keys, jax.jit(reset)(keys))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:scatter inputs:FutureWarning")
def test_breakout():
    env, params = gymnax.make("Breakout-MinAtar")
    State = type(env.reset(KEY, params)[1])
    States = Extend[State, "*batch"]

    @vectorize
    def reset(key: Keys) -> States:
        return env.reset_env(key, params)[1]  # not jitted: its `time` is the Python number 0

    @vectorize
    def step(key: Split[Array], state: States, action: Int[Array, "*batch"]):
        return env.step(key, state, action, params)

    @vectorize
    def longest(states: Extend[State, "time *batch"]):
        return states.time.max()

    def by_hand(key, state, action):
        one = lambda key, state, action: env.step(key, state, action, params)
        return jax.vmap(one)(jax.random.split(key, 4), state, action)

    def play(step, state):
        def advance(state, key):
            _, state, reward, done, _ = step(key, state, jax.random.randint(key, (4,), 0, 3))
            return state, (state, reward, done)

        return jax.lax.scan(advance, state, jax.random.split(KEY, 50))[1]

    start, actions = jax.vmap(lambda key: env.reset_env(key, params)[1])(KEYS), jnp.arange(4) % 3
    assert_same(reset(KEYS), start)
    assert_same_program(step, by_hand, KEY, start, actions)
    assert_same(step(KEY, start, actions), by_hand(KEY, start, actions))
    states, rewards, done = ours = play(step, reset(KEYS))
    assert_same(ours, play(by_hand, start))
    assert rewards.any()
    assert done.any()
    assert_same(longest(states), states.time.max(0))


@pytest.mark.filterwarnings("ignore:np.append:FutureWarning")  # inside MJX
def test_mjx_against_mujoco():
    spec = mujoco.MjModel.from_xml_string("""
        <mujoco><worldbody><body><joint name="j" axis="0 1 0"/><geom size=".1" pos=".5 0 0"/>
        </body></worldbody><actuator><motor joint="j"/></actuator></mujoco>""")
    model = mjx.put_model(spec)

    @vectorize
    def start(model: Shared[mjx.Model], qpos: Rows):
        return mjx.make_data(spec).replace(qpos=qpos)

    @vectorize
    def step(model: Shared[mjx.Model], data: Extend[mjx.Data, "*batch"], ctrl: Rows):
        return mjx.step(model, data.replace(ctrl=ctrl))

    angles, torques = XS[:2, :1], XS[:2, 1:2]
    expected = []
    for angle, torque in zip(angles, torques, strict=True):
        data = mujoco.MjData(spec)
        data.qpos, data.ctrl = angle, torque
        mujoco.mj_step(spec, data)
        expected.append(data.qvel.copy())
    assert_same(jax.jit(step)(model, start(model, angles), torques).qvel, np.stack(expected))


@pytest.mark.filterwarnings("ignore:np.append:FutureWarning")
def test_an_mjx_step_with_contacts_is_the_program_of_vmap():
    spec = mujoco.MjModel.from_xml_string("""
        <mujoco><worldbody><geom type="plane" size="1 1 1"/>
        <body><joint type="slide" axis="0 0 1"/><geom size=".1"/></body></worldbody></mujoco>""")
    model, Data = mjx.put_model(spec), Extend[mjx.Data, "*batch"]

    def start(height: Rows) -> Data:
        return mjx.make_data(spec).replace(qpos=height)

    @vectorize
    def step(model: Shared[mjx.Model], data: Data) -> Data:
        return mjx.step(model, data)

    heights = jnp.array([[0.09], [0.5]])  # one ball presses on the floor, and one falls
    data = vectorize(start)(heights)
    assert jax.tree.structure(data) == jax.tree.structure(jax.vmap(start)(heights))
    assert_same_program(step, jax.vmap(mjx.step, (None, 0)), model, data)
    end = jax.lax.fori_loop(0, 10, lambda _, data: step(model, data), data)
    for height, velocity in zip(heights, end.qvel, strict=True):
        expected = mujoco.MjData(spec)
        expected.qpos = height
        mujoco.mj_step(spec, expected, 10)
        assert_allclose(velocity, expected.qvel, rtol=1e-3)
