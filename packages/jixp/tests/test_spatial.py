"""Convolution, pooling and the norms over positions, against Flax, SciPy and NumPy."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy.signal import correlate2d

RNG = np.random.default_rng(0)
IMAGES, SEQUENCES = (RNG.normal(size=s).astype("f4") for s in ((2, 8, 7, 4), (2, 7, 4)))


def flax(layer, params, x):
    names = {"w": "kernel", "b": "bias", "shift": "bias", "scale": "scale"}
    return jax.jit(layer.apply)({"params": {names[k]: params[k] for k in params}}, x)


@pytest.mark.parametrize(
    ("form", "layer"),
    [
        ("3 #:bias", nn.Conv(6, (3, 3))),
        ("[2 4] #:bias #:groups 2", nn.Conv(6, (2, 4), feature_group_count=2)),
        ("3 #:stride [2 1] #:dilation 2", nn.Conv(6, (3, 3), (2, 1), 2, 1, 2, use_bias=False)),
        ("[3] #:stride 2 #:padding 0 #:bias", nn.Conv(6, (3,), 2, "VALID")),
        ("[3] #:causal #:dilation 2 #:bias", nn.Conv(6, (3,), 1, "CAUSAL", kernel_dilation=2)),
    ],
)
def test_convolutions(both, form, layer):
    net = both(f"(define net (conv 4 6 {form}))")
    x = IMAGES if len(layer.kernel_size) == 2 else SEQUENCES
    net.assert_close(net(x), flax(layer, net.params, x))


def test_a_convolution_is_a_correlation_with_any_batch_axes(both):
    net = both("(define net (conv 1 1 3))")
    expected = correlate2d(IMAGES[0, ..., 0], net.params["w"][..., 0, 0], "same")[..., None]
    net.assert_close(net(IMAGES[0, ..., :1]), expected)
    net.assert_close(net(IMAGES[None, ..., :1])[0, 0], expected)


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("(pool max 2)", lambda x: nn.max_pool(x, (2, 2), (2, 2))),
        (
            "(pool max 3 #:stride 2 #:padding 1)",
            lambda x: nn.max_pool(x, (3, 3), (2, 2), [(1, 1)] * 2),
        ),
        (
            "(pool mean [3 2] #:stride 1 #:padding 1)",
            lambda x: nn.avg_pool(x, (3, 2), None, [(1, 1)] * 2),
        ),
        ("(pool mean [3])", lambda x: nn.avg_pool(x, (3,), (3,))),
        ("(pool mean image)", lambda x: x.mean((1, 2))),
        ("(pool max seq)", lambda x: x.max(1)),
        ("(pool first seq)", lambda x: x[:, 0]),
        ("(pool last seq)", lambda x: x[:, -1]),
        ("(flatten image)", lambda x: x.transpose(0, 3, 1, 2).reshape(2, -1)),
    ],
)
def test_pools(both, form, expected):
    net = both(f"(define net {form})")
    x = (SEQUENCES if "seq" in form or "[3]" in form else IMAGES) - 3  # Padding must not win.
    net.assert_close(net(x), expected(x))


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("mean", np.mean),
        ("max", np.max),
        ("first", lambda x, _: x[0]),
        ("last", lambda x, _: x[-1]),
    ],
)
def test_a_masked_pool_sees_only_what_is_kept(both, how, expected):
    net = both(f"(define net (pool {how} seq #:mask keep))")
    keep = np.array([[0, 1, 1, 0, 1, 0, 0], [0] * 7], bool)
    out = net(np.where(keep[..., None], SEQUENCES, np.float32("nan")), keep)
    net.assert_close(out, np.stack([expected(SEQUENCES[0, keep[0]], 0), np.zeros(4)]))


def test_patches_are_a_dense_layer_on_each_tile_row_by_row(both):
    net, x = both("(define net (patches 4 5 [4 3] #:bias))"), IMAGES[:, :, :6]
    tiles = [x[:, i : i + 4, j : j + 3].reshape(2, -1) for i in (0, 4) for j in (0, 3)]
    net.assert_close(net(x), np.stack(tiles, 1) @ net.params["w"].reshape(-1, 5) + net.params["b"])
    net.raises("does not divide", "net", net.params, IMAGES)


@pytest.mark.parametrize(("over", "x"), [("image", IMAGES), ("seq", SEQUENCES)])
def test_group_norm(both, over, x):
    net = both(f"(define net (groupnorm 4 2 #:over {over} #:eps 0.1))")
    net.assert_close(net(x), flax(nn.GroupNorm(2, epsilon=0.1), net.params, x))
    net.assert_close(net(x[1]), net(x)[1])


def test_batch_norm_learns_its_statistics_in_training_alone(both):
    net, x = both("(define net (batchnorm 4 #:momentum 0.25))"), 2 * IMAGES + 1
    scale, shift, rows = net.params["scale"], net.params["shift"], x.reshape(-1, 4)
    out, state = net(x, net.call("init_net_state"), train=True)
    net.assert_close(out, (x - rows.mean(0)) / np.sqrt(rows.var(0) + 1e-5) * scale + shift)
    net.assert_close(state, {"mean": rows.mean(0) / 4, "var": 0.75 + rows.var(0, ddof=1) / 4})

    out, after = net(x, state)
    net.assert_close(out, (x - state["mean"]) / np.sqrt(state["var"] + 1e-5) * scale + shift)
    net.assert_close(after, state)
    net.raises("one example", "net", net.params, x[0, 0, 0], state, train=True)
    net.raises(r"expected state to be .*'var'", "net", net.params, x, {"mean": state["mean"]})


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "#:remat", "#:scan", "#:scan #:remat"])
def test_a_residual_network_has_flaxs_gradient(both, options):
    net = both(f"""(define net (chain
        (repeat 2 {options} (residual (conv 4 4 3) (batchnorm 4) relu))
        (pool max 2) (pool mean image)))""")
    copy = lambda tree, i: jax.tree.map(lambda a: a[i], tree) if "scan" in options else tree[i]

    def loss(params):
        x = IMAGES
        for conv, norm, _ in (copy(params[0], i) for i in range(2)):
            variables = {"params": {"scale": norm["scale"], "bias": norm["shift"]}}
            variables["batch_stats"] = {"mean": np.zeros(4), "var": np.ones(4)}
            y = flax(nn.Conv(4, (3, 3), use_bias=False), conv, x)
            x = x + nn.relu(nn.BatchNorm(False).apply(variables, y, mutable=True)[0])
        return (nn.max_pool(x, (2, 2), (2, 2)).mean((1, 2)) ** 2).sum()

    state = net.call("init_net_state")
    net.assert_close(net.gradient(IMAGES, state, train=True), jax.jit(jax.grad(loss))(net.params))
    _, after = net(IMAGES, state, train=True)
    first, second = (copy(after[0], i)[1]["mean"] for i in range(2))
    assert np.abs(first - second).min() > 0
    assert not any(copy(state[0], i)[1]["mean"].any() for i in range(2))


def test_sizes_that_only_a_call_reveals(both):
    net = both("(define net (chain (shape 8 _ 4) (conv 4 4 [3 8] #:padding 0)))")
    net.raises(r"\(\.\.\., 8, _, 4\), got \(2, 7, 7, 4\)", "net", net.params, IMAGES[:, 1:])
    net.raises("window|[Ss]patial", "net", net.params, IMAGES)
    net = both("(define net (sum (pool max 2) (conv 4 4 1 #:stride 2)))")
    assert net(IMAGES[:, :, :6]).shape == (2, 4, 3, 4)
    net.raises("cannot join", "net", net.params, IMAGES[:, :, :3])  # 1 would broadcast to 2.


@pytest.mark.slow
@pytest.mark.parametrize("target", ["jax", "mlx"])
def test_every_layer_keeps_a_narrow_type(build, mx, target):
    module = build(
        """(chain (conv 4 4 3 #:bias) (batchnorm 4) (groupnorm 4 2) (pool mean 1) (pool max 2)
        (patches 4 4 1) (dropout 0.5) (attention 4 2 #:mask keep) (experts 4 3 2 (mlp 4 [] 4))
        (recur h 4 (layer cell 4 4 (input h 4) (tanh (+ x (* 0.5 h)))))
        (pool mean seq #:mask keep))""",
        target,
    )
    np_, key = (jax.numpy, jax.random.key(0)) if target == "jax" else (mx, mx.random.key(0))
    run = jax.eval_shape if target == "jax" else lambda function: function()

    def forward():
        params = jax.tree.map(lambda a: a.astype(np_.bfloat16), module.init_net(key))
        x, keep = np_.array(IMAGES).astype(np_.bfloat16), np_.ones((2, 12), np_.bool_)
        return module.net(params, x, keep, module.init_net_state(), key, True)[0]

    assert run(forward).dtype == np_.bfloat16
