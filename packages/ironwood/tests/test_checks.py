"""Dimensions are checked, mistakes are named, and `jaxtyped` agrees."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import pytest
from beartype import beartype
from jaxtyping import Array, Float, Int, TypeCheckError, jaxtyped

from ironwood import Extend, IronwoodError, vectorize

ones = lambda *shape: jnp.ones(shape)


@dataclass
class Pair:
    left: Float[Array, "*batch dim"]
    right: Float[Array, "*batch dim"]


def test_an_error_gives_both_places():
    @vectorize
    def distance(pair: Pair):
        return pair.left - pair.right

    with pytest.raises(IronwoodError) as caught:
        distance(Pair(ones(5, 3), ones(5, 1)))
    assert str(caught.value).startswith(f"distance ({__file__}:")
    assert (
        '`pair.right` (Float[Array, "*batch dim"], shape (5, 1)) has dim=1, but '
        '`pair.left` (Float[Array, "*batch dim"], shape (5, 3)) has dim=3'
    ) in str(caught.value)


def call(first, second, result, a, b):
    @vectorize
    def f(a: Float[Array, first], b: Float[Array, second], n=2) -> Float[Array, result]:
        return a

    return f(ones(*a), ones(*b))


@pytest.mark.parametrize(
    ("case", "shape"),
    [
        (("*b d", "#d", "d", (5, 3), (1,)), (5, 3)),
        (("#*b d", "... _ _x", "*b d", (5, 1, 3), (4, 7, 8)), (5, 4, 3)),
        (("*b d+1", "d", "size=4", (5, 4), (3,)), (5, 4)),
        (("*b {n}", "d *rest d", "2", (5, 2), (3, 7, 8, 3)), (5, 2)),
        (("*b", "*other", "", (1,), (0,)), (0,)),
    ],
)
def test_shapes_that_fit(case, shape):
    assert call(*case).shape == shape


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (("*b d", "d", "d", (5, 3), (5, 3)), r"`b`.*rank 2.*needs 1"),
        (("*b n d", "d", "d", (3,), (3,)), r"`a`.*rank 1.*at least 2"),
        (("*b 2", "", "2", (5, 3), ()), r"`a`.*size 3.*fixes 2"),
        (("*b", "*b", "", (5,), (4,)), r"batch \(4,\) of `b`.*batch \(5,\) of `a`"),
        (("*b", "*b", "", (0,), (4,)), "does not broadcast"),
        (("*b n", "d", "d", (5, 2), (3,)), r"`result`.*d=2, but `b`.*d=3"),
        (("*b n", "", "*b", (5, 2), ()), r"`result`.*rank 1 in one case"),
        (("*b n", "", "", (5, 2), ()), r"`result`.*rank 1"),
        (("*b n", "d", "2*d", (5, 2), (3,)), r"2\*d is 6; `b`.*d=3"),
        (("*b n", "", "m+1", (5, 2), ()), r"`m\+1`.*cannot be computed"),
        (("*b", "t *b", "", (5,), (2, 5)), r"`b`.*\*b` after another axis"),
        (("1 *r", "1 *r", "1 *r", (1, 2), (1, 3)), r"\*r=\(3,\), but `a`"),
    ],
)
def test_shapes_that_do_not(case, message):
    with pytest.raises(IronwoodError, match=message):
        call(*case)


cycle = [jnp.ones(2)]
cycle.append(cycle)


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (Float[Array, "*b"], [1.0, 2.0], "`x` is a list of 2"),
        (Float[Array, "*b"] | None, range(3), "`x` is a range"),
        (Pair, ones(3), "`x` is an array, but is annotated as Pair"),
        (Pair, {"left": ones(3)}, "`x` is a dict"),
        (tuple[Pair, Pair], (ones(1),) * 3, "tuple of 3.*tuple of 2"),
        (Float[Array, "*b"] | Float[Array, "*b d"], ones(2, 3), "different axes mapped"),
        (Float[Array, "*b 2"] | Float[Array, "*b 4"], ones(2, 3), "none of"),
        (Extend[Array, "2"], ones(3, 2), 'extended by "2"'),
        (list, cycle, r"`x\[1\]` contains itself"),
    ],
)
def test_values_that_do_not_fit(annotation, value, message):
    @vectorize
    def f(x: annotation):
        return 0

    with pytest.raises(IronwoodError, match=message):
        f(value)


@pytest.mark.parametrize("size", [0, -1, 1.5, True, "2"])
def test_a_bad_chunk_size(size):
    with pytest.raises(IronwoodError, match="positive integer"):
        vectorize(chunk_size=size)


def test_other_misuse():
    with pytest.raises(IronwoodError, match="by keyword"):
        vectorize("data")
    with pytest.raises(IronwoodError, match="name of a mesh axis"):
        vectorize(shard_axis=0)
    for item in (Pair, (Pair, "a b"), (Pair, "*a"), (Pair, 3)):
        with pytest.raises(IronwoodError, match="one axis"):
            Extend[item]


checked = jaxtyped(typechecker=beartype)


@checked
@dataclass
class Unit:
    xy: Float[Array, "*batch 2"]
    kind: Int[Array, "*batch"]


@pytest.mark.parametrize(
    "decorate",
    [lambda f: checked(vectorize(f)), lambda f: vectorize(checked(f))],
    ids=["outside", "inside"],
)
def test_with_jaxtyped(decorate):
    @decorate
    def f(
        units: Extend[Unit, "unit"], gains: Extend[list[Float[Array, "*batch"]], "unit"]
    ) -> tuple[Extend[Float[Array, "*batch"], "unit"], Unit]:
        return units.xy.sum(1) * gains[0], Unit(units.xy[0], units.kind[0])

    units = Unit(ones(5, 3, 2), jnp.ones((5, 3), int))
    for g in (jax.jit(f), f):
        sums, first = g(units, [ones(5, 3)])
        assert (sums.tolist(), first.xy.shape) == ([[2] * 3] * 5, (5, 2))
    with pytest.raises(TypeCheckError):
        f(units, [units.kind])


def test_a_function_that_marks_no_batch_warns():
    def forgot_the_star(x: Float[Array, "batch 4"]):
        return x.sum()

    for function in (forgot_the_star, lambda x: x.sum()):
        with pytest.warns(UserWarning, match="no annotation marks a batch"):
            assert vectorize(function)(ones(5, 4)) == 20
