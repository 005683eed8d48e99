"""Functions of blocks, branches, inputs, masks, dropout, recurrence and experts."""

from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import erf, softmax

import jixp

EXAMPLES = Path(__file__).parents[3] / "examples/jixp"
RNG = np.random.default_rng(0)
X, MEMORY, GOAL = (RNG.normal(size=s).astype("f4") for s in ((2, 5, 4), (2, 6, 3), (2, 3)))
KEEP = np.array([[1, 1, 1, 0, 0], [0, 1, 0, 1, 1]], bool)


def weight(mlp):
    return mlp[0]["w"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("identity", X),
        ("leaky-relu", np.where(X > 0, X, X / 100)),
        ("elu", np.where(X > 0, X, np.expm1(X))),
        ("gelu-exact", X / 2 * (1 + erf(X / np.sqrt(2)))),
        ("softplus", np.log1p(np.exp(X))),
        ("softmax", softmax(X, -1)),
    ],
)
def test_bare_activations(both, name, expected):
    np.testing.assert_allclose(both(f"(define net {name})")(X), expected, atol=2e-6)


def test_functions_take_and_give_blocks_and_each_use_has_its_own_parameters(both):
    net = both("""
        (define times (lambda (n b) (if (= n 1) b (chain b (times (- n 1) b)))))
        (define with (lambda (act) (lambda (hidden) (mlp 4 hidden 4 #:activation act))))
        (define rectified (with relu))
        (define net (times 2 (residual (rectified [3]))))""")
    first, second = net.params
    step = lambda p, x: x + np.maximum(x @ p[0]["w"], 0) @ p[1]["w"]
    net.assert_close(net(X), step(second, step(first, X)))
    first, second = net.mlx.init_net(net.mx.random.key(0))
    assert not np.allclose(weight(first), weight(second))


def test_the_users_names_hide_the_newer_forms(both):
    net = both("""(let-dim pool 4 conv 2) (define sum (lambda (a b) (define concat +) (concat a b)))
        (define mlp (lambda (n) (* n conv))) (define relu (mlp pool [] (sum 1 (mlp 1))))
        (define flatten (lambda (b) b))
        (define net (chain (pool first seq) (flatten relu)))""")
    net.assert_close(net(X), X[:, 0] @ weight(net.params[1]))


def test_branches(both):
    net = both("""(define net (outputs
        (added (sum (mlp 4 [] 4) identity tanh))
        (gated (product identity (chain (pool mean seq) (mlp 4 [] 4))))
        (both-ways (concat identity (mlp 4 [] 2)) relu)))""")
    p = net.params
    expected = {
        "added": X @ weight(p["added"][0]) + X + np.tanh(X),
        "gated": X * (X.mean(1) @ weight(p["gated"][1][1]))[:, None],
        "both_ways": np.maximum(np.concatenate([X, X @ weight(p["both_ways"][0][1])], -1), 0),
    }
    net.assert_close(net(X), expected)


def test_many_branches(both):
    net = both(f"(define net (sum {'tanh ' * 20} identity))")
    net.assert_close(net(X), 20 * np.tanh(X) + X)


def test_an_input_with_fewer_axes_belongs_to_its_example(both):
    """As many examples as positions: NumPy's broadcasting would mix them up."""
    net, x = both("(define net (concat identity (input goal 3)))"), X[:, :2]
    net.assert_close(net(x, GOAL), np.concatenate([x, np.repeat(GOAL[:, None], 2, 1)], -1))
    net.raises("cannot join", "net", net.params, x, GOAL[:1])
    net.raises(r"\(\.\.\., 3\), got \(2, 2\)", "net", net.params, x, GOAL[:, :2])


def test_inputs_are_arguments_and_let_names_a_value(both):
    net = both("""(define net (let (code (input action) (embedding 7 3))
        (product (input code) (sum (input goal) (input code)))))""")
    code = net.params[0][1][[6, 0]]
    net.assert_close(net(np.array([6, 0]), GOAL), code * (GOAL + code))
    wide = net.jax.net(net.params, goal=GOAL, action=np.array([2**32 + 6, 0]))
    assert np.isnan(wide).all(axis=-1).tolist() == [True, False]


def flax_attention(params, x, context, visible):
    split = lambda p, shape: {"kernel": p["w"].reshape(shape)}
    names = {"q": "query", "k": "key", "v": "value"}
    variables = {names[n]: split(params[n], (-1, 2, 2)) for n in names}
    variables["out"] = split(params["o"], (2, 2, 4))
    layer = nn.MultiHeadAttention(2, qkv_features=4, use_bias=False)
    return jax.jit(layer.apply)({"params": variables}, x, context, mask=visible[:, None])


