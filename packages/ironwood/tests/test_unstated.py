"""Classes that were not written for ironwood, and annotations that leave the batch in doubt."""

import gc
import importlib
import re
import sys
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jaxtyping import Array, Float, PyTree
from numpy.testing import assert_allclose

from ironwood import Extend, IronwoodError, Shared, explain, vectorize

Rows = Float[Array, "*batch d"]
KEY = jax.random.key(0)


def numbers(*shape):
    return jnp.asarray(np.random.default_rng(len(shape)).normal(size=shape), jnp.float32)


@dataclass
class State:
    position: jax.Array
    time: jax.Array


class NamedState(NamedTuple):
    position: jax.Array
    time: jax.Array


@jax.tree_util.register_pytree_node_class
class OwnState:
    def __init__(self, position, time):
        self.position, self.time = position, time

    def tree_flatten(self):
        return (self.position, self.time), None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


STATES = pytest.mark.parametrize("cls", [State, NamedState, OwnState])


@pytest.mark.parametrize("size", [1, 4, 5])
@pytest.mark.parametrize("make", [eqx.nn.LayerNorm, eqx.nn.RMSNorm])
def test_a_stock_norm_is_shared_at_any_batch_size(make, size):
    @vectorize
    def apply(model, x: Rows):
        return model(x)

    norm, xs = eqx.tree_at(lambda m: m.weight, make(4), jnp.arange(1.0, 5)), numbers(size, 4)
    assert_allclose(apply(norm, xs), jax.vmap(norm)(xs), atol=1e-6)
    assert_allclose(apply(norm, xs[0]), norm(xs[0]), atol=1e-6)


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(preamble, dims):
        folder = tmp_path / "site-packages"
        folder.mkdir()
        (folder / "gains.py").write_text(
            f"{preamble}\nimport dataclasses\nfrom jaxtyping import Array, Float\n"
            f"@dataclasses.dataclass\nclass Gain:\n    value: Float[Array, {dims!r}]\n"
            f"    note: 'NeverImported' = None\n"
        )
        monkeypatch.syspath_prepend(folder)
        return importlib.import_module("gains").Gain

    yield install
    del sys.modules["gains"]


def scaled(gain, x: Rows):
    return gain.value.sum() * x


@pytest.mark.parametrize("dims", ["...", "*dims", "*shape", "... d"])
def test_a_librarys_variadic_is_not_a_batch(install, dims):
    gain, xs = install("", dims)(numbers(2, 5), numbers(7)), numbers(4, 3)
    assert_allclose(vectorize(scaled)(gain, xs), gain.value.sum() * xs, rtol=1e-6)


@pytest.mark.parametrize(
    ("preamble", "dims"), [("", "*batch n"), ("from ironwood import vectorize", "... n")]
)
def test_an_installed_class_can_still_mark_a_batch(install, preamble, dims):
    gain, xs = install(preamble, dims)(numbers(4, 5)), numbers(4, 3)
    assert_allclose(vectorize(scaled)(gain, xs), gain.value.sum(1, keepdims=True) * xs, rtol=1e-6)


@STATES
@pytest.mark.parametrize("batch", [(), (1,), (2,), (2, 2), (3, 1, 2)])
@pytest.mark.parametrize("options", [{}, {"chunk_size": 3}], ids=str)
def test_extend_maps_any_pytree(cls, batch, options):
    @vectorize(**options)
    def step(state: Extend[cls, "*batch"], push: Rows) -> Extend[cls, "*batch"]:
        return cls(state.position + push, state.time + state.position.sum())

    position, time, push = numbers(*batch, 2), numbers(*batch), numbers(*batch, 2) + 1
    for f in (step, jax.jit(step)):
        out = f(f(cls(position, time), push), push)
        assert_allclose(out.position, position + 2 * push, atol=1e-5)
        assert_allclose(out.time, time + (2 * position + push).sum(-1), atol=1e-5)


