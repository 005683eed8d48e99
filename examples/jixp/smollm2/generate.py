"""Generate text with smollm2.jixp and Hugging Face's weights."""

import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import smollm2
from common import pretrained

REPO = "HuggingFaceTB/SmolLM2-135M"


def load(repo: str = REPO) -> Any:
    w = pretrained.weights(
        repo,
        model_type="llama",
        num_hidden_layers=smollm2.DIMS["layers"],
        num_attention_heads=smollm2.DIMS["heads"],
        hidden_act="silu",
        rms_norm_eps=1e-5,
        rope_theta=100_000,
        rope_type="default",
        rope_scaling=None,
        attention_bias=False,
        mlp_bias=False,
        tie_word_embeddings=True,
    )
    norm = lambda name: {"scale": w[f"{name}.weight"]}
    dense = lambda name: {"w": w[f"{name}_proj.weight"].T}  # Stored as (out, in).

    def block(h: str) -> Any:
        attention = {name: dense(f"{h}.self_attn.{name}") for name in "qkvo"}
        swiglu = {name: dense(f"{h}.mlp.{name}") for name in ("gate", "up", "down")}
        return [
            [norm(f"{h}.input_layernorm"), attention],
            [norm(f"{h}.post_attention_layernorm"), swiglu],
        ]

    blocks = pretrained.stack([block(f"model.layers.{i}") for i in range(smollm2.DIMS["layers"])])
    params = [w["model.embed_tokens.weight"], blocks, norm("model.norm"), {}]
    return pretrained.checked(params, smollm2.init_smollm2)


if __name__ == "__main__":
    pretrained.main(REPO, load, smollm2.smollm2, context=8192)
