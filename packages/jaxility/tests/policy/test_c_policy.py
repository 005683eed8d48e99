"""The policy compiler alone, against JAX."""

import ctypes
import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

import jaxpr_core as jc
from jaxility import ModelWarning
from jaxility.lowering import LoweringError, nest
from jaxility.policy._c._emit import emit
from jaxility.policy._c._trace import trace
from jaxility.targets._host import find_target
from jaxility.targets._recipe import C_FLAGS, ZIG_LINK_FLAGS
from jaxility.targets._toolchain import find_toolchain

SIZE, FENCE = 12, 12345.0


def weights(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape) / np.sqrt(shape[0])


def filled(shapes):
    """With seeded weights, as a library's own initialisers take seconds to compile."""

    def fill(leaf):
        is_weight = isinstance(leaf, jax.ShapeDtypeStruct) and leaf.dtype == np.float32
        return (0.2 + weights(*leaf.shape) / 2).astype(np.float32) if is_weight else leaf

    return jax.tree.map(fill, shapes)


def joined(*parts):
    return jnp.concatenate([jnp.ravel(part).astype(jnp.float32) for part in parts])


def in_c(policy, folder, vector_bytes):
    outputs = jax.eval_shape(policy, np.zeros(SIZE, np.float32)).size
    code = emit(trace(policy, {"x": SIZE}, outputs), vector_bytes)
    for name, text in code.files.items():
        (folder / name).write_text(text)
    command = [
        "cc",
        *C_FLAGS,
        *ZIG_LINK_FLAGS,
        "-Werror",
        "-g0",
        "-shared",
        "policy.c",
        "-lm",
        "-o",
        "policy.so",
    ]
    find_toolchain(find_target("host")).run(command, folder)
    function = ctypes.CDLL(str(folder / "policy.so")).ctl_run_policy

    def run(x):
        # Scratch that is read before it is written shows as NaN, and an overrun breaks a fence.
        action, scratch = (np.full(n + 16, np.nan, np.float32) for n in (outputs, code.scratch))
        action[outputs:] = scratch[code.scratch :] = FENCE
        function(*(ctypes.c_void_p(a.ctypes.data) for a in (x, action, scratch)))
        assert {*action[outputs:], *scratch[code.scratch :]} == {FENCE}
        return action[:outputs]

    return lambda rows: np.array([run(x) for x in rows])


def layers_of_every_width():
    def policy(x):
        x = jnp.clip((x - weights(SIZE)) / (1 + weights(SIZE, seed=1) ** 2), -2, 2)
        for width in (1, 7, 24, 64, 75, 3):
            x = jnp.append(jnp.tanh(x @ weights(len(x), width) + weights(width)), x[:2])
        return x + nn.relu(weights(5, 5) @ x)

    return policy


def activations():
    functions = [nn.relu, nn.relu6, nn.leaky_relu, nn.elu, nn.selu, nn.celu, nn.gelu, nn.silu]
    functions += [nn.sigmoid, nn.softplus, nn.soft_sign, nn.mish, nn.hard_tanh, nn.hard_swish]
    functions += [nn.log_sigmoid, nn.glu, nn.softmax, nn.log_softmax, nn.standardize]
    functions += [functools.partial(nn.gelu, approximate=False), nn.logsumexp]
    return lambda x: joined(*(f(x) for f in functions))


def mathematics():
    def policy(x):
        a, b = x[:6], x[6:]
        return joined(
            *(
                jax.grad(lambda v: jnp.tanh(v).sum())(a),
                jnp.sin(a),
                jnp.cos(a),
                jnp.arctan2(a, b),
                jnp.sign(a),
                jnp.round(a),
                jnp.floor(b),
            ),
            *(a**3, (1 + a * a) ** -2, jnp.abs(a) ** 0.7, a % 1.5, jnp.linalg.norm(x), a.prod()),
            *(jnp.where((a > 0) & ~(b > 1) | (a < -1), a, b), jnp.nan_to_num(x), (x > 0).sum()),
            *(
                jnp.any(a > 1),
                jnp.all(b > -2),
                x.min(),
                lax.stop_gradient(jc.marker("tag").bind(a)[0]),
            ),
        )

    return policy


