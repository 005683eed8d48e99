"""Read a model from the Hugging Face Hub or a folder, and generate text with it."""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from common.sampling import decode
from huggingface_hub import hf_hub_download
from safetensors.flax import load_file
from tokenizers import Tokenizer

type Weights = dict[str, np.ndarray]


def find(repo: str, name: str) -> Path:
    try:
        folder = Path(repo).expanduser()
        return (folder / name if folder.is_dir() else Path(hf_hub_download(repo, name))).resolve(
            True
        )
    except Exception as error:  # The Hub's errors share no narrower base.
        sys.exit(f"cannot get {name} from {repo}: {error}")


def config(repo: str) -> dict[str, Any]:
    return json.loads(find(repo, "config.json").read_bytes())


def weights(repo: str, **expected: object) -> Weights:
    """Float32 arrays by name. `expected` holds settings that no weight's shape would reveal."""
    settings = config(repo)
    settings |= settings.get("rope_parameters") or {}  # Newer files keep rope_theta there.
    for key, value in expected.items():
        if settings.get(key, value) != value:
            sys.exit(f"{repo} has {key} = {settings[key]}, but this model is written for {value}")
    tensors = load_file(find(repo, "model.safetensors"))
    return {name: np.asarray(tensor, np.float32) for name, tensor in tensors.items()}


def stack(layers: list[Any]) -> Any:
    """A list of layers in the layout of `(repeat ... #:scan)`."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *layers)


def checked(params: Any, init: Callable[..., Any]) -> Any:
    """`params` on the device, if they have the shapes that `init` would make."""
    shapes = lambda tree: jax.tree.map(lambda leaf: leaf.shape, tree)
    if shapes(params) != shapes(jax.eval_shape(init, jax.random.key(0))):
        sys.exit("these weights do not have the shapes that the .jixp file defines")
    return jax.device_put(params)


def main(
    repo: str,
    load: Callable[[str], Any],
    step: Callable[..., Any],
    cache: Callable[..., Any],
    context: int,
) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The capital of France is")
    parser.add_argument("--model", default=repo, help="a name on the Hub, or a folder")
    parser.add_argument("--tokens", type=int, default=24, help="how many to generate")
    parser.add_argument("--temperature", type=float, default=0.0, help="0 takes the likeliest")
    args = parser.parse_args()
    if not args.prompt or args.tokens < 1 or not args.temperature >= 0:
        parser.error("expected a prompt, positive --tokens and a --temperature of 0 or more")

    tokenizer = Tokenizer.from_file(str(find(args.model, "tokenizer.json")))
    tokens = tokenizer.encode(args.prompt).ids
    window = len(tokens) + args.tokens
    if window > context:
        parser.error(f"the prompt and --tokens come to {window}; the model takes {context}")
    params, end = load(args.model), config(args.model).get("eos_token_id")
    shown = tokenizer.decode(tokens)
    print(shown, end="", flush=True)
    for token in decode(step, cache, params, tokens, args.tokens, args.temperature):
        if token == end:
            break
        tokens.append(token)
        text = tokenizer.decode(tokens).rstrip("\ufffd")  # A character may span several tokens.
        print(text[len(shown) :], end="", flush=True)
        shown = text
    print()