def test_cross_attention_ignores_what_is_masked(both):
    net = both("(define net (attention 4 2 #:context memory #:context-dim 3 #:mask known))")
    known = np.arange(6) < np.array([[4], [6]])
    spoiled = np.where(known[..., None], MEMORY, np.float32("nan"))
    net.assert_close(net(X, spoiled, known), flax_attention(net.params, X, MEMORY, known[:, None]))
    assert all(np.isfinite(g).all() for g in jax.tree.leaves(net.gradient(X, spoiled, known)))
    assert not net(X, MEMORY, known & False).any()
    net.raises("boolean mask", "net", net.params, X, MEMORY, known.astype("f4"))
    net.raises(r"shape \(2, 6\)", "net", net.params, X, MEMORY, known[:, :1])


@pytest.mark.parametrize("causal", ["", "#:causal"])
def test_a_padding_mask(both, causal):
    net = both(f"(define net (attention 4 2 {causal} #:mask keep))")
    visible = KEEP[:, None] & (np.tri(5, dtype=bool) if causal else True)
    out = net(np.where(KEEP[..., None], X, np.float32("nan")), KEEP.astype("i4"))
    net.assert_close(out[KEEP], flax_attention(net.params, X, X, visible)[KEEP])


def test_a_padded_classifier_gives_each_text_what_it_gives_it_alone(both):
    net = both("""(define net (chain (embedding 9 4 #:mask keep)
        (residual (attention 4 2 #:mask keep)) (pool mean seq #:mask keep)))""")
    ids, keep = np.array([3, 8, -1, -1]), np.array([True, True, False, False])
    net.assert_close(net(ids, keep), net(ids[:2], keep[:2]))
    net.assert_close(net.gradient(ids, keep), net.gradient(ids[:2], keep[:2]))
    assert np.isnan(net(ids, keep | True)).all()


@pytest.mark.parametrize(
    ("rest", "spoiled"),
    [
        ("(outputs (a (recur h 4 (sum identity (input h)))))", [0, 1, 1]),
        ("(outputs (a (recur h 4 #:reverse (sum identity (input h)))))", [1, 1, 1]),
        ("(let (all identity) (outputs (a (attention 4 2 #:context all))))", [1, 1, 1]),
        ("(outputs (a (pool max [2] #:stride 1)))", [1, 1]),
    ],
)
def test_an_unknown_id_shows_wherever_it_counts(both, rest, spoiled):
    out = both(f"(define net (chain (embedding 9 4) {rest}))")(np.array([1, 9, 2]))
    assert np.isnan(out["a"]).all(axis=-1).tolist() == spoiled


@pytest.mark.parametrize("target", ["jax", "mlx"])
@pytest.mark.parametrize(
    "block",
    [
        "(chain (dropout 0.2) (dropout 0.2))",
        "(repeat 2 (dropout 0.2) #:remat)",
        "(repeat 2 (dropout 0.2) #:scan)",
    ],
)
def test_each_dropout_draws_its_own_mask_in_training_alone(build, mx, target, block):
    module, (np_, key) = build(block, target), {"jax": (jnp, jax), "mlx": (mx, mx)}[target]
    key, x = key.random.key, np_.ones(20_000)
    params = module.init_net(key(0))
    first, again, other = (np.asarray(module.net(params, x, key(i), True)) for i in (1, 1, 2))
    np.testing.assert_allclose(np.unique(first), [0, 1 / 0.64], rtol=1e-6)
    assert np.mean(first > 0) == pytest.approx(0.64, abs=0.015)
    assert (first == again).all()
    assert (first != other).any()
    assert (np.asarray(module.net(params, x)) == 1).all()
    slope = (jax if target == "jax" else mx).grad(
        lambda x: module.net(params, x, key(1), True).sum()
    )
    np.testing.assert_allclose(np.asarray(slope(x)), first, rtol=1e-6)
    with pytest.raises(ValueError, match="needs a key"):
        module.net(params, x, train=True)


@pytest.mark.parametrize("reverse", [False, True])
def test_the_examples_gru_is_flaxs(both, reverse):
    source = (EXAMPLES / "gru/gru.jixp").read_text()
    source = source[: source.index("(define lm")].replace(
        "recur h d", "recur h d #:reverse" if reverse else "recur h d"
    )
    net = both(source + "(define net (gru 4 3))")
    wx, wh, bx, bh = (np.split(net.params[n], 3, -1) for n in ("wx", "wh", "bx", "bh"))
    cell = {f"h{gate}": {"kernel": wh[i]} for i, gate in enumerate("rzn")}
    for i, gate in enumerate("rzn"):  # Flax has one bias where two would only be added.
        cell[f"i{gate}"] = {"kernel": wx[i], "bias": bx[i] + bh[i] * (gate != "n")}
    cell["hn"]["bias"] = bh[2]
    rnn = nn.RNN(nn.GRUCell(3), reverse=reverse, keep_order=True)
    net.assert_close(net(X), jax.jit(rnn.apply)({"params": {"cell": cell}}, X))


