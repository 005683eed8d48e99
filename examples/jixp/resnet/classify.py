"""Classify a picture with resnet.jixp and Microsoft's weights."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from common import pretrained, vision

import jixp

REPO = "microsoft/resnet-50"
resnet = jixp.compile_file(Path(__file__).with_name("resnet.jixp")).module()


def load(repo: str = REPO):
    settings = {"model_type": "resnet", "hidden_act": "relu", "downsample_in_bottleneck": False}
    tensors = pretrained.weights(repo, **settings, downsample_in_first_stage=False)
    params, state = resnet.import_resnet(tensors)
    return lambda pixels: resnet.resnet(params, pixels, state)[0]


if __name__ == "__main__":
    vision.main(REPO, load, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