def test_extend_maps_an_ensemble_with_its_norms_and_its_gradient():
    def make(key):
        return eqx.nn.Sequential([eqx.nn.MLP(3, 3, 3, 1, key=key), eqx.nn.RMSNorm(3)])

    @vectorize
    def apply(model: Extend[eqx.nn.Sequential, "*batch"], x: Float[Array, "d"]):
        return model(x)

    models, x = eqx.filter_vmap(make)(jax.random.split(KEY, 3)), numbers(3)
    ours, theirs = (
        eqx.filter_jit(eqx.filter_value_and_grad(lambda m, f=f: f(m, x)[:, 0].sum()))(models)
        for f in (apply, eqx.filter_vmap(lambda m, x: m(x), in_axes=(eqx.if_array(0), None)))
    )
    assert eqx.tree_equal(ours, theirs, rtol=1e-5)


def test_extend_on_a_field_and_with_another_axis(capsys):
    @dataclass
    class Carry:
        states: Extend[Extend[State, "*batch"], "agent"]
        gain: Float[Array, "agent"]

    @vectorize
    def step(carry: Carry) -> Carry:
        time = carry.gain * carry.states.position.sum(1)
        return replace(carry, states=replace(carry.states, time=time))

    carry = Carry(State(numbers(3, 3, 2), numbers(3, 3)), numbers(3))
    out = jax.jit(step)(carry)
    assert_allclose(out.states.time, carry.gain * carry.states.position.sum(2), rtol=1e-6)
    assert out.gain.shape == (3,)
    explain(step, carry)
    assert re.search(
        r"mapped +carry.states.position +\(3,\) of float32\[3,2\]", capsys.readouterr().out
    )


def distance(state, goal):
    return jnp.linalg.norm(state.position - goal)


def annotated(function, *annotations):
    def call(a: annotations[0], b: annotations[1]):
        return function(a, b)

    return vectorize(call)


@pytest.mark.parametrize(
    ("state", "goal", "message"),
    [
        (State(numbers(4, 2), numbers()), numbers(4, 2), r"`a.time`.*start with the batch \(4,\)"),
        (State(numbers(4, 2), numbers(4)), numbers(4, 1, 2), r"start with the batch \(4, 1\)"),
        (State(numbers(4, 2), numbers(4)), numbers(2), "`a` may be one case or a batch of 4"),
    ],
)
def test_extend_never_guesses_how_many_axes_are_the_batch(state, goal, message):
    with pytest.raises(IronwoodError, match=message):
        annotated(distance, Extend[State, "*batch"], Rows)(state, goal)


def test_extend_alone_maps_one_axis_of_every_array():
    f = annotated(distance, Extend[State, "*batch"], Float[Array, "d"])
    with pytest.raises(IronwoodError, match=r"`a.time`.*start with the batch \(4,\)"):
        f(State(numbers(4, 2), numbers(5)), numbers(2))
    grid = annotated(lambda x, _: State(x, x[0]), Rows, None)(numbers(4, 3, 2), None)
    with pytest.raises(IronwoodError, match=r"returned with the batch \(4, 3\)"):
        f(grid, numbers(2))


@STATES
@pytest.mark.parametrize("goals", [(4, 2), (3, 4, 2)])
def test_a_state_that_looks_batched_needs_an_annotation(cls, goals):
    states, goals, name = cls(numbers(4, 2), numbers(4)), numbers(*goals), cls.__name__
    advice = rf'`Extend\[{name}, "\*batch"\]` to map it, or `Shared\[{name}\]`'
    unstated = annotated(distance, cls, Rows)
    for f in (unstated, jax.jit(unstated)):
        with pytest.raises(IronwoodError, match=advice):
            f(states, goals)
    whole = np.linalg.norm(states.position - goals[..., None, :], axis=(-2, -1))
    assert_allclose(annotated(distance, Shared[cls], Rows)(states, goals), whole, rtol=1e-6)


def test_so_does_one_inside_a_batched_record():
    @dataclass
    class Carry:
        state: State
        goal: Rows

    with pytest.raises(IronwoodError, match=r"`c.state.position`.* starts with the batch"):
        vectorize(lambda c: distance(c.state, c.goal))(
            Carry(State(numbers(4, 2), numbers(4)), numbers(4, 2))
        )


