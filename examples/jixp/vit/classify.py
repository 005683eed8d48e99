"""Classify a picture with vit.jixp and Google's weights."""

import sys
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from common import pretrained, vision

import jixp

REPO = "google/vit-base-patch16-224"
vit = jixp.compile_file(Path(__file__).with_name("vit.jixp")).module()


def load(repo: str = REPO):
    settings = {"model_type": "vit", "hidden_act": "gelu", "layer_norm_eps": 1e-12}
    tensors = pretrained.weights(repo, **settings, num_attention_heads=vit.DIMS["heads"])
    return partial(vit.vit, vit.import_vit(tensors))


if __name__ == "__main__":
    vision.main(REPO, load, mean=0.5, std=0.5)