def rearranging():
    def policy(x):
        grid = x.reshape(3, 4)
        return joined(
            *(grid.T * weights(3), x[::-2], x[np.array([5, 0, 0, 7, 3])] + 1, jnp.roll(x, 5)),
            *(jnp.pad(grid, 1, constant_values=2), jnp.stack(jnp.split(x, 3), axis=1), x[:0]),
            *(x.at[np.array([1, 4])].set(x[0]), x.at[2:5].add(x[:3]), jnp.tile(x[:2], 2)),
            *(
                grid - grid.mean(0),
                grid / (1 + grid.var(1, keepdims=True)),
                jnp.outer(x[:2], x[:3]),
            ),
            x[np.array([[3, 1, 4], [1, 5, 9]])].sum(1),
        )

    return policy


def attention_and_ensembles():
    def policy(x):
        tokens = x.reshape(4, 3) @ weights(3, 6)
        heads = tokens.reshape(4, 2, 3)
        members = jnp.einsum("eij,j->ei", weights(3, 5, SIZE), x)
        return joined(
            nn.dot_product_attention(heads, heads[::-1], heads, is_causal=True),
            jnp.einsum("eij,ej->ie", weights(3, 2, 5), members),
        )

    return policy


def long_loops():
    """Too long to unroll: one within another, backwards, and with a counter as an index."""

    def policy(x):
        drive, series = jnp.sin(x), weights(2500, 2).astype(np.float32)

        def cell(h, row):
            settle = lambda i, z: 0.7 * z + 0.1 * drive[i] * row[0][0]
            h = jnp.tanh(lax.fori_loop(0, 9, settle, h) @ weights(SIZE, SIZE) + drive * row[1])
            return h, (h[:2], h[0] > 0)

        h, (rows, signs) = lax.scan(cell, x, (series, 9 * series[:, 1] + x[0]), reverse=True)
        return joined(h, rows[::700], signs[:3], drive)

    return policy


def choices_and_loops():
    def policy(x):
        stacked, rows = lax.scan(
            lambda h, w: (h + jnp.tanh(h @ w), h[0]), x, weights(3, SIZE, SIZE), reverse=True
        )
        return joined(
            *(stacked, rows, jnp.array([-10.0, 0, 10])[jnp.argmax(x[:3])], 2 * jnp.argmin(x) - 1),
            lax.cond(x[0] > 0, jnp.tanh, lambda v: jnp.sqrt(-v[0]) * v, x),
            *(lax.fori_loop(0, 3, lambda i, s: s + x[i], 0.0), nn.one_hot(jnp.argmax(x), SIZE)),
        )

    return policy


def convolutions():
    def policy(x):
        image = jnp.tanh(x @ weights(SIZE, 120)).reshape(1, 5, 6, 4)
        convolve = functools.partial(
            lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NCHW")
        )
        kernel = weights(3, 2, 4, 3).astype(np.float32)
        return joined(
            convolve(image, kernel, (2, 1), "SAME", rhs_dilation=(1, 2)),
            convolve(image, kernel[:, :, :2, :2], (1, 2), "VALID", feature_group_count=2),
            convolve(image, kernel, (3, 3), ((2, 0), (-1, 1)), lhs_dilation=(2, 1)),
            lax.reduce_window(image, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "SAME"),
            lax.reduce_window(image, 0.0, lax.add, (1, 3, 2, 1), (1, 1, 1, 1), "VALID"),
        )

    return policy


