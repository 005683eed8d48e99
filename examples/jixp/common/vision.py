"""Name what a picture shows, with a pretrained model."""

import argparse
import sys
from collections.abc import Callable

import jax
import numpy as np
from common import pretrained
from PIL import Image, ImageOps


def main(
    repo: str, load: Callable[[str], Callable[[np.ndarray], jax.Array]], mean: object, std: object
) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture")
    parser.add_argument("--model", default=repo, help="a name on the Hub, or a folder")
    args = parser.parse_args()
    try:
        picture = ImageOps.exif_transpose(Image.open(args.picture)).convert("RGB")
    except OSError as error:
        sys.exit(f"cannot read {args.picture}: {error}")
    pixels = (np.asarray(ImageOps.fit(picture, (224, 224))) / 255 - mean) / std
    chances = jax.nn.softmax(load(args.model)(pixels.astype(np.float32)))
    labels = pretrained.config(args.model)["id2label"]
    for i in np.argsort(-chances)[:5]:
        print(f"{chances[i]:6.1%}  {labels[str(i)]}")
