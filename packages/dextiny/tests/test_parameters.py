"""Canonical parameters compare by typed structure."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import dextiny as dx


@dataclasses.dataclass
class Window:
    size: object


def mesh(name):
    return jax.sharding.Mesh(np.array(jax.devices()[:1]), (name,))


# The values in a row are equal to one another, and to no value in another row.
ROWS = [
    [1, np.int64(1)],
    [1.0, np.float32(1)],
    [True, np.True_],
    ["1"],
    [0.0],
    [-0.0],
    [float("nan"), np.nan],
    [None],
    [(1, (2,)), [1, [2]]],
    [(1, 2)],
    [(2, 1)],
    [{1, 2}, frozenset([2, 1])],
    [{"a": 1, "b": [2]}, {"b": (2,), "a": 1}],
    [{"a": 2, "b": [1]}],
    [np.dtype("float32"), np.float32, jnp.float32],
    [jnp.bfloat16],
    [lax.Precision.HIGH],
    [lax.Precision.HIGHEST],
    [jax.P("x", None), jax.P("x", None)],
    [jax.P(None, "x")],
    [mesh("x"), mesh("x").abstract_mesh],
    [mesh("y")],
    [slice(1, 2), slice(1, 2, None)],
    [slice(1, 3)],
    [Window([3]), Window((3,))],
    [Window([4])],
    [np.zeros(3, "float32"), jnp.ones(3)],
    [np.zeros(3, "int32")],
    [np.zeros(4, "float32")],
]


def test_equality_follows_structure():
    values = [(i, dx.canonical_parameter(value)) for i, row in enumerate(ROWS) for value in row]
    for (i, a), (j, b) in itertools.combinations(values, 2):
        assert (a == b) is (i == j), (a, b)
    assert len({value for _, value in values}) == len(ROWS)
    assert len({value.render() for _, value in values}) == len(ROWS)


def test_operations_hold_immutable_canonical_parameters():
    compiled = (
        dx.AbstractArray("B K").operate(jnp.matmul, dx.AbstractArray("K D")).compile(B=2, K=3, D=4)
    )
    numbers = dict(compiled.operations[0].parameters)["dimension_numbers"]
    assert isinstance(numbers, dx.CanonicalParameter)
    assert numbers == dx.canonical_parameter((((1,), (0,)), ((), ())))
    assert numbers.render() == "(((1,), (0,)), ((), ()))"
    with pytest.raises(AttributeError):
        numbers.value = ()


@pytest.mark.parametrize(("ours", "theirs"), [(0.0, -0.0), (1, 1.0), (1, True)])
def test_nested_values_that_python_calls_equal_stay_apart(ours, theirs):
    def composite(k):
        return lambda x: lax.composite(lambda x, k: -x, "my.op")(x, k=k)

    assert dx.compare(composite(ours), composite(ours), jnp.ones(2))
    assert not dx.compare(composite(ours), composite(theirs), jnp.ones(2))