def equinox():
    def layers(key):
        return [
            eqx.nn.Lambda(lambda x: x.reshape(2, 6)),
            eqx.nn.Conv1d(2, 3, 3, padding=1, key=key),
            eqx.nn.Lambda(jnp.ravel),
            eqx.nn.LayerNorm(18),
            eqx.nn.Dropout(inference=True),
            eqx.nn.MLP(18, 2, 8, 1, key=key),
        ]

    return eqx.nn.Sequential(filled(eqx.filter_eval_shape(layers, jax.random.key(0))))


def flax():
    linen, nnx = pytest.importorskip("flax.linen"), pytest.importorskip("flax.nnx")
    rngs, start = nnx.Rngs(0), lambda key, shape, dtype: jnp.asarray(weights(*shape), dtype)
    layers = [nnx.Linear(SIZE, 9, kernel_init=start, rngs=rngs)]
    layers += [nnx.BatchNorm(9, scale_init=start, rngs=rngs), nnx.RMSNorm(9, rngs=rngs)]
    model = nnx.Sequential(*layers, nnx.Dropout(0.5, rngs=rngs), nnx.swish)
    model.eval()
    head = linen.Dense(9)
    params = {"params": {"kernel": weights(9, 9), "bias": weights(9)}}
    return lambda x: head.apply(params, model(x))


def jixp_module():
    source = "(define net (chain (residual (rmsnorm 12) (swiglu 12 16)) (mlp 12 [8] 3 #:bias)))"
    module = pytest.importorskip("jixp").compile_source(source).module()
    params = filled(jax.eval_shape(module.init_net, jax.random.key(0)))
    return jax.tree_util.Partial(module.net, params)


@pytest.mark.parametrize(
    ("make", "vector_bytes"),
    [
        *((layers_of_every_width, size) for size in (0, 16, 32)),
        *((activations, 16), (mathematics, 0), (rearranging, 32), (attention_and_ensembles, 16)),
        *((choices_and_loops, 16), (convolutions, 32), (equinox, 0), (flax, 16), (jixp_module, 32)),
        *((long_loops, size) for size in (0, 32)),
    ],
)
def test_the_c_matches_jax_and_passes_on_a_nan_as_it_does(make, vector_bytes, tmp_path):
    policy = make()
    rows = np.random.default_rng(1).normal(size=(24, SIZE)).astype(np.float32)
    rows[-4:] *= 3
    rows[0, 1] = rows[1, 11] = np.nan
    expected = list(map(jax.jit(lambda x: policy(x)), rows))
    np.testing.assert_allclose(in_c(policy, tmp_path, vector_bytes)(rows), expected, 1e-5, 1e-5)


