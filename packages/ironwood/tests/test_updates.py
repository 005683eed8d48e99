"""An update that the body makes in place is kept or refused."""

from dataclasses import dataclass

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Array, Float, Key
from numpy.testing import assert_allclose

from ironwood import Extend, IronwoodError, Shared, vectorize

Rows = Float[Array, "*batch d"]
X = np.arange(6, dtype=np.float32).reshape(3, 2)
OPTIONS = pytest.mark.parametrize("options", [{}, {"chunk_size": 2}], ids=str)


@pytest.fixture
def nnx():
    """Flax 0.12.12's NNX cannot be imported under JAX 0.12.2."""
    return pytest.importorskip("flax.nnx", exc_type=ImportError)


@dataclass
class Cell:
    hidden: Rows
    calls: int = 0


def apply(model, x: Rows):
    return model(x)


@OPTIONS
@pytest.mark.parametrize(
    ("change", "path"),
    [
        (lambda held, x: setattr(held["cell"], "hidden", x), r"held\['cell'\].hidden"),
        (lambda held, x: setattr(held["cell"], "calls", 1), r"held\['cell'\].calls"),
        (lambda held, x: held.update(last=x), "held"),
        (lambda held, x: held.update(cell=None), r"held\['cell'\]"),
    ],
)
def test_an_update_that_would_be_lost_is_refused(change, path, options):
    @vectorize(**options)
    def f(held, x: Rows):
        change(held, 2 * x)
        return x

    for x in (X, X[0]):
        with pytest.raises(IronwoodError, match=f"changed `{path}` in place"):
            f({"cell": Cell(x)}, x)


@OPTIONS
def test_an_update_is_kept_in_what_is_returned(options):
    @vectorize(**options)
    def step(cell: Cell, x: Rows, log):
        cell.hidden, cell.calls = cell.hidden + x, cell.calls + 1
        log.append(x.shape)
        return cell

    log = []
    out = step(Cell(X), X, log)
    assert_allclose(out.hidden, 2 * X)
    assert (out.calls, log[0]) == (1, (2,))


def test_nnx_state_is_never_lost(nnx):
    for model in (nnx.Dropout(0.5, rngs=nnx.Rngs(0)), nnx.BatchNorm(2, rngs=nnx.Rngs(0))):
        for f in (vectorize(apply), nnx.jit(vectorize(apply, chunk_size=2))):
            with pytest.raises(IronwoodError, match=r"changed `model\..*` in place"):
                f(model, X)
        model.eval()
        assert_allclose(vectorize(apply)(model, X), model(X), rtol=1e-6)


@OPTIONS
def test_an_nnx_ensemble_can_change_its_mode_outside_and_inside_a_call(nnx, options):
    Ensemble = Extend[nnx.Sequential, "*batch"]

    def make(key: Key[Array, "*batch"]) -> Ensemble:
        rngs = nnx.Rngs(key)
        linear, norm = nnx.Linear(2, 4, rngs=rngs), nnx.BatchNorm(4, rngs=rngs)
        return nnx.Sequential(linear, norm, nnx.Dropout(0.0))  # the last holds no array

    def train(model: Ensemble) -> Ensemble:
        model.train()
        model(X)
        return model

    def predict(model: Ensemble):
        return model(X)

    def steps(keys, wrap):
        model = wrap(make)(keys)
        model.eval()
        model = wrap(train)(model)
        model.eval()
        return wrap(predict)(model)

    keys = jax.random.split(jax.random.key(0), 3)
    expected = [steps(key, lambda body: body) for key in keys]
    assert_allclose(steps(keys, vectorize(**options)), expected, atol=1e-5)


@OPTIONS
def test_tied_nnx_weights_stay_tied(nnx, options):
    Ensemble = Extend[nnx.Sequential, "*batch"]

    def make(key: Key[Array, "*batch"]) -> Ensemble:
        first, last = (nnx.Linear(2, 2, rngs=nnx.Rngs(key)) for _ in range(2))
        last.kernel = first.kernel
        return nnx.Sequential(first, first, last)

    def train(model: Ensemble) -> Ensemble:
        gradient = nnx.grad(lambda model: model(X).mean())(model)
        nnx.update(model, jax.tree.map(lambda p, g: p - 0.1 * g, nnx.state(model), gradient))
        return model

    keys, wrap = jax.random.split(jax.random.key(0), 3), vectorize(**options)
    expected = [train(make(key)).layers[2].kernel[...] for key in keys]
    for step in (wrap(train), nnx.jit(wrap(train))):
        layers = step(wrap(make)(keys)).layers
        assert_allclose(layers[2].kernel[...], expected, atol=1e-6)
        assert layers[0] is layers[1]
        assert layers[0].kernel is layers[2].kernel


def test_one_nnx_module_can_be_both_mapped_and_shared(nnx):
    @vectorize
    def f(own: Extend[nnx.Linear, "*batch"], everyone: Shared[nnx.Linear]):
        return own.kernel[...] - everyone.kernel[...].mean(0)

    keys = jax.random.split(jax.random.key(0), 3)
    stack = jax.vmap(lambda key: nnx.Linear(2, 4, rngs=nnx.Rngs(key)))(keys)
    assert_allclose(f(stack, stack), stack.kernel[...] - stack.kernel[...].mean(0), atol=1e-6)


def test_a_change_to_an_nnx_module_without_arrays_is_not_lost(nnx):
    @vectorize
    def f(layer, x: Rows):
        layer.eval()
        return layer(x)

    with pytest.raises(IronwoodError, match="changed `layer` in place"):
        f(nnx.Dropout(0.5), X)


def test_equinox_state_is_returned():
    class Counter(eqx.Module):
        index: eqx.nn.StateIndex

        def __init__(self):
            self.index = eqx.nn.StateIndex(jnp.zeros(()))

    @vectorize
    def count(model, state, x: Rows):
        return state.set(model.index, state.get(model.index) + x.sum())

    model, state = eqx.nn.make_with_state(Counter)()
    assert_allclose(count(model, state, X).get(model.index), X.sum(1))
