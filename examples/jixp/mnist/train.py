"""Train mnist.jixp with momentum, on MNIST or any data set in its format."""

import argparse
import gzip
import math
import struct
import sys
import zlib
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import jax
import jax.numpy as jnp
import mnist
import numpy as np
from common import data

MNIST = "https://storage.googleapis.com/cvdf-datasets/mnist"
BATCH = 128


def read_idx(source: str, name: str) -> np.ndarray:
    path = f"{source.rstrip('/')}/{name}"
    unpacked = not data.is_url(source) and Path(path).expanduser().is_file()
    content = data.read(path if unpacked else f"{path}.gz")
    try:
        content = content if unpacked else gzip.decompress(content)
        shape = struct.unpack_from(f">{content[3]}I", content, 4)
        return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)
    except (OSError, EOFError, IndexError, ValueError, struct.error, zlib.error) as error:
        sys.exit(f"{path} is not a whole IDX file of bytes: {error}")


def load(source: str, split: str) -> tuple[np.ndarray, np.ndarray]:
    images = read_idx(source, f"{split}-images-idx3-ubyte")
    labels = read_idx(source, f"{split}-labels-idx1-ubyte")
    if images.shape != (labels.size, 28, 28) or not labels.size or labels.max() > 9:
        sys.exit(f"expected 28 by 28 images, each with a label from 0 to 9, in {source}")
    return images.reshape(-1, 784).astype(np.float32) / 255, labels.astype(np.int32)


def cross_entropy(params, images, labels):
    log_p = jax.nn.log_softmax(mnist.classifier(params, images))
    return -jnp.take_along_axis(log_p, labels[:, None], axis=1).mean()


@jax.jit
def learn(params, velocity, images, labels, rate):
    loss, grads = jax.value_and_grad(cross_entropy)(params, images, labels)
    velocity = jax.tree.map(lambda v, g: 0.9 * v + g, velocity, grads)
    return jax.tree.map(lambda p, v: p - rate * v, params, velocity), velocity, loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=MNIST, help="a folder or URL with the four IDX files")
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()
    images, labels = load(args.data, "train")
    test_images, test_labels = load(args.data, "t10k")

    params = mnist.init_classifier(jax.random.key(0))
    velocity = jax.tree.map(np.zeros_like, params)
    rng, steps = np.random.default_rng(0), math.ceil(len(images) / BATCH)
    for epoch in range(args.epochs):
        losses = []
        for step, rows in enumerate(np.array_split(rng.permutation(len(images)), steps)):
            rate = 0.1 * (1 - (epoch + step / steps) / args.epochs)
            params, velocity, loss = learn(params, velocity, images[rows], labels[rows], rate)
            losses.append(loss)
        accuracy = np.mean(mnist.classifier(params, test_images).argmax(axis=1) == test_labels)
        line = f"epoch {epoch + 1}  loss {np.mean(losses):.4f}  test accuracy {accuracy:.2%}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