@pytest.mark.parametrize("vector_bytes", [0, 32])
def test_the_exponentials_are_right_to_a_few_roundings(vector_bytes, tmp_path):
    sizes = np.concatenate([np.geomspace(1e-30, 86, 2394), [0, 88.7, 89, 1e30, np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32).reshape(-1, SIZE)
    policy = lambda x: joined(jnp.exp(x), jnp.expm1(x), jnp.tanh(x), nn.sigmoid(x))
    wide = x.astype(np.float64)
    with np.errstate(over="ignore"):
        exact = [np.exp(wide), np.expm1(wide), np.tanh(wide), 1 / (1 + np.exp(-wide))]
        exact = np.hstack(exact).astype(np.float32)
    np.testing.assert_allclose(in_c(policy, tmp_path, vector_bytes)(x), exact, 4e-7, 3e-38)


def test_a_nest_walks_any_places_in_order():
    rng = np.random.default_rng(0)
    for _ in range(200):
        index = np.arange(120).reshape(2, 3, 4, 5).transpose(rng.permutation(4))
        index = index[tuple(slice(None, None, rng.choice([-2, -1, 1, 1, 3])) for _ in range(4))]
        regular = rng.random() < 0.7
        index = (
            index if regular else index.take(rng.integers(0, 9, 4), rng.integers(4), mode="wrap")
        )
        walk = nest(index)
        places = walk.starts[0]
        for loop in walk.loops:
            places = np.add.outer(places, loop.steps[0] * np.arange(loop.count))
        assert places.ravel().tolist() == index.ravel().tolist()
        assert walk.starts.size == 1 or not regular


def test_the_code_does_not_grow_with_the_weights_and_reuses_its_memory():
    def code(width, depth):
        def policy(x):
            for layer in range(depth):
                x = jnp.tanh(x @ weights(len(x), width, seed=layer))
            return x[:2]

        return emit(trace(policy, {"x": SIZE}, 2), 16)

    small, wide, deep = code(8, 3), code(100, 3), code(8, 9)
    assert small.files["policy.c"].count("\n") == wide.files["policy.c"].count("\n")
    assert deep.scratch == small.scratch


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda x: jnp.sort(x), "`sort` cannot be compiled into a C policy: there is no rule"),
        (lambda x: x + jax.random.normal(jax.random.key(0), (SIZE,)), "is deterministic"),
        (lambda x: x.astype(jnp.bfloat16).astype(jnp.float32), "gives bfloat16"),
        (lambda x: x.astype(jnp.int32) * 1.0, "makes integers of floats"),
        (lambda x: x * (jnp.argmax(x) // 2), "applied to integers"),
        (lambda x: x[(x > 0).astype(jnp.int32)], "indices depend on the policy's inputs"),
        (lambda x: jnp.take(x, np.arange(SIZE) + 1), "outside the array"),
        (lambda x: x.at[np.array([1, 1])].add(x[:2]), "at most one to each"),
        (lambda x: lax.while_loop(lambda v: v[0] < 9, jnp.exp, x), "`while` cannot"),
        (lambda x: jax.debug.print("{}", x) or x, "Remove it"),
        (lambda x: jnp.broadcast_to(x, (10**6, SIZE)).sum(0), "too large for plain C"),
        (lambda x: x if x[0] > 0 else -x, "Python cannot branch"),
        (lambda x: x @ jnp.ones((5, SIZE)), r"called with x of shape \(12,\)"),
    ],
)
def test_anything_else_is_refused_at_the_users_line(policy, message):
    with pytest.raises(LoweringError, match=message) as caught:
        trace(policy, {"x": SIZE}, SIZE)
    assert str(caught.value).startswith(f"{__file__}:{policy.__code__.co_firstlineno}: ")


@pytest.mark.parametrize(
    "policy",
    [
        lambda x: x[SIZE] * x,
        lambda x: jnp.asarray(weights(SIZE, SIZE))[SIZE] * x,
        lambda x: x[np.arange(SIZE) + 1],
        lambda x: x.at[SIZE].set(0),
    ],
)
def test_a_constant_index_out_of_range_is_a_warning(policy):
    with pytest.warns(ModelWarning, match=rf"{policy.__code__.co_firstlineno}: index 12 is out of"):
        trace(policy, {"x": SIZE}, SIZE)


@pytest.mark.parametrize("policy", [lambda x: (x, x), lambda x: x[None], lambda x: x > 0])
def test_the_result_must_be_one_vector_of_floats(policy):
    with pytest.raises(LoweringError, match=r"one array of floats of shape \(12,\)"):
        trace(policy, {"x": SIZE}, SIZE)


def test_float64_weights_are_rounded_and_the_process_keeps_its_precision():
    with jax.enable_x64(True):
        wide = jnp.asarray(weights(SIZE, 2))
        digest = trace(lambda x: x @ wide, {"x": SIZE}, 2).digest()
        assert jnp.ones(1).dtype == wide.dtype == np.float64
    assert digest == trace(lambda x: x @ weights(SIZE, 2), {"x": SIZE}, 2).digest()


def test_what_the_action_does_not_need_is_left_out():
    def actor_critic(x):
        noise = jax.random.normal(jax.random.key(0), (2,))
        return x[:2] * weights(2), jnp.sort(x @ weights(SIZE, 50))[:2] + noise

    assert trace(lambda x: actor_critic(x)[0], {"x": SIZE}, 2).weights == 2
