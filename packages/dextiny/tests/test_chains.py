"""Writing and compiling contracts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dextiny as dx

INPUTS = dx.AbstractArray("B D")


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ("B S H*D", (2, 128, 512)),
        ("S+1 S-1 S//3 S%5", (129, 127, 42, 3)),
        ("2+3*B (2+3)*B -B+3 S-B-B", (8, 10, 1, 124)),
        ("  B\t(H * D)\n", (2, 512)),
        (["B", 3, "H * D"], (2, 3, 512)),
        ("", ()),
    ],
)
def test_a_shape_resolves_by_integer_arithmetic(shape, expected):
    bindings = {"B": np.int64(2), "S": 128, "H": 8, "D": 64}
    resolved = dx.AbstractArray(shape, dtype="bfloat16").resolve(bindings)
    assert resolved == jax.ShapeDtypeStruct(expected, jnp.bfloat16)


@pytest.mark.parametrize(
    "shape",
    [
        "B/2",
        "B**2",
        "1.5",
        "len(B)",
        "B.real",
        "B,D",
        "B + 1",
        "(B",
        "True",
        "B()",
        "1+" * 200 + "1",
    ],
)
def test_other_python_is_no_dimension(shape):
    with pytest.raises(dx.DextinyError, match="cannot read"):
        dx.AbstractArray(shape)


def test_a_dimension_is_never_run(tmp_path):
    with pytest.raises(dx.DextinyError, match="cannot read"):
        dx.AbstractArray([f"open({str(tmp_path / 'made')!r}, 'w')"])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("array", "bindings", "message"),
    [
        (INPUTS, {"B": 2}, "'D' has no value"),
        (dx.AbstractArray("Batch"), {"batch": 2}, "no symbol 'batch'.*Did you mean 'Batch'"),
        (INPUTS, {"B": 0, "D": 1}, "'B' .* is 0; a size must be positive"),
        (dx.AbstractArray("B-D"), {"B": 1, "D": 3}, r"'B-D' \(B=1, D=3\) .* is -2"),
        (dx.AbstractArray("4//B"), {"B": 0}, "'4//B' .* divides by zero"),
        (INPUTS, {"B": 2.0, "D": 1}, "'B' must be an integer"),
        (INPUTS, {"B": True, "D": 1}, "'B' must be an integer"),
        (dx.AbstractArray("2", dtype="int32", range="0 V"), {}, "'V' has no value"),
        (dx.AbstractArray("2", dtype="int32", range="0 V"), {"V": 0}, "V=0.* is empty"),
        (dx.AbstractArray("2", dtype="int8", range="0 V"), {"V": 129}, "does not fit int8"),
        (dx.AbstractArray("2", dtype="float64"), {}, "enable_x64"),
        (INPUTS.operate(jnp.add, dx.wildcard("K")), {"B": 1, "D": 1}, "'K' has no value"),
    ],
)
def test_a_bad_binding_is_named(array, bindings, message):
    with pytest.raises(dx.DextinyError, match=message):
        array.compile(**bindings)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dx.AbstractArray(3), "must be a string"),
        (lambda: dx.AbstractArray("B", dtype="flaot32"), "flaot32"),
        (lambda: dx.AbstractArray("B", range="V"), "two bounds"),
        (lambda: dx.AbstractArray("B", batch_axis=1), "batch_axis=1"),
        (lambda: dx.wildcard("1x"), "key is a symbol"),
        (lambda: INPUTS >> 3, "needs a callable"),
    ],
)
def test_a_malformed_contract_is_refused(make, message):
    with pytest.raises(dx.DextinyError, match=message):
        make()


def test_a_misspelt_override_does_not_verify_the_old_size():
    compiled = INPUTS.operate(jnp.sin).compile(B=2, D=3)
    with pytest.raises(dx.DextinyError, match="no symbol 'b'"):
        compiled.verify(jnp.sin, bindings={"b": 4})


@pytest.mark.parametrize("stage", [lambda x: x @ x, lambda x: x if x.sum() else -x, str])
def test_a_stage_that_cannot_be_traced_is_named(stage):
    with pytest.raises(dx.DextinyError, match=r"test_chains.py:\d+: .*stage 1 \('broken'\)"):
        INPUTS.operate(jnp.sin).operate(stage, name="broken").compile(B=2, D=3)


def test_every_way_to_add_a_stage_is_the_same():
    expected = lambda x: jnp.sum(jnp.sin(x), axis=1)
    start = INPUTS >> jnp.sin
    for chain in (
        start.operate(jnp.sum, kwargs={"axis": 1}),
        start.operate(jnp.sum, axis=1),
        start.operate(jnp.sum, 1),
        start >> dx.operation(jnp.sum, kwargs={"axis": 1}),
        start >> dx.AbstractModule(jnp.sum, kwargs={"axis": 1}, name="total"),
    ):
        assert chain.compile(B=3, D=3)(expected)
        assert not chain.compile(B=3, D=3)(lambda x: jnp.sum(jnp.sin(x), axis=0))
    assert start.compile(B=3, D=3)(jnp.sin)


def test_a_stage_keeps_the_keywords_it_was_given():
    keywords = {"axis": 1}
    chain = INPUTS.operate(jnp.sum, kwargs=keywords)
    keywords["axis"] = 0
    assert chain.compile(B=3, D=3)(lambda x: x.sum(1))


def test_stages_pass_pytrees_and_may_reuse_the_input():
    chain = (
        INPUTS.operate(lambda x: {"sin": jnp.sin(x), "cos": jnp.cos(x)})
        .operate(lambda both: both["sin"] * both["cos"])
        .operate(jnp.add, INPUTS)
    )
    assert chain.compile(B=2, D=3)(lambda x: jnp.sin(x) * jnp.cos(x) + x)


def test_a_contract_in_64_bits():
    with jax.enable_x64():
        compiled = dx.AbstractArray("2", dtype="float64").operate(lambda x: x * 0.1).compile()
        assert compiled(lambda x: x * 0.1)
        assert not compiled(lambda x: x * float(np.float32(0.1)))