@pytest.mark.parametrize("annotation", [jax.Array, Any, float])
@pytest.mark.parametrize(
    ("shape", "batch"), [((4,), (4,)), ((4, 2), (3, 4)), ((3, 1, 2), (3, 4)), ((1, 2), (1,))]
)
def test_so_does_a_bare_array_or_field(annotation, shape, batch):
    @dataclass
    class Unit:
        x: Rows
        gain: annotation

    gain, xs = numbers(*shape), numbers(*batch, 2)
    scale = lambda gain, x: gain.sum() * x
    advice = r'`Extend\[Array, "\*batch"\]` to map it, or `Shared\[Array\]`'
    with pytest.raises(IronwoodError, match=f"`a`.*{advice}"):
        annotated(scale, annotation, Rows)(gain, xs)
    with pytest.raises(IronwoodError, match=f"`u.gain`.*{advice}"):
        vectorize(lambda u: scale(u.gain, u.x))(Unit(xs, gain))
    assert_allclose(annotated(scale, Shared[annotation], Rows)(gain, xs), gain.sum() * xs)
    assert_allclose(annotated(scale, annotation, Rows)(numbers(5), xs), numbers(5).sum() * xs)


@STATES
@pytest.mark.parametrize("time", [(), (3,)])
def test_so_does_a_state_of_which_only_a_part_looks_batched(cls, time):
    advice = rf"`a.*on that array to map it, or `Shared\[{cls.__name__}\]` on `a`"
    with pytest.raises(IronwoodError, match=advice):
        annotated(distance, cls, Rows)(cls(numbers(4, 2), numbers(*time)), numbers(4, 2))


class Gains(eqx.Module):
    gain: jax.Array
    horizon: int = 4

    def __call__(self, x):
        return self.gain * x


MODELS = {
    "linear": lambda key: eqx.nn.Linear(4, 4, key=key),
    "no bias": lambda key: eqx.nn.Linear(4, 4, use_bias=False, key=key),
    "mlp": lambda key: eqx.nn.MLP(4, 4, 4, 1, key=key),
    "norm": lambda _: eqx.nn.LayerNorm(4),
    "the user's own": lambda key: Gains(jax.random.normal(key)),
}


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_a_stack_of_models_is_told_from_one_as_wide_as_the_batch(make):
    call, xs = lambda model, x: model(x), numbers(4, 4)
    one, stack = make(KEY), eqx.filter_vmap(make)(jax.random.split(KEY, 4))
    assert_allclose(annotated(call, Any, Rows)(one, xs), jax.vmap(one)(xs), atol=1e-6)
    with pytest.raises(IronwoodError, match=rf'`Extend\[{type(one).__name__}, "\*batch"\]`'):
        annotated(call, Any, Rows)(stack, xs)
    mapped = annotated(call, Extend[type(one), "*batch"], Rows)(stack, xs)
    assert_allclose(mapped, eqx.filter_vmap(call)(stack, xs), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("Linear", (4, 4)), ("LayerNorm", (4,)), ("GRUCell", (4, 4)), ("Conv", (4, 4, 4))],
)
def test_so_is_a_stack_of_nnx_layers(name, sizes):
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    layer = nnx.eval_shape(lambda: getattr(nnx, name)(*sizes, rngs=nnx.Rngs(0)))
    ones = lambda *stack: jax.tree.map(lambda x: np.ones((*stack, *x.shape), "float32"), layer)
    total = lambda layer, x: sum(map(jnp.sum, jax.tree.leaves(layer))) + 0 * x.sum()
    f, xs = annotated(total, Any, Rows), numbers(4, 4)
    assert f(ones(), xs).tolist() == [sum(x.size for x in jax.tree.leaves(layer))] * 4
    with pytest.raises(IronwoodError, match=rf'`Extend\[{name}, "\*batch"\]`'):
        f(ones(4), xs)