def test_the_manuals_lstm_is_flaxs(both):
    page = (EXAMPLES.parents[1] / "docs/jixp/composing.md").read_text("utf-8")
    net = both(
        page[page.index("(define lstm") : page.index("(define tagger")] + "(define net (lstm 4 3))"
    )
    w, b = (np.split(net.params[0][name], 4, -1) for name in "wb")
    cell = {f"i{gate}": {"kernel": w[i][:4]} for i, gate in enumerate("gfio")}
    cell |= {f"h{gate}": {"kernel": w[i][4:], "bias": b[i]} for i, gate in enumerate("gfio")}
    net.assert_close(net(X), jax.jit(nn.RNN(nn.LSTMCell(3)).apply)({"params": {"cell": cell}}, X))


@pytest.mark.parametrize("reverse", ["", "#:reverse"])
def test_a_recurrence_steps_over_masked_positions(both, reverse):
    net = both(f"""(define net (recur h 3 {reverse} #:mask keep
        (concat identity (input h)) (mlp 7 [] 3) tanh))""")
    x, keep = np.where(KEEP[1, :, None], X[1], np.float32("nan")), KEEP[1]
    net.assert_close(net(x, keep)[keep], net(x[keep], keep[keep]))
    assert np.isfinite(weight(net.gradient(x, keep)[1])).all()


@pytest.mark.parametrize("target", ["jax", "mlx"])
def test_a_recurrence_refuses_a_sequence_for_a_vector(target):
    xp = jnp if target == "jax" else pytest.importorskip("mlx.core")
    source = "(define net (recur h 4 (sum identity (input h) (input goal 4))))"
    net = jixp.compile_source(source).module(target).net
    params, x = [{}, {}, {}], xp.array(X)
    np.testing.assert_allclose(net(params, x, x[:, 0]), (X + X[:, :1]).cumsum(1), atol=1e-5)
    with pytest.raises(ValueError, match="one vector for each example"):
        net(params, x, x)


def every_expert(params, x, top):
    """All the experts on all the tokens, and then a choice."""
    chances = jax.nn.softmax(x @ params["router"]["w"])
    chosen = chances >= jnp.sort(chances)[..., -top, None]
    weights = chosen * chances / ((chosen * chances).sum(-1, keepdims=True) if top > 1 else 1)
    first, second = (layer["w"] for layer in params["experts"])
    hidden = jnp.tanh(jnp.einsum("...i,eih->...eh", x, first))
    load, mean = chosen.reshape(-1, 5).mean(0) / top, chances.reshape(-1, 5).mean(0)
    return jnp.einsum("...e,...eh,eho->...o", weights, hidden, second), {"balance": 5 * load @ mean}


@pytest.mark.parametrize(
    ("top", "tokens", "alike"),
    [(2, (3, 21), False), (1, (), False), (1, (40,), True)],
    ids=["a batch", "one token", "all to one expert"],
)
def test_experts(both, top, tokens, alike):
    net = both(f"(define net (experts 4 5 {top} #:balance (mlp 4 [6] 3 #:activation tanh)))")
    x = RNG.normal(X[0, 0] * alike, 0.01 if alike else 1, (*tokens, 4)).astype("f4")
    state = net.call("init_net_state")
    net.assert_close(net(x, state), jax.jit(every_expert, static_argnums=2)(net.params, x, top))
    if top > 1:
        size = lambda p: sum((a * a).sum() for a in jax.tree.leaves(every_expert(p, x, top)))
        net.assert_close(net.gradient(x, state), jax.jit(jax.grad(size))(net.params))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5, 13))
def test_random_compositions_agree_with_themselves(seed, random_composition, both):
    """On both targets: in one pass and in pieces, and before and after an export."""
    net = both(random_composition(seed).source)
    given = {"x": X, "goal": GOAL, "memory": MEMORY, "keep": KEEP, "known": MEMORY[..., 0] > -1}
    names = list(net.program.summary()["models"][-1].get("inputs", "x"))
    state = [net.call("init_net_state")] if hasattr(net.jax, "init_net_state") else []
    arrays = [*(given[name] for name in names), *state]
    whole = net(*arrays)[0] if state else net(*arrays)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((whole, net.gradient(*arrays))))

    cache, pieces = net.jax.init_net_cache((2, 5)), []
    for span in (slice(0, 3), slice(3, 4), slice(4, 5)):
        piece = (given[n][:, span] if n in ("x", "keep") else given[n] for n in names)
        out, cache = net.call("decode_net", net.params, *piece, cache)
        pieces.append(out)
    net.assert_close(jax.tree.map(lambda *a: np.concatenate(a, 1), *pieces), whole)
    net.assert_close(net.call("import_net", net.call("export_net", net.params)), net.params)


def test_a_call_is_named_in_the_summary():
    block = jixp.compile_file(EXAMPLES / "resnet/resnet.jixp").summary()["models"][0]["block"]
    stage = block["children"][4]
    assert (stage["label"], stage["prefix"]) == ("stage", "resnet.encoder.stages.1")
    assert (stage["in"], stage["shape"]) == (256, "(..., height / 8, width / 8, 512)")
