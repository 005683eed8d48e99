"""Generate text with gpt2.jixp and OpenAI's weights."""

import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import gpt2
import numpy as np
from common import pretrained

REPO = "openai-community/gpt2"


def load(repo: str = REPO) -> Any:
    stored = pretrained.weights(
        repo,
        model_type="gpt2",
        n_layer=gpt2.DIMS["layers"],
        n_head=gpt2.DIMS["heads"],
        activation_function="gelu_new",
        layer_norm_epsilon=1e-5,
        scale_attn_weights=True,
        scale_attn_by_inverse_layer_idx=False,
        tie_word_embeddings=True,
    )
    w = {name.removeprefix("transformer."): array for name, array in stored.items()}
    norm = lambda name: {"scale": w[f"{name}.weight"], "shift": w[f"{name}.bias"]}
    dense = lambda name: {"w": w[f"{name}.weight"], "b": w[f"{name}.bias"]}

    def block(h: str) -> Any:
        fused = {part: np.split(a, 3, axis=-1) for part, a in dense(f"{h}.attn.c_attn").items()}
        attention = {n: {"w": fused["w"][i], "b": fused["b"][i]} for i, n in enumerate("qkv")}
        return [
            [norm(f"{h}.ln_1"), {**attention, "o": dense(f"{h}.attn.c_proj")}],
            [norm(f"{h}.ln_2"), [dense(f"{h}.mlp.c_fc"), dense(f"{h}.mlp.c_proj")]],
        ]

    blocks = pretrained.stack([block(f"h.{i}") for i in range(gpt2.DIMS["layers"])])
    params = [w["wte.weight"], w["wpe.weight"], blocks, norm("ln_f"), {}]
    return pretrained.checked(params, gpt2.init_gpt2)


if __name__ == "__main__":
    pretrained.main(REPO, load, gpt2.decode_gpt2, gpt2.init_gpt2_cache, gpt2.DIMS["context"])