@pytest.mark.parametrize("make", [lambda x: x, lambda x: {"x": x}, lambda x: State(x, x[0])])
@pytest.mark.parametrize("other", [(4, 2), (2,), (3, 1, 2)])
def test_a_batch_that_was_returned_is_never_taken_as_shared(make, other):
    def both(x):
        made = annotated(lambda x, _: make(2 * x), Rows, None)(x, None)
        return annotated(lambda _, y: y, object, Rows)(made, numbers(*other))

    for f in (both, jax.jit(both)):
        with pytest.raises(IronwoodError, match=r"`a\S*`, .* was returned with the batch \(4,\)"):
            f(numbers(4, 2))


def test_results_are_not_kept_alive():
    result = weakref.ref(annotated(jnp.add, Rows, Rows)(numbers(4, 2), numbers(2)))
    gc.collect()
    assert result() is None


def test_shared_overrides_a_batch_and_keeps_a_result_whole():
    @dataclass
    class Body:
        x: Rows

    @vectorize
    def pull(one: Body, every: Shared[Body]) -> tuple[Array, Shared[Array]]:
        return (every.x - one.x).sum(0), every.x.mean(0)

    x = numbers(3, 3)
    forces, centre = pull(Body(x), Body(x))
    assert_allclose(forces, x.sum(0) - 3 * x, atol=1e-6)
    assert_allclose(centre, x.mean(0), strict=True)


def test_annotations_that_disagree_say_what_to_write():
    @dataclass
    class Base:
        x: Rows

    @dataclass
    class Derived(Base):
        x: Array

    @dataclass
    class Table:
        x: Float[Array, "n d"]

    x = numbers(3, 3)
    for annotation, value, message in [
        (Base, Derived(x), r"mapped in Base but shared in Derived. Write `\*batch`"),
        (PyTree[Rows], Table(x), r"with `\*batch` if each case has its own"),
        (Float[Array, "batch d"], x, r"Write `\*batch` to map it"),
    ]:
        with pytest.raises(IronwoodError, match=message):
            annotated(lambda _, y: y, annotation, Rows)(value, x)

    @vectorize
    def total(x: Array) -> Float[Array, "*batch"]:
        return x.sum()

    with pytest.raises(IronwoodError, match="annotated with a batch, but no argument is"):
        total(x)


def test_what_a_class_leaves_out_of_its_pytree_stays_static():
    @dataclass
    class Model:
        mass: jax.Array
        parents: np.ndarray

    jax.tree_util.register_dataclass(Model, ["mass"], ["parents"])

    @vectorize
    def f(model: Extend[Model, "*batch"]):
        assert isinstance(model.parents, np.ndarray)
        return model.mass[model.parents]

    mass = numbers(4, 3)
    assert_allclose(f(Model(mass, np.array([2, 0]))), mass[:, [2, 0]])


def test_a_float_field_gets_its_gradient():
    @dataclass
    class Air:
        drag: float
        steps: int

    @dataclass
    class World:
        mass: Float[Array, "*batch"]
        gravity: float
        air: Air
        gains: list
        dt: float = field(default=0.5, metadata={"static": True})

    @vectorize
    def force(w: World):
        assert isinstance(w.dt, float)
        return w.gravity * w.mass + sum(w.air.drag for _ in range(w.air.steps)) + w.gains[0] ** 2

    gradient = jax.grad(lambda world: force(world).sum())
    world = World(jnp.ones(3), 9.8, Air(0.1, 2), [np.float32(2)])
    for f in (gradient, jax.jit(gradient)):
        out = f(world)
        assert (out.gravity, out.air.drag, out.gains) == (3, 6, [12])
    with pytest.raises(TypeError, match="int"):
        gradient(replace(world, gravity=10))


def test_a_container_of_floats_has_a_gradient_whatever_it_holds():
    @dataclass
    class Loop:
        error: Float[Array, "*batch"]
        gains: tuple[float, float]

    @vectorize
    def effort(loop: Loop):
        return loop.gains[0] * loop.error + loop.gains[1]

    total = lambda loop: effort(loop).sum()
    loop = Loop(jnp.arange(4.0), (2.0, 5.0))
    assert jax.grad(total)(loop).gains == (6, 4)
    gradient = eqx.filter_grad(total)(loop)
    assert gradient.gains == (None, None)
    assert_allclose(gradient.error, [2, 2, 2, 2])
    with pytest.raises(TypeError, match="real- or complex-valued"):
        jax.grad(total)(replace(loop, gains=(2, 5)))


