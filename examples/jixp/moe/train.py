"""Train moe.jixp on the bytes of a text, with a penalty that spreads them over the experts."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import jax
from common import bytelm

import jixp

moe = jixp.compile_file(Path(__file__).with_name("moe.jixp")).module()


def logits(params, tokens):
    return moe.moe(params, tokens, moe.init_moe_state())[0]


def imbalance(params, tokens):
    _, state = moe.moe(params, tokens, moe.init_moe_state())
    return 0.01 * sum(layers.sum() for layers in jax.tree.leaves(state))


if __name__ == "__main__":
    bytelm.main(moe.init_moe, logits, penalty=imbalance)
