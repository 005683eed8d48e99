"""Products, loops and tables that stay whole: in CasADi and in C, against JAX."""

import ctypes
import functools
import subprocess

import casadi as ca
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxility._codegen import read_sources
from jaxility.backends.native import _expressions
from jaxility.backends.native._constants import Constants
from jaxility.lowering import Pick, Product, Repetition, calls, lower, weighted_hessian

from .floors import FLAGS
from .whole_models import LOOPS, MODELS, NP, NX, PRODUCTS

QUICK = ("relu", "of_parameters", "filtered", "tabulated")
POINTS = 16


def each_of(names):
    return [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in names]


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64(True):
        yield


@functools.cache
def case(name):
    """The lowered function, its arguments, and JAX's values beside their Jacobians. The first 1,000
    parameters are the same at every point."""
    f, rng = MODELS[name], np.random.default_rng(1)
    x, p = rng.normal(size=(POINTS, NX)), rng.normal(size=(POINTS, NP))
    p[:, :1000] = p[0, :1000]
    x, p = (values.astype(np.float32).astype(float) for values in (x, p))
    both = lambda x, p: jnp.column_stack([f(x, p), jax.jacrev(f)(x, p)])
    return lower(f, x[0], p[0], differentiate=1), x, p, np.asarray(jax.jit(jax.vmap(both))(x, p))


def joined(lowered):
    arguments = lowered.function.sx_in()
    rows = ca.horzcat(lowered.function(*arguments), lowered.jacobian(*arguments))
    return ca.Function("f", arguments, [ca.densify(rows.T)], ["x", "p"], ["out"])


def in_c(folder, function, x, p, precision, lanes, shared):
    constants = Constants()
    text, scratch = _expressions.c_function("f", function, constants, shared)
    for name, source in read_sources("backends/native/c/kernels").items():
        (folder / name).write_text(source)
    sizes = {"SINGLE_PRECISION": int(precision == "float32"), "LANES": lanes}
    sizes["SHARED_PARAMETERS"] = shared.sum()
    (folder / "config.h").write_text("".join(f"#define {n} {v}\n" for n, v in sizes.items()))
    head = '#include "elementary.h"\n#include "products.h"\n'
    (folder / "f.c").write_text(head + constants.definitions() + text)
    subprocess.run(["gcc", *FLAGS, "f.c", "-lm"], cwd=folder, check=True)

    def aligned(values):
        room = np.empty(values.size + 128, precision)
        array = room[-room.ctypes.data % 128 // room.itemsize :][: values.size]
        array[:] = values.ravel()
        return array

    results, f = [], ctypes.CDLL(folder / "a.out").f
    for rows in np.arange(len(x)).reshape(-1, lanes):
        spare = -shared.sum() % lanes + scratch * lanes
        memory = aligned(np.concatenate([p[0, shared], np.full(spare, np.nan), np.ones(64)]))
        out = aligned(np.full(function.numel_out(0) * lanes, np.nan))
        arrays = aligned(x[rows].T), aligned(p[rows][:, ~shared].T), out, memory
        f(*(array.ctypes for array in arrays))
        assert (memory[-64:] == 1).all()
        assert_allclose(memory[: shared.sum()], p[0, shared], 0)
        results += list(out.reshape(-1, lanes).T)
    return np.array(results), text


@pytest.mark.parametrize("name", each_of(MODELS))
def test_casadi_gives_jaxs_values_and_jacobians(name):
    lowered, x, p, expected = case(name)
    kind = Product if name in PRODUCTS else Repetition if name in LOOPS else Pick
    for function in (lowered.function, lowered.jacobian):
        assert any(isinstance(callee, kind) for callee in calls(function).values())
    found = joined(lowered).map(POINTS)(x.T, p.T).full().T
    assert_allclose(found.reshape(expected.shape), expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("name", each_of(MODELS))
def test_c_gives_them_too(name, tmp_path):
    lowered, x, p, expected = case(name)
    found, _ = in_c(tmp_path, joined(lowered), x, p, "float64", 4, np.arange(NP) < 1000)
    assert_allclose(found.reshape(expected.shape), expected, rtol=1e-9, atol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["of_parameters", "softplus", "neural_ode", "tabulated"])
@pytest.mark.parametrize(
    ("precision", "lanes"), [("float32", 1), ("float64", 2), ("float64", 8), ("float32", 16)]
)
def test_every_width_and_precision(name, precision, lanes, tmp_path, monkeypatch):
    monkeypatch.setattr(_expressions, "PART_LENGTH", 7)
    lowered, x, p, expected = case(name)
    shared = np.arange(NP) < (1000 if lanes in (1, 8) else 0)
    if lanes == 16:  # all, so that whole matrices are
        p, shared = np.tile(p[0], (POINTS, 1)), np.ones(NP, bool)
        expected = joined(lowered).map(POINTS)(x.T, p.T).full().T
    found, _ = in_c(tmp_path, joined(lowered), x, p, precision, lanes, shared)
    allowed = 3000 * np.finfo(precision).eps * np.abs(expected).max()
    assert_allclose(found.reshape(expected.shape), expected, rtol=0, atol=allowed)


@pytest.mark.parametrize("name", each_of(n for n in MODELS if not n.startswith("custom")))
def test_hessians(name, tmp_path):
    f, (_, x, p, expected) = MODELS[name], case(name)
    weights = np.linspace(-1, 2, expected.shape[1])
    arguments = [ca.SX.sym("x", NX), ca.SX.sym("p", NP)]
    hessian = weighted_hessian(f, x[0], p[0], differentiate=1)(*arguments, weights)
    function = ca.Function("f", arguments, [ca.densify(hessian.T)], ["x", "p"], ["out"])
    found, _ = in_c(tmp_path, function, x[:2], p[:2], "float64", 2, np.arange(NP) < 1000)
    exact = jax.jit(jax.vmap(jax.hessian(lambda x, p: weights @ f(x, p))))(x[:2], p[:2])
    assert_allclose(found.reshape(exact.shape), np.tril(exact), rtol=1e-8, atol=1e-10)