@pytest.mark.parametrize("slots", [False, True])
@pytest.mark.parametrize("annotation", [Any, object, int | float])
def test_a_field_that_may_hold_a_float(annotation, slots):
    @dataclass(slots=slots)
    class Loop:
        error: Float[Array, "*batch"]
        gain: annotation
        more: Any
        power: Literal[1, 2] = 2
        shape: tuple = (1,)

    @vectorize
    def effort(loop: Loop):
        return jnp.ones(loop.shape) * loop.gain * lax.integer_pow(loop.error, loop.power)

    total = lambda loop: effort(loop).sum() + sum(loop.more)
    loop = Loop(jnp.arange(3.0), 2.0, (5.0, jnp.float32(7)))
    gradient = jax.jit(jax.grad(total))(loop)
    assert (gradient.gain, gradient.more) == (5, (1, 1))
    gradient = eqx.filter_grad(total)(loop)
    assert (gradient.gain, gradient.more) == (None, (None, 1))
    assert_allclose(gradient.error, [0, 4, 8])
    with pytest.raises(TypeError, match="real- or complex-valued"):
        jax.grad(total)(replace(loop, gain=2))
    assert eqx.filter_grad(total)(replace(loop, gain=2)).gain is None


def test_filter_grad_takes_a_computed_float_and_a_mixed_field():
    @dataclass
    class Loop:
        error: Float[Array, "*batch"]
        extras: Any

        def __post_init__(self):
            self.rate = 0.5

    @vectorize
    def effort(loop: Loop):
        return loop.rate * loop.extras["gain"] * loop.error

    loop = Loop(jnp.arange(3.0), {"gain": jnp.float32(4), "name": "pitch"})
    gradient = eqx.filter_grad(lambda loop: effort(loop).sum())(loop)
    assert (gradient.extras, gradient.rate) == ({"gain": 1.5, "name": None}, None)


def test_extend_and_shared_reach_through_a_name_of_another_module():
    tree = jax.Array | Iterable["ArrayTree"]  # As Optax spells its state.

    class Moments(NamedTuple):
        mean: jax.Array

    class Marked(NamedTuple):
        mean: Float[Array, "*batch"]

    @vectorize
    def each(state: Extend[tree, "*batch"], x: Float[Array, "*batch"]):
        return state[0].mean.sum() + state[1]["step"] + x

    @vectorize
    def whole(state: Shared[tree], x: Float[Array, "*batch"]):
        return state[0].mean.sum() + x

    x = jnp.arange(3.0)
    assert_allclose(each((Moments(x), {"step": x}), x), 3 * x)
    assert_allclose(whole((Marked(x),), x), x.sum() + x)


def test_a_counter_in_an_extended_result_is_each_cases_own():
    @dataclass
    class Episode:
        x: Array
        time: int = 0
        done: bool = False
        limit: int = field(default=3, metadata={"static": True})

    @vectorize
    def reset(x: Float[Array, "*batch"]) -> Extend[Episode, "*batch"]:
        return Episode(x)

    @vectorize
    def step(state: Extend[Episode, "*batch"]) -> Extend[Episode, "*batch"]:
        done = state.time + state.x >= len(range(state.limit))
        return Episode(state.x, jnp.where(done, 0, state.time + 1), done)

    end, _ = jax.lax.scan(lambda s, _: (step(s), None), reset(jnp.arange(3.0)), length=3)
    assert (end.time.tolist(), end.done.tolist()) == ([3, 0, 1], [False, True, False])


def test_the_numbers_of_a_returned_model_stay_settings():
    class Agent(eqx.Module):
        layers: list
        actions: int

    @vectorize
    def make(rate: Float[Array, "*batch"]) -> Extend[Agent, "*batch"]:
        return Agent([eqx.nn.PReLU(rate), eqx.nn.Dropout(0.25)], 2)

    agents = make(jnp.ones(3))
    prelu, dropout = agents.layers
    assert prelu.negative_slope.shape == (3,)
    assert list(map(type, (agents.actions, dropout.p, dropout.inference))) == [int, float, bool]
