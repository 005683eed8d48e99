"""A batch that has a name, and one that is not in front."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jaxtyping import Array, Float
from numpy.testing import assert_allclose

from ironwood import Extend, IronwoodError, Shared, explain, vectorize

Rows = Float[Array, "*batch d"]
Series = Float[Array, "time *batch d"]
X = np.random.default_rng(0).normal(size=(3, 3, 3, 3)).astype(np.float32)  # any axis would fit
OPTIONS = pytest.mark.parametrize("options", [{}, {"chunk_size": 2}, {"axis_name": "i"}], ids=str)


@vectorize(axis_name="cases")
def centre(x: Rows, y: Rows) -> tuple[Rows, Shared[Array], Array, Array]:
    mean = lax.pmean(x * y, "cases")
    return x * y - mean, mean, lax.axis_index("cases"), lax.axis_size("cases")


@pytest.mark.parametrize(
    ("x", "y"),
    [(X[0, 0, 0], X[1, 1, 1]), (X[0, 0], X[1, 1, 1]), (X[0], X[1]), (X[0, :, :1], X[1, 1, :2])],
    ids=["one", "row", "grid", "broadcast"],
)
def test_a_collective_runs_over_every_case(x, y):
    batch, mean = (x * y).shape[:-1], (x * y).reshape(-1, 3).mean(0)
    size = np.prod(batch, dtype=int)
    expected = x * y - mean, mean, np.arange(size).reshape(batch), np.full(batch, size)
    for f in (centre, jax.jit(centre)):
        for got, wanted in zip(f(x, y), expected, strict=True):
            assert got.shape == wanted.shape
            assert_allclose(got, wanted, atol=1e-6)


def test_the_program_is_that_of_a_named_vmap():
    def f(x: Rows):
        return x / lax.psum(x, "i")

    ours, theirs = vectorize(f, axis_name="i"), jax.vmap(f, axis_name="i")
    assert str(jax.make_jaxpr(ours)(X[0, 0])) == str(jax.make_jaxpr(theirs)(X[0, 0]))


def test_names_nest(capsys):
    @vectorize(axis_name="inner")
    def share(x: Float[Array, "*batch"]):
        return x / lax.psum(x, "inner") + lax.psum(x, ("inner", "outer"))

    @vectorize(axis_name="outer")
    def f(x: Rows):
        return share(x)

    x = 1 + X[0] ** 2
    assert_allclose(f(x), x / x.sum(-1, keepdims=True) + x.sum(), rtol=1e-5)
    explain(f, x)
    assert "9 cases, named 'outer'" in capsys.readouterr().out


def test_a_collective_is_never_over_one_chunk():
    with pytest.raises(IronwoodError, match="would see one chunk"):
        vectorize(axis_name="i", chunk_size=2)
    with pytest.raises(IronwoodError, match="axis_name must be a name"):
        vectorize(axis_name=0)


def test_explain_follows_collectives(capsys):
    @vectorize(axis_name="i")
    def f(x: Rows):
        x = lax.cond(lax.pmax(x[0], "i") > 0, jnp.sin, jnp.cos, x)
        return lax.cond(lax.axis_index("i") > 0, jnp.sin, jnp.cos, x)

    explain(f, X)
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "cond at" in line)
    assert line.endswith("it depends on the index along 'i'")


@OPTIONS
@pytest.mark.parametrize("x", [X[0, 0], X[0], X], ids=["one", "row", "grid"])
def test_the_batch_stands_where_it_is_written(x, options):
    @vectorize(**options)
    def f(x: Series, y: Rows) -> tuple[Series, Float[Array, "time d *batch"], Array]:
        assert x.shape == (3, 3)
        return (x.cumsum(0) * y,) * 3

    y = X[1, 1] if x.ndim > 2 else X[1, 1, 1]
    expected = x.cumsum(0) * y
    layouts = expected, np.moveaxis(expected, -1, 1), np.moveaxis(expected, 0, -2)
    for got, wanted in zip(f(x, y), layouts, strict=True):
        assert_allclose(got, wanted, atol=1e-5)


def test_nothing_is_transposed_in_the_end():
    @vectorize
    def f(x: Series) -> Series:
        return jnp.sin(x)

    assert "transpose(" not in jax.jit(f).lower(X).compile().as_text()


def test_a_record_keeps_its_layout():
    @dataclass
    class Log:
        x: Series
        times: Float[Array, "time"]

    @vectorize
    def f(log: Log) -> Log:
        return Log(log.x * log.times[:, None], log.times)

    times = X[0, 0, 0]
    assert_allclose(f(f(Log(X, times))).x, X * times[:, None, None, None] ** 2, rtol=1e-5)


def test_extend_maps_what_a_scan_stacked():
    @vectorize
    def f(log: Extend[dict, "time *batch"]) -> Extend[dict, "time *batch"]:
        return {name: x.cumsum(0) for name, x in log.items()}

    @vectorize
    def first(log: Extend[dict, "*batch"]):
        return log

    log = {"x": X, "reward": X[0, 0]}
    out = f(log)
    for name, x in log.items():
        assert_allclose(out[name], x.cumsum(0), atol=1e-5)
    with pytest.raises(IronwoodError, match=r"returned with the batch \(3,\) at axis 1"):
        first(out)
    with pytest.raises(IronwoodError, match=r"does not have, at axis 1, the batch \(3,\)"):
        f({"x": X, "reward": X[0, 0, 0]})
    with pytest.raises(IronwoodError, match="time=2"):
        f({"x": X, "reward": X[0, 0, :2]})


def test_extend_rewrites_array_annotations():
    assert Extend[Float[Array, "d"], "time *batch"].dim_str == "time *batch d"
    assert Extend[Series, "unit"].dim_str == "time *batch unit d"
    for axes in ("*batch time", "*rest *batch", "a b"):
        with pytest.raises(IronwoodError, match="Extend takes"):
            Extend[dict, axes]
