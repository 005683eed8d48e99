"""`decode_` against the full pass, and at the ends of its cache."""

import jax
import numpy as np
import pytest

import jixp

IDS = np.random.default_rng(0).integers(11, size=(2, 6))
LM = """(define block (chain
    (residual (layernorm 8) (attention 8 4 #:causal #:rope #:kv-heads 2 #:bias {}) (dropout 0.5))
    (residual (swiglu 8 6))))
  (define net #:decode
    (chain (embedding 11 8) (pos-embedding 7 8) (repeat 2 block {}) (tied-head)))"""


def in_pieces(net, cache, ends, *arrays):
    outputs = []
    for start, end in zip((0, *ends), ends, strict=False):
        out, cache = net.call("decode_net", net.params, *(a[:, start:end] for a in arrays), cache)
        outputs.append(out)
    return np.concatenate(outputs, 1)


@pytest.mark.parametrize("options", ["#:scan", pytest.param("#:remat", marks=pytest.mark.slow)])
def test_pieces_give_the_full_pass(both, options):
    net = both(LM.format("", options))
    cache = net.jax.init_net_cache((2, 8))
    net.assert_close(net.mlx.init_net_cache((2, 8)), cache)
    net.assert_close(in_pieces(net, cache, (2, 4, 6), IDS), net(IDS))

    unknown = np.where(np.arange(6) == 3, [[-1], [5]], IDS)
    out = in_pieces(net, cache, (2, 4, 6), unknown)
    assert np.isnan(out).any(axis=-1).tolist() == [[0, 0, 0, 1, 1, 1], [0] * 6]
    net.assert_close(out, net(unknown))

    past_the_table = in_pieces(net, cache, (2, 4, 6, 8), np.tile(IDS, 2))
    assert np.isnan(past_the_table[0]).any(axis=-1).tolist() == [0] * 7 + [1]


def test_prompts_padded_on_the_left(both):
    net, keep = both(LM.format("#:mask keep", "#:scan")), np.arange(6) >= np.array([[2], [0]])
    out = in_pieces(net, net.jax.init_net_cache((2, 6)), (3, 6), IDS, keep)
    net.assert_close(out, net(IDS, keep))


def test_a_cache_that_is_full_or_of_another_batch(both):
    net, x = both("(define net #:decode (attention 2 1 #:causal))"), np.ones((2, 6, 2), "f4")
    cache = net.jax.init_net_cache((2, 3))
    out = in_pieces(net, cache, (2, 4, 6), x)
    assert np.isnan(out[0]).all(axis=-1).tolist() == [0, 0, 1, 1, 1, 1]
    net.raises("cannot hold", "decode_net", net.params, x, cache)
    net.raises("cannot hold", "decode_net", net.params, x[:1, :1], cache)


def test_a_recurrent_policy_on_pictures_runs_a_frame_at_a_time(both):
    net = both("""(define net #:decode (chain
        (shape _ 4 4 1) (conv 1 2 3 #:stride 2) (flatten image) (conv 8 3 [3] #:causal)
        (recur h 3 (concat identity (input h)) (mlp 6 [] 3) tanh)))""")
    frames = np.random.default_rng(0).normal(size=(2, 4, 4, 4, 1)).astype("f4")
    cache = net.jax.init_net_cache((2, 1))
    net.assert_close(in_pieces(net, cache, (1, 2, 3, 4), frames), net(frames))


def test_a_step_costs_one_position():
    module = jixp.compile_source(LM.format("", "").replace("(pos-embedding 7 8)", "")).module()
    params = jax.eval_shape(module.init_net, jax.random.key(0))
    cache = jax.eval_shape(lambda: module.init_net_cache((256,)))
    full = module.net.lower(params, np.zeros(256, "i4")).cost_analysis()["flops"]
    step = module.decode_net.lower(params, np.zeros(1, "i4"), cache).cost_analysis()["flops"]
    assert full > 100 * step


@pytest.mark.slow
def test_compiled_mlx_decodes(both, compiling_mx):
    """The position is an array, which compiled code must not take for a constant."""
    net, x = both("(define net #:decode (attention 2 1 #:causal))"), IDS.reshape(2, 3, 2) / 8
    expected = net(x)
    compiling_mx.enable_compile()
    net.assert_close(in_pieces(net, net.jax.init_net_cache((2, 3)), (1, 2, 3), x), expected)
